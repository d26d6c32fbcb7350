"""ddn report"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import ddn
from ddn.cli.inputs import (
    check_output,
    chosen_policy,
    episodes_option,
    json_option,
    one_log,
    policy_option,
    seed_option,
    takes_model,
    unit_option,
)
from ddn.cli.output import absent_columns, print_json, progress, say

if TYPE_CHECKING:
    from ddn.network.blueprint import Blueprint


@click.command(short_help="Write one page for a manager.")
@takes_model
@click.argument("log", required=False)
@click.option("-o", "--output", required=True, metavar="FILE", help="The .html file to write.")
@click.option(
    "--event",
    multiple=True,
    metavar="VARIABLE=VALUE",
    help="What to forecast, as in `ddn forecast`.  [default: the costliest failure]",
)
@policy_option()
@click.option("--title", metavar="TEXT", help="The page's heading.  [default: the model's name]")
@episodes_option(help="For each simulated figure.  [default: by the model's size]")
@seed_option()
@unit_option
@json_option
def report(
    network: Blueprint,
    log: str | None,
    output: str,
    event: tuple[str, ...],
    policy: str | None,
    unit: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Write the advice for MODEL after LOG, with its reasons, a forecast and a comparison, as one HTML page."""
    from ddn.render.report_page import check_name

    check_name(output)
    check_output(output, log, policy)
    history = one_log(network, log, unit)
    with progress("planning") as show:
        planner = chosen_policy(network, policy)
        page = ddn.report(
            network, history, event=event or None, policy=planner, progress=lambda part: show(None, part), **options
        )
        page.save(output)
    if as_json:
        print_json({"output": output, "left_out": page.left_out} | absent_columns(history))
        return
    say(f"Wrote {output}")
    for section, reason in page.left_out.items():
        say(f"The {section} is left out: {reason}.")
