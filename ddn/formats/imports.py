"""The `import` key of a model file, which starts it from another tool's network."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ddn.errors import ModelError
from ddn.formats.packing import format_suffix
from ddn.network.blueprint import Blueprint
from ddn.network.plain import as_map, as_text, within
from ddn.network.roles import ROLES, check_roles
from ddn.network.specification import VARIABLE_SECTIONS

ForeignReader = Callable[[Path, Mapping[str, str]], dict[str, Any] | Blueprint]

IMPORT_SCHEMA = {
    "import": {"description": "Another tool's file, such as a .bif, to which this one adds.", "type": "string"},
    "roles": {
        "description": "The roles of the imported nodes.",
        "type": "object",
        "additionalProperties": {"enum": list(ROLES)},
    },
}


def with_import(document: dict[str, Any], folder: Path, read_foreign: ForeignReader) -> dict[str, Any]:
    """The imported network under the document's own keys. Sections are merged by name, and a variable key by key."""
    if "import" not in document:
        if "roles" in document:
            raise ModelError("`roles` are for the nodes of an `import`; add one, or remove them", ("roles",))
        return document
    own = dict(document)
    with within("roles", label="roles"):
        roles = as_map(own.pop("roles", {}), "`roles`")
        check_roles(roles)
    with within("import"):
        path = beside(folder, as_text(own.pop("import"), "`import`"))
        if format_suffix(path) in (".yaml", ".yml", ".json"):
            raise ModelError("`import` takes another tool's file, such as a .bif; copy a model file's keys instead")
        read = read_foreign(path, roles)
    merged = read if isinstance(read, dict) else read.document()
    for key, part in own.items():
        merged[key] = _merged(merged.get(key), part, depth=2 if key in VARIABLE_SECTIONS else 1)
    return merged


def beside(folder: Path, name: str) -> Path:
    """A file that a model names. A model from a stranger must not reach other files."""
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise ModelError(f"{name} must lie in the model's folder or below it")
    return folder / name


def _merged(imported: Any, own: Any, depth: int) -> Any:
    if not (depth and isinstance(imported, Mapping) and isinstance(own, Mapping)):
        return own
    return {**imported, **{key: _merged(imported.get(key), part, depth - 1) for key, part in own.items()}}
