"""Each strategy's rule, for any number of runs side by side. One player is one run.

Arrays are (arms, runs). Loops over runs are innermost where compiled code can then take several at once.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ddn.arrays import Floats, Ints
from ddn.jit import Kernel

GREEDY, EPSILON_GREEDY, UCB1, EXP3, THOMPSON, GITTINS = range(6)


class Rule(NamedTuple):
    kind: int
    setting: float
    sd: float  # of a reward; 0 for Bernoulli arms
    prior: tuple[float, float]
    indices: Floats  # Gittins indices by (pulls, successes)


class Tally(NamedTuple):
    pulls: Floats
    totals: Floats  # of the rewards
    scores: Floats  # the average reward, the Gittins index, or Exp3's weight
    spare: Floats  # (arms, runs) working space
    chosen: Ints  # (runs,)
    rivals: Floats  # (runs,) the best score of the arms not chosen; infinite where it is not known


def posterior(sd: float, prior: tuple[float, float], pulls: float, total: float) -> tuple[float, float]:
    """In the terms of the prior: a Beta's two parameters, or a Gaussian's mean and sd."""
    if sd == 0:
        return prior[0] + total, prior[1] + (pulls - total)
    worth = (sd / prior[1]) ** 2  # the prior counts as so many pulls
    return (worth * prior[0] + total) / (worth + pulls), sd / math.sqrt(worth + pulls)


def reward(sd: float, mean: float, world: Generator) -> float:
    return mean + sd * world.standard_normal() if sd else 1.0 * (world.random() < mean)


def _take_highest(scores: Floats, tally: Tally, all_new: bool) -> None:
    """Unless the scores are `all_new`, only the last choice's has changed, and it stands if it still leads."""
    rivals, chosen = tally.rivals, tally.chosen
    for run in range(len(chosen)):
        if all_new or scores[np.uintp(chosen[run]), run] <= rivals[run]:
            leader, best, second = 0, scores[0, run], -math.inf
            for arm in range(1, len(scores)):
                score = scores[arm, run]
                leader = arm if score > best else leader
                best, second = max(best, score), max(second, min(best, score))
            chosen[run], rivals[run] = leader, second


def _gamma(shape: float, allowance: float, random: Generator) -> tuple[float, float]:
    """Marsaglia and Tsang's draw, and what is left of `allowance`, a standard exponential number.

    A proposal stands if an exponential number exceeds its tiny hazard. What is left of that number past a bound
    on the hazard is exponential again, so one serves for many draws, and each costs little more than a normal one.
    """
    if shape < 1:
        return random.standard_gamma(shape), allowance
    centre = shape - 1 / 3
    scale = 1 / math.sqrt(9 * centre)
    while True:
        shift = scale * random.standard_normal()
        if shift > -1:
            draw, bound = centre * (1 + shift) ** 3, 0.75 * centre * shift**4 / min(1.0, 1 + shift)
            if allowance > bound:
                return draw, allowance - bound
            stands = allowance > 3 * centre * (shift - shift**2 / 2 + shift**3 / 3 - math.log1p(shift))
            allowance = random.standard_exponential()
            if stands:
                return draw, allowance


def _exp3_chance(share: float, weight: float, total: float, arms: int) -> float:
    return (1 - share) * weight / total + share / arms


