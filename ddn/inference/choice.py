"""The method of filtering that the user asks for, and the small models for which one table is the answer."""

import math
from contextlib import suppress
from dataclasses import dataclass

from ddn.errors import DDNError, TooLargeError, unknown
from ddn.inference.belief import MOST_BELIEF_CELLS
from ddn.inference.engine import Engine
from ddn.inference.tables.joint import JointEngine
from ddn.model.factored import Model

METHODS = ("auto", "quick", "rough", "exact", "clusters", "particles")
AFFORDABLE_CELLS = 10_000_000  # a step then takes about a second
QUICK_WORK = 4_000_000  # of a step, which then takes about 5 ms
MOST_WORK = {"quick": QUICK_WORK, "rough": 100_000}  # with less, the factored frontier would be no quicker
_SMALL_AT_FIRST = 1_000_000
SMALL_CELLS = 1024  # up to here one table is quicker than several
FEW_OBSERVED = 8  # any of them may be blank, and so multiply one table's size
_SMALL_WITH_COPIES = 100  # like copies are filtered together, so splitting pays sooner


@dataclass(frozen=True)
class Choice:
    """What the user asked for."""

    method: str
    particles: int | None
    cluster_cells: int | None
    seed: int
    may_sum_out: bool = True  # if not, a belief lists the joint values of all of a part's variables

    @property
    def is_automatic(self) -> bool:
        return self.method == "auto" or self.method in MOST_WORK

    @property
    def most_cells(self) -> int:
        return AFFORDABLE_CELLS if self.is_automatic else MOST_BELIEF_CELLS

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise DDNError(unknown("method of filtering", self.method, METHODS))
        settings = (("particles", self.particles, "particles"), ("cluster_cells", self.cluster_cells, "clusters"))
        for name, number, method in settings:
            if number is not None and self.method != method:
                raise DDNError(f"`{name}` is a setting of the method {method!r}; choose that method, or leave it out")
            if number is not None and not (isinstance(number, int) and number >= 1):
                raise DDNError(f"`{name}` is a whole number of at least 1, not {number!r}")
        if not (isinstance(self.seed, int) and self.seed >= 0):
            raise DDNError(f"the seed is a whole number that is not negative, not {self.seed!r}")


def engine_for(model: Model, choice: Choice) -> Engine:
    """The other engines take longer to import than a small model takes to filter."""
    if is_small(model) and not model.static and (choice.is_automatic or choice.method == "exact"):
        engine = JointEngine(model)
        with suppress(TooLargeError):
            if choice.method not in MOST_WORK or engine.work <= MOST_WORK[choice.method]:
                return engine
    from ddn.inference.methods import engine_by_structure

    return engine_by_structure(model, choice)


def is_small(model: Model) -> bool:
    most = min(SMALL_CELLS, _SMALL_WITH_COPIES) if model.components else SMALL_CELLS
    cells = math.prod(state.size for state in model.hidden)
    # An observed variable may be uncertain until it is first read.
    at_first = cells * math.prod(state.size for state in model.observed if len(state.initial.keys) > 1)
    return len(model.observed) <= FEW_OBSERVED and cells <= most and at_first <= _SMALL_AT_FIRST
