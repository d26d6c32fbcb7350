"""ddn run --live: one step's readings in, the belief and the advice out."""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

import ddn
from ddn.analysis.operations.standing import status_of
from ddn.cli import inputs
from ddn.cli.decide import MOST_IN_TABLE
from ddn.cli.output import attributes, print_json, progress
from ddn.cli.prompts import converse
from ddn.errors import DDNError
from ddn.formats.logs.journal import attributes_in

MOST_LINE_BYTES = 2**24  # ample for the readings of the largest model, and a bound on memory


def run_live(
    network: inputs.Network, journal: str | None, planner: Any, history: ddn.Log | None, as_json: bool
) -> None:
    with progress("reading the journal"):
        agent = ddn.LiveAgent(network, _path_of(network, journal), planner, history=history)
    with agent:
        if sys.stdin.isatty() and not as_json:
            converse(agent)
        else:
            _serve(agent)


def for_journal(network: inputs.Network, journal: str | None) -> inputs.Network:
    """With the attributes of the journal's unit. Any that --set gives must agree with those."""
    kept = attributes_in(network.compile(), _path_of(network, journal))
    return network.for_unit({name: value for name, value in kept.items() if name not in inputs.names_set()})


def _path_of(network: inputs.Network, journal: str | None) -> str:
    return journal or re.sub(r"[^\w-]+", "_", network.compile().name)[:100] + ".journal.csv"


def _serve(agent: ddn.LiveAgent) -> None:
    """One answer on starting, and one for each line that is not blank."""
    print_json(_answer(agent) | {"journal": str(agent.journal), "notes": agent.notes})
    for line in _lines(sys.stdin.buffer):
        try:
            taken = _take(agent, _parsed(line))
        except DDNError as error:
            print_json({"error": str(error), "step": agent.step})
        else:
            print_json(_answer(agent) | {"taken": taken})


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    while line := stream.readline(MOST_LINE_BYTES):
        rest = line
        while len(rest) == MOST_LINE_BYTES and not rest.endswith(b"\n"):
            rest = stream.readline(MOST_LINE_BYTES)
        if line.strip():
            yield line


def _parsed(line: bytes) -> dict[str, Any]:
    if len(line) >= MOST_LINE_BYTES:
        raise DDNError(f"a line holds less than {MOST_LINE_BYTES // 2**20} MB")
    try:
        # Values are names, so a number stays as it was typed.
        content = json.loads(line.decode("utf-8-sig"), parse_float=str, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise DDNError(f"this line is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise DDNError('a line is one JSON object, such as {"action": {...}, "readings": {...}}')
    return content


def _take(agent: ddn.LiveAgent, line: dict[str, Any]) -> dict[str, str]:
    """Record the step that a line holds, and return the action taken."""
    model = agent.model
    step = line.pop("step", None)
    decisions = [each.name for each in model.decisions]
    for group in ("action", "readings"):
        if isinstance(line.get(group, ""), dict | None):
            members = line.pop(group) or {}
            if repeated := members.keys() & line.keys():
                raise DDNError(f"{min(repeated)} is given twice")
            line |= members
    due = model.decisions_in(agent.belief.stage)
    if (
        "action" in line
        and len(due) == 1
        and "action" not in [each.name for each in (*model.readables, *model.decisions)]
    ):
        line.setdefault(due[0], line.pop("action"))
    if wrong := [name for name, value in line.items() if not isinstance(value, str | None)]:
        raise DDNError(f'{wrong[0]}: give one value as a string, such as "yes", or null')
    action = {name: line.pop(name) or None for name in decisions if name in line}
    if step == "start":
        if any(action.values()):
            raise DDNError("the start takes no decisions")
        agent.observe(line)
        return {}
    if step not in (None, str(agent.step + 1)):
        raise DDNError(f"the next step is {agent.step + 1}, not {str(step)[:80]}; nothing was recorded")
    first = agent.belief.stage
    stages = range(first, agent.update(action, line).stage or model.stages.count)
    taken = model.action_space.named(model.options(action, first))
    return {name: option for name, option in taken.items() if model.stages.of(name) in stages}


def _answer(agent: ddn.LiveAgent) -> dict[str, Any]:
    """A step is recorded even where no advice can follow it."""

    answer = {"step": agent.step, "status": status_of(agent.belief), "belief": dict(agent.belief)}
    answer["belief_exact"] = agent.belief.exact
    if agent.model.caps:
        answer["spent"] = spent = agent.belief.spent
        answer["left"] = {cap.name: cap.at_most - spent[cap.name] for cap in agent.model.caps}
    if agent.model.stages.count > 1:
        answer["stage"] = agent.belief.stage
    try:
        advice = agent.decide().unsimulated()  # a machine's next line must not wait for a simulation
    except DDNError as error:
        return answer | {"action": None, "no_advice": str(error)}
    alternatives = [attributes(each, "action", "value") for each in advice.alternatives[:MOST_IN_TABLE]]
    if advice.awaits:
        answer["awaits"] = advice.awaits
    return answer | attributes(advice, "action", "value", "exact", "basis", "method") | {"alternatives": alternatives}
