"""Reads from a model what wears out and what counts as failed.

The failures are those that the model states. If it states none, a failure is a value that the default decisions lead
to from the start and never leave, unless it is plainly something else: a gain, the end of a clock, or a full stock.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from ddn.arrays import Bools, Floats, Sparse, without_rounding_noise
from ddn.errors import TooLargeError
from ddn.inference.belief import places_in
from ddn.model.factored import Model, State
from ddn.model.table import Table, mean_outcomes
from ddn.model.variables import base_name
from ddn.planning.jobs import Job, Options
from ddn.planning.own_chains import Chains, by_variable
from ddn.planning.supplies import Pipeline, likeliest_start

EVIDENT = 0.5  # a failure may be hidden, so it is acted on once it is at least as likely as not
_RISK_DISCOUNT = 0.95  # values are ranked by their discounted chance of failing; only that order matters
_LONGEST_LIFE = 10_000  # steps that stand for any more
_MOST_STAGES = 4  # each is one more family of threshold rules to tune
_MOST_KINDS = 6  # each has its own numbers to tune; past this, parts that differ only in numbers share theirs


@dataclass(frozen=True, eq=False)
class Part:
    state: State
    failed: Bools  # by value
    risk: Floats  # by value: the expected discount at the time of failure
    stages: tuple[Bools, ...]  # sets of values from some degree of wear on, the widest first
    jobs: tuple[Job, ...]
    inspections: tuple[Job, ...]
    stake: float  # the largest utility that it has a say in
    numbers: object  # equal for parts with the same rates and costs
    age: State | None  # the clock that its risk follows

    @property
    def shape(self) -> object:
        """Equal for parts that the same rules fit."""
        ranking = np.unique(self.risk, return_inverse=True)[1].tobytes()
        jobs = tuple(job.cures for job in self.jobs)
        return tuple(self.state.values), self.state.observed, ranking, jobs, len(self.inspections), self.age is None


@dataclass(frozen=True, eq=False)
class Wear:
    """Parts that are alike: a component's copies, or variables that are written out one by one."""

    parts: tuple[Part, ...]

    @property
    def states(self) -> list[State]:
        return [part.state for part in self.parts]

    @property
    def failed(self) -> Bools:
        return self.parts[0].failed

    @property
    def stages(self) -> tuple[Bools, ...]:
        return self.parts[0].stages

    def values(self, among: Bools) -> list[str]:
        return [self.parts[0].state.values[position] for position in np.flatnonzero(among).tolist()]


@lru_cache(maxsize=8)
def wear_in(model: Model) -> tuple[Wear, ...]:
    """All that can fail, the kind with most at stake first."""
    if not model.failures and None in model.defaults.values():
        return ()
    parts = _Reader(model).parts()
    kinds: dict[object, list[Part]] = defaultdict(list)
    by_numbers = len({(part.shape, part.numbers) for part in parts if not model.copy_of(part.state.name)})
    for part in parts:
        name = part.state.name
        own = model.generic(name) if model.copy_of(name) else part.numbers if by_numbers <= _MOST_KINDS else None
        kinds[part.shape, own].append(part)
    by_stake = sorted(kinds.values(), key=lambda kind: -max(part.stake for part in kind))
    return tuple(Wear(tuple(kind)) for kind in by_stake)


def discounted_life(model: Model) -> float:
    """The expected discounted number of steps before the part with most at stake fails, if it is left alone. It is 0
    if nothing fails."""
    if not wear_in(model):
        return 0.0
    part = wear_in(model)[0].parts[0]
    discount = min(model.discount, 1 - 1 / _LONGEST_LIFE)
    risk = _risk(Chains(model).left_alone(part.state), part.failed, discount)
    return float(1 - risk[likeliest_start(part.state)]) / (1 - discount)


