"""BIF files, which hold a Bayesian network and nothing else. A comment carries the rest of a model that ddn saves."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ddn.errors import ModelError, listed, located
from ddn.files import PathLike, read_text
from ddn.formats.foreign.tokens import network_name
from ddn.formats.packing import write_lines
from ddn.network import bif_text, importing
from ddn.network.agrum import suffixed
from ddn.network.blueprint import Blueprint
from ddn.network.exporting import SILENCE, two_slice_cpds
from ddn.network.network import DynamicDecisionNetwork
from ddn.network.plain import as_map, fields

MOST_BYTES = 32 * 2**20

_NOTE = "// ddn: "
_SETTINGS = ("discount", "horizon", "read_at_start")


def read_bif(path: PathLike, roles: Mapping[str, str]) -> DynamicDecisionNetwork:
    text = read_text(path, MOST_BYTES)
    with located(str(path)):
        with located("the `ddn:` comment"):
            note = _note(text)
        source = bif_text.parsed(text)
        document = importing.document_by_roles(source, {**note.pop("roles", {}), **roles})
        for name, default in note.pop("defaults", {}).items():
            document["decisions"].get(name, {})["default"] = default
        return DynamicDecisionNetwork.from_document({"name": network_name(path)} | document | note)


def _note(text: str) -> dict[str, Any]:
    found = re.search(f"^{_NOTE}(.*)", text, re.MULTILINE)
    try:
        stated = json.loads(found[1]) if found else {}
    except (ValueError, RecursionError):
        raise ModelError("it is not valid JSON; mend or remove it") from None
    note = dict(fields(stated, "it", optional=["roles", "defaults", *_SETTINGS]))
    as_map(note.get("defaults", {}), "`defaults`")
    importing.check_roles(as_map(note.get("roles", {}), "`roles`"))
    return note


def write_bif(network: Blueprint, path: PathLike) -> list[str]:
    """Returns a note on each thing that is stated in another way."""
    model = network.compile()
    with located(f"cannot write {path}"):
        text = bif_text.written(two_slice_cpds(model, suffixed), model.name)
    groups = {"decision": model.decisions, "observed": model.observed, "sensor": model.sensors}
    note = {key: getattr(model, key) for key in _SETTINGS} | {
        "roles": {each.name: role for role, group in groups.items() for each in group},
        "defaults": {name: option for name, option in model.defaults.items() if option is not None},
    }
    write_lines(path, [_NOTE + json.dumps(note), text.removesuffix("\n")])
    restated = {
        "Decisions are uniform roots": list(model.defaults),
        "Utilities are nodes whose values are their amounts": [*model.utilities, *model.final_utilities],
        f"A silent sensor reads {SILENCE}": [each.name for each in model.sensors if each.sometimes_silent],
        "Bins keep their names, but not their thresholds": list(model.thresholds),
    }
    return [f"{how}: {listed(names)}." for how, names in restated.items() if names]
