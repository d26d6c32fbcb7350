"""ddn filter --method sets"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

import ddn
from ddn.cli.output import absent_columns, note_absent, print_table, progress, say

if TYPE_CHECKING:
    from ddn.inference.sets.filter import SetLog
    from ddn.network.blueprint import Blueprint

_MOST_COLUMNS = 8


def print_sets(network: Blueprint, logs: list[ddn.Log], shown: list[str] | None, as_json: bool) -> None:
    """With no `shown` variables, a wide model's are listed only after the last row."""
    tracker = ddn.SetFilter(network)
    with progress("filtering"):
        results = [tracker.run(log) for log in logs]
    names = shown or [state.name for state in tracker.model.states]
    if as_json:
        _print_json(results, names)
        return
    for result in results:
        _print_table(result, names if shown or len(names) <= _MOST_COLUMNS else [])
    note_absent(logs[0])
    say("Filter: sets. These are the states that are possible, however unlikely.")


def _print_table(result: SetLog, names: list[str]) -> None:
    from ddn.inference.sets.belief import any_of
    from ddn.model.variables import amount

    log, unshown = result.log, set(result.belief) - set(names)
    if log.unit is not None:
        say(f"Unit {log.unit}", bold=True)
    labels = {label: cells for label, cells in log.labels.items() if label.partition(".")[2] not in unshown}
    rows = (
        [str(_step(log, row)), *(cells[row] for cells in labels.values()), amount(result.sizes[row])]
        + [any_of(possible[name]) for name in names]
        for row, possible in enumerate(result)
    )
    print_table(["step", *labels, "states", *names], rows, right=[0, len(labels) + 1])
    say()
    if not names:
        say("After the last row", bold=True)
        print_table(["variable", "may be"], ((name, any_of(values)) for name, values in result.belief.items()))
        say()


def _print_json(results: list[SetLog], names: list[str]) -> None:
    """A row at a time, so that a long log is never all in memory."""
    summary, comma = json.dumps({"method": "sets", "exact": True} | absent_columns(results[0].log)), ""
    click.echo(summary[:-1] + ', "steps": [', nl=False)
    for result in results:
        unit = {} if result.log.unit is None else {"unit": result.log.unit}
        for row, (size, possible) in enumerate(zip(result.sizes, result, strict=True)):
            step = {
                **unit,
                "step": _step(result.log, row),
                "size": size if size <= 2**53 else None,  # most readers of JSON hold no larger whole number
                "possible": {name: possible[name] for name in names},
                "labels": {name: cells[row] for name, cells in result.log.labels.items()},
            }
            click.echo(comma + json.dumps(step), nl=False)
            comma = ", "
    click.echo("]}")


def _step(log: ddn.Log, row: int) -> int | str:
    return row + 1 - log.has_start or "start"
