"""Advice at the start, while the readings that the first decision should follow are still to come."""

from dataclasses import replace

from ddn.inference.belief import BLANK, Belief
from ddn.inference.filter import Filter
from ddn.model.factored import Model
from ddn.model.variables import Space
from ddn.planning.advice import Advice, Branch, Plan
from ddn.planning.planner import Cost, Planner

# The most combinations of readings to advise on, which keeps the wait to about that for the advice itself.
_MOST_CASES = {Cost.LOW: 1000, Cost.MEDIUM: 16, Cost.HIGH: 4}


def first_readings(model: Model, prior: Belief) -> tuple[str, ...]:
    """What is read before the first decision, and is not certain anyway."""
    seen = zip(model.observed, prior.batch.known[0], strict=True)
    sensors = (each for each in model.sensors if model.read_at_start and not each.is_silent(model.start_case))
    return (*(each.name for each, position in seen if position == BLANK), *(each.name for each in sensors))


def awaiting(advice: Advice, names: tuple[str, ...], planner: Planner, tracker: Filter) -> Advice:
    """The advice for the prior, with its value and plan given the readings. If those are too many to go through, they
    stay as they are for deciding with none."""
    from ddn.planning.troubleshooting.problem import problem_in

    model = tracker.model
    variables = tuple(each for each in model.readables if each.name in names)
    unsure = replace(advice, awaits=names, exact=False, bounded=advice.exact or advice.bounded)
    is_numeric = not model.densities.keys().isdisjoint(names)
    may_have_ended = model.ending and not problem_in(model)  # troubleshooting starts with its symptom
    if may_have_ended or is_numeric or not unsure.bounded or Space(variables).size > _MOST_CASES[planner.cost]:
        return unsure
    cases = tracker.possible_readings(tracker.start(), None, names).joint()
    beliefs = [tracker.start(readings) for readings, _ in cases]
    # One search for them all is quicker, but proves nothing.
    advised = [
        each.unsimulated() for each in (map(planner.advise, beliefs) if advice.exact else planner.advise_all(beliefs))
    ]
    value = sum(chance * each.value for (_, chance), each in zip(cases, advised, strict=True))

    def project(depth: int, width: int | None) -> Plan:
        pairs = zip(cases[:width] if depth > 1 else (), advised, strict=False)
        return Plan({}, value, [Branch(*case, each.plan(depth - 1, width)) for case, each in pairs])

    return replace(unsure.awaiting(names, value, project), exact=advice.exact and all(each.exact for each in advised))
