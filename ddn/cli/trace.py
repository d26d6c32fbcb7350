"""One episode as a table. Each row reads in order of time: the decision, then the state, readings and belief."""

from collections import Counter
from collections.abc import Sequence

import ddn
from ddn.cli.belief_columns import belief_columns
from ddn.cli.output import number, print_columns, say
from ddn.errors import listed
from ddn.model.factored import Model
from ddn.model.variables import Variable
from ddn.simulation.results import Episode
from ddn.wording import significant

# These keep a row within the width of a wide terminal.
_MOST_COLUMNS_OF_A_KIND = 8
_MOST_COPIES_APART = 2
_MOST_JOBS_NAMED = 4
_MOST_VALUES_TALLIED = 4


def print_trace(episode: Episode) -> None:
    log, model = episode.history, episode.history.model
    rows = range(len(log))
    actions, states, readings = ([get(row) for row in rows] for get in (log.action, episode.state, log.read))
    hidden = _folded(model, model.stated_hidden)
    believed = [name for name, copies in hidden.items() if len(copies) == 1][:_MOST_COLUMNS_OF_A_KIND]
    beliefs = belief_columns([(ddn.Filter(model).run(log), slice(None))], believed) if believed else {}
    discrete = [each for each in model.sensors if not each.density]
    kinds = [
        {name: [_jobs(copies, each) for each in actions] for name, copies in _folded(model, model.decisions).items()},
        {name: ["" if total < 0 else str(total) for total in totals] for name, totals in episode.counts.items()},
        {f"true {heading}": cells for heading, cells in _tallies(hidden, states).items()},
        _tallies(_folded(model, [*model.observed, *discrete]), readings) | _numbers(log),
        {f"belief: {heading}": cells for heading, cells in beliefs.items()},
    ]
    columns = [("step", ["start", *map(str, rows[1:])])]
    columns += [column for kind in kinds for column in list(kind.items())[:_MOST_COLUMNS_OF_A_KIND]]
    columns.append(("utility", ["", *map(number, episode.utilities[1:].tolist())]))
    print_columns(columns, right=[0, -1])
    if any(len(kind) > _MOST_COLUMNS_OF_A_KIND for kind in kinds):
        say("Some columns are left out; --log FILE writes them all.")
    if episode.ending:
        say(f"Ended: {episode.ending}")


def _folded(model: Model, variables: Sequence[Variable]) -> dict[str, list[Variable]]:
    """The variables behind each column: a component's copies share one, unless they are few."""
    columns: dict[str, list[Variable]] = {}
    for each in variables:
        many = len(model.components.get(model.origin(each.name)[0], ())) > _MOST_COPIES_APART
        columns.setdefault(model.generic(each.name) if many else each.name, []).append(each)
    return columns


def _numbers(log: ddn.Log) -> dict[str, list[str]]:
    """A numeric sensor's number, or the range of its copies' numbers."""

    cells = {}
    rows = [log.measured(row) for row in range(len(log))]
    for name, copies in _folded(log.model, [Variable(column, ()) for column in log.model.number_columns]).items():
        read = ([row[each.name] for each in copies if each.name in row] for row in rows)
        cells[name] = [" to ".join(map(significant, sorted({min(each), max(each)}))) if each else "" for each in read]
    return cells


def _jobs(copies: Sequence[Variable], action: dict[str, str]) -> str:
    """For many copies, those that left their default, as in `repair 3, 17; inspect 5`."""
    if len(copies) == 1 or not action:
        return action.get(copies[0].name, "")
    takers: dict[str, list[str]] = {option: [] for option in copies[0].values}
    for copy, each in enumerate(copies, 1):
        takers[action[each.name]].append(str(copy))
    takers.pop(getattr(copies[0], "default", None) or "", None)
    jobs = [
        f"{option} {listed(numbers)}" if len(numbers) <= _MOST_JOBS_NAMED else f"{option} x{len(numbers)}"
        for option, numbers in takers.items()
        if numbers
    ]
    return "; ".join(jobs) or "-"


def _tallies(columns: dict[str, list[Variable]], rows: Sequence[dict[str, str]]) -> dict[str, list[str]]:
    """A lone variable's value, or how many copies have each value."""
    cells = {}
    for name, copies in columns.items():
        values = copies[0].stated_values
        tallies = [Counter(row[each.name] for each in copies if each.name in row) for row in rows]
        if len(copies) == 1:
            cells[name] = [row.get(name, "") for row in rows]
        elif len(values) <= _MOST_VALUES_TALLIED:
            heading = f"{name} ({'/'.join(values)})"
            cells[heading] = ["/".join(str(tally[value]) for value in values) if tally else "" for tally in tallies]
        else:
            cells[name] = [listed((f"{value} x{n}" for value, n in tally.most_common()), 3) for tally in tallies]
    return cells
