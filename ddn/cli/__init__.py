"""The command line. Commands import what they need when they run, so that `--help` is instant."""

from typing import Any

import click

from ddn.cli.bandit import bandit
from ddn.cli.compare import compare
from ddn.cli.convert import convert
from ddn.cli.decide import decide
from ddn.cli.diagnose import diagnose
from ddn.cli.draw import draw
from ddn.cli.explain import explain
from ddn.cli.filter import filter_log
from ddn.cli.forecast import forecast
from ddn.cli.learn import learn
from ddn.cli.models import check, networks
from ddn.cli.plan import plan
from ddn.cli.propose import propose
from ddn.cli.report import report
from ddn.cli.run import run
from ddn.cli.sensitivity import sensitivity
from ddn.cli.solve import solve
from ddn.cli.uncertainty import uncertainty
from ddn.cli.value_tests import value_tests
from ddn.cli.worklist import worklist
from ddn.errors import DDNError


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DDNError as error:
            raise _Refusal(str(error)) from None


@click.group(
    "ddn",
    cls=_Commands,
    commands=[
        run,
        filter_log,
        diagnose,
        decide,
        explain,
        value_tests,
        forecast,
        compare,
        sensitivity,
        worklist,
        report,
        propose,
        learn,
        uncertainty,
        solve,
        plan,
        bandit,
        draw,
        check,
        convert,
        networks,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="dynamic-decision-networks")
def main() -> None:
    """Dynamic decision networks for diagnosis and maintenance.

    MODEL is a .yaml, .json, .pomdp, .mdp or .pomdpx file, or the name of a bundled network.
    To begin, try `ddn run maintenance` or `ddn networks`.
    """
