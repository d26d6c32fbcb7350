"""Which of a sheet's columns is which variable's, and what each of its cells means."""

import difflib
import re
from collections.abc import Mapping, Sequence

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import EvidenceError, listed, unknown
from ddn.formats.logs.numbers import is_numeric, numbers_in, numbers_only
from ddn.formats.logs.sheet import Column, Sheet, folded, is_blank, number_in
from ddn.inference.belief import BLANK
from ddn.inference.log import LARGEST_NUMBER
from ddn.model.factored import Model
from ddn.model.variables import Variable
from ddn.simulation.results import TRUE_STATE

JOURNAL_LABELS = ("journal.time", "journal.model")
UNIT = "unit"
WRITTEN_BY_DDN = ("true.", "utility.", "final.", "step.", "journal.")  # a journal's time is when a row was typed
# Spreadsheets and data frames turn yes and no into their own words.
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}
_BITS = {"1": True, "1.0": True, "0": False, "0.0": False}
_SHORTEST_ABBREVIATION = 4


def column_names(model: Model) -> list[str]:
    return list(dict.fromkeys([*(each.name for each in (*model.decisions, *model.readables)), *model.number_columns]))


class Columns:
    """Takes the model's columns out of a sheet. What is left in `labels` is carried along."""

    def __init__(self, model: Model, sheet: Sheet) -> None:
        self.model = model
        self.sheet = sheet
        self.labels = dict(sheet.columns)
        self.absent: list[str] = []
        self.numbers: dict[str, Floats] = {}
        self._exact_names = {*column_names(model), *(state.name for state in model.states)}

    def heading(self, name: str) -> str | None:
        """The heading, among those not yet taken, that means `name`. Another variable's exact name never does."""
        alike = self.sheet.alike(name)
        free = [each for each in alike if each in self.labels and (each == name or each not in self._exact_names)]
        return self.sheet.heading(name, free)

    def take(self, name: str) -> Column | None:
        heading = self.heading(name)
        return None if heading is None else self.labels.pop(heading)

    def encoded(self, variables: Sequence[Variable]) -> Ints:
        """(rows, variables) positions. What numeric sensors read goes to `numbers`."""
        codes = np.full((len(self.sheet.lines), len(variables)), BLANK, np.int32)
        for number, variable in enumerate(variables):
            if variable.name in self.model.densities:
                codes[:, number] = self._take_numbers(variable)
            elif (column := self.take(variable.name)) is None:
                self.absent.append(variable.name)
            else:
                codes[:, number] = column.by_row(self._positions(variable, column), np.int32)
        return codes

    def _positions(self, variable: Variable, column: Column) -> Ints | Sequence[int | None]:
        if (thresholds := self.model.thresholds.get(variable.name)) is None:
            positions = positions_in(variable, column.texts)
            self._refuse_unknown(variable, column, positions, range(len(positions)), "")
            return positions
        numeric = numbers_only(column).texts
        named = [code for code, text in enumerate(column.texts) if text in variable.positions or not numeric[code]]
        positions = positions_in(variable, [column.texts[code] for code in named])
        self._refuse_unknown(variable, column, positions, named, "; a number also serves")
        numbers = numbers_in(self.sheet, variable.name, _without(column, named))
        bins = np.searchsorted(thresholds, numbers, side="right")
        bins[named] = np.array(positions, int)
        return bins

    def _refuse_unknown(
        self, variable: Variable, column: Column, positions: list[int | None], codes: Sequence[int], hint: str
    ) -> None:
        if None in positions:
            code = codes[positions.index(None)]
            problem = unknown("value", column.texts[code], variable.stated_values)
            raise self.sheet.error(column.first_row(code), f"{variable.name}: {problem}{hint}")

    def _take_numbers(self, sensor: Variable) -> Ints:
        """Gives the bins of the rows that name one in place of numbers, as a written log may."""
        names = self.model.densities[sensor.name].columns
        rows = len(self.sheet.lines)
        numbers = np.full((rows, len(names)), np.nan)
        bins = np.full(rows, BLANK, np.int32)
        columns = {name: self.take(name) for name in names}
        self.absent += [name for name, column in columns.items() if column is None]
        if (own := columns.get(sensor.name) or self.take(sensor.name)) is not None:
            # A bin of one whole number is named by that number, which is then read as any other is.
            bin_names = {value for value in sensor.stated_values if not is_numeric(value)}
            named = [own.texts.index(value) for value in bin_names.intersection(own.texts)]
            for code in named:
                bins[own.codes == code] = sensor.positions[own.texts[code]]
            own = _without(own, named)
            if sensor.name in columns:
                columns[sensor.name] = own
            elif not all(map(is_blank, own.texts)):
                raise EvidenceError(
                    f"{self.sheet.source}: {sensor.name} is a group; give a column each: {listed(names)}"
                )
        for place, (name, column) in enumerate(columns.items()):
            if column is not None:
                numbers[:, place] = column.by_row(numbers_in(self.sheet, name, column), float)
        if (is_vast := np.abs(numbers) > LARGEST_NUMBER).any():
            row, place = np.argwhere(is_vast)[0]
            raise self.sheet.error(row, f"{names[place]} is beyond {LARGEST_NUMBER:g}; correct it, or leave it blank")
        self.numbers[sensor.name] = numbers
        return np.where(np.isnan(numbers).all(axis=1), bins, BLANK)

    def refuse_near_misses(self) -> None:
        headings = {
            folded(name): name
            for name in self.labels
            if name not in self._exact_names and not name.startswith(TRUE_STATE)
        }
        spaced = {heading: _words(heading) for heading in headings}
        for name in self.absent:
            own = _words(folded(name))
            plain = folded(name)
            related = [
                heading
                for heading, words in spaced.items()
                if own in words
                or (len(first := words.split(" ")[1]) >= _SHORTEST_ABBREVIATION and _shortens(first, plain))
            ]
            if close := related or difflib.get_close_matches(plain, headings, n=1, cutoff=0.8):
                raise EvidenceError(
                    f"{self.sheet.source}: there is no column {name}, but there is {headings[close[0]]!r}; "
                    f"rename it, or add an empty column {name} if they differ"
                )


