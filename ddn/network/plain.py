"""Checks on the plain lists, maps and text in which a network is stated."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Number
from typing import Any

import numpy as np

from ddn.errors import DDNError, ModelError, TooLargeError, unknown

# In YAML, `{options: no, yes}` and `{then: 1,500}` each hold a second key with no value.
_STRAY_COMMA = " (inside { }, a comma starts a new key and a colon needs a space after it; put a list in [ ])"


@contextmanager
def within(*keys: str | int, label: str | None = None) -> Iterator[None]:
    """Mark errors raised inside as lying under `keys` of the model, and under `label` in their message."""
    try:
        yield
    except DDNError as error:
        message = f"{label}: {error}" if label else str(error)
        if isinstance(error, TooLargeError):
            raise TooLargeError(message) from None
        raise ModelError(message, (*keys, *getattr(error, "path", ()))) from None


def is_list(stated: object) -> bool:
    return isinstance(stated, Sequence | np.ndarray) and not isinstance(stated, str)


def one_or_many(stated: Any) -> Sequence[Any]:
    return list(stated) if is_list(stated) else [stated]


def several(given: Any) -> list[Any]:
    """An argument that is one name, or any collection of them."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def as_list(stated: Any, what: str) -> Sequence[Any]:
    if not is_list(stated):
        raise ModelError(f"{what} must be a list")
    return list(stated) if isinstance(stated, np.ndarray) else stated


def as_map(stated: Any, what: str) -> Mapping[Any, Any]:
    if not isinstance(stated, Mapping):
        raise ModelError(f"{what} must be a map of `key: value` pairs")
    return stated


def as_text(stated: object, what: str) -> str:
    if not isinstance(stated, str | Number | np.bool_):
        raise ModelError(f"{what} must be a single word or number")
    return str(stated)


def as_flag(stated: object, what: str) -> bool:
    word = str(stated).lower()
    if word not in ("true", "yes", "false", "no"):
        raise ModelError(f"{what} must be true or false")
    return word in ("true", "yes")


def fields(stated: Any, what: str, required: Sequence[str] = (), optional: Collection[str] = ()) -> Mapping[str, Any]:
    """A map that has the required keys and no unknown ones."""
    found = as_map(stated, what)
    for key in found:
        if key not in required and key not in optional:
            cure = _STRAY_COMMA if found[key] == "" else ""
            raise ModelError(unknown("key", key, dict.fromkeys([*required, *optional])) + cure, (str(key),))
    for key in required:
        if key not in found:
            raise ModelError(f"{what} needs `{key}`")
    return found
