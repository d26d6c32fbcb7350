"""Joins a declaration's tables into one sheet, with a row for each step of each unit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ddn.arrays import Bools, Ints
from ddn.errors import DDNError, EvidenceError, listed, unknown
from ddn.formats.logs.grid import check_size
from ddn.formats.logs.notes import warn
from ddn.formats.logs.placing import Settings
from ddn.formats.logs.sheet import Column
from ddn.formats.logs.tables.declaration import (
    AGE,
    COUNT,
    FAILURES,
    OF_NUMBERS,
    REGISTER,
    TIME_HEADING,
    UNIT_HEADING,
    WORK_ORDERS,
    Declaration,
    Output,
    Table,
)
from ddn.formats.logs.tables.events import Events, keep_order, placed
from ddn.formats.logs.tables.jobs import place_among_readings
from ddn.formats.logs.tables.joined import NONE, JoinedSheet, Summary
from ddn.formats.logs.tables.rows import Rows, is_among, meaning, read_rows
from ddn.formats.logs.tables.summaries import cells_of, lasting, of_cells, summary_of
from ddn.formats.logs.tables.timeline import Fleet, Period, Timeline
from ddn.inference.engine import Progress
from ddn.inference.log import START
from ddn.model.factored import Model
from ddn.model.variables import STEP
from ddn.units import StepLength


def joined_sheet(
    declaration: Declaration, settings: Settings, progress: Progress, model: Model | None
) -> tuple[JoinedSheet, Settings]:
    """The sheet, and the settings to read it by. Rows that could not be placed are reported as a `LogWarning`."""
    length = _step_length(declaration, settings)
    _check_columns(declaration)
    tables = [replace(each, date_order=each.date_order or settings.date_order) for each in declaration.tables]
    raw = [read_rows(each, length, progress) for each in tables]
    register = raw.pop(0) if tables[0].kind == REGISTER else None
    fleet = Fleet(register, raw)
    timeline = Timeline.of(declaration.source, Period.of(declaration, length, raw), fleet)
    check_size(declaration.source, int(timeline.starts[-1]), sum(len(_names(each)) for each in tables))
    events = [placed(rows, fleet, timeline, _looks_back(rows.table, tables)) for rows in raw]
    keep_order(events, timeline)
    if model:
        place_among_readings(model, events, timeline)
    join = _Join(timeline, events)
    if register is not None:
        join.add_register(register, fleet)
    for each in events:
        join.add_table(each)
    sheet = join.sheet(declaration.source, fleet)
    for note in (*(note for each in events for note in each.notes), *_idle_units(declaration, fleet, timeline, events)):
        warn(note)
    unit_column = UNIT_HEADING if fleet.is_named else None
    return sheet, Settings(unit_column, length, TIME_HEADING, check_order=False)


def _step_length(declaration: Declaration, settings: Settings) -> StepLength:
    own = declaration.step_length
    if own and settings.length and not _are_equal(own, settings.length):
        raise DDNError(f"{declaration.source} has another `step_length`; leave out --step-length (step_length)")
    if own and own.unit and settings.model_length and not _are_equal(own, settings.model_length):
        raise DDNError(f"{declaration.source} has another `step_length` than the model; leave it out there")
    if (length := own or settings.length or settings.model_length) is None:
        raise DDNError(f"{declaration.source}: say how long a step is, as in `step_length: 1 day`")
    return length


def _are_equal(one: StepLength, other: StepLength) -> bool:
    return one == other or bool(one.unit and other.unit and np.isclose(one.seconds, other.seconds))


def _names(table: Table) -> list[tuple[str, Output]]:
    """The joined log's columns that a table fills."""
    prefixes = [f"{part}." for part in table.parts] or [""]
    return [(prefix + output.name, output) for prefix in prefixes for output in table.outputs]


def _check_columns(declaration: Declaration) -> None:
    seen: dict[str, Output] = {}
    jobs = {output.name for table in declaration.tables if table.kind == WORK_ORDERS for output in table.outputs}
    for name, output in (pair for table in declaration.tables for pair in _names(table)):
        if name in seen and {output.summary, seen[name].summary} & {COUNT, AGE, *OF_NUMBERS}:
            cure = "to sum up several files together, list them under one `file`"
            raise DDNError(f"{declaration.source}: two tables sum up {name}; {cure}")
        if strangers := output.until.keys() - jobs:
            raise DDNError(f"{declaration.source}: {name}, until: {unknown('work order column', min(strangers), jobs)}")
        seen[name] = output


def _looks_back(table: Table, tables: Sequence[Table]) -> bool:
    ends_failures = table.kind == WORK_ORDERS and any(output.until for each in tables for output in each.outputs)
    return ends_failures or any(output.summary == AGE or output.until for output in table.outputs)


def _idle_units(declaration: Declaration, fleet: Fleet, timeline: Timeline, events: Sequence[Events]) -> Iterator[str]:
    has_rows = np.zeros(len(fleet.names), bool)
    for each in events:
        has_rows[each.units[each.is_placed]] = True
    for is_meant, what in (
        (timeline.counts == 0, "are left out, since they are not in service in the period"),
        ((timeline.counts > 0) & ~has_rows, "have no row in any table, and are taken to have run with no event"),
    ):
        if is_meant.any():
            yield f"{declaration.source}: these units {what}: {listed(np.array(fleet.names)[is_meant].tolist(), 6)}"


