"""ddn filter --method sets"""

from __future__ import annotations

from typing import Any

import ddn
from ddn.cli.output import absent_columns, note_absent, print_json, print_table, progress, say

_MOST_COLUMNS = 8


def print_sets(
    network: ddn.DynamicDecisionNetwork, logs: list[ddn.Log], shown: list[str] | None, as_json: bool
) -> None:
    """With no `shown` variables, a wide model's are listed only after the last row."""
    from ddn.inference.sets.belief import any_of
    from ddn.model.variables import amount

    tracker = ddn.SetFilter(network)
    with progress("filtering"):
        results = [tracker.run(log) for log in logs]
    names = shown or [state.name for state in tracker.model.states]
    is_wide, steps = not shown and len(names) > _MOST_COLUMNS, []
    for result in results:
        log, columns = result.log, [] if is_wide and not as_json else names
        rows: list[dict[str, Any]] = [
            {
                "step": row + 1 - log.has_start or "start",
                "size": size,
                "possible": {name: possible[name] for name in columns},
                "labels": {name: cells[row] for name, cells in log.labels.items()},
            }
            for row, (size, possible) in enumerate(zip(result.sizes, result, strict=True))
        ]
        if as_json:
            # Most readers of JSON hold whole numbers only up to 2^53.
            unit = {} if log.unit is None else {"unit": log.unit}
            steps += [unit | row | ({"size": None} if row["size"] > 2**53 else {}) for row in rows]
            continue
        if log.unit is not None:
            say(f"Unit {log.unit}", bold=True)
        labels = [] if is_wide else list(log.labels)
        cells = (
            [
                str(row["step"]),
                *map(row["labels"].get, labels),
                amount(row["size"]),
                *map(any_of, row["possible"].values()),
            ]
            for row in rows
        )
        print_table(["step", *labels, "states", *columns], cells, right=[0, len(labels) + 1])
        say()
        if is_wide:
            say("After the last row", bold=True)
            print_table(["variable", "may be"], ((name, any_of(values)) for name, values in result.belief.items()))
            say()
    if as_json:
        print_json({"method": "sets", "exact": True, "steps": steps} | absent_columns(logs[0]))
    else:
        note_absent(logs[0])
        say("Filter: sets. These are the states that are possible, however unlikely.")
