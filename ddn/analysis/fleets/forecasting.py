"""A fleet's jobs, failures and money in the years to come, by simulating the whole fleet many times."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np

from ddn.analysis.events import EventLike
from ddn.analysis.fleets.limits import Costs, Demands, Efforts, Limits
from ddn.analysis.fleets.measures import Measures, failures_in
from ddn.analysis.fleets.offers import Offers, planners_offers, priced_offers
from ddn.analysis.fleets.part_runs import PartRuns, PartSimulator
from ddn.analysis.fleets.policy_runs import PolicyRuns, batches_of
from ddn.analysis.fleets.result import WHOLE, Band, FleetForecast, Period
from ddn.analysis.fleets.units import Fleet
from ddn.analysis.sampling_effort import MOST_STEPS
from ddn.arguments import names_wrong_arguments
from ddn.arrays import Bools, Floats, Ints, standard_error
from ddn.checks import check_whole_number
from ddn.errors import DDNError, TooLargeError
from ddn.formats.logs.last_seen import AsOf, span_of
from ddn.inference.engine import silent
from ddn.inference.log import Log
from ddn.model.factored import Compilable, model_of
from ddn.planning.capped.knapsack import SLACK, Allotment, Problem, allot
from ddn.planning.choosing import PolicyLike, policy_for
from ddn.planning.planner import Planner
from ddn.planning.rules.policy import RulePolicy
from ddn.planning.typical_units import for_kinds, policy_of
from ddn.simulation.simulator import DEFAULT_STEPS
from ddn.units import Units
from ddn.wording import counted, without_caveat

_PERIODS = 5  # by default
_WORK = 4.0
_RUNS = (20, 1000)  # with fewer, a 10% band would be little more than the lowest run
_MOST_RUNS = 100_000
_MOST_WORK = 600.0  # unless the user has chosen the runs
_MOST_FIGURES = 50_000_000
_ITEMS_AT_ONCE = 200_000
_MANY_ITEMS = 500  # from which the balance of a crew and a cap changes little from one step to the next


class Runs(Protocol):
    """A block of runs of the whole fleet."""

    def offer(self, elapsed: int) -> tuple[Floats, Ints, Floats]:
        """The values, rows and demands of a `knapsack.Problem`."""

    def advance(self, elapsed: int, chosen: Ints, totals: Floats) -> None:
        """Take those actions, and add the step's measures to the (runs, measures) `totals`."""


@dataclass(frozen=True)
class _Simulator:
    start: Callable[[int, np.random.Generator], Runs]
    work: Callable[[int], float]  # of one step of so many runs
    items: int
    method: str
    first: Offers | None = None  # if its items are theirs, the first step is the work list's very own


@names_wrong_arguments
def forecast_fleet(
    network: Compilable,
    logs: Sequence[Log],
    policy: PolicyLike | None = None,
    *,
    steps: int | None = None,
    period: int | None = None,
    as_of: AsOf | None = None,
    crew: float | None = None,
    cap: float | None = None,
    effort: Efforts | None = None,
    cost: Costs | None = None,
    event: EventLike | None = None,
    episodes: int | None = None,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
) -> FleetForecast:
    """A fleet's jobs, failures and money for some `steps`, with 10% and 90% bands, if the work list is followed.

    They are added up by year if the model or the logs have a step length, and otherwise by step, unless `period` gives
    a number of steps. By default it covers five years or periods, or 20 steps. `event` is what to count as a failure.

    The limits are as in `work_list`, and hold in every step. A `policy` is anything that `simulate` takes; under
    limits, rules are served in their order, the worst unit first. The fleet is run for 20 to 1,000 `episodes`.
    """
    model = model_of(network)
    check_forecast(steps, period, episodes, seed)
    failures = failures_in(model, event)
    report = progress or silent
    fleet = Fleet.of(model, logs, Limits(crew, cap, effort, cost), as_of, lambda share: report(share / 4))
    offers = priced_offers(fleet) if policy is None and model.decisions else None
    return forecast_of(
        fleet, offers, policy, failures, steps, period, episodes, seed, lambda done: report((1 + 3 * done) / 4)
    )


def check_forecast(steps: int | None, period: int | None, episodes: int | None, seed: int) -> None:
    check_whole_number("steps", steps, 1, MOST_STEPS)
    check_whole_number("period", period, 1, MOST_STEPS)
    check_whole_number("episodes", episodes, 2, _MOST_RUNS)
    check_whole_number("seed", seed, 0, 2**63)


