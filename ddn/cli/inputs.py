"""The arguments and options that commands share, and the loading of what they name."""

from __future__ import annotations

import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

import ddn
from ddn.cli.output import progress
from ddn.cli.output_files import OutputFile, check_outputs
from ddn.cli.own_policies import file_of, own_policy
from ddn.errors import DDNError, listed, located, unknown
from ddn.formats.outputs import PLOT
from ddn.wording import printable

if TYPE_CHECKING:
    from ddn.network.blueprint import Blueprint

Command = Callable[..., None]
Network: TypeAlias = "Blueprint"  # what `takes_model` passes; importing it would slow `--help`


class Steps(click.IntRange):
    """A number of steps; or a duration, which stays text until `takes_model` knows the step length."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        is_duration = isinstance(value, str) and value.strip()[-1:].isalpha()
        return value if is_duration else super().convert(value, param, ctx)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")

# Each of these is called to make the option. A command gives its own `help` where the meaning needs it.
policy_option = partial(
    click.option, "--policy", metavar="NAME_OR_FILE", help="Follow a file from `ddn solve -o`, or a name such as qmdp."
)
horizon_option = partial(
    click.option, "--horizon", type=Steps(1), help="Be exact for this many decisions, and count nothing after."
)
time_option = partial(
    click.option, "--time", type=float, metavar="SECONDS", help="Search this long, in place of a fixed amount of work."
)
seed_option = partial(
    click.option,
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="The same seed gives the same result.",
)
# As the API takes it: None if the option is not given.
repeatable_option = partial(click.option, multiple=True, callback=lambda _, __, given: given or None)
output_option = partial(click.option, "-o", "--output")
episodes_option = partial(click.option, "--episodes", type=click.IntRange(2))
plot_option = partial(click.option, "--plot", type=OutputFile(PLOT), help="Draw the answer (.svg, .png or .pdf).")

_READING = "ddn.reading"


def _note_for_reading(context: click.Context, option: click.Parameter, value: object) -> None:
    context.meta.setdefault(_READING, {})[option.name] = value


_reading_option = partial(click.option, expose_value=False, callback=_note_for_reading)


def with_options(command: Command, *options: Callable[[Command], Command]) -> Command:
    """As if they stood above it as decorators."""
    for add in reversed(options):
        command = add(command)
    return command


def log_options(command: Command) -> Command:
    """Adds the options for reading a log. They go straight to `logs_in`, so the command takes no argument for them."""
    register = _reading_option("--register", metavar="FILE", help="A table of the units' attributes, a row for each.")
    return placing_options(register(command))


def placing_options(command: Command) -> Command:
    """Those of the `log_options` that need no model."""
    option = _reading_option
    return with_options(
        command,
        option(
            "--order",
            type=click.Choice(["actions-first", "readings-first"]),
            default="actions-first",
            show_default=True,
            help="In a row of the log, whether the readings follow the decisions, or the decisions respond to them.",
        ),
        option(
            "--trust-order",
            "check_order",
            flag_value=False,
            default=True,
            help="Skip the checks on the log's order and units. With no --step-length, each row is the next step.",
        ),
        option("--unit-column", metavar="COLUMN", help="The column that tells units apart, if it is not `unit`."),
        option("--step-length", metavar="LENGTH", help="Such as 7d, '1 month' or 10. Gaps in the time become steps."),
        option("--time-column", metavar="COLUMN", help="The column that --step-length measures, if that is unclear."),
        option(
            "--date-order",
            type=click.Choice(["day-first", "month-first", "year-first"]),
            help="How to read 04/01/27, if the log leaves it open.",
        ),
        option("--sheet", metavar="NAME", help="The sheet of a workbook that holds the log."),
    )


def unit_option(command: Command) -> Command:
    """For a command that takes a log: `--unit`, and the `log_options`."""
    unit = click.option("--unit", metavar="NAME", help="Use this unit of a log that holds several.")
    return unit(log_options(command))


def worker_options(command: Command) -> Command:
    """Adds `--workers` and `--scheduler`."""
    workers = click.option(
        "--workers", type=int, default=1, show_default=True, help="Processes to use; -1 is one on each core."
    )
    scheduler = click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster.")
    return workers(scheduler(command))


def takes_model(command: Command) -> Command:
    """Adds the MODEL argument with `--set` and `--role`, and passes the loaded network as `network`."""

    @click.argument("model")
    @click.option(
        "--set",
        multiple=True,
        metavar="NAME=VALUE",
        help="Change a parameter, attribute, criterion, discount or horizon.",
    )
    @click.option(
        "--role",
        multiple=True,
        metavar="NODES=ROLE",
        help="In .xdsl, .bif, .bifxml or .net, make a node (or a,b,c) a sensor, observed, a decision or hidden.",
    )
    @wraps(command)
    def loading(model: str, **options: Any) -> None:
        from ddn.formats.loading import load_as
        from ddn.network.blueprint import Blueprint

        changes = dict(_pairs(options.pop("set"), "--set takes NAME=VALUE, not {0!r}"))
        stated = _pairs(options.pop("role"), "--role takes NODES=ROLE, such as {0}=sensor or {0}=observed")
        roles = {node: role.strip() for nodes, role in stated for node in names_in(nodes)}
        if model in ddn.bundled_networks() and not Path(model).is_file() and Path(f"{model}.yaml").is_file():
            click.echo(f"Warning: {model} is the bundled network; for the file here, write {model}.yaml.", err=True)
        check_outputs()
        network = load_as(Blueprint, model, changes, roles)
        for name in (each for each in ("horizon", "steps", "ahead") if isinstance(options.get(each), str)):
            with located(f"--{name}"):
                options[name] = network.compile().units.steps_of(options[name])
        if not any(options.get(each) for each in ("log", "logs", "history")):
            _note_attributes(network.compile().attribute_values, changes)
        command(network=network, **options)

    return loading


def _note_attributes(values: Mapping[str, Any], changes: Mapping[str, str]) -> None:
    """With no log to say which unit is meant, an answer is for the model's own attributes."""
    from ddn.model.attributes import in_words

    is_answer = click.get_current_context().command.name not in ("check", "convert", "draw")
    if is_answer and (assumed := {name: value for name, value in values.items() if name not in changes}):
        click.echo(f"Note: this is for a unit with {in_words(assumed)}; choose another with --set.", err=True)


