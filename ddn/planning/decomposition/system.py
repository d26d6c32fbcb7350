"""A model taken apart: a graph of beliefs for each kind of component, and the couplings between them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import TooLargeError
from ddn.model.factored import Model
from ddn.planning.decomposition.couplings import Couplings
from ddn.planning.decomposition.dynamics import Dynamics
from ddn.planning.decomposition.graph import Graph
from ddn.planning.decomposition.structure import structure_of
from ddn.planning.decomposition.timeline import Timeline

NODE_LAYERS = 60_000  # nodes times layers, for all kinds together
MOST_NODES = 3000
FEWEST_NODES = 40
MOST_TEAMS = 8
MOST_PLAN_BYTES = 2 * 2**30
_BYTES_PER_FORECAST = 280  # for one column, at one node in one layer, over all of its plans


@dataclass(frozen=True)
class Squad:
    """Like components that follow one plan. The squads of a team change their plans together."""

    kind: int
    team: int
    members: Ints


class System:
    def __init__(
        self, model: Model, end: int | None = None, nodes: Sequence[tuple[Ints, Floats]] | None = None
    ) -> None:
        """`nodes` gives each kind's contexts and beliefs, in place of a search for them."""
        self.model, self.structure = model, structure_of(model)
        components, kinds = self.structure.components, self.structure.kinds
        self.timeline = timeline = Timeline(model, self.structure.shared, end)
        self.couplings = Couplings(self.structure, timeline)
        self.size, random = len(components), np.random.default_rng(0)
        self._nodes = each = max(min(NODE_LAYERS // timeline.layers, MOST_NODES) // len(kinds), FEWEST_NODES)
        self._check_size(each * len(kinds))
        self.graphs: list[Graph] = []
        for kind, members in enumerate(kinds):
            dynamics = Dynamics(components[members[0]], timeline, self.couplings)
            self._check_size(dynamics.contexts)
            self.graphs.append(
                Graph(dynamics, timeline, *nodes[kind]) if nodes else Graph.explore(dynamics, timeline, each, random)
            )
        teams = np.empty(self.size, int)
        teams[np.concatenate(kinds)] = np.arange(self.size) % MOST_TEAMS
        self.teams = min(self.size, MOST_TEAMS)
        self.squads = [
            Squad(kind, int(team), members[teams[members] == team])
            for kind, members in enumerate(map(np.array, kinds))
            for team in np.unique(teams[members])
        ]
        self.squad_of = np.empty(self.size, int)
        for number, squad in enumerate(self.squads):
            self.squad_of[squad.members] = number

    def _check_size(self, nodes: int) -> None:
        columns = np.count_nonzero(self.couplings.is_risk[self.couplings.of_column])
        if nodes * self.timeline.layers * (columns + 0.5) * _BYTES_PER_FORECAST > MOST_PLAN_BYTES:
            raise TooLargeError(
                f"plans for {len(self.structure.kinds):,} kinds of component over {self.timeline.layers:,} steps would "
                f"take over {MOST_PLAN_BYTES // 2**30} GB; make more components alike, or shorten the horizon"
            )

    def along(self, plans: Sequence[Ints], random: np.random.Generator) -> "System":
        """The same system, with each kind's nodes moved to where some of its plans lead."""
        system = copy.copy(self)
        system.graphs = [graph.along(each, self._nodes, random) for graph, each in zip(self.graphs, plans, strict=True)]
        return system
