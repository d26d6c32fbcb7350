"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import errno
import gc
import io
import os
import pkgutil
import sys
from typing import Any

import click

from ddn.cli.output import noting_changes
from ddn.errors import DDNError


class _Refusal(click.ClickException):
    exit_code = 2


_SECTIONS = {
    "Get a model": ["networks", "check", "draw", "convert"],
    "Learn from records": ["propose", "learn", "uncertainty", "backtest"],
    "See what state it is in": ["filter", "diagnose", "forecast"],
    "Get advice": ["decide", "explain", "tests", "sensitivity", "worklist", "report"],
    "Find and try policies": ["run", "solve", "compare", "card", "plan", "bandit"],
}
# Each other command is a function of its own name, in a module of that name.
_PLACES = {
    "networks": "models:networks",
    "check": "models:check",
    "filter": "filter:filter_log",
    "tests": "value_tests:value_tests",
}
# Words that people try, and that look like no command or like the wrong one.
_OTHER_WORDS = {"fit": "learn", "train": "learn", "simulate": "run", "predict": "forecast", "validate": "check"}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Only the command that runs is imported. For an unknown one all are, so that click can suggest the nearest."""
        names = self.list_commands(ctx)
        for name in [cmd_name] if cmd_name in names else names:
            self.add_command(pkgutil.resolve_name("ddn.cli." + _PLACES.get(name, f"{name}:{name}")))
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, names in _SECTIONS.items():
            commands = [command for name in names if (command := self.get_command(ctx, name))]
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:{width}}", each.get_short_help_str(80)) for each in commands])

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] in _OTHER_WORDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Did you mean {_OTHER_WORDS[args[0]]!r}?")
        return super().resolve_command(ctx, args)

    def main(self, *args: Any, **settings: Any) -> Any:
        # Redirected output has the system's code page on Windows, which lacks most of the world's letters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().main(*args, **settings)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            # Python would try to flush the rest again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            _Refusal(f"cannot write the output: {error.strerror}").show()
            sys.exit(_Refusal.exit_code)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with noting_changes():
                return super().invoke(ctx)
        except DDNError as error:
            raise _Refusal(str(error)) from None


@click.group(
    "ddn",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="dynamic-decision-networks")
def main() -> None:
    """Dynamic decision networks for diagnosis and maintenance.

    MODEL is a bundled network's name, a .yaml or .json model file, or a .pomdp, .mdp, .pomdpx, .rddl, .xdsl, .bif,
    .bifxml, .net or .maze file. LOG is a .csv, .xlsx or .jsonl file of what was done and read.

    \b
    To begin:
      ddn decide pump pump_log.csv     advice, from a bundled example
      ddn networks pump > mine.yaml    a model to edit
    """
    # The libraries hold so many objects that collecting them, often and again at exit, took a seventh of a command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
