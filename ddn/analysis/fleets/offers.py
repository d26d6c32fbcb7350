"""What each unit could do now, what each action is worth, and which of them fit the limits.

The values allow for the limits of later steps, by their prices. A unit that is too large for that, or a policy that the
user names, gives its own values instead, which take it that a job can be done in the next step.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ddn.analysis.fleets.belief_grid import BeliefGrid, explored
from ddn.analysis.fleets.knapsack import Choice, best_choice, tightest
from ddn.analysis.fleets.limits import Demands, limits_in_words
from ddn.analysis.fleets.parts import Part, parts_of
from ddn.analysis.fleets.prices import Cohort, PricedPlans, steps_priced
from ddn.analysis.fleets.units import Fleet
from ddn.analysis.fleets.vectors import action_values
from ddn.analysis.operations.standing import belief_about, default_action
from ddn.arrays import Bools, Floats, Ints, grouped
from ddn.errors import DDNError, TooLargeError, located
from ddn.inference.belief import Belief
from ddn.model.factored import Model
from ddn.planning.binned import on_bins
from ddn.planning.capped.knapsack import SLACK
from ddn.planning.choosing import PolicyLike, check_decisions, planner_for
from ddn.planning.decomposition.grid import Grid
from ddn.planning.planner import Planner
from ddn.planning.typical_units import FEW_KINDS, for_kinds, policy_of
from ddn.wording import counted

_MOST_NODES = 400  # of one part's grid
_NODE_STEPS = 250_000  # of all grids together, over the steps that are priced: a few seconds of work
_MOST_CONTEXT_STEPS = 5_000_000


class Menu(NamedTuple):
    """The actions of some *items*. An item is a unit, or a part of one that is decided on by itself."""

    units: Ints  # (items,) places in the fleet
    options: Ints  # (items, actions, decisions)
    values: Floats  # (items, actions); -inf for an action that is not on offer

    @classmethod
    def joined(cls, menus: Sequence["Menu"]) -> "Menu":
        """Shorter menus are padded with actions that are not on offer."""
        most = max(each.values.shape[1] for each in menus)
        pads = [((0, 0), (0, most - each.values.shape[1])) for each in menus]
        return cls(
            np.concatenate([each.units for each in menus]),
            np.concatenate(
                [np.pad(each.options, (*pad, (0, 0)), "edge") for each, pad in zip(menus, pads, strict=True)]
            ),
            np.concatenate(
                [np.pad(each.values, pad, constant_values=-np.inf) for each, pad in zip(menus, pads, strict=True)]
            ),
        )


@dataclass(frozen=True, eq=False)
class Offers:
    fleet: Fleet
    menu: Menu
    method: str
    plans: PricedPlans | None = None  # if the values are theirs. The items are then those of their cohorts, in order.

    @property
    def is_priced(self) -> bool:
        return self.plans is not None

    @cached_property
    def demands(self) -> Floats:
        """(items, actions, 2)."""
        return self.demands_of(np.arange(len(self.menu.units)), self.menu.options)

    def demands_of(self, items: Ints, options: Ints) -> Floats:
        """For (items, n, decisions), (items, n, 2), each by its unit's own model."""
        fleet = self.fleet
        beliefs = [fleet.beliefs[unit].batch for unit in self.menu.units[items].tolist()]
        alike = defaultdict(list)
        for row, belief in enumerate(beliefs):
            alike[belief.model, belief.model.phase_starts[belief.model.phase(belief.step)]].append(row)
        demands = np.zeros((*options.shape[:2], 2))
        for (model, step), rows in alike.items():
            observed = np.array([beliefs[row].known for row in rows])
            own = fleet.demands if model is fleet.model else Demands(model, fleet.limits)
            demands[rows] = own.of(observed, options[rows], step)
        return demands

    @cached_property
    def choice(self) -> Choice:
        """The best that keeps to the limits, or a refusal that names the tightest that can be kept."""
        limits = self.fleet.limits
        least_crew, least_cap = tightest(self.menu.values, self.demands, limits.amounts[0])
        if (np.array([least_crew, least_cap]) <= limits.amounts * SLACK).all():
            return best_choice(self.menu.values, self.demands, limits.amounts)
        crew = None if limits.crew is None else max(limits.crew, least_crew)
        cap = None if limits.cap is None else max(limits.cap, least_cap)
        is_free = ((self.menu.values > -np.inf) & ~(self.demands * np.isfinite(limits.amounts)).any(axis=2)).any(axis=1)
        bound = counted(len(set(self.menu.units[~is_free].tolist())), "unit")
        units = self.fleet.model.units
        raise DDNError(
            f"{limits_in_words(units, limits.crew, limits.cap)} cannot be kept to, because of {bound} whose work "
            f"cannot wait; the tightest that can be is {limits_in_words(units, crew, cap)}"
        )

    @cached_property
    def needs_work(self) -> Bools:
        """(items,): whether it would get a job if there were no limits. Where later places are scarce, nearly any job
        would be worth one more place now, but not every one is waiting for it."""
        menu = self.menu
        if self.plans and self.plans.prices.any():
            menu = _priced_menu(self.fleet, PricedPlans(self.plans.cohorts, np.full(2, np.inf)))
        best = menu.options[np.arange(len(menu.units)), menu.values.argmax(axis=1)]
        return np.asarray((best != self.fleet.model.start_options).any(axis=1))

    def by_unit(self) -> dict[int, tuple[Ints, float, float]]:
        """For each unit that is running: the chosen options, their value, and how much less the defaults are worth."""
        units, options, values = self.menu
        items = np.arange(len(units))
        defaults = np.array(self.fleet.model.start_options)
        idle = np.where((options == defaults).all(axis=2), values, -np.inf).max(axis=1)
        taken = options[items, self.choice.chosen]
        worth = values[items, self.choice.chosen]
        delays = np.maximum(worth - idle, 0)
        return {
            unit: (defaults + (taken[own] - defaults).sum(axis=0), float(worth[own].sum()), float(delays[own].sum()))
            for unit, own in grouped(units)
        }


