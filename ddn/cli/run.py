"""ddn run"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

import ddn
from ddn.cli.inputs import check_output, chosen_policy, json_option, takes_model
from ddn.cli.output import counted, number, print_json, print_table, progress, say
from ddn.cli.trace import print_trace

if TYPE_CHECKING:
    from ddn.simulation.results import Simulation


@click.command(short_help="Simulate the loop: decide, act, observe, update.")
@takes_model
@click.option("--steps", type=click.IntRange(1), help="Decisions an episode.  [default: the horizon, or 20]")
@click.option("--episodes", type=click.IntRange(1), default=1, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--policy",
    metavar="NAME_OR_FILE",
    help="lookahead (the default), search, qmdp, myopic, default, random, or a file from `ddn solve -o`.",
)
@click.option("--horizon", type=click.IntRange(1), help="Decide by exact lookahead over this many decisions.")
@click.option("--time", type=float, metavar="SECONDS", help="Search this long before every decision.")
@click.option(
    "-o", "--log", "log_path", metavar="FILE", help="Write the episodes as a CSV log that `ddn filter` reads."
)
@click.option("--workers", type=int, default=1, show_default=True, help="Processes to use; -1 is one on each core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the episodes on this Dask cluster.")
@json_option
def run(
    network: ddn.DynamicDecisionNetwork,
    steps: int | None,
    episodes: int,
    seed: int,
    policy: str | None,
    horizon: int | None,
    time: float | None,
    log_path: str | None,
    workers: int,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Simulate MODEL under a policy. One episode is shown step by step; more are summed up."""
    from ddn.planning.choosing import policy_for

    check_output(log_path, policy)
    with progress("planning") as show:
        chosen = policy_for(network.compile(), chosen_policy(network, policy, horizon, time) or "lookahead")
        simulation = ddn.simulate(
            network,
            chosen,
            steps=steps,
            episodes=episodes,
            seed=seed,
            keep=episodes if log_path else int(episodes == 1 and not as_json),
            progress=lambda fraction: show(fraction, "simulating"),
            workers=workers,
            scheduler=scheduler,
        )
    if log_path:
        ddn.write_logs((episode.log for episode in simulation.episodes), log_path)
    method = getattr(chosen, "method", "")
    by_utility = {name: float(paid.mean()) for name, paid in simulation.by_utility.items()}
    if as_json:
        print_json(
            {"mean_return": simulation.mean_return, "standard_error": simulation.standard_error}
            | {"steps": simulation.steps, "episodes": episodes, "seed": seed, "policy": method}
            | {"mean_length": float(simulation.lengths.mean()), "by_utility": by_utility}
        )
        return
    say(f"{network.name}: {counted(episodes, 'episode')} of {_length(simulation, network)}, seed {seed}", bold=True)
    say(f"Policy: {method}")
    say()
    if episodes == 1:
        print_trace(simulation.episodes[0])
    else:
        print_table(["utility", "mean, discounted"], [[name, number(paid)] for name, paid in by_utility.items()], [1])
    say()
    _print_return(simulation, network)


def _length(simulation: Simulation, network: ddn.DynamicDecisionNetwork) -> str:
    return f"{'up to ' if network.compile().ending else ''}{counted(simulation.steps, 'step')}"


def _print_return(simulation: Simulation, network: ddn.DynamicDecisionNetwork) -> None:
    mean, error, discount = number(simulation.mean_return), simulation.standard_error, network.compile().discount
    if error is None:
        parts = ", ".join(f"{name} {number(paid[0])}" for name, paid in simulation.by_utility.items())
        say(f"Return at discount {discount:g}: {mean}{f' ({parts})' * (len(simulation.by_utility) > 1)}", bold=True)
        say("That is one episode's luck; --episodes 1000 estimates the mean.")
    else:
        say(
            f"Mean return at discount {discount:g}: {mean} ± {error:.3g} (a simulated estimate and its standard error)",
            bold=True,
        )
