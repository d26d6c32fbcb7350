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

WRITTEN_BY = "`python -m docs.reference` writes this page"
SHARED_FROM = 4  # commands that have an option before it is listed once for all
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


def cell(text):
    return re.sub(r"\s+", " ", text).strip().replace("|", "\\|")


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def options_of(command):
    context = click.Context(command, info_name=command.name)
    return [
        record
        for each in command.params
        if isinstance(each, click.Option) and (record := each.get_help_record(context))
    ]


def option_table(options):
    return table(["option", "meaning"], [(f"`{flags}`", meaning) for flags, meaning in options])


def cli_page():
    commands = [main.get_command(None, name) for name in main.list_commands(None)]
    uses = Counter(option for command in commands for option in options_of(command))
    shared = [option for option, count in uses.items() if count >= SHARED_FROM]
    parts = [
        "# The command line",
        f"`ddn COMMAND --help` says the same; {WRITTEN_BY}. Bad input exits with status 2 and one message.",
        table(["command", "does"], [(f"[`{c.name}`](#ddn-{c.name})", c.get_short_help_str(200)) for c in commands]),
        "## Shared options",
        option_table(shared),
    ]
    for command in commands:
        usage, options = " ".join(command.collect_usage_pieces(click.Context(command))), options_of(command)
        parts += [
            f"## ddn {command.name}",
            f"`ddn {command.name} {usage}`",
            inspect.cleandoc(command.help).replace("\b\n", ""),
        ]
        if own := [option for option in options if option not in shared]:
            parts.append(option_table(own))
        if common := [f"`{flags.split()[0]}`" for flags, meaning in options if (flags, meaning) in shared]:
            parts.append(f"Shared options: {', '.join(common)}.")
    return "\n\n".join(parts) + "\n"


def call(name, function):
    """Its signature, with no types, and with only those defaults that are plain values."""
    shown, plain = [], (bool, int, float, str, tuple, type(None))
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


def described(thing):
    """Its own docstring; a dataclass with none is given its signature, which is left out."""
    text = re.sub(r"^(?=\w+(, \w+)*: [^ ])", "- ", inspect.cleandoc(thing.__doc__ or ""), flags=re.MULTILINE)
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else text


def members_of(kind):
    own = [base for base in reversed(kind.__mro__) if base.__module__.startswith("ddn.")]
    for name, member in {name: member for base in own for name, member in vars(base).items()}.items():
        is_value = isinstance(member, property | cached_property)
        if not name.startswith("_") and (is_value or inspect.isfunction(getattr(member, "__func__", member))):
            function = getattr(member, "__func__", member)
            yield f"`{name}`" if is_value else call(name, function), described(function).partition("\n\n")[0]


def entry(name, thing):
    is_made = not inspect.isclass(thing) or any(
        "__init__" in vars(base) and base.__module__.startswith("ddn.") for base in thing.__mro__
    )
    is_made = is_made and not getattr(thing, "_is_protocol", False)
    parts = [f"### {name}", call(f"ddn.{name}", thing) if is_made else "", described(thing)]
    members = list(members_of(thing)) if inspect.isclass(thing) else []
    if told := [member for member in members if member[1]]:
        parts.append(table(["member", "meaning"], told))
    if others := [shown for shown, meaning in members if not meaning]:
        parts.append(f"{'Also' if told else 'Members'}: {', '.join(others)}.")
    return filter(None, parts)


def api_page():
    public = {name: getattr(ddn, name) for name in ddn.__all__ if name != "bandits"}
    public |= {f"bandits.{name}": getattr(ddn.bandits, name) for name in ddn.bandits.__all__}
    layers = {name: thing.__module__.split(".")[1] for name, thing in public.items()}
    assert set(layers.values()) <= {layer for each in TOPICS.values() for layer in each}
    parts = [
        "# The Python API",
        f"Every public name; {WRITTEN_BY}. The source has the types. Most results have `summary()`, in sentences, and\n"
        "`to_frame()`, as a pandas table. The [other pages](../README.md#manual) show them in use.",
    ]
    for topic, own in TOPICS.items():
        names = sorted((name for name in public if layers[name] in own), key=str.lower)
        parts += [f"## {topic}", *(part for name in names for part in entry(name, public[name]))]
    return "\n\n".join(parts) + "\n"


PAGES = {
    Path(__file__).with_name("cli.md"): cli_page,
    Path(__file__).with_name("api.md"): api_page,
    Path(__file__).parents[1] / "ddn" / "formats" / "model.schema.json": schema_text,
}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
