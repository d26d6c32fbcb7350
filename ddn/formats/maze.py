"""A text map as a network: a robot that cannot see where it is, with a wall sensor on each side."""

import textwrap
from pathlib import Path

from ddn.errors import ModelError, TooLargeError, located
from ddn.files import PathLike, read_text
from ddn.network.network import DynamicDecisionNetwork

MOST_CELLS = 250_000
_HEADINGS = {"north": (-1, 0), "east": (0, 1), "south": (1, 0), "west": (0, -1)}


def maze(text: str, name: str = "maze") -> DynamicDecisionNetwork:
    """In the map, `#` is a wall, `.` is floor, `S` a possible start and `G` an exit. All beyond the map is wall.

    With no `S`, the robot may start on any floor. The parameter `slip` is the chance that a move fails.
    """
    marks = _open_cells(text)
    names = {(row, column): f"r{row}c{column}" for row, column in marks}
    starts = [names[cell] for cell in marks if marks[cell] == ("S" if "S" in text else ".")]
    if not starts:
        raise ModelError("the map has nowhere to start; mark floor with . or a start with S")
    network = DynamicDecisionNetwork(
        name,
        description="A robot finds its place in a maze from four wall sensors.",
        discount=0.95,
        read_at_start=True,
        parameters={"slip": 0},
    )
    network.add_decision("move", list(_HEADINGS))
    moves: list[list[object]] = []
    for heading, (down, across) in _HEADINGS.items():
        ahead = {cell: names.get((row + down, column + across)) for (row, column), cell in names.items()}
        for cell, beyond in ahead.items():
            ways = {beyond: "1 - slip", cell: "slip"} if beyond else {cell: "1"}
            moves += [[heading, cell, *way] for way in ways.items()]
        clear = [{"if": {"cell": cells}, "then": "open"}] if (cells := [c for c in ahead if ahead[c]]) else []
        network.add_sensor(heading, ["open", "wall"], reading=[*clear, {"then": "wall"}])
    initial, transition = dict.fromkeys(starts, f"1 / {len(starts)}"), {"given": ["move", "cell"], "cells": moves}
    network.add_state("cell", list(names.values()), initial=initial, next=transition)
    network.add_utility("effort", -1)
    if exits := [names[cell] for cell in marks if marks[cell] == "G"]:
        network.add_ending("exit", {"cell": exits})
    return network


def read_maze(path: PathLike) -> DynamicDecisionNetwork:
    text = read_text(path)
    with located(str(path)):
        return maze(text, Path(path).name.partition(".")[0])


def _open_cells(text: str) -> dict[tuple[int, int], str]:
    if not isinstance(text, str):
        raise ModelError(f"a map is text, with a line for each row, not a {type(text).__name__}")
    if sum(map(text.count, ".SG")) > MOST_CELLS:
        raise TooLargeError(f"a maze has at most {MOST_CELLS:,} open cells")
    marks = {}
    for row, line in enumerate(textwrap.dedent(text).strip("\r\n").splitlines()):
        for column, mark in enumerate(line.rstrip()):
            if mark not in "#.SG":
                raise ModelError(
                    f"row {row}, column {column} of the map has {mark!r}; "
                    "use # for a wall, . for floor, S for a start and G for an exit"
                )
            if mark != "#":
                marks[row, column] = mark
    return marks
