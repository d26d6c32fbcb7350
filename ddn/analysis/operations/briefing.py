"""All that a report says about one unit. An answer that does not apply is left out, with the reason."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ddn.analysis.events import Event, EventLike
from ddn.analysis.forecasts.forecasting import forecast
from ddn.analysis.forecasts.result import Forecast
from ddn.analysis.health.faults import Fault
from ddn.analysis.health.suspects import Suspects
from ddn.analysis.operations.standing import RUNNING, default_action, status_of
from ddn.analysis.reasons.explanation import Explanation, explain
from ddn.analysis.sampling_effort import check_sampling
from ddn.analysis.savings.comparing import STANDARD, compare, standard_for
from ddn.analysis.savings.comparison import Comparison
from ddn.errors import DDNError
from ddn.inference.belief import Belief
from ddn.inference.evidence import EvidenceLike, belief_of
from ddn.inference.filter import Filter
from ddn.inference.filtered import FilteredLog
from ddn.inference.log import Log
from ddn.model.factored import Compilable, Model, model_of
from ddn.planning.advice import Advice
from ddn.planning.choosing import PolicyLike, is_limited, planner_for, policy_for, same_model
from ddn.planning.constrained.curves import TradeOff, trade_off
from ddn.planning.constrained.following import Follower, WithinLimits
from ddn.planning.rules.policy import RulePolicy

T = TypeVar("T")

_MOST_FAULTS = 5


@dataclass(frozen=True, eq=False)
class Briefing:
    model: Model
    belief: Belief
    filtered: FilteredLog | None
    faults: list[Fault]
    explanation: Explanation | None
    forecast: Forecast | None
    comparison: Comparison | None
    left_out: dict[str, str]  # by "advice", "curve", "forecast" or "comparison"
    within_limits: Advice | None = None  # in place of the explanation, for a model with limits
    trade_off: TradeOff | None = None


def brief(
    network: Compilable,
    evidence: EvidenceLike,
    event: EventLike | None,
    policy: PolicyLike | None,
    episodes: int | None,
    seed: int,
    progress: Callable[[str], None],
) -> Briefing:
    # A mistake in what was asked for is an error, and must not pass for a section that does not apply.
    model = model_of(network, evidence)
    log = evidence if isinstance(evidence, Log) else None
    check_sampling(episodes, seed)
    if event is not None:
        Event.of(model, event)
    practice = policy_for(model, policy) if isinstance(policy, RulePolicy) else None
    has_limits = is_limited(model, policy)
    planner = None if policy is None or practice or has_limits else planner_for(model, policy)
    tracker = Filter(model)
    filtered = None if log is None else tracker.run(log)
    belief = (belief_of(model, evidence) or tracker.start()) if filtered is None else filtered.belief
    status = status_of(belief)
    left_out: dict[str, str] = {}
    start = None if evidence is None else belief
    limited = None
    if has_limits and status == RUNNING:
        progress("advice")
        is_planned = policy is None or practice or policy in ("lookahead", "search")
        follower = Follower(model, WithinLimits() if is_planned else same_model(model, policy), seed)
        if log is not None:
            follower.record(tracker, tracker.start(), log)
        limited = follower.advise(belief, None)  # limits that cannot be met are an error, and no section to leave out
        planner = follower.policy
        start = belief

    def section(name: str, answer: Callable[[], T]) -> T | None:
        progress(name)
        try:
            if status != RUNNING:
                raise DDNError(f"no decision is left (status: {status})")
            return answer()
        except DDNError as error:
            left_out[name] = str(error)
            return None

    def forecasted() -> Forecast:
        follow = None if default_action(model) is not None else planner or "lookahead"
        return forecast(model, belief, event=event, policy=practice or follow, predict=(), episodes=episodes, seed=seed)

    entrants = standard_for(model)
    if planner:
        entrants[STANDARD[0]] = planner
    if practice:
        entrants["practice"] = practice

    def explained() -> Explanation:
        adviser = planner or planner_for(model, None)
        if not adviser.learns:  # the comparison would work out the very same policy
            entrants[STANDARD[0]] = adviser
        return explain(model, belief, policy=adviser, episodes=episodes, seed=seed)

    return Briefing(
        model,
        belief,
        filtered,
        Suspects(tracker.start(), with_wear=True).at(belief, _MOST_FAULTS),
        None if limited else section("advice", explained),
        section("forecast", forecasted),
        section("comparison", lambda: compare(model, start, policies=entrants, episodes=episodes, seed=seed)),
        left_out,
        limited,
        section("curve", lambda: trade_off(model, start)) if model.limits else None,
    )
