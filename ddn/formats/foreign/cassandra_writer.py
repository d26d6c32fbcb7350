"""Writing Cassandra's `.pomdp` and `.mdp` files."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from ddn.arrays import Floats, Sparse
from ddn.errors import ModelError, listed, located
from ddn.files import PathLike
from ddn.formats.foreign.cassandra import RESERVED
from ddn.formats.foreign.plain_model import plain_model
from ddn.formats.foreign.spelling import Speller, dropped_chances, exact, one_line
from ddn.formats.packing import format_suffix, write_lines
from ddn.model.factored import Compilable, Model
from ddn.model.flatten import flatten_to_mdp, flatten_to_pomdp
from ddn.model.tabular import MDP, POMDP
from ddn.model.variables import NEXT, Numbered, Space

# Past this many names, statements use indices, which keeps large files small.
_MOST_SPELLED_OUT = 100


def write_cassandra(network: Compilable, path: PathLike) -> list[str]:
    """Returns a note on each thing that the file states in another way. The file has them as comments."""
    model = network.compile()
    is_mdp = format_suffix(path) == ".mdp"
    with located(f"cannot write {path}"):
        if is_mdp and model.hidden:
            raise ModelError(
                f"an MDP hides nothing, and this model hides {listed(x.name for x in model.hidden)}; use .pomdp"
            )
        plain, notes = plain_model(model, sees_start=is_mdp)
        spaces = {"states": plain.state_space, "actions": plain.action_space}
        spaces |= {} if is_mdp else {"observations": Space(plain.readables)}
        speller = Speller(_legal)
        names = {kind: _names(space, speller) for kind, space in spaces.items()}
        flat = flatten_to_mdp(plain) if is_mdp else flatten_to_pomdp(plain)
    matrices = [*flat.transitions, *(flat.observations if isinstance(flat, POMDP) else ())]
    smallest = min(each[each > 0].min() for each in (flat.start, *(matrix.data for matrix in matrices)))
    notes = [*dropped_chances(smallest, is_pomdpx=False), *notes, *_notes(model, plain, spaces, flat), *speller.changes]
    comments = [f"# {one_line(text)}" for text in (model.name or "unnamed", model.description, *notes) if text]
    write_lines(path, _lines(flat, names, comments))
    return notes


def _legal(name: str) -> str:
    word = re.sub(r"[^A-Za-z0-9_-]+", "_", re.sub(r"[\u0300-\u036f()]", "", unicodedata.normalize("NFKD", name)))
    return f"{word}_" if word in RESERVED else word if word[:1].isalpha() else f"v{word}"


def _names(space: Space, speller: Speller) -> Sequence[str]:
    if not space.variables:
        return ["nothing"]
    if len(space.variables) == 1 and list(space.variables[0].values) == list(Numbered(space.size)):
        return Numbered(space.size)
    return speller.values(space)


def _notes(model: Model, plain: Model, spaces: dict[str, Space], flat: MDP) -> Iterator[str]:
    for kind, space in spaces.items():
        names = [each.name for each in space.variables]
        if len(names) > 1:
            yield f"The {kind} are the combinations of {', '.join(names)}, the last changing fastest."
        elif names and names != [kind[:-1]]:
            yield f"The {kind} are the values of {names[0]}."
    sensors = {sensor.name for sensor in plain.sensors}
    random = [
        name for name, each in plain.utilities.items() if any(x.startswith(NEXT) or x in sensors for x in each.axes)
    ]
    if random:
        yield f"Utilities of the next state or the readings are written as their means: {listed(random)}."
    if not isinstance(flat, POMDP):
        if model.sensors:
            yield f"Nothing is hidden, so the sensors are left out: {listed(each.name for each in model.sensors)}."
        if np.count_nonzero(flat.start) > 1 and np.ptp(flat.start):
            yield "The start is a distribution, and some readers of .mdp files take only one state."


def _lines(flat: MDP, names: dict[str, Sequence[str]], comments: list[str]) -> Iterator[str]:
    yield from comments
    yield f"\ndiscount: {exact(np.array(flat.discount, float))[0]}\nvalues: reward"
    for kind, each in names.items():
        yield f"{kind}: {len(each) if isinstance(each, Numbered) else ' '.join(each)}"
    states, actions, *seen = (list(Numbered(len(x)) if len(x) > _MOST_SPELLED_OUT else x) for x in names.values())
    if not isinstance(flat, POMDP) and np.count_nonzero(flat.start) == 1:
        yield f"start: {states[flat.start.argmax()]}"
    elif np.ptp(flat.start):
        yield f"start: {' '.join(exact(flat.start))}"
    yield from _matrices("T", actions, flat.transitions, states, states)
    if isinstance(flat, POMDP):
        yield from _matrices("O", actions, flat.observations, states, seen[0])
    yield from _rewards(flat.rewards, actions, states, " : *" * (1 + len(seen)))


def _matrices(
    keyword: str, actions: list[str], matrices: Sequence[Sparse], rows: list[str], columns: list[str]
) -> Iterator[str]:
    """Each in its shortest form. Flattening gives like actions the very same matrix."""
    is_shared = all(matrix is matrices[0] for matrix in matrices)
    for action, matrix in zip(["*"] if is_shared else actions, matrices, strict=False):
        head = f"{keyword}: {action}"
        cells = sparse.coo_array(matrix)
        yield ""
        if keyword == "T" and np.array_equal(cells.row, cells.col):
            yield f"{head}\nidentity"
        elif cells.nnz == matrix.indptr[1] * len(rows) and not (matrix != matrix[np.zeros(len(rows), int)]).nnz:
            first = zip(cells.col.tolist(), exact(cells.data[: matrix.indptr[1]]), strict=False)
            yield "\n".join(f"{head} : * : {columns[column]} {chance}" for column, chance in first)
        elif len(rows) * len(columns) <= 8 * cells.nnz:  # a cell on its own line is about as long as 8 in a matrix
            words = exact(matrix.toarray())
            width = len(columns)
            yield "\n".join([head, *(" ".join(words[at : at + width]) for at in range(0, len(words), width))])
        else:
            triples = zip(cells.row.tolist(), cells.col.tolist(), exact(cells.data), strict=True)
            yield "\n".join(f"{head} : {rows[row]} : {columns[column]} {chance}" for row, column, chance in triples)


def _rewards(rewards: Floats, actions: list[str], states: list[str], rest: str) -> Iterator[str]:
    """For each action, its commonest reward and then the exceptions."""
    yield ""
    is_shared = (rewards == rewards[:, :1]).all()
    for action, column in zip(["*"] if is_shared else actions, rewards.T, strict=False):
        distinct, counts = np.unique(column, return_counts=True)
        usual = distinct[counts.argmax()]
        others = np.flatnonzero(column != usual)
        names = ["*", *(states[each] for each in others.tolist())]
        cases = zip(names, exact(np.r_[usual, column[others]]), strict=True)
        yield "\n".join(f"R: {action} : {state}{rest} {reward}" for state, reward in cases)