def forecast_of(
    fleet: Fleet,
    offers: Offers | None,
    policy: PolicyLike | None,
    failures: dict[str, Bools],
    steps: int | None,
    period: int | None,
    runs: int | None,
    seed: int,
    progress: Callable[[float], None],
) -> FleetForecast:
    """By the `offers`' prices if they have any, and otherwise by the policy."""
    if not fleet.kinds:
        raise DDNError("every unit has ended or is at the horizon, so there is nothing to forecast")
    units = _units_of(fleet)
    noun, edges = _periods(fleet, units, steps, period)
    measures = [Measures(Demands(kind.model, fleet.limits), failures) for kind in fleet.kinds]
    if offers and offers.plans and not _pays_for_readings(fleet):
        simulator = _by_prices(offers, measures, edges[-1])
    else:
        simulator = _by_policy(fleet, policy, measures)
    names = measures[0].names
    runs = runs or _affordable_runs(simulator, edges[-1])
    if runs * len(edges) * len(names) > _MOST_FIGURES:
        raise TooLargeError(
            f"a forecast holds at most {_MOST_FIGURES:,} figures; ask for longer periods or fewer episodes"
        )
    totals = np.zeros((len(edges) - 1, runs, len(names)))
    peaks, overrun = _simulate(simulator, fleet.limits.amounts, edges, seed, totals, progress)
    spans = enumerate(pairwise(edges), 1)
    return FleetForecast(
        [Period(str(number), first + 1, last, _bands(names, totals[number - 1])) for number, (first, last) in spans],
        Period(WHOLE, 1, edges[-1], _bands(names, totals.sum(axis=0))),
        noun,
        sum(len(kind.units) for kind in fleet.kinds),
        runs,
        simulator.method,
        fleet.limits.crew,
        fleet.limits.cap,
        float(peaks[0]),
        float(peaks[1]),
        overrun,
        all(belief.exact for belief in fleet.beliefs),
        fleet.as_of,
        units,
    )


def _units_of(fleet: Fleet) -> Units:
    """A model with no step length takes that of logs with dates."""
    units = fleet.model.units
    span = span_of(fleet.logs[0])
    if units.step_length is None and span and span.clock.length and span.clock.length.unit:
        return Units(span.clock.length, units.currency)
    return units


def _periods(fleet: Fleet, units: Units, steps: int | None, period: int | None) -> tuple[str, list[int]]:
    """What a period is called, and the steps gone by at the start of each and at the end. A year has whole steps."""
    year = units.steps_a_year
    noun, length = "step", 1.0
    if period is not None and period > 1:
        noun, length = "year" if year and period == round(year) else "period", period
    elif period is None and year and year >= 1:
        noun, length = "year", year
    steps = steps or (DEFAULT_STEPS if noun == "step" else min(round(_PERIODS * length), MOST_STEPS))
    if fleet.model.horizon is not None:
        steps = min(
            steps, fleet.model.horizon - min(fleet.beliefs[unit].step for kind in fleet.kinds for unit in kind.units)
        )
    return noun, sorted({min(round(number * length), steps) for number in range(math.ceil(steps / length) + 1)})


def _pays_for_readings(fleet: Fleet) -> bool:
    model = fleet.demands.model
    sensors = {sensor.name for sensor in model.sensors}
    return any(sensors.intersection(model.inputs(table.axes)) for table in model.utilities.values())


def _by_prices(offers: Offers, measures: Sequence[Measures], steps: int) -> _Simulator:
    plans = offers.plans
    assert plans is not None
    of_model = {kind.model: each for kind, each in zip(offers.fleet.kinds, measures, strict=True)}
    parts = [PartSimulator(plans, each, of_model[each.grid.part.whole], steps) for each in plans.cohorts]
    _ = offers.choice  # which refuses limits that cannot be met
    # A typical unit may pay more for a job than the real one, for which the work list has kept to the cap.
    first = offers if all(kind.is_exact for kind in offers.fleet.kinds) else None
    work = sum(part.work for part in parts)
    method = f"the work list's advice (by {offers.method})"
    return _Simulator(partial(PartRuns, parts), lambda runs: runs * work, len(offers.menu.units), method, first)


