"""Records with a row for each copy of a component, gathered into a row for each step."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ddn.arrays import Ints
from ddn.errors import EvidenceError, listed
from ddn.formats.logs.columns import UNIT, Columns, column_names
from ddn.formats.logs.grid import check_size
from ddn.formats.logs.row_times import Rows, StepLength, shared_steps, warn
from ddn.formats.logs.sheet import BLANKS, Column, Sheet, folded
from ddn.model.factored import Model
from ddn.wording import counted


def own_columns(model: Model) -> dict[str, list[str]]:
    """By component, the columns of one copy, without its prefix."""
    names = column_names(model)
    return {
        component: [name.removeprefix(prefixes[0]) for name in names if name.startswith(prefixes[0])]
        for component, prefixes in model.components.items()
        if prefixes
    }


def gathered(
    model: Model,
    sheet: Sheet,
    unit_column: str | None,
    time_column: str | None,
    length: StepLength | None,
    date_order: str | None,
) -> Sheet | None:
    """The sheet with a column for each copy's nodes. None if its rows are steps already."""
    if not (model.components and len(sheet.lines)):
        return None
    columns = Columns(model, sheet)
    shared = {name: column for name in column_names(model) if (column := columns.take(name))}
    if any(model.generic(name) != name for name in shared):
        return None
    found = {each: list(filter(columns.heading, names)) for each, names in own_columns(model).items()}
    component = max(found, key=lambda each: (bool(found[each] and columns.heading(each)), len(found[each])), default="")
    # Beside the model's own columns, a copy's bare names are only labels unless something names the copies.
    if not found.get(component) or (shared and not (columns.heading(component) or unit_column)):
        return None
    own = {name: column for name in found[component] if (column := columns.take(name))}
    prefixes, first = model.components[component], next(iter(own))
    if (names := columns.take(component) or columns.take(unit_column or UNIT)) is None:
        raise EvidenceError(
            f"{sheet.source}: {first} belongs to each {component}. Head the column that says which one `{component}`, "
            f"or name it with --unit-column; or give each its own column, such as {prefixes[0]}{first}"
        )
    if (units := columns.take(unit_column or UNIT)) and len(units.texts) > 1:
        raise EvidenceError(f"{sheet.source}: a log with a row for each {component} holds one unit; split it by unit")
    copies = names.by_row(_copy_numbers(sheet, component, names, len(prefixes)), np.int32)
    by_copy = np.argsort(copies, kind="stable")
    rows = Rows(sheet, by_copy, np.diff(copies[by_copy], prepend=-1) != 0, np.zeros(len(copies), bool))
    named = columns.heading(time_column) if time_column else None
    times, steps, firsts = shared_steps(
        rows, {named: columns.labels[named]} if named else columns.labels, length, date_order
    )
    check_size(sheet.source, len(firsts), len(prefixes) * len(own))
    for row in np.flatnonzero(pd.Series(steps * len(prefixes) + copies).duplicated())[:1]:
        raise sheet.error(row, f"{names.texts[names.codes[row]]} has two rows in one step; keep one")
    places = np.full((len(prefixes), len(firsts)), -1)
    places[copies, steps] = np.arange(len(steps))
    wide = {name: _picked(column, firsts) for name, column in times.items()}
    wide |= {name: _picked(column, _agreed(sheet, name, column, steps)) for name, column in shared.items()}
    for prefix, own_rows in zip(prefixes, places, strict=True):
        wide |= {prefix + name: _picked(column, own_rows) for name, column in own.items() if own_rows.max() >= 0}
    return Sheet(sheet.source, wide, sheet.lines[firsts], sheet.separator)


def _copy_numbers(sheet: Sheet, component: str, names: Column, count: int) -> Sequence[int]:
    """From 0, for each name: by the number that it ends in, or else by its place among the sorted names."""
    if "" in names.texts:
        raise sheet.error(names.first_row(names.texts.index("")), f"the {component} is blank; name it in every row")
    ends = [re.fullmatch(r"(\D*?)[ -]?([0-9]{1,9})(\.0)?", folded(text)) for text in names.texts]
    numbers = [int(end[2]) - 1 for end in ends if end and 1 <= int(end[2]) <= count]
    if len(numbers) == len(ends) and len({end[1] for end in ends if end}) == 1:
        return numbers
    ranked = sorted(names.texts, key=lambda text: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), folded(text)))
    if len(ranked) != count:
        raise EvidenceError(
            f"{sheet.source} has {counted(len(ranked), 'name')} for a {component} ({listed(ranked)}), and the model's "
            f"`count` is {count:,}; change the count, or number them from 1"
        )
    pairs = (f"{component}{number} is {name}" for number, name in enumerate(ranked, 1))
    warn(f"{sheet.source}: the names are numbered in sorted order, so {listed(pairs)}")
    return list(map({name: number for number, name in enumerate(ranked)}.__getitem__, names.texts))


def _agreed(sheet: Sheet, name: str, column: Column, steps: Ints) -> Ints:
    """For each step, a row that fills in a column that is no copy's own; -1 if none does."""
    filled = np.flatnonzero(column.by_row([folded(text) not in BLANKS for text in column.texts], bool))
    rows = np.full(steps.max() + 1, -1)
    rows[steps[filled]] = filled
    for row in filled[column.codes[filled] != column.codes[rows[steps[filled]]]][:1]:
        raise sheet.error(row, f"{name} differs from line {sheet.lines[rows[steps[row]]]}, which is in the same step")
    return rows


def _picked(column: Column, rows: Ints) -> Column:
    """Those rows' cells, with a blank for -1."""
    codes, texts = pd.factorize(np.where(rows < 0, "", np.asarray(column.texts, object)[column.codes[rows]]))
    return Column(texts.tolist(), codes.astype(np.int32))
