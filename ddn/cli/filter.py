"""ddn filter"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import ddn
from ddn.cli.inputs import json_option, logs_in, takes_model, unit_option
from ddn.cli.output import belief_columns, counted, note_absent, number, print_table, progress, say

if TYPE_CHECKING:
    from ddn.inference.filter import FilteredLog

_JSON_CELLS_AT_ONCE = 50_000


@click.command("filter", short_help="Show the belief after each row of a log.")
@takes_model
@click.argument("log")
@unit_option
@json_option
def filter_log(network: ddn.DynamicDecisionNetwork, log: str, unit: str | None, as_json: bool) -> None:
    """Show the exact belief about MODEL's state after each row of LOG.

    LOG is a CSV file with a column for each decision, sensor and observed variable. A row is one step: the
    decisions taken, then what was read after them.
    """
    with progress("filtering"):
        results = ddn.Filter(network).run_many(logs_in(network, log, unit))
    log_likelihood = sum(result.log_likelihood for result in results)
    if as_json:
        _print_json(results, log_likelihood)
        return
    for result in results:
        if result.log.unit is not None:
            say(f"Unit {result.log.unit}", bold=True)
        columns = {
            "step": list(map(str, _steps(result))),
            **{name: list(cells) for name, cells in result.log.labels.items()},
        }
        beliefs = belief_columns(result, [state.name for state in result.log.model.states])
        print_table([*columns, *beliefs], zip(*columns.values(), *beliefs.values(), strict=True), right=[0])
        say()
    note_absent(results[0].log)
    say(f"Log-likelihood of {counted(sum(map(len, results)), 'row')}: {number(log_likelihood)}", bold=True)


def _steps(result: FilteredLog) -> list[int | str]:
    return [*["start"] * result.log.has_start, *range(1, result.log.steps + 1)]


def _print_json(results: list[FilteredLog], log_likelihood: float) -> None:
    """Written a piece at a time, so that a long log's output is never all in memory."""
    summary = json.dumps({"log_likelihood": log_likelihood, "absent_columns": list(results[0].log.absent)})
    click.echo(summary[:-1] + ', "steps": [', nl=False)
    for number_of_piece, piece in enumerate(piece for result in results for piece in _pieces(result)):
        click.echo(", " * (number_of_piece > 0) + json.dumps(piece)[1:-1], nl=False)
    click.echo("]}")


def _pieces(result: FilteredLog) -> Iterator[list[dict[str, Any]]]:
    log, steps = result.log, _steps(result)
    states = {state.name: list(state.values) for state in log.model.states}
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
