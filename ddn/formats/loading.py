"""Opening and saving a model, in whichever format its name says."""

from collections.abc import Mapping
from pathlib import Path

from ddn.errors import DDNError, located, unknown
from ddn.files import PathLike, bundled_networks
from ddn.formats.model_file import read_model_file, write_model_file
from ddn.network.network import DynamicDecisionNetwork

_OWN_SUFFIXES = (".yaml", ".yml", ".json")


def load(model: PathLike, parameters: Mapping[str, float | str] | None = None) -> DynamicDecisionNetwork:
    """Read and check a model file, a `.pomdp`, `.mdp` or `.pomdpx` file, or a bundled network by its name.

    `parameters` gives other values to the model's named parameters, its discount or its horizon.
    """
    path = Path(model)
    if not path.is_file():
        bundled = bundled_networks()
        if str(model) not in bundled:
            hint = "" if path.suffix or len(path.parts) > 1 else f", and {unknown('bundled network', model, bundled)}"
            meant = [f"{model}{suffix}" for suffix in _OWN_SUFFIXES if Path(f"{model}{suffix}").is_file()]
            raise DDNError(f"there is no file {model}" + (f"; did you mean {meant[0]}?" if meant else hint))
        path = bundled[str(model)]
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _OWN_SUFFIXES:
        return read_model_file(path, parameters)
    if suffix == ".pomdpx":
        from ddn.formats.pomdpx import read_pomdpx as read
    elif suffix in (".pomdp", ".mdp", ""):
        from ddn.formats.cassandra import read_cassandra as read
    elif suffix == ".csv":
        raise DDNError(f"{path} looks like a log; give the model first, and then the log")
    else:
        raise DDNError(f"{path}: a model's name ends in .yaml, .json, .pomdp, .mdp or .pomdpx (then .gz if packed)")
    network = read(path)
    with located(str(path)):
        network = network.with_parameters(parameters) if parameters else network
        network.compile()
    return network


def save(network: DynamicDecisionNetwork, path: PathLike) -> None:
    """Write a model file, as YAML or JSON."""
    if Path(path).suffix.lower() not in _OWN_SUFFIXES:
        raise DDNError(f"cannot write {path}: a model is saved as .yaml or .json")
    write_model_file(network, path)
