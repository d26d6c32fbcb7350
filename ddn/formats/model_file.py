"""ddn's own model file, in YAML or JSON."""

import csv
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ddn.errors import DDNError, ModelError, located
from ddn.files import PathLike, read_text, replacing
from ddn.formats import yaml_text
from ddn.model.factored import Model
from ddn.model.table import Table
from ddn.model.variables import NO_READING, STEP, base_name
from ddn.network.layout import check_layout, table_places
from ddn.network.network import DynamicDecisionNetwork
from ddn.network.plain import as_map, is_list, within
from ddn.network.statements import NamedTable

FORMAT_VERSION = 1
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def read_model_file(path: PathLike, parameters: Mapping[str, float | str] | None = None) -> DynamicDecisionNetwork:
    text = read_text(path)
    try:
        root = yaml_text.parse(text)
    except DDNError as error:
        raise type(error)(f"{path}, {error}") from None
    try:
        document = dict(as_map(root.plain(), "a model"))
        version = document.pop("format", str(FORMAT_VERSION))
        if version != str(FORMAT_VERSION):
            raise ModelError(f"this ddn reads format {FORMAT_VERSION}, not {version}; upgrade ddn", ("format",))
        check_layout(document)
        _read_table_files(document, Path(path).parent)
        network = DynamicDecisionNetwork.from_document({"name": Path(path).name.split(".")[0]} | document)
        network = network.with_parameters(parameters) if parameters else network
        network.compile()
    except DDNError as error:
        where = getattr(error, "path", ())
        error.args = (f"{path}, line {root.line_of(where)}: {error}" if where else f"{path}: {error}",)
        raise
    return network


def _read_table_files(document: dict[str, Any], folder: Path) -> None:
    for path, holder in table_places(document):
        stated = holder[path[-1]]
        name = stated.get("table") if isinstance(stated, dict) else None
        if isinstance(name, str) and name.lower().endswith(".csv"):
            with within(*path, "table"):
                if not (folder / name).resolve().is_relative_to(folder.resolve()):
                    raise ModelError(f"{name} must lie in the model's folder or below it")
                with located(name):
                    stated["table"] = _rows_of(read_text(folder / name))


def _rows_of(text: str) -> list[list[str]]:
    separator = next((each for each in ";\t" if each in text), ",")
    try:
        rows = list(csv.reader(text.splitlines(), delimiter=separator))
    except csv.Error as error:
        raise ModelError(str(error)) from None
    return [[cell.replace(",", ".") if separator == ";" else cell for cell in row] for row in rows if any(row)]


def write_model_file(network: DynamicDecisionNetwork, path: PathLike) -> None:
    """Write the network as it was stated: rules stay rules, and parameters stay named."""
    model, document = network.compile(), network.document()
    for place, holder in table_places(document):
        if isinstance(holder[place[-1]], NamedTable | Table):
            holder[place[-1]] = _written_out(_compiled_at(place, model), model, is_utility=len(place) == 2)
    plain = _plain({"format": FORMAT_VERSION} | document)
    if Path(path).suffix.lower() == ".json":
        text = json.dumps(plain, indent=1, ensure_ascii=False) + "\n"
    else:
        text = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _compiled_at(place: tuple[str, ...], model: Model) -> Table:
    section, name = place[:2]
    if section == "state":
        state = next(state for state in model.states if state.name == name)
        return state.initial if place[2] == "initial" else state.transition
    if section == "sensors":
        return next(sensor.reading for sensor in model.sensors if sensor.name == name)
    return (model.utilities if section == "utilities" else model.final_utilities)[name]


def _written_out(table: Table, model: Model, is_utility: bool) -> dict[str, Any]:
    """A compiled table as rows, or as cells when it is large and mostly zeros."""
    variables = {each.name: each.values for each in (*model.states, *model.decisions, *model.sensors)}
    given = list(table.axes if is_utility else table.parents)
    silent = [axis for axis in table.axes if axis != STEP and variables[base_name(axis)][-1] == NO_READING]
    if table.cells > 1000 and len(table.keys) * 8 < table.cells and STEP not in table.axes and not silent:
        columns = [np.array(list(variables[base_name(axis)]))[table.positions(axis)].tolist() for axis in table.axes]
        return {"given": given, "cells": [list(cell) for cell in zip(*columns, table.weights.tolist(), strict=True)]}
    array = table.dense[tuple(slice(-1) if axis in silent else slice(None) for axis in table.axes)]
    if STEP in table.axes:
        array = array.take([model.phase(step) for step in range(model.phase_starts[-1] + 1)], table.axes.index(STEP))
    return {"given": given, "table": array.reshape(-1, array.shape[-1] if array.ndim else 1).tolist()}


def _plain(stated: Any, is_flag: bool = False) -> Any:
    """Only dicts, lists, text and numbers. Text that reads back the same as a number is written as one."""
    if isinstance(stated, Mapping):
        flags = ("observed", "read_at_start") if "format" in stated or "initial" in stated else ()
        return {str(key): _plain(value, key in flags) for key, value in stated.items()}
    if is_list(stated):
        return [_plain(item) for item in stated]
    text = str(stated)
    if is_flag:
        return text.lower() in ("true", "yes")
    number = json.loads(text) if len(text) < 30 and _NUMBER.fullmatch(text) else text
    return number if str(number) == text else text


class _Dumper(yaml.SafeDumper):
    """Puts each rule, and each list of plain values, on one line, and no quotes around 0.90."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
        is_decimal = "." in value and _NUMBER.fullmatch(value)
        return super().represent_scalar("tag:yaml.org,2002:float" if is_decimal else tag, value, style)

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> Any:
        return super().represent_sequence(tag, sequence, not any(isinstance(item, list | dict) for item in sequence))

    def represent_mapping(self, tag: str, mapping: Any, flow_style: bool | None = None) -> Any:
        return super().represent_mapping(tag, mapping, "then" in mapping or "options" in mapping)
