"""A digest of all that a policy depends on. Saved policies hold it, so its recipe is part of their format."""

import hashlib
import json
from typing import TYPE_CHECKING

from ddn.arrays import without_rounding_noise
from ddn.model.distributions import DEFAULT_FAMILY, FAMILIES
from ddn.model.variables import ENDING

if TYPE_CHECKING:
    from ddn.model.factored import Model


def fingerprint_of(model: "Model") -> str:
    variables = [(each.name, model.labels_of(each)) for each in (*model.states, *model.decisions, *model.emitters)]
    settings: list[object] = [model.discount, model.horizon, model.read_at_start, model.phase_starts]
    if model.stages.count > 1:
        settings.append(sorted(model.stages.numbers.items()))
    if model.is_averaged:
        settings.append(model.criterion)
    settings += [[cap.at_most, cap.period] for cap in model.caps]
    endings = {ENDING: model.ending.worth if model.ending else None}
    observed = [state.name for state in model.observed]
    digest = hashlib.sha256(json.dumps([variables, observed, settings, endings]).encode())
    for name, table in model.tables():
        # A numeric sensor counts as it is stated, so that its bins may change without outdating a policy.
        if density := model.densities.get(name):
            table = density.regimes
            if type(density) is not FAMILIES[DEFAULT_FAMILY]:
                digest.update(density.name.encode())
            for numbers in density.parameters:
                digest.update(without_rounding_noise(numbers + 0.0, 32).astype("<f8").tobytes())
        # So do rules, wherever they fit in one table.
        table = model.as_stated(table)
        for part in (table, *(term for each in model.counts_in(table) if each.stands_for for term in each.terms)):
            digest.update(json.dumps([name, part.axes]).encode())
            digest.update(part.keys.astype("<i8").tobytes())
            digest.update(without_rounding_noise(part.weights, 32).astype("<f8").tobytes())
    return digest.hexdigest()
