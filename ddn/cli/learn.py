"""ddn learn"""

from __future__ import annotations

import math
from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

import ddn
from ddn.cli import inputs
from ddn.cli.output import (
    absent_columns,
    attributes,
    note_absent,
    note_rest,
    print_json,
    print_some,
    print_summary,
    print_table,
    progress,
    say,
)
from ddn.cli.output_files import OutputFile
from ddn.errors import DDNError
from ddn.formats.outputs import MODEL_FILE, model_output
from ddn.wording import significant

if TYPE_CHECKING:
    from ddn.learning.fit import Fit

MOST_LINES = 40  # of the table: about a screen
_MOST_NUMBERS = 6  # in a line of it


def fitting_options(command: inputs.Command) -> inputs.Command:
    """Adds the LOG... argument and the options of `ddn.learn`."""
    return inputs.with_options(
        command,
        click.argument("logs", nargs=-1, required=True, metavar="LOG..."),
        click.option(
            "--fix",
            "fixed",
            multiple=True,
            metavar="NAME",
            help="Leave alone a variable, a table such as bearing.next, a component or a parameter. Repeatable.",
        ),
        click.option("--prior", default=1.0, show_default=True, help="The cases that each stated rule is worth."),
        click.option("--restarts", type=click.IntRange(0), help="Fit again from perturbed numbers, and keep the best."),
        click.option("--iterations", type=click.IntRange(0), default=1000, show_default=True, help="Stop after these."),
        click.option("--tolerance", default=1e-4, show_default=True, help="Stop this near to a peak."),
        inputs.seed_option(),
        inputs.log_options,
    )


def logs_of(network: inputs.Network, names: tuple[str, ...]) -> list[ddn.Log]:
    if len(set(names)) < len(names):
        raise DDNError("a log is named twice, so its rows would count double; name each once")
    return [log for name in names for log in inputs.logs_in(network, name, None)]


@click.command(short_help="Fit a model's numbers to logs.")
@inputs.takes_model
@fitting_options
@inputs.output_option(type=OutputFile(MODEL_FILE), help="Write the fitted model here.")
@click.option("--held-out", metavar="SHARE_OR_LOG", help="Score on another log, or first on this share of the units.")
@inputs.json_option
def learn(network: inputs.Network, logs: tuple[str, ...], output: str | None, as_json: bool, **options: Any) -> None:
    """Fit the probabilities and numeric sensors of MODEL to the units in each LOG, starting from its own numbers.

    Zeros stay zero, and what is written once (a rule, a component, a parameter) is learned once.
    """
    if output:
        model_output(network.compile()).check(output)
    units = logs_of(network, logs)
    if (held_out := options["held_out"]) is not None:
        is_share = held_out.replace(".", "", 1).isdecimal()
        options["held_out"] = float(held_out) if is_share else logs_of(network, (held_out,))
    with progress("learning") as show:
        fit = ddn.learn(network, units, progress=show, **options)
    if output:
        fit.save(output, like=click.get_current_context().params["model"])
    if as_json:
        print_json(fit_as_json(fit) | {"numbers": fit.records(), "output": output} | absent_columns(units[0]))
        return
    print_summary(fit.summary())
    say()
    _print_numbers(fit.records())
    if fit.thin:
        say()
        say("The logs say little about:")
        print_some([f"{name}: {why}" for name, why in fit.thin.items()], "other")
    say()
    note_absent(units[0])
    say(f"Wrote {output}." if output else "Nothing was written; -o FILE saves the fitted model.")


def fit_as_json(fit: Fit) -> dict[str, Any]:
    names = ("log_likelihood", "start_log_likelihood", "iterations", "converged", "history", "climbs", "thin")
    held_out = fit.held_out and {key: None if each == -math.inf else each for key, each in asdict(fit.held_out).items()}
    return attributes(fit, *names) | {"held_out": held_out}


def _print_numbers(records: list[dict[str, Any]]) -> None:
    groups = [list(group) for _, group in groupby(records, lambda each: (each["table"], each["case"]))]
    rows = []
    for group in groups[:MOST_LINES]:
        first = group[0]
        numbers = [f"{each['number']} {significant(each['fitted'], 3)}".strip() for each in group[:_MOST_NUMBERS]]
        if len(group) > _MOST_NUMBERS:
            numbers.append("...")
        cases = "" if first["cases"] is None else f"{first['cases']:,.0f}"
        rows.append([first["table"], first["case"], cases, ", ".join(numbers)])
    print_table(["table", "where", "cases", "fitted"], rows, right=[2])
    note_rest(len(groups) - MOST_LINES)
