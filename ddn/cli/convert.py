"""ddn convert"""

from __future__ import annotations

import click

import ddn
from ddn.cli.inputs import check_output, json_option, takes_model
from ddn.cli.output import print_json, print_some, say


@click.command(short_help="Write a model in another format.")
@takes_model
@click.argument("output", metavar="OUT")
@json_option
def convert(network: ddn.DynamicDecisionNetwork, output: str, as_json: bool) -> None:
    """Write MODEL as OUT, in the format of its suffix: .yaml, .json, .pomdp, .mdp or .pomdpx, then .gz to pack it.

    What the format lacks is stated in another way that keeps the optimum, or refused. Each change is listed.
    """
    check_output(output)
    notes = ddn.save(network, output)
    if as_json:
        print_json({"output": output, "notes": notes})
        return
    say(f"Saved the model as {output}.", bold=True)
    print_some(notes, "note")
