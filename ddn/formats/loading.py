"""Opening and saving a model, in whichever format its name says."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError, located, unknown
from ddn.files import PathLike, bundled_networks
from ddn.formats.model_file import read_model_file, write_model_file
from ddn.formats.outputs import model_output
from ddn.formats.packing import format_suffix, within_memory
from ddn.model.factored import model_of
from ddn.network.blueprint import Blueprint, Kind, recast
from ddn.network.roles import check_roles

if TYPE_CHECKING:
    from ddn.network.network import DynamicDecisionNetwork

_OWN_SUFFIXES = (".yaml", ".yml", ".json")
_XMLBIF_SUFFIXES = (".bifxml", ".xmlbif", ".xml")
WITH_ROLES = (".xdsl", ".bif", ".net", *_XMLBIF_SUFFIXES)


@names_wrong_arguments
def load(
    model: PathLike, parameters: Mapping[str, float | str] | None = None, *, roles: Mapping[str, str] | None = None
) -> "DynamicDecisionNetwork":
    """Read and check a model file, a bundled network, or another tool's file.

    Those are `.pomdp`, `.mdp`, `.pomdpx` and `.rddl`; and `.xdsl`, `.bif`, `.bifxml` (or `.xml`) and `.net`.
    `parameters` gives other values to the model's named parameters, its discount or its horizon.
    `roles` makes nodes of one of the last four a "sensor", "observed", a "decision" or "hidden".
    """
    from ddn.network.network import DynamicDecisionNetwork

    return load_as(DynamicDecisionNetwork, model, parameters, roles)


def load_as(
    kind: type[Kind], model: PathLike, parameters: Mapping[str, float | str] | None, roles: Mapping[str, str] | None
) -> Kind:
    """As `load`. A bare `Blueprint` does not wait for pgmpy."""
    if not isinstance(model, str | os.PathLike):
        raise DDNError(f"`model` is a file's path or a bundled network's name, but this is a {type(model).__name__}")
    path = Path(model)
    if not path.is_file():
        bundled = bundled_networks()
        if str(model) not in bundled:
            hint = "" if path.suffix or len(path.parts) > 1 else f", and {unknown('bundled network', model, bundled)}"
            meant = [f"{model}{suffix}" for suffix in _OWN_SUFFIXES if Path(f"{model}{suffix}").is_file()]
            raise DDNError(f"there is no file {model}" + (f"; did you mean {meant[0]}?" if meant else hint))
        path = bundled[str(model)]
    suffix = format_suffix(path)
    check_roles(roles or {})
    if roles and suffix not in WITH_ROLES:
        raise DDNError(f"{model} says itself what is observed; roles are given only to {', '.join(WITH_ROLES)} files")
    with within_memory(path):
        if suffix in _OWN_SUFFIXES:
            return read_model_file(kind, path, parameters, _read_foreign)
        read = _read_foreign(path, roles or {})
        with located(str(path)):
            network = kind.from_document(read) if isinstance(read, dict) else recast(read, kind)
            network = network.with_parameters(parameters) if parameters else network
            network.compile()
    return network


def _read_foreign(path: Path, roles: Mapping[str, str]) -> dict[str, Any] | Blueprint:
    """A network, or a document for one. Each reader is imported only when it is needed."""
    suffix = format_suffix(path)
    if suffix == ".xdsl":
        from ddn.formats.foreign.xdsl import read_xdsl

        return read_xdsl(path, roles)
    if suffix == ".bif":
        from ddn.formats.foreign.bif import read_bif

        return read_bif(path, roles)
    if suffix in _XMLBIF_SUFFIXES:
        from ddn.formats.foreign.xmlbif import read_xmlbif

        return read_xmlbif(path, roles)
    if suffix == ".net":
        from ddn.formats.foreign.hugin import read_hugin

        return read_hugin(path, roles)
    if suffix == ".pomdpx":
        from ddn.formats.foreign.pomdpx import read_pomdpx

        return read_pomdpx(path)
    if suffix == ".rddl":
        from ddn.formats.foreign.rddl import read_rddl

        return read_rddl(path)
    if suffix in (".pomdp", ".mdp", ""):
        from ddn.formats.foreign.cassandra import read_cassandra

        return read_cassandra(path)
    if suffix == ".maze":
        from ddn.formats.maze import read_maze

        return read_maze(path)
    if suffix in (".csv", ".tsv", ".xlsx", ".jsonl"):
        raise DDNError(f"{path} looks like a log; give the model first, and then the log")
    raise DDNError(
        f"{path}: a model's name ends in .yaml, .json, .pomdp, .mdp, .pomdpx, .rddl, .xdsl, .bif, .bifxml or .net "
        "(then .gz)"
    )


@names_wrong_arguments
def save(network: Blueprint, path: PathLike) -> list[str]:
    """Write a model file (YAML or JSON), a `.pomdp`, `.mdp` or `.pomdpx` file, or two slices as BIF.

    Returns a note on each thing that the format needs stated in another way. What it cannot hold is refused.
    """
    model_output(model_of(network)).check(path)
    suffix = format_suffix(path)
    write: Callable[[Blueprint, PathLike], list[str] | None]
    if suffix in _OWN_SUFFIXES:
        write = write_model_file
    elif suffix in (".pomdp", ".mdp"):
        from ddn.formats.foreign.cassandra_writer import write_cassandra as write
    elif suffix == ".pomdpx":
        from ddn.formats.foreign.pomdpx_writer import write_pomdpx as write
    else:
        from ddn.formats.foreign.bif import write_bif as write
    notes = write(network, path) or []
    if network.compile().limits and suffix not in _OWN_SUFFIXES:
        notes.append("The format has no limits on risk or spending, so they are left out, with any separate budget.")
    return notes
