"""Between BIF text and pgmpy's networks.

pgmpy's reader passes over blocks that it does not recognise, folds the case of names, and finds keywords inside them.
So the blocks are first checked here, and it gets them under plain names.
"""

import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pgmpy.readwrite import BIFReader, BIFWriter

from ddn.errors import ModelError, TooLargeError, located, unknown
from ddn.model.table import Table
from ddn.network.exporting import network_of
from ddn.network.factors import as_cpd
from ddn.network.scope import MOST_PARENTS

MOST_VARIABLES = 2_000
MOST_VALUES = 1_000  # of one variable; pgmpy's time grows with their square
MOST_NUMBERS = 1_000_000

_IGNORED = re.compile(r'"([^"\n]*+)"|/\*.*?(?:\*/|\Z)|//[^\n]*+|(?<=[{;])\s*+property\s[^;\n]*+;?', re.DOTALL)
_BLOCK = re.compile(r"(network|variable|probability)\b([^{}]*+)\{([^{}]*+(?:\{[^{}]*+\}[^{}]*+)?)\}\s*+")
_VALUES = re.compile(r"\s*+type\s++discrete\s*+\[\s*+([0-9]++)\s*+\]\s*+\{([^{}]*+)\}\s*+;\s*+")
_HEADING = re.compile(r"\(([^()|]*+)(?:\|([^()|]*+))?\)")
_ROW = re.compile(r"\s*+(?:table\s|\(([^()]*+)\))([-+0-9.eE,\s]*+)")


class _Reader(BIFReader):  # type: ignore[misc]
    """Builds each grammar once, since that takes far longer than reading a small file."""

    get_variable_grammar = staticmethod(cache(lambda: BIFReader.get_variable_grammar(None)))
    get_probability_grammar = staticmethod(cache(lambda: BIFReader.get_probability_grammar(None)))


def parsed(text: str) -> Any:
    """A pgmpy network with the file's names."""
    values: dict[str, list[str]] = {}
    tables: dict[str, str] = {}
    blocks, aliases, room = list(_blocks(text)), dict[str, str](), MOST_NUMBERS
    for line, _, name, body in (block for block in blocks if block[1] == "variable"):
        with located(f"line {line}, variable {name[:80]}"):
            if not name or name in values:
                raise ModelError("each variable needs a name of its own")
            values[name], aliases[name] = _values(body), f"v{len(aliases)}"
    for line, _, heading, body in (block for block in blocks if block[1] == "probability"):
        with located(f"line {line}, probability {heading[:80]}"):
            name, *parents = family = _family(heading, values)
            if name in tables:
                raise ModelError(f"{name} has two tables; remove one")
            room -= math.prod(len(values[each]) for each in family)
            if room < 0 or len(parents) > MOST_PARENTS:
                raise TooLargeError(f"the limit is {MOST_NUMBERS:,} numbers in a file, and {MOST_PARENTS} parents")
            rows = _rows(body, len(values[name]), [values[parent] for parent in parents])
            tables[name] = f"probability ( {' '.join(map(aliases.__getitem__, family))} ) {{\n{rows}\n}}\n"
    if missing := [name for name in values if name not in tables]:
        raise ModelError(f"{missing[0]} has no `probability` block; add one")
    if not values:
        raise ModelError("it declares no variables")
    declared = "".join(
        f"variable {aliases[name]} {{ type discrete [ {len(own)} ] {{ {' '.join(map(str, range(len(own))))} }}; }}\n"
        for name, own in values.items()
    )
    reader, names = _Reader(string=declared + "".join(tables.values())), {v: k for k, v in aliases.items()}
    cpds = []
    for name, alias in aliases.items():
        axes = (*(names[parent] for parent in reader.variable_parents[alias]), name)
        array = reader.variable_cpds[alias].T.reshape([len(values[axis]) for axis in axes])
        cpds.append(as_cpd(Table.from_dense(axes, array), values))
    return network_of(cpds)