def _choose(rule: Rule, tally: Tally, done: int, random: Generator) -> None:
    """Fill `tally.chosen`, after `done` pulls in every run."""
    pulls, totals, scores, spare, chosen, rivals = tally
    arms, runs = scores.shape
    if rule.kind == EXP3:
        left, weights = spare[0], spare[1]
        for run in range(runs):
            left[run], weights[run], chosen[run] = random.random(), 0.0, 0
        for arm in range(arms):
            for run in range(runs):
                weights[run] += scores[arm, run]
        for arm in range(arms - 1):
            for run in range(runs):
                left[run] -= _exp3_chance(rule.setting, scores[arm, run], weights[run], arms)
                chosen[run] += left[run] >= 0
        return
    if rule.kind == UCB1:
        width = (2 * rule.sd if rule.sd else 1.0) * math.sqrt(rule.setting * math.log(max(done, 1)))
        for arm in range(arms):
            for run in range(runs):
                spare[arm, run] = scores[arm, run] + width / math.sqrt(max(pulls[arm, run], 1.0))
    elif rule.kind == THOMPSON:
        allowance = random.standard_exponential()
        for arm in range(arms):
            for run in range(runs):
                first, second = posterior(rule.sd, rule.prior, pulls[arm, run], totals[arm, run])
                if rule.sd:
                    spare[arm, run] = first + second * random.standard_normal()
                else:
                    wins, allowance = _gamma(first, allowance, random)
                    losses, allowance = _gamma(second, allowance, random)
                    spare[arm, run] = wins / max(losses, 1e-290)  # the odds rank as the Beta draws do
    all_new = rule.kind in (UCB1, THOMPSON)
    _take_highest(spare if all_new else scores, tally, all_new)
    if rule.kind == EPSILON_GREEDY and rule.setting > 0:
        # The gaps between runs that explore are geometric, which spares a draw for each of the others.
        rate = -math.log1p(-rule.setting) if rule.setting < 1 else math.inf
        place = random.standard_exponential() / rate
        while place < runs:
            explorer = int(place)
            chosen[explorer], rivals[explorer] = int(random.random() * arms), math.inf
            place = explorer + 1 + random.standard_exponential() / rate


def _learn(rule: Rule, tally: Tally, rewards: Floats) -> None:
    """Count each run's reward from its arm in `tally.chosen`."""
    pulls, totals, scores, _, chosen, _ = tally
    arms, runs = scores.shape
    for run in range(runs):
        arm = np.uintp(chosen[run])  # unsigned positions need no check for counting from the end
        count, total = pulls[arm, run] + 1, totals[arm, run] + rewards[run]
        pulls[arm, run], totals[arm, run] = count, total
        if rule.kind == GITTINS:
            listed = count < len(rule.indices)
            scores[arm, run] = rule.indices[np.uint32(count), np.uint32(total)] if listed else math.nan
        elif rule.kind != EXP3:
            scores[arm, run] = total / count
    for run in range(runs if rule.kind == EXP3 else 0):
        arm, gain, weights = np.uintp(chosen[run]), rewards[run], 0.0
        if rule.sd:
            gain = min(max(0.5 + (gain - rule.prior[0]) / (4 * math.hypot(rule.sd, rule.prior[1])), 0.0), 1.0)
        for other in range(arms):
            weights += scores[other, run]
        chance = _exp3_chance(rule.setting, scores[arm, run], weights, arms)
        scores[arm, run] *= math.exp(rule.setting * gain / (chance * arms))
        if weights > 1e100:
            for other in range(arms):
                scores[other, run] = max(scores[other, run] / weights, 1e-300)


def _play(
    rule: Rule, tally: Tally, means: Floats, marks: Ints, regrets: Floats, random: Generator, world: Generator
) -> None:
    """Pull arms of true `means`, and fill `regrets` (marks, runs) after each number of pulls in `marks`."""
    arms, runs = means.shape
    rewards, best, done = np.empty(runs), np.array([means[:, run].max() for run in range(runs)]), 0
    for mark in range(len(marks)):
        while done < marks[mark]:
            _choose(rule, tally, done, random)
            for run in range(runs):
                rewards[run] = reward(rule.sd, means[np.uintp(tally.chosen[run]), run], world)
            _learn(rule, tally, rewards)
            done += 1
        for arm in range(arms):
            for run in range(runs):
                regrets[mark, run] += tally.pulls[arm, run] * (best[run] - means[arm, run])


_HELPERS = (posterior, reward, _take_highest, _gamma, _exp3_chance, _choose, _learn)
choose, learn, play = Kernel(_choose, _HELPERS), Kernel(_learn, _HELPERS), Kernel(_play, _HELPERS)
