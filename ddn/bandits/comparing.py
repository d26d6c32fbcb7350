"""Strategies side by side, over many simulated runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ddn.arrays import Floats, Ints, standard_error
from ddn.bandits import rules
from ddn.bandits.bandit import Bandit, check_count
from ddn.bandits.gittins import MOST_TABLE_PULLS
from ddn.bandits.players import Sampler, SamplingPlayer, posteriors_after, seeded
from ddn.bandits.strategies import STRATEGIES, Runs, prepared, rule_for
from ddn.errors import DDNError, TooLargeError, unknown
from ddn.inference.engine import Progress, silent
from ddn.records import Records

MOST_RUNS = 100_000
MOST_WORK = 10**10
_MARKS = 100
_BLOCK = 250  # runs at a time, which stay in the processor's cache
_MEANS, _WORLD, _STRATEGY = range(3)


@dataclass(frozen=True, eq=False)
class Outcome:
    """How one strategy did. Regret is the best arm's mean less the pulled arm's, summed over the pulls."""

    regrets: Floats  # (marks, runs)
    best_share: float  # of all pulls, those of a best arm
    first_pulls: Floats  # (arms,) in the first run
    first_totals: Floats

    @property
    def regret(self) -> Floats:
        """(marks,) the estimate of the expected regret."""
        return np.asarray(self.regrets.mean(axis=1))

    @property
    def band(self) -> tuple[Floats, Floats]:
        """The 95% interval of that estimate."""
        margin = 1.96 * np.array([standard_error(each) for each in self.regrets])
        return np.maximum(self.regret - margin, 0), self.regret + margin


@dataclass(frozen=True, eq=False)
class Regrets(Records):
    bandit: Bandit
    runs: int
    marks: Ints  # the numbers of pulls after which the regret is noted
    outcomes: dict[str, Outcome]
    first_means: dict[str, float]  # the true means in the first run

    def records(self) -> list[dict[str, Any]]:
        """A row for each strategy, after the last pull, with the least regret first."""
        rows: list[dict[str, Any]] = [
            {
                "strategy": name,
                "regret": float(outcome.regret[-1]),
                "standard_error": standard_error(outcome.regrets[-1]),
                "regret_95th_percentile": float(np.quantile(outcome.regrets[-1], 0.95)),
                "best_arm_share": outcome.best_share,
            }
            for name, outcome in self.outcomes.items()
        ]
        return sorted(rows, key=lambda row: row["regret"])

    def posteriors(self, strategy: str) -> dict[str, Any]:
        """A scipy distribution of each arm's mean, from the bandit's prior and the strategy's first run."""
        if strategy not in self.outcomes:
            raise DDNError(unknown("strategy", strategy, self.outcomes))
        outcome = self.outcomes[strategy]
        return posteriors_after(self.bandit, outcome.first_pulls, outcome.first_totals)


def compare(
    bandit: Bandit,
    strategies: Iterable[str] | Mapping[str, str | Sampler] | None = None,
    *,
    runs: int = 1000,
    pulls: int = 1000,
    seed: int = 0,
    progress: Progress = silent,
) -> Regrets:
    """Play each strategy on the bandit's true means; if it has none, each run draws its own from the prior.

    `strategies` are names, or {label: name or sampler}; by default, all that suit the arms and the number of pulls.
    """
    if not isinstance(bandit, Bandit):
        raise DDNError("strategies are compared on a Bandit, such as Bandit([0.3, 0.5])")
    check_count("runs", runs, 2, MOST_RUNS)
    check_count("pulls", pulls, 1, 10**7)
    if runs * pulls * len(bandit.arms) > MOST_WORK:
        raise TooLargeError(f"runs x pulls x arms is at most {MOST_WORK:,}; ask for fewer runs or pulls")
    if strategies is None:
        strategies = [name for name in STRATEGIES if name != "gittins" or not (bandit.sd or pulls > MOST_TABLE_PULLS)]
    if not isinstance(strategies, Mapping):
        strategies = {name: name for name in ([strategies] if isinstance(strategies, str) else strategies)}
    if not strategies or not all(isinstance(label, str) for label in strategies):
        raise DDNError("give the strategies as one or more names, or as {label: name or sampler}")
    checked = {label: each if callable(each) else rule_for(bandit, each) for label, each in strategies.items()}
    marks, outcomes = np.unique(np.linspace(0, pulls, _MARKS + 1).round().astype(np.int64)), dict[str, Outcome]()
    for label, strategy in checked.items():
        strategy = prepared(strategy, pulls) if isinstance(strategy, rules.Rule) else strategy
        regrets, best = np.empty((len(marks), runs)), 0.0
        for first in range(0, runs, _BLOCK):
            means = bandit.true_means(min(_BLOCK, runs - first), seeded(seed, _MEANS, first))
            streams = seeded(seed, _STRATEGY, first), seeded(seed, _WORLD, first)
            regrets[:, first : first + _BLOCK], counts, totals = _played(bandit, strategy, means, marks, *streams)
            best += counts[means == means.max(axis=0)].sum()
            if not first:
                first_run, first_means = (counts[:, 0], totals[:, 0]), means[:, 0].tolist()
            progress((len(outcomes) + min(first + _BLOCK, runs) / runs) / len(checked))
        outcomes[label] = Outcome(regrets, float(best / (runs * pulls)), *first_run)
    return Regrets(bandit, runs, marks, outcomes, dict(zip(bandit.arms, first_means, strict=True)))


def _played(
    bandit: Bandit,
    strategy: rules.Rule | Sampler,
    means: Floats,
    marks: Ints,
    random: np.random.Generator,
    world: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """The regrets (marks, runs), and the pulls and total rewards (arms, runs)."""
    if isinstance(strategy, rules.Rule):
        block = Runs(strategy, means.shape[0], means.shape[1], random)
        return block.play(means, marks, world), *block.by_arm()
    regrets, pulls, totals = np.empty((len(marks), means.shape[1])), np.zeros(means.shape), np.zeros(means.shape)
    for run, truth in enumerate(means.T):
        player, pulled = SamplingPlayer(bandit.arms, strategy, seed=int(random.integers(2**63))), []
        for _ in range(marks[-1]):
            pulled.append(arm := bandit.arms.index(player.choose()))
            player.update(bandit.arms[arm], rules.reward(bandit.sd or 0.0, truth[arm], world))
        regrets[:, run] = np.cumsum([0, *(truth.max() - truth[pulled])])[marks]
        pulls[:, run], totals[:, run] = np.transpose([(len(each), each.sum()) for each in player.rewards.values()])
    return regrets, pulls, totals
