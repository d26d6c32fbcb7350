"""What it is worth to learn about a shared hidden cause.

Plans take components to be independent, so they miss the risk that a bad cause makes many fail together. One
step of that excess risk is the *stake*. A decision loses as much of it as its readings leave in doubt, by failing to
tell the dangerous values of the cause from the rest. This is a rule of thumb, not an exact value of information.
"""

from dataclasses import dataclass

import numpy as np

from ddn.arrays import Floats, Ints, grouped
from ddn.inference.belief import Beliefs
from ddn.model.variables import Space
from ddn.planning.decomposition.dynamics import Stage
from ddn.planning.decomposition.system import System


@dataclass(frozen=True)
class Doubt:
    stakes: Floats  # (units,)
    overlaps: Floats  # (units, components, actions): the share of the stake that an action's readings leave

    def of_units(self, units: Ints) -> "Doubt":
        return Doubt(self.stakes[units], self.overlaps[units])

    @classmethod
    def none(cls, system: System, units: int) -> "Doubt":
        actions = max(graph.dynamics.actions for graph in system.graphs)
        return cls(np.zeros(units), np.ones((units, system.size, actions)))

    @classmethod
    def of(cls, system: System, stage: int, beliefs: Beliefs, contexts: Ints, settings: Floats) -> "Doubt":
        """`contexts` is (units, components), and `settings` is (units, chances of each setting)."""
        couplings, doubt = system.couplings, cls.none(system, len(beliefs))
        causes = Space(tuple(state for state in system.structure.shared if not state.observed))
        if causes.size == 1 or not couplings.is_risk.any():
            return doubt
        names = [each.name for each in causes.variables]
        prior = beliefs.joint(names)
        # A last case after the cause's values is the one that the plans see: each component's marginal.
        chances, held = np.empty((system.size, len(beliefs), causes.size + 1, couplings.columns)), []
        for graph, members in zip(system.graphs, system.structure.kinds, strict=True):
            tables = graph.dynamics.stages[stage]
            for k in members:
                own = [each.name for each in system.structure.components[k].states if not each.observed]
                joint = beliefs.joint([*names, *own]).reshape(*prior.shape, -1)
                idle = tables.patterns[contexts[:, k], :, 0].reshape(len(prior), -1, joint.shape[2], couplings.columns)
                parts = (joint[:, :, None] @ idle)[:, :, 0] if graph.dynamics.causes else joint @ idle[:, 0]
                chances[k, :, :-1], chances[k, :, -1] = parts / np.maximum(prior, 1e-300)[..., None], parts.sum(axis=1)
                held.append((k, tables, joint))
        risks = (settings @ couplings.rest[stage] * couplings.is_risk[couplings.of_cell]).repeat(causes.size + 1, 0)
        by_case = chances.reshape(system.size, -1, couplings.columns).swapaxes(1, 2)
        utilities = couplings.expected(by_case, risks.T).reshape(len(prior), -1)
        excess = utilities[:, -1:] - utilities[:, :-1]
        doubt.stakes[:] = np.maximum((prior * excess).sum(axis=1), 0)
        danger = np.maximum(excess, 0) + 1e-300
        weights = np.stack([np.ones(prior.shape), danger / (prior * danger).sum(axis=1, keepdims=True)], axis=1)
        for k, tables, joint in held:
            carried = len(tables.moves) > joint.shape[2]
            both = (weights[..., None] * joint[:, None]).reshape(len(prior), 2, -1) if carried else weights @ joint
            doubt.overlaps[:, k, : tables.allowed.shape[1]] = _overlaps(tables, contexts[:, k], both)
        return doubt


def _overlaps(tables: Stage, contexts: Ints, both: Floats) -> Floats:
    """For (units, 2, hidden) pairs of beliefs, (units, actions): the Bhattacharyya coefficient of what each would
    lead one to see. It is 1 if nothing can be told, and multiplies over independent readings."""
    overlaps = np.empty((len(contexts), tables.allowed.shape[1]))
    for context, units in grouped(contexts):
        branches = slice(*tables.first_branches[context : context + 2])
        shared = np.sqrt((both[units] @ tables.moves[:, branches].sum(axis=2)).prod(axis=1))
        overlaps[units] = shared @ (tables.actions[branches, None] == np.arange(overlaps.shape[1]))
    return overlaps
