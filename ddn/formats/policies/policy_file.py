"""Saved policies: numpy arrays in a zip file, with no pickle.

`header` is JSON, and names the `kind` of planner, whose `saved` method says what the arrays are. States and actions
are numbered in C order over the variables as the model declares them. In format 1 a policy by decomposition held
prices in place of its values, and no variable was ever summed out.
"""

import json
import zipfile
import zlib
from tokenize import TokenError
from typing import Any

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError, TooLargeError
from ddn.files import PathLike, replacing
from ddn.formats.outputs import POLICY
from ddn.formats.packing import check_growth, format_suffix, within_memory
from ddn.formats.policies.vector_files import VECTOR_SUFFIXES, read_vectors, write_vectors
from ddn.formats.policies.vector_layout import ListedPolicy
from ddn.model.attributes import in_words
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.ledger import with_ledgers
from ddn.model.reduction import reduced
from ddn.model.unfolding import unfolded
from ddn.planning.capped.planner import KnapsackPlanner
from ddn.planning.capped.pricing import PricedPlanner
from ddn.planning.constrained.large import ChargedPlanner
from ddn.planning.constrained.policy import MixedPolicy
from ddn.planning.decomposition.planner import DecompositionPlanner
from ddn.planning.fitted.planner import FittedPlanner
from ddn.planning.following import RuleFollower
from ddn.planning.influence.planner import InfluencePlanner
from ddn.planning.planner import Planner
from ddn.planning.policies import StatePolicy, VectorPolicy
from ddn.planning.projection import ProjectionPlanner
from ddn.planning.reduced import lifted
from ddn.planning.saved import Saved, require
from ddn.planning.solution import Solution
from ddn.planning.staged import folded
from ddn.planning.tree_search import TreeSearchPlanner
from ddn.planning.troubleshooting.planner import TroubleshootingPlanner

FORMAT_VERSION = 2
MOST_POLICY_BYTES = 8 * 2**30
_SUMMARY = ("lower", "upper", "method", "converged", "stopped", "seconds")
_READERS = {
    planner.kind: planner.restored
    for planner in (
        StatePolicy,
        VectorPolicy,
        ListedPolicy,
        MixedPolicy,
        DecompositionPlanner,
        FittedPlanner,
        KnapsackPlanner,
        PricedPlanner,
        RuleFollower,
        ProjectionPlanner,
        TreeSearchPlanner,
        InfluencePlanner,
        TroubleshootingPlanner,
    )
}


@names_wrong_arguments
def save_policy(solution: Solution, path: PathLike) -> list[str]:
    """Write ddn's own format, unless the name ends in `.alpha` or `.policy`. Returns notes on what the file lacks."""
    POLICY.check(path)
    if format_suffix(path) in VECTOR_SUFFIXES:
        return write_vectors(solution, path)
    policy = solution.policy
    saved = policy.saved()
    header = {
        "format": FORMAT_VERSION,
        "fingerprint": solution.fingerprint,
        "model": policy.model.name,
        "kind": saved.kind,
        "end": policy.end,
        "estimate": [solution.estimate, solution.standard_error],
        **{key: getattr(solution, key) for key in _SUMMARY},
        **saved.settings,
    }
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, header=np.array(json.dumps(header)), **saved.arrays)
    return []


@names_wrong_arguments
def load_policy(network: Compilable, path: PathLike) -> Solution:
    """The solution saved at `path`, if it was made for this very model. Another solver's file need only fit."""
    model = model_of(network)
    with within_memory(path):
        return read_vectors(model, path) if format_suffix(path) in VECTOR_SUFFIXES else _read_arrays(model, path)


def _read_arrays(model: Model, path: PathLike) -> Solution:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > MOST_POLICY_BYTES:
            raise TooLargeError(f"{path} unpacks to more than {MOST_POLICY_BYTES // 2**30} GB")
        check_growth(path, unpacked)
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(str(arrays["header"]))
            if header["format"] not in range(1, FORMAT_VERSION + 1):
                raise DDNError(
                    f"{path} is in policy format {header['format']}, and this ddn reads formats 1 to "
                    f"{FORMAT_VERSION}; upgrade ddn"
                )
            if header["fingerprint"] != model.fingerprint:
                own = in_words(model.attribute_values)
                unit = f". A policy is for one kind of unit, and this one has {own}: give those to `solve` with --set"
                raise DDNError(
                    f"{path} was solved for another model ({header['model']!r}), or before a change to this one or "
                    "its parameters; solve this model again" + unit * bool(own)
                )
            _check_header(header)
            policy = _policy(model, Saved(header["kind"], header, arrays))
            estimate, error = header["estimate"]
            summary = {key: header[key] for key in _SUMMARY}
            return Solution(policy, **summary, estimate=estimate, standard_error=error)
    except DDNError:
        raise
    except OSError as error:
        raise DDNError(f"cannot read {path}: {error.strerror or error}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        MemoryError,
        RuntimeError,  # a zip file's passwords and unknown methods, and JSON nested without end
        OverflowError,
        TokenError,  # in an array's own header
    ):
        raise DDNError(f"{path} is not a ddn policy, or is damaged; write one with `ddn solve -o`") from None


def _policy(model: Model, saved: Saved) -> Planner:
    """`kept` names the state variables that it was planned on, if some were summed out."""
    if "charges" in saved.settings:
        return ChargedPlanner.restored(model, saved, _policy)
    if model.stages.count > 1 and saved.settings.get("unfolded"):
        return folded(_policy(unfolded(model), saved), model)
    if model.caps and saved.settings.get("ledgers"):
        return lifted(_policy(with_ledgers(model), saved), model)
    kept = saved.settings.get("kept")
    planned = model if kept is None else reduced(model, kept, reverse_arcs=True)
    require(kept in (None, [state.name for state in planned.states]))
    return lifted(_READERS[saved.kind](planned, saved), model)


def _check_header(header: dict[str, Any]) -> None:
    numbers = [header["lower"], header["upper"], header["seconds"]]
    if header["estimate"][0] is not None:
        numbers += header["estimate"]
    require(all(isinstance(each, int | float) for each in numbers))
    require(header["end"] is None or (type(header["end"]) is int and header["end"] > 0))
    require(isinstance(header["method"], str) and isinstance(header["stopped"], str))
