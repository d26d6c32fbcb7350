"""What every public function accepts: a path for a network or a log. A wrong type of argument is a DDNError."""

import functools
import inspect
import os
from collections.abc import Callable
from types import UnionType
from typing import Any, get_args, get_origin

import ddn
from ddn.errors import DDNError

_OPENED = ("network", "log", "logs")


def made_public(member: Any) -> Any:
    """A function, wrapped. A class keeps its identity, and has the methods that take a network or a log wrapped."""
    if inspect.isfunction(member):
        public = _accepting(member)
        public.__module__ = "ddn"  # where pickle looks for it
        return public
    for name, method in list(vars(member).items()) if inspect.isclass(member) else ():
        function = method.__func__ if isinstance(method, classmethod) else method
        is_public = inspect.isfunction(function) and (name == "__init__" or not name.startswith("_"))
        # A network of any type is another tool's.
        if is_public and any(function.__annotations__.get(each, Any) not in (Any, "Any") for each in _OPENED):
            setattr(member, name, _accepting(method) if function is method else classmethod(_accepting(function)))
    return member


def _accepting(function: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters
    in_order = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    is_only_a_path = "path" in parameters and "DataFrame" not in str(parameters["path"].annotation)

    @functools.wraps(function)
    def public(*positional: Any, **named: Any) -> Any:
        given = dict(zip(in_order, positional, strict=False))
        if len(given) < len(positional) or not given.keys().isdisjoint(named):
            return function(*positional, **named)  # for Python to refuse
        given |= named
        if is_only_a_path and not isinstance(given.get("path", ""), str | os.PathLike):
            raise _refusal("path", "a file's path", given["path"])
        if "network" in given:
            given["network"] = _network(given["network"])
        network = given.get("network", getattr(given.get("self"), "model", None))
        for name in ("log", "logs") if network is not None else ():
            if _is_source(given.get(name)):
                given[name] = getattr(ddn, f"read_{name}")(network, given[name])
        try:
            return function(**given)
        except (AttributeError, TypeError):
            # Only now are types compared, so whatever works in place of the stated type is let through.
            for name in (name for name in parameters if name in given):
                if (kinds := _classes(parameters[name].annotation)) and not isinstance(given[name], kinds):
                    wanted = " or ".join(kind.__name__.removesuffix("Type") for kind in kinds)
                    raise _refusal(name, f"of type {wanted}", given[name]) from None
            raise

    return public


def _is_source(given: object) -> bool:
    return isinstance(given, str | os.PathLike) or hasattr(given, "columns")  # a data frame, without importing pandas


def _network(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        return ddn.load(given)
    if not hasattr(given, "compile"):
        raise _refusal("network", "a network, a model file's path or a bundled network's name", given)
    return given


def _classes(annotation: Any) -> tuple[type, ...]:
    """What an annotation allows, if `isinstance` can tell; else nothing."""
    options = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    kinds = [get_origin(each) or each for each in options]
    vague = (Any, inspect.Parameter.empty)
    if not all(isinstance(each, type) and each not in vague and not vars(each).get("_is_protocol") for each in kinds):
        return ()
    return (*kinds, int) if float in kinds and int not in kinds else tuple(kinds)


def _refusal(name: str, wanted: str, given: object) -> DDNError:
    return DDNError(f"`{name}` is {wanted}, but this is a {type(given).__name__}")