class _Reader:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._chains = Chains(model)
        self._options = Options(self._chains)

    def parts(self) -> list[Part]:
        """Copies that share their tables are read once."""
        parts = []
        firsts: dict[object, Part | None] = {}
        for state in self.model.states:
            key = (self.model.generic(state.name), state.transition.identity, self.model.failures.get(state.name))
            if key not in firsts:
                firsts[key] = self._part(state)
            if first := firsts[key]:
                parts.append(_copied(self.model, first, state))
        return parts

    def _part(self, state: State) -> Part | None:
        if self.model.failures and state.name not in self.model.failures:
            return None
        moves = self._chains.left_alone(state)
        stated = self.model.failures.get(state.name)
        failed = np.isin(state.values, stated) if stated else self._plain_failure(state, moves)
        if not failed.any():
            return None
        risk = _risk(moves, failed, _RISK_DISCOUNT)
        jobs = self._options.jobs(state, failed, risk)
        inspections = self._options.inspections(state, jobs)
        stake = 0.0 if is_clock(state) else self._stakes.get(state.name, 0.0)
        return Part(
            state, failed, risk, _stages(risk), jobs, inspections, stake, self._numbers(state), self._age_of(state)
        )

    def _plain_failure(self, state: State, moves: Sparse) -> Bools:
        others = moves - sparse.diags_array(moves.diagonal())
        failed: Bools = (others.sum(axis=1) == 0) & (others.sum(axis=0) > 0) & self._chains.reachable(state)
        # A flag that only a decision raises rests at such a value too, but starts there.
        if state.name not in state.transition.parents or not failed.any() or failed[state.initial.outcomes].all():
            return np.zeros_like(failed)
        losses = [_loss(table, axis, failed) for table, axis in self._utilities[state.name]]
        is_free = max(losses, default=0) <= 0
        is_harmless = is_free and (min(losses, default=0) < 0 or (is_clock(state) and state.name not in self._stakes))
        return failed & (not (is_harmless or state.name in self._ages or self._is_ordered(state, failed)))

    def _age_of(self, state: State) -> State | None:
        """The clock that the chances of its moves follow."""
        parents = () if is_clock(state) else self._chains.parents(state).values()
        clocks = [each for each in parents if is_clock(each) and each.is_numeric and not each.is_constant]
        return next(
            (each for each in clocks if each.size > _MOST_STAGES and each.name in each.transition.parents), None
        )

    @cached_property
    def _ages(self) -> set[str]:
        return {age.name for age in map(self._age_of, self.model.states) if age}

    def _is_ordered(self, state: State, values: Bools) -> bool:
        """Whether an option sends it to one of these values from another at which it would have stayed."""
        if not state.observed or values[self._chains.can_rest(state)].all():
            return False
        try:
            pipeline = Pipeline(self.model, state)
        except TooLargeError:
            return False
        elsewhere = ~values[pipeline.at_rest[state.name]]
        return any((values[heading] & elsewhere).any() for heading in pipeline.orders().values())

    def _numbers(self, state: State) -> object:
        moves = self._chains.at_start(state)
        costs = frozenset(
            cost for table, _ in self._utilities[state.name] for cost in np.unique(table.weights).tolist()
        )
        return moves.indices.tobytes(), without_rounding_noise(moves.data, 32).tobytes(), costs

    @cached_property
    def _stakes(self) -> dict[str, float]:
        model = self.model
        sizes = [(table, np.abs(table.weights).max(initial=0)) for table in self._all_utilities]
        if model.ending:
            sizes.append((model.ending.reading, np.abs(model.ending.worth).max()))
        stakes: dict[str, float] = {}
        for table, size in sizes:
            for name in map(base_name, model.inputs(table.axes)):
                stakes[name] = max(stakes.get(name, 0.0), float(size))
        return stakes

    @cached_property
    def _all_utilities(self) -> list[Table]:
        return [*self.model.utilities.values(), *self.model.final_utilities.values()]

    @cached_property
    def _utilities(self) -> Mapping[str, list[tuple[Table, str]]]:
        return by_variable(self._all_utilities)


def _copied(model: Model, first: Part, state: State) -> Part:
    """The same part in another copy of its component."""
    if state is first.state:
        return first
    source = model.copy_of(first.state.name)
    target = model.copy_of(state.name)

    def renamed(name: str) -> str:
        return target + name.removeprefix(source) if model.copy_of(name) == source else name

    def moved(job: Job) -> Job:
        provided = tuple((renamed(name), values) for name, values in job.provided)
        along = tuple((renamed(name), option) for name, option in job.along)
        return Job(renamed(job.decision), job.option, job.cures, provided, along)

    jobs = tuple(map(moved, first.jobs))
    age = first.age and places_in(model).states[renamed(first.age.name)]
    return replace(first, state=state, jobs=jobs, age=age, inspections=tuple(map(moved, first.inspections)))


def is_clock(state: State) -> bool:
    """Such as an age: it is observed, and chance has no say in how it moves."""
    return state.observed and mean_outcomes([state.transition]) == 1


def _risk(moves: Sparse, failed: Bools, discount: float) -> Floats:
    going_on = sparse.diags_array(discount * ~failed) @ moves
    risk = linalg.spsolve((sparse.eye_array(len(failed)) - going_on).tocsc(), failed * 1.0)
    return without_rounding_noise(np.maximum(risk, 0), 32)


def _stages(risk: Floats) -> tuple[Bools, ...]:
    degrees = np.unique(risk)[1:]
    degrees = degrees[:-1] if len(degrees) > 1 else degrees
    picks = np.linspace(0, len(degrees) - 1, min(len(degrees), _MOST_STAGES)).round().astype(int)
    return tuple(risk >= degree for degree in degrees[picks])


def _loss(table: Table, axis: str, failed: Bools) -> float:
    """How much less a utility pays at the failed values than at the best of the others, over all its other axes."""
    totals = np.bincount(table.positions(axis), table.weights, table.shape[table.axes.index(axis)])
    return float(totals[~failed].max() - totals[failed].min())
