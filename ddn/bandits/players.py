"""Playing one pull at a time: for real, or in a network's simulation."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats, Ints
from ddn.bandits.bandit import DECISION, LARGEST, REWARD, Bandit, arm_names, check_count, checked_number, checked_pair
from ddn.bandits.gittins import MOST_TABLE_PULLS
from ddn.bandits.rules import posterior
from ddn.bandits.strategies import Runs, prepared, rule_for
from ddn.errors import DDNError, EvidenceError
from ddn.inference.belief import places_in
from ddn.model.factored import Model
from ddn.model.variables import Variable
from ddn.simulation.policy import Situation

# From each arm's rewards so far, one joint draw of the arms' mean rewards from their posterior.
Sampler: TypeAlias = Callable[[Mapping[str, Floats], np.random.Generator], Mapping[str, float]]


def seeded(seed: int, *stream: int) -> np.random.Generator:
    check_count("seed", seed, 0, 2**64)
    return np.random.default_rng([*stream, seed])


def posteriors_after(bandit: Bandit, pulls: Floats, totals: Floats) -> dict[str, Any]:
    return {
        arm: bandit.distribution(*posterior(bandit.sd or 0.0, bandit.prior, count, total))
        for arm, count, total in zip(bandit.arms, pulls.tolist(), totals.tolist(), strict=True)
    }


class Player:
    """Follows a strategy, named as `thompson` or with its setting as `epsilon_greedy:0.05`."""

    @names_wrong_arguments
    def __init__(self, bandit: Bandit, strategy: str = "thompson", *, seed: int = 0) -> None:
        self._run = Runs(rule_for(bandit, strategy), len(bandit.arms), 1, seeded(seed))
        self.bandit = bandit
        self._arms = Variable(DECISION, bandit.arms)

    def choose(self) -> str:
        return self.bandit.arms[int(self._run.choose()[0])]

    def update(self, arm: object, reward: float) -> None:
        """Any arm may be reported, at any time: past records, and rewards that come late, count too."""
        self._run.learn(np.array([self._arms.index(arm)]), np.array([self.bandit.checked_reward(str(arm), reward)]))

    @property
    def pulls(self) -> dict[str, int]:
        return dict(zip(self.bandit.arms, map(int, self._run.by_arm()[0][:, 0]), strict=True))

    @property
    def posteriors(self) -> dict[str, Any]:
        """A scipy distribution of each arm's mean."""
        pulls, totals = self._run.by_arm()
        return posteriors_after(self.bandit, pulls[:, 0], totals[:, 0])


class SamplingPlayer:
    """Thompson sampling from any posterior. Rewards are any numbers within `bounds`."""

    @names_wrong_arguments
    def __init__(
        self,
        arms: int | Iterable[object],
        sampler: Sampler,
        *,
        bounds: tuple[float, float] = (-math.inf, math.inf),
        seed: int = 0,
    ) -> None:
        if not callable(sampler):
            raise DDNError("a sampler is a function of the rewards by arm and a numpy Generator")
        self._arms = Variable(DECISION, arm_names(arms))
        self._sampler = sampler
        self._random = seeded(seed)
        least, most = checked_pair("`bounds`", bounds)
        least = checked_number("the lower bound", least, -math.inf, LARGEST)
        most = checked_number("the upper bound", most, least, math.inf)
        self._bounds = max(least, -LARGEST), min(most, LARGEST)
        self.rewards: dict[str, Floats] = {arm: np.empty(0) for arm in self._arms.values}

    def choose(self) -> str:
        drawn = self._sampler(dict(self.rewards), self._random)
        if not isinstance(drawn, Mapping):
            raise DDNError(f"a sampler returns {{arm: mean}}, not {type(drawn).__name__}")
        means = np.array(
            [checked_number(f"the draw for arm {arm!r}", drawn.get(arm), -math.inf, math.inf) for arm in self.rewards]
        )
        return self._arms.values[int(self._random.choice(np.flatnonzero(means == means.max())))]

    def update(self, arm: object, reward: float) -> None:
        name = self._arms.values[self._arms.index(arm)]
        reward = checked_number(f"the reward of arm {name!r}", reward, *self._bounds, EvidenceError)
        self.rewards[name] = np.append(self.rewards[name], reward)


class BanditPolicy:
    """A strategy as a Policy for `bandit.to_network()`. It learns from the rewards, and not from the belief."""

    uses_beliefs = False

    @names_wrong_arguments
    def __init__(self, bandit: Bandit, strategy: str = "thompson") -> None:
        self.bandit = bandit
        self.method = strategy
        self._rules = {0: rule_for(bandit, strategy)}  # by the pulls that they are prepared for

    def choose(self, situation: Situation) -> Ints:
        model, memory = situation.model, situation.memory
        sensors = [REWARD.format(arm) for arm in self.bandit.arms]
        if "runs" not in memory:
            self._check(model, sensors)
            memory["runs"] = Runs(self._rules[0], len(sensors), len(situation.episodes), situation.random)
        runs: Runs = memory["runs"]
        if self.bandit.sd:
            rewards = np.column_stack([situation.numbers[name] for name in sensors])
        else:
            read = situation.readings[:, [places_in(model).readables[name] for name in sensors]]
            rewards = np.where((read == 0) | (read == 1), read, np.nan)
        if (seen := ~np.isnan(rewards)).any():
            # The length of an episode is not known, so the table of Gittins indices grows as it is needed.
            pulls = next((each for each in (64, 256, 1024) if each > runs.done), MOST_TABLE_PULLS)
            if pulls not in self._rules:
                self._rules[pulls] = prepared(self._rules[0], pulls)
            runs.rule = self._rules[pulls]
            runs.learn(seen.argmax(axis=1), rewards[seen])
        return runs.choose()[:, None]

    def _check(self, model: Model, sensors: list[str]) -> None:
        decisions = [(each.name, tuple(each.values)) for each in model.decisions]
        kinds = [(each.name, each.density is not None) for each in model.sensors]
        wanted = [(name, bool(self.bandit.sd)) for name in sensors]
        if decisions != [(DECISION, self.bandit.arms)] or kinds != wanted or model.ending:
            raise DDNError("this policy plays the network from its own bandit's `to_network()`, and no other")
