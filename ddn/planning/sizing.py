"""Which family of methods suits a model, and which form of the model it is given.

Size and structure rank the families, and the first one with no *obstacle* is the favourite. Plain obstacles are
told from sizes alone. Near a limit, the test is to build what the family plans on, which is kept for it.
A family's modules are imported only when it is weighed, so that a small model does not wait for them.
"""

import math
from enum import StrEnum
from typing import TYPE_CHECKING

from ddn.errors import TooLargeError
from ddn.model.factored import Model
from ddn.model.flatten import MOST_ENTRIES, flatten_to_mdp, flatten_to_pomdp
from ddn.model.horizons import earlier
from ddn.model.ledger import uncapped, with_ledgers
from ddn.model.reduction import reduced
from ddn.model.table import mean_outcomes
from ddn.model.variables import Space, amount
from ddn.planning.binned import rests_on_bins
from ddn.planning.mdp.solve import MOST_STORED_VALUES
from ddn.planning.pomdp.belief_space import MOST_LIKELIHOODS
from ddn.planning.pomdp.regions import MOST_POSSIBLE_PERCEPTS, supports_of_percepts
from ddn.planning.pomdp.simple_bounds import MOST_BOUND_CELLS

if TYPE_CHECKING:
    from ddn.planning.wear import Part

# States times actions, above which decomposition does better than a flat solver with its default effort.
FLAT_POMDP_SIZE = 10_000
FLAT_MDP_SIZE = 2_000_000
_FLAT_PAIR_SIZE = 200_000  # the same for two components, which must often act in concert
_FLAT_LEDGER_SIZE = 200_000  # the same for a small model with its ledgers, which make no belief larger
_WHOLE_SIZE = 200_000  # the same, past which nobody draws or exports a flat policy
_FLAT_PLANT_STEPS = 200_000  # the same times the horizon, past which one pass over a plant takes a quick search's work
_MOST_VISITED = 4 * MOST_ENTRIES  # flattening visits every action's matrix, though it keeps the distinct ones
_MANY_PARTS = 4  # that wear; from here on their joint beliefs are too many for a quick search
_FEW_STATES = 64  # which decomposition's grid of beliefs covers as one component, however many readings there are
_MANY_READINGS = 100  # that may follow one state; each is a belief to back up, so one trial outlasts a decision's work
_MOST_BINS = 2000  # joint bins of numeric sensors; with more, a flat solver's search hardly starts


class Family(StrEnum):
    FLAT = "flat solvers"
    DECOMPOSITION = "decomposition"
    FITTED_VALUES = "fitted_values"
    PROJECTION = "projection"
    TREE_SEARCH = "tree_search"


PRICING = (Family.DECOMPOSITION, Family.FITTED_VALUES)  # those that put a price on a cap; the others need its ledger


def family_of(model: Model, method: str = "auto", end: int | None = None) -> Family:
    """The family of one of `solve`'s methods, for counting up to step `end`. For "auto", the most suitable one that
    can take the model; if none can, the error says why for each."""
    if method == "auto" and not model.caps and _is_small(model) and not obstacle(Family.FLAT, model, end):
        return Family.FLAT  # with no need to import and rank the others
    ranked = _ranked(model, method)
    if len(ranked) == 1:
        return ranked[0]
    reasons = []
    for family in ranked:
        reason = obstacle(family, model, end)
        if reason is None:
            return family
        reasons.append(f"{family.replace('_', ' ').capitalize()}: {reason}.")
    raise TooLargeError(" ".join(["no method can plan for this model.", *reasons]))


def online_family_of(model: Model) -> Family:
    """The family for advice at one belief after another. A flat solver searches again at each, which is too slow if
    beliefs are large and branch widely, or if a plant must be backed up over a long horizon."""
    family = family_of(model)
    if family is Family.FLAT and _is_long_plant(model):
        suited = [Family.DECOMPOSITION] * comes_apart(model) + [Family.FITTED_VALUES]
        return next((each for each in suited if not obstacle(each, model, None)), family)
    if family is not Family.FLAT or not model.hidden or _is_small(model) or _readings(model) < _MANY_READINGS:
        return family
    return Family.PROJECTION if _suits_projection(model) and not obstacle(Family.PROJECTION, model, None) else family