class _Join:
    """The columns so far, over all the timeline's rows."""

    def __init__(self, timeline: Timeline, tables: Sequence[Events]) -> None:
        self._timeline = timeline
        self._jobs = [each for each in tables if each.rows.table.kind == WORK_ORDERS]
        self._summaries: dict[str, list[Summary]] = {}
        self._no_rows: dict[str, tuple[str, Bools]] = {}  # what no row means, and in which rows
        self._witnesses: list[Summary] = []
        self._is_eventful = np.zeros(timeline.starts[-1], bool)

    def add_register(self, register: Rows, fleet: Fleet) -> None:
        units = fleet.units_of(register)
        picked = np.flatnonzero(units >= 0)
        for output in register.table.outputs:
            by_unit = of_cells(output, register, picked, units[picked], len(fleet.names))
            self._add(output.name, by_unit.at(self._timeline.units))
            self._witnesses.append(self._summaries[output.name][-1])

    def add_table(self, events: Events) -> None:
        timeline = self._timeline
        kind = events.rows.table.kind
        for prefix, is_picked in events.parts.items():
            for output in events.rows.table.outputs:
                if output.until:
                    summary = lasting(output, events, is_picked, self._ending(output.until, prefix), timeline)
                else:
                    summary = summary_of(output, events, is_picked, timeline)
                self._add(prefix + output.name, summary)
                if output.no_row:
                    self._no_rows.setdefault(prefix + output.name, (output.no_row, self._covered(output, kind)))
                if output.summary not in (COUNT, *OF_NUMBERS):
                    self._witnesses.append(summary)
                if kind in (WORK_ORDERS, FAILURES):
                    self._is_eventful |= (summary.codes != NONE) & (np.diff(summary.witnesses, prepend=NONE) != 0)

    def _covered(self, output: Output, kind: str) -> Bools:
        """The rows in which it means something that a table has no row."""
        timeline = self._timeline
        if output.summary == AGE:
            return timeline.is_start
        if output.until:
            return ~timeline.is_after
        return ~timeline.is_start if kind == WORK_ORDERS else ~timeline.is_start & ~timeline.is_after

    def _ending(self, until: Mapping[str, Sequence[str]], prefix: str) -> Ints:
        """The sorted moments of the jobs that end a part's failure: its own, and those on the whole unit."""
        found: list[Ints] = [np.zeros(0, np.int64)]
        for jobs in self._jobs:
            parts = jobs.parts
            is_on_part = parts.get(prefix, parts.get("", False)) if prefix else jobs.is_placed
            for output in (each for each in jobs.rows.table.outputs if each.name in until):
                is_ending = is_among(cells_of(output, jobs.rows), until[output.name]) & jobs.rows.meeting(output.where)
                found.append(jobs.moments[is_ending & is_on_part])
        return np.sort(np.concatenate(found))

    def _add(self, name: str, summary: Summary) -> None:
        """Tables that fill in one column must agree."""
        for other in self._summaries.setdefault(name, []):
            both = np.flatnonzero((summary.codes != NONE) & (other.codes != NONE))
            own, others = (np.array([*map(meaning, each.texts)], object)[each.codes[both]] for each in (summary, other))
            if len(differing := both[own != others]):
                row = differing[0]
                raise EvidenceError(
                    f"{summary.origin(row)}: {name} is {summary.cell(row)!r}, but {other.cell(row)!r} in "
                    f"{other.origin(row)}, for the same unit and step; correct one of them"
                )
        self._summaries[name].append(summary)

    def sheet(self, source: str, fleet: Fleet) -> JoinedSheet:
        timeline = self._timeline
        kept = np.flatnonzero((timeline.counts > 0)[timeline.units] & (~timeline.is_after | self._is_eventful))
        units = timeline.units[kept]
        steps = timeline.own_steps[kept]
        times, distinct = pd.factorize(timeline.firsts[units] + steps - 1)
        columns = {UNIT_HEADING: _column(fleet.names, units)} if fleet.is_named else {}
        columns[STEP] = _column([START, *map(str, range(1, steps.max() + 1))], steps)
        columns[TIME_HEADING] = Column(timeline.period.labels(distinct), times)
        columns |= {name: self._merged(name, kept) for name in self._summaries}
        return JoinedSheet(
            source,
            columns,
            np.arange(len(kept)),
            witnesses=[each.at(kept) for each in self._witnesses],
            is_eventful=self._is_eventful[kept],
            is_after=timeline.is_after[kept],
        )

    def _merged(self, name: str, kept: Ints) -> Column:
        no_row, is_meant = self._no_rows.get(name, ("", np.zeros(len(self._is_eventful), bool)))
        texts = ["", no_row]
        codes = is_meant.astype(np.int32)
        for each in self._summaries[name]:
            codes = np.where(each.codes == NONE, codes, each.codes + len(texts))
            texts += each.texts
        return _column(texts, codes[kept])


def _column(texts: Sequence[str], codes: Ints) -> Column:
    """With only the texts that are used, each once, and in order of first appearance."""
    codes, used = pd.factorize(codes)
    merged, distinct = pd.factorize(np.array(texts, object)[used])
    return Column(distinct.tolist(), merged.astype(np.int32)[codes])
