"""A fleet's work list: what to do for each unit, the dearest to put off first.

Each unit is predicted forward to one date, and ranked by the advised action's value less that of the defaults. That is
exact wherever the filter and the planner are. Where a planner only forecasts its values, those of the most urgent
units are simulated. Units that share a crew or a cap, or are of many kinds, are planned for in `analysis.fleets`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ddn.analysis.fleets.dispatch import Dispatch, dispatch_of
from ddn.analysis.fleets.limits import Costs, Efforts, Limits
from ddn.analysis.fleets.offers import Offers, can_be_priced, offers_for
from ddn.analysis.fleets.units import Fleet, check_logs
from ddn.analysis.health.faults import Fault
from ddn.analysis.health.suspects import Suspects, fault_words
from ddn.analysis.operations.standing import (
    RUNNING,
    belief_about,
    beliefs_now,
    default_action,
    delay_cost,
    quiet_steps,
    status_of,
)
from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError, located
from ddn.formats.logs.last_seen import AsOf, span_of, steps_unseen
from ddn.inference.belief import Belief
from ddn.inference.engine import silent
from ddn.inference.filter import Filter
from ddn.inference.log import Log, joined
from ddn.model.factored import Compilable, Model, model_of
from ddn.planning.advice import BOUNDED, FORECAST, SIMULATED, Advice
from ddn.planning.choosing import PolicyLike, planner_for
from ddn.planning.estimating import earned_after, effort_for
from ddn.planning.planner import Planner
from ddn.planning.typical_units import FEW_KINDS, Kind, for_kinds, is_quick, kinds_in, policy_of
from ddn.records import Records
from ddn.wording import counted, exactness, without_caveat

MOST_FAULTS = 3
_CELLS_AT_ONCE = 10_000_000  # 80 MB of beliefs
_WORK = 6.0  # for simulating a fleet's values
_MOST_WORK_A_UNIT = 1.2  # which brings a cost of delay within a few percent
_MOST_SIMULATED = 20  # units; a smaller share of the work would not cover the discounted future


@dataclass(frozen=True)
class WorkItem:
    """`action` and `value` are None unless the status is "running". `delay_cost` is also None if some decision
    has no default, and is infinite if the defaults are forbidden. `step` includes the `steps_unseen` since the
    unit's last row, whose time is `last_seen`. `basis` is as in Advice; simulated figures have standard errors.
    Under limits, `action` is what fits them, and there is no `value`."""

    unit: str | None
    step: int
    status: str  # "running", "ended" or "at the horizon"
    faults: Sequence[Fault]
    action: dict[str, str] | None = None
    value: float | None = None
    delay_cost: float | None = None
    last_seen: str | None = None
    steps_unseen: int = 0
    basis: str | None = None
    standard_error: float | None = None
    delay_cost_error: float | None = None


@dataclass(frozen=True)
class WorkList(Records):
    """Under limits it has a `dispatch`, and its table has a row for each job rather than for each unit."""

    items: Sequence[WorkItem] = field(repr=False)
    defaults: Mapping[str, str | None] = field(repr=False)  # by decision
    method: str
    exact: bool  # the values
    beliefs_exact: bool
    as_of: str | None = None  # None if the units share no calendar
    dispatch: Dispatch | None = field(default=None, repr=False)

    def summary(self) -> list[str]:
        accuracy = ["Some beliefs are approximate."] * (not self.beliefs_exact)
        accuracy.append(f"The values are {exactness(self.exact)}, by {without_caveat(self.method)}.")
        if self.dispatch:
            over = sum(item.status != RUNNING for item in self.items)
            lines = self.dispatch.summary() + [f"No decision is left for {counted(over, 'unit')}."] * bool(over)
            return lines + accuracy * (over < len(self.items))
        kinds = Counter(
            item.status
            if item.status != RUNNING
            else "on the defaults"
            if item.action == self.defaults
            else "to act on"
            for item in self.items
        )
        lines = [f"{counted(len(self.items), 'unit')}: {', '.join(f'{n:,} {kind}' for kind, n in kinds.items())}."]
        if kinds.keys() == {"on the defaults"}:
            lines = [f"No job is worth doing now, for {counted(len(self.items), 'unit')}."]
        if None in self.defaults.values():
            lines.append(
                "Delay has no cost to rank by until every decision has a `default`, so the lowest value comes first."
            )
        lines += accuracy
        bases = Counter(item.basis for item in self.items)
        if bases[SIMULATED]:
            lines.append("They are what it earns in simulation, ± a standard error.")
        if bases[FORECAST]:
            lines.append(f"Those of the last {counted(bases[FORECAST], 'unit')} are only the planner's forecasts.")
        return lines

    def records(self) -> list[dict[str, Any]]:
        if self.dispatch:
            return self.dispatch.records()
        is_simulated = any(item.basis == SIMULATED for item in self.items)
        accuracy = ("basis", "standard_error", "delay_cost_error") if is_simulated else ()
        return [
            {"rank": rank, "unit": item.unit, "step": item.step, "status": item.status, "delay_cost": item.delay_cost}
            | {"value": item.value}
            | {name: getattr(item, name) for name in accuracy}
            | {f"do.{name}": item.action and item.action[name] for name in self.defaults}
            | {"faults": fault_words(item.faults)}
            | ({} if self.as_of is None else {"last_seen": item.last_seen, "steps_unseen": item.steps_unseen})
            for rank, item in enumerate(self.items, 1)
        ]


@names_wrong_arguments
def work_list(
    network: Compilable,
    logs: Sequence[Log],
    policy: PolicyLike | None = None,
    *,
    as_of: AsOf | None = None,
    crew: float | None = None,
    cap: float | None = None,
    effort: Efforts | None = None,
    cost: Costs | None = None,
    progress: Callable[[float], None] | None = None,
) -> WorkList:
    """Advice for each unit, ranked by the advised action's value less that of the defaults for one more step.

    Logs with dates are judged `as_of` one date, by default their latest: each unit is carried forward to it with
    default decisions and no readings, which needs the logs to have been read with a `step_length`.

    The planner is `policy`, or by default the one that an Agent uses, for each kind of unit. If it gives no bounds, the
    20 most urgent units' figures are simulated, and the others' are its own forecasts.

    The units share a `crew` of so many jobs in each step, and a `cap` on their cost. `dispatch.jobs` then lists those
    to do and those that wait. A job is an option other than the default; `effort={"inspect=yes": 0.25}` weighs it.
    `cost` is the utilities that count against the cap, or a price for each job; by default, those that only jobs incur.
    """
    model = model_of(network)
    limits = Limits(crew, cap, effort, cost)
    if cost is not None and not limits.are_set:
        raise DDNError("--cost (cost) says what counts against the cap, so give a --cap too")
    report = progress or silent
    if not limits.are_set:
        check_logs(logs)
        kinds = kinds_in(model, [log.attributes for log in logs])
        if policy is not None or len(kinds) <= FEW_KINDS or is_quick(model) or not can_be_priced(kinds[0].model):
            return _by_planners(model, logs, kinds, policy, as_of, report)
    fleet = Fleet.of(model, logs, limits, as_of, lambda share: report(share / 2))
    work = work_within(fleet, offers_for(fleet, policy))
    report(1.0)
    return work


def work_within(fleet: Fleet, offers: Offers) -> WorkList:
    """The best of the offers that keeps to the fleet's limits."""
    model = fleet.model
    suspects = Suspects(Filter(model).start(), with_wear=True)
    items = [
        _item(log, belief, status, suspects, fleet.unseen)
        for log, belief, status in zip(fleet.logs, fleet.beliefs, fleet.statuses, strict=True)
    ]
    dispatch = dispatch_of(fleet, offers, [item.faults for item in items]) if fleet.limits.are_set else None
    for place, (options, value, delay) in offers.by_unit().items():
        action = model.action_space.named(options)
        basis = BOUNDED if offers.is_priced and not dispatch else FORECAST
        items[place] = replace(items[place], action=action, value=value, delay_cost=delay, basis=basis)
    items.sort(key=_urgency)
    if dispatch:  # a value at the fleet's prices is not what the unit earns
        items = [replace(item, value=None) for item in items]
    beliefs_exact = all(belief.exact for belief in fleet.beliefs)
    return WorkList(items, model.defaults, offers.method, False, beliefs_exact, fleet.as_of, dispatch)


