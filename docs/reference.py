"""Writes cli.md, api.md and model.schema.json from the help, docstrings and types: `python -m docs.reference`."""

import inspect
import re
from collections import Counter
from functools import cached_property
from pathlib import Path

import click

import ddn
from ddn.cli import main
from ddn.formats.model_file import schema_text
from ddn.planning.planner import Planner
from ddn.records import Records

WRITTEN_BY = "`python -m docs.reference` writes this page"
SHARED_FROM = 2  # commands that have an option before it is listed once for all
LOG_OPTIONS = {
    "--order",
    "--trust-order",
    "--unit-column",
    "--step-length",
    "--time-column",
    "--date-order",
    "--sheet",
    "--register",
}
TOPICS = {
    "Networks and files": ("network", "formats", "files", "model"),
    "Beliefs": ("inference",),
    "Deciding and simulating": ("planning", "simulation", "outside"),
    "Questions": ("analysis",),
    "Learning": ("learning",),
    "Bandits": ("bandits",),
    "Pictures": ("render",),
    "Errors": ("errors",),
}
# The classes whose methods users call every day get a line for each method. Other classes list only the names.
DETAILED = {"Agent", "DynamicDecisionNetwork", "Filter"}


def one_line(text):
    return " ".join(text.split())


def options_of(command):
    """Each option's flags and meaning, without the range of numbers that it accepts."""
    context = click.Context(command, info_name=command.name)
    records = (each.get_help_record(context) for each in command.params if isinstance(each, click.Option))
    return [
        (flags.replace(" RANGE", ""), one_line(re.sub(r"; [\d<=]*x[<>=\d.]+|\[[\d<=]*x[<>=\d.]+\]", "", meaning)))
        for flags, meaning in filter(None, records)
    ]


def option_list(options):
    return "\n".join(f"- `{flags}`: {meaning}" for flags, meaning in options)


def long_flag(option):
    return re.search(r"--[\w-]+", option[0])[0]


def command_section(command, shared):
    usage = " ".join(command.collect_usage_pieces(click.Context(command)))
    options = options_of(command)
    description = re.sub(r"\x08\n(.*)", r"```text\n\1\n```", inspect.cleandoc(command.help), flags=re.DOTALL)
    own = option_list(option for option in options if option not in shared)
    flags = [long_flag(option) for option in options if option in shared]
    if LOG_OPTIONS.issubset(flags):
        named = ["the log options", *(f"`{flag}`" for flag in flags if flag not in LOG_OPTIONS)]
    else:
        named = [f"`{flag}`" for flag in flags]
    also = f"Shared: {', '.join(named)}." if named else ""
    return filter(None, [f"## ddn {command.name}", f"`ddn {command.name} {usage}`", description, own, also])


def shared_options(commands):
    """Those that several commands have. Where one flag has several meanings, only the commonest is shared."""
    uses = Counter(option for command in commands for option in options_of(command))
    by_flag = {}
    for option, count in uses.most_common():
        if count >= SHARED_FROM:
            by_flag.setdefault(long_flag(option), option)
    return [by_flag[flag] for flag in sorted(by_flag)]


def cli_page():
    commands = [main.get_command(None, name) for name in main.list_commands(None)]
    shared = shared_options(commands)
    parts = [
        "# The command line",
        f"This page lists every command and option, as `ddn COMMAND --help` does; {WRITTEN_BY}.\n"
        "MODEL is a file or the name of a bundled network. Bad input gets one message, and the exit status 2.",
        "\n".join(f"- [`{each.name}`](#ddn-{each.name}): {each.get_short_help_str(200)}" for each in commands),
        "## Log options",
        "These say how to read a [log](logs.md).",
        option_list(option for option in shared if long_flag(option) in LOG_OPTIONS),
        "## Other shared options",
        option_list(option for option in shared if long_flag(option) not in LOG_OPTIONS),
        *(part for command in commands for part in command_section(command, shared)),
    ]
    return "\n\n".join(parts) + "\n"


def call(name, function):
    """Its signature, with no types, and with only those defaults that are plain values."""
    shown, plain = [], (bool, int, float, str, type(None))
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in shown):
            shown.append("*")
        default = (
            "" if each.default is each.empty else f"={each.default!r}" if isinstance(each.default, plain) else "=..."
        )
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.name not in ("self", "cls") and not each.name.startswith("_"):
            shown.append(f"{stars}{each.name}{default}")
    return f"`{name}({', '.join(shown)})`"


def first_paragraph(thing):
    """Of its own docstring. A dataclass with none is given its signature, which is left out."""
    text = one_line(inspect.cleandoc(thing.__doc__ or "").partition("\n\n")[0])
    text = re.sub(r":$", ".", text)  # a list follows, which is left out
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else text


def members_of(kind):
    """Its public methods and properties by name, except those that all planners or all results have."""
    bases = [base for base in reversed(kind.__mro__) if base.__module__.startswith("ddn.")]
    common = {name for base in (Planner, Records) if issubclass(kind, base) for name in dir(base)}
    members = {name: getattr(each, "__func__", each) for base in bases for name, each in vars(base).items()}
    return {
        name: member
        for name, member in members.items()
        if not name.startswith("_") and name not in common
        if inspect.isfunction(member) or isinstance(member, property | cached_property)
    }


def member_lines(name, kind):
    members = members_of(kind)
    detailed = {
        key: member
        for key, member in members.items()
        if name in DETAILED and inspect.isfunction(member) and member.__doc__
    }
    lines = [f"  - {call(key, member)}: {first_paragraph(member)}" for key, member in detailed.items()]
    if others := [f"`{key}`" for key in members if key not in detailed]:
        lines.append(f"  - {'Other members' if detailed else 'Members'}: {', '.join(others)}.")
    return lines


def entry(name, thing):
    if not inspect.isclass(thing):
        return f"- {call(name, thing)}: {first_paragraph(thing)}"
    has_constructor = any("__init__" in vars(base) and base.__module__.startswith("ddn.") for base in thing.__mro__)
    shown = call(name, thing) if has_constructor and not getattr(thing, "_is_protocol", False) else f"`{name}`"
    return "\n".join([f"- {shown}: {first_paragraph(thing)}", *member_lines(name, thing)])


def api_page():
    public = {name: getattr(ddn, name) for name in ddn.__all__ if name != "bandits"}
    public |= {f"bandits.{name}": getattr(ddn.bandits, name) for name in ddn.bandits.__all__}
    layers = {name: thing.__module__.split(".")[1] for name, thing in public.items()}
    assert set(layers.values()) <= {layer for each in TOPICS.values() for layer in each}
    parts = [
        "# The Python API",
        f"This page lists every public name in `ddn`, with the start of its docstring; {WRITTEN_BY}.\n"
        "For the rest, call `help`, as in `help(ddn.forecast)`. [Concepts](concepts.md#asking-questions) explains the\n"
        "`evidence` argument, and the `summary()` and `to_frame()` that every result has.",
    ]
    for topic, own in TOPICS.items():
        names = sorted((name for name in public if layers[name] in own), key=str.lower)
        parts += [f"## {topic}", "\n".join(entry(name, public[name]) for name in names)]
    return "\n\n".join(parts) + "\n"


PAGES = {
    Path(__file__).with_name("cli.md"): cli_page,
    Path(__file__).with_name("api.md"): api_page,
    Path(__file__).parents[1] / "ddn" / "formats" / "model.schema.json": schema_text,
}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
