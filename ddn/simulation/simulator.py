"""The one simulator: decide, act, observe, update, for a block of episodes at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.errors import DDNError, TooLargeError
from ddn.inference.belief import BLANK, Beliefs
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.model.factored import Model
from ddn.model.variables import ENDING, STEP, Variable, label, next_name
from ddn.simulation.policy import Policy, Situation
from ddn.simulation.results import Episode, Simulation

DEFAULT_STEPS = 20
MOST_EPISODES = 50_000_000
MOST_KEPT_CELLS = 200_000_000
_BLOCK_EPISODES = 4096
_BLOCK_BELIEF_CELLS = 2**23


def run_episodes(
    model: Model,
    policy: Policy,
    *,
    steps: int | None = None,
    episodes: int = 1,
    seed: int = 0,
    keep: int = 1,
    progress: Callable[[float], None] | None = None,
) -> Simulation:
    """Simulate, keeping the first `keep` episodes in full. `progress` is told the fraction done.

    Each block of episodes has one random stream for the world and one for the policy, and the world draws the
    same numbers whatever is decided. So two policies run with one seed meet the same luck.
    """
    steps = min(steps, model.horizon or steps) if steps is not None else model.horizon or DEFAULT_STEPS
    if steps < 1 or episodes < 1 or seed < 0:
        raise DDNError("steps and episodes are at least 1, and the seed is not negative")
    kept_cells = min(keep, episodes) * steps * (len(model.states) + len(model.readables) + len(model.utilities) + 2)
    if episodes > MOST_EPISODES or kept_cells > MOST_KEPT_CELLS:
        raise TooLargeError(f"the limits are {MOST_EPISODES:,} episodes, and {MOST_KEPT_CELLS:,} cells of history kept")
    hidden_cells = math.prod(state.size for state in model.hidden)
    size = min(max(_BLOCK_BELIEF_CELLS // hidden_cells, 16), _BLOCK_EPISODES)
    tracker = Filter(model) if getattr(policy, "uses_beliefs", True) else None
    utilities, lengths, kept = [], [], []
    for number, first in enumerate(range(0, episodes, size)):
        block = _Block(
            model, np.arange(first, min(first + size, episodes)), keep, np.random.SeedSequence([seed, number])
        )
        block.begin(tracker)
        for step in range(steps):
            if len(block.running):
                block.take_step(step, policy, tracker)
                if progress:
                    progress((first + len(block.numbers) * (step + 1) / steps) / episodes)
        block.finish(steps)
        utilities.append(block.utilities)
        lengths.append(block.lengths)
        kept += block.episodes(name_units=min(keep, episodes) > 1)
    by_utility = dict(zip(_utility_names(model), np.concatenate(utilities).T, strict=True))
    return Simulation(steps, seed, by_utility, np.concatenate(lengths), kept)


def _utility_names(model: Model) -> list[str]:
    return [
        *model.utilities,
        *(f"final.{name}" for name in model.final_utilities),
        *[f"({ENDING})"] * bool(model.ending),
    ]


class _Block:
    def __init__(self, model: Model, numbers: Ints, keep: int, seeds: np.random.SeedSequence) -> None:
        self.model, self.numbers = model, numbers
        self.world, self.policy_random = map(np.random.default_rng, seeds.spawn(2))
        self.memory: dict[str, object] = {}
        self.running = np.arange(len(numbers))
        self.utilities = np.zeros((len(numbers), len(_utility_names(model))))
        self.lengths = np.zeros(len(numbers), np.int64)
        self.beliefs: Beliefs | None = None
        self.kept = int(np.count_nonzero(numbers < keep))
        self.history: list[tuple[Ints, Ints, Ints, Ints, Floats]] = []

    def begin(self, tracker: Filter | None) -> None:
        model, count = self.model, len(self.numbers)
        uniforms, case = self._uniforms(), {}
        for state in model.initial_order:
            case[state.name] = state.initial.sample(case, next(uniforms))
        options = np.tile(np.array(model.start_options, np.int32), (count, 1))
        case = {next_name(name): values for name, values in case.items()} | _by_name(model.decisions, options)
        case[STEP] = np.zeros(count, int)
        for sensor in model.emitters:
            if model.read_at_start or sensor is model.ending:
                case[sensor.name] = sensor.reading.sample(case, next(uniforms))
        rows = Log(model, options, self._readings(case))
        self.beliefs = tracker.begin(rows) if tracker else None
        self._arrive(case, rows, np.zeros(count), 0)

    def take_step(self, step: int, policy: Policy, tracker: Filter | None) -> None:
        model = self.model
        numbers = self.numbers[self.running]
        situation = Situation(model, step, numbers, self.readings, self.beliefs, self.policy_random, self.memory)
        options = self._checked(policy.choose(situation), step)
        case = _by_name(model.states, self.states) | _by_name(model.decisions, options)
        case[STEP] = np.full(len(options), model.phase(step))
        uniforms = self._uniforms()
        for table in (*(state.transition for state in model.transition_order), *(s.reading for s in model.emitters)):
            case[table.axes[-1]] = table.sample(case, next(uniforms))
        case = model.with_counts(case)
        paid = np.zeros((len(options), len(model.utilities)))
        for column, table in enumerate(model.utilities.values()):
            paid[:, column] = table.lookup(case)
        self.utilities[self.running, : paid.shape[1]] += model.discount**step * paid
        self.lengths[self.running] += 1
        rows = Log(model, options, self._readings(case))
        if tracker and self.beliefs:
            self.beliefs = tracker.advance(self.beliefs, rows)[0]
        self._arrive(case, rows, paid.sum(axis=1), step + 1)

    def finish(self, steps: int) -> None:
        model = self.model
        case = model.with_counts(_by_name(model.states, self.states))
        for column, table in enumerate(model.final_utilities.values() if steps == model.horizon else ()):
            paid = model.discount**steps * table.lookup(case)
            self.utilities[self.running, len(model.utilities) + column] = paid

    def episodes(self, name_units: bool) -> list[Episode]:
        if not self.kept:
            return []
        owners, states, options, readings, paid = (np.concatenate(part) for part in zip(*self.history, strict=True))
        order = np.argsort(owners, kind="stable")
        episodes = []
        for number, rows in enumerate(np.split(order, np.cumsum(self.lengths[: self.kept] + 1)[:-1])):
            log = Log(self.model, options[rows], readings[rows], has_start=True)
            log = replace(log, unit=str(self.numbers[number] + 1)) if name_units else log
            episodes.append(Episode(log, states[rows], paid[rows], float(self.utilities[number].sum())))
        return episodes

    def _uniforms(self) -> Iterator[Floats]:
        """Draws for every episode, ended or not, so that one episode's luck does not depend on the others'."""
        drawn = self.world.random((len(self.model.states) + len(self.model.emitters), len(self.numbers)))
        return iter(drawn[:, self.running])

    def _readings(self, case: Mapping[str, Ints]) -> Ints:
        model = self.model
        readings = np.full((len(self.running), len(model.readables)), BLANK, np.int32)
        for column, state in enumerate(model.observed):
            readings[:, column] = case[next_name(state.name)]
        for column, sensor in enumerate(model.emitters, len(model.observed)):
            if sensor.name in case:
                silent = sensor.sometimes_silent & (case[sensor.name] == sensor.size - 1)
                readings[:, column] = np.where(silent, BLANK, case[sensor.name])
        return readings

    def _arrive(self, case: Mapping[str, Ints], rows: Log, paid: Floats, step: int) -> None:
        model = self.model
        self.states = np.column_stack([case[next_name(state.name)] for state in model.states])
        self.readings = rows.readings
        if kept := int(np.searchsorted(self.running, self.kept)):
            parts = (self.running, self.states, rows.actions, rows.readings, paid)
            self.history.append(tuple(part[:kept].copy() for part in parts))  # type: ignore[arg-type]
        if model.ending and case[ENDING].any():
            self.utilities[self.running, -1] = model.discount**step * np.array(model.ending.worth)[case[ENDING]]
            going_on = case[ENDING] == 0
            self.running, self.states, self.readings = (a[going_on] for a in (self.running, self.states, self.readings))
            self.beliefs = self.beliefs.take(going_on) if self.beliefs else None

    def _checked(self, chosen: Ints, step: int) -> Ints:
        model, options = self.model, np.asarray(chosen)
        shape = (len(self.running), len(model.decisions))
        fits = options.shape == shape and options.dtype.kind in "iub"
        if not (fits and (options >= 0).all() and (options < np.array(model.action_space.shape)).all()):
            raise DDNError(f"a policy must return an integer array of shape {shape} that holds options' positions")
        options = options.astype(np.int32)
        for row in np.flatnonzero(model.forbids(self.readings[:, : len(model.observed)], options, step))[:1]:
            action = label({each.name: each.values[k] for each, k in zip(model.decisions, options[row], strict=True)})
            raise DDNError(f"at step {step} the policy chose {action}, which the model forbids there")
        return options


def _by_name(variables: Sequence[Variable], positions: Ints) -> dict[str, Ints]:
    return {variable.name: positions[:, column] for column, variable in enumerate(variables)}
