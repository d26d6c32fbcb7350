"""A mixed policy: lots are drawn once among some policy graphs, and the one that is drawn is followed for good."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from ddn.arrays import Floats, Ints, grouped, places_among, summed
from ddn.errors import DDNError
from ddn.inference.belief import Belief, Beliefs
from ddn.inference.log import Log
from ddn.model.factored import Model
from ddn.model.variables import Space
from ddn.planning.advice import Advice, Alternative, first_decision_only
from ddn.planning.binned import with_bins_read
from ddn.planning.budget import work_of
from ddn.planning.constrained.kernels import Graph, Points
from ddn.planning.constrained.problem import Roots
from ddn.planning.limit_outcomes import LimitOutcome
from ddn.planning.planner import Cost, Planner
from ddn.planning.saved import Saved, require
from ddn.simulation.policy import Situation
from ddn.simulation.starting import going_on

T = TypeVar("T")

OFF_PLAN = (
    "a policy within limits holds only along the histories that it planned for, and this is not one; "
    "give the limits in place of the policy, to plan again from here"
)
_SAME_BELIEF = 1e-7


@dataclass(frozen=True, eq=False)
class Plans:
    """Every plan's nodes in one graph."""

    graph: Graph
    region_starts: Ints
    region_states: Ints
    roots: Roots
    first_nodes: Ints  # (plans, roots)
    weights: Floats  # (plans,)
    evaluate: Callable[[], Floats]  # what each cell earns, which only advice and files need

    @cached_property
    def values(self) -> Floats:
        return self.evaluate()

    @cached_property
    def cell_starts(self) -> Ints:
        return np.append(0, np.diff(self.region_starts)[self.graph.regions].cumsum())

    def following(self, nodes: Ints, percepts: Ints) -> Ints:
        """-1 after a percept that cannot come."""
        if not len(self.graph.targets):
            return np.full(len(nodes), -1)
        edges, is_found = places_among(self._edge_keys, (nodes.astype(np.int64) << 32) + percepts)
        return np.where(is_found, self.graph.targets[edges], -1)

    def value(self, node: int, belief: Floats) -> float:
        region = self.graph.regions[node]
        states = self.region_states[self.region_starts[region] : self.region_starts[region + 1]]
        return float(belief[states] @ self.values[self.cell_starts[node] : self.cell_starts[node + 1]])

    @cached_property
    def _edge_keys(self) -> Ints:
        nodes = np.repeat(np.arange(len(self.graph.regions)), np.diff(self.graph.edge_starts))
        return (nodes << 32) + self.graph.percepts


