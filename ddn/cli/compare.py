"""ddn compare"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import ddn
from ddn.cli import inputs
from ddn.cli.output import (
    absent_columns,
    attributes,
    note_absent,
    print_columns,
    print_json,
    print_table,
    progress,
    say,
)
from ddn.cli.output_files import OutputFile
from ddn.cli.own_policies import own_policies
from ddn.errors import DDNError
from ddn.formats.outputs import RULES

if TYPE_CHECKING:
    from ddn.analysis.savings.comparison import Comparison
    from ddn.model.factored import Model


@click.command(short_help="Say what the planner saves against the usual rules.")
@inputs.takes_model
@inputs.takes_limits
@click.option(
    "--with",
    "own",
    multiple=True,
    metavar="FILE.py:NAME|FILE",
    help="Add your own policy: a .yaml file of rules, a file from `ddn solve -o`, or NAME in a Python file, "
    "which is run. Repeatable.",
)
@click.option(
    "--policies",
    metavar="NAME,NAME",
    help="Names, or files as for --with. Savings are the first one's.  "
    "[default: planner, run_to_failure, calendar, threshold, inspection, myopic, qmdp, default]",
)
@inputs.repeatable_option(
    "--failure",
    metavar="VARIABLE=VALUE",
    help="The event to count.  [default: the model's `failures`, or else its costliest plain one]",
)
@click.option("--save-rules", type=OutputFile(RULES), help="Write the best of the rules as a .yaml file to edit.")
@click.option("--steps", type=inputs.Steps(1), help="[default: the horizon, or 99% of the discounted future]")
@inputs.episodes_option(help="For each policy.  [default: up to 4000, by the model's size]")
@inputs.seed_option()
@inputs.plot_option()
@inputs.worker_options
@inputs.takes_log()
@inputs.json_option
def compare(
    network: inputs.Network,
    history: ddn.Log | None,
    own: tuple[str, ...],
    policies: str | None,
    save_rules: str | None,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Simulate policies on MODEL with common random numbers, from the start or from the end of LOG."""
    from ddn.analysis.savings.comparing import STANDARD

    extra = own_policies(network, own, history)
    names = STANDARD if policies is None else _entrants(network, inputs.names_in(policies), history)
    with progress("comparing") as show:
        belief = inputs.belief_after(network, history)
        result = ddn.compare(network, belief, policies=names, extra=extra, progress=show, **options)
        if save_rules:
            ddn.save_rules(_best_rules(result), save_rules)
        if plot:
            ddn.draw_comparison(result).save(plot)
    if as_json:
        settings = ("failure", "steps", "episodes", "seed", "criterion", "discount", "uncovered", "left_out")
        scores = [each.figures() for each in (result.reference, *result.rivals)]
        facts = {"reference": result.reference.name, "policies": scores} | attributes(result, *settings)
        print_json(facts | absent_columns(history))
        return
    say(*result.summary(), bold=True)
    say()
    _print_scores(result)
    say()
    _print_notes(result, network.compile())
    note_absent(history)


def _entrants(network: inputs.Network, names: list[str], history: ddn.Log | None) -> dict[str, Any]:
    """A name with a dot in it is a file's."""
    entrants: dict[str, Any] = {}
    for name in names:
        added = own_policies(network, [name], history) if "." in name else {name: name}
        if twice := added.keys() & entrants.keys():
            raise DDNError(f"two policies are called {twice.pop()}; give each a name of its own")
        entrants |= added
    return entrants


def _best_rules(result: Comparison) -> Any:
    from ddn.analysis.savings.rivals import RULES as TUNED

    tuned = [result[name] for name in TUNED if name in result.scores]
    if not tuned:
        reason = next((result.left_out[name] for name in TUNED if name in result.left_out), "--policies names none")
        raise DDNError(f"there are no tuned rules to save: {reason}")
    return max(tuned, key=lambda score: (not score.breaks_limits, score.mean_return)).policy


def _print_scores(result: Comparison) -> None:
    scores = [result.reference, *result.rivals]
    amount = result.amount
    columns = {
        "policy": [each.name for each in scores],
        result.heading("return"): [amount(each.mean_return) for each in scores],
        "saving": ["", *(amount(each.saving) for each in scores[1:])],
        "95% interval": ["", *(f"{amount(each.saving_low)} to {amount(each.saving_high)}" for each in scores[1:])],
        "worst 5%": [amount(each.tail_mean) for each in scores],
    }
    columns |= result.rate_columns() | result.limit_columns()
    if result.failure:
        columns["failures"] = [f"{each.failures:,.2f}" for each in scores]
    print_columns(columns.items(), right=range(1, len(columns)))
    if len(utilities := result.reference.by_utility) > 1:
        say()
        rows = [[name, *(amount(each.by_utility[name]) for each in scores)] for name in utilities]
        print_table(["return from", *columns["policy"]], rows, right=range(1, len(scores) + 1))


def _print_notes(result: Comparison, model: Model) -> None:
    width = max(map(len, [*result.scores, *result.left_out]))
    for score in (result.reference, *result.rivals):
        say(f"{score.name:{width}}  {score.description}")
    for name, reason in result.left_out.items():
        say(f"{name:{width}}  left out: {reason}")
    say()
    say(result.basis())
    if "available" in result.rate_columns() and model.long_run and model.long_run.counts_any_failure:
        say("Available means that no part at all has failed; where one can stand by, state the model's `downtime`.")
    if result.failure:
        say(f"Failures are the times in an episode that {result.failure} sets in; --failure names another event.")