def _by_planners(
    model: Model,
    logs: Sequence[Log],
    kinds: Sequence[Kind],
    policy: PolicyLike | None,
    as_of: AsOf | None,
    report: Callable[[float], None],
) -> WorkList:
    """Each unit on its own."""
    date, unseen = steps_unseen(logs, as_of)
    tracker = Filter(model)
    suspects = Suspects(tracker.start(), with_wear=True)
    size = max(_CELLS_AT_ONCE // tracker.cells, 1)
    items: dict[int, WorkItem] = {}  # by the unit's place among the logs
    urgent: list[tuple[int, Planner, Belief]] = []  # the first of those whose figures are forecasts
    methods = []
    exact = all(kind.is_exact for kind in kinds)
    beliefs_exact = True
    for kind in kinds:
        planner = planner_for(kind.model, policy_of(kind, model, policy, len(kinds)))
        methods.append(planner.method)
        for places in (kind.units[first : first + size].tolist() for first in range(0, len(kind.units), size)):
            batch = [logs[place] for place in places]
            done = len(items)
            beliefs = []
            for belief in beliefs_now(tracker, batch, unseen):
                beliefs.append(belief_about(planner.model, belief))
                report((2 * done + len(beliefs)) / (2 * len(logs)))  # filtering is half of a unit's work
            for place, belief, (status, advice) in zip(places, beliefs, _advised(planner, batch, beliefs), strict=True):
                items[place] = _with_advice(_item(logs[place], belief, status, suspects, unseen), model, advice)
                exact &= advice is None or advice.exact
                beliefs_exact &= belief.exact
                if items[place].basis == FORECAST:
                    urgent.append((place, planner, belief))
                report((done + len(batch) + len(items)) / (2 * len(logs)))
            urgent = sorted(urgent, key=lambda each: _urgency(items[each[0]]))[:_MOST_SIMULATED]
    work = min(_WORK / max(len(urgent), 1), _MOST_WORK_A_UNIT)
    items |= {place: _simulated(items[place], planner, belief, work) for place, planner, belief in urgent}
    ranked = sorted((items[place] for place in range(len(logs))), key=_urgency)
    return WorkList(ranked, model.defaults, for_kinds(methods[0], kinds), exact, beliefs_exact, date)


def _item(log: Log, belief: Belief, status: str, suspects: Suspects, unseen: Mapping[Log, int]) -> WorkItem:
    item = WorkItem(log.unit, belief.step, status, suspects.at(belief, MOST_FAULTS))
    if log in unseen and (span := span_of(log)):
        item = replace(item, last_seen=span.last_seen, steps_unseen=unseen[log])
    return item


def _with_advice(item: WorkItem, model: Model, advice: Advice | None) -> WorkItem:
    if advice is None:
        return item
    cost = delay_cost(model, advice)
    return replace(item, action=advice.action, value=advice.value, delay_cost=cost, basis=advice.basis)


def carried_forward(log: Log, fleet: Sequence[Log]) -> tuple[Log, str | None]:
    """A unit's log as of its fleet's latest date, with a note if that is after its own last row."""
    spans = {each: own for each in fleet if (own := span_of(each)) and own.clock.is_shared}
    latest = max(spans, key=lambda each: spans[each].last, default=log)
    if log not in spans or (span := spans[log]).last == spans[latest].last:
        return log, None
    date, unseen = steps_unseen([log, latest], None)
    if (quiet := quiet_steps(log, Filter(log.model).run(log).belief, unseen[log])) is None:
        return log, None
    whole = joined(log.model, [log, quiet])
    labels = {name: [*cells, *[""] * len(quiet)] for name, cells in log.labels.items()}
    lines = [*log.lines, *[log.lines[-1]] * len(quiet)]
    evidence = {name: getattr(whole, name) for name in ("actions", "readings", "likelihoods", "numbers")}
    log = replace(log, labels=labels, lines=lines, **evidence)
    return log, f"unit {log.unit} was last seen at {span.last_seen}, and is carried forward to {date} on its defaults."


def _simulated(item: WorkItem, planner: Planner, belief: Belief, work: float) -> WorkItem:
    """With what the planner earns in place of its forecasts."""
    assert item.action is not None
    model = planner.model
    policy = planner.settled()
    actions = [item.action]
    if (defaults := default_action(model)) and defaults != item.action and item.delay_cost != math.inf:
        actions.append(defaults)
    effort = effort_for(model, [policy], work, belief, len(actions))
    advised, *delayed = earned_after(model, policy, effort, belief, actions)
    item = replace(item, value=advised.mean, standard_error=advised.stated_error, basis=SIMULATED)
    if not delayed:
        return item
    cost = advised - delayed[0]
    return replace(item, delay_cost=max(cost.mean, 0.0), delay_cost_error=cost.stated_error)


def _urgency(item: WorkItem) -> tuple[bool, bool, float, float]:
    """Where delay costs the same, the unit with the worse prospects comes first. Forecasts, which may be on another
    scale, follow the simulated figures."""
    return item.status != RUNNING, item.basis == FORECAST, -(item.delay_cost or 0.0), item.value or 0.0


def _advised(planner: Planner, logs: Sequence[Log], beliefs: Sequence[Belief]) -> Iterator[tuple[str, Advice | None]]:
    """Each unit's status, with advice if it is running."""
    statuses = [status_of(belief) for belief in beliefs]
    advised = planner.advise_all([each for each, status in zip(beliefs, statuses, strict=True) if status == RUNNING])
    for log, status in zip(logs, statuses, strict=True):
        with located(f"unit {log.unit}"):
            advice = next(advised).unsimulated() if status == RUNNING else None
        yield status, advice
