"""A left-to-right hidden Markov model of wear, with numbers for EM to start from.

They are counted after cutting each life into stages, by age or by its readings: the uniform segmentation of Rabiner
(1989, "A tutorial on hidden Markov models"). EM finds only a local optimum, so the start matters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas

from ddn.arrays import Bools, Floats, Ints
from ddn.formats.outputs import PROPOSED
from ddn.inference.belief import BLANK
from ddn.learning.proposing.columns import FAILED, Roles
from ddn.learning.proposing.families import fitted_member
from ddn.learning.proposing.lives import Lives
from ddn.model.distributions import FAMILIES
from ddn.network.draft import Draft

REPLACE = "replace"
_SUDDEN = 0.01  # the share of a stage's exits that skip all the later stages, to begin with
_ALMOST_ALL = 0.9  # no starting chance is higher, since EM is slow to leave a chance near 0 or 1


@dataclass(frozen=True)
class Shape:
    stages: int
    speeds: int = 1
    renewals: tuple[str, ...] = ()


def outline(roles: Roles) -> Draft:
    """A network with the same sensors in the same order and no knowledge, through which to read the logs."""
    network = _bare(roles)
    network.add_state(roles.stage, ["working", FAILED], initial=[0.5, 0.5], next=[0.5, 0.5])
    if roles.gaussian:
        network.add_sensor(roles.group, columns=roles.gaussian, sd=1e40, reading={"mean": [0] * len(roles.gaussian)})
    for name in roles.families:  # a Gaussian reads a fault code too
        network.add_sensor(name, sd=1e40, reading={"mean": 0})
    for name, values in roles.discrete.items():
        _add_discrete(network, roles, name, [1 / len(values)] * len(values))
    return network


def _add_discrete(network: Draft, roles: Roles, name: str, reading: list[Any]) -> None:
    values = roles.discrete[name]
    blank = values[0] if name == roles.failure and roles.only_failures_are_marked else None
    network.add_sensor(name, values, thresholds=roles.thresholds.get(name), blank=blank, reading=reading)


def _bare(roles: Roles) -> Draft:
    network = Draft(PROPOSED, discount=0.99)
    options = roles.options or ["none", REPLACE]
    network.add_decision(roles.control, options, options[0])
    if roles.ends_in_failure:
        network.add_ending(FAILED, {roles.stage: FAILED})
    return network


def _nearly_new(values: list[str]) -> dict[str, float]:
    chances = dict.fromkeys(values, (1 - _ALMOST_ALL) / len(values))
    chances[values[0]] += _ALMOST_ALL
    return chances


class Start:
    def __init__(self, lives: Lives, shape: Shape) -> None:
        self.lives = lives
        self.shape = shape
        self.roles = lives.roles
        self.values = [f"s{k + 1}" for k in range(shape.stages)]
        if self.roles.can_fail:
            self.values.append(FAILED)

    def networks(self) -> list[Draft]:
        """Stages of equal length suit gradual wear, and stages of equal width in the readings a short, late one."""
        count = self.shape.stages
        age = self._shares_of_life()
        progress = [age] if count == 1 or self.shape.speeds > 1 else [age, self._levels(age)]
        stages = (np.clip(each * count, 0, count - 1).astype(int) for each in progress)
        return [self._network(np.where(self.lives.failed, count, each)) for each in stages]

    def _shares_of_life(self) -> Floats:
        """The share of its life that each row has behind it. A life that has not failed is taken as a long one."""
        lengths, has_failed = self.lives.lengths, self.lives.has_failed
        usual = lengths[has_failed].mean() if has_failed.any() else np.quantile(lengths, 0.9)
        lengths = np.where(has_failed, lengths, np.maximum(lengths, usual))
        return np.asarray(self.lives.ages / np.maximum(lengths, 1)[self.lives.life])

    def _levels(self, age: Floats) -> Floats:
        """From 0 to 1, how far each row's readings lie in the direction in which lives drift."""
        lives = self.lives
        table = pandas.concat(
            map(lives.readings, [*self.roles.numeric, *self.roles.discrete]), axis=1, ignore_index=True
        )
        table = table.mask(pandas.Series(lives.failed), axis=0)
        for place in map(self.roles.numeric.index, self.roles.families):
            table[place] **= 1 / 3  # which makes a skewed reading nearly Gaussian (Wilson and Hilferty, 1931)
        table = ((table - table.mean()) / table.std()).groupby(lives.life).ffill().fillna(0)
        drift = (table - table.groupby(lives.life).transform("mean")).to_numpy().T @ (age * ~lives.failed)
        score = table.to_numpy() @ drift
        low, high = np.quantile(score, [0.005, 0.995])  # so that a few wild readings do not set the scale
        return np.asarray((score - low) / (high - low)) if high > low else age

    def _network(self, stages: Ints) -> Draft:
        roles = self.roles
        network = _bare(roles)
        speeds = [f"v{k + 1}" for k in range(self.shape.speeds)]
        if len(speeds) > 1:
            keeps = [{"if": {roles.speed: speed}, "then": speed} for speed in speeds]
            network.add_state(roles.speed, speeds, initial=[1 / len(speeds)] * len(speeds), next=keeps)
        initial = _nearly_new(self.values if self.lives.begins_failed else self.values[: self.shape.stages])
        network.add_state(roles.stage, self.values, initial=initial, next=self._transitions(stages, speeds))
        if roles.gaussian:
            self._add_gaussian(network, stages)
        for name, family in roles.families.items():
            member = fitted_member(family, self.lives.readings(name)[0].to_numpy(), stages, len(self.values))
            rules = self._by_stage([{FAMILIES[family].signature[0].key: each} for each in member.locations.tolist()])
            network.add_sensor(name, distribution=family, reading=rules, **member.shared)  # type: ignore[arg-type]
        for name in roles.discrete:
            _add_discrete(network, roles, name, self._shares(name, stages))
        return network

    def _transitions(self, stages: Ints, speeds: list[str]) -> list[dict[str, Any]]:
        roles = self.roles
        first, last = self.values[0], self.values[-1]
        rules: list[dict[str, Any]] = [
            {"if": {roles.decision: option}, "then": _nearly_new(self.values)} for option in self.shape.renewals
        ]
        if not roles.decision:
            rules.append({"if": {roles.control: REPLACE}, "then": first})
        for speed, rows in zip(speeds, self._by_speed(), strict=True):
            at_speed = {roles.speed: speed} if len(speeds) > 1 else {}
            for stage, (now, following) in enumerate(pairwise(self.values)):
                moves = self._moves(now, following, self.lives.life[rows & (stages == stage)])
                rules.append({"if": {roles.stage: now} | at_speed, "then": moves})
        rules.append({"if": {roles.stage: last}, "then": {first: 0.5, last: 0.5} if self.lives.recoveries else last})
        return rules

    def _by_speed(self) -> list[Bools]:
        """The rows of the units with the longest lives first."""
        units = self.lives.units
        lives_a_row = np.bincount(units, self.lives.ages == 0) / np.bincount(units)
        kinds = np.array_split(np.argsort(lives_a_row, kind="stable"), self.shape.speeds)
        return [np.isin(units, kind) for kind in kinds]

    def _moves(self, now: str, following: str, lives: Ints) -> dict[str, float]:
        """`lives` has the life of each row in this stage. If there is none, the stage is too short to have had one."""
        leaves = min((len(np.unique(lives)) + 1) / (len(lives) + 2), _ALMOST_ALL) if len(lives) else _ALMOST_ALL
        if following == self.values[-1]:
            return {now: 1 - leaves, following: leaves}
        sudden = leaves * _SUDDEN / self.shape.stages
        return {now: 1 - leaves, following: leaves - sudden, self.values[-1]: sudden}

    def _by_stage(self, thens: Sequence[Any]) -> list[dict[str, Any]]:
        return [{"if": {self.roles.stage: value}, "then": then} for value, then in zip(self.values, thens, strict=True)]

    def _add_gaussian(self, network: Draft, stages: Ints) -> None:
        columns = self.roles.gaussian
        table = pandas.DataFrame(self.lives.numbers, columns=self.roles.numeric)[columns]
        means = table.groupby(stages).mean().reindex(range(len(self.values))).interpolate().bfill()
        means = means.map(lambda mean: float(f"{mean:.13g}")).to_numpy()  # one that EM leaves is saved as it is
        errors = np.nan_to_num(table.to_numpy() - means[stages])
        counts = table.count().to_numpy() + 1
        # One row's worth of each column's whole variance keeps the matrix positive definite.
        covariance = (errors.T @ errors + np.diag(table.var())) / np.sqrt(np.outer(counts, counts))
        if len(columns) == 1:
            rules = self._by_stage([{"mean": mean} for mean in means[:, 0].tolist()])
            network.add_sensor(self.roles.group, sd=float(covariance[0, 0] ** 0.5), reading=rules)
        else:
            rules = self._by_stage([{"mean": mean} for mean in means.tolist()])
            network.add_sensor(self.roles.group, columns=columns, covariance=covariance.tolist(), reading=rules)

    def _shares(self, name: str, stages: Ints) -> list[dict[str, Any]]:
        codes = self.lives.codes[name]
        values = self.roles.discrete[name]
        counts = np.full((len(self.values), len(values)), 0.5)  # Jeffreys's prior
        np.add.at(counts, (stages[codes != BLANK], codes[codes != BLANK]), 1)
        if name != self.roles.failure:
            return self._by_stage((counts / counts.sum(axis=1, keepdims=True)).tolist())
        if len(values) == 2:
            return [{"if": {self.roles.stage: FAILED}, "then": values[1]}, {"then": values[0]}]
        counts[:, -1] = 0
        return self._by_stage([*(counts / counts.sum(axis=1, keepdims=True))[:-1].tolist(), values[-1]])

    def free_numbers(self) -> int:
        """How many numbers a fit chooses, leaving out those that every shape has."""
        stages, speeds = self.shape.stages, self.shape.speeds
        size = len(self.values)
        readings = len(self.roles.numeric) + sum(len(values) - 1 for values in self.roles.discrete.values())
        moves = speeds * max(2 * size - 3, 0) + len(self.shape.renewals) * (size - 1) + bool(self.lives.recoveries)
        return stages * (1 + readings - bool(self.roles.failure)) + speeds + moves