def can_be_priced(model: Model) -> bool:
    if default_action(model) is not None and model.stages.count == 1 and not (model.caps or model.limits):
        with suppress(TooLargeError):
            return bool(parts_of(model))
    return False


def offers_for(fleet: Fleet, policy: PolicyLike | None) -> Offers:
    if policy is None and (priced := priced_offers(fleet)):
        return priced
    kinds = fleet.kinds
    planners = [planner_for(kind.model, policy_of(kind, fleet.model, policy, len(kinds))) for kind in kinds]
    return planners_offers(fleet, planners)


def priced_offers(fleet: Fleet) -> Offers | None:
    """None if the model is too large or has limits of its own, or if no unit is running."""
    check_decisions(fleet.model)
    if fleet.model.caps or fleet.model.limits:
        return None
    try:
        cohorts = _cohorts(fleet)
    except TooLargeError:
        return None
    if not cohorts:
        return None
    plans = PricedPlans(cohorts, fleet.limits.amounts)
    method = "Lagrangian relaxation" if fleet.limits.are_set else "planning on a grid of beliefs"
    return Offers(fleet, _priced_menu(fleet, plans), for_kinds(on_bins(method, fleet.model), fleet.kinds), plans)


def _priced_menu(fleet: Fleet, plans: PricedPlans) -> Menu:
    menus = []
    for cohort in plans.cohorts:
        vectors = plans.vectors(cohort)[0]
        starts = cohort.starts
        values = np.zeros((len(cohort.units), len(vectors)))
        by_context = action_values(cohort.grid, cohort.step, vectors, starts.contexts, starts.beliefs)
        np.add.at(values, starts.units, starts.chances[:, None] * by_context)
        for unit in cohort.units[np.isinf(values).all(axis=1)].tolist():
            raise DDNError(f"unit {fleet.logs[unit].unit}: no action is allowed in every state that it may be in")
        options = cohort.grid.part.options
        menus.append(Menu(cohort.units, np.broadcast_to(options, (len(values), *options.shape)), values))
    return Menu.joined(menus)


