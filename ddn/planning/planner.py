"""A planner is a policy that can also explain itself. These ones value every action over the flat states."""

from abc import ABC, abstractmethod
from typing import Protocol, runtime_checkable

import numpy as np

from ddn.arrays import Floats, Ints, grouped
from ddn.errors import DDNError, TooLargeError
from ddn.inference.belief import Belief
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_mdp, flatten_to_pomdp
from ddn.model.horizons import ALREADY_ENDED, check_step, earlier
from ddn.model.variables import NO_READING
from ddn.planning.advice import Advice, Alternative, Branch, Plan
from ddn.planning.binned import rests_on_bins
from ddn.simulation.policy import Policy, Situation

MOST_PLAN_NODES = 5000
NO_ACTION = "no action is allowed in every state that is still possible; fill in the observed variables"
_TIE = 1e-12


@runtime_checkable
class Planner(Policy, Protocol):
    model: Model
    method: str  # in words, for people

    def advise(self, belief: Belief) -> Advice: ...


class FlatPlanner(ABC):
    method: str
    exact = False

    def __init__(self, model: Model, end: int | None = None) -> None:
        """Counting stops at step `end`, or at the model's horizon if that comes first."""
        self.model, self.mdp = model, flatten_to_mdp(model)
        self.end = earlier(end, model.horizon)

    @abstractmethod
    def action_values(self, states: Ints, beliefs: Floats, step: int) -> Floats:
        """For (n, states) beliefs over some ascending flat states, (n, joint actions); -inf where forbidden."""

    def action_bounds(self, states: Ints, belief: Floats, step: int) -> tuple[Floats, Floats | None]:
        """For one belief, each action's value, and an upper bound on the optimum after it if one is known."""
        values = self.action_values(states, belief[None], step)[0]
        return values, values if self.exact else None

    def best_actions(self, states: Ints, beliefs: Floats, step: int, values: Floats) -> Ints:
        """Of actions that tie, the first."""
        best = values.max(axis=1, keepdims=True)
        return np.asarray((values >= best - _TIE * np.abs(best)).argmax(axis=1))

    def quick_actions(self, states: Ints, beliefs: Floats, step: int) -> Ints:
        """The actions alone, as a simulation needs them."""
        return self.best_actions(states, beliefs, step, self.action_values(states, beliefs, step))

    def choose(self, situation: Situation) -> Ints:
        beliefs, step = situation.beliefs, situation.step
        assert beliefs is not None
        self.check_step(step)
        first, offsets = beliefs.flat_states()
        actions = np.empty(len(beliefs), np.int64)
        for origin, units in grouped(first):
            live = ~self.mdp.ended[origin + offsets]
            states, chances = (origin + offsets)[live], beliefs.probabilities[units][:, live]
            # Episodes with the same history hold the same belief, and a projection finds them without sorting rows.
            _, distinct, copies = np.unique(
                chances @ np.random.default_rng(0).random(len(states)), return_index=True, return_inverse=True
            )
            actions[units] = self.quick_actions(states, chances[distinct], step)[copies]
        return self.model.action_space.split(actions)

    def advise(self, belief: Belief) -> Advice:
        step, flat = belief.step, belief.flat()
        self.check_step(step)
        states, chances = self.live_states(flat)
        values, uppers = self.action_bounds(states, chances, step)
        if not np.isfinite(values).any():
            raise DDNError(NO_ACTION)
        best = int(self.best_actions(states, chances[None], step, values[None])[0])
        ranked = [best, *(k for k in np.argsort(-values, kind="stable").tolist() if k != best and values[k] > -np.inf)]
        alternatives = [
            Alternative(self.mdp.actions.assignment(k), float(values[k]), None if uppers is None else float(uppers[k]))
            for k in ranked
        ]

        def project(depth: int, width: int | None) -> Plan:
            return self._plan(flat, step, best, float(values[best]), depth, width, [MOST_PLAN_NODES])

        met = uppers is not None and np.allclose(uppers[ranked], values[ranked], rtol=1e-9, atol=1e-12)
        exact = bool(met) and (self.exact or not rests_on_bins(self.model))
        return Advice(alternatives, self.method, exact, project, self.model)

    def check_step(self, step: int) -> None:
        check_step(self.model, self.end, step)

    def live_states(self, flat: Floats) -> tuple[Ints, Floats]:
        """A flat belief's states and their chances, given that the problem has not ended."""
        states = np.flatnonzero(flat * ~self.mdp.ended)
        if not len(states):
            raise DDNError(ALREADY_ENDED)
        return states, flat[states] / flat[states].sum()

    def _plan(
        self, flat: Floats, step: int, action: int, value: float, depth: int, width: int | None, room: list[int]
    ) -> Plan:
        branches = []
        if depth > 1 and step + 1 != self.end:
            live = flat * ~self.mdp.ended
            after = flatten_to_pomdp(self.model).successors(live / live.sum(), action, step)
            for number in np.argsort(-after.probabilities, kind="stable")[:width].tolist():
                room[0] -= 1
                if room[0] < 0:
                    raise TooLargeError(f"a plan has at most {MOST_PLAN_NODES:,} nodes; lower its depth or width")
                plan, belief = None, after.beliefs[number]
                if belief[~self.mdp.ended].any():
                    states, chances = self.live_states(belief)
                    values = self.action_values(states, chances[None], step + 1)
                    best = int(self.best_actions(states, chances[None], step + 1, values)[0])
                    plan = self._plan(belief, step + 1, best, float(values[0, best]), depth - 1, width, room)
                readings = {name: seen for name, seen in after.percepts[number].items() if seen != NO_READING}
                branches.append(Branch(readings, float(after.probabilities[number]), plan))
        return Plan(self.mdp.actions.assignment(action), value, branches)
