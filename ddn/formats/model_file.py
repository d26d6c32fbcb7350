"""ddn's own model file, in YAML or JSON."""

import csv
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ddn.errors import DDNError, ModelError, located
from ddn.files import PathLike, read_text
from ddn.formats import yaml_text
from ddn.formats.imports import IMPORT_SCHEMA, ForeignReader, beside, with_import
from ddn.formats.packing import format_suffix, write_lines
from ddn.model.table import Table
from ddn.model.variables import STEP, Variable, base_name
from ddn.network.addresses import Slot, find, slots_in
from ddn.network.blueprint import Blueprint, Kind
from ddn.network.expressions import evaluate
from ddn.network.plain import as_map, is_list, within
from ddn.network.schema import json_schema
from ddn.network.specification import SHORTHANDS, Specification
from ddn.network.statements import NamedTable, aligned, names_in, parents_in

FORMAT_VERSION = 1
YAML_SUFFIXES = (".yaml", ".yml")
_MOST_AS_ROWS = 1000  # up to here, rows are easier to read than cells, however many of them are 0
_CELL_LENGTH = 8  # a cell with its labels takes about as much text as this many numbers in a row
_LONGEST_NUMBER = 24  # the longest that a float prints
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
# JSON escapes a character such as an emoji in two halves, which YAML does not allow. The rest of JSON is YAML.
_ESCAPE = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")


def read_model_file(
    kind: type[Kind], path: PathLike, parameters: Mapping[str, float | str] | None, read_foreign: ForeignReader
) -> Kind:
    text = yaml_text.read(path)
    if format_suffix(path) == ".json":
        text = _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"') if found[1] else found[0], text)
    try:
        root = yaml_text.parse(text)
    except DDNError as error:
        raise type(error)(f"{path}, {error}") from None
    try:
        document = dict(as_map(root.plain(), "a model"))
        version = document.pop("format", str(FORMAT_VERSION))
        if version not in (str(FORMAT_VERSION), f"{FORMAT_VERSION}.0"):
            raise ModelError(f"this ddn reads format {FORMAT_VERSION}, not {version}; upgrade ddn", ("format",))
        document = with_import({"name": Path(path).name.split(".")[0]} | document, Path(path).parent, read_foreign)
        specification = Specification.read(document, "a model")
        _read_table_files(specification, Path(path).parent)
        network = kind.from_document(specification.written())
        network = network.with_parameters(parameters) if parameters else network
        network.compile()
    except DDNError as error:
        where = getattr(error, "path", ())
        error.args = (f"{path}, line {root.line_of(where)}: {error}" if where else f"{path}: {error}",)
        raise
    return network


def _read_table_files(specification: Specification, folder: Path) -> None:
    parameters = set(specification.parameters).union(*(each.parameters for each in specification.components.values()))
    for slot in slots_in(specification):
        name = slot.table.get("table") if isinstance(slot.table, dict) else None
        if isinstance(name, str) and name.lower().endswith(".csv"):
            with within(*slot.path, "table"):
                path = beside(folder, name)
                with located(name):
                    slot.put(slot.table | {"table": _rows_of(read_text(path), parameters)})


def _rows_of(text: str, parameters: Collection[str]) -> list[list[str]]:
    from ddn.formats.logs.delimited import separator_of  # most models have no table files, and need not wait for it

    separator = separator_of(text)
    try:
        lines = list(csv.reader(text.splitlines(), delimiter=separator))
    except csv.Error as error:
        raise ModelError(str(error)) from None
    rows: list[list[str]] = []
    for line, cells in enumerate(lines, 1):
        if any(cells):
            rows.append([cell.replace(",", ".") if separator == ";" else cell for cell in cells])
            with located(f"row {line}"):
                _check_row(rows[-1], len(rows[0]), parameters)
    return rows


def _check_row(cells: list[str], width: int, parameters: Collection[str]) -> None:
    if len(cells) != width:
        raise ModelError(f"it has {len(cells)} cells, and the first row has {width}")
    for cell in cells:
        # Arithmetic is worked out later, once the parameters have their values.
        if not parameters or not any(word in parameters for word in re.findall(r"\w+", cell)):
            try:
                evaluate(cell, {})
            except ModelError:
                raise ModelError(f"{cell[:60]!r} is not a number; the file holds no header and no labels") from None