def challengers_of(model: Model, favourite: Family, end: int | None = None) -> list[Family]:
    """The families that are worth playing against the favourite. A flat solver needs none if it is exact, nor on a few
    parts, where its search covers the beliefs that matter."""
    if favourite is Family.FLAT and not _is_hidden_plant(model):
        return []
    from ddn.planning.capped.parts import suits_knapsack

    if model.caps and favourite is Family.DECOMPOSITION and suits_knapsack(model, end):
        return []
    if favourite is Family.FITTED_VALUES or obstacle(Family.FITTED_VALUES, model, end):
        return []
    return [Family.FITTED_VALUES]


def comes_apart(model: Model) -> bool:
    """Whether it falls into several components, none of which is itself a plant of many parts."""
    from ddn.planning.decomposition.structure import decomposition_of

    parts = {part.state.name for part in _wearing_parts(model)}
    components = decomposition_of(model).components
    return _components(model) > 1 and all(len(parts.intersection(each.names)) < _MANY_PARTS for each in components)


def planned_model(model: Model, method: str = "auto", end: int | None = None, whole_size: int = _WHOLE_SIZE) -> Model:
    """The model to plan on. A large one sheds its hidden variables with no memory, unless it comes apart as it is.
    Up to `whole_size` states times actions it keeps them, so that its policy can be drawn, exported, and explained
    exactly. A model with caps gets its ledgers, unless the method is one that prices them."""
    if model.caps:
        return (
            planned_model(with_ledgers(model), method, end, whole_size) if _takes_ledgers(model, method, end) else model
        )
    smallest = reduced(model, reverse_arcs=Space(model.sensors).size <= MOST_POSSIBLE_PERCEPTS)
    if smallest is model:
        return model
    if model.state_space.size * model.action_space.size <= whole_size and not obstacle(Family.FLAT, model, end):
        return model
    if _is_better_apart(model) and not obstacle(Family.DECOMPOSITION, model, end):
        return model
    is_flat = _ranked(smallest, method)[0] is Family.FLAT and not obstacle(Family.FLAT, smallest, end)
    return smallest if is_flat else reduced(model)  # only flattening allows for sensors that depend on each other


def _takes_ledgers(model: Model, method: str, end: int | None) -> bool:
    """By default, where a flat solver can take them and suits the model, or where no pricing method can."""
    if method != "auto":
        return method not in PRICING
    try:
        flat = reduced(with_ledgers(model))
    except TooLargeError:
        return False
    if all(obstacle(family, model, end) for family in PRICING):
        return True
    size = flat.state_space.size * flat.action_space.size
    is_small = _is_small(reduced(uncapped(model))) and size <= (_FLAT_LEDGER_SIZE if flat.hidden else FLAT_MDP_SIZE)
    is_whole = not comes_apart(model) and _ranked(flat, method)[0] is Family.FLAT
    return (is_small or is_whole) and not obstacle(Family.FLAT, flat, end)


def _ranked(model: Model, method: str) -> list[Family]:
    if method != "auto":
        return [Family(method) if method in list(Family) else Family.FLAT]
    if not model.decisions:
        return [Family.FLAT]
    if model.caps:
        first = Family.DECOMPOSITION if comes_apart(model) else Family.FITTED_VALUES
        return list(dict.fromkeys([first, *PRICING]))
    ranked = []
    for_wear = Family.PROJECTION if _suits_projection(model) else Family.FITTED_VALUES
    if not _is_small(model):
        if _is_better_apart(model):
            ranked.append(Family.DECOMPOSITION)
        if _is_hidden_plant(model):
            ranked.append(for_wear)
    ranked.append(Family.FLAT)
    if comes_apart(model) or model.state_space.size <= _FEW_STATES:
        ranked.append(Family.DECOMPOSITION)
    if _wearing_parts(model):
        ranked.append(for_wear)
    ranked += [Family.PROJECTION, Family.FITTED_VALUES, Family.DECOMPOSITION, Family.TREE_SEARCH]
    return list(dict.fromkeys(ranked))


def obstacle(family: Family, model: Model, end: int | None) -> str | None:
    """Why the family cannot take the model, if it cannot."""
    if model.caps:
        if family not in PRICING:
            return "it cannot put a price on a cap"
        from ddn.planning.capped.parts import suits_knapsack

        if family is Family.DECOMPOSITION and suits_knapsack(model, end):
            return None
        model = uncapped(model)
    try:
        match family:
            case Family.FLAT:
                _check_flat(model, earlier(end, model.horizon))
            case Family.DECOMPOSITION:
                from ddn.planning.decomposition.system import system_of

                system_of(model, end)
            case Family.FITTED_VALUES:
                from ddn.planning.fitted.layers import layer_starts
                from ddn.planning.fitted.step import step_of

                layer_starts(step_of(model), earlier(end, model.horizon))
            case Family.PROJECTION:
                from ddn.planning.projection.step import ProjectedStep

                ProjectedStep(model, None, [(state,) for state in model.states])
            case Family.TREE_SEARCH:
                from ddn.planning.tree_search.generative import open_actions

                open_actions(model)
    except TooLargeError as error:
        return str(error)
    return None


