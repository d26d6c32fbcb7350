"""ddn decide"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

import ddn
from ddn.cli import inputs, output
from ddn.cli.output import number, print_belief, print_some, print_table, progress, say
from ddn.cli.output_files import OutputFile
from ddn.cli.strategy import print_strategy
from ddn.errors import listed
from ddn.formats.outputs import DIAGRAM
from ddn.wording import counted, rounded, three_digits

if TYPE_CHECKING:
    from ddn.model.factored import Model
    from ddn.planning.advice import Alternative, Contingency

# The whole answer should fit on one screen.
MOST_IN_TABLE = 12
MOST_DECISIONS_AS_COLUMNS = 4
MOST_BELIEF_LINES = 16
MOST_IN_JSON = 200  # a factored model has more joint actions than anyone reads


@click.command(short_help="Say what to do next.")
@inputs.takes_model
@inputs.takes_limits
@inputs.horizon_option()
@inputs.policy_option()
@inputs.time_option()
@click.option("--tree", type=OutputFile(DIAGRAM), help="Draw the lookahead tree (.svg, .png, .pdf or .dot).")
@click.option("--strategy", is_flag=True, help="Give the whole tree of decisions, and with --tree draw it.")
@inputs.takes_log()
@inputs.json_option
@inputs.takes_policy
def decide(
    network: inputs.Network, history: ddn.Log | None, policy: Any, tree: str | None, strategy: bool, as_json: bool
) -> None:
    """Say what to do next in MODEL, after the history in LOG, with the value of the alternatives."""
    from ddn.model.variables import label

    if strategy:
        print_strategy(network, history, policy, tree, as_json)
        return
    with progress("planning"):
        agent = inputs.agent_after(network, history, policy)
        advice = agent.decide()
        contingencies = advice.contingencies()
        alternatives = advice.alternatives  # which may take a simulation
        if tree:
            ddn.draw_plan(advice).save(tree)
    if as_json:
        output.print_json(
            output.attributes(advice, "action", "value", "exact", "method", "upper", "regret", "awaits")
            | output.attributes(advice, "basis", "standard_error")
            | {"alternatives": alternatives[:MOST_IN_JSON], "plan": contingencies}
            | {"step": agent.step, "stage": agent.belief.stage, "belief": dict(agent.belief)}
            | ({"spent": agent.belief.spent} if agent.model.caps else {})
            | {"filter": agent.filter.method, "belief_exact": agent.belief.exact}
            | ({"limits": [each.figures() for each in advice.limits]} if advice.limits else {})
            | output.absent_columns(history)
        )
        return
    output.note_absent(history)
    jobs = agent.model.jobs(advice.action)
    is_large = len(advice.action) > MOST_DECISIONS_AS_COLUMNS
    _print_belief(agent, advice, jobs)
    for cap, spent in zip(agent.model.caps, agent.belief.spent.values(), strict=True):
        used, amount = (agent.model.units.money(f"{each:.10g}") for each in (spent, cap.at_most))
        renewal = counted(cap.period - agent.step % cap.period, "step")
        say(f"Cap {cap.name}: {used} of {amount} is spent, and it renews in {renewal}.")
    if agent.step and any(cap.period > 1 for cap in agent.model.caps):
        say("A cap's periods count from the log's first step, so begin the log when a period does.")
    say()
    is_informed = bool(advice.awaits) and not advice.plan(1).action  # the plan begins with the awaited reading
    if advice.awaits:
        _print_awaited(advice, contingencies if is_informed else [])
    if advice.forecasts[0].chance is not None:
        _print_mixed(advice, agent.model)
    elif advice.action:
        words = _job_words(jobs, advice.action) if is_large else label(advice.action, len(agent.model.decisions) > 1)
        say(f"To decide without it, do: {words}" if advice.awaits else f"Do: {words}", bold=not advice.awaits)
        print_some([f"then {each}" for each in contingencies if not is_informed], "less likely case")
        say()
        (_print_changes if is_large else _print_alternatives)(advice)
        say()
    say(*(each.in_words(agent.model) for each in advice.limits), advice.accuracy)
    if not agent.belief.exact:
        say(f"The belief is approximate too, by {agent.filter.method}.")


def _print_mixed(advice: ddn.Advice, model: Model) -> None:
    """No action is drawn for the reader, who could only run the command again until another came up."""
    from ddn.model.variables import label

    mixed = sorted(advice.forecasts, key=lambda each: -(each.chance or 0.0))
    actions = [label(each.action, len(model.decisions) > 1) for each in mixed]
    if mixed[1:]:
        say("Draw lots, since no one action keeps to the limits as cheaply:", bold=True)
        print_table(["chance", "do"], [[three_digits(k.chance or 0.0), a] for k, a in zip(mixed, actions, strict=True)])
    else:
        say(f"Do: {actions[0]}", bold=True)
    say("", f"From here the policy earns {model.value_units.money(number(advice.value))}.")


def _print_awaited(advice: ddn.Advice, contingencies: list[Contingency]) -> None:
    worth = f" The value is then {number(advice.value)}." if contingencies else ""
    say(f"A reading is awaited before this decision: {listed(advice.awaits, 6)}.{worth}", bold=True)
    print_some(list(map(str, contingencies)), "less likely case")
    row = "first `step` is `start`" if advice.action else "last row has it, and no decision yet"
    say(f"To take it in, give a log whose {row}.", "")


def _by_option(options: Mapping[str, str]) -> str:
    """Such as `repair: pump2.job, pump7.job; inspect: pump4.job`."""
    names: dict[str, list[str]] = {}
    for name, option in options.items():
        names.setdefault(option, []).append(name)
    return "; ".join(f"{option}: {', '.join(each)}" for option, each in names.items())


def _job_words(jobs: Mapping[str, str], action: Mapping[str, str]) -> str:
    if not jobs:
        return f"nothing (all {len(action)} decisions take their defaults)"
    return _by_option(jobs) + (" (the rest take their defaults)" if len(jobs) < len(action) else "")


def _print_belief(agent: ddn.Agent, advice: ddn.Advice, jobs: Mapping[str, str]) -> None:
    """Of a large model, the shared variables and those of the copies that get a job, or nearly do."""
    from ddn.model.variables import differences

    names = list(agent.belief)
    if len(names) > MOST_BELIEF_LINES and agent.model.static:
        names = list(agent.model.failures or names)[:MOST_BELIEF_LINES]
    elif len(names) > MOST_BELIEF_LINES and agent.model.components:
        near = (name for each in advice.alternatives[1:4] for name in differences(advice.action, each.action))
        copies = {"", *map(agent.model.copy_of, (*jobs, *near))}
        names = [name for name in names if agent.model.copy_of(name) in copies]
        names = names[:MOST_BELIEF_LINES]
    if agent.belief.stage:
        say(f"Step {agent.step + 1} is under way. Belief:")
    else:
        say(f"Belief at step {agent.step}:")
    print_belief({name: agent.belief[name] for name in names})
    output.note_rest(len(agent.belief) - len(names), "more variable", indent="  ")


def _print_changes(advice: ddn.Advice) -> None:
    """With too many decisions for a column each, only how each alternative differs from the advice."""
    from ddn.model.variables import differences

    rows = []
    for each in advice.alternatives[:MOST_IN_TABLE]:
        changes = differences(advice.action, each.action)
        shown = dict(list(changes.items())[:MOST_DECISIONS_AS_COLUMNS])
        more = f" and {len(changes) - len(shown)} more" if len(changes) > len(shown) else ""
        rows.append([*_worth(advice, each).values(), _by_option(shown) + more or "(as advised)"])
    headings = list(_worth(advice, advice.alternatives[0]))
    print_table([*headings, "change"], rows, right=range(len(headings)))


def _print_alternatives(advice: ddn.Advice) -> None:
    is_bounded = not advice.exact and advice.regret is not None
    headings = [*advice.action, *_worth(advice, advice.alternatives[0]), *["at most"] * is_bounded]
    shown = advice.alternatives[:MOST_IN_TABLE]
    rows = [[*each.action.values(), *_worth(advice, each).values(), number(each.upper)] for each in shown]
    rows = [row[: len(headings)] for row in rows]
    print_table(headings, rows, right=range(len(advice.action), len(headings)))
    if advice.alternatives[MOST_IN_TABLE:]:
        say(f"and {len(advice.alternatives) - MOST_IN_TABLE} more")


def _worth(advice: ddn.Advice, alternative: Alternative) -> dict[str, str]:
    """An alternative's cells, by heading."""
    if advice.standard_error is None:
        return {"value": number(alternative.value)}
    loss = advice.value - alternative.value
    if alternative.standard_error is None:
        return {"value": f"{rounded(alternative.value)} (forecast)", "loss": rounded(loss, 3)}
    value = output.with_error(alternative.value, alternative.standard_error)
    return {"value": value, "loss": output.with_error(loss, alternative.margin_error)}