def plain_document(network: Blueprint) -> dict[str, Any]:
    """The network as it was stated, in only dicts, lists, text and numbers."""
    model = network.compile()
    specification = Specification.read(network.document())
    variables = {each.name: each for each in (*model.states, *model.decisions, *model.sensors, *model.counts)}
    for slot in slots_in(specification):
        if isinstance(slot.table, NamedTable | Table):
            slot.put(_written_out(slot.table, *_axes_of(slot, specification, variables)))
    return {key: part if isinstance(part, bool) else _plain(part) for key, part in specification.written().items()}


def yaml_of(document: Mapping[str, Any]) -> str:
    versioned = {"format": FORMAT_VERSION, **document}
    return yaml.dump(versioned, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def schema_text() -> str:
    """The contents of model.schema.json."""
    definitions: dict[str, Any] = {}
    layout = json_schema(Specification, definitions)
    version = {"description": "The version of the file format.", "enum": [FORMAT_VERSION, str(FORMAT_VERSION)]}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "ddn model file",
        "description": "This schema checks the layout; `ddn check` also checks the names and the numbers.",
        **layout,
        "properties": {"format": version, **IMPORT_SCHEMA, **layout["properties"]},
        "anyOf": [
            {"required": [key], "properties": {key: {"minProperties": 1}}} for key in ("state", "components", "import")
        ],
        "$defs": definitions,
    }
    return json.dumps(schema, indent=1) + "\n"


def write_model_file(network: Blueprint, path: PathLike) -> None:
    """Write the network as it was stated: rules stay rules, and parameters stay named."""
    plain = plain_document(network)
    if format_suffix(path) == ".json":
        text = json.dumps({"format": FORMAT_VERSION} | plain, indent=1, ensure_ascii=False) + "\n"
    else:
        text = yaml_of(plain)
    write_lines(path, [text.removesuffix("\n")])


def _axes_of(
    slot: Slot, specification: Specification, variables: Mapping[str, Variable]
) -> tuple[list[str], list[Variable]]:
    """A table's parents as it spells them, and the variable behind each of its axes."""
    own = slot.address
    given = parents_in(slot.table) if own.key else names_in(slot.table)
    axes = []
    for name in [*given, own.name] if own.key else given:
        address = find(specification, base_name(name), own.component)
        axes.append(variables[address.node(1)] if address and name != STEP else Variable(STEP, ()))
    return given, axes


def _written_out(stated: NamedTable | Table, given: list[str], axes: list[Variable]) -> dict[str, Any]:
    """A table as rows, or as cells when it is large and mostly zeros."""
    table = stated if isinstance(stated, Table) else Table.from_dense((), aligned(stated, axes))
    if table.cells > _MOST_AS_ROWS and len(table.keys) * _CELL_LENGTH < table.cells and STEP not in given:
        positions = np.unravel_index(table.keys, table.shape)
        columns = [np.array(list(axis.values))[each].tolist() for axis, each in zip(axes, positions, strict=True)]
        return {"given": given, "cells": [list(cell) for cell in zip(*columns, table.weights.tolist(), strict=True)]}
    array = table.dense[tuple(slice(None if axis.name == STEP else len(axis.stated_values)) for axis in axes)]
    return {"given": given, "table": array.reshape(-1, array.shape[-1] if array.ndim else 1).tolist()}


def _plain(stated: Any) -> Any:
    """Only dicts, lists, text and numbers. Text that reads back the same as a number is written as one."""
    if isinstance(stated, Mapping):
        # Anywhere but in a state variable's flag, True is a value's name.
        is_state = not stated.keys().isdisjoint(("initial", *SHORTHANDS))
        flags = [key for key in ("observed", "constant") if is_state and isinstance(stated.get(key), bool)]
        return {str(key): value if key in flags else _plain(value) for key, value in stated.items()}
    if is_list(stated):
        return [_plain(item) for item in stated]
    text = str(stated)
    number = json.loads(text) if len(text) <= _LONGEST_NUMBER and _NUMBER.fullmatch(text) else text
    return number if str(number) == text else text


class _Dumper(yaml.CSafeDumper):
    """Puts each rule, and each list of plain values, on one line, and no quotes around 0.90."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
        is_decimal = "." in value and _NUMBER.fullmatch(value)
        return super().represent_scalar("tag:yaml.org,2002:float" if is_decimal else tag, value, style)

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> Any:
        return super().represent_sequence(tag, sequence, not any(isinstance(item, list | dict) for item in sequence))

    def represent_mapping(self, tag: str, mapping: Any, flow_style: bool | None = None) -> Any:
        return super().represent_mapping(tag, mapping, "then" in mapping or "options" in mapping)
