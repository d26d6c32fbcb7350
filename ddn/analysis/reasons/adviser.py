"""A planner at one belief: its advice there, and how much an explanation can afford to ask it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from ddn.errors import DDNError, listed, unknown
from ddn.inference.belief import Belief, Beliefs
from ddn.inference.filter import Filter
from ddn.inference.log import one_row
from ddn.inference.stages import staged
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.variables import differences
from ddn.planning.awaiting import first_readings
from ddn.planning.choosing import PolicyLike, check_decisions, planner_for
from ddn.planning.influence.translation import is_diagram
from ddn.planning.lookahead import HorizonPlanner
from ddn.planning.planner import Cost
from ddn.simulation.starting import going_on

# A planner that learns gets this work for each new belief, but at most a second's for one batch.
_WORK_A_BELIEF = 0.05
_MOST_WORK = 1.0


@dataclass(frozen=True)
class Detail:
    """How many beliefs each question puts to the planner, so that its answer takes seconds."""

    nodes: int  # hidden variables to move, or sensors to value
    scan: tuple[int, ...]  # points in each round of the search for a threshold
    readings: int  # draws of the other sensors, when one is valued
    states: int  # draws of the state, for perfect information
    decisions: int  # simulated for the parts of an action's value


_DETAIL = {
    Cost.LOW: Detail(nodes=40, scan=(32, 32), readings=48, states=400, decisions=120_000),
    Cost.MEDIUM: Detail(nodes=6, scan=(10, 6, 6), readings=48, states=400, decisions=60_000),
    Cost.HIGH: Detail(nodes=2, scan=(1, 2, 2, 2), readings=4, states=12, decisions=40),
}


class Adviser:
    def __init__(
        self, network: Compilable, belief: Belief | None, policy: PolicyLike | None, horizon: int | None
    ) -> None:
        self.model = model = model_of(network, belief)
        check_decisions(model)
        if policy is not None and horizon is not None:
            raise DDNError("a policy and a horizon each choose how to decide; give only one")
        self.belief = _deciding_at(model, belief)
        self.awaits = first_readings(model, self.belief) if belief is None else ()
        self.step = self.belief.step
        planner = planner_for(model, policy if horizon is None else HorizonPlanner(model, horizon))
        self.earned = planner.advise(self.belief)
        self.advice = self.earned.unsimulated()  # with values that are on a par with the planner's at other beliefs
        # Later decisions look only as far as this one did, or their values would not add up to its own.
        self.planner = planner.window(self.step)
        self.exact = self.planner.exact and self.belief.exact
        self.detail = _DETAIL[planner.cost]

    def explore(self, beliefs: Beliefs) -> None:
        """A planner that learns knows only where it has been, so send it to these beliefs."""
        self.planner.explore_beliefs(beliefs, min(_WORK_A_BELIEF * len(beliefs), _MOST_WORK))

    def most_relevant(self, names: list[str]) -> list[str]:
        """Of too many nodes to go through, the shared ones and then those of the copies at stake. Among equals, those
        that may have failed come first, and then the most uncertain."""
        if len(names) <= self.detail.nodes:
            return names

        def place(name: str) -> tuple[int, bool, float]:
            rank = self._ranks.get(self.model.copy_of(name), len(self._ranks))
            if self.model.components or name not in self.belief:
                return rank, False, 0.0
            likeliest = max(self.belief[name].values())
            return rank, likeliest == 1 or name not in self.model.failures, likeliest

        ranked = sorted(names, key=place)
        kept = set(ranked[: self.detail.nodes])
        return [name for name in names if name in kept]

    @cached_property
    def _ranks(self) -> dict[str, int]:
        """No copy at all, then those that the advice gives a job, then those that its alternatives treat otherwise."""
        advised = self.advice.action
        names = list(self.model.jobs(advised))
        names += [name for each in self.advice.alternatives for name in differences(advised, each.action)]
        copies = dict.fromkeys(["", *map(self.model.copy_of, names)])
        return {copy: rank for rank, copy in enumerate(copies)}


def _deciding_at(model: Model, belief: Belief | None) -> Belief:
    if belief is not None:
        return belief if is_under_way(model, belief) else going_on(model, belief)
    start = going_on(model, Filter(model).start())
    if not is_diagram(model):
        return start
    # Told that nothing has been read, variable elimination needs no joint distribution of the whole state.
    return Belief(staged(start.batch, one_row(model, model.start_options, {})))


def is_under_way(model: Model, belief: object) -> bool:
    """Whether it is a belief of this model between two stages of a step."""
    return isinstance(belief, Belief) and belief.stage > 0 and belief.batch.model is model


def awaited_note(awaits: Sequence[str]) -> str:
    """A sentence to add to others; empty if nothing is awaited."""
    return f" They are for deciding without reading {listed(awaits, 6)}, which is awaited." if awaits else ""


def checked_names(kind: str, given: Sequence[str] | None, known: Collection[str]) -> Sequence[str] | None:
    """The nodes that a user asks about. One name may stand alone."""
    names = [given] if isinstance(given, str) else given
    for name in names or ():
        if name not in known:
            raise DDNError(unknown(kind, name, known))
    return names
