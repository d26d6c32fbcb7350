"""A deterioration model's structure, with numbers rough enough to count from the logs and good enough for EM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas

from ddn.arrays import Bools, Floats, Ints
from ddn.inference.belief import BLANK
from ddn.inference.log import Log, joined
from ddn.learning.proposing.columns import FAILED, Roles
from ddn.network.network import DynamicDecisionNetwork

REPLACE = "replace"
_SUDDEN = 0.01  # the share of a stage's exits that skip all the later stages, to begin with


@dataclass(frozen=True)
class Shape:
    stages: int
    speeds: int = 1
    renewals: tuple[str, ...] = ()


def outline(roles: Roles) -> DynamicDecisionNetwork:
    """A network with the same sensors in the same order and no knowledge, through which to read the logs."""
    network = _bare(roles)
    network.add_state(roles.stage, ["working", FAILED], initial=[0.5, 0.5], next=[0.5, 0.5])
    if roles.numeric:
        network.add_sensor(roles.group, columns=roles.numeric, sd=1e40, reading={"mean": [0] * len(roles.numeric)})
    for name, values in roles.discrete.items():
        network.add_sensor(name, values, thresholds=roles.thresholds.get(name), reading=[1 / len(values)] * len(values))
    return network


def _bare(roles: Roles) -> DynamicDecisionNetwork:
    network = DynamicDecisionNetwork("proposed", discount=0.99)
    options = roles.options or ["none", REPLACE]
    network.add_decision(roles.control, options, options[0])
    if roles.ends_in_failure:
        network.add_ending(FAILED, {roles.stage: FAILED})
    return network


class Start:
    """The logs' rows, cut into lives: a life begins with a log, after a failure, or with a renewal."""

    def __init__(self, roles: Roles, logs: Sequence[Log], shape: Shape) -> None:
        self.roles, self.shape, rows = roles, shape, joined(logs[0].model, logs)
        lengths = np.array([len(log) for log in logs])
        self.codes = dict(zip((each.name for each in rows.model.readables), rows.readings.T, strict=True))
        self.numbers = rows.numbers.get(roles.group, np.zeros((len(rows), 0)))
        self.units = np.arange(len(logs)).repeat(lengths)
        begins = np.diff(self.units, prepend=-1) > 0
        begins |= np.isin(rows.actions[:, 0], [roles.options.index(each) for each in shape.renewals])
        self.failed: Bools = np.zeros(len(rows), bool)
        recoveries = self.failed.copy()
        if roles.ends_in_failure:
            self.failed[lengths.cumsum() - 1] = True
        elif roles.failure:
            codes = self.codes[roles.failure]
            shown = pandas.Series(np.where(codes == BLANK, np.nan, codes == len(roles.discrete[roles.failure]) - 1))
            self.failed = shown.groupby(begins.cumsum()).ffill().to_numpy() == 1
            recoveries = np.roll(self.failed, 1) & ~self.failed & ~begins
        self.recoveries = int(recoveries.sum())
        self.begins_failed = any(log.has_start for log in logs) and self.failed[lengths.cumsum() - lengths].any()
        self.lives = (begins | recoveries).cumsum() - 1
        self.failures = len(np.unique(self.lives[self.failed]))
        self.values = [f"s{k + 1}" for k in range(shape.stages)] + [FAILED] * roles.can_fail

    def networks(self) -> list[DynamicDecisionNetwork]:
        """Stages of equal length suit gradual wear, and stages of equal width in the readings a short, late one."""
        age = self._ages()
        progress = [age] if self.shape.stages == 1 or self.shape.speeds > 1 else [age, self._levels(age)]
        last = self.shape.stages - 1
        return [
            self._network(np.where(self.failed, last + 1, np.clip(each * (last + 1), 0, last).astype(int)))
            for each in progress
        ]

    def _ages(self) -> Floats:
        """The share of its life that each row has behind it. A life that has not failed is taken as a long one."""
        spans, has_failed = np.bincount(self.lives, ~self.failed), np.bincount(self.lives, self.failed) > 0
        usual = spans[has_failed].mean() if has_failed.any() else np.quantile(spans, 0.9)
        spans = np.maximum(np.where(has_failed, spans, np.maximum(spans, usual)), 1)
        return np.asarray((np.arange(len(self.lives)) - np.searchsorted(self.lives, self.lives)) / spans[self.lives])

    def _levels(self, age: Floats) -> Floats:
        """From 0 to 1, how far each row's readings lie in the direction in which lives drift."""
        marks = [
            np.where(self.codes[name] == BLANK, np.nan, self.codes[name] == code)
            for name, values in self.roles.discrete.items()
            for code in range(len(values))
        ]
        table = pandas.DataFrame(np.column_stack([self.numbers, *marks])).mask(pandas.Series(self.failed), axis=0)
        table = ((table - table.mean()) / table.std()).groupby(self.lives).ffill().fillna(0)
        drift = (table - table.groupby(self.lives).transform("mean")).to_numpy().T @ (age * ~self.failed)
        score = table.to_numpy() @ drift
        low, high = np.quantile(score, [0.005, 0.995])
        return np.asarray((score - low) / (high - low)) if high > low else age

    def _network(self, stages: Ints) -> DynamicDecisionNetwork:
        roles, count, network = self.roles, self.shape.speeds, _bare(self.roles)
        speeds = [f"v{k + 1}" for k in range(count)]
        if count > 1:
            keeps = [{"if": {roles.speed: speed}, "then": speed} for speed in speeds]
            network.add_state(roles.speed, speeds, initial=[1 / count] * count, next=keeps)
        rules = [
            {"if": {roles.decision: option}, "then": self._nearly_new(self.values)} for option in self.shape.renewals
        ]
        if not roles.decision:
            rules.append({"if": {roles.control: REPLACE}, "then": self.values[0]})
        if roles.can_fail:
            after = {self.values[0]: 0.5, FAILED: 0.5} if self.recoveries else FAILED
            rules.append({"if": {roles.stage: FAILED}, "then": after})
        else:
            rules.append({"if": {roles.stage: self.values[-1]}, "then": self.values[-1]})
        moves = [
            {"if": {roles.stage: self.values[stage]} | ({roles.speed: speed} if count > 1 else {}), "then": then}
            for speed, rows in zip(speeds, self._by_speed(), strict=True)
            for stage, then in enumerate(self._moves(stages[rows], self.lives[rows]))
        ]
        initial = self._nearly_new(self.values if self.begins_failed else self.values[: self.shape.stages])
        network.add_state(roles.stage, self.values, initial=initial, next=[*rules[:-1], *moves, rules[-1]])
        if roles.numeric:
            self._add_gaussian(network, stages)
        for name, values in roles.discrete.items():
            network.add_sensor(name, values, thresholds=roles.thresholds.get(name), reading=self._shares(name, stages))
        return network

    def _nearly_new(self, values: list[str]) -> dict[str, float]:
        return {value: 0.9 * (k == 0) + 0.1 / len(values) for k, value in enumerate(values)}

    def _by_speed(self) -> list[Bools]:
        """The rows of the units with the longest lives first."""
        firsts = np.diff(self.lives, prepend=-1) > 0
        order = np.argsort(np.bincount(self.units, firsts) / np.bincount(self.units), kind="stable")
        return [np.isin(self.units, units) for units in np.array_split(order, self.shape.speeds)]

    def _moves(self, stages: Ints, lives: Ints) -> list[dict[str, float]]:
        moves, last = [], self.values[-1]
        for stage, (now, then) in enumerate(zip(self.values, self.values[1:], strict=False)):
            here = lives[stages == stage]
            leaves = min((len(np.unique(here)) + 1) / (len(here) + 2), 0.9)
            sudden = 0 if then == last else leaves * _SUDDEN / self.shape.stages
            moves.append({now: 1 - leaves, then: leaves - sudden} | ({last: sudden} if sudden else {}))
        return moves

    def _by_stage(self, thens: Sequence[Any]) -> list[dict[str, Any]]:
        return [{"if": {self.roles.stage: value}, "then": then} for value, then in zip(self.values, thens, strict=True)]

    def _add_gaussian(self, network: DynamicDecisionNetwork, stages: Ints) -> None:
        table = pandas.DataFrame(self.numbers)
        means = table.groupby(stages).mean().reindex(range(len(self.values))).interpolate().bfill()
        means = means.map(lambda mean: float(f"{mean:.13g}")).to_numpy()  # one that EM leaves is saved as it is
        errors = np.nan_to_num(self.numbers - means[stages])
        counts = table.count().to_numpy() + 1
        # One row's worth of each column's whole variance keeps the matrix positive definite.
        covariance = (errors.T @ errors + np.diag(table.var())) / np.sqrt(np.outer(counts, counts))
        if len(self.roles.numeric) == 1:
            rules = self._by_stage([{"mean": mean} for mean in means[:, 0].tolist()])
            network.add_sensor(self.roles.group, sd=float(covariance[0, 0] ** 0.5), reading=rules)
        else:
            rules = self._by_stage([{"mean": mean} for mean in means.tolist()])
            network.add_sensor(
                self.roles.group, columns=self.roles.numeric, covariance=covariance.tolist(), reading=rules
            )

    def _shares(self, name: str, stages: Ints) -> list[dict[str, Any]]:
        codes, values = self.codes[name], self.roles.discrete[name]
        counts = np.full((len(self.values), len(values)), 0.5)
        np.add.at(counts, (stages[codes != BLANK], codes[codes != BLANK]), 1)
        if name != self.roles.failure:
            return self._by_stage((counts / counts.sum(axis=1, keepdims=True)).tolist())
        if len(values) == 2:
            return [{"if": {self.roles.stage: FAILED}, "then": values[1]}, {"then": values[0]}]
        counts[:, -1] = 0
        return self._by_stage([*(counts / counts.sum(axis=1, keepdims=True))[:-1].tolist(), values[-1]])

    def free_numbers(self) -> int:
        """How many numbers a fit chooses, leaving out those that every shape has."""
        stages, speeds, size = self.shape.stages, self.shape.speeds, len(self.values)
        readings = len(self.roles.numeric) + sum(len(values) - 1 for values in self.roles.discrete.values())
        moves = speeds * max(2 * size - 3, 0) + len(self.shape.renewals) * (size - 1) + bool(self.recoveries)
        return stages * (1 + readings - bool(self.roles.failure)) + speeds + moves
