"""Forecasts by simulation: under a policy, or where too much depends on too much for the exact one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ddn.analysis.events import Event, positions_of, true_case
from ddn.analysis.forecasts.predictions import Prediction
from ddn.analysis.sampling_effort import FEWEST_EPISODES, affordable_decisions, episodes_for
from ddn.analysis.watchers import NEVER, FirstTimes, Tallies
from ddn.arrays import Bools, Ints
from ddn.inference.belief import Belief
from ddn.model.factored import Model
from ddn.model.variables import Variable
from ddn.simulation.policy import DefaultPolicy, Policy
from ddn.simulation.results import Simulation
from ddn.simulation.simulator import run_episodes
from ddn.simulation.starting import drawn_start
from ddn.simulation.watching import Watch

_MOST_EPISODES = 10_000
_SHORTEST_SEARCH, _LONGEST_SEARCH = 100, 10_000
_LONGEST_FILTERED_SEARCH = 3000


@dataclass(frozen=True)
class Sampler:
    model: Model
    policy: Policy
    belief: Belief | None
    episodes: int | None
    seed: int
    progress: Callable[[float], None] | None
    workers: int
    scheduler: str | None

    @property
    def step(self) -> int:
        return 0 if self.belief is None else self.belief.step

    def first_times(self, event: Event, steps: int) -> tuple[Ints, Bools, int]:
        """Each episode's time or NEVER; which were cut off while still waiting; and after how many steps."""
        decisions = affordable_decisions(self.model, self.policy)
        limit = _LONGEST_FILTERED_SEARCH if getattr(self.policy, "uses_beliefs", True) else _LONGEST_SEARCH
        longest = max(min(max(decisions // FEWEST_EPISODES, _SHORTEST_SEARCH), limit), steps)
        if self.episodes is None:
            pilot = replace(self, episodes=FEWEST_EPISODES, progress=None).first_times(event, steps)
            waits = np.where(pilot[1], longest, np.maximum(pilot[0], 1))
            episodes = episodes_for(decisions, float(waits.mean()), _MOST_EPISODES)
            return (
                pilot if episodes < 2 * FEWEST_EPISODES else replace(self, episodes=episodes).first_times(event, steps)
            )
        over = self._already_over(self.episodes)
        times = np.full(len(over[0]), NEVER)
        if len(times) and not event.needs_a_reading:
            times[event.holds(true_case(self.model, *over))] = 0
        cut_off = np.zeros(len(times), bool)
        if run := self._run(partial(FirstTimes, event), longest, self.episodes - len(times)):
            found = np.concatenate(run.watched)
            waiting = (found == NEVER) & (run.lengths == longest) & (self.step + longest != self.model.horizon)
            times, cut_off = np.concatenate([times, found]), np.concatenate([cut_off, waiting])
        return times, cut_off, longest

    def predictions(self, variables: Sequence[Variable], steps: int) -> list[Prediction]:
        model, last = self.model, steps
        episodes = self.episodes or episodes_for(affordable_decisions(model, self.policy) / 2, steps, _MOST_EPISODES)
        totals, over = [np.zeros((steps + 1, each.size)) for each in variables], self._already_over(episodes)
        for variable, total in zip(variables, totals, strict=True):
            total[0] = np.bincount(
                positions_of(model, variable, true_case(model, *over)) % variable.size, None, variable.size
            )
        from_step = self.step if isinstance(self.policy, DefaultPolicy) else None
        run = self._run(partial(Tallies, model, variables, max(steps, 1), from_step), steps, episodes - len(over[0]))
        for tallies, good_until in run.watched if run else ():
            last = min(last, good_until)
            for total, tally in zip(totals, tallies, strict=True):
                total += tally[: steps + 1]
        return [
            Prediction.of(model, *pair, simulated=True)
            for pair in zip(variables, (t[: last + 1] for t in totals), strict=True)
        ]

    def _already_over(self, episodes: int) -> tuple[Ints, Ints]:
        """The states and readings of the episodes that can take no step. The simulator draws only the others."""
        model = self.model
        if self.belief is None or (model.ending is None and self.step != model.horizon):
            return np.zeros((0, len(model.states)), np.int32), np.zeros((0, len(model.readables)), np.int32)
        states, readings = drawn_start(self.belief.batch, range(episodes), self.seed + 1)
        if model.ending and self.step != model.horizon:
            over = positions_of(model, model.ending, true_case(model, states, readings)) > 0
            return states[over], readings[over]
        return states, readings

    def _run(self, watch: Watch, steps: int, episodes: int) -> Simulation | None:
        if not episodes:
            return None
        return run_episodes(
            self.model,
            self.policy,
            steps=max(steps, 1),
            episodes=episodes,
            seed=self.seed,
            keep=0,
            belief=self.belief,
            watch=watch,
            progress=self.progress,
            workers=self.workers,
            scheduler=self.scheduler,
        )
