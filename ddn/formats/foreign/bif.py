"""BIF files, which hold a Bayesian network and nothing else. A comment carries the rest of a model that ddn saves."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ddn.errors import ModelError, listed, located
from ddn.files import PathLike, read_text
from ddn.formats.foreign import bif_parser
from ddn.formats.foreign.spelling import exact
from ddn.formats.foreign.tokens import network_name
from ddn.formats.packing import write_lines
from ddn.model.factored import Model
from ddn.network import importing
from ddn.network.blueprint import Blueprint
from ddn.network.exporting import SILENCE, static_tables, suffixed, two_slice_tables
from ddn.network.plain import as_map, fields
from ddn.network.roles import check_roles
from ddn.network.statements import NamedTable

MOST_BYTES = 32 * 2**20  # enough for the most numbers that the parser takes, at full precision

_NOTE = "// ddn: "
_SETTINGS = ("discount", "horizon", "read_at_start")


def read_bif(path: PathLike, roles: Mapping[str, str]) -> dict[str, Any]:
    """A document in the layout of the model file."""
    text = read_text(path, MOST_BYTES)
    with located(str(path)):
        with located("the `ddn:` comment"):
            note = _note(text)
        source = importing.BayesNet.of(bif_parser.parse(text))
        document = importing.document_by_roles(source, {**note.pop("roles", {}), **roles})
        for name, default in note.pop("defaults", {}).items():
            document["decisions"].get(name, {})["default"] = default
        return {"name": network_name(path)} | document | note


def _note(text: str) -> dict[str, Any]:
    found = re.search(f"^{_NOTE}(.*)", text, re.MULTILINE)
    try:
        stated = json.loads(found[1]) if found else {}
    except (ValueError, RecursionError):
        raise ModelError("it is not valid JSON; mend or remove it") from None
    note = dict(fields(stated, "it", optional=["roles", "defaults", *_SETTINGS]))
    as_map(note.get("defaults", {}), "`defaults`")
    check_roles(as_map(note.get("roles", {}), "`roles`"))
    return note


def write_bif(network: Blueprint, path: PathLike) -> list[str]:
    """Returns a note on each thing that is stated in another way."""
    model = network.compile()
    with located(f"cannot write {path}"):
        lines = list(_lines(_tables(model), model.name))
    groups = {"decision": model.decisions, "observed": model.observed, "sensor": model.sensors}
    note = {key: getattr(model, key) for key in _SETTINGS} | {
        "roles": {each.name: role for role, group in groups.items() for each in group},
        "defaults": {name: option for name, option in model.defaults.items() if option is not None},
    }
    write_lines(path, [_NOTE + json.dumps(note), *lines])
    restated = {
        "Decisions are uniform roots": list(model.defaults),
        "Utilities are nodes whose values are their amounts": [*model.utilities, *model.final_utilities],
        f"A silent sensor reads {SILENCE}": [each.name for each in model.sensors if each.sometimes_silent],
        "Bins keep their names, but not their thresholds": list(model.thresholds),
        "The faults are left out": list(model.failures),
    }
    return [f"{how}: {listed(names)}." for how, names in restated.items() if names]


def _tables(model: Model) -> dict[str, NamedTable]:
    """One slice for a static network in which nothing happens, so that it is static when it is read back."""
    static = model.static
    has_more = model.decisions or model.utilities or model.final_utilities
    if not static or has_more or static.evidence or static.has_repairs:
        return two_slice_tables(model, suffixed)
    return static_tables(static.stated)


def _lines(tables: Mapping[str, NamedTable], name: str) -> Iterator[str]:
    yield f"network {re.sub(r'[^A-Za-z0-9]', '_', name) or 'unnamed'} {{\n}}"
    values = {node: table.values_by_axis(node)[node] for node, table in tables.items()}
    for node, own in values.items():
        for word in (node, *own):
            if not re.fullmatch(r"[\w.+-]+", word):
                raise ModelError(f"BIF cannot spell {word!r}, of {node}; use only letters, digits and _ . + -")
        yield f"variable {node} {{\n    type discrete [ {len(own)} ] {{ {', '.join(own)} }};\n}}"
    for node, table in tables.items():
        yield f"probability ( {node} | {', '.join(table.given)} ) {{" if table.given else f"probability ( {node} ) {{"
        words = exact(table.array)
        width = len(values[node])
        for row, case in enumerate(itertools.product(*(values[parent] for parent in table.given))):
            label = f"( {', '.join(case)} )" if case else "table"
            yield f"    {label} {', '.join(words[row * width : (row + 1) * width])};"
        yield "}"
