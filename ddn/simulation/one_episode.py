"""Ancestral sampling of one episode at a time. Calls are then all of the cost, so a step is one call of a kernel."""

import math
from collections.abc import Mapping

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.inference.belief import BLANK
from ddn.inference.log import Log
from ddn.jit import Kernel
from ddn.model.factored import Model
from ddn.model.variables import STEP
from ddn.simulation.program import RUN_HELPERS, Program, run
from ddn.simulation.sampler import Sampler

# Seeding a moment's stream takes longer than a step, so it is drawn for many episodes at once.
_MOST_EPISODES = 256
_MOST_UNIFORMS = 2_000_000


def _advance(
    program: Program, places: Ints, case: Ints, options: Ints, phase: int, uniforms: Floats, readings: Ints
) -> float:
    """Run a step's parts, of which the last counts the bans, and return what they pay; NaN if it is banned. Otherwise
    the next states become the present ones. `places` is laid out as it is unpacked here, and then has each readable's
    slot and its value of silence."""
    first_part, last_part, states, first_decision, step_slot = places[:5]
    for decision in range(options.shape[1]):
        case[first_decision + decision] = options[0, decision]
    case[step_slot] = phase
    paid = 0.0
    for part in range(first_part, last_part + 1):
        found = run(program, part, case, uniforms, -states, 0.0)
        if part == last_part and found:
            return np.nan
        paid += found
    for column in range(readings.shape[1]):
        position = case[places[5 + 2 * column]]
        readings[0, column] = BLANK if position == places[6 + 2 * column] else position
    for state in range(states):
        case[state] = case[states + state]
    return paid


_kernel = Kernel(_advance, RUN_HELPERS)


class EpisodeSampler(Sampler):
    """Episode k of a seed meets the same random numbers as it does in a simulation. Arrays have one row."""

    readings: Ints
    numbers: Mapping[str, Floats]

    def __init__(self, model: Model, steps: int) -> None:
        """An episode has at most so many `steps`."""
        super().__init__(model, [model.forbidden])
        # Whoever steps singly is training an agent, and takes millions of steps.
        self._advance = _kernel.sized(math.inf)
        head = [self._step_parts[0], self._step_parts[-1], self._size, self._decisions.start, self._slots[STEP]]
        self._places = np.append(head, np.column_stack([self._readables, self._silences])).astype(np.int64)
        self._case = np.zeros(len(self._slots), np.int64)
        self._together = min(max(_MOST_UNIFORMS // (self.draws * (steps + 1)), 1), _MOST_EPISODES)
        self._drawn: dict[int, Floats] = {}  # by moment
        self._starts: tuple[Ints, Log]
        self._seed = -1
        self._episodes = range(0)
        self._row = 0

    def start(self, seed: int, episode: int) -> None:
        if seed != self._seed or episode not in self._episodes:
            # A caller who seeds every episode has no use for the next ones.
            count = self._together if seed == self._seed else 1
            self._seed = seed
            self._episodes = range(episode, episode + count)
            self._drawn.clear()
            self._starts = self.begin(self.uniforms(self._episodes, 0, seed))
        self._row = row = episode - self._episodes.start
        states, rows = self._starts
        self._case[: self._size] = states[row]
        self.readings = rows.readings[row : row + 1]
        self.numbers = {name: each[row : row + 1] for name, each in rows.numbers.items()}

    def take(self, options: Ints, step: int) -> float | None:
        """What the step pays. If the options are forbidden, it is None and no step is taken."""
        if step + 1 not in self._drawn:
            self._drawn[step + 1] = self.uniforms(self._episodes, step + 1, self._seed)
        uniforms = self._drawn[step + 1][self._row]
        readings = np.empty_like(self.readings)
        phase = self.model.phase(step)
        paid = self._advance(self._program, self._places, self._case, options, phase, uniforms, readings)
        if math.isnan(paid):
            return None
        self.readings = readings
        if self.model.densities:
            self.numbers = self._measure(self._case[None], readings, uniforms[None])
        return paid

    def final_utility(self) -> float:
        return float(self.final_utilities(self._case[None, : self._size]).sum()) if self.model.final_utilities else 0.0
