"""The jobs that fit a fleet's limits now and those that must wait, one to a row, with what each deferral costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ddn.analysis.fleets.limits import amount_in_words
from ddn.analysis.fleets.offers import Offers
from ddn.analysis.fleets.units import Fleet
from ddn.analysis.health.faults import Fault
from ddn.analysis.health.suspects import fault_words
from ddn.arrays import Floats, Ints
from ddn.errors import listed
from ddn.planning.capped.knapsack import SLACK
from ddn.records import Records
from ddn.units import Units
from ddn.wording import counted, significant

DO, DEFER = "do", "defer"


@dataclass(frozen=True)
class Job:
    """`deferral_cost` is what the fleet loses if the job is not done in this step; infinite if it cannot wait.
    `cost` is None if the model does not make that plain. A lesser job that is done `instead_of` a better one names it,
    and the better one waits, at the cost of the difference. A unit's waiting jobs share what they gain together."""

    unit: str | None
    job: str  # DECISION=OPTION
    status: str  # "do" or "defer"
    deferral_cost: float
    effort: float
    cost: float | None
    instead_of: str | None
    faults: Sequence[Fault]


@dataclass(frozen=True)
class Dispatch(Records):
    jobs: Sequence[Job] = field(repr=False)  # those to do, then those that wait; in each, the dearest to defer first
    crew: float | None
    cap: float | None
    crew_used: float
    spent: float | None
    spending: tuple[str, ...]  # the utilities that count against the cap; none if the jobs were given prices
    looks_ahead: bool  # whether the values allow for the limits of later steps
    crew_price: float | None  # what one more place in the crew would be worth in the next step
    gap: float  # no other choice within the limits is valued higher by more than this
    units: Units = field(repr=False)

    @property
    def cut_off(self) -> int:
        """How many of the jobs are to be done."""
        return sum(job.status == DO for job in self.jobs)

    def records(self) -> list[dict[str, Any]]:
        return [
            {"rank": rank} | vars(job) | {"faults": fault_words(job.faults)} for rank, job in enumerate(self.jobs, 1)
        ]

    def summary(self) -> list[str]:
        waiting = len(self.jobs) - self.cut_off
        lines = ["No job fits the limits." if waiting else "No job is worth doing now."]
        if self.cut_off:
            headline = f"Do {counted(self.cut_off, 'job')} now" + f", and let {waiting:,} wait" * bool(waiting)
            lines = [f"{headline}.", f"That takes {' and '.join(self._taken())}."]
        if oversize := [f"{job.job} for {job.unit}" for job in self.jobs if _is_oversize(job, self.crew, self.cap)]:
            lines.append(
                f"Over the limits even alone, and so never done: {listed(oversize, 3)}" + "." * (len(oversize) <= 3)
            )
        if self.cap is not None and self.spending:
            lines.append(f"The cap counts {listed(self.spending, 6)}.")
        if self.jobs and self.looks_ahead:
            lines.append("The costs of deferral allow for the same limits in every later step.")
        elif self.jobs:
            lines.append("The costs of deferral are for one step, and leave out that later steps have limits too.")
        if self.gap:
            lines.append(f"Another choice of jobs may be better, by at most {significant(self.gap, 2)}.")
        return lines

    def _taken(self) -> Iterator[str]:
        if self.crew is not None:
            yield f"{amount_in_words(self.crew_used)} of the crew's {amount_in_words(self.crew)}"
        if self.cap is not None:
            yield f"{amount_in_words(self.spent or 0)} of the cap of {self.units.money(amount_in_words(self.cap))}"


def _is_oversize(job: Job, crew: float | None, cap: float | None) -> bool:
    return job.status == DEFER and any(
        limit and amount > limit for amount, limit in ((job.effort, crew), (job.cost or 0, cap))
    )


