"""An action's value, split by the utility node that pays it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ddn.analysis.reasons.adviser import Adviser, flat_choices
from ddn.arrays import Floats, Ints, grouped, standard_error, without_rounding_noise
from ddn.errors import TooLargeError
from ddn.model.factored import Model
from ddn.model.flatten import flatten_to_mdp, flatten_to_pomdp
from ddn.model.tabular import MDP
from ddn.model.variables import ENDING
from ddn.planning.advice import Alternative
from ddn.planning.choosing import simulate
from ddn.planning.planner import FlatPlanner

REMAINDER = "(remainder)"
_MOST_CELLS = 20_000_000  # in the beliefs of one step
_MOST_BELIEFS, _MOST_SEARCHED_BELIEFS = 200_000, 5000  # over all steps
_LAST_WEIGHT, _LONGEST_RUN = 0.002, 150
_SLOW_RUN = 10
# Decisions simulated for each action, counting each component's as one.
_FLAT_DECISIONS, _QUICK_DECISIONS, _SLOW_DECISIONS = 120_000, 60_000, 40
_FEWEST_EPISODES, _MOST_EPISODES = 4, 4000


@dataclass(frozen=True)
class ActionValue:
    """`parts` sum to `value`. Unless both are exact, the part `(remainder)` is what the others leave over."""

    action: dict[str, str]
    value: float
    parts: dict[str, float]
    standard_errors: dict[str, float] | None = None  # of the simulated parts
    difference_errors: dict[str, float] | None = None  # of their differences from the advised action's


def exact_parts(adviser: Adviser, alternatives: Sequence[Alternative]) -> list[ActionValue]:
    """By following the plan through every belief that it can reach; a TooLargeError if those are too many."""
    planner = adviser.planner
    assert isinstance(planner, FlatPlanner)
    nodes = _one_node_each(adviser.model)
    split = []
    for each in alternatives:
        parts = _followed(planner, nodes, adviser.belief.flat(), adviser.step, planner.mdp.actions.locate(each.action))
        named, left = dict(zip(nodes, parts.tolist(), strict=True)), each.value - float(parts.sum())
        split.append(ActionValue(each.action, each.value, named | ({} if planner.exact else {REMAINDER: left})))
    return split


def simulated_parts(
    adviser: Adviser, alternatives: Sequence[Alternative], episodes: int | None, seed: int
) -> tuple[list[ActionValue], int, int]:
    """Every action meets the same luck. Also returns the episodes and the steps that were simulated."""
    model, policy = adviser.model, adviser.follower()
    faded = math.log(_LAST_WEIGHT) / math.log(model.discount) if 0 < model.discount < 1 else math.inf
    steps = math.ceil(min(faded, _LONGEST_RUN)) if adviser.end is None else adviser.end - adviser.step
    if adviser.is_slow:
        steps, decisions = min(steps, _SLOW_RUN), _SLOW_DECISIONS
    else:
        decisions = _FLAT_DECISIONS if isinstance(policy, FlatPlanner) else _QUICK_DECISIONS // len(model.decisions)
    episodes = episodes or int(np.clip(decisions // steps, _FEWEST_EPISODES, _MOST_EPISODES))
    runs = [
        simulate(
            model,
            policy,
            steps=steps,
            episodes=episodes,
            seed=seed,
            keep=0,
            belief=adviser.belief,
            first_action=each.action,
        ).by_utility
        for each in alternatives
    ]
    split = []
    for each, run in zip(alternatives, runs, strict=True):
        parts = {name: float(paid.mean()) for name, paid in run.items()}
        errors = {name: standard_error(paid) for name, paid in run.items()}
        differences = {name: standard_error(paid - runs[0][name]) for name, paid in run.items()}
        parts[REMAINDER] = each.value - sum(parts.values())
        split.append(ActionValue(each.action, each.value, parts, errors, differences))
    return split, episodes, steps


def _one_node_each(model: Model) -> dict[str, MDP]:
    """The flat model with one node's payments alone, under the names that a simulation gives them."""
    ending = model.ending and replace(model.ending, worth=(0.0,) * model.ending.size)
    unpaid = replace(model, utilities={}, final_utilities={}, ending=ending)
    models = {}
    for section, prefix in (("utilities", ""), ("final_utilities", "final.")):
        tables = getattr(model, section)
        for node in dict.fromkeys(map(model.generic, tables)):
            copies = {name: table for name, table in tables.items() if model.generic(name) == node}
            models[prefix + node] = replace(unpaid, **{section: copies})  # type: ignore[arg-type]
    if model.ending:
        models[f"({ENDING})"] = replace(unpaid, ending=model.ending)
    # Past the cache, which holds one model and is the planner's.
    return {name: flatten_to_mdp.__wrapped__(each) for name, each in models.items()}


def _followed(planner: FlatPlanner, nodes: dict[str, MDP], belief: Floats, first: int, action: int) -> Floats:
    mdp, end = planner.mdp, planner.end
    assert end is not None
    live, states = ~mdp.ended, np.arange(mdp.states.size)
    weights, actions = belief[None], np.array([action])
    parts, room = np.zeros(len(nodes)), _MOST_BELIEFS if planner.exact else _MOST_SEARCHED_BELIEFS
    for step in range(first, end):
        arrived, following, is_last = np.zeros(len(states)), [], step + 1 == end
        for chosen, rows in grouped(actions):
            paid = [weights[rows].sum(axis=0) @ node.stage(step).rewards[:, chosen] for node in nodes.values()]
            parts += mdp.discount ** (step - first) * np.array(paid)
            predicted = weights[rows] @ mdp.stage(step).transitions[chosen]
            arrived += predicted.sum(axis=0)
            if not is_last:
                following.append(_branches(planner.model, predicted * live, chosen, step))
        worth = [node.values_after(end) if is_last else node.terminal_values * mdp.ended for node in nodes.values()]
        parts += mdp.discount ** (step + 1 - first) * np.array([each @ arrived for each in worth])
        if is_last or not len(weights := _merged(np.concatenate(following))):
            break
        room -= len(weights)
        if room < 0:
            raise TooLargeError("the plan reaches too many beliefs to list")
        actions = flat_choices(planner, states, weights, step + 1)[0]
    return parts


def _branches(model: Model, predicted: Floats, action: int, step: int) -> Floats:
    """(n, states) -> a row for each with each percept that may follow it, scaled by the percept's chance."""
    observations = flatten_to_pomdp(model).stage(step).observations[action]
    chances = predicted @ observations
    rows, percepts = np.nonzero(chances)
    if len(rows) * predicted.shape[1] > _MOST_CELLS:
        raise TooLargeError("the plan reaches too many beliefs to list")
    return np.asarray(predicted[rows] * observations.T.tocsr()[percepts].toarray())


def _merged(weights: Floats) -> Floats:
    """Rows that hold the same belief, added up."""
    beliefs = without_rounding_noise(weights / weights.sum(axis=1, keepdims=True), 40)
    copies: Ints = np.unique(beliefs, axis=0, return_inverse=True)[1].ravel()
    merged = np.zeros((copies.max(initial=-1) + 1, weights.shape[1]))
    np.add.at(merged, copies, weights)
    return merged
