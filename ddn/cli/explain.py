"""ddn explain and ddn tests"""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import ddn
from ddn.cli.inputs import check_output, chosen_policy, json_option, one_log, takes_model, unit_option
from ddn.cli.output import note_absent, print_json, print_table, progress, say
from ddn.errors import listed
from ddn.wording import counted

if TYPE_CHECKING:
    from ddn.analysis.explanation import Explanation
    from ddn.analysis.information import ValueOfTests

MOST_LINES = 8
LONGEST_HEADING = 36

horizon_option = click.option(
    "--horizon", type=click.IntRange(1), help="Be exact for this many decisions, and count nothing after."
)
plot_option = click.option("--plot", metavar="FILE", help="Draw the answer (.svg, .png or .pdf).")
_policy_option = click.option("--policy", metavar="NAME_OR_FILE", help="Follow a file from `ddn solve -o`, or a name.")


@click.command(short_help="Say why an action is advised.")
@takes_model
@click.argument("log", required=False)
@horizon_option
@_policy_option
@click.option("--variable", "variables", multiple=True, metavar="NAME", help="Move only this belief; may be repeated.")
@click.option("--episodes", type=click.IntRange(2), help="Simulate so many runs to split each value by utility.")
@plot_option
@unit_option
@json_option
def explain(
    network: ddn.DynamicDecisionNetwork, variables: tuple[str, ...], episodes: int | None, **common: Any
) -> None:
    """Say what to do next in MODEL after the history in LOG, why, and what would change the advice."""
    question = partial(ddn.explain, variables=variables or None, episodes=episodes)
    _answer(question, _print_explanation, _explanation_json, network, common)


def _explanation_json(explanation: Explanation) -> dict[str, Any]:
    plain = ("action", "value", "runner_up", "margin", "variables", "exact", "method", "episodes", "steps")
    return {key: getattr(explanation, key) for key in plain} | {
        key: [asdict(each) for each in getattr(explanation, key)] for key in ("actions", "plan", "thresholds")
    }


@click.command("tests", short_help="Say which test is worth its cost.")
@takes_model
@click.argument("log", required=False)
@horizon_option
@_policy_option
@click.option("--sensor", "sensors", multiple=True, metavar="NAME", help="Value only this sensor; may be repeated.")
@plot_option
@unit_option
@json_option
def value_tests(network: ddn.DynamicDecisionNetwork, sensors: tuple[str, ...], **common: Any) -> None:
    """Value each sensor and inspection of MODEL in the coming step, after the history in LOG."""
    _answer(partial(ddn.value_of_tests, sensors=sensors or None), _print_tests, _tests_json, network, common)


def _tests_json(tests: ValueOfTests) -> dict[str, Any]:
    return (
        {"readings": [asdict(each) | {"net": each.net, "verdict": each.verdict} for each in tests.readings]}
        | {"perfect": [asdict(each) for each in tests.perfect]}
        | {key: getattr(tests, key) for key in ("perfect_information", "omitted", "exact", "method")}
    )


def _answer(
    question: Callable[..., Any],
    in_words: Callable[[Any], None],
    as_json: Callable[[Any], dict[str, Any]],
    network: ddn.DynamicDecisionNetwork,
    common: dict[str, Any],
) -> None:
    check_output(common["plot"], common["log"], common["policy"])
    history = one_log(network, common["log"], common["unit"])
    with progress("planning"):
        belief = None if history is None else ddn.Filter(network).run(history).belief
        answer = question(network, belief, policy=chosen_policy(network, common["policy"], common["horizon"], None))
        if common["plot"]:
            ddn.draw_reasons(answer).save(common["plot"])
    if common["as_json"]:
        print_json(as_json(answer))
        return
    in_words(answer)
    if history is not None:
        note_absent(history)