def dispatch_of(fleet: Fleet, offers: Offers, faults: Sequence[Sequence[Fault]]) -> Dispatch:
    model = fleet.model
    units, options, values = offers.menu
    defaults = np.array(model.start_options)
    chosen = offers.choice.chosen
    # A unit's best action may be too large ever to be done, and then its best that could be is waiting too.
    could_be_done = np.where((offers.demands <= fleet.limits.amounts * SLACK).all(axis=2), values, -math.inf)
    bests = np.column_stack([could_be_done.argmax(axis=1), values.argmax(axis=1)])
    has_jobs = (options[np.arange(len(units)), chosen] != defaults).any(axis=1) | (bests[:, 1] != chosen)
    rows = [
        (item, *row)
        for item in np.flatnonzero(has_jobs).tolist()
        for row in _rows(options[item], values[item], defaults, chosen[item], bests[item].tolist())
        if row[0] == DO or offers.needs_work[item]
    ]
    items = np.array([row[0] for row in rows], int)
    steps = np.array([row[-1] for row in rows], int).reshape(len(rows), 2, len(defaults))
    demands = np.diff(offers.demands_of(items, steps), axis=1)[:, 0].tolist()
    is_costed = fleet.demands.spending is not None
    jobs = []
    for (item, status, column, loss, better, (_, after)), (effort, cost) in zip(rows, demands, strict=True):
        decision = model.decisions[column]
        job, instead_of = (
            None if k is None else f"{decision.name}={decision.values[k]}" for k in (after[column], better)
        )
        unit = units[item]
        jobs.append(
            Job(
                fleet.logs[unit].unit,
                str(job),
                status,
                loss,
                effort,
                cost if is_costed else None,
                instead_of,
                faults[unit],
            )
        )
    limits = fleet.limits
    jobs.sort(key=lambda job: (job.status != DO, _is_oversize(job, limits.crew, limits.cap), -job.deferral_cost))
    crew_used, spent = offers.demands[np.arange(len(units)), chosen].sum(axis=0).tolist()
    named = () if isinstance(limits.cost, Mapping) else map(model.generic, fleet.demands.spending or ())
    plans = offers.plans
    return Dispatch(
        jobs,
        limits.crew,
        limits.cap,
        crew_used,
        spent if is_costed else None,
        tuple(dict.fromkeys(named)),
        offers.is_priced,
        float(plans.prices[min(1, plans.last), 0]) if plans and limits.crew is not None else None,
        offers.choice.gap,
        model.units,
    )


def _rows(
    options: Ints, values: Floats, defaults: Ints, chosen: int, bests: Sequence[int]
) -> Iterator[tuple[str, int, float, int | None, tuple[Ints, Ints]]]:
    """For each of one item's jobs: its status, its decision, the loss from deferring it, the better option that it
    stands in for, and the action without it and with it. A cost that jobs share goes to the first of them."""
    done = options[chosen]
    bests = [best for best in dict.fromkeys(bests) if values[best] > values[chosen]]
    wanted = options[bests[-1]] if bests else done
    so_far = defaults
    for column in np.flatnonzero(done != defaults).tolist():
        is_fewer = ((options == done) | (options == defaults)).all(axis=1) & (options[:, column] == defaults[column])
        loss = values[chosen] - values[is_fewer].max(initial=-math.inf)
        better = None if wanted[column] in (done[column], defaults[column]) else int(wanted[column])
        yield DO, column, max(float(loss), 0.0), better, (so_far, so_far := _with(so_far, column, done[column]))
    waiting: dict[tuple[int, int], float] = {}
    for best in reversed(bests):
        waiting |= _shares(options, values, chosen, best, defaults)
    for (column, option), loss in waiting.items():
        yield DEFER, column, loss, None, (_with(done, column, defaults[column]), _with(done, column, option))


def _shares(options: Ints, values: Floats, chosen: int, best: int, defaults: Ints) -> dict[tuple[int, int], float]:
    """What a better action gains, shared among the jobs that it adds, by decision and option. The best alone comes
    first, and each has what it adds to those before; jobs that pay mainly together share that evenly."""
    left = np.flatnonzero((options[best] != options[chosen]) & (options[best] != defaults)).tolist()
    action = options[chosen]
    columns = []
    reached = [values[chosen]]
    while left:
        added = [_with(action, column, options[best, column]) for column in left]
        worth = [values[(options == each).all(axis=1)].max(initial=-math.inf) for each in added]
        first = int(np.argmax(worth))
        action = added[first]
        columns.append(left.pop(first))
        reached.append(worth[first] if left else values[best])
    shares: list[float] = []
    while (done := len(shares)) < len(columns):
        means = (np.array(reached[done + 1 :]) - reached[done]) / np.arange(1, len(reached) - done)
        shares += [max(float(means.max()), 0.0)] * (int(means.argmax()) + 1)
    return {(column, int(options[best, column])): share for column, share in zip(columns, shares, strict=True)}


def _with(options: Ints, column: int, option: int) -> Ints:
    changed = options.copy()
    changed[column] = option
    return changed
