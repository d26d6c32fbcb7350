"""Which planner or policy a user means, and simulation with it.

A method is imported where it is chosen, since importing them all takes longer than advice on a small model does.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from ddn.arguments import names_wrong_arguments
from ddn.checks import check_seconds
from ddn.errors import DDNError, TooLargeError, unknown
from ddn.inference.belief import Belief
from ddn.inference.evidence import EvidenceLike, known
from ddn.model.factored import Compilable, Model
from ddn.model.flatten import flatten_to_mdp
from ddn.model.ledger import with_ledgers
from ddn.model.unfolding import unfolded
from ddn.model.variables import Space
from ddn.planning.budget import WORK_LIMIT, Budget
from ddn.planning.constrained.following import WithinLimits
from ddn.planning.lookahead import HorizonPlanner, SearchPlanner
from ddn.planning.mdp.solve import solve_mdp
from ddn.planning.planner import Planner
from ddn.planning.policies import StatePolicy
from ddn.planning.reduced import lifted
from ddn.planning.sizing import FLAT_POMDP_SIZE, Family, challengers_of, online_family_of, planned_model
from ddn.planning.solution import Solution
from ddn.planning.staged import folded
from ddn.simulation.policy import DefaultPolicy, FunctionPolicy, Policy, RandomPolicy
from ddn.simulation.results import Simulation
from ddn.simulation.watching import Watch

PolicyLike: TypeAlias = str | Solution | Policy | WithinLimits | Callable[[Belief], Mapping[str, object] | str | None]

BRIEF_WORK = 0.15  # margins between actions settle long before their values do


def default_planner(model: Model, time: float | None = None, *, brief: bool = False, online: bool = True) -> Planner:
    """The planner for advice on one belief at a time. A `brief` one is for a caller that needs dozens. One that is
    not `online` is for many beliefs, and does not search again at each unless it must."""
    check_seconds(time)
    _check_no_limits(model)
    if model.static and (troubleshooter := _troubleshooter(model, time, brief)):
        return troubleshooter
    # Analyses are exact on a model that can be listed, and so prefer the flat planners while it is small.
    if model.stages.count > 1 or Space((*model.states, *model.decisions, *model.sensors)).size > FLAT_POMDP_SIZE:
        from ddn.planning.influence.planner import planner_by_elimination

        with suppress(TooLargeError):
            return planner_by_elimination(model)
    if model.stages.count > 1:
        return folded(default_planner(unfolded(model), time, brief=brief, online=online), model)
    planned = planned_model(model, whole_size=FLAT_POMDP_SIZE)  # past that, its fixed effort needs the fewest states
    family = online_family_of(planned)
    challengers = [] if brief else challengers_of(planned, family)
    if family is not Family.FLAT or challengers:
        return lifted(_raced(planned, family, challengers, time, brief, online), model)
    if online and planned.hidden:
        return lifted(SearchPlanner(planned, time), model)
    from ddn.planning.flat_solving import quick_flat_policy

    return lifted(quick_flat_policy(planned), model)


def _raced(
    planned: Model, family: Family, challengers: list[Family], time: float | None, brief: bool, online: bool
) -> Planner:
    from ddn.planning.self_check import quick_work

    work = BRIEF_WORK if brief else quick_work(planned)
    if family is Family.FLAT:
        from ddn.planning.self_check import Candidate

        search = SearchPlanner(planned, time, later_work=0)  # it is raced as it is, and a short search gains nothing
        roots = search.space.start()[0]
        search.explore(roots, work)
        is_unfinished = search.solver.is_unfinished(roots)
        favourite = Candidate(search if online else search.settled(), "point_based", WORK_LIMIT, is_unfinished)
    else:
        from ddn.planning.self_check import candidate_of

        favourite = candidate_of(family, planned, Budget(time or work, time), None, time)
    if brief:
        return favourite.planner.settled()
    from ddn.planning.self_check import check_work, checked

    return checked(favourite, challengers, Budget(check_work(planned, time))).planner


def _troubleshooter(model: Model, time: float | None, brief: bool) -> Planner | None:
    from ddn.planning.troubleshooting.planner import TroubleshootingPlanner
    from ddn.planning.troubleshooting.problem import problem_in

    return TroubleshootingPlanner(model, BRIEF_WORK if brief else None, time) if problem_in(model) else None


def _check_no_limits(model: Model) -> None:
    if model.limits:
        raise DDNError(
            "this answer values each action on its own, which a limit on all histories does not allow. Ask for it with "
            "`limits` set to none (--set limits=none), or use solve, decide, run, compare or report"
        )


def _by(family: Family, model: Model) -> Planner:
    from ddn.planning.flat_solving import QUICK_WORK
    from ddn.planning.self_check import candidate_of

    return candidate_of(family, model, Budget(QUICK_WORK), None).planner


def _qmdp(model: Model) -> Planner:
    flat = with_ledgers(model)
    return lifted(StatePolicy.of(flat, solve_mdp(flatten_to_mdp(flat))), model)


NAMED_POLICIES: dict[str, Callable[[Model], Policy]] = {
    "lookahead": lambda model: default_planner(model, online=False) if model.decisions else DefaultPolicy(),
    "search": default_planner,
    "decomposition": partial(_by, Family.DECOMPOSITION),
    "fitted_values": partial(_by, Family.FITTED_VALUES),
    "projection": partial(_by, Family.PROJECTION),
    "tree_search": partial(_by, Family.TREE_SEARCH),
    "qmdp": _qmdp,
    "myopic": lambda model: HorizonPlanner(model, 1),
    "default": lambda model: DefaultPolicy(),
    "random": lambda model: RandomPolicy(),
}


def same_model(model: Model, policy: Any) -> Any:
    """A solution's policy, or the policy itself, once it is known not to be another model's."""
    policy = policy.policy if isinstance(policy, Solution) else policy
    made_for = getattr(policy, "model", model)
    if isinstance(made_for, Model) and made_for is not model and made_for.fingerprint != model.fingerprint:
        raise DDNError("this policy was made for another model, or for other parameters; solve this one")
    return policy


def is_limited(model: Model, policy: PolicyLike | None) -> bool:
    """Whether advice must keep to limits: the model's, or those that the policy was planned within."""
    given = same_model(model, policy)
    return bool(model.limits) or (isinstance(given, Planner) and given.keeps_limits)


