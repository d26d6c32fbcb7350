"""A work list in words, as the command line and the report show it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ddn.analysis.action_words import action_words, changes
from ddn.analysis.fleets.dispatch import Dispatch, Job
from ddn.analysis.fleets.limits import amount_in_words
from ddn.analysis.health.suspects import fault_words
from ddn.analysis.operations.fleet import WorkItem, WorkList
from ddn.analysis.operations.standing import RUNNING, default_action
from ddn.model.factored import Model
from ddn.planning.advice import FORECAST
from ddn.wording import rounded

_MOST_IDLE = 3  # units with nothing to do, of which a few show how well the worst of them are


@dataclass(frozen=True)
class Listing:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Sequence[int]  # the columns that hold numbers
    cut_off: int | None  # the rows above the line, if any job must wait
    unlisted: str  # such as "60 more"; empty if there are none
    summary: Sequence[str]


def listing_of(model: Model, work: WorkList, top: int, with_idle: bool = False) -> Listing:
    """At most `top` rows. Unless it is `with_idle` units, few are shown, and none if no unit has anything to do."""
    if work.dispatch:
        return _of_jobs(model, work, work.dispatch, top)
    defaults = default_action(model)
    idle = [rank for rank, item in enumerate(work.items) if item.status == RUNNING and item.action == defaults]
    if not with_idle and len(idle) == len(work.items):
        return Listing([], [], [], None, "", work.summary())
    ranks = sorted({*range(len(work.items))} - {*idle[len(idle) if with_idle else _MOST_IDLE :]})[:top]
    items = [work.items[rank] for rank in ranks]
    columns = {
        "": [str(rank + 1) for rank in ranks],
        "unit": [item.unit or "" for item in items],
        "step": [str(item.step) for item in items],
        model.value_units.heading("cost of delay"): ["" if item.action == defaults else _delay(item) for item in items],
        "do": [_action(model, item) for item in items],
        "likeliest faults": [fault_words(item.faults) for item in items],
        "unseen for": [_unseen(model, item) for item in items],
    }
    figures = ("", "step", model.value_units.heading("cost of delay"))
    return _listing(columns, figures, None, len(work.items) - len(items), work.summary())


def _of_jobs(model: Model, work: WorkList, dispatch: Dispatch, top: int) -> Listing:
    """Where there are too many, those that wait keep a quarter of the rows."""
    cut = dispatch.cut_off
    above = min(cut, top - min(len(dispatch.jobs) - cut, top // 4))
    ranks = [*range(above), *range(cut, len(dispatch.jobs))][:top]
    jobs = [dispatch.jobs[rank] for rank in ranks]
    items = {item.unit: item for item in work.items}
    figures = {
        model.value_units.heading("cost of deferral"): [_loss(job.deferral_cost) for job in jobs],
        "crew": [amount_in_words(job.effort) * any(each.effort != 1 for each in jobs) for job in jobs],
        model.units.heading("job's cost"): ["" if job.cost is None else _cost(job.cost) for job in jobs],
    }
    columns = {
        "": [str(rank + 1) for rank in ranks],
        "unit": [job.unit or "" for job in jobs],
        "job": [_job(job) for job in jobs],
        **figures,
        "likeliest faults": [fault_words(job.faults) for job in jobs],
        "unseen for": [_unseen(model, items[job.unit]).partition(",")[0] for job in jobs],
    }
    cut_off = above if len(jobs) > above else None
    return _listing(columns, ("", *figures), cut_off, len(dispatch.jobs) - len(jobs), work.summary())


def _listing(
    columns: dict[str, list[str]], figures: Sequence[str], cut_off: int | None, unlisted: int, summary: list[str]
) -> Listing:
    """Past the first three, a column with nothing in it is left out."""
    headings = [heading for place, heading in enumerate(columns) if place < 3 or any(columns[heading])]
    rows = list(zip(*(columns[heading] for heading in headings), strict=True))
    places = [place for place, heading in enumerate(headings) if heading in figures]
    return Listing(headings, rows, places, cut_off, f"{unlisted:,} more" * bool(unlisted), summary)


def _action(model: Model, item: WorkItem) -> str:
    if item.action is None:
        return f"({item.status})"
    if default_action(model) is None:
        return action_words(model, item.action)
    if not model.jobs(item.action):
        return "nothing"
    return changes(model.defaults, item.action) if len(item.action) > 1 else action_words(model, item.action)


def _job(job: Job) -> str:
    return f"{job.job}, not {job.instead_of.rpartition('=')[2]}" if job.instead_of else job.job


def _unseen(model: Model, item: WorkItem) -> str:
    return f"{model.units.duration(item.steps_unseen)}, since {item.last_seen}" if item.steps_unseen else ""


def _delay(item: WorkItem) -> str:
    cost = item.delay_cost
    if cost is None:
        return ""
    if cost < math.inf and item.delay_cost_error:
        return f"{rounded(cost)} ± {rounded(item.delay_cost_error, 2)}"
    return _loss(cost) + " (forecast)" * (0 < cost < math.inf and item.basis == FORECAST)


def _loss(cost: float) -> str:
    if cost == math.inf:
        return "cannot wait"
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.2f}" if cost >= 1 else f"{cost:.3g}"


def _cost(amount: float) -> str:
    return f"{amount:,.2f}".removesuffix(".00") if amount >= 1 else f"{amount:.3g}"
