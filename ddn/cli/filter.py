"""ddn filter"""

from __future__ import annotations

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import click

import ddn
from ddn.cli.inputs import json_option, logs_in, takes_model, unit_option
from ddn.cli.output import belief_columns, counted, note_absent, number, print_belief, print_table, progress, say
from ddn.errors import DDNError, unknown

if TYPE_CHECKING:
    from ddn.inference.filter import FilteredLog

_JSON_CELLS_AT_ONCE = 50_000
_MOST_COLUMNS = 8


@click.command("filter", short_help="Show the belief after each row of a log.")
@takes_model
@click.argument("log")
@unit_option
@click.option(
    "--method",
    type=click.Choice(["auto", "exact", "clusters", "particles"]),
    help="By default, exact whenever that is affordable. `clusters` is Boyen-Koller.",
)
@click.option("--particles", type=int, metavar="N", help="Use the particle filter, with this many.")
@click.option("--seed", type=int, default=0, show_default=True, help="The particle filter's seed.")
@click.option("--show", multiple=True, metavar="NAME", help="Show only these variables; * matches anything.")
@click.option("--workers", type=int, default=1, show_default=True, help="Processes to use; -1 is one on each core.")
@click.option("--scheduler", metavar="ADDRESS", help="Filter the units on this Dask cluster.")
@json_option
def filter_log(
    network: ddn.DynamicDecisionNetwork,
    log: str,
    unit: str | None,
    method: str | None,
    particles: int | None,
    seed: int,
    show: tuple[str, ...],
    workers: int,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Show the belief about MODEL's state after each row of LOG.

    LOG is a CSV file with a column for each decision, sensor and observed variable. A row is one step: the
    decisions taken, then what was read after them.
    """
    method = method or ("auto" if particles is None else "particles")
    tracker = ddn.Filter(network, method, particles=particles, seed=seed)
    names = _matching([state.name for state in tracker.model.states], show)
    with progress("filtering"):
        results = tracker.run_many(logs_in(network, log, unit), workers=workers, scheduler=scheduler)
    log_likelihood, exact = sum(each.log_likelihood for each in results), all(each.exact for each in results)
    method = tracker.method
    if tracker.exact and not exact:
        method += ", except where a blank observed variable joined them"
    if as_json:
        _print_json(results, names, {"log_likelihood": log_likelihood, "method": method, "exact": exact})
        return
    is_wide = len(names) > _MOST_COLUMNS and not show
    for result in results:
        if result.log.unit is not None:
            say(f"Unit {result.log.unit}", bold=True)
        if is_wide:
            _print_rows(result, [], {"largest changes": _changes(result)})
            say("After the last row", bold=True)
            print_belief(result.belief)
            say()
        else:
            _print_rows(result, names, belief_columns(result, names))
    if is_wide:
        say(f"To follow some variables row by row, add --show, as in --show {names[-1]}")
    note_absent(results[0].log)
    say(f"Filter: {method}. The beliefs are {'exact' if exact else 'approximate'}.")
    say(f"Log-likelihood of {counted(sum(map(len, results)), 'row')}: {number(log_likelihood)}", bold=True)


def _matching(names: list[str], patterns: tuple[str, ...]) -> list[str]:
    found: set[str] = set()
    for pattern in patterns:
        matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise DDNError(f"--show: {unknown('state variable', pattern, names)}")
        found.update(matches)
    return [name for name in names if name in found or not patterns]


def _print_rows(result: FilteredLog, names: list[str], beliefs: dict[str, list[str]]) -> None:
    """Labels such as a simulation's `true.<variable>` are shown only beside their variables."""
    unshown = set(result.belief) - set(names)
    labels = {label: cells for label, cells in result.log.labels.items() if label.partition(".")[2] not in unshown}
    columns = {"step": list(map(str, _steps(result))), **labels}
    print_table([*columns, *beliefs], zip(*columns.values(), *beliefs.values(), strict=True), right=[0])
    say()


def _changes(result: FilteredLog) -> list[str]:
    return [
        ", ".join(f"{name}={value} {before:.2f} to {after:.2f}" for name, value, before, after in changes)
        for changes in result.largest_changes(2)
    ]


def _steps(result: FilteredLog) -> list[int | str]:
    return [*["start"] * result.log.has_start, *range(1, result.log.steps + 1)]


def _print_json(results: list[FilteredLog], names: list[str], facts: dict[str, Any]) -> None:
    """Written a piece at a time, so that a long log's output is never all in memory."""
    summary = json.dumps({**facts, "absent_columns": list(results[0].log.absent)})
    click.echo(summary[:-1] + ', "steps": [', nl=False)
    for number_of_piece, piece in enumerate(piece for result in results for piece in _pieces(result, names)):
        click.echo(", " * (number_of_piece > 0) + json.dumps(piece)[1:-1], nl=False)
    click.echo("]}")


def _pieces(result: FilteredLog, names: list[str]) -> Iterator[list[dict[str, Any]]]:
    log, steps = result.log, _steps(result)
    states = {name: list(result.belief[name]) for name in names}
    size = 1 + _JSON_CELLS_AT_ONCE // sum(map(len, states.values()))
    unit = {} if log.unit is None else {"unit": log.unit}
    for first in range(0, len(log), size):
        rows = slice(first, first + size)
        chances = {name: result.marginal(name, rows).tolist() for name in states}
        yield [
            {
                **unit,
                "step": step,
                "belief": {name: dict(zip(values, chances[name][row], strict=True)) for name, values in states.items()},
                "labels": {name: cells[first + row] for name, cells in log.labels.items()},
            }
            for row, step in enumerate(steps[rows])
        ]
