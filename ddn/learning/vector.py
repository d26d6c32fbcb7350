"""The parameter vector: every number that a model's probabilities and numeric sensors write, each in its own slot."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.network.expressions import number_and_unit
from ddn.network.formulas import Formula, words_in
from ddn.network.sources import Computed, Place, Source


class Kind(IntEnum):
    FIXED = 0
    FREE = 1
    TIED = 2  # it names parameters, and follows them


@dataclass(frozen=True)
class Unknown:
    """Numbers that are learned together: a distribution, a mean, a spread or a parameter."""

    table: str
    case: str
    place: Place
    parts: Sequence[str]  # what each number is
    slots: Ints

    @property
    def name(self) -> str:
        return f"{self.table}, {self.case}" if self.case else self.table

    def labels(self, part: str) -> dict[str, str]:
        return {"table": self.table, "case": self.case, "number": part}


class Names(NamedTuple):
    """What a formula may name."""

    definitions: tuple[Place, ...]  # of parameters
    kind: int  # of unit, for its attributes


class ParameterVector:
    def __init__(self) -> None:
        self.start = [0.0, 1.0]  # the slots ZERO and ONE
        self.places: dict[int, Place] = {}  # of the numbers that are learned and written back
        self.formulas: dict[int, tuple[str, Names]] = {}
        self.computed: list[tuple[Ints, Computed, Names]] = []  # with (cases, values) slots
        self._entered: dict[Hashable, tuple[Ints, Kind]] = {}

    def reserve(self, numbers: Sequence[float]) -> Ints:
        self.start.extend(numbers)
        return np.arange(len(self.start) - len(numbers), len(self.start))

    def enter(
        self, source: Source, entries: Sequence[tuple[Place | None, Any]], fixed: bool, *, by_text: bool = False
    ) -> tuple[Ints, Kind]:
        """Slots for some numbers that belong together. Variants share those that name no parameter. With `by_text`,
        groups that write the same formulas share them too, in whatever order."""
        texts = [str(stated) for _, stated in entries]
        order = np.argsort(texts, kind="stable") if by_text else np.arange(len(texts))
        is_tied = any(map(parameters_in, texts))
        # What follows from variables alone has no number of its own to learn.
        fixed |= not is_tied and any(isinstance(stated, Formula) for _, stated in entries)
        written = sorted(texts) if is_tied and by_text else [(place, str(stated)) for place, stated in entries]
        names = Names(source.definitions, source.kind)
        key = (fixed, names if is_tied else (), *written)
        if key not in self._entered:
            slots = self.reserve([source.scope.number(stated) for _, stated in entries])
            kind = Kind.FIXED if fixed else Kind.TIED if is_tied else Kind.FREE
            for slot, (place, _), text in zip(slots.tolist(), entries, texts, strict=True):
                if kind is Kind.TIED and parameters_in(text):
                    self.formulas[slot] = (text, names)
                elif kind is Kind.FREE and place:
                    self.places[slot] = place
            self._entered[key] = slots[order], kind
        slots, kind = self._entered[key]
        return slots[np.argsort(order)], kind

    def enter_computed(self, source: Source, rule: Computed, fixed: bool) -> Ints:
        """Slots for a rule's chances, with a row for each of its cases."""
        chances = rule.result.chances(rule.cases)
        slots = self.reserve(chances.ravel().tolist()).reshape(chances.shape)
        if not fixed:
            self.computed.append((slots, rule, Names(source.definitions, source.kind)))
        return slots

    def written(self, document: Mapping[str, Any], numbers: Floats, digits: int = 17) -> dict[str, Any]:
        """A copy of the document that holds these numbers."""
        changed = copy.deepcopy(dict(document))
        for slot, place in self.places.items():
            if numbers[slot] != self.start[slot]:
                at(changed, place[:-1])[place[-1]] = in_unit_of(
                    at(document, place), float(f"{numbers[slot]:.{digits}g}")
                )
        return changed


def in_unit_of(stated: object, number: float) -> float | str:
    """A number to stand where `12 years` stood is in years too."""
    _, unit = number_and_unit(stated) or (0, "")
    return f"{number!r} {unit}" if unit else number


def parameters_in(stated: object) -> list[str]:
    """The parameters that a number's text names."""
    return list(words_in(stated))


def at(document: Any, place: Place) -> Any:
    for key in place:
        document = document[key]
    return document