def _words(text: str) -> str:
    return " " + (" ".join(re.findall(r"[^\W_]+", text)) or text) + " "


def _shortens(word: str, name: str) -> bool:
    """As `temp` does `temperature`. A whole word of a longer name, such as `pump` of `pump speed`, does not."""
    return name.startswith(word) and name.isalpha()


def _without(column: Column, codes: Sequence[int]) -> Column:
    texts = list(column.texts)
    for code in codes:
        texts[code] = ""
    return Column(texts, column.codes)


def positions_in(variable: Variable, texts: list[str]) -> list[int | None]:
    """The value that each text means, BLANK, or None if it is unknown or could be two values."""
    spellings: dict[object, list[int]] = {}
    truths = _TRUTH | _BITS if len(variable.stated_values) == 2 else _TRUTH
    for position, value in enumerate(variable.stated_values):
        for spelling in _spellings(value, truths):
            spellings.setdefault(spelling, []).append(position)
    positions = []
    for text in texts:
        blank = [BLANK] if is_blank(text) else []
        alike = next((spellings[each] for each in _spellings(text, truths) if each in spellings), blank)
        positions.append(alike[0] if len(alike) == 1 else None)
    return positions


def _spellings(text: str, truths: Mapping[str, bool]) -> list[tuple[str, object]]:
    """Ways to compare a cell with a value, the strictest first."""
    forms = {"typed": text, "folded": folded(text), "number": number_in(text), "truth": truths.get(folded(text))}
    return [(kind, form) for kind, form in forms.items() if form is not None]
