"""A Bayesian multi-armed bandit with a conjugate prior, Beta-Bernoulli or Normal-Normal, and the decision network
that says the same."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats
from ddn.checks import check_whole_number
from ddn.errors import DDNError, EvidenceError, ModelError, TooLargeError

if TYPE_CHECKING:
    from ddn.network.network import DynamicDecisionNetwork

MOST_ARMS = 10_000  # every pull looks at every arm
LARGEST = 1e100  # of a reward, so that sums and squares stay finite
DECISION, QUALITY, REWARD = "pull", "quality_{}", "reward_{}"
# Ranges in which the square of a ratio of two such numbers is finite, and draws from a Beta do not underflow.
_MEANS = (-1e50, 1e50)
_SPREADS = (1e-50, 1e50)
_BETA_PARAMETERS = (0.01, 1e9)


def checked_number(what: str, number: Any, least: float, most: float, error: type[DDNError] = DDNError) -> float:
    is_number: bool = isinstance(number, Real | np.bool_)
    if not (is_number and least <= number <= most):
        raise error(f"{what} is a number from {least:g} to {most:g}, not {number!r}")
    return float(number)


def check_count(name: str, number: object, least: int, most: int) -> None:
    """A whole number that is not optional."""
    check_whole_number(name, "None" if number is None else number, least, most)


def checked_pair(what: str, pair: Any) -> tuple[Any, Any]:
    try:
        first, second = pair
    except (TypeError, ValueError):
        raise ModelError(f"{what} is a pair of numbers, not {pair!r}") from None
    return first, second


def arm_names(arms: int | Iterable[object]) -> tuple[str, ...]:
    """A number of arms stands for the names "1", "2", ..."""
    stated = range(1, int(arms) + 1) if isinstance(arms, Integral) else arms
    if isinstance(stated, str) or not isinstance(stated, Iterable):
        raise ModelError(f"give the arms as a count or a list of names, not {arms!r}")
    names = tuple(map(str, islice(stated, MOST_ARMS + 1)))
    if len(names) > MOST_ARMS:
        raise TooLargeError(f"a bandit has at most {MOST_ARMS:,} arms")
    if len(names) < 2:
        raise ModelError("a bandit needs at least two arms")
    if len(set(names)) < len(names):
        raise ModelError(f"two arms are called {Counter(names).most_common(1)[0][0]!r}; give each its own name")
    return names


class Bandit:
    """Arms that pay 0 or 1; or, with `sd`, Gaussian rewards of that spread.

    arms: a count or names; or, for a simulation with known true means, {name: mean} or a list of numbers.
    prior: of every arm's mean. For Bernoulli arms it is Beta(1, 1) unless given. For Gaussian ones it is (mean, sd),
        and with true means it defaults to their average and spread, widened to at least `sd`.
    """

    @names_wrong_arguments
    def __init__(
        self, arms: int | Iterable[Any], *, sd: float | None = None, prior: tuple[float, float] | None = None
    ) -> None:
        if isinstance(arms, Iterable) and not isinstance(arms, str | Mapping):
            arms = list(arms)
            if all(isinstance(each, Real) for each in arms):
                arms = dict(enumerate(arms, 1))
        self.arms = arm_names(arms)
        self.sd = None if sd is None else checked_number("`sd`", sd, *_SPREADS, ModelError)
        self.means: dict[str, float] | None = None
        if isinstance(arms, Mapping):
            what = "the mean of arm {!r}" if self.sd else "without an `sd` arms are Bernoulli, so the mean of arm {!r}"
            least, most = _MEANS if self.sd else (0, 1)
            self.means = {
                arm: checked_number(what.format(arm), mean, least, most, ModelError)
                for arm, mean in zip(self.arms, arms.values(), strict=True)
            }
        self.prior = self._checked_prior(prior)

    def _checked_prior(self, prior: tuple[float, float] | None) -> tuple[float, float]:
        if prior is None and self.sd:
            if self.means is None:
                raise ModelError("Gaussian arms need a `prior`: the mean and sd of what an arm's mean may be")
            means = list(self.means.values())
            prior = float(np.mean(means)), max(float(np.std(means)), self.sd)
        first, second = checked_pair("`prior`", (1, 1) if prior is None else prior)

        def checked(name: str, number: float, limits: tuple[float, float]) -> float:
            return checked_number(f"the prior's {name}", number, *limits, ModelError)

        if self.sd:
            return checked("mean", first, _MEANS), checked("sd", second, _SPREADS)
        return checked("alpha", first, _BETA_PARAMETERS), checked("beta", second, _BETA_PARAMETERS)

    def __str__(self) -> str:
        kind, family = (f"Gaussian arms of sd {self.sd:g}", "Normal") if self.sd else ("Bernoulli arms", "Beta")
        return f"{len(self.arms):,} {kind}, with the prior {family}({self.prior[0]:.4g}, {self.prior[1]:.4g})"

    def distribution(self, first: float, second: float) -> Any:
        """The scipy distribution of an arm's mean, from parameters like the prior's."""
        from scipy import stats

        return (stats.norm if self.sd else stats.beta)(first, second)

    def true_means(self, runs: int, random: np.random.Generator) -> Floats:
        """(arms, runs): the stated means, or draws from the prior."""
        if self.means is None:
            return (random.normal if self.sd else random.beta)(*self.prior, (len(self.arms), runs))
        return np.array(list(self.means.values()))[:, None].repeat(runs, axis=1)

    def checked_reward(self, arm: str, reward: Any) -> float:
        if not self.sd and not (isinstance(reward, Real | np.bool_) and reward in (0, 1)):
            raise EvidenceError(f"arm {arm!r} pays 0 or 1, not {reward!r}; for other rewards, give the bandit an `sd`")
        return checked_number(f"the reward of arm {arm!r}", reward, -LARGEST, LARGEST, EvidenceError)

    def to_network(
        self, levels: int = 5, *, discount: float = 0.95, horizon: int | None = None
    ) -> "DynamicDecisionNetwork":
        """The decision `pull`, and for each arm a hidden `quality_<arm>` that never changes and a sensor
        `reward_<arm>` that reads when the arm is pulled. A pull is worth the arm's quality, which is its mean.

        The `levels` of quality are the prior's Gauss quadrature points, so they share its first 2 * levels - 1
        moments. For Bernoulli arms the network is thus exact over that many pulls.
        """
        from ddn.network.network import DynamicDecisionNetwork

        check_count("levels", levels, 2, 100)
        qualities, chances = self._quadrature(levels)
        for digits in range(3, 18):  # the fewest that tell the levels apart
            named = {np.format_float_positional(each, digits, fractional=False, trim="-"): each for each in qualities}
            if len(named) == levels:
                break
        network = DynamicDecisionNetwork("bandit", discount=discount, horizon=horizon, description=f"{self}.")
        network.add_decision(DECISION, self.arms)
        for arm in self.arms:
            state = QUALITY.format(arm)
            pulled = {DECISION: arm}
            stays = [{"if": {state: name}, "then": name} for name in named]
            network.add_state(state, list(named), initial=chances, next=stays)
            reading = [
                {"if": {state: name}, "then": {"mean": mean, "sd": self.sd} if self.sd else [1 - mean, mean]}
                for name, mean in named.items()
            ]
            network.add_sensor(REWARD.format(arm), None if self.sd else ["0", "1"], reading=reading, when=pulled)
            network.add_utility(f"pay_{arm}", [{"if": pulled | {state: n}, "then": mean} for n, mean in named.items()])
        network.check_model()
        return network

    def _quadrature(self, levels: int) -> tuple[list[float], list[float]]:
        from scipy import special

        first, second = self.prior
        if self.sd:
            points, weights = special.roots_hermitenorm(levels)
            points = first + second * points
        else:
            with np.errstate(all="ignore"):
                points, weights = special.roots_jacobi(levels, second - 1, first - 1)
            points = (points + 1) / 2
        if not math.isfinite(weights.sum()):
            raise ModelError("this prior is too sharp to cut into levels; use parameters that sum to under 1,000")
        return points.tolist(), (weights / weights.sum()).tolist()
