"""What is wrong, and since when: filtered chances of faults, their smoothed onsets, and the Viterbi history.

The answers are exact wherever the filter is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ddn.analysis.health.faults import Fault, Faults, faults_meant
from ddn.analysis.health.surprises import Surprise, surprises
from ddn.arguments import names_wrong_arguments
from ddn.arrays import Ints
from ddn.errors import DDNError, unknown
from ddn.inference.belief import Belief, places_in
from ddn.inference.engine import Progress, Smoother, silent
from ddn.inference.evidence import EvidenceLike, belief_of
from ddn.inference.filter import Filter
from ddn.inference.filtered import FilteredLog
from ddn.inference.log import Log
from ddn.model.factored import Compilable, Model, model_of
from ddn.records import Records
from ddn.wording import exactness, probability


@dataclass(frozen=True, eq=False)
class History(Sequence[dict[str, str]], Records):
    """As a sequence, the state at each step from 0."""

    model: Model
    positions: Ints  # (steps + 1, state variables)
    log_probability: float | None  # given the log; None if the history is approximate

    def spells(self, name: str) -> list[tuple[str, int, int]]:
        """One variable's history as (value, first step, last step)."""
        places = places_in(self.model)
        if name not in places.states:
            raise KeyError(unknown("state variable", name, places.states))
        path = self.positions[:, places.columns[name]]
        values = places.states[name].values
        edges = [0, *(np.flatnonzero(np.diff(path)) + 1).tolist(), len(path)]
        return [(values[path[first]], first, stop - 1) for first, stop in pairwise(edges)]

    def summary(self) -> list[str]:
        if self.log_probability is None:
            return [f"An approximation to the likeliest history of steps 0 to {len(self) - 1}."]
        return [
            f"The likeliest history of steps 0 to {len(self) - 1}, whose log-probability is {self.log_probability:.4g}."
        ]

    def records(self) -> list[dict[str, Any]]:
        return [{"step": step, **state} for step, state in enumerate(self)]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, step: Any) -> Any:
        if isinstance(step, slice):
            return [self[each] for each in range(len(self))[step]]
        state = self.model.state_space.named(self.positions[step])
        return {name: value for name, value in state.items() if name not in self.model.auxiliary}

    def __repr__(self) -> str:
        return f"<History of steps 0 to {len(self) - 1}>"


@dataclass(frozen=True, eq=False)
class Diagnosis(Records):
    faults: list[Fault]  # the likeliest first
    belief: Belief
    method: str  # the filter's, in words

    @property
    def exact(self) -> bool:
        return self.belief.exact

    def summary(self) -> list[str]:
        faults = ", ".join(f"{each.name} ({probability(each.probability)})" for each in self.faults[:3])
        headline = f"The likeliest faults are {faults}." if faults else "The model has no faults to rank."
        first = self.faults[0] if self.faults else None
        if first and first.since is not None:
            headline += f" If present, the first most likely began at step {first.since}."
        return [headline, f"These chances are {exactness(self.exact)}, at step {self.belief.step}."]

    def records(self) -> list[dict[str, Any]]:
        """A row for each fault. It began between `earliest` and `latest` with a probability of at least 0.9."""
        return [
            {"fault": each.name, "variable": each.variable, "probability": each.probability, "since": each.since}
            | {"earliest": each.began_by(0.05), "latest": each.began_by(0.95)}
            for each in self.faults
        ]

    def __repr__(self) -> str:
        faults = (f"{each.name} {probability(each.probability)}" for each in self.faults[:3])
        kind = "Diagnosis" if self.exact else "Approximate diagnosis"
        return f"<{kind} at step {self.belief.step}: {'; '.join(faults)}>"


@dataclass(frozen=True, eq=False, repr=False)
class LogDiagnosis(Diagnosis):
    """What a log adds."""

    history: History  # the likeliest as a whole, which may differ from each step's likeliest state
    surprises: list[Surprise]
    smoothed: FilteredLog

    @property
    def exact(self) -> bool:
        return self.smoothed.exact and all(each.exact for each in self.surprises)


@names_wrong_arguments
def diagnose(
    network: Compilable,
    evidence: EvidenceLike = None,
    faults: Faults = None,
    *,
    top: int = 10,
    progress: Progress = silent,
) -> Diagnosis:
    """Rank the faults. Given a log, also date the `top` likeliest, and find the likeliest history and `top` surprises.

    By default they are the model's `failures`. If it states none, a static network has no faults. In any other, each
    value of a hidden variable is one, except one that it starts in at least two times in three, or that is steered.
    Or name them, as `{"bearing": ["worn", "failed"]}` or `["bearing=worn,failed", "turbine*.health=failed"]`.
    """
    if not (isinstance(top, int) and top >= 1):
        raise DDNError(f"`top` is a whole number of at least 1, not {top!r}")
    tracker = Filter(model_of(network, evidence))
    meant = faults_meant(tracker.start(), faults)
    if not isinstance(evidence, Log):
        belief = belief_of(tracker.model, evidence) or tracker.start()
        return Diagnosis(_ranked(meant, belief), belief, tracker.method)
    smoothed, smoother = tracker.look_back(evidence, progress=lambda share: progress(share / 3))
    ranked = _ranked(meant, smoothed.belief)
    ranked[:top] = [_dated(fault, tracker.model, smoother) for fault in ranked[:top]]
    history = History(tracker.model, *smoother.likeliest())
    unexpected = surprises(tracker, smoothed, top, lambda share: progress((1 + share) / 2))
    return LogDiagnosis(ranked, smoothed.belief, tracker.method, history, unexpected, smoothed)


def _ranked(meant: Sequence[tuple[str, tuple[str, ...]]], belief: Belief) -> list[Fault]:
    now = {name: belief[name] for name in dict(meant)}
    faults = [Fault(name, values, min(sum(now[name][each] for each in values), 1.0)) for name, values in meant]
    return sorted(faults, key=lambda fault: -fault.probability)


def _dated(fault: Fault, model: Model, smoother: Smoother) -> Fault:
    if not fault.probability:
        return fault
    values = places_in(model).states[fault.variable].values
    held = smoother.held(fault.variable, np.array([each in fault.values for each in values]))
    return replace(fault, onset=np.diff(held / held[-1], prepend=0).clip(0)) if held[-1] else fault
