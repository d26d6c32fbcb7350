"""Marks for the cases of a test."""

import pytest


def slow(cases):
    """Further cases, which the default run leaves out. A tuple has a value for each parameter."""
    return [pytest.param(*(each if isinstance(each, tuple) else [each]), marks=pytest.mark.slow) for each in cases]


def quick(count, cases):
    """The first few of some cases as they are, and the rest as slow ones."""
    cases = list(cases)
    return [*cases[:count], *slow(cases[count:])]