def policy_for(model: Model, policy: PolicyLike, belief: Belief | None = None) -> Policy:
    """`belief` is where it will begin, if not at the start. Only a policy within limits needs to know."""
    if model.limits and model.decisions and policy in ("lookahead", "search"):
        policy = WithinLimits()
    if isinstance(policy, WithinLimits):
        return policy.policy(model, belief)
    if isinstance(policy, str):
        if policy not in NAMED_POLICIES:
            cure = "; read a file with `ddn.load_rules` or `ddn.load_policy`" * ("." in policy)
            raise DDNError(unknown("policy", policy, NAMED_POLICIES) + cure)
        if model.stages.count > 1 and policy not in ("lookahead", "search", "myopic", "default", "random"):
            return folded(planner_for(unfolded(model), policy), model)
        return NAMED_POLICIES[policy](model)
    given = same_model(model, policy)
    if isinstance(given, Policy):
        return given
    if not callable(given):
        raise DDNError("a policy is a name, a Solution, a function of the belief, or an object with `choose`")
    return FunctionPolicy(given)


def check_decisions(model: Model, *, needs_costs: bool = True) -> None:
    if not model.decisions:
        cure = "state its repairs and tests under `troubleshooting`" if model.static else "add one under `decisions`"
        raise DDNError(f"this model has no decisions to advise on; {cure}")
    if needs_costs and not (model.utilities or model.final_utilities or (model.ending and any(model.ending.worth))):
        raise DDNError("this model has no costs, so no action is better than another; add them under `utilities`")


def planner_for(model: Model, policy: PolicyLike | None) -> Planner:
    """The policy, once it is known to be one that can advise; for None, the default planner."""
    check_decisions(model)
    _check_no_limits(model)
    planner = default_planner(model) if policy is None else policy_for(model, policy)
    if not isinstance(planner, Planner):
        raise DDNError("this policy puts no value on actions, so it cannot advise; use a solution or a planner")
    if planner.keeps_limits:
        raise DDNError(
            "a policy within limits goes by the history, so it cannot value any belief; use it in decide or run"
        )
    return planner


@names_wrong_arguments
def simulate(
    network: Compilable,
    policy: PolicyLike = "lookahead",
    *,
    steps: int | None = None,
    episodes: int = 1,
    seed: int = 0,
    keep: int = 1,
    evidence: EvidenceLike = None,
    first_action: Mapping[str, object] | str | None = None,
    watch: Watch | None = None,
    progress: Callable[[float], None] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
) -> Simulation:
    """Run the loop of decide, act, observe and update, for the model's horizon or else 20 steps.

    `policy` is a name in NAMED_POLICIES, a solution, a function from a belief to an action, or a Policy.
    The first `keep` episodes are kept in full. Policies run with the same seed meet the same random numbers.
    `workers` processes (-1 for every core), or the Dask cluster at `scheduler`, give the same result sooner.

    With `evidence`, episodes start at its step, and `steps` and discounting count from there. `first_action` is
    taken in place of the policy's first choice. `watch` makes a Watcher, which sees every step of every episode.
    """
    from ddn.simulation.simulator import run_episodes

    model, belief = known(network, evidence)
    chosen = policy_for(model, policy, belief)
    first = 0 if belief is None else belief.step
    if steps is None and isinstance(chosen, Planner) and chosen.end is not None and chosen.end > first:
        steps = chosen.end - first  # it may have been solved for a shorter horizon than the model's
    return run_episodes(
        model,
        chosen,
        steps=steps,
        episodes=episodes,
        seed=seed,
        keep=keep,
        belief=belief,
        first_action=first_action,
        watch=watch,
        progress=progress,
        workers=workers,
        scheduler=scheduler,
    )