def _by_policy(fleet: Fleet, given: PolicyLike | None, measures: Sequence[Measures]) -> _Simulator:
    has_limits = fleet.limits.are_set
    if fleet.model.limits and (given in (None, "lookahead", "search") or not isinstance(given, str | RulePolicy)):
        raise DDNError(
            "a fleet's forecast cannot plan for each unit within the model's `limits`; give a --policy of rules, or "
            "leave them out with --set limits=none"
        )
    policies = []
    for kind in fleet.kinds:
        own = policy_of(kind, fleet.model, given, len(fleet.kinds)) if fleet.model.decisions else given
        policies.append(policy_for(kind.model, "lookahead" if own is None else own))
    if planners := [each for each in policies if isinstance(each, Planner)]:
        if has_limits or planners[0].learns:
            _ = planners_offers(fleet, planners).choice  # which searches, and refuses limits that cannot be met
        policies = [each.settled() if each.learns else each for each in planners]
    batches = [
        batch
        for kind, policy, own in zip(fleet.kinds, policies, measures, strict=True)
        for batch in batches_of(fleet, kind, policy, own)
    ]
    order = "in their order" if isinstance(given, RulePolicy) else "work before inspections"
    method = without_caveat(getattr(policies[0], "method", "the given policy"))
    return _Simulator(
        lambda runs, random: PolicyRuns(batches, runs, has_limits, random),
        lambda runs: sum(batch.work(runs, has_limits) for batch in batches),
        sum(len(batch.units) for batch in batches),
        for_kinds(method + f", {order} and the worst unit first" * (has_limits and not planners), fleet.kinds),
    )


def _affordable_runs(simulator: _Simulator, steps: int) -> int:
    fewest, most = _RUNS
    least = steps * simulator.work(fewest)
    if least > _MOST_WORK:
        raise TooLargeError(
            f"{fewest} runs of this fleet over {counted(steps, 'step')} would take about {least / 60:,.0f} minutes; "
            "ask for fewer --steps, or give the --episodes to go ahead"
        )
    one_more = steps * (simulator.work(fewest + 1) - simulator.work(fewest))
    count = int(np.clip(_WORK / one_more, fewest, most))
    return round(count, 1 - len(str(count)))


def _simulate(
    simulator: _Simulator,
    limits: Floats,
    edges: Sequence[int],
    seed: int,
    totals: Floats,
    progress: Callable[[float], None],
) -> tuple[Floats, float]:
    """Fill in the (periods, runs, measures) `totals`. Returns the most that a step took of the crew and of the cap, and
    the share of the steps that overran them."""
    runs = totals.shape[1]
    steps = edges[-1]
    size = max(_ITEMS_AT_ONCE // simulator.items, 1)
    peaks = np.zeros(2)
    overruns = 0
    for first in range(0, runs, size):
        count = min(size, runs - first)
        block = simulator.start(count, np.random.default_rng([first, seed]))
        allotment = Allotment.blank(count, simulator.items)
        for elapsed in range(steps):
            problem = Problem(*block.offer(elapsed), np.tile(limits, (count, 1)))
            _allot(problem, allotment, simulator.first, elapsed)
            period = int(np.searchsorted(edges, elapsed, side="right")) - 1
            block.advance(elapsed, allotment.chosen, totals[period, first : first + count])
            peaks = np.maximum(peaks, allotment.used.max(axis=0))
            overruns += int((allotment.used > limits * SLACK).any(axis=1).sum())
            progress((first + count * (elapsed + 1) / steps) / runs)
    return peaks, overruns / (runs * steps)


def _allot(problem: Problem, allotment: Allotment, first: Offers | None, elapsed: int) -> None:
    if elapsed == 0 and first is not None:
        choice = first.choice
        allotment.chosen[:] = choice.chosen
        allotment.used[:] = first.demands[np.arange(len(choice.chosen)), choice.chosen].sum(axis=0)
        allotment.prices[:] = choice.search.prices
        allotment.tilts[:] = choice.search.tilts
    elif np.isinf(problem.limits).all():
        allotment.chosen[:] = problem.values.argmax(axis=2)
        allotment.used[:] = problem.demands[problem.rows, allotment.chosen].sum(axis=1)
    elif elapsed == 0:
        allot(problem, allotment, 10, 4.0)
    elif problem.rows.shape[1] < _MANY_ITEMS:
        allot(problem, allotment, 3, 2.0)
    else:
        allot(problem, allotment, 1, 0.2)


def _bands(names: Sequence[str], totals: Floats) -> dict[str, Band]:
    """The k-th lowest of n runs stands for the chance k / (n + 1), which is that of another run being below it."""
    ordered = np.sort(totals, axis=0)
    beyond = max(round((len(totals) + 1) / 10), 1)
    lows, highs = ordered[[beyond - 1, -beyond]].tolist()
    columns = zip(names, totals.T, lows, highs, strict=True)
    return {name: Band(float(runs.mean()), low, high, standard_error(runs)) for name, runs, low, high in columns}
