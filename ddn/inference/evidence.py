"""What is known of one unit, in any of the forms that every question takes: a log, a belief, or plain probabilities."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from ddn.arrays import Floats
from ddn.errors import DDNError, EvidenceError, unknown
from ddn.inference.belief import Belief
from ddn.inference.filter import Filter
from ddn.inference.log import Log, joined
from ddn.inference.refusals import check_own
from ddn.model.factored import Compilable, Model, State, model_of
from ddn.model.table import Table

Probabilities: TypeAlias = Mapping[str, Mapping[str, float] | str]  # a plain value is a static network's finding
EvidenceLike: TypeAlias = Log | Belief | Probabilities | None

_FORMS = "the evidence is a log from `ddn.read_log`, a belief, or probabilities as in {'bearing': {'worn': 1}}"
_BY_NAME = "Give an event, a goal or any other argument by its name."
_SUM_TOLERANCE = 1e-5  # as in a model's tables
_FITTED = 1e-10
_MOST_ROUNDS = 200


def known(network: Compilable, evidence: EvidenceLike) -> tuple[Model, Belief | None]:
    """The unit's model, and its belief; None at the start."""
    model = model_of(network, evidence)
    return model, belief_of(model, evidence)


def belief_of(model: Model, evidence: EvidenceLike) -> Belief | None:
    if evidence is None:
        return None
    if isinstance(evidence, Belief):
        if not evidence.stage:
            check_own(model, evidence)
        return evidence
    if isinstance(evidence, Log):
        return Filter(model).run(evidence).belief
    if not isinstance(evidence, Mapping):
        raise DDNError(f"{_FORMS}, not a {type(evidence).__name__}. {_BY_NAME}")
    if not model.static:
        return _in_place_of_initial(model, _checked(model, evidence))
    findings = {name: value for name, value in evidence.items() if not isinstance(value, Mapping)}
    chances = _checked(model, {name: value for name, value in evidence.items() if name not in findings})
    return _in_static_network(model, findings, chances)


def _checked(model: Model, stated: Mapping[str, object]) -> dict[State, Floats]:
    states = {state.name: state for state in model.stated_states}
    chances = {}
    for name, by_value in stated.items():
        if not isinstance(by_value, Mapping):
            certain = f"{{{name!r}: {{{by_value!r}: 1}}}}"
            raise DDNError(f"if {name} is known to be {by_value}, give {certain}; a reading goes in a log. {_BY_NAME}")
        if name not in states:
            raise EvidenceError(unknown("state variable", name, states))
        row = np.zeros(states[name].size)
        for value, chance in by_value.items():
            if not (isinstance(chance, Real) and 0 <= float(chance) <= 1 + _SUM_TOLERANCE):
                raise EvidenceError(f"{name}={value} has the probability {chance!r}; give one from 0 to 1")
            row[states[name].index(value)] = float(chance)
        if abs(row.sum() - 1) > _SUM_TOLERANCE:
            raise EvidenceError(f"the probabilities of {name} sum to {row.sum():.6g}, and not to 1")
        chances[states[name]] = row / row.sum()
    return chances


def _in_place_of_initial(model: Model, chances: Mapping[State, Floats]) -> Belief:
    """The variables that are named are independent. The others follow their own `initial` tables."""
    states = (
        replace(state, initial=Table.from_dense((state.name,), chances[state])) if state in chances else state
        for state in model.states
    )
    stated = Filter(replace(model, states=tuple(states))).start()
    belief = Belief(replace(Filter(model).run(joined(model, []), stated).belief.batch, model=model))
    for state, row in chances.items():
        if not np.allclose(belief.batch.marginal(state.name)[0], row, rtol=0, atol=_SUM_TOLERANCE):
            raise EvidenceError(f"{state.name} has no memory, so give the probabilities of what it depends on")
    return belief


def _in_static_network(model: Model, findings: Mapping[str, Any], chances: Mapping[State, Floats]) -> Belief:
    """Jeffrey's rule, for several variables by iterative proportional fitting: the likelihoods that lead to these
    probabilities. They tell of a node's causes as well as of its effects."""
    tracker = Filter(model)
    likelihoods = {state.name: np.ones(state.size) for state in chances}
    belief = tracker.start(findings or None)
    for _ in range(_MOST_ROUNDS):
        is_fitted = True
        for state, wanted in chances.items():
            now = belief.batch.marginal(state.name)[0]
            if (wanted[now == 0] > 0).any():
                raise EvidenceError(f"{state.name} is given a chance of a value that the network rules out")
            if np.abs(now - wanted).max() > _FITTED:
                weights = likelihoods[state.name] * wanted / np.where(now > 0, now, 1)
                likelihoods[state.name] = weights / weights.max()
                belief = tracker.start({**findings} | {name: each.tolist() for name, each in likelihoods.items()})
                is_fitted = False
        if is_fitted:
            return belief
    raise EvidenceError("the network allows no belief with all of these probabilities")
