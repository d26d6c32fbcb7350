"""What a model needs in order to be judged by the year rather than by a discounted sum."""

from collections.abc import Mapping
from dataclasses import dataclass

from ddn.model.counts import Count
from ddn.model.table import Table

DISCOUNTED = "discounted"
AVERAGE = "average"
AVAILABILITY = "availability"
CRITERIA = (DISCOUNTED, AVERAGE, AVAILABILITY)
DOWNTIME = "(downtime)"  # as the name of a utility


@dataclass(frozen=True)
class LongRun:
    """Under the criterion of availability, the model's only utility is minus the downtime, and `costs` keeps those
    that were stated."""

    criterion: str
    costs: Mapping[str, Table]
    downtime: Table | None  # the share of a step that is lost, laid out as a utility is
    counts: tuple[Count, ...]  # that stand for the rules of `downtime`
    cycle: float  # roughly how many steps the slowest variable takes to go through its values
    counts_any_failure: bool = False  # no `downtime` is stated, so any one of several failures counts as that
