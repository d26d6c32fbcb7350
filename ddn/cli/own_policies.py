"""The policies that `--with` names. This is the one place where a command runs a user's code, and only on request."""

from __future__ import annotations

import runpy
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ddn
from ddn.errors import DDNError, unknown


def own_policies(network: ddn.DynamicDecisionNetwork, sources: Sequence[str]) -> dict[str, Any]:
    """By name. A policy whose name is taken goes by all that was typed."""
    from ddn.analysis.savings.comparing import STANDARD

    policies: dict[str, Any] = {}
    for source in sources:
        path, found, name = source.rpartition(".py:")
        if source.endswith(".py"):
            raise DDNError(f"say which policy in {source} to use, as in --with {source}:my_policy")
        policy = _from_python(f"{path}.py", name) if found else ddn.load_policy(network, source).policy
        name = name if found else Path(source).name
        policies[source if name in (*policies, *STANDARD) else name] = policy
    return policies


def _from_python(path: str, name: str) -> Any:
    if not Path(path).is_file():
        raise DDNError(f"there is no file {path}")
    defined = _guarded(path, partial(runpy.run_path, path))
    if name not in defined:
        raise DDNError(f"{path}: {unknown('name', name, (each for each in defined if not each.startswith('_')))}")
    policy = _guarded(path, defined[name]) if isinstance(defined[name], type) else defined[name]
    if isinstance(policy, ddn.Policy):
        return _GuardedPolicy(path, policy)
    return partial(_guarded, path, policy) if callable(policy) else policy


@dataclass
class _GuardedPolicy:
    path: str
    policy: ddn.Policy

    def choose(self, situation: ddn.Situation) -> Any:
        return _guarded(self.path, self.policy.choose, situation)

    def __getattr__(self, name: str) -> Any:
        if name == "policy" or name.startswith("__"):  # as while it is being copied
            raise AttributeError(name)
        return getattr(self.policy, name)


def _guarded(path: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """A fault in the user's code is bad input, and is told with its line."""
    try:
        return function(*arguments)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise DDNError(f"{place}: {type(error).__name__}: {error}") from None
