"""Importing the libraries that ddn's optional extras install."""

import importlib
from typing import Any

from ddn.errors import DDNError


def optional(module: str, extra: str) -> Any:
    """Import `module`, or say how to install the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise DDNError(
            f"this needs {error.name or module}, which is not installed; "
            f'in a clone of ddn, run: pip install ".[{extra}]"'
        ) from None