class MixedPolicy(Planner):
    """It goes by what was done and read since `first_step`, and not by the belief.

    Drawing each action by the chances of the plans that agree with all those before it comes to the same as drawing a
    plan at the start (Kuhn's theorem). Advice does that, so it needs to remember no draw.
    """

    kind = "mixed"
    cost = Cost.LOW
    keeps_limits = True
    holds_caps = True
    plans_once = True

    def __init__(self, model: Model, plans: Plans, first_step: int, end: int | None, method: str) -> None:
        super().__init__(model, end)
        self.plans = plans
        self.first_step = first_step
        self.method = method
        self.upper: float | None = None  # of the optimum at the first step, if there is only one belief to begin in
        self._step = first_step
        self._position: tuple[Ints, Floats] | None = None  # after some steps, the nodes that it may be at

    def choose(self, situation: Situation) -> Ints:
        self.check_step(situation.step)
        memory = situation.memory
        if not memory:
            memory["first episode"] = situation.episodes[0]
            memory["nodes"] = np.zeros(situation.episodes[-1] + 1 - situation.episodes[0], np.int64)
        rows = situation.episodes - memory["first episode"]
        percepts = self._percepts(with_bins_read(self.model, situation.readings, situation.numbers))
        if situation.options is None:
            assert situation.beliefs is not None
            nodes = self._drawn(situation.beliefs, percepts, situation.random)
        elif not np.array_equal(situation.options, memory.get("options", np.zeros((rows[-1] + 1, 0)))[rows]):
            raise DDNError(OFF_PLAN)
        else:
            nodes = self.plans.following(memory["nodes"][rows], percepts)
        options = self.model.action_space.split(self.plans.graph.actions[nodes])
        memory["nodes"][rows] = nodes
        memory.setdefault("options", np.zeros((len(memory["nodes"]), options.shape[1]), np.int64))[rows] = options
        return options

    def after(self, belief: Belief, rows: Log) -> "MixedPolicy | None":
        if (position := self._position_at(belief)) is None:
            return None
        nodes, chances = position
        percepts = self._percepts(with_bins_read(self.model, rows.readings, rows.numbers))
        is_whole = self._is_read_in_full(rows)
        for action, percept in zip(self.model.action_space.join(rows.actions).tolist(), percepts.tolist(), strict=True):
            agrees = self.plans.graph.actions[nodes] == action
            nodes = self.plans.following(nodes[agrees], np.full(agrees.sum(), percept))
            chances = chances[agrees]
            if not (is_whole and len(nodes) and (nodes >= 0).all()):
                return None
        later = copy(self)
        later._step += len(rows)
        later._position = (nodes, chances / chances.sum())
        return later

    def knows(self, belief: Belief) -> bool:
        return self._position_at(belief) is not None

    def rank_actions(self, belief: Belief) -> Advice:
        """The actions that the plans take here, the likeliest first, each with what those plans earn."""
        self.check_step(belief.step)
        if (position := self._position_at(belief)) is None:
            raise DDNError(OFF_PLAN)
        nodes, chances = position
        flat = going_on(self.model, belief).flat()
        values = np.array([self.plans.value(node, flat) for node in nodes.tolist()])
        alternatives = []
        for action, own in grouped(self.plans.graph.actions[nodes]):
            chance = float(chances[own].sum())
            value = float(chances[own] @ values[own]) / chance
            alternatives.append(Alternative(self.model.action_space.assignment(action), value, chance=min(chance, 1.0)))
        alternatives.sort(key=lambda each: -(each.chance or 0.0))
        value = float(chances @ values)
        is_first = self._position is None and len(self.plans.roots.chances) == 1
        upper = self.upper if is_first else None
        return Advice(
            alternatives,
            self.method,
            exact=upper is not None and bool(np.isclose(upper, value, rtol=1e-8, atol=0)),
            _project=partial(first_decision_only, alternatives[0]),
            _model=self.model,
            bounded=True,
            _informed=value,
            _upper=partial(_given, upper),
            limits=self.outcomes if is_first else (),
        )

    def choice_work(self, beliefs: int) -> float:
        return work_of(calls=40, cells=100 * beliefs)

    def _position_at(self, belief: Belief) -> tuple[Ints, Floats] | None:
        if belief.step != self._step:
            return None
        if self._position is not None:
            return self._position
        flat = going_on(self.model, belief).flat()
        roots = self.plans.roots.points
        differences = np.abs(flat[roots.states] - roots.chances)
        owners = np.repeat(np.arange(len(roots.regions)), np.diff(roots.starts))
        distances = summed(owners, differences, len(roots.regions))
        if distances.min() > _SAME_BELIEF:
            return None
        return self.plans.first_nodes[:, distances.argmin()], self.plans.weights

    def _drawn(self, beliefs: Beliefs, percepts: Ints, random: np.random.Generator) -> Ints:
        """Each episode's first node. A number that is read at the start leads to a belief of its own, so then only
        its bin is checked."""
        known = self.plans.roots.percepts
        if self._position is not None or known[0] < 0:
            if (position := self._position_at(beliefs[0])) is None:
                raise DDNError(OFF_PLAN)
            return random.choice(position[0], len(percepts), p=position[1])
        roots, is_found = places_among(known, percepts)
        is_numeric = bool(self.model.densities and self.model.read_at_start)
        if beliefs.step or not is_found.all() or not (is_numeric or self.knows(beliefs[0])):
            raise DDNError(OFF_PLAN)
        return self.plans.first_nodes[random.choice(len(self.plans.weights), len(roots), p=self.plans.weights), roots]

    def _percepts(self, readings: Ints) -> Ints:
        """A sensor that did not read shows its last value, and a blank ending is none."""
        sizes = np.array([each.size for each in self.model.readables], np.int64)
        silent = sizes - 1
        if self.model.ending:
            silent[-1] = 0
        return Space(self.model.readables).join(np.where(readings < 0, silent, readings))

    def _is_read_in_full(self, rows: Log) -> bool:
        """The plans have no branch for a reading that is missing, or uncertain."""
        readings = with_bins_read(self.model, rows.readings, rows.numbers)
        options = dict(zip(self.model.defaults, rows.actions.T, strict=True))
        for column, sensor in enumerate(self.model.sensors, len(self.model.observed)):
            for row in np.flatnonzero(readings[:, column] < 0).tolist():
                if not sensor.is_silent({name: int(each[row]) for name, each in options.items()}):
                    return False
        return not rows.likelihoods and bool((readings[:, : len(self.model.observed)] >= 0).all())

    def saved(self) -> Saved:
        plans = self.plans
        arrays = plans.graph._asdict() | {f"root_{name}": each for name, each in plans.roots.points._asdict().items()}
        arrays |= {"root_weights": plans.roots.chances, "root_percepts": plans.roots.percepts}
        arrays |= {name: getattr(plans, name) for name in ("region_starts", "region_states", "first_nodes", "weights")}
        outcomes = [each.figures() for each in self.outcomes]
        settings = {"description": self.method, "first_step": self.first_step, "limits": outcomes}
        return Saved(self.kind, settings, arrays | {"values": plans.values})

    @classmethod
    def restored(cls, model: Model, saved: Saved) -> "MixedPolicy":
        states = range(model.state_space.size)
        region_states = saved.integers("region_states", states, None)
        region_starts = saved.starts("region_starts", None, len(region_states))
        regions = saved.integers("regions", range(len(region_starts) - 1), None)
        nodes = range(len(regions))
        targets = saved.links("targets", nodes)
        percepts = range(Space(model.readables).size)
        graph = Graph(
            regions,
            saved.integers("actions", range(model.action_space.size), len(nodes)),
            saved.starts("edge_starts", len(nodes), len(targets)),
            saved.links("percepts", percepts),
            targets,
        )
        require(len(graph.percepts) == len(targets))
        root_regions = saved.integers("root_regions", range(len(region_starts) - 1), None)
        root_states = saved.integers("root_states", states, None)
        root_starts = saved.starts("root_starts", len(root_regions), len(root_states))
        roots = Roots(
            Points(root_regions, root_starts, root_states, saved.floats("root_chances", len(root_states))),
            saved.floats("root_weights", len(root_regions)),
            saved.integers("root_percepts", range(-1, percepts.stop), len(root_regions)),
        )
        weights = saved.floats("weights", None)
        first_nodes = saved.integers("first_nodes", nodes, len(weights), len(root_regions))
        values = saved.floats("values", int(np.diff(region_starts)[regions].sum()))
        require((weights > 0).all() and np.isclose(weights.sum(), 1, rtol=1e-9, atol=0))
        require(isinstance(saved.settings["description"], str) and type(saved.settings["first_step"]) is int)
        plans = Plans(graph, region_starts, region_states, roots, first_nodes, weights, partial(_given, values))
        policy = cls(model, plans, saved.settings["first_step"], saved.settings["end"], saved.settings["description"])
        policy.outcomes = LimitOutcome.restored(saved.settings["limits"], model.units)
        return policy


def _given(value: T) -> T:
    return value
