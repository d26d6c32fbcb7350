"""How much to simulate when the user does not say. It is counted in decisions, so that answers repeat."""

from functools import lru_cache

from ddn.checks import check_whole_number
from ddn.inference.filter import Filter
from ddn.model.factored import Model
from ddn.planning.planner import Cost, Planner
from ddn.simulation.policy import Policy
from ddn.simulation.simulator import MOST_EPISODES

FEWEST_EPISODES = 30
MOST_STEPS = 100_000
_MOST_WORK = 10.0  # on the choices of a planner that is dear for its kind
_BATCH = 1000


def check_sampling(episodes: int | None, seed: int) -> None:
    check_whole_number("episodes", episodes, 2, MOST_EPISODES)
    check_whole_number("seed", seed, 0, 2**63)


def affordable_decisions(model: Model, policy: Policy) -> int:
    """About how many simulated decisions take a few seconds."""
    if getattr(policy, "costly", False):
        return 0
    cost = policy.cost if isinstance(policy, Planner) else None
    uses_beliefs = getattr(policy, "uses_beliefs", True) and not getattr(policy, "plans_once", False)
    size = len(model.states) + 2 + (_belief_cells(model) // 40 if uses_beliefs else 0)
    if not getattr(policy, "batched", True):
        return 2_000 if cost else 200_000 // size
    if not uses_beliefs:
        return 40_000_000 // size
    usual = (1_000_000 if cost is Cost.MEDIUM else 2_000_000) // size
    return min(usual, int(_MOST_WORK * _BATCH / policy.choice_work(_BATCH))) if isinstance(policy, Planner) else usual


@lru_cache(maxsize=1)
def _belief_cells(model: Model) -> int:
    return Filter(model).cells


def episodes_for(decisions: float, steps: float, most: int) -> int:
    """A round number of episodes."""
    count = int(min(max(decisions / max(steps, 1), FEWEST_EPISODES), most))
    return round(count, 1 - len(str(count)))
