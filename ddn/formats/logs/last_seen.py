"""When each unit of a log was last seen, so that a fleet can be judged as of one time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from ddn.errors import DDNError, TooLargeError
from ddn.formats.logs.dates import clock_in, dates_in
from ddn.formats.logs.placing import Placing
from ddn.formats.logs.sheet import number_in
from ddn.formats.logs.time_columns import DATES, DURATIONS, NUMBERS, is_an_age
from ddn.formats.logs.typed import cell_text
from ddn.inference.log import MOST_IN_A_GAP, Log
from ddn.units import DAY, StepLength

AsOf = str | float | date | timedelta
_EXAMPLES = {DATES: "a date such as 2027-01-31", DURATIONS: "a duration such as 36:00:00", NUMBERS: "a number"}


class Clock(NamedTuple):
    kind: str
    length: StepLength | None
    date_order: str | None
    is_shared: bool  # as a calendar is, and unlike each unit's own count of steps or cycles
    is_ambiguous: bool  # between day-first and month-first
    spacing: float  # between rows, if that is always the same; else 0


class Span(NamedTuple):
    """A unit's earliest and latest time."""

    clock: Clock
    first: float
    last: float
    last_seen: str  # as the log spells it
    rows: int  # up to that time


@dataclass(frozen=True, eq=False, repr=False)
class TimedLog(Log):
    """A log that was read from a sheet."""

    span: Span | None = None


def span_of(log: Log) -> Span | None:
    return log.span if isinstance(log, TimedLog) else None


def date_after(log: Log | None, steps: int = 0) -> str | None:
    """The date that is some steps past a log's end, if it has dates and its model a step length."""
    span = log and span_of(log)
    if not (log and span and span.clock.kind == DATES and span.clock.length and log.model.units.step_length):
        return None
    return None if np.isnan(span.last) else log.model.units.date_after(span.last, len(log) - span.rows + steps)


def spans_in(placing: Placing, lengths: Sequence[int]) -> Sequence[Span | None]:
    """By the column that placed the rows, unless that is no calendar and another column is."""
    histories = placing.histories
    if not len(histories.rows):
        return [None]
    time = placing.time
    is_shared = time is not None and (time.kind == DATES or not is_an_age(time.heading))
    has_one_row_each = (histories.previous < 0).all()
    dates = (each for each in placing.candidates if each.kind == DATES and each.is_sure)
    visits = (each for each in dates if each.names_the_time or has_one_row_each or each.changes(histories))
    if not is_shared and not placing.settings.time_column:
        time = next(visits, time)
    if time is None:
        return [None] * len(lengths)
    length = placing.length if time is placing.time else None
    moves = time.moves(histories)
    spacing = float(moves[0]) if len(moves) and len(time.ways) == 1 and (moves == moves[0]).all() else 0.0
    is_shared = is_shared or time.kind == DATES
    clock = Clock(time.kind, length, placing.settings.date_order, is_shared, len(time.ways) > 1, spacing)
    lasts = histories.lasts
    ends = (histories.least(time.times)[lasts].tolist(), time.times[lasts].tolist(), time.column.cells(lasts))
    return [Span(clock, *unit) for unit in zip(*ends, lengths, strict=True)]


def steps_unseen(logs: Sequence[Log], as_of: AsOf | None) -> tuple[str | None, dict[Log, int]]:
    """The time that a fleet is judged at, by default its latest, and the steps to it from each dated log's last row."""
    spans = {log: span for log in logs if (span := span_of(log)) and (span.clock.is_shared or as_of is not None)}
    if as_of is None and not spans:
        return None, {}
    if len({span.clock[:2] for span in spans.values()}) != 1 or (as_of is not None and not all(map(span_of, logs))):
        raise DDNError("to judge a fleet as of one time, every log needs a time column, read with one step length")
    if as_of is None and len(cells := {span.last_seen for span in spans.values()}) == 1:
        return cells.pop() or None, dict.fromkeys(spans, 0)
    for log, span in spans.items():
        if np.isnan(span.last):
            raise DDNError(
                f"{log.where(len(log) - 1)}: give this row its time, to show how long the unit has gone unseen"
            )
        if span.clock.is_ambiguous:
            raise DDNError(
                f"{span.last_seen} may be day-first or month-first; say which with --date-order (date_order)"
            )
    label, unseen = _unseen(list(spans.values()), as_of)
    return label, dict(zip(spans, unseen, strict=True))


def _unseen(spans: Sequence[Span], as_of: AsOf | None) -> tuple[str, list[int]]:
    firsts, lasts = np.array([(span.first, span.last) for span in spans]).T
    oldest = spans[lasts.argmin()]
    latest = spans[lasts.argmax()]
    label = latest.last_seen if as_of is None else cell_text(as_of).strip()
    now = latest.last if as_of is None else _time_of(label, latest)
    length = latest.clock.length
    if now < latest.last:
        raise DDNError(
            f"the log goes on to {latest.last_seen}, after {label}; give a later --as-of, or delete those rows"
        )
    if now == oldest.last:
        return label, [0] * len(spans)
    if length is None:
        example = (
            "1 (or, if it is each unit's own age, head the column `step`)" if latest.clock.kind == NUMBERS else "7d"
        )
        raise DDNError(
            f"a unit's rows stop at {oldest.last_seen}, and the fleet is judged as of {label}; so that the time in "
            f"between counts, give the --step-length (step_length), such as {example}"
        )
    unseen = length.steps(firsts, np.full(len(spans), now)) - length.steps(firsts, lasts)
    if unseen.max() > MOST_IN_A_GAP:
        raise TooLargeError(f"{label} is over {MOST_IN_A_GAP:,} steps after {oldest.last_seen}; check the step length")
    return label, unseen.astype(int).tolist()


def steps_before(log: Log, start: AsOf) -> int:
    """How many of a log's steps come before a time like its own; or, if it has no times, before a step's number."""
    text, span = cell_text(start).strip(), span_of(log)
    if span is None:
        if not text.isdecimal():
            raise DDNError(f"the log has no times, so start from a step's number, not {text[:80]!r}")
        return min(max(int(text) - 1, 0), log.steps)
    if np.isnan(span.last):
        raise DDNError(f"{log.where(len(log) - 1)}: to find {text[:80]} in the log, give this row its time")
    if span.clock.length is None and span.clock.spacing <= 0:
        raise DDNError(f"to find {text[:80]} in the log, give the --step-length (step_length)")
    length = span.clock.length or StepLength(span.clock.spacing, "")
    later = int(length.whole_steps(_time_in(text, span.clock, "--from (start)"), np.array(span.last))) + 1
    return min(max(span.rows - log.has_start - later, 0), log.steps)


def _time_of(text: str, latest: Span) -> float:
    time = _time_in(text, latest.clock, "--as-of (as_of)")
    is_that_day = latest.clock.kind == DATES and ":" not in text and time <= latest.last < time + DAY
    return latest.last if is_that_day else time  # a day includes its own rows


def _time_in(text: str, clock: Clock, option: str) -> float:
    time = clock_in(text) if clock.kind == DURATIONS else number_in(text)
    if clock.kind == DATES:
        ways = dates_in([text], clock.date_order, in_utc=not (clock.length and clock.length.is_calendar))
        time = next(iter(ways.values())).item() if len(ways) == 1 else None
    if time is None or not abs(time) < 1e100:
        raise DDNError(f"{option} is a time like the log's, so give {_EXAMPLES[clock.kind]}, not {text[:80]!r}")
    return time