def _pairs(texts: Iterable[str], complaint: str) -> Iterator[tuple[str, str]]:
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise DDNError(complaint.format(text))
        yield name.strip(), value


def takes_limits(command: Command) -> Command:
    """Adds the options for limits, which go into the `network`. It stands below `takes_model`."""

    @click.option(
        "--risk", multiple=True, metavar="VARIABLE=VALUE:P", help="Hold the chance of that to P after each step."
    )
    @click.option(
        "--entry-risk",
        multiple=True,
        metavar="VARIABLE=VALUE:P",
        help="Hold the chance of coming into it to P in each step.",
    )
    @click.option(
        "--budget",
        multiple=True,
        metavar="UTILITY:AMOUNT",
        help="Hold the expected discounted spending on it to AMOUNT.",
    )
    @wraps(command)
    def limiting(network: Blueprint, **options: Any) -> None:
        limits = {name: options.pop(name) for name in ("risk", "entry_risk", "budget")}
        command(network=network.with_limits(**limits) if any(limits.values()) else network, **options)

    return limiting


def takes_log(*, required: bool = False) -> Callable[[Command], Command]:
    """Adds the LOG argument with the `unit_option`, and passes the one unit's log as `history`, or else None."""

    def decorate(command: Command) -> Command:
        @click.argument("log", required=required)
        @unit_option
        @wraps(command)
        def reading(network: Blueprint, log: str | None, unit: str | None, **options: Any) -> None:
            history = one_log(network, log, unit)
            command(network=network.for_unit(history), history=history, **options)

        return reading

    return decorate


def takes_policy(command: Command) -> Command:
    """Passes as `policy` the `chosen_policy` of whichever of `--policy`, `--horizon` and `--time` the command has."""

    @wraps(command)
    def choosing(network: Blueprint, policy: str | None, **options: Any) -> None:
        with progress("planning"):
            horizon = options.pop("horizon", None)
            time = options.pop("time", None)
            chosen = chosen_policy(network, policy, horizon, time, options.get("history"))
        command(network=network, policy=chosen, **options)

    return choosing


def reading_settings() -> dict[str, Any]:
    """What the `log_options` ask of `read_logs`."""
    settings = click.get_current_context().meta.get(_READING, {})
    return {name: value for name, value in settings.items() if value is not None}


