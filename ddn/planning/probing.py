"""Asking a planner what it would do at beliefs and states that nobody holds, in order to picture it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias, cast

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError, TooLargeError
from ddn.inference.belief import Belief
from ddn.inference.filter import Filter
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_mdp
from ddn.model.horizons import ALREADY_ENDED
from ddn.model.variables import label
from ddn.planning.choosing import policy_for
from ddn.planning.flat_planner import FlatPlanner
from ddn.planning.flat_solving import quick_flat_policy
from ddn.planning.planner import Planner
from ddn.planning.solution import Solution
from ddn.planning.solving import solve

Pictured: TypeAlias = str | Solution | Planner | None


class Probe:
    """A planner's choices and values from one step on. With no policy given, a good one is found."""

    def __init__(self, model: Model, policy: Pictured, belief: Belief | None) -> None:
        if not model.decisions:
            raise DDNError("this model has no decisions, so it has no policy to draw")
        self.model = model
        self.mdp = flatten_to_mdp(model)
        self.step = 0 if belief is None else belief.step
        planner = quick_flat_policy(model) if policy is None else policy_for(model, policy)
        if not (isinstance(planner, Planner) and planner.enumerates):
            raise DDNError(
                "this policy does not value every belief, so it cannot be drawn; "
                "use a solution, or lookahead, search, qmdp or myopic"
            )
        if planner.learns:  # it knows only what it has searched
            planner.advise(Filter(model).start() if belief is None else belief)
        self._planner = planner
        self.method = planner.method
        self.end = planner.end
        self.varies = self.end is not None or len(model.phase_starts) > 1  # whether the step matters

    def decide(self, states: Ints, beliefs: Floats, step: int) -> tuple[Ints, Floats]:
        """For (n, states) beliefs over some ascending flat states, the joint action chosen and its value."""
        planner = cast(FlatPlanner, self._planner.window(step))
        planner.check_step(step)
        return planner.greedy(states, beliefs, step)

    def by_state(self) -> tuple[Ints, Floats]:
        """Each state's action and value if it were certain. An ending has the action -1, and its own worth."""
        actions = np.full(self.mdp.states.size, -1)
        values = self.mdp.terminal_values.astype(np.float64)
        for state in np.flatnonzero(~self.mdp.ended)[:, None]:
            actions[state], values[state] = self.decide(state, np.ones((1, 1)), self.step)
        return actions, values


def ending_names(model: Model, states: Ints) -> list[str]:
    """The ending that each of these flat states is."""
    if model.ending is None:
        return []
    positions = model.state_space.split(states)
    case = {state.name: positions[:, column] for column, state in enumerate(model.states)}
    found = np.broadcast_to(model.ending_in(case), len(states))
    return [model.ending.values[each] for each in found.tolist()]


@dataclass(frozen=True)
class Simplex:
    """The beliefs over a few hidden states, with the observed variables held at `given`."""

    probe: Probe
    states: Ints
    corners: list[str]
    given: dict[str, str]
    present: Floats | None  # the belief that was asked about

    @classmethod
    def of(cls, model: Model, size: int, policy: Pictured, belief: Belief | None) -> "Simplex":
        """Observed variables take their likeliest values under `belief`, or at the start."""
        if not model.hidden:
            raise DDNError("nothing is hidden in this model, so it has no beliefs; draw its grid or its transitions")
        mdp = flatten_to_mdp(model)
        chances = (mdp.start if belief is None else belief.flat()) * ~mdp.ended
        if not chances.any():
            raise DDNError(ALREADY_ENDED)
        observed = np.array([state.observed for state in model.states])
        seen = mdp.states.join(mdp.states.split(np.arange(mdp.states.size)) * observed)
        likeliest = int(np.bincount(seen, chances).argmax())
        states = np.flatnonzero((seen == likeliest) & ~mdp.ended)
        if len(states) != size:
            cure = {2: "its values", 3: "its regions"}.get(len(states), "its policy graph")
            raise DDNError(f"this picture is for {size} hidden states, and the model has {len(states):,}; draw {cure}")
        if policy is None:
            # The default planners are good only at the beliefs that can be reached. How many vectors the exact
            # solution has cannot be foreseen, so it is tried.
            with suppress(TooLargeError):
                policy = solve(model, "incremental_pruning")
        assignments = [mdp.states.assignment(state) for state in states.tolist()]
        corners = [label({each.name: assignment[each.name] for each in model.hidden}) for assignment in assignments]
        given = {each.name: assignments[0][each.name] for each in model.observed}
        present = None if belief is None else chances[states] / chances[states].sum()
        return cls(Probe(model, policy, belief), states, corners, given, present)

    def decide(self, beliefs: Floats) -> tuple[Ints, Floats]:
        return self.probe.decide(self.states, beliefs, self.probe.step)


def linear_pieces(chances: Floats, values: Floats, actions: Ints) -> tuple[Floats, Ints]:
    """The vectors behind a piecewise linear value, sampled at even `chances` of the second of two states.

    Returns (vectors, 2) values in the two states, and each vector's action. A piece needs three samples to be found.
    """
    slopes = np.diff(values) / np.diff(chances)
    straight = np.abs(np.diff(values, 2)) <= 1e-11 * np.abs(values).max()
    firsts = np.flatnonzero(straight & ~np.append(False, straight[:-1]))
    at_zero = values[firsts] - slopes[firsts] * chances[firsts]
    return np.column_stack([at_zero, at_zero + slopes[firsts]]), actions[firsts + 1]
