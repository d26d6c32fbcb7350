"""How far a belief must move before the advice changes: a line search towards each corner of a variable's simplex.

The line is scanned at even points, and each later round scans the first gap in which the one before saw a change.
A change that comes and goes between two points is missed. Where the first change is only in what to inspect, the
search goes on to the first change in the work.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ddn.analysis.reasons.adviser import Adviser
from ddn.analysis.reasons.moved_beliefs import MovedBeliefs
from ddn.arrays import Bools, Floats, Ints
from ddn.inference.counting import joint_with_counts
from ddn.model.factored import Model
from ddn.planning.rules.granting import is_inspection
from ddn.wording import three_digits

_EXACT_SCAN = (64, 16, 16, 16, 16, 16)  # exact values deserve a threshold to seven digits
_BISECTION = (8, *[2] * 20)  # as fine, for a planner that solves each belief on its own
_CERTAIN = 1 - 1e-12  # up to rounding
_CELLS_AT_ONCE = 1_000_000  # of the beliefs tried, which grow as the square of a variable's values

_Changed = Callable[[Ints], Bools]  # which of (..., decisions) options count as a change


@dataclass(frozen=True)
class Threshold:
    """Once the probability of `variable`=`value` passes `probability`, the advice becomes `action`."""

    variable: str
    value: str
    now: float
    direction: str  # "above" or "below"
    probability: float
    action: dict[str, str]

    def __str__(self) -> str:
        shown = three_digits(self.probability)
        verb = "reaches" if shown == {"above": "1", "below": "0"}[self.direction] else f"goes {self.direction}"
        return f"P({self.variable}={self.value}) {verb} {shown} (now {three_digits(self.now)})"


def thresholds(adviser: Adviser, names: Sequence[str]) -> list[Threshold]:
    """The nearest change in each direction, for each value of these variables, and the nearest in the work if that
    is another. The smallest moves come first."""
    found = [each for name in names for each in _of_variable(adviser, name)]
    return sorted(found, key=lambda each: round(abs(each.probability - each.now), 6))


def _of_variable(adviser: Adviser, name: str) -> Iterator[Threshold]:
    variable = adviser.belief.batch.variable(name)
    now = adviser.belief.batch.marginal(name)[0]
    moves = []
    for position, certain in enumerate(np.eye(variable.size)):
        if now[position] < _CERTAIN:
            moves.append((position, "above", certain))
            if now[position] > 0 and variable.size > 2:  # of two values, one falls as the other rises
                rest = now * (1 - certain)
                moves.append((position, "below", rest / rest.sum()))
    moves = [move for move in moves if not _ends(MovedBeliefs.of(adviser.belief, name, move[2][None]))]
    if not moves:
        return
    goals = np.array([goal for _, _, goal in moves])
    model = adviser.model
    advised = np.array(model.options(adviser.advice.action, stage=0))
    work = _work_of(model, advised)
    shares, options = _settled_changes(adviser, name, now, goals, lambda chosen: chosen != advised)
    looks = np.flatnonzero((shares <= 1) & (_work_of(model, options) == work).all(axis=1))
    if len(looks):
        later = _settled_changes(adviser, name, now, goals[looks], lambda chosen: _work_of(model, chosen) != work)
        moves += [moves[line] for line in looks]
        shares, options = np.append(shares, later[0]), np.vstack([options, later[1]])
    for (position, direction, goal), share, chosen in zip(moves, shares, options, strict=True):
        if share <= 1:
            start = float(now[position])
            probability = float(start + share * (goal[position] - start))
            action = model.action_space.named(chosen)
            action = {name: action[name] for name in adviser.advice.action}  # those of the first stage
            yield Threshold(name, variable.values[position], start, direction, probability, action)


def _work_of(model: Model, options: Ints) -> Ints:
    """(..., decisions) options, with the default in place of each inspection."""
    return np.where(is_inspection(model, options), model.start_options, options)


def _settled_changes(adviser: Adviser, name: str, now: Floats, goals: Floats, is_new: _Changed) -> tuple[Floats, Ints]:
    """A planner that learns is sent to where the changes seem to be, and asked again."""
    shares, options = _first_changes(adviser, name, now, goals, is_new)
    if not adviser.planner.learns:
        return shares, options
    adviser.explore(MovedBeliefs.of(adviser.belief, name, now + np.minimum(shares, 1)[:, None] * (goals - now)))
    return _first_changes(adviser, name, now, goals, is_new)


def _ends(belief: MovedBeliefs) -> bool:
    """Endings are observed, so no belief that is asked about holds one possible."""
    tables = (each.now for each in belief.model.ending_nodes)
    return any(joint_with_counts(belief, each.parents, {}) @ each.outcomes > 0 for each in tables)


def _first_changes(adviser: Adviser, name: str, now: Floats, goals: Floats, is_new: _Changed) -> tuple[Floats, Ints]:
    """The share of the way to each goal at which the advice first changes (inf for never), and the new options."""
    advised = np.array(adviser.model.options(adviser.advice.action, stage=0))
    shares = np.full(len(goals), np.inf)
    options = np.tile(advised, (len(goals), 1))
    lines = np.arange(len(goals))
    low = np.zeros(len(goals))
    width = 1.0
    exact_scan = _EXACT_SCAN if adviser.planner.enumerates else _BISECTION
    for number, points in enumerate(exact_scan if adviser.exact else adviser.detail.scan):
        width /= points
        # After the first round, the far end of the gap is already known to differ.
        tried = low[lines, None] + width * np.arange(1, points + (number == 0))
        pieces = np.array_split(np.arange(len(lines)), min(1 + tried.size * len(now) // _CELLS_AT_ONCE, len(lines)))
        chosen = np.concatenate([_chosen(adviser, name, now, goals[lines[each]], tried[each]) for each in pieces])
        differs: Bools = np.logical_or.reduce(is_new(chosen), axis=2)
        changed = differs.any(axis=1)
        first = differs.argmax(axis=1)
        shares[lines[changed]] = tried[changed, first[changed]]
        options[lines[changed]] = chosen[changed, first[changed]]
        lines = np.flatnonzero(np.isfinite(shares))
        low = shares - width
        if not len(lines):
            break
    return shares, options


def _chosen(adviser: Adviser, name: str, now: Floats, goals: Floats, shares: Floats) -> Ints:
    """(goals, points, decisions): the options at (goals, points) shares of the way."""
    chances = now + shares[:, :, None] * (goals[:, None] - now)
    moved = MovedBeliefs.of(adviser.belief, name, np.maximum(chances, 0).reshape(-1, len(now)))
    return adviser.planner.decide(moved)[0].reshape(*shares.shape, -1)
