"""ddn draw"""

from __future__ import annotations

import click

import ddn
from ddn.cli.inputs import check_output, one_log, takes_model, unit_option


@click.command(short_help="Draw a network.")
@takes_model
@click.argument("log", required=False)
@click.option("-o", "--output", required=True, metavar="FILE", help="An .svg, .png, .pdf or .dot file.")
@click.option("--steps", type=click.IntRange(1), help="Unroll over this many decisions, in place of two slices.")
@click.option("--beliefs", is_flag=True, help="Show the beliefs as bars. A LOG implies this.")
@click.option("--information/--no-information", default=True, help="Draw the arcs into decisions.")
@unit_option
def draw(
    network: ddn.DynamicDecisionNetwork,
    log: str | None,
    output: str,
    steps: int | None,
    beliefs: bool,
    information: bool,
    unit: str | None,
) -> None:
    """Draw MODEL as an influence diagram, with the beliefs after LOG if one is given."""
    check_output(output, log)
    history, belief = one_log(network, log, unit), None
    if history is not None or beliefs:
        tracker = ddn.Filter(network)
        belief = tracker.start() if history is None else tracker.run(history).belief
    ddn.draw(network, steps=steps, belief=belief, information=information).save(output)
