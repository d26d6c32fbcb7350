"""Learning across a fleet whose units differ in their attributes.

Units with the same attributes are of one *kind*, and each kind has its own tables. They are stacked into one model, in
which the kind is known in every row, as a decision is. So one pass over the logs serves the whole fleet.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ddn.arrays import Ints, grouped
from ddn.errors import DDNError, located
from ddn.inference.flat.factors import Evidence, Measured
from ddn.inference.log import Log
from ddn.learning.static import as_stated
from ddn.model.attributes import AttributeValues, in_words
from ddn.model.factored import Decision, Model
from ddn.model.table import Table
from ddn.model.variables import internal_name
from ddn.network.attributes import with_values
from ddn.network.settings import constants_of
from ddn.network.sources import Source, sources_in
from ddn.network.specification import Specification

KIND = internal_name("kind")


class Kinds:
    """Those of some logs."""

    def __init__(self, model: Model, document: Mapping[str, Any], logs: Sequence[Log]) -> None:
        self._usual = model.attribute_values
        distinct = {self._key(log): {**self._usual, **log.attributes} for log in logs}
        self._numbers = {key: number for number, key in enumerate(distinct)}
        self.attributes: list[AttributeValues] = list(distinct.values())
        self._specifications = [with_values(Specification.read(document), each) for each in self.attributes]
        self._documents = [{**document, "attributes": each.attributes} for each in self._specifications]
        self.constants = [constants_of(each) for each in self._specifications]
        self.model = stacked([as_stated(model.for_unit(each), [])[0] for each in self.attributes])

    def __len__(self) -> int:
        return len(self.attributes)

    def _key(self, log: Log) -> tuple[float | str, ...]:
        return tuple(log.attributes.get(name, usual) for name, usual in self._usual.items())

    def of(self, log: Log) -> int:
        return self._numbers[self._key(log)]

    def sources(self) -> Iterator[Source]:
        """Every kind's. Each kind has its own names for its tables."""
        for kind, document in enumerate(self._documents):
            for source in sources_in(document):
                yield replace(source, kind=kind, tables=tuple(_name_in(kind, name) for name in source.tables))

    def labelled(self, log: Log) -> Log:
        """As a log of the stacked model."""
        return with_kind(log.from_start(), self.of(log), self.model) if len(self) > 1 else log

    def of_rows(self, rows: Log) -> Ints:
        return rows.actions[:, -1] if len(self) > 1 else np.zeros(len(rows), np.int32)

    def stacked_nodes(self, nodes: Mapping[str, Ints]) -> dict[str, Ints]:
        """From the nodes of each kind's tables to those of the stacked ones."""
        names = (name for name, _ in self.model.tables() if name in nodes)
        return {name: np.concatenate([nodes[_name_in(kind, name)] for kind in range(len(self))]) for name in names}

    def measured(self, evidence: Evidence) -> list[Measured]:
        """Each kind's numeric readings, under its own names. The logs are in the order of their kinds."""
        found = []
        for whole in evidence.measured:
            is_read = ~np.isnan(evidence.log.numbers[whole.sensor]).all(axis=1)
            regimes = self.model.densities[whole.sensor].size
            for kind, rows in grouped(self.of_rows(evidence.log)[is_read]):
                first = whole.densities.start + int(rows[0]) * regimes
                densities = slice(first, first + len(rows) * regimes)
                found.append(Measured(_name_in(kind, whole.sensor), whole.numbers[rows], densities))
        return found


def with_kind(log: Log, kind: int, model: Model) -> Log:
    return replace(log, model=model, actions=np.column_stack([log.actions, np.full(len(log), kind, np.int32)]))


def _name_in(kind: int, name: str) -> str:
    return internal_name("kind", kind, name) if kind else name


def stacked(models: Sequence[Model]) -> Model:
    first = models[0]
    if len(models) == 1:
        return first
    usual = outline(first)
    for model in models:
        if outline(model) != usual:
            with located(f"with {in_words(model.attribute_values)}"):
                raise DDNError("a range or a condition differs between units; to be learned, only numbers may")
    states = []
    for alike in zip(*(model.states for model in models), strict=True):
        initial = _stacked_table([each.initial for each in alike])
        states.append(
            replace(alike[0], initial=initial, transition=_stacked_table([each.transition for each in alike]))
        )
    sensors = []
    for like in zip(*(model.sensors for model in models), strict=True):
        reading = like[0].reading if like[0].density else _stacked_table([each.reading for each in like])
        sensors.append(replace(like[0], reading=reading))
    decisions = (*first.decisions, Decision(KIND, tuple(map(str, range(len(models)))), "0"))
    return replace(first, states=tuple(states), sensors=tuple(sensors), decisions=decisions)


def outline(model: Model) -> list[object]:
    """All that the kinds must share."""
    certain = [*(each.regimes for each in model.densities.values()), *model.forbidden]
    certain += [term for count in model.counts for term in count.terms]
    certain += [model.ending.reading] if model.ending else []
    varying = [table for state in model.states for table in (state.initial, state.transition)]
    varying += [sensor.reading for sensor in model.sensors if not sensor.density]
    axes = [(table.axes, table.shape) for table in (*certain, *varying)]
    return [model.phase_starts, axes, [table.keys.tobytes() for table in certain]]


def _stacked_table(tables: Sequence[Table]) -> Table:
    first = tables[0]
    keys = np.concatenate([kind * first.cells + table.keys for kind, table in enumerate(tables)])
    weights = np.concatenate([table.weights for table in tables])
    return Table((KIND, *first.axes), (len(tables), *first.shape), keys, weights)
