"""All that a report says about a fleet: its work list and its forecast, from one plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ddn.analysis.events import EventLike
from ddn.analysis.fleets.forecasting import check_forecast, forecast_of
from ddn.analysis.fleets.limits import Limits
from ddn.analysis.fleets.measures import failures_in
from ddn.analysis.fleets.offers import offers_for, priced_offers
from ddn.analysis.fleets.result import FleetForecast
from ddn.analysis.fleets.units import Fleet
from ddn.analysis.operations.fleet import WorkList, work_list, work_within
from ddn.errors import DDNError
from ddn.formats.logs.last_seen import AsOf
from ddn.inference.engine import silent
from ddn.inference.log import Log
from ddn.model.factored import Model
from ddn.planning.choosing import PolicyLike
from ddn.planning.rules.policy import RulePolicy


@dataclass(frozen=True, eq=False)
class FleetBriefing:
    model: Model
    work: WorkList
    forecast: FleetForecast | None
    left_out: dict[str, str]  # why there is no "forecast"
    is_practice: bool = False  # whether the forecast follows the user's rules, and not the work list


def brief_fleet(
    model: Model,
    logs: Sequence[Log],
    policy: PolicyLike | None,
    limits: Limits,
    *,
    as_of: AsOf | None,
    steps: int | None,
    period: int | None,
    event: EventLike | None,
    episodes: int | None,
    seed: int,
    progress: Callable[[str], None],
) -> FleetBriefing:
    """Rules are the present practice, as for one unit: the forecast follows them, and the work list is the advice."""
    check_forecast(steps, period, episodes, seed)
    failures = failures_in(model, event)
    adviser = None if isinstance(policy, RulePolicy) else policy
    progress("work list")
    fleet = offers = None
    if limits.are_set:
        fleet = Fleet.of(model, logs, limits, as_of, silent)
        offers = offers_for(fleet, adviser)
        work = work_within(fleet, offers)
    else:
        work = work_list(model, logs, adviser, as_of=as_of)
    progress("forecast")
    try:
        if fleet is None:
            fleet = Fleet.of(model, logs, limits, as_of, silent)
            offers = priced_offers(fleet) if policy is None else None
        followed = offers if policy is None else None
        forecast = forecast_of(fleet, followed, policy, failures, steps, period, episodes, seed, silent)
    except DDNError as error:
        return FleetBriefing(model, work, None, {"forecast": str(error)})
    return FleetBriefing(model, work, forecast, {}, isinstance(policy, RulePolicy))
