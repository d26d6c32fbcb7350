"""Draws of a network's numbers given the logs, and what follows from them."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ddn.analysis.events import EventLike
from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats
from ddn.checks import check_whole_number
from ddn.errors import DDNError
from ddn.extras import optional
from ddn.inference.engine import Progress, silent
from ddn.inference.evidence import EvidenceLike
from ddn.learning.across_draws import AdviceAcrossDraws, ForecastBands, advice_across, forecast_bands
from ddn.learning.problem import Problem
from ddn.learning.replication import Check, checks_of
from ddn.network.blueprint import Blueprint
from ddn.records import Records
from ddn.wording import counted

if TYPE_CHECKING:
    from ddn.network.network import DynamicDecisionNetwork

MOST_DRAWS = 1_000_000


@dataclass(frozen=True, eq=False)
class Posterior(Records):
    """Everything here is approximate, since it comes from a sample. A `level` is an interval's probability."""

    _problem: Problem
    _fitted: Floats
    _draws: Floats  # (chains, draws, slots)

    @property
    def draws(self) -> dict[str, Floats]:
        """(chains, draws) for each learned number, in the order of `records`."""
        return {
            f"{each.name}: {part}" if part else each.name: self._draws[:, :, slot]
            for each in self._problem.unknowns
            for part, slot in zip(each.parts, each.slots, strict=True)
        }

    def summary(self) -> list[str]:
        chains, draws, _ = self._draws.shape
        return [
            f"{len(self.draws):,} numbers, from {chains} chains of {draws:,} draws (approximate). Intervals are 90%."
        ]

    def records(self, level: float = 0.9) -> list[dict[str, Any]]:
        """A row for each learned number, with its central interval."""
        low, high = np.quantile(self._draws, _tails(level), axis=(0, 1))
        columns = {"fitted": self._fitted, "mean": self._draws.mean(axis=(0, 1)), "low": low, "high": high}
        return [
            each.labels(part) | {name: float(column[slot]) for name, column in columns.items()}
            for each in self._problem.unknowns
            for part, slot in zip(each.parts, each.slots, strict=True)
        ]

    def to_arviz(self) -> Any:
        """The draws as an xarray `Dataset`, which ArviZ's functions take: a variable for each number."""
        named = {name: (("chain", "draw"), draws) for name, draws in self.draws.items()}
        coordinates = dict(zip(("chain", "draw"), map(range, self._draws.shape), strict=False))
        return optional("xarray", "arviz").Dataset(named, coordinates)

    def diagnostics(self) -> dict[str, tuple[float, float]]:
        """ArviZ's R-hat and bulk effective sample size, for each number that varies."""
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # it announces its next version
            arviz = optional("arviz", "arviz")
        varying = {name: draws for name, draws in self.draws.items() if np.ptp(draws, axis=1).all()}
        return {name: (float(arviz.rhat(draws)), float(arviz.ess(draws))) for name, draws in varying.items()}

    def networks(self, count: int = 100) -> Iterator["DynamicDecisionNetwork"]:
        """Networks from draws that are evenly spread over the chains."""
        return map(self._problem.network, self._some(count))

    @names_wrong_arguments
    def check(self, count: int = 100, *, seed: int = 0, progress: Progress = silent) -> list[Check]:
        """Posterior predictive checks: do the logs look like readings that the model would have given?"""
        check_whole_number("count", count, 20, MOST_DRAWS)
        return checks_of(self._problem, np.resize(self._some(count), (count, len(self._fitted))), seed, progress)

    @names_wrong_arguments
    def forecast(
        self,
        evidence: EvidenceLike = None,
        *,
        event: EventLike | None = None,
        steps: int | None = None,
        level: float = 0.9,
        count: int = 100,
        progress: Progress = silent,
    ) -> ForecastBands:
        """When the event first holds given a unit's `evidence`, under the default decisions, with credible bands."""
        fitted, tails = self._problem.blueprint(self._fitted), _tails(level)
        return forecast_bands(fitted, self._watched(count, progress), event, evidence, steps, tails)

    @names_wrong_arguments
    def advice(
        self, evidence: EvidenceLike = None, *, horizon: int | None = None, count: int = 40, progress: Progress = silent
    ) -> AdviceAcrossDraws:
        """The fitted network's advice given a unit's `evidence`, and how often it is also a draw's."""
        return advice_across(self._problem.blueprint(self._fitted), self._watched(count, progress), evidence, horizon)

    def _some(self, count: int) -> Floats:
        check_whole_number("count", count, 1, MOST_DRAWS)
        draws = self._draws.reshape(-1, len(self._fitted))
        return draws.take(np.unique(np.linspace(0, len(draws) - 1, count).astype(int)), axis=0)

    def _watched(self, count: int, progress: Progress) -> Iterator[Blueprint]:
        for number, numbers in enumerate(self._some(count)):
            progress(number / count)
            yield self._problem.blueprint(numbers)

    def __repr__(self) -> str:
        chains, draws, _ = self._draws.shape
        return f"<Posterior: {counted(chains, 'chain')} of {counted(draws, 'draw')}>"


def _tails(level: float) -> tuple[float, float]:
    if not (isinstance(level, float) and 0 < level < 1):
        raise DDNError(f"an interval's level lies above 0 and below 1, not {level!r}")
    return (1 - level) / 2, (1 + level) / 2
