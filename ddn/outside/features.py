"""What an agent may know, as one vector. Training and scoring share this, so an agent sees the same in both."""

from collections.abc import Mapping

import numpy as np

from ddn.arrays import Floats, Ints, spans
from ddn.errors import DDNError, TooLargeError, unknown
from ddn.inference.belief import Beliefs
from ddn.model.distributions.density import Density
from ddn.model.factored import Model
from ddn.model.variables import STEP, Space, Variable, amount
from ddn.simulation.policy import Situation

VIEWS = ("readings", "belief", "joint")
MOST_FEATURES = 1_000_000  # 4 MB an observation, past what a learner can use


def check_view(observe: str, views: tuple[str, ...] = VIEWS) -> None:
    if observe not in views:
        raise DDNError(f"`observe`: {unknown('choice', observe, views)}")


class Features:
    """In order: one-hot variables or their distributions; the joint belief, or numbers and whether each was read;
    for each cap, the shares of its amount and of its period that are gone; the time."""

    def __init__(self, model: Model, observe: str) -> None:
        check_view(observe)
        if not model.decisions:
            raise DDNError("this model has no decisions for an agent to take; add one under `decisions`")
        self.model = model
        self.observe = observe
        shown = (*model.observed, *model.sensors)
        discrete = np.flatnonzero([each.name not in model.densities for each in shown])
        self._variables: tuple[Variable, ...] = {
            "readings": (*(shown[column] for column in discrete), *model.decisions),
            "belief": model.states,
            "joint": model.observed,
        }[observe]
        sizes = np.array([len(each.stated_values) for each in self._variables], int)
        # The first features each say whether some variable has some position.
        self._owners, self._positions = spans(np.zeros_like(sizes), sizes)
        if observe == "readings":  # among the readables and then the decisions
            columns = np.append(discrete, len(model.readables) + np.arange(len(model.decisions)))
            self._owners = columns[self._owners]
        self._joint = Space(model.hidden) if observe == "joint" and model.hidden else None
        self._columns = list(model.number_columns) if observe == "readings" else []
        # Once the tables have stopped changing, the time matters only if there is a horizon.
        self._last_step = model.horizon or model.phase_starts[-1]
        first = len(self._owners)
        more = 2 * len(self._columns) if self._joint is None else self._joint.size
        self._middle = slice(first, first + more)
        self.size = first + more + 2 * len(model.caps) + bool(self._last_step)
        if self.size > MOST_FEATURES:
            cure = '; use observe="belief"' if observe == "joint" else ""
            raise TooLargeError(f"an observation has {amount(self.size)} numbers; the limit is {MOST_FEATURES:,}{cure}")

    def names(self) -> list[str]:
        names = [f"{each.name}={value}" for each in self._variables for value in each.stated_values]
        if self._joint is not None:
            cases = map(self._joint.assignment, range(self._joint.size))
            names += [", ".join(f"{name}={value}" for name, value in case.items()) for case in cases]
        names += self._columns + [f"{column} read" for column in self._columns]
        names += [f"{cap.name} {what}" for cap in self.model.caps for what in ("spent", "elapsed")]
        return [*names, STEP] if self._last_step else names

    def bounds(self) -> tuple[Floats, Floats]:
        low = np.zeros(self.size, np.float32)
        high = np.ones(self.size, np.float32)
        first = self._middle.start
        for each in self.model.densities.values() if self._columns else ():
            width = len(each.columns)
            low[first : first + width], high[first : first + width] = _range_of(each)
            first += width
        return low, high

    def of(self, situation: Situation, taken: Ints) -> Floats:
        """(episodes, features), given the (episodes, decisions) last taken, which are negative at the start."""
        if self.observe == "readings":
            leading = self.of_readings(situation.readings, taken, situation.numbers)
        else:
            assert situation.beliefs is not None
            leading = self.of_beliefs(situation.beliefs)
        return self.completed(leading, situation.step, situation.spending())

    def of_readings(self, readings: Ints, taken: Ints, numbers: Mapping[str, Floats]) -> Floats:
        """The leading features, which are those before the caps and the time."""
        flags = np.concatenate((readings, taken), axis=1).take(self._owners, axis=1) == self._positions
        if not self._columns:
            return np.asarray(flags, np.float32)
        measured = np.concatenate([numbers[name] for name in self.model.densities], axis=1)
        is_read = measured == measured  # NaN is not
        return np.concatenate((flags, np.where(is_read, measured, 0), is_read), axis=1, dtype=np.float32)

    def of_beliefs(self, beliefs: Beliefs) -> Floats:
        """Likewise."""
        marginals = beliefs.marginals([each.name for each in self._variables])
        if self._joint is None:
            return marginals
        return np.hstack([marginals, beliefs.joint([each.name for each in self.model.hidden])])

    def of_flat_states(self) -> Floats:
        """(flat states, leading features): those of a belief that is sure of each."""
        space = self.model.state_space
        positions = space.split(np.arange(space.size))
        is_shown = np.array([each in self._variables for each in self.model.states])
        flags = positions[:, is_shown][:, self._owners] == self._positions
        if self._joint is not None:
            hidden = self._joint.join(positions[:, ~is_shown])
            flags = np.hstack([flags, hidden[:, None] == np.arange(self._joint.size)])
        return np.asarray(flags, np.float64)

    def completed(self, leading: Floats, step: int, spent: Floats) -> Floats:
        """All the features, from the leading ones."""
        if self.size == self._middle.stop:
            return leading.astype(np.float32, copy=False)
        vectors = np.empty((len(leading), self.size), np.float32)
        vectors[:, : self._middle.stop] = leading
        for k, cap in enumerate(self.model.caps):
            vectors[:, self._middle.stop + 2 * k] = np.minimum(spent[:, k] / (cap.at_most or 1), 1)
            vectors[:, self._middle.stop + 2 * k + 1] = step % cap.period / cap.period
        if self._last_step:
            vectors[:, -1] = min(step / self._last_step, 1)
        return vectors


def _range_of(density: Density) -> tuple[Floats, Floats]:
    """By column, bounds on what a simulation can draw, which include the 0 that stands for a blank."""
    furthest = 9  # no normal draw from a 53-bit uniform goes further
    if len(density.columns) == 1:
        regimes = np.arange(density.size)
        lows, highs = (density.from_normals(regimes, np.full((density.size, 1), z)) for z in (-furthest, furthest))
    else:
        reach = furthest * np.sqrt(len(density.columns)) * density.deviations
        lows, highs = density.means - reach, density.means + reach
    return lows.min(axis=0, initial=0), highs.max(axis=0, initial=0)