def _print_explanation(explanation: Explanation) -> None:
    from ddn.analysis.wording import changes
    from ddn.wording import rounded

    describe = explanation.describe
    say(f"Do: {describe(explanation.action)}", bold=True)
    say(explanation.reason)
    if explanation.plan:
        say()
        say("Then:")
        _print_some([str(each) for each in explanation.plan], "less likely case")
    say()
    actions, errors = explanation.actions, [each.standard_errors or {} for each in explanation.actions]
    rows = [
        [name, *(_amount(each.parts[name], error.get(name)) for each, error in zip(actions, errors, strict=True))]
        for name in actions[0].parts
    ]
    headings = ["expected utility", *(describe(each.action) for each in actions)]
    if len(headings[1]) > LONGEST_HEADING:
        headings[1:] = ["(as advised)", *(changes(explanation.action, each.action) for each in actions[1:])]
    print_table(headings, [*rows, ["total", *(rounded(each.value) for each in actions)]], right=range(1, len(headings)))
    say()
    if explanation.thresholds:
        say("The advice changes if:")
        _print_some([f"{each}: {describe(each.action)}" for each in explanation.thresholds], "larger move")
    if steady := [name for name in explanation.variables if all(e.variable != name for e in explanation.thresholds)]:
        say(f"No belief about {listed(steady)} changes the advice on its own.")
    if others := len(explanation.model.hidden) - len(explanation.variables):
        say(f"{counted(others, 'other hidden variable')} not tried; name one with --variable.")
    if explanation.model.hidden:
        say()
    for line in textwrap.wrap(explanation.accuracy, 110):
        say(line)


def _print_tests(tests: ValueOfTests) -> None:
    from ddn.wording import rounded

    if worth := [each for each in tests.readings if each.verdict == "worth it"]:
        say(f"Worth it now: {listed(each.name for each in worth)}", bold=True)
    elif any(each.ordered_by for each in tests.readings):
        close = any(each.verdict == "too close to call" for each in tests.readings)
        say(f"No test is {'clearly ' * close}worth its cost now.", bold=True)
    else:
        say("There is no test to order.", bold=True)
    ordered = {each.sensor for each in tests.readings if each.ordered_by and each.action}
    if tests.readings:
        say()
        rows = [
            [
                each.name,
                "" if each.bits is None else f"{each.bits:.3f}",
                _amount(each.value),
                _amount(each.cost),
                _amount(each.net, each.standard_error),
                each.verdict,
                each.against or "",
            ]
            for each in tests.readings
            if each.ordered_by or each.sensor not in ordered  # an inspection's value is already net of the routine one
        ]
        print_table(["next reading", "bits", "value", "cost", "net", "verdict", "against"], rows, right=range(1, 5))
    if any((each.cost or 0) < 0 for each in tests.readings):
        say("A cost below 0 means that the action would be the better one even with its reading ignored.")
    orders = Counter(each.ordered_by for each in tests.readings if each.ordered_by and each.action)
    if shared := [order for order, readings in orders.items() if readings > 1]:
        say(f"{listed(shared)} brings several readings, so each one's cost is net of what the others add.")
    if tests.omitted:
        say(f"{counted(len(tests.omitted), 'other sensor')} not valued; name one with --sensor.")
    whole, *single = tests.perfect
    say()
    say(f"Knowing the whole state now would add {_amount(whole.value, whole.standard_error)}.")
    if single[1:]:
        single.sort(key=lambda each: -each.value)
        _print_some([f"{each.variable} alone: {rounded(each.value)}" for each in single], "variable")
    say()
    say(tests.accuracy)


def _amount(value: float | None, error: float | None = None) -> str:
    from ddn.wording import rounded

    return "" if value is None else rounded(value) + (f" ± {rounded(error, 2)}" if error and error > 1e-9 else "")


def _print_some(lines: list[str], noun: str) -> None:
    for line in lines[:MOST_LINES]:
        say(f"  {line}")
    if lines[MOST_LINES:]:
        say(f"  and {counted(len(lines) - MOST_LINES, noun)}, which --json lists")
