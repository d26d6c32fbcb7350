"""Tables, numbers, progress and JSON, as commands print them."""

from __future__ import annotations

import json
import math
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from itertools import accumulate, repeat
from typing import TYPE_CHECKING, Any

import click

import ddn
from ddn.errors import ModelWarning, listed
from ddn.wording import counted, printable, rounded, significant

if TYPE_CHECKING:
    from ddn.model.factored import Model

_MOST_LINES = 8  # of a list in a summary; --json has them all
_WILD = 1e-12  # the chance of a reading as extreme, in the state that suits it best
_COMPILING = "Compiling, which takes some seconds. Later runs on this machine skip it."


def say(*lines: str, bold: bool = False) -> None:
    """With no lines, a blank one."""
    click.secho("\n".join(map(printable, lines)), bold=bold or None)


def print_summary(lines: Sequence[str]) -> None:
    """The first line is the headline."""
    for place, line in enumerate(lines):
        say(line, bold=not place)


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "unknown"
    return significant(value, 6)


def with_error(value: float | None, error: float | None = None) -> str:
    return "" if value is None else rounded(value) + (f" ± {rounded(error, 2)}" if error and error > 1e-9 else "")


def print_some(lines: list[str], noun: str) -> None:
    for line in lines[:_MOST_LINES]:
        say(f"  {line}")
    note_rest(len(lines) - _MOST_LINES, noun, indent="  ")


def note_rest(count: int, noun: str = "other", indent: str = "") -> None:
    if count > 0:
        say(f"{indent}and {counted(count, noun)}, which --json lists")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], right: Iterable[int] = ()) -> None:
    print_columns([(heading, cells) for heading, *cells in zip(headings, *rows, strict=True)], right)


def print_columns(columns: Collection[tuple[str, Sequence[str]]], right: Iterable[int] = ()) -> None:
    click.echo(table_text(columns, right))


def table_text(columns: Collection[tuple[str, Sequence[str]]], right: Iterable[int] = ()) -> str:
    """Each heading over its cells. It never wraps or cuts one, and stays quick on long logs. `right` lists the
    right-aligned columns."""
    aligned = {column % len(columns) for column in right}
    padded = (_padded([heading, *cells], column in aligned) for column, (heading, cells) in enumerate(columns))
    rule, heading, *lines = map(str.rstrip, map("  ".join, zip(*padded, strict=True)))
    return "\n".join([click.style(heading, bold=True), rule, *lines])


def _padded(cells: Sequence[str], right: bool) -> list[str]:
    """A rule, and then the cells, all of one width."""
    pad = str.rjust if right else str.ljust
    whole = "".join(cells)
    if whole.isascii() and whole.isprintable():
        width = max(map(len, cells))
        return ["-" * width, *map(pad, cells, repeat(width))]
    from rich.cells import cell_len

    cells = list(map(printable, cells))
    width = max(map(cell_len, cells))
    return ["-" * width, *(pad(cell, width + len(cell) - cell_len(cell)) for cell in cells)]


def print_belief(belief: Mapping[str, Mapping[str, float]]) -> None:
    from ddn.inference.belief import likeliest

    width = max(map(len, belief))
    for name, chances in belief.items():
        say(f"  {name:{width}}  {likeliest(chances)}")


def note_values(model: Model) -> None:
    if model.value_note:
        say(model.value_note)


def absent_columns(log: ddn.Log | None) -> dict[str, list[str]]:
    """What `note_absent` says, for JSON."""
    return {"absent_columns": [] if log is None else list(log.absent)}


def _note_wild_readings(log: ddn.Log) -> None:
    for name, numbers in log.numbers.items():
        density = log.model.densities[name]
        shares = density.log_densities(numbers).max(axis=1) - density.log_peaks(numbers)
        for row in (shares < math.log(_WILD)).nonzero()[0][::-1][:_MOST_LINES].tolist():
            if density.p_values(numbers[row]).max() < _WILD:
                read = ", ".join(f"{each:g}" for each in numbers[row])
                say(f"Check {log.where(row)}: {name}={read} is far from what any state would give.")


