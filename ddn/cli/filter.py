"""ddn filter"""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

import ddn
from ddn.cli import inputs, output
from ddn.cli.output import number, progress, say
from ddn.errors import DDNError, located
from ddn.wording import counted, exactness, printable, probability

if TYPE_CHECKING:
    from ddn.inference.filter import FilteredLog
    from ddn.model.factored import Model

# A long log is printed in pieces of a few megabytes.
_JSON_CELLS_AT_ONCE = 50_000
_ROWS_A_TABLE = 20_000
_MOST_COLUMNS = 8  # of beliefs, that fit across a screen


@click.command("filter", short_help="Show the belief after each row of a log.")
@inputs.takes_model
@click.argument("log")
@inputs.unit_option
@click.option("--smooth", is_flag=True, help="Give each row's smoothed belief, which uses the later rows too.")
@click.option(
    "--method",
    type=click.Choice(["auto", "quick", "rough", "exact", "clusters", "particles", "sets"]),
    help="By default, exact whenever that is affordable. `clusters` is Boyen-Koller; `sets` lists what is possible.",
)
@click.option("--particles", type=int, metavar="N", help="Use the particle filter, with this many.")
@inputs.seed_option(help="The particle filter's seed.")
@click.option("--show", multiple=True, metavar="NAME", help="Show only these variables; * matches anything.")
@inputs.worker_options
@inputs.json_option
def filter_log(
    network: inputs.Network, log: str, unit: str | None, show: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Show the belief about MODEL's state after each row of LOG.

    LOG is a CSV, xlsx or JSON lines file with a column for each decision, sensor and observed variable. A row is one
    step: the decisions taken, then what was read after them, unless --order says otherwise.
    """
    method, particles, seed = (options.pop(name) for name in ("method", "particles", "seed"))
    names = _matching(network.compile(), show)
    is_wide = len(names) > _MOST_COLUMNS and not show
    if method == "sets":
        from ddn.cli.filter_sets import print_sets

        if options["smooth"] or particles is not None or options["scheduler"] or options["workers"] != 1:
            raise DDNError("--method sets goes without --smooth, --particles, --workers and --scheduler")
        print_sets(network, inputs.logs_in(network, log, unit), names, is_wide, as_json)
        return
    method = method or ("auto" if particles is None else "particles")
    tracker = ddn.Filter(network, method, particles=particles, seed=seed)
    logs = inputs.logs_in(network, log, unit)
    smooth = options["smooth"]
    with progress("smoothing" if smooth else "filtering") as report:
        results = tracker.run_many(logs, progress=report, **options)
    log_likelihood = sum(each.log_likelihood for each in results)
    exact = all(each.exact for each in results)
    method = tracker.method
    if tracker.exact and not exact:
        method += ", except where a blank observed variable joined them"
    facts = {"log_likelihood": log_likelihood, "method": method, "exact": exact, "smoothed": smooth}
    pieces = (piece for result in results for piece in _pieces(result, names))
    rows = sum(map(len, results))
    if as_json:
        output.print_with_progress(output.stream_json(facts | output.absent_columns(logs[0]), pieces), rows)
        return
    output.print_with_progress(_print_changes(results) if is_wide else _print_beliefs(results, names), rows)
    if is_wide:
        say(f"To follow some variables row by row, add --show, as in --show {names[-1]}")
    output.note_absent(results[0].log)
    say(f"Filter: {method}. The {'smoothed beliefs' if smooth else 'beliefs'} are {exactness(exact)}.")
    say(f"Log-likelihood of {counted(rows, 'row')}: {number(log_likelihood)}", bold=True)


def _matching(model: Model, patterns: tuple[str, ...]) -> list[str]:
    from ddn.analysis.conditions import states_matching

    with located("--show"):
        found = {state.name for pattern in patterns for state in states_matching(model, pattern)}
    return [state.name for state in model.stated_states if state.name in found or not patterns]


def _print_beliefs(results: list[FilteredLog], names: list[str]) -> Iterator[int]:
    """Yields the number of rows each time. Short logs are spelled out together, which is much quicker."""
    from ddn.cli.belief_columns import belief_columns

    for pieces in _batches(results):
        beliefs = belief_columns(pieces, names)
        tables = []
        first = 0
        for result, rows in pieces:
            stop = first + len(result.steps[rows])
            own = {heading: cells[first:stop] for heading, cells in beliefs.items()}
            tables.append(_table(result, rows, names, own))
            first = stop
        click.echo("\n".join(tables))
        yield first


def _print_changes(results: list[FilteredLog]) -> Iterator[int]:
    for result in results:
        changes = _changes(result)
        for rows in _slices(result):
            cells = list(islice(changes, _ROWS_A_TABLE))
            click.echo(_table(result, rows, [], {"largest changes": cells}))
            yield len(cells)
        say("After the last row", bold=True)
        output.print_belief(result.belief)
        say()


def _slices(result: FilteredLog) -> list[slice]:
    """A long log takes several tables, so that it is never all in memory."""
    return [slice(first, first + _ROWS_A_TABLE) for first in range(0, max(len(result), 1), _ROWS_A_TABLE)]


def _batches(results: list[FilteredLog]) -> Iterator[list[tuple[FilteredLog, slice]]]:
    batch = []
    size = 0
    for result in results:
        for rows in _slices(result):
            batch.append((result, rows))
            size += len(result.steps[rows])
            if size >= _ROWS_A_TABLE:
                yield batch
                batch = []
                size = 0
    if batch:
        yield batch


def _table(result: FilteredLog, rows: slice, names: list[str], beliefs: dict[str, list[str]]) -> str:
    log = result.log
    title = "" if log.unit is None or rows.start else click.style(printable(f"Unit {log.unit}"), bold=True) + "\n"
    steps = [str(step or "start") for step in result.steps[rows]]
    columns = {"step": steps} | {label: cells[rows] for label, cells in output.shown_labels(log, names).items()}
    return title + output.table_text([*columns.items(), *beliefs.items()], right=[0]) + "\n"


def _changes(result: FilteredLog) -> Iterator[str]:
    for changes in result.largest_changes(2):
        yield ", ".join(
            f"{name}={value} {probability(before, 2)} to {probability(after, 2)}"
            for name, value, before, after in changes
        )


def _pieces(result: FilteredLog, names: list[str]) -> Iterator[list[str]]:
    """Each row as JSON. Filling in one form is several times quicker than encoding dicts."""
    log = result.log
    states = [result.batch.variable(name) for name in names]
    belief = _form({state.name: _form(dict.fromkeys(state.values, "%r")) for state in states})
    unit = {} if log.unit is None else {"unit": _quoted(log.unit)}
    form = _form(unit | {"step": "%s", "belief": belief, "labels": _form(dict.fromkeys(log.labels, "%s"))})
    size = 1 + _JSON_CELLS_AT_ONCE // sum(state.size for state in states)
    for first in range(0, len(log), size):
        rows = slice(first, first + size)
        steps = (step or '"start"' for step in result.steps[rows])
        chances = (column for name in names for column in result.marginal(name, rows).T.tolist())
        labels = (map(json.dumps, cells[rows]) for cells in log.labels.values())
        yield [form % row for row in zip(steps, *chances, *labels, strict=True)]


def _form(fields: dict[str, str]) -> str:
    return "{" + ", ".join(f"{_quoted(key)}: {field}" for key, field in fields.items()) + "}"


@lru_cache(maxsize=1024)
def _quoted(text: str) -> str:
    return json.dumps(text).replace("%", "%%")