def _cohorts(fleet: Fleet) -> list[Cohort]:
    """Units whose tables no longer vary with the step are one cohort, whatever their steps."""
    model = fleet.model
    steps = np.minimum([belief.step for belief in fleet.beliefs], model.horizon or model.phase_starts[-1])
    parts: list[list[Part]] = [parts_of(kind.model) for kind in fleet.kinds]
    if not parts:
        return []
    ahead = [len(np.unique(steps[kind.units])) * steps_priced(model, int(steps.min())) for kind in fleet.kinds]
    if (
        sum(count * part.dynamics.contexts for count, own in zip(ahead, parts, strict=True) for part in own)
        > _MOST_CONTEXT_STEPS
    ):
        raise TooLargeError("its units are at too many distinct steps")
    nodes = min(_NODE_STEPS // sum(count * len(own) for count, own in zip(ahead, parts, strict=True)), _MOST_NODES)
    usual: dict[tuple[str, ...], Grid] = {}
    cohorts = []
    for number, (kind, own) in enumerate(zip(fleet.kinds, parts, strict=True)):
        demands = Demands(kind.model, fleet.limits)
        if number % math.ceil(len(parts) / FEW_KINDS) == 0:  # the kinds that follow are similar, and borrow its nodes
            usual.clear()
        for part in own:
            names = tuple(state.name for state in part.model.states)
            if names not in usual:
                usual[names] = explored(part.dynamics, nodes)
            starts = part.starts([fleet.beliefs[unit] for unit in kind.units])
            grid = BeliefGrid(part, demands, starts, usual[names])
            cohorts += [
                Cohort(grid, step, kind.units[rows], starts.of(rows)) for step, rows in grouped(steps[kind.units])
            ]
    return cohorts


def planners_offers(fleet: Fleet, planners: Sequence[Planner]) -> Offers:
    """With a planner for each kind of unit."""
    decisions = len(fleet.model.decisions)
    menus = [Menu(np.zeros(0, int), np.zeros((0, 1, decisions), int), np.zeros((0, 1)))]
    for kind, planner in zip(fleet.kinds, planners, strict=True):
        beliefs = [belief_about(kind.model, fleet.beliefs[unit]) for unit in kind.units]
        if planner.learns:
            planner.advise_all(beliefs)  # one search serves them all
        settled = planner.settled() if planner.learns else planner
        for unit, belief in zip(kind.units.tolist(), beliefs, strict=True):
            with located(f"unit {fleet.logs[unit].unit}"):
                menus.append(menu_of(settled, belief)._replace(units=np.array([unit])))
    return Offers(fleet, Menu.joined(menus), for_kinds(planners[0].method, fleet.kinds) if planners else "")


def menu_of(planner: Planner, belief: Belief) -> Menu:
    """One unit's actions, by the planner's own values."""
    ranked = planner.rank_actions(belief).forecasts
    values = {tuple(planner.model.options(each.action)): each.value for each in ranked}
    if not planner.enumerates:
        values |= _parts_of_advice(planner.model, belief, values)
    return Menu(np.zeros(1, int), np.array([list(values)]), np.array([list(values.values())]))


def _parts_of_advice(
    model: Model, belief: Belief, listed: dict[tuple[int, ...], float]
) -> dict[tuple[int, ...], float]:
    """A planner for many parts lists few actions, and none may fit. So the advised jobs, which come first, are also
    offered a few at a time, the most missed first, each for an even share of their gain over the defaults."""
    advised = next(iter(listed))
    defaults = tuple(model.start_options)
    if defaults not in listed:
        return {}
    columns = [column for column, option in enumerate(advised) if option != defaults[column]]
    columns.sort(key=lambda k: listed.get((*advised[:k], defaults[k], *advised[k + 1 :]), listed[advised]))
    options = np.array(defaults)
    parts = {}
    for count, column in enumerate(columns[:-1], 1):
        options[column] = advised[column]
        if not model.forbids(belief.batch.known, options[None], belief.step)[0]:
            gain = (listed[advised] - listed[defaults]) * count / len(columns)
            parts[tuple(options.tolist())] = listed[defaults] + gain
    return {action: value for action, value in parts.items() if action not in listed}
