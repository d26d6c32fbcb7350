"""Chooses how to filter, from the model's structure: the cheapest exact engine, or else an approximate one."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from ddn.arrays import Floats
from ddn.errors import TooLargeError, listed
from ddn.inference.approximate.boyen_koller import DEFAULT_CLUSTER_CELLS, BoyenKollerEngine
from ddn.inference.approximate.frontier import FrontierEngine
from ddn.inference.approximate.listing import ListingEngine, stays_short
from ddn.inference.approximate.particles import DEFAULT_PARTICLES, ParticleEngine
from ddn.inference.belief import Beliefs, Names
from ddn.inference.blanks import filled_in, joining
from ddn.inference.choice import AFFORDABLE_CELLS, FEW_OBSERVED, MOST_WORK, QUICK_WORK, SMALL_CELLS, Choice, is_small
from ddn.inference.engine import Engine, Move, Run, Smoother
from ddn.inference.factored import FactoredBeliefs
from ddn.inference.junction.interface import InterfaceBeliefs, InterfaceEngine
from ddn.inference.junction.smoothing import InterfaceSmoother
from ddn.inference.log import Log
from ddn.inference.static.engine import StaticEngine
from ddn.inference.tables.joint import JointEngine
from ddn.inference.tables.parts import PartsEngine
from ddn.model.factored import Model
from ddn.model.structure import Part, Structure, total_cells
from ddn.model.variables import amount

# What a step costs, in sweeps of one cell of a part's table (about 2 ns):
_CALL_WORK = 50_000  # a call to a kernel, with all that prepares it
_TABLE_WORK = 2000  # handing one table to a junction tree
_TREE_CELL_WORK = 8  # one cell of a junction tree
_FEW_KINDS = 8  # of parts, each of which takes its own calls
_STATIC_PARTICLES = 20_000  # more than usual, since each finding discards some for good
_ENGINES_KEPT = 16  # each pattern of blanks has its own


def engine_by_structure(model: Model, choice: Choice) -> Engine:
    is_wanted = model.static and (choice.is_automatic or choice.method == "exact") and choice.may_sum_out
    static = StaticEngine.of(model) if is_wanted else None
    if static and (static.exact or choice.is_automatic):
        return _StaticWhileAffordable(static, choice)
    return _general(model, choice)


def _general(model: Model, choice: Choice) -> Engine:
    if choice.method == "particles":
        return ParticleEngine(model, choice.particles or DEFAULT_PARTICLES, choice.seed)
    try:
        if choice.method == "clusters":
            return BoyenKollerEngine(model, choice.cluster_cells or DEFAULT_CLUSTER_CELLS)
        engine = _exact(model, choice, frozenset())
        if choice.method in MOST_WORK and _is_slow(model, engine, MOST_WORK[choice.method]):
            with suppress(TooLargeError):
                return _approximate(model, choice, TooLargeError())
    except TooLargeError as error:
        if choice.is_automatic:
            approximate = _approximate(model, choice, error)
            is_static = Structure.of(model).fixed.issuperset(state.name for state in model.hidden)
            pruned = InterfaceEngine.of(model, prunes=True) if is_static else None
            return _ExactWhileFewAreRead(pruned, approximate) if pruned else approximate
        cure = "auto" if choice.method == "exact" else "particles"
        raise TooLargeError(f"{error}; use the method {cure!r}") from None
    return engine if isinstance(engine, JointEngine) else _ExactUnlessBlanksJoin(model, choice, engine)


def _exact(model: Model, choice: Choice, unseen: frozenset[str]) -> JointEngine | PartsEngine | InterfaceEngine:
    """The cheapest exact filter, given the observed variables that have been blank."""
    if is_small(model):
        return JointEngine(model)
    structure = Structure.of(model)
    parts = structure.parts(unseen, SMALL_CELLS)
    largest = max(parts, key=lambda part: part.cells)
    fits = total_cells(parts) <= choice.most_cells
    if choice.may_sum_out and (tree := _junction_tree_if_cheaper(structure, parts, fits)):
        return tree
    if not fits:
        raise TooLargeError(
            f"{len(largest.hidden):,} variables are coupled ({listed(largest.hidden, 6)}), so an exact belief has "
            f"{amount(total_cells(parts))} cells, and the limit is {choice.most_cells:,}"
        )
    if len(model.observed) <= FEW_OBSERVED and not unseen and len(largest.hidden) == len(model.hidden):
        engine = JointEngine(model)
        engine.prepare()
        return engine
    return PartsEngine(model, parts, unseen)


def _junction_tree_if_cheaper(structure: Structure, parts: list[Part], parts_fit: bool) -> InterfaceEngine | None:
    """It can gain only where some variables have no memory or never change."""
    uncertain = {name for part in parts for name in (*part.hidden, *part.cause)}
    if uncertain <= structure.carried - structure.fixed:
        return None
    table_work = sum(part.cells * len(part.hidden) for part in parts)  # each variable's move sweeps its part's table
    if uncertain <= structure.fixed and any(part.cause for part in parts):
        table_work += _CALL_WORK * len(structure.alike(parts))  # a static network splits into many unlike parts
    call_work = 3 * _CALL_WORK + _TABLE_WORK * sum(len(part.nodes) for part in parts)
    if parts_fit and table_work <= call_work:
        return None
    engine = InterfaceEngine.of(structure.model)
    if engine is None or (parts_fit and table_work <= call_work + _TREE_CELL_WORK * engine.cells):
        return None
    return engine


def _is_slow(model: Model, engine: JointEngine | PartsEngine | InterfaceEngine, most_work: float) -> bool:
    """Whether another filter could be much quicker. None is spared the sweep of one large table."""
    if isinstance(engine, PartsEngine) and engine.is_of_single_variables and most_work < QUICK_WORK:
        return engine.kinds > _FEW_KINDS  # the frontier loses nothing, and takes them all in one call
    if not isinstance(engine, JointEngine):  # the others keep a common cause, which is worth the wait
        most_work = QUICK_WORK
    if isinstance(engine, InterfaceEngine):
        work: float = _TREE_CELL_WORK * engine.cells
    elif isinstance(engine, PartsEngine) and not model.hidden:
        work = 4 * _CALL_WORK * engine.kinds  # each kind of part is checked by its own calls
    else:
        work = engine.work
    stored = max(len(table.keys) for _, table in model.tables())
    return work > max(most_work, _TREE_CELL_WORK * stored) and not model.static


def _approximate(model: Model, choice: Choice, why: TooLargeError) -> Engine:
    """A list of states where that is short. Else Boyen-Koller, which keeps more than the frontier, if it is
    affordable."""
    frontier: Engine | None = None
    with suppress(TooLargeError):
        frontier = FrontierEngine(model)
        if not model.static and stays_short(model):
            return ListingEngine(model, frontier)
    if frontier and choice.method == "rough":
        return frontier
    with suppress(TooLargeError):
        clusters = BoyenKollerEngine(model)
        if choice.method != "quick" or clusters.work <= QUICK_WORK or not frontier:
            return clusters
    try:
        return frontier or ParticleEngine(model, seed=choice.seed)
    except TooLargeError as error:
        raise TooLargeError(f"no filter can take this model as it is: {why}; and {error}") from None


class _ExactUnlessBlanksJoin(Engine):
    """A blank observed variable joins the variables that depend on it, from then on. If that joins too many, `auto`
    takes that one step approximately."""

    def __init__(self, model: Model, choice: Choice, usual: PartsEngine | InterfaceEngine) -> None:
        self.model = model
        self.method = usual.method
        self.exact = True
        self.cells = usual.cells
        self._choice = choice
        self._usual = usual
        self._joined: dict[frozenset[str], Engine] = {}

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[Beliefs, Floats]:
        rows = filled_in(beliefs, rows, move)
        needed = joining(beliefs, rows, move)
        try:
            return self._engine(beliefs, needed).step(beliefs, rows, move)
        except TooLargeError as error:
            if self._choice.is_automatic:
                return self._stand_in.step(beliefs, rows, move)
            blank = sorted(needed | _unseen(beliefs))
            cure = "fill it in (in a `start` row, for its first value), or use the method 'auto'"
            raise TooLargeError(f"with {listed(blank, 4) or 'an observed variable'} blank, {error}; {cure}") from None

    def run_length(self, belief: Beliefs, rows: Log, uncertain: Names) -> int:
        return self._engine(belief).run_length(belief, rows, uncertain)

    def run(self, belief: Beliefs, rows: Log, uncertain: Names) -> Run:
        return self._engine(belief).run(belief, rows, uncertain)

    def smoother(self, log: Log, last: Beliefs) -> Smoother | None:
        engine = self._engine(last)
        return InterfaceSmoother(engine, log) if isinstance(engine, InterfaceEngine) else engine.smoother(log, last)

    def _engine(self, beliefs: Beliefs, needed: Collection[str] = ()) -> Engine:
        """The one that carries these beliefs on, when some more observed variables are blank."""
        if isinstance(self._usual, InterfaceEngine):
            return self._usual
        if isinstance(beliefs, InterfaceBeliefs) and (engine := InterfaceEngine.of(self.model)):
            return engine  # parts would lose its correlations
        unseen = _unseen(beliefs).union(needed)
        if not unseen:
            return self._usual
        if unseen not in self._joined:
            self._joined[unseen] = _exact(self.model, self._choice, unseen)
            self._joined = dict([*self._joined.items()][-_ENGINES_KEPT:])
        return self._joined[unseen]

    @cached_property
    def _stand_in(self) -> Engine:
        return _approximate(self.model, self._choice, TooLargeError("blank observed variables join its parts"))


class _ExactWhileFewAreRead(Engine):
    """For a static network that is too wide only because of its sensors. Those that are not read join nothing."""

    exact = False

    def __init__(self, pruned: InterfaceEngine, approximate: Engine) -> None:
        self.method = f"a junction tree while few sensors are read, and then {approximate.method}"
        self.cells = max(pruned.cells, approximate.cells)
        self._pruned = pruned
        self._approximate = approximate

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[Beliefs, Floats]:
        if beliefs.exact:
            with suppress(TooLargeError):
                return self._pruned.step(beliefs, rows, move)
        return self._approximate.step(beliefs, rows, move)

    def smoother(self, log: Log, last: Beliefs) -> Smoother:
        return InterfaceSmoother(self._pruned, log)


class _StaticWhileAffordable(Engine):
    """Many findings in a wide static network, or after many repairs, can join too much. A general filter then takes
    over, and so it does from a belief that is not a history of findings."""

    def __init__(self, static: StaticEngine, choice: Choice) -> None:
        self.exact = static.exact
        self.cells = static.cells
        self.unreported = static.model.auxiliary
        self._static = static
        self._choice = choice
        self.method = static.method
        if not static.exact:
            self.method = f"a junction tree while few sensors are read, and then {self._stand_in.method}"

    def step(self, beliefs: Beliefs, rows: Log, move: Move) -> tuple[Beliefs, Floats]:
        with suppress(TooLargeError):
            return self._static.step(beliefs, rows, move)
        return self._stand_in.step(beliefs, rows, move)

    def smoother(self, log: Log, last: Beliefs) -> Smoother | None:
        return self._static.smoother(log, last)

    @cached_property
    def _stand_in(self) -> Engine:
        model = self._static.model
        if self._choice.method == "exact" or model.state_space.size <= AFFORDABLE_CELLS:
            return _general(model, self._choice)
        if Structure.of(model).fixed.issuperset(state.name for state in model.states):
            return _approximate(model, self._choice, TooLargeError("the sensors that are read join too much"))
        # Clusters would part the nodes from their noise.
        return ParticleEngine(model, _STATIC_PARTICLES, self._choice.seed)


def _unseen(beliefs: Beliefs) -> frozenset[str]:
    return beliefs.unseen if isinstance(beliefs, FactoredBeliefs) else frozenset()
