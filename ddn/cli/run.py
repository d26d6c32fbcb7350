"""ddn run"""

from typing import Any

import click

import ddn
from ddn.cli import inputs
from ddn.cli.output import attributes, number, print_json, print_table, progress, say
from ddn.cli.output_files import OutputFile
from ddn.errors import DDNError
from ddn.formats.outputs import SIMULATION
from ddn.wording import counted

_ONLY_SIMULATED = ("steps", "episodes", "seed", "log_path", "workers", "scheduler")
_ONLY_LIVE = ("journal", "history", "order", "check_order", "register")


@click.command(short_help="Run the loop: decide, act, observe, update.")
@inputs.takes_model
@inputs.takes_limits
@click.option("--steps", type=inputs.Steps(1), help="Decisions an episode.  [default: the horizon, or 20]")
@click.option("--episodes", type=click.IntRange(1), default=1, show_default=True)
@inputs.seed_option()
@inputs.policy_option(
    help="lookahead (the default), search, decomposition, fitted_values, projection, tree_search, qmdp, myopic, "
    "default, random, a .yaml file of rules, a file from `ddn solve -o`, "
    "or FILE.py:NAME for your own, which runs that file."
)
@inputs.horizon_option(help="Decide by exact lookahead over this many decisions.")
@inputs.time_option(help="Search this long before every decision.")
@click.option(
    "-o", "--log", "log_path", type=OutputFile(SIMULATION), help="Write the episodes as a log (.csv, .xlsx or .jsonl)."
)
@inputs.worker_options
@click.option("--live", is_flag=True, help="Follow a real machine: prompts on a terminal, JSON lines on a pipe.")
@click.option(
    "--journal", metavar="FILE", help="With --live, the log to keep and resume from.  [default: NAME.journal.csv]"
)
@click.option("--history", metavar="LOG", help="With --live, begin a new journal with this log's rows.")
@inputs.log_options
@inputs.json_option
def run(network: inputs.Network, live: bool, as_json: bool, **options: Any) -> None:
    """Simulate MODEL under a policy. One episode is shown step by step; more are summed up.

    With --live nothing is simulated: give each step's decisions and readings, and get the belief and the advice.
    """
    _refuse_strays(live)
    history = inputs.one_log(network, options["history"], None)
    network = network.for_unit(history)
    if live and history is None:
        from ddn.cli.live import for_journal

        network = for_journal(network, options["journal"])
    with progress("planning"):
        policy = inputs.chosen_policy(network, options["policy"], options["horizon"], options["time"])
    if live:
        from ddn.cli.live import run_live

        run_live(network, options["journal"], policy, history, as_json)
    else:
        _simulate(network, policy, as_json, **{name: options[name] for name in _ONLY_SIMULATED})


def _simulate(network: inputs.Network, policy: Any, as_json: bool, log_path: str | None, **options: Any) -> None:
    from ddn.cli.trace import print_trace
    from ddn.planning.choosing import policy_for
    from ddn.planning.constrained.measuring import outcomes_of
    from ddn.planning.long_run import rates_of
    from ddn.planning.planner import Planner

    model = network.compile()
    episodes = options["episodes"]
    with progress("planning") as show:
        policy = policy_for(model, policy or "lookahead")
        keep = episodes if log_path else int(episodes == 1 and not as_json)
        simulation = ddn.simulate(network, policy, keep=keep, progress=lambda done: show(done, "simulating"), **options)
        rates = (
            rates_of(model, policy, seed=options["seed"])
            if model.long_run and not getattr(policy, "costly", False)
            else None
        )
        outcomes = outcomes_of(model, policy)
    if log_path:
        ddn.write_logs((episode.log for episode in simulation.episodes), log_path)
    method = getattr(policy, "method", "")
    by_utility = {name: float(paid.mean()) for name, paid in simulation.expected_by_utility.items()}
    if as_json:
        print_json(
            attributes(simulation, "mean_return", "standard_error", "steps", "approximate_filter")
            | {"episodes": episodes, "seed": simulation.seed, "policy": method}
            | {"mean_length": float(simulation.lengths.mean()), "by_utility": by_utility}
            | ({"rates": rates} if rates else {})
            | ({"limits": [each.figures() for each in outcomes]} if outcomes else {})
        )
        return
    length = ("up to " if model.ending else "") + model.units.duration(simulation.steps)
    say(f"{network.name}: {counted(episodes, 'episode')} of {length}, seed {simulation.seed}", bold=True)
    say(f"Policy: {method}")
    if simulation.approximate_filter:
        say(f"Filter: {simulation.approximate_filter}. The policy's beliefs are approximate.")
    say()
    total = f"at {model.units.discounting(model.discount)}: {model.value_units.money(number(simulation.mean_return))}"
    if episodes == 1:
        print_trace(simulation.episodes[0])
        parts = ", ".join(f"{name} {number(paid)}" for name, paid in by_utility.items())
        say()
        say(f"Return {total} ({parts})" if len(by_utility) > 1 else f"Return {total}", bold=True)
        say("That is one episode's luck; --episodes 1000 estimates the mean.")
    else:
        print_table(["utility", "mean, discounted"], [[name, number(paid)] for name, paid in by_utility.items()], [1])
        error = f"{simulation.standard_error:.3g}"
        say()
        say(f"Mean return {total} ± {error} (a simulated estimate and its standard error)", bold=True)
        if (simulation.estimate.samples != simulation.returns).any():
            say("It counts expected utilities where it can, so a loss that no episode drew is in it.")
    if rates:
        say(rates.in_words(model), bold=True)
    for outcome in outcomes:
        say(outcome.in_words(model, policy.end if isinstance(policy, Planner) else None))


def _refuse_strays(live: bool) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        is_stray = option.name in (_ONLY_SIMULATED if live else _ONLY_LIVE)
        if is_stray and context.get_parameter_source(str(option.name)) is click.core.ParameterSource.COMMANDLINE:
            cure = "does not go with --live, which keeps its log in --journal FILE" if live else "needs --live"
            raise DDNError(f"{option.opts[-1]} {cure}")
