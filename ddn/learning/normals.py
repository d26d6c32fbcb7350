"""The means and spreads of a Gaussian sensor, and how they follow from weighted readings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ddn.arrays import Bools, Floats, Ints, alike_rows
from ddn.learning.chains import Measured
from ddn.learning.chances import too_few
from ddn.learning.ledger import ZERO, Kind, Ledger, Unknown
from ddn.model.gaussian import log_densities
from ddn.network.plain import is_list
from ddn.network.sources import Place, Source, outcomes_of, scalars_in

_LEAST_VARIANCE = 1e-8  # as a share of the expected one, so that a constant column leaves a density

Pool = tuple[Floats, Floats]  # a count of readings, and their squares about their means


@dataclass(frozen=True)
class Moments:
    """Of the readings, about a fixed centre."""

    counts: Floats  # (variants, regimes)
    sums: Floats  # (variants, regimes, columns)
    squares: Floats  # (variants, spreads, columns, columns)


@dataclass(frozen=True)
class _Batch:
    """Readings of one sensor that have the same columns filled in."""

    variant: int
    measured: Measured
    rows: Ints | slice
    columns: Ints
    centred: Floats  # (readings, 1 + those columns), after a column of ones


class Normals:
    """One written `reading`, as each variant has it. Regimes that give no spread of their own share the sensor's."""

    def __init__(self, ledger: Ledger, sources: Sequence[Source], fixed: bool) -> None:
        first = sources[0]
        self._columns = [str(each) for each in first.node.get("columns", [first.node_place[-1]])]
        outcomes, size = outcomes_of(first), len(self._columns)
        holders: dict[Place, tuple[Mapping[str, Any], str]] = {}
        spread_of = []
        for place, then, case in outcomes:
            is_own = bool(then.keys() & {"sd", "covariance"})
            holders.setdefault(place if is_own else first.node_place, (then, case) if is_own else (first.node, ""))
            spread_of.append(len(holders) - 1 if is_own else list(holders).index(first.node_place))
        self._spread_of, self._members = np.array(spread_of), np.equal.outer(spread_of, range(len(holders))) * 1.0
        self._shared_spread = np.array([place == first.node_place for place in holders])
        self.shared = first.node_place if self._shared_spread.any() else first.place
        self._is_sd = np.array(["sd" in holder for holder, _ in holders.values()])
        self._means = np.zeros((len(sources), len(outcomes), size), np.int64)
        self._spreads = np.full((len(sources), len(holders), size, size), ZERO)
        self._variants = {name: number for number, source in enumerate(sources) for name in source.tables}
        self._unknowns: list[tuple[Unknown, Kind]] = []  # the means, then the spreads
        for variant, source in enumerate(sources):
            self._unknowns = []
            for regime, (place, then, case) in enumerate(outcomes):
                self._means[variant, regime] = self._enter(ledger, source, place, then, "mean", case, fixed)
            for spread, (place, (holder, case)) in enumerate(holders.items()):
                slots = self._enter(
                    ledger, source, place, holder, "sd" if "sd" in holder else "covariance", case, fixed
                )
                matrix = self._spreads[variant, spread]
                matrix[np.diag_indices(size) if "sd" in holder else np.ones((size, size), bool)] = slots
        is_free = np.array([kind is Kind.FREE for _, kind in self._unknowns])
        self._free_means, self._free_spreads = is_free[: len(outcomes)], is_free[len(outcomes) :]

    def _enter(
        self, ledger: Ledger, source: Source, place: Place, holder: Mapping[str, Any], key: str, case: str, fixed: bool
    ) -> Ints:
        entries = list(scalars_in((*place, key), holder[key]))
        slots, kind = ledger.enter(source, entries, fixed)
        parts = [f"{key}({each})" for each in self._columns] if is_list(holder[key]) else [key]
        shown = slots
        if key == "covariance":
            parts = [f"cov({a}, {b})" for a, b in combinations_with_replacement(self._columns, 2)]
            shown = slots.reshape(len(self._columns), -1)[np.triu_indices(len(self._columns))]
        self._unknowns.append((Unknown(source.name, case, entries[-1][0], parts, shown), kind))
        return slots

    def close(self, start: Floats, prior: float, follows: Bools, measured: Sequence[Measured]) -> None:
        """Set the prior: `prior` readings for each mean and spread. So that a wild guess does little harm, a mean's are
        as loose as the data lie about it, and a spread's no wider than the data."""
        self._prior = prior
        learned = [k for k, (each, kind) in enumerate(self._unknowns) if kind is Kind.FREE or follows[each.slots].any()]
        ranks = {case: rank for rank, case in enumerate(dict.fromkeys(each.case for each, _ in self._unknowns))}
        self._learned = sorted(learned, key=lambda number: ranks[self._unknowns[number][0].case])
        self.is_tied = bool(follows[self._means].any() or follows[self._spreads].any())
        own = [each for each in measured if each.sensor in self._variants]
        readings = np.concatenate([np.zeros((0, len(self._columns))), *(each.numbers for each in own)])
        counts = np.maximum((~np.isnan(readings)).sum(axis=0), 1)
        self._centre = np.nansum(readings, axis=0) / counts
        overall = np.nansum((readings - self._centre) ** 2, axis=0) / counts
        self._start_means, covariances = self._unpacked(start)
        variances = covariances.diagonal(axis1=2, axis2=3)
        self._looseness = variances[:, self._spread_of] + overall + self._start_means**2
        shrink = np.sqrt(np.where(overall > _LEAST_VARIANCE * variances, np.minimum(overall / variances, 1), 1))
        self._expected = covariances * shrink[..., None] * shrink[..., None, :]
        self._least = np.sqrt(_LEAST_VARIANCE * self._expected.diagonal(axis1=2, axis2=3).min(axis=0))
        self._overall = overall
        self._batches = [batch for each in own for batch in self._batches_of(each)]

    def _batches_of(self, measured: Measured) -> Iterator[_Batch]:
        blank = np.isnan(measured.numbers)
        groups: Sequence[Ints | slice] = alike_rows(blank) if blank.any() else [slice(None)] * bool(len(blank))
        for rows in groups:
            columns = np.flatnonzero(~blank[rows][0])
            centred = np.insert((measured.numbers[rows] - self._centre)[:, columns], 0, 1.0, axis=1)
            yield _Batch(self._variants[measured.sensor], measured, rows, columns, np.asfortranarray(centred))

    @property
    def unknowns(self) -> list[Unknown]:
        return [self._unknowns[number][0] for number in self._learned]

    def _unpacked(self, numbers: Floats) -> tuple[Floats, Floats]:
        """The means about the centre, and a covariance for each spread."""
        spreads = numbers[self._spreads]
        return numbers[self._means] - self._centre, np.where(self._is_sd[:, None, None], spreads**2, spreads)

    def write_densities(self, numbers: Floats, measured: Sequence[Measured], densities: Floats) -> None:
        covariances = self._unpacked(numbers)[1][:, self._spread_of]
        for each in measured:
            if (variant := self._variants.get(each.sensor)) is not None:
                logs = log_densities(numbers[self._means[variant]], covariances[variant], each.numbers)
                densities[each.densities] = logs.ravel()

    def moments(self, numbers: Floats, shares: Floats, random: np.random.Generator | None) -> Moments:
        """A group's blank cells count as expected given the rest of their row or, with `random`, as drawn."""
        means, covariances = self._unpacked(numbers)
        total = Moments(np.zeros(means.shape[:2]), np.zeros(means.shape), np.zeros(covariances.shape))
        for batch in self._batches:
            variant, read, centred = batch.variant, batch.columns, batch.centred
            weights = shares[batch.measured.densities].reshape(-1, means.shape[1])[batch.rows]
            if is_partial := len(read) < len(self._columns):
                own = covariances[variant]
                gains = np.linalg.solve(own[:, read[:, None], read], own[:, read]).mT
                offsets = means[variant] - np.einsum("rco,ro->rc", gains[self._spread_of], means[variant][:, read])
            if is_partial and random is not None:
                regimes, is_partial = weights.argmax(axis=1), False
                spreads, normal = self._spread_of[regimes], random.normal(size=(len(regimes), len(self._columns)))
                noise = np.einsum("ncd,nd->nc", np.linalg.cholesky(own)[spreads], normal)
                filled = (
                    offsets[regimes] + noise + np.einsum("nco,no->nc", gains[spreads], centred[:, 1:] - noise[:, read])
                )
                centred = np.insert(filled, 0, 1.0, axis=1)
            firsts, readings = (centred.T @ weights).T, centred[:, 1:]
            counts, sums = firsts[:, 0], firsts[:, 1:]
            by_spread = weights if len(self._is_sd) == len(counts) else weights @ self._members
            if readings.shape[1] == 1:
                squares = ((readings**2).T @ by_spread).reshape(-1, 1, 1)
            else:
                squares = np.array([(readings.T * each) @ readings for each in by_spread.T])
            if is_partial:
                sums = np.einsum("rco,ro->rc", gains[self._spread_of], sums)
                unexplained = (counts @ self._members)[:, None, None] * (own - gains @ own[:, read])
                squares = gains @ squares @ gains.mT + self._shift(offsets, counts, sums) + unexplained
                sums = sums + counts[:, None] * offsets
            total.counts[variant] += counts
            total.sums[variant] += sums
            total.squares[variant] += squares
        return total

    def _shift(self, by: Floats, counts: Floats, sums: Floats) -> Floats:
        """What each spread's squares gain when every regime's readings move `by` so much."""
        half = by[..., None] * (sums + counts[..., None] * by / 2)[..., None, :]
        pooled = (self._members.T @ half.reshape(*half.shape[:-2], -1)).reshape(*half.shape[:-3], -1, *half.shape[-2:])
        return np.asarray(pooled + pooled.mT)

    def _scatter(self, means: Floats, moments: Moments, prior: float) -> tuple[Floats, Floats]:
        """By variant and spread, with the prior's: the count of readings, and their squares about the means."""
        share, squares = prior / len(means), moments.squares + self._shift(-means, moments.counts, moments.sums)
        return moments.counts @ self._members + share, squares + share * self._expected

    def update(
        self,
        numbers: Floats,
        moments: Moments,
        random: np.random.Generator | None,
        pools: dict[Place, Pool],
        is_last: bool,
    ) -> None:
        """The likeliest free means and then spreads or, with `random`, a draw of them. Where `differences` give a
        sensor several readings, each adds to the pool for the spread that they share, and the last sets it."""
        prior, size = self._prior + (random is not None), len(self._columns)
        means, covariances = self._unpacked(numbers)
        precisions, pull = np.linalg.inv(covariances)[:, self._spread_of], prior / len(means) / self._looseness
        weights = (moments.counts[..., None, None] * precisions + pull[..., None] * np.eye(size)).sum(axis=0)
        targets = (precisions @ moments.sums[..., None] + (pull * self._start_means)[..., None]).sum(axis=0)
        moved = self._free_means & (moments.counts.sum(axis=0) + prior > 1e-100)
        weights, targets = weights[moved], targets[moved]
        if random is not None:
            targets += np.linalg.cholesky(weights) @ random.normal(size=targets.shape)
        means[:, moved] = np.linalg.solve(weights, targets)[..., 0]
        numbers[self._means[0, moved]] = means[0, moved] + self._centre
        counts, squares = (each.sum(axis=0) for each in self._scatter(means, moments, prior))
        for own, earlier in zip((counts, squares), pools.get(self.shared, (0, 0)), strict=True):
            own[self._shared_spread] += earlier
        pools[self.shared] = counts[self._shared_spread], squares[self._shared_spread]
        moved = self._free_spreads & (counts > 1e-100) & (is_last | ~self._shared_spread)
        if (chosen := moved & self._is_sd).any():
            # One `sd` for a whole group has the same slot in every column.
            slots, pooled = np.unique(self._spreads[0, chosen].diagonal(axis1=1, axis2=2), return_inverse=True)
            cases, floors = counts[chosen].repeat(size), self._least[chosen].ravel() ** 2
            sums = np.maximum(squares[chosen].diagonal(axis1=1, axis2=2).ravel(), cases * floors)
            cases = np.bincount(pooled.ravel(), cases)
            numbers[slots] = np.sqrt(
                np.bincount(pooled.ravel(), sums) / (random.chisquare(cases + 1) if random else cases)
            )
        if (chosen := moved & ~self._is_sd).any():
            cases, scales = counts[chosen, None, None], self._least[chosen, :, None] * self._least[chosen, None]
            sizes, axes = np.linalg.eigh(squares[chosen] / cases / scales)
            roots = axes * np.sqrt(np.maximum(sizes, np.maximum(1e-11 * sizes[:, -1:], 1)))[:, None]
            if random is not None:  # inverse Wishart, by Bartlett's decomposition
                lower = np.tril(random.normal(size=roots.shape), -1)
                lower += np.eye(size) * np.sqrt(random.chisquare(cases + size - np.arange(size)))
                roots = roots @ np.linalg.inv(lower).mT * np.sqrt(cases)
            numbers[self._spreads[0, chosen]] = roots @ roots.mT * scales

    def rescale(self, numbers: Floats, measured: Sequence[Measured]) -> None:
        """Stretch the means over the readings' range, in the same order, and give them spreads to suit."""
        own = [each.numbers for each in measured if each.sensor in self._variants]
        if not (self._free_means.all() and self._overall.all()):
            return
        for slots, readings in zip(self._means[0].T, np.concatenate(own).T, strict=True):
            if width := np.ptp(means := numbers[slots]):
                least, lower, middle, upper, most = np.nanquantile(readings, [0.02, 0.3, 0.5, 0.7, 0.98])
                # Most readings are of the sound end, whose mean belongs among them rather than at their edge.
                low, high = (lower, most) if middle - least < most - middle else (least, upper)
                numbers[slots] = low + (high - low) * (means - means.min()) / width
        for slots, is_sd in zip(self._spreads[0, self._free_spreads], self._is_sd[self._free_spreads], strict=True):
            numbers[slots] = np.diag(np.sqrt(self._overall) / 2 if is_sd else self._overall / 4)

    def shake(self, numbers: Floats, random: np.random.Generator, size: float) -> None:
        slots = self._means[0, self._free_means]
        numbers[slots] += size / 2 * np.sqrt(self._overall) * random.normal(size=slots.shape)

    def score(self, numbers: Floats, moments: Moments | None = None) -> float:
        """The log of the prior and of the readings' density, up to a constant; -inf if a spread is not one."""
        means, covariances = self._unpacked(numbers)
        if moments is None:
            moments = Moments(np.zeros(means.shape[:2]), np.zeros(means.shape), np.zeros(covariances.shape))
        counts, squares = self._scatter(means, moments, self._prior)
        scales = self._least[:, :, None] * self._least[:, None]
        sizes = np.linalg.eigvalsh(covariances / scales)
        if sizes.min() <= 0 or numbers[self._spreads[:, self._is_sd]].min(initial=0) < 0:
            return -np.inf
        misfit = (counts[..., None] * np.log(sizes)).sum() + (np.linalg.inv(covariances) * squares).sum()
        return (
            -float(misfit + self._prior / len(means) * ((means - self._start_means) ** 2 / self._looseness).sum()) / 2
        )

    def add_slopes(self, numbers: Floats, moments: Moments, slopes: Floats, information: Floats) -> None:
        means, covariances = self._unpacked(numbers)
        precisions, pull = np.linalg.inv(covariances), self._prior / len(means) / self._looseness
        diagonal, gaps = precisions.diagonal(axis1=2, axis2=3), moments.sums - moments.counts[..., None] * means
        pushes = (precisions[:, self._spread_of] @ gaps[..., None])[..., 0]
        np.add.at(slopes, self._means, pushes - pull * (means - self._start_means))
        np.add.at(information, self._means, moments.counts[..., None] * diagonal[:, self._spread_of] + pull)
        counts, squares = self._scatter(means, moments, self._prior)
        cases, chain = counts[..., None, None], np.where(self._is_sd[:, None, None], 2 * numbers[self._spreads], 1)
        np.add.at(slopes, self._spreads, chain * (precisions @ squares @ precisions - cases * precisions) / 2)
        np.add.at(information, self._spreads, chain**2 * cases * diagonal[..., None] * diagonal[..., None, :] / 2)

    def evidence(self, moments: Moments) -> Iterator[tuple[Unknown, float, str]]:
        by_regime = moments.counts.sum(axis=0)
        counts = [*by_regime.tolist(), *(by_regime @ self._members).tolist()]
        return ((self._unknowns[number][0], counts[number], too_few(counts[number])) for number in self._learned)
