"""A fleet's work list: what to do for each unit, the dearest to put off first."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ddn.analysis.health.faults import Fault
from ddn.analysis.health.suspects import Suspects, fault_words
from ddn.analysis.operations.standing import RUNNING, default_action, delay_cost, status_of
from ddn.arrays import Floats, Ints
from ddn.errors import DDNError, located
from ddn.inference.belief import Belief
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.model.factored import Compilable, model_of
from ddn.planning.choosing import planner_for
from ddn.planning.lookahead import SearchPlanner
from ddn.planning.planner import NO_ACTION, FlatPlanner, Planner
from ddn.planning.pomdp.belief_space import Root
from ddn.planning.solving import Solution
from ddn.records import Records

MOST_FAULTS = 3
_CELLS_AT_ONCE = 10_000_000
_MOST_ROOTS = 64
_UNITS_AT_ONCE = 250

# The advised action, its value, and what delay would cost.
_Verdict = tuple[dict[str, str], float, float | None]


@dataclass(frozen=True)
class WorkItem:
    """`action` and `value` are None unless the status is "running". `delay_cost` is also None if some decision
    has no default, and is infinite if the defaults are forbidden."""

    unit: str | None
    step: int
    status: str  # "running", "ended" or "at the horizon"
    faults: Sequence[Fault]
    action: dict[str, str] | None = None
    value: float | None = None
    delay_cost: float | None = None


@dataclass(frozen=True)
class WorkList(Records):
    items: Sequence[WorkItem] = field(repr=False)
    decisions: tuple[str, ...] = field(repr=False)
    method: str
    exact: bool  # the values
    beliefs_exact: bool

    def records(self) -> list[dict[str, Any]]:
        return [
            {"rank": rank, "unit": item.unit, "step": item.step, "status": item.status, "delay_cost": item.delay_cost}
            | {"value": item.value}
            | {f"do.{name}": item.action and item.action[name] for name in self.decisions}
            | {"faults": fault_words(item.faults)}
            for rank, item in enumerate(self.items, 1)
        ]


def work_list(
    network: Compilable,
    logs: Sequence[Log],
    policy: str | Solution | Planner | None = None,
    *,
    progress: Callable[[float], None] | None = None,
) -> WorkList:
    """Advice for each unit, ranked by the advised action's value less that of the defaults for one more step.

    One planner serves every unit: `policy`, or by default the one that an Agent uses. Units do not share a crew.
    """
    model = model_of(network)
    if isinstance(logs, Log):
        raise DDNError("give a list of logs, one for each unit, as from read_logs")
    planner = planner_for(model, policy)
    tracker, valuer, items = Filter(model), _Valuer(planner), list[WorkItem]()
    size, beliefs_exact = int(np.clip(_CELLS_AT_ONCE // tracker.cells, 1, None)), True
    suspects, done = Suspects(tracker.start()), 0.0

    def advance(units: float) -> None:
        nonlocal done
        done += units
        if progress:
            progress(done / (2 * len(logs)))

    for first in range(0, len(logs), size):
        batch, beliefs = logs[first : first + size], []
        for log in batch:
            beliefs.append(tracker.run(log).belief)
            advance(1)
        beliefs_exact &= all(belief.exact for belief in beliefs)
        statuses = [status_of(belief) for belief in beliefs]
        running = {k: belief for k, belief in enumerate(beliefs) if statuses[k] == RUNNING}
        verdicts: dict[int, _Verdict] = {}
        for k, verdict in valuer.verdicts(running, [log.unit for log in batch]):
            verdicts[k] = verdict
            advance(1)
        advance(len(batch) - len(running))
        items += [
            WorkItem(log.unit, belief.step, statuses[k], suspects.at(belief, MOST_FAULTS), *verdicts.get(k, ()))
            for k, (log, belief) in enumerate(zip(batch, beliefs, strict=True))
        ]
    items.sort(key=_urgency)
    return WorkList(items, tuple(each.name for each in model.decisions), planner.method, valuer.exact, beliefs_exact)


def _urgency(item: WorkItem) -> tuple[bool, float, float]:
    """Where delay costs the same, the unit with the worse prospects comes first."""
    return item.status != RUNNING, -(item.delay_cost or 0.0), item.value or 0.0


class _Valuer:
    """Values beliefs together where the planner can, and else one by one."""

    def __init__(self, planner: Planner) -> None:
        self.planner, self.model, self.exact = planner, planner.model, True

    def verdicts(self, beliefs: dict[int, Belief], units: Sequence[str | None]) -> Iterator[tuple[int, _Verdict]]:
        planner = self.planner
        if not isinstance(planner, FlatPlanner):
            for k, belief in beliefs.items():
                with located(f"unit {units[k]}"):
                    advice = planner.advise(belief)
                self.exact &= advice.exact
                yield k, (advice.action, advice.value, delay_cost(self.model, advice))
            return
        self.exact &= planner.exact
        groups = list(_alike(planner, beliefs))
        for members, step, _, _ in groups:
            with located(f"unit {units[members[0]]}"):
                planner.check_step(step)
        if isinstance(planner, SearchPlanner) and groups:
            _search_from(planner, groups)
        for members, step, states, chances in groups:
            with located(f"unit {units[members[0]]}"):
                yield from zip(members, self._flat_verdicts(planner, step, states, chances), strict=True)

    def _flat_verdicts(self, planner: FlatPlanner, step: int, states: Ints, chances: Floats) -> Iterator[_Verdict]:
        actions, defaults = planner.mdp.actions, default_action(self.model)
        waiting = None if defaults is None else actions.locate(defaults)
        for part in np.array_split(chances, math.ceil(len(chances) / _UNITS_AT_ONCE)):
            values = planner.action_values(states, part, step)
            if not np.isfinite(values).any(axis=1).all():
                raise DDNError(NO_ACTION)
            for row, best in zip(values.tolist(), planner.best_actions(states, part, step, values), strict=True):
                cost = None if waiting is None else max(row[best] - row[waiting], 0.0)
                yield actions.assignment(best), row[best], cost


_Group = tuple[list[int], int, Ints, Floats]


def _alike(planner: FlatPlanner, beliefs: dict[int, Belief]) -> Iterator[_Group]:
    """Units at the same step that may be in the same states, since what is forbidden depends on those."""
    groups: dict[tuple[int, bytes], dict[int, Floats]] = {}
    for k, belief in beliefs.items():
        first, offsets = belief.batch.flat_states()
        states, chances = first[0] + offsets, belief.batch.probabilities[0]
        live = (chances > 0) & ~planner.mdp.ended[states]
        key = (belief.step, states[live].astype(np.int64).tobytes())
        groups.setdefault(key, {})[k] = chances[live] / chances[live].sum()
    for (step, packed), members in groups.items():
        yield list(members), step, np.frombuffer(packed, np.int64), np.array(list(members.values()))


def _search_from(planner: SearchPlanner, groups: Sequence[_Group]) -> None:
    """One search for all, from a sample of the beliefs that the units hold, with one at least from each place."""
    roots = []
    for _, step, states, chances in groups:
        place, located_beliefs = planner.space.locate(states, chances, step)
        roots += [Root(place, belief) for belief in located_beliefs]
    roots = [roots[k] for k in np.random.default_rng(0).permutation(len(roots))]
    picked = [*{root.place: root for root in roots[_MOST_ROOTS:]}.values(), *roots[:_MOST_ROOTS]]
    planner.explore([Root(root.place, root.belief, 1 / len(picked)) for root in picked])
