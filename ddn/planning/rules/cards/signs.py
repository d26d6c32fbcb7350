"""What a technician can see, and the tests that a rule may make of it.

Each sign is cut into levels, so that every test is a set of levels. One level more, the last, stands for a blank.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy  # which imports scipy.stats only when it is used

from ddn.arrays import Floats, Ints
from ddn.inference.belief import BLANK
from ddn.model.distributions.density import Density
from ddn.model.factored import Model
from ddn.model.variables import NEXT, STEP, Variable
from ddn.planning.rules import conditions
from ddn.planning.rules.conditions import Facts, Names
from ddn.planning.work import work_in

DEPTH = 3  # readings in a row that a card may ask for; more are hard to keep track of by hand
_FIRST_CUTS = 16  # of an ordered sign, among which a rule chooses blindly; it can then move to any level
_NUMBER_CUTS = 48  # quantiles of a numeric sensor, before they are rounded
_LONGEST_TIME = 0.6  # of an episode, that a rule may wait
DRAWS = 2**14  # of a numeric sensor in each regime, which stand for its distribution

Levels = range | tuple[int, ...]


class Sign(ABC):
    """Something that can be seen. For a component it stands for each copy's own, and has a name for each."""

    depth = 1  # how many of its latest levels are known
    is_ordered = True  # tests are then of the form "at least" or "at most"
    is_fixed = False  # it is known before any rule is read, whatever the history

    def __init__(self, model: Model, names: Names, size: int) -> None:
        self.model = model
        self.names = names
        self.size = size
        self.name = model.generic(names[0])
        self.component = model.origin(names[0])[0]

    @abstractmethod
    def levels(self, facts: Facts) -> Ints:
        """(episodes, copies): the latest."""

    @abstractmethod
    def stated(self, levels: Levels) -> Any:
        """A test, as in a file of rules."""

    @abstractmethod
    def words(self, levels: Levels) -> str: ...

    def tests(self) -> Iterator["Test"]:
        """Those that a new rule may begin with."""
        sets: Iterator[Levels]
        if self.is_ordered:
            sets = (side for cut in self._first_cuts() for side in (range(cut, self.size), range(cut)))
        else:
            every = range(self.size)
            wide = () if self.size > _FIRST_CUTS else every
            runs = (tuple(side) for cut in wide for side in (every[cut:], every[:cut]))
            others = (tuple(level for level in every if level != one) for one in wide)
            sets = chain(((level,) for level in every), runs, others)
        for levels in dict.fromkeys(sets):
            if self._tells(levels):
                yield from (Test(self, levels, times) for times in range(1, self.depth + 1))

    def near(self, test: "Test") -> Iterator["Test"]:
        """The tests that differ from one by a little."""
        levels = test.levels
        sets: list[Levels]
        if isinstance(levels, range):
            cut = levels.start or levels.stop
            far = max(cut // 8, 2)
            cuts = [min(max(cut + move, 0), self.size) for move in (-1, 1, -far, far, -2 * far, 2 * far)]
            sets = [range(each, self.size) if levels.start else range(each) for each in cuts]
        else:
            sets = [tuple(sorted({*levels} ^ {level})) for level in range(self.size)]
        yield from (test._replace(levels=each) for each in sets if self._tells(each))
        yield from (test._replace(times=times) for times in range(1, self.depth + 1) if times != test.times)

    def _tells(self, levels: Levels) -> bool:
        return 0 < len(levels) < self.size

    def _first_cuts(self) -> list[int]:
        return _spread(np.linspace(1, self.size - 1, _FIRST_CUTS))


class Test(NamedTuple):
    """Each of the sign's last `times` levels is one of `levels`."""

    sign: Sign
    levels: Levels
    times: int = 1

    def stated(self) -> Any:
        stated = self.sign.stated(self.levels)
        return stated if self.times == 1 else {"is": stated, "in_a_row": self.times}

    def words(self) -> str:
        words = self.sign.words(self.levels)
        if self.times == 1:
            return words
        values = words.removeprefix(f"{self.sign.name} reads ")
        return f"the last {self.times} readings of {self.sign.name} are {values}"

    def accepted(self) -> Ints:
        """By level, with the blank."""
        accepted = np.zeros(self.sign.size + 1, np.uint8)
        accepted[list(self.levels)] = 1
        return accepted


class _Valued(Sign):
    """Its levels are a variable's values."""

    verb = "is"

    def __init__(self, model: Model, copies: Sequence[Variable]) -> None:
        self.values = copies[0].stated_values
        super().__init__(model, tuple(each.name for each in copies), len(self.values))
        rising = np.diff(copies[0].numbers[: self.size]) > 0
        self.is_ordered = copies[0].is_numeric and bool(rising.all())

    def stated(self, levels: Levels) -> Any:
        if isinstance(levels, range):
            return f"{self.values[levels.start]}.." if levels.start else f"..{self.values[levels.stop - 1]}"
        values = [self.values[level] for level in levels]
        return values if values[1:] else values[0]

    def words(self, levels: Levels) -> str:
        values = " or ".join(self.values[level] for level in levels)
        if isinstance(levels, range) and len(levels) > 1:
            values = f"{self.values[levels.start]} or more" if levels.start else f"{self.values[levels[-1]]} or less"
        return f"{self.name} {self.verb} {values}"


class Observed(_Valued):
    is_fixed = True

    def levels(self, facts: Facts) -> Ints:
        return conditions.Observed((), self.size).measure(facts, self.names)


class Total(_Valued):
    """A count of what is observed, and of the options that the rules above have chosen."""

    def levels(self, facts: Facts) -> Ints:
        return conditions.Total(()).measure(facts, self.names)

    def words(self, levels: Levels) -> str:
        return f"the count of {super().words(levels)}"


class Reading(_Valued):
    depth = DEPTH
    verb = "reads"

    def levels(self, facts: Facts) -> Ints:
        read = conditions.LastReading((), self.size).measure(facts, self.names)
        return np.where(read == BLANK, self.size, read)


class Number(Sign):
    """A column of a numeric sensor, cut at round numbers. A number that equals a cut is in the level above."""

    depth = DEPTH

    def __init__(self, model: Model, names: Names) -> None:
        sensor, place = model.number_columns[names[0]]
        self._is_whole = model.densities[sensor].discrete
        self.cuts = _round_quantiles(draws_of(model.densities[sensor])[:, :, place], self._is_whole)
        super().__init__(model, names, len(self.cuts) + 1)

    def levels(self, facts: Facts) -> Ints:
        return self.levels_of(conditions.LastNumber(()).measure(facts, self.names))

    def levels_of(self, numbers: Floats) -> Ints:
        return np.where(np.isnan(numbers), self.size, np.searchsorted(self.cuts, numbers, side="right"))

    def stated(self, levels: Levels) -> Any:
        return f"{self._end(levels)}.." if levels[0] else f"..{self._end(levels)}"

    def words(self, levels: Levels) -> str:
        return f"{self.name} reads {self._end(levels)} or {'more' if levels[0] else 'less'}"

    def _end(self, levels: Levels) -> str:
        return f"{self.cuts[levels[0] - 1] if levels[0] else self.cuts[levels[-1]] - self._is_whole:.12g}"


class Since(Sign):
    """The steps since a decision last took one of some options. Level k is k + 1 steps."""

    def __init__(self, model: Model, copies: Sequence[Variable], options: Sequence[int], steps: int) -> None:
        super().__init__(model, tuple(each.name for each in copies), steps)
        self.options = tuple(options)
        self._values = [copies[0].values[option] for option in options]

    def levels(self, facts: Facts) -> Ints:
        return np.minimum(conditions.Since((), self.options).measure(facts, self.names), self.size) - 1

    def stated(self, levels: Levels) -> Any:
        steps = f"{levels[0] + 1}.." if levels[0] else f"..{len(levels)}"
        return {"since": self._values if self._values[1:] else self._values[0], "steps": steps}

    def words(self, levels: Levels) -> str:
        steps = levels[0] + 1 if levels[0] else len(levels)
        time = self.model.units.duration(steps)
        time = f"at least {time}" if levels[0] else f"at most {time}" if steps > 1 else time
        return f"it is {time} since {self.name}={' or '.join(self._values)}"

    def _first_cuts(self) -> list[int]:
        return _spread(np.geomspace(1, max(self.size - 1, 1), _FIRST_CUTS))


class Clock(Sign):
    """The step, where the problem has a horizon or its tables vary."""

    is_fixed = True

    def __init__(self, model: Model, steps: int) -> None:
        super().__init__(model, (STEP,), steps)

    def levels(self, facts: Facts) -> Ints:
        return np.full((len(facts.chosen), 1), min(facts.step, self.size - 1))

    def stated(self, levels: Levels) -> Any:
        return f"{levels[0] or ''}..{levels[-1] if levels[-1] < self.size - 1 else ''}"

    def words(self, levels: Levels) -> str:
        if levels[-1] == self.size - 1:
            return f"the step is {levels[0]} or later"
        return f"the step is {levels[0]}" + (f" to {levels[-1]}" if levels[1:] else "")

    def tests(self) -> Iterator[Test]:
        """Also each stretch of steps over which the tables stay the same."""
        yield from super().tests()
        starts = [start for start in self.model.phase_starts if start < self.size]
        stretches = (range(*ends) for ends in pairwise([*starts, self.size]))
        yield from (Test(self, levels) for levels in stretches if self._tells(levels))

    def near(self, test: Test) -> Iterator[Test]:
        first, stop = test.levels[0], test.levels[-1] + 1
        moves = [
            *(range(max(first + k, 0), stop) for k in (-1, 1)),
            *(range(first, min(stop + k, self.size)) for k in (-1, 1)),
        ]
        yield from (Test(self, levels) for levels in moves if self._tells(levels))
        yield from super().near(Test(self, range(first, stop)))


def signs_in(model: Model, steps: int) -> list[Sign]:
    """For episodes of so many steps."""
    seen = {each.name for each in (*model.observed, *model.decisions)}
    counts = [each for each in model.stated_counts if each.axes <= seen and not each.name.startswith(NEXT)]
    columns = [Variable(name, ()) for name in model.number_columns]
    signs: list[Sign] = [
        Observed(model, each) for each in copies_of(model, [each for each in model.stated_states if each.observed])
    ]
    signs += [Reading(model, each) for each in copies_of(model, [each for each in model.sensors if not each.density])]
    signs += [Number(model, tuple(each.name for each in copies)) for copies in copies_of(model, columns)]
    signs += [Total(model, each) for each in copies_of(model, counts)]
    # A longer time could tell a rule that the episode is about to be cut off, which no real one is.
    longest = steps if steps == model.horizon else math.ceil(steps * _LONGEST_TIME)
    for copies in copies_of(model, model.decisions):
        first = copies[0]
        jobs = tuple(k for k, option in enumerate(first.values) if model.jobs({first.name: option}))
        work = tuple(k for k in jobs if work_in(model, {first.name: first.values[k]}))
        sets = dict.fromkeys([*((k,) for k in jobs), work, jobs])
        signs += [Since(model, copies, options, longest) for options in sets if 0 < len(options) < first.size]
    last_change = model.horizon or model.phase_starts[-1] + 1
    return [sign for sign in (*signs, Clock(model, min(last_change, steps))) if sign.size > 1]


def copies_of(model: Model, variables: Sequence[Variable]) -> list[list[Variable]]:
    """The variables by the name that a rule knows them by."""
    groups: dict[str, list[Variable]] = {}
    for variable in variables:
        groups.setdefault(model.generic(variable.name), []).append(variable)
    return list(groups.values())


def draws_of(density: Density) -> Floats:
    """(regimes, draws, columns): the same normal deviates, as each regime reads them. They come from a Sobol sequence,
    since a search would learn the chance gaps in random ones."""
    normals = scipy.special.ndtri(scipy.stats.qmc.Sobol(len(density.columns), seed=0).random(DRAWS))
    return np.stack([density.sample(np.full(DRAWS, regime), normals) for regime in range(density.size)])


def _round_quantiles(numbers: Floats, is_whole: bool) -> Floats:
    """Each is rounded to the power of ten that is next below the gap to its neighbours."""
    quantiles = np.unique(np.quantile(numbers, np.linspace(0, 1, _NUMBER_CUTS + 2)[1:-1]))
    if is_whole:
        return np.unique(np.floor(quantiles) + 1)
    gaps = np.gradient(quantiles) if len(quantiles) > 1 else np.ones(1)
    places = (-math.floor(math.log10(2 * gap)) for gap in gaps)
    return np.unique([round(float(each), place) for each, place in zip(quantiles, places, strict=True)])


def _spread(numbers: Floats) -> list[int]:
    return sorted({round(each) for each in numbers.tolist()})
