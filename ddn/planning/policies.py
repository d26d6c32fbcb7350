"""Solved policies over the flat states: a value for each state, or alpha vectors over beliefs.

Both act by one step of lookahead onto their values. With hidden state, state values give QMDP (Littman, Cassandra
and Kaelbling, 1995), which overestimates the optimum and never acts to learn. Alpha vectors (Smallwood and Sondik,
1973) that are the values of real plans bound the optimum from below.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ddn.arrays import Floats, Ints, grouped, places_among
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_pomdp
from ddn.planning.budget import Budget
from ddn.planning.flat_planner import FlatPlanner
from ddn.planning.mdp.bellman import Bellman
from ddn.planning.mdp.solution import MDPSolution
from ddn.planning.pomdp.belief_space import BeliefSpace, Place
from ddn.planning.pomdp.simple_bounds import blind_vectors
from ddn.planning.pomdp.vectors import VectorSet, batches, look_ahead
from ddn.planning.saved import Saved, Vectors, require
from ddn.simulation.policy import Situation

# Multiply-adds for one decision. Lookahead gains several percent on the vectors of an unfinished search, so a
# simulation pays up to about 40 microseconds for it. On settled vectors it hardly ever changes the action.
_DEAR_LOOKAHEAD = 1_000_000
_DEAR_IF_SETTLED = 30_000


class StatePolicy(FlatPlanner):
    """Acts on the values that states would have if they were seen. With hidden state, that is QMDP."""

    kind = "states"

    def __init__(
        self, model: Model, values: Sequence[Floats], actions: Sequence[Ints], end: int | None, error: float
    ) -> None:
        """`values` and `actions` are by step, and the last of each holds from then on. No value is further than
        `error` from the optimum."""
        super().__init__(model, end)
        self.values, self.actions, self.error = values, actions, error
        self.method = "QMDP (approximate)" if model.hidden else "the solved MDP"
        self.values_information = not model.hidden
        self._latest: tuple[tuple[int, int], Floats] | None = None

    @classmethod
    def of(cls, model: Model, solved: MDPSolution) -> "StatePolicy":
        steps = range(model.phase_starts[-1] + 1 if solved.horizon is None else solved.horizon)
        values = [solved.values_at(step) for step in range(len(steps) + (solved.horizon is not None))]
        return cls(model, values, [solved.actions_at(step) for step in steps], solved.horizon, solved.error)

    @classmethod
    def restored(cls, model: Model, saved: Saved) -> "StatePolicy":
        values = saved.floats("values", None, model.state_space.size)
        actions = saved.integers("actions", range(-1, model.action_space.size), None, model.state_space.size)
        require(len(values))
        return cls(model, list(values), list(actions), saved.settings["end"], float(saved.settings["error"]))

    def saved(self) -> Saved:
        arrays = {"values": np.array(self.values), "actions": np.array(self.actions)}
        return Saved(self.kind, {"error": self.error}, arrays)

    def alpha_vectors(self, step: int) -> list[Vectors]:
        values = self._q_values(step)
        states = np.arange(self.mdp.states.size)
        if not self.model.hidden:
            # The solver's own choice must win a tie: another may never reach an ending.
            chosen = self._actions_at(step)
            best = values[chosen, states]
            values = np.minimum(values, best - 1e-12 * np.maximum(np.abs(best), 1))
            values[chosen, states] = best
        return [Vectors(step, states, values, np.arange(len(values)))]

    def action_values(self, states: Ints, beliefs: Floats, step: int) -> Floats:
        return expected(beliefs, self._q_values(step)[:, states])

    def action_bounds(self, states: Ints, belief: Floats, step: int) -> tuple[Floats, Floats | None]:
        values = self.action_values(states, belief[None], step)[0]
        if self.model.hidden or not np.isfinite(self.error):
            return values, None
        return values - self.error, values + self.error

    def best_actions(self, states: Ints, beliefs: Floats, step: int, values: Floats) -> Ints:
        # The solver's own choice among ties is the one that is sure to reach an ending.
        if len(states) == 1:
            return self._actions_at(step)[states.repeat(len(beliefs))]
        return super().best_actions(states, beliefs, step, values)

    def choose(self, situation: Situation) -> Ints:
        if self.model.hidden:
            return super().choose(situation)
        self.check_step(situation.step)
        states = self.mdp.states.join(situation.readings[:, : len(self.model.states)])
        return self.mdp.actions.split(self._actions_at(situation.step)[states])

    @property
    def uses_beliefs(self) -> bool:
        return bool(self.model.hidden)

    def _q_values(self, step: int) -> Floats:
        """(actions, states)."""
        following = min(step + 1, len(self.values) - 1)
        key = (self.model.phase(step), following)
        if self._latest is None or self._latest[0] != key:
            self._latest = (key, Bellman.at(self.mdp, step).action_values(self.values[following]))
        return self._latest[1]

    def _actions_at(self, step: int) -> Ints:
        return self.actions[min(step, len(self.actions) - 1)]


def expected(beliefs: Floats, worth: Floats) -> Floats:
    """(n, states) beliefs and (actions, states) values -> (n, actions); -inf for an action that any state forbids."""
    allowed = np.isfinite(worth).all(axis=1)
    values = np.full((len(beliefs), len(worth)), -np.inf)
    values[:, allowed] = beliefs @ worth[allowed].T
    return values


def vectors_of(space: BeliefSpace, sets: Mapping[Place, VectorSet]) -> list[Vectors]:
    """From the vectors that a search holds at each place."""
    return [Vectors(at.layer, space.states[at.region], each.values, each.actions) for at, each in sets.items()]


class VectorPlanner(FlatPlanner):
    """Looks one step ahead, over every action and reading, onto a set of vectors."""

    def __init__(self, model: Model, space: BeliefSpace) -> None:
        super().__init__(model, space.end)
        self.space = space
        self._budget = Budget()

    @abstractmethod
    def vectors_at(self, place: Place) -> VectorSet: ...

    def action_values(self, states: Ints, beliefs: Floats, step: int) -> Floats:
        place, beliefs = self.space.locate(states, beliefs, step)
        values = np.full((len(beliefs), self.mdp.actions.size), -np.inf)
        for batch in batches(self.space, place, len(beliefs)):
            ahead = look_ahead(self.space, self.vectors_at, place, beliefs[batch], self._budget)
            values[batch, ahead.branching.actions] = ahead.action_values
        return values

    def best_actions(self, states: Ints, beliefs: Floats, step: int, values: Floats) -> Ints:
        actions = super().best_actions(states, beliefs, step, values)
        if self.space.discount < 1 or self.space.end is not None:
            return actions
        # With no discount, a free action that leads nowhere ties with the best one, and could be taken for ever.
        place, beliefs = self.space.locate(states, beliefs, step)
        vectors = self.vectors_at(place)
        rows = np.arange(len(values))
        planned = vectors.actions[vectors.value(beliefs, self._budget)[1]]
        best = values[rows, actions]
        return np.where((planned >= 0) & (values[rows, planned] >= best - 1e-6 * np.abs(best)), planned, actions)


class VectorPolicy(VectorPlanner):
    """A fixed set of vectors. Wherever they do not reach, the blind policies' vectors stand in."""

    kind = "vectors"

    def __init__(
        self, model: Model, space: BeliefSpace, vectors: Sequence[Vectors], method: str, *, is_settled: bool = False
    ) -> None:
        """The vectors are settled if more backups have stopped raising their value."""
        super().__init__(model, space)
        self.vectors, self.method, self.is_settled = vectors, method, is_settled
        self._stored: dict[Place, VectorSet | None] = {}
        self._blind_sets: dict[Place, VectorSet] = {}
        self._by_layer: dict[int, list[Vectors]] = {}
        for each in vectors:
            self._by_layer.setdefault(each.layer, []).append(each)

    @classmethod
    def restored(cls, model: Model, saved: Saved) -> "VectorPolicy":
        space = BeliefSpace(flatten_to_pomdp(model), saved.settings["end"])
        vectors = []
        for number, layer in enumerate(saved.settings["layers"]):
            states = saved.integers(f"states_{number}", range(model.state_space.size), None)
            actions = saved.integers(f"actions_{number}", range(-1, model.action_space.size), None)
            values = saved.floats(f"values_{number}", len(actions), len(states))
            require(type(layer) is int and layer >= 0 and (np.diff(states) > 0).all())
            vectors.append(Vectors(layer, states, values, actions))
        require(isinstance(saved.settings["description"], str))
        is_settled = saved.settings.get("settled") is True
        return cls(model, space, vectors, saved.settings["description"], is_settled=is_settled)

    def saved(self) -> Saved:
        arrays: dict[str, Floats | Ints] = {}
        for k, each in enumerate(self.vectors):
            arrays |= {f"states_{k}": each.states, f"values_{k}": each.values, f"actions_{k}": each.actions}
        layers = [each.layer for each in self.vectors]
        return Saved(self.kind, {"description": self.method, "layers": layers, "settled": self.is_settled}, arrays)

    def alpha_vectors(self, step: int) -> list[Vectors]:
        last = max([self.space.layers - 1, *self._by_layer])
        return self._by_layer.get(min(step, last), [])

    def vectors_at(self, place: Place) -> VectorSet:
        stored = self._stored_at(place)
        if stored is None and place not in self._blind_sets:
            values, actions = self._blind
            self._blind_sets[place] = VectorSet(values[place.layer][:, self.space.states[place.region]], actions)
        return stored or self._blind_sets[place]

    def quick_actions(self, states: Ints, beliefs: Floats, step: int) -> Ints:
        """Where looking ahead is dear, the best vector's own action, which the lower bound speaks of. That needs
        the vectors of the region that the belief came through: no others were made with it in mind."""
        actions = np.full(len(beliefs), -1)
        dear = _DEAR_IF_SETTLED if self.is_settled else _DEAR_LOOKAHEAD
        if self.model.densities:  # no two episodes share a belief, and so none shares the work
            dear = 0
        for region, rows in grouped(self.space.homes(states, beliefs)):
            inside = places_among(self.space.states[region], states)[1] if region >= 0 else np.ones(len(states), bool)
            own_states = states[inside]
            own_beliefs = beliefs[rows][:, inside]
            place, located = self.space.locate(own_states, own_beliefs, step)
            stored = self._stored_at(place)
            branching = self.space.branching(place)
            if place.region == region and stored and stored.count * branching.width > dear:
                actions[rows] = stored.actions[stored.best(located, self._budget)]
            if (undecided := ~places_among(branching.actions, actions[rows])[1]).any():
                actions[rows[undecided]] = super().quick_actions(own_states, own_beliefs[undecided], step)
        return actions

    def _stored_at(self, place: Place) -> VectorSet | None:
        if place not in self._stored:
            states = self.space.states[place.region]
            parts = []
            for each in self._by_layer.get(place.layer, []):
                if each.states[0] <= states[0] and states[-1] <= each.states[-1] and len(states) <= len(each.states):
                    found = each.states.searchsorted(states)
                    if np.array_equal(each.states[found], states):
                        parts.append((each.values[:, found], each.actions))
            self._stored[place] = VectorSet(*map(np.concatenate, zip(*parts, strict=True))) if parts else None
        return self._stored[place]

    @cached_property
    def _blind(self) -> tuple[list[Floats], Ints]:
        return blind_vectors(self.space)