def _is_small(model: Model) -> bool:
    states = model.state_space.size
    if _has_many_bins(model) or states * model.action_space.size > FLAT_MDP_SIZE:
        return False
    if _visited_entries(model) > MOST_ENTRIES / 4:
        return False
    return not model.hidden or states * _open_actions(model) <= FLAT_POMDP_SIZE


def _is_better_apart(model: Model) -> bool:
    if not comes_apart(model):
        return False
    if _components(model) == 2:
        return _has_many_bins(model) or model.state_space.size * model.action_space.size > _FLAT_PAIR_SIZE
    return True


def _components(model: Model) -> int:
    from ddn.planning.decomposition.structure import decomposition_of

    return sum(bool(each.states and each.decisions) for each in decomposition_of(model).components)


def _wearing_parts(model: Model) -> list["Part"]:
    from ddn.planning.wear import wear_in

    return [part for wear in wear_in(model) for part in wear.parts if part.jobs]


def _suits_projection(model: Model) -> bool:
    """Whether its plans reach the horizon, and lose little by heeding no later reading. They lose much on a part that
    is worth watching: one that can be inspected, or that wears by degrees before it fails."""
    from ddn.planning.projection.planner import LONGEST_DEFAULT_DEPTH

    if model.horizon is None or model.horizon > LONGEST_DEFAULT_DEPTH:
        return False
    return not any(part.inspections or part.state.size > 2 for part in _wearing_parts(model))


def _is_hidden_plant(model: Model) -> bool:
    return bool(model.hidden) and len(model.states) >= _MANY_PARTS and len(_wearing_parts(model)) >= _MANY_PARTS


def _is_long_plant(model: Model) -> bool:
    if not model.horizon or not _is_hidden_plant(model) or _suits_projection(model):
        return False
    return model.state_space.size * _open_actions(model) * model.horizon > _FLAT_PLANT_STEPS


def _has_many_bins(model: Model) -> bool:
    return rests_on_bins(model) and Space(model.sensors).size > _MOST_BINS


def _open_actions(model: Model) -> int:
    """The joint actions that some phase allows, whatever is observed. A limit on jobs leaves few."""
    actions = model.action_space.size
    if not model.forbidden:
        return actions
    from ddn.planning.tree_search.generative import MOST_ACTIONS, open_actions

    return len(open_actions(model)) if actions <= MOST_ACTIONS else actions


def _check_flat(model: Model, end: int | None) -> None:
    states, actions = model.state_space.size, model.action_space.size
    if _visited_entries(model) > _MOST_VISITED:
        raise TooLargeError(f"its {amount(states)} states and {amount(actions)} actions make matrices too big to hold")
    steps = end or model.phase_starts[-1] + 1
    if steps > (MOST_BOUND_CELLS / actions if model.hidden else MOST_STORED_VALUES) / states:
        raise TooLargeError(f"{steps:,} distinct steps of {amount(states)} states are too many values to hold")
    if not model.hidden:
        flatten_to_mdp(model)
        return
    readings = _readings(model)
    likelihoods = Space(model.hidden).size * _open_actions(model) * readings
    if readings > MOST_POSSIBLE_PERCEPTS or likelihoods > MOST_LIKELIHOODS:
        percepts = amount(Space(model.readables).size)
        raise TooLargeError(f"its {amount(states)} states and {percepts} combinations of readings are too many to list")
    pomdp = flatten_to_pomdp(model)
    if pomdp.percepts.size > MOST_POSSIBLE_PERCEPTS:
        supports_of_percepts(pomdp)


def _readings(model: Model) -> float:
    """About how many combinations of them may follow one state."""
    return mean_outcomes(sensor.reading for sensor in model.sensors)


def _visited_entries(model: Model) -> int:
    """About how many transitions flattening would visit."""
    widths = (math.ceil(mean_outcomes([state.transition])) for state in model.states)
    return model.state_space.size * model.action_space.size * math.prod(widths)
