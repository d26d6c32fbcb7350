"""The expected regret of strategies, by Monte Carlo simulation. Every strategy meets the same true means and the
same stream of random numbers for its rewards."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats, Ints, standard_error
from ddn.bandits import rules
from ddn.bandits.bandit import Bandit, check_count
from ddn.bandits.gittins import MOST_TABLE_PULLS
from ddn.bandits.players import Sampler, SamplingPlayer, posteriors_after, seeded
from ddn.bandits.strategies import STRATEGIES, Runs, prepared, rule_for
from ddn.errors import DDNError, TooLargeError, unknown
from ddn.inference.engine import Progress, silent
from ddn.records import Records

MOST_RUNS = 100_000  # each keeps its whole curve of regret
MOST_WORK = 10**10  # runs x pulls x arms; that takes minutes
_MARKS = 100  # points on a curve of regret, which is enough to draw it
_BLOCK = 250  # runs at a time, which stay in the processor's cache
_MEANS, _WORLD, _STRATEGY = range(3)  # independent streams of random numbers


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

    _drawn_by = "draw_regret"

    def summary(self) -> list[str]:
        best = self.records()[0]
        regret = f"{best['regret']:.4g} ± {best['standard_error']:.2g}"
        return [
            f"After {self.marks[-1]:,} pulls, {best['strategy']} has the least regret: {regret}, in {self.runs:,} runs."
        ]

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


@names_wrong_arguments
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
    marks = np.unique(np.linspace(0, pulls, _MARKS + 1).round().astype(np.int64))
    outcomes: dict[str, Outcome] = {}
    for label, strategy in checked.items():
        if isinstance(strategy, rules.Rule):
            strategy = prepared(strategy, pulls)
        blocks = []
        for first in range(0, runs, _BLOCK):
            blocks.append(_play_block(bandit, strategy, marks, range(runs)[first : first + _BLOCK], seed))
            progress((len(outcomes) + min(first + _BLOCK, runs) / runs) / len(checked))
        best_share = sum(each.best_share * each.regrets.shape[1] for each in blocks) / runs
        regrets = np.hstack([each.regrets for each in blocks])
        outcomes[label] = replace(blocks[0], regrets=regrets, best_share=best_share)
    first_means = _true_means(bandit, range(min(runs, _BLOCK)), seed)[:, 0].tolist()
    return Regrets(bandit, runs, marks, outcomes, dict(zip(bandit.arms, first_means, strict=True)))


def _true_means(bandit: Bandit, runs: range, seed: int) -> Floats:
    return bandit.true_means(len(runs), seeded(seed, _MEANS, runs.start))


def _play_block(bandit: Bandit, strategy: rules.Rule | Sampler, marks: Ints, runs: range, seed: int) -> Outcome:
    means = _true_means(bandit, runs, seed)
    random = seeded(seed, _STRATEGY, runs.start)
    world = seeded(seed, _WORLD, runs.start)
    if isinstance(strategy, rules.Rule):
        block = Runs(strategy, len(bandit.arms), len(runs), random)
        regrets = block.play(means, marks, world)
        pulls, totals = block.by_arm()
    else:
        played = [_play_sampler(bandit, strategy, each, marks, random, world) for each in means.T]
        regrets, pulls, totals = map(np.column_stack, zip(*played, strict=True))
    best_share = float(pulls[means == means.max(axis=0)].sum() / pulls.sum())
    return Outcome(regrets, best_share, pulls[:, 0].copy(), totals[:, 0].copy())


def _play_sampler(
    bandit: Bandit, sampler: Sampler, means: Floats, marks: Ints, random: Generator, world: Generator
) -> tuple[Floats, Floats, Floats]:
    """One run's regret at each mark, and its pulls and total reward of each arm."""
    player = SamplingPlayer(bandit.arms, sampler, seed=int(random.integers(2**63)))
    losses = [0.0]
    for _ in range(marks[-1]):
        arm = bandit.arms.index(player.choose())
        player.update(bandit.arms[arm], rules.reward(bandit.sd or 0.0, means[arm], world))
        losses.append(means.max() - means[arm])
    pulls, totals = np.transpose([(len(each), each.sum()) for each in player.rewards.values()])
    return np.cumsum(losses)[marks], pulls, totals