def _blocks(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Each block's line, keyword, heading and body."""
    text = _IGNORED.sub(lambda found: f" {found[1] or ''} " + "\n" * found[0].count("\n"), text)
    start, line, counted = len(text) - len(text.lstrip()), 1, 0
    for _ in range(2 * MOST_VARIABLES + 2):
        line, counted = line + text.count("\n", counted, start), start
        if start == len(text):
            return
        if not (block := _BLOCK.match(text, start)):
            found = text[start : start + 40].partition("\n")[0]
            raise ModelError(f"line {line}: expected a closed network, variable or probability block at {found!r}")
        yield line, block[1], block[2].strip(), block[3]
        start = block.end()
    raise TooLargeError(f"the limit is {MOST_VARIABLES:,} variables")


def _listed(text: str) -> list[str]:
    """Names are set apart by commas, or in older files by spaces."""
    return [name.strip() for name in text.split("," if "," in text else None, MOST_NUMBERS) if name.strip()]


def _values(body: str) -> list[str]:
    if not (declared := _VALUES.fullmatch(body)):
        raise ModelError("expected `type discrete [ n ] { a, b, ... };`")
    values = _listed(declared[2])
    if len(values) > MOST_VALUES:
        raise TooLargeError(f"the limit is {MOST_VALUES:,} values")
    if not values or declared[1] != str(len(set(values))) or len(set(values)) < len(values):
        raise ModelError(f"it declares {declared[1][:20]} values, and lists {len(set(values))} different ones")
    return values


def _family(heading: str, values: dict[str, list[str]]) -> list[str]:
    """A variable, then its parents."""
    if not (parts := _HEADING.fullmatch(heading)) or not parts[1].strip():
        raise ModelError("expected `( variable | parent, parent, ... )`")
    sides = (side.strip() for side in parts.groups(""))
    family = [name for side in sides for name in ([side] if side in values else _listed(side))]
    for name in family:
        if name not in values:
            raise ModelError(unknown("variable", name, values))
    if not family or len(set(family)) < len(family):
        raise ModelError("name the variable and each parent once")
    return family


def _rows(body: str, width: int, parents: list[list[str]]) -> str:
    """A whole `table`, or one row for each case of the parents, with their values as numbers."""
    cases = math.prod(map(len, parents))
    positions = [{value: str(k) for k, value in enumerate(own)} for own in parents]
    rows: dict[str, str] = {}
    for statement in filter(str.strip, body.split(";", cases + 1)):
        shown = " ".join(statement.strip()[:60].split())
        if not (row := _ROW.fullmatch(statement)):
            raise ModelError(f"expected `table` or `( values )`, then numbers, not {shown!r}")
        label, wanted = "table", cases * width
        if row[1] is not None:
            case = [row[1].strip()] if len(parents) == 1 else _listed(row[1])
            if len(case) != len(parents) or not case or not all(map(dict.__contains__, positions, case)):
                raise ModelError(f"the row {shown!r} must name one value of each parent, in their order")
            label, wanted = f"( {', '.join(map(dict.__getitem__, positions, case))} )", width
        words = row[2].replace(",", " ").split(None, wanted)
        if label in rows or len(words) != wanted or not all(map(_is_probability, words)):
            raise ModelError(f"the row {shown!r} must come once, and hold {wanted} probabilities")
        rows[label] = " ".join(words)
    if len(rows) != (1 if "table" in rows else cases):
        raise ModelError(f"it needs one `table`, or {cases} rows, and has {len(rows)}")
    return "\n".join(f"{label} {numbers};" for label, numbers in rows.items())


def _is_probability(word: str) -> bool:
    try:
        return 0 <= float(word) < 2
    except ValueError:
        return False


def written(cpds: list[Any], name: str) -> str:
    for cpd in cpds:
        for word in (cpd.variable, *cpd.state_names[cpd.variable]):
            if not re.fullmatch(r"[\w.+-]+", word):
                raise ModelError(f"BIF cannot spell {word!r}, of {cpd.variable}; use only letters, digits and _ . + -")
    network = network_of(cpds)
    network.name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return str(BIFWriter(network))