def note_absent(log: ddn.Log | None) -> None:
    """Name the columns that a log lacks, like copies together, and any reading that no state explains."""
    if log is None:
        return
    from ddn.model.attributes import as_text

    model = log.model
    _note_wild_readings(log)
    alike: dict[tuple[str, str], list[str]] = {}
    usual = {**model.defaults, **{name: as_text(value) for name, value in model.attribute_values.items()}}
    for name in (each for each in log.absent if each in usual or not model.static):  # findings are optional
        outcome = f"taken as {usual[name]}" if name in usual else "not read"
        is_to_come = log.steps == 1 and 0 < log.open_stage <= model.stages.of(name)
        if not is_to_come and model.defaults.get(name, "") is not None:
            alike.setdefault((model.generic(name), outcome), []).append(name)
    parts = [
        f"{f'{generic} of {len(names):,} copies' if names[1:] else names[0]} ({outcome})"
        for (generic, outcome), names in alike.items()
    ]
    if parts:
        say(f"The log has no column for: {listed(parts, _MOST_LINES)}" + ("" if len(parts) > _MOST_LINES else "."))


@contextmanager
def noting_changes() -> Iterator[None]:
    """Print each `ModelWarning` as a note on stderr: once, however often the model is compiled, and only a few."""
    noted: set[str] = set()
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if category is not ModelWarning:
            show_other(message, category, *place)
        elif str(message) not in noted and len(noted) <= _MOST_LINES:
            noted.add(str(message))
            note = message if len(noted) <= _MOST_LINES else "other tables are rescaled too"
            click.echo(printable(f"Note: {note}."), err=True)

    with warnings.catch_warnings(action="always", category=ModelWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def print_json(content: Mapping[str, Any]) -> None:
    """JSON has no infinity, so a bound that is not known is null."""
    finite = {key: None if isinstance(value, float) and math.isinf(value) else value for key, value in content.items()}
    click.echo(json.dumps(finite, allow_nan=False, default=_as_json))


def _as_json(value: Any) -> Any:
    """Of a dataclass or an array."""
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value.tolist()


def figures_of(result: Any) -> dict[str, Any]:
    """A dataclass for JSON, whose numbers stay plain."""
    return {key: each for key, each in asdict(result).items() if key != "units"}


def attributes(result: object, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names}


def json_count(count: int) -> int | None:
    """Most readers of JSON hold whole numbers only up to 2^53."""
    return count if count <= 2**53 else None


def stream_json(facts: Mapping[str, Any], pieces: Iterable[list[str]]) -> Iterator[int]:
    """Prints the facts, and under `steps` rows that are already JSON, a piece at a time, so that a long log is never
    all in memory. Yields the number of rows in each piece."""
    click.echo(json.dumps(facts).removesuffix("}") + ', "steps": [', nl=False)
    separator = ""
    for piece in pieces:
        click.echo(separator + ", ".join(piece), nl=False)
        separator = ", "
        yield len(piece)
    click.echo("]}")


def print_with_progress(printing: Iterable[int], rows: int) -> None:
    """Run a generator that prints rows, and yields how many. On a terminal, a bar would garble them."""
    with progress("writing", shown=not sys.stdout.isatty()) as show:
        for done in accumulate(printing):
            show(done / max(rows, 1))


def shown_labels(log: ddn.Log, shown: Sequence[str]) -> dict[str, Sequence[str]]:
    """Labels such as a simulation's `true.<variable>` are shown only beside their variables."""
    unshown = {state.name for state in log.model.states} - set(shown)
    return {label: cells for label, cells in log.labels.items() if label.partition(".")[2] not in unshown}


@contextmanager
def progress(description: str, *, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `show(fraction=None, text=None)`, which draws on stderr, and only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda fraction=None, text=None: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    from ddn.jit import on_compiling

    columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)

        def show(fraction: float | None = None, text: str | None = None) -> None:
            bar.update(task, total=None if fraction is None else 1, completed=fraction, description=text)

        with on_compiling(lambda: bar.console.print(_COMPILING, highlight=False)):
            yield show
