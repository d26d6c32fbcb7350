"""What does it save? A paired Monte Carlo comparison of policies, with common random numbers.

Every policy meets the same episodes, so a saving has a Student's t interval on the paired differences.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ddn.analysis.action_words import unit_words
from ddn.analysis.events import Condition, Event, EventLike, counted_wears, true_case
from ddn.analysis.sampling_effort import MOST_STEPS, affordable_decisions, check_sampling, episodes_for
from ddn.analysis.savings.comparison import Comparison, Score
from ddn.analysis.savings.rivals import RULES, Rivals
from ddn.arguments import names_wrong_arguments
from ddn.arrays import Bools, Ints
from ddn.checks import check_whole_number
from ddn.errors import DDNError, TooLargeError, listed, located, unknown
from ddn.inference.belief import Belief
from ddn.inference.evidence import EvidenceLike, known
from ddn.model.factored import Compilable, Model, State
from ddn.model.variables import amount
from ddn.parallel import spread
from ddn.planning.choosing import NAMED_POLICIES, PolicyLike, policy_for
from ddn.planning.constrained.measuring import outcomes_of
from ddn.planning.long_run import rates_of
from ddn.planning.troubleshooting.planner import GreedyRepairs
from ddn.planning.troubleshooting.problem import problem_in
from ddn.planning.wear import wear_in
from ddn.simulation.policy import Policy
from ddn.simulation.rates import Rates, run_for_rates, steps_for_rates
from ddn.simulation.results import Simulation
from ddn.simulation.simulator import run_episodes
from ddn.simulation.starting import going_on
from ddn.simulation.watching import Moment

_FLAT_PLANNERS = ("myopic", "qmdp")
STANDARD = ("planner", *RULES, *_FLAT_PLANNERS, "default")
_UNCOVERED = 0.01  # of the discounted future, which the default steps leave out
# Defaults that keep a comparison to seconds.
_MOST_DEFAULT_STEPS = 1000
_UNDISCOUNTED_STEPS = 200
_MOST_DEFAULT_EPISODES = 4000
_MOST_FLAT_CELLS = 2_000_000  # states times actions, for the rivals that list them all

Policies = Sequence[PolicyLike] | Mapping[str, PolicyLike]


@names_wrong_arguments
def compare(
    network: Compilable,
    evidence: EvidenceLike = None,
    *,
    policies: Policies = STANDARD,
    extra: Policies = (),
    failure: EventLike | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    progress: Callable[[float, str], None] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
) -> Comparison:
    """Simulate `policies`, and `extra` ones, given the `evidence`. Savings are those of the first.

    A policy is a name in STANDARD or anything that `simulate` takes; a dict gives them names of your own. A named
    rival that does not apply to the model is left out, with the reason. `failure` is the event to count, by default
    the model's `failures`, or else its costliest plain one. `steps` covers 99% of the discounted future, or
    under a long-run criterion many lives.
    """
    model, belief = known(network, evidence)
    check_whole_number("steps", steps, 1, MOST_STEPS)
    check_sampling(episodes, seed)
    if not model.decisions:
        raise DDNError("this model has no decisions, so there are no policies to compare; add one under `decisions`")
    # Bad workers or a bad scheduler are refused here, so as not to pass for a rival's fault.
    list(spread(str, [], workers=workers, scheduler=scheduler))
    belief = None if belief is None else going_on(model, belief)
    if model.is_averaged:
        steps, uncovered = steps or steps_for_rates(model), 1.0
    else:
        steps, uncovered = episode_length(model, 0 if belief is None else belief.step, steps)
    events = _failures(model) if failure is None else [Event.of(model, failure)]
    standard = standard_for(model) if policies is STANDARD else {}
    entrants = _labelled(standard or policies, extra)
    rivals = Rivals(model if failure is None else _with_failure(model, events[0]), belief, steps, seed)
    first = next(iter(entrants))
    left_out: dict[str, str] = {}

    @contextmanager
    def attempt(name: str) -> Iterator[None]:
        """Only a standard rival may drop out."""
        try:
            yield
        except DDNError as error:
            if name == first or not isinstance(entrants[name], str):
                with located(f"the policy {name}"):
                    raise
            left_out[name] = str(error)

    def tell(text: str, done: int, fraction: float = 0) -> None:
        if progress:
            progress((done + fraction) / (2 * len(entrants)), text)

    ready: dict[str, Policy] = {}
    for number, name in enumerate(entrants):
        tell(f"preparing {name}", number)
        with attempt(name):
            ready[name] = _policy(model, rivals, entrants[name], belief)
    decisions = min(affordable_decisions(model, policy) for policy in ready.values())
    episodes = episodes or episodes_for(decisions, steps, _MOST_DEFAULT_EPISODES)
    watch = partial(_Onsets, events) if events else None
    settings = {
        "episodes": episodes,
        "seed": seed,
        "keep": 0,
        "watch": watch,
        "workers": workers,
        "scheduler": scheduler,
    }
    scores: dict[str, Score] = {}
    for number, (name, policy) in enumerate(ready.items(), len(entrants)):
        with attempt(name):
            told = partial(tell, f"simulating {name}", number)
            run, rates = _played(model, policy, steps, belief, settings | {"progress": told})
            score = Score.of(name, policy, run, scores[first].estimate if scores else run.estimate, rates)
            is_own = not isinstance(entrants[name], str) and entrants[name] is not standard.get(name)
            scores[name] = replace(score, limits=outcomes_of(model, policy, belief), is_own=is_own)
    counted = " or ".join(each.in_words("any" if each.conditions[1:] else "each") for each in events) or None
    discount = 1.0 if model.is_averaged else model.discount
    measure = (model.criterion, model.units, unit_words(model))
    return Comparison(scores, left_out, counted, steps, episodes, seed, discount, uncovered, *measure)


def _played(
    model: Model, policy: Policy, steps: int, belief: Belief | None, settings: dict[str, Any]
) -> tuple[Simulation, Rates | None]:
    if model.is_averaged:
        return run_for_rates(model, policy, steps=steps, belief=belief, **settings)
    run = run_episodes(model, policy, steps=steps, belief=belief, **settings)
    if model.long_run is None or getattr(policy, "costly", False):
        return run, None
    return run, rates_of(model, policy, belief, seed=settings["seed"], decisions=settings["episodes"] * steps // 2)


def standard_for(model: Model) -> dict[str, PolicyLike]:
    """The STANDARD policies, by name. Rules for maintenance make no sense in troubleshooting, which has its own, and
    the simpler planners know nothing of limits."""
    if problem_in(model):
        return {"planner": "planner", "greedy": GreedyRepairs(model), "default": "default"}
    return {name: name for name in STANDARD if not (model.limits and name in _FLAT_PLANNERS)}


class _Onsets:
    """How often in each episode any of some events comes to hold, having not held the step before."""

    def __init__(self, events: Sequence[Event], episodes: int) -> None:
        self._events = events
        self._counts = np.zeros(episodes, np.int64)

    def see(self, moment: Moment) -> None:
        case = true_case(self._events[0].model, moment.states, moment.readings, moment.numbers)
        holds = np.vstack([event.occurrences(case) for event in self._events])
        if moment.elapsed:
            self._counts[moment.rows] += (holds & ~self._held[:, moment.rows]).sum(axis=0)
            self._held[:, moment.rows] = holds
        else:
            self._held: Bools = holds

    def result(self) -> Ints:
        return self._counts


def episode_length(model: Model, now: int, steps: int | None) -> tuple[int, float]:
    """The steps to simulate, and the share of the discounted future that they leave out."""
    left = math.inf if model.horizon is None else model.horizon - now
    discount = model.discount
    if steps is None and model.horizon is None:
        covering = math.log(_UNCOVERED) / math.log(discount) if 0 < discount < 1 else _UNDISCOUNTED_STEPS * discount
        steps = min(max(math.ceil(covering), 1), _MOST_DEFAULT_STEPS)
    steps = int(min(steps or left, left))
    if steps == left or discount == 1:
        return steps, float(steps < left)
    return steps, (discount**steps - discount**left) / (1 - discount**left)


def _failures(model: Model) -> list[Event]:
    wears = [] if problem_in(model) else counted_wears(model)  # in troubleshooting, no fault sets in
    by_values: dict[tuple[str, ...], list[State]] = {}
    for wear in wears:
        by_values.setdefault(tuple(wear.values(wear.failed)), []).extend(wear.states)
    events = []
    for values, states in by_values.items():
        name = listed(dict.fromkeys(model.generic(state.name) for state in states), 3)
        events.append(Event(model, (Condition(name, tuple(states), values, f"{name}={','.join(values)}"),)))
    return events


def _with_failure(model: Model, event: Event) -> Model:
    """The rules look after an event on one state variable too."""
    first, *others = event.conditions
    variable = first.variables[0]
    if others or not isinstance(variable, State) or len(first.values) == variable.size:
        return model
    failures = {state.name: tuple(wear.values(wear.failed)) for wear in wear_in(model) for state in wear.states}
    return replace(model, failures=failures | {each.name: first.values for each in first.variables})


def _labelled(*groups: Policies) -> dict[str, PolicyLike]:
    entrants: dict[str, PolicyLike] = {}
    for group in groups:
        if not isinstance(group, Mapping | Sequence) or isinstance(group, str):
            raise DDNError("give the policies as a list, or as a dict by name")
        for given, policy in group.items() if isinstance(group, Mapping) else ((None, each) for each in group):
            if isinstance(policy, str) and policy not in (*STANDARD, *NAMED_POLICIES):
                raise DDNError(unknown("policy", policy, dict.fromkeys([*STANDARD, *NAMED_POLICIES])))
            own = policy if isinstance(policy, str) else getattr(policy, "__name__", type(policy).__name__)
            name = own if given is None else str(given)
            if name in entrants:
                raise DDNError(f"two policies are called {name}; give each a name of its own")
            entrants[name] = policy
    if not entrants:
        raise DDNError("give at least one policy to compare")
    return entrants


def _policy(model: Model, rivals: Rivals, given: PolicyLike, belief: Belief | None) -> Policy:
    if not isinstance(given, str):
        return policy_for(model, given, belief)
    for decision in model.decisions:
        if decision.default is None and given == "default":
            raise DDNError(f"{decision.name} has no default")
    if given in _FLAT_PLANNERS and model.state_space.size * model.action_space.size > _MOST_FLAT_CELLS:
        sizes = f"{amount(model.state_space.size)} states and {amount(model.action_space.size)} actions"
        raise TooLargeError(f"{sizes} are too many to list")
    if given in RULES:
        return rivals.tuned(given)
    return policy_for(model, "lookahead" if given == "planner" else given, belief)