def logs_in(network: Blueprint, name: str, unit: str | None) -> list[ddn.Log]:
    """The logs in a file, or in a bundled one if there is no such file; only `unit`'s, if that is given."""
    return _of_unit(_all_logs(network, name), name, unit)


def _all_logs(network: Blueprint, name: str) -> list[ddn.Log]:
    from ddn.formats.logs import LogWarning

    bundled = next(iter(ddn.bundled_networks().values())).parent / name
    is_bundled = not Path(name).exists() and Path(name).name == name and bundled.is_file()
    with progress("reading the log") as show, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LogWarning)
        logs = ddn.read_logs(network, bundled if is_bundled else name, progress=show, **reading_settings())
    for warning in caught:
        click.echo(printable(f"Warning: {warning.message}"), err=True)
    if twice := logs[0].attributes.keys() & names_set():
        raise DDNError(f"--set cannot change {min(twice)}, since each unit has its own; change it in the records")
    return logs


def names_set() -> set[str]:
    """Those that --set gives a value."""
    return {text.partition("=")[0].strip() for text in click.get_current_context().params.get("set", ())}


def _of_unit(logs: list[ddn.Log], name: str, unit: str | None) -> list[ddn.Log]:
    unit = unit and unicodedata.normalize("NFC", unit)
    if unit is not None and unit not in [log.unit for log in logs]:
        cure = "" if logs[0].unit else ". To name the column that tells units apart, use --unit-column"
        raise DDNError(f"{name}: {unknown('unit', unit, [log.unit for log in logs if log.unit])}{cure}")
    return [log for log in logs if unit in (None, log.unit)]


def one_log(network: Blueprint, name: str | None, unit: str | None) -> ddn.Log | None:
    """One of a fleet's units is judged as of the fleet's latest date, as in a work list."""
    if name is None:
        if unit is not None:
            raise DDNError("--unit picks rows from a log, so give a log too")
        return None
    fleet = _all_logs(network, name)
    logs = _of_unit(fleet, name, unit)
    if len(logs) > 1:
        units = listed(str(log.unit) for log in logs)
        raise DDNError(f"{name} holds {len(logs)} units; rank them with `ddn worklist`, or give a --unit: {units}")
    if len(fleet) == 1:
        return logs[0]
    from ddn.analysis.operations.fleet import carried_forward

    log, note = carried_forward(logs[0], fleet)
    if note:
        click.echo(printable(f"Note: {note}"), err=True)
    return log


def names_in(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def belief_after(network: Blueprint, log: ddn.Log | None, *, within_step: bool = False) -> ddn.Belief | None:
    """None, which the API takes for the start, if there is no log. A step that is under way is finished by the
    defaults, unless the belief may be `within_step`."""
    if within_step and log is not None and log.open_stage:
        return agent_after(network, log, None).belief
    return None if log is None else ddn.Filter(network).run(log).belief


def agent_after(network: Blueprint, log: ddn.Log | None, policy: Any) -> ddn.Agent:
    from ddn.planning.choosing import is_limited, planner_for

    is_ready = policy is None or is_limited(network.compile(), policy)
    agent = ddn.Agent(network, policy if is_ready else planner_for(network.compile(), policy))
    if log is not None:
        agent.follow(log)
    return agent


def chosen_policy(
    network: Blueprint, name: str | None, horizon: int | None = None, time: float | None = None, history: object = None
) -> Any:
    """The policy that `--policy`, `--horizon` or `--time` asks for; None if none does."""
    from ddn.planning.choosing import NAMED_POLICIES, default_planner, policy_for
    from ddn.planning.constrained.following import WithinLimits

    if (name not in (None, "search" if time else None)) + (horizon is not None) + (time is not None) > 1:
        raise DDNError("--policy, --horizon and --time each choose how to decide; give only one")
    if network.compile().limits and name in (None, "lookahead", "search"):
        return WithinLimits(time, horizon)
    if horizon is not None:
        return ddn.HorizonPlanner(network, horizon)
    if time is not None:
        return default_planner(network.compile(), time)
    if name is None:
        return None
    if name in NAMED_POLICIES:
        return policy_for(network.compile(), name)
    if not Path(file_of(name)).exists():
        raise DDNError(f"there is no file {file_of(name)}, and {unknown('policy', name, NAMED_POLICIES)}")
    return own_policy(network, name, history if isinstance(history, ddn.Log) else None)
