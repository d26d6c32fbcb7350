"""Turns the failure that a wrong argument causes, deep inside a public function, into an error that names it.

Arguments are compared with their annotations only once a call has failed. So a call that works costs nothing more, and
is never refused for a type that would have served.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from ddn.errors import DDNError, unknown

P = ParamSpec("P")
R = TypeVar("R")

# What serves where a type is asked for, and the words for it.
_SERVING: dict[Any, tuple[Any, str]] = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
    bool: (Integral, "True or False"),
    NoneType: (NoneType, "None"),
    Callable: (Callable, "a function"),
    Mapping: (Mapping, "a dict"),
    dict: (Mapping, "a dict"),
    **dict.fromkeys((Iterable, Sequence, list, tuple), (Iterable, "a list")),
}


class ArgumentError(DDNError, TypeError):
    """An argument of the wrong type, or one that the function does not have."""


def names_wrong_arguments(function: Callable[P, R]) -> Callable[P, R]:
    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except DDNError:
            raise
        except (TypeError, AttributeError, ValueError, LookupError) as error:
            if fault := _fault(function, args, kwargs):
                name = type(args[0]).__name__ if function.__name__ == "__init__" else function.__qualname__
                raise ArgumentError(f"{name}: {fault}") from error
            raise

    return call


def _fault(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    signature = inspect.signature(function)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        strangers = [name for name in kwargs if name not in signature.parameters]
        if strangers and "unexpected" in str(error):
            return unknown("argument", strangers[0], (name for name in signature.parameters if name != "self"))
        return f"{error}; most arguments are given by name" if "too many" in str(error) else str(error)
    for name, value in given.items():
        parameter = signature.parameters[name]
        is_several = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        kinds = None if is_several else _kinds(parameter.annotation)
        if kinds and not any(isinstance(value, kind) for kind, _ in kinds):
            wanted = " or ".join(dict.fromkeys(words for _, words in kinds))
            return f"`{name}` is {wanted}, not {_described(value)}"
    return None


def _kinds(annotation: Any) -> list[tuple[Any, str]] | None:
    """The classes that an annotation allows, without looking inside containers; None if that cannot be told."""
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType):
        members = list(map(_kinds, get_args(annotation)))
        return None if None in members else [kind for member in members for kind in member or ()]
    if origin is Literal:
        return [(type(each), repr(each)) for each in get_args(annotation)]
    if origin in _SERVING:
        return [_SERVING[origin]]
    is_opaque = getattr(origin, "_is_protocol", False) and not getattr(origin, "_is_runtime_protocol", False)
    if not isinstance(origin, type) or origin in (Any, inspect.Parameter.empty) or is_opaque:
        return None
    return [(origin, f"a {origin.__name__}")]


def _described(value: object) -> str:
    return repr(value) if isinstance(value, Real | None) else f"a {type(value).__name__}"
