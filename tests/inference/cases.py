"""Small networks with known answers, random logs, and pgmpy's answers about them."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
from opt_einsum import contract
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination

import ddn
from ddn.inference import choice, methods
from ddn.inference.junction.interface import InterfaceEngine

SAME = {"table": np.eye(2)}


@contextmanager
def always_in_parts():
    """Small models are held as one table, unless the size that counts as small is lowered."""
    limits = {"SMALL_CELLS": 1, "FEW_OBSERVED": -1}
    with mock.patch.multiple(methods, **limits), mock.patch.multiple(choice, **limits):
        yield


@contextmanager
def always_on_a_junction_tree():
    with always_in_parts(), mock.patch.object(methods, "_exact", lambda model, *_: InterfaceEngine(model)):
        yield


def wear(reading=((0.8, 0.2), (0.3, 0.7)), initial=(0.9, 0.1), **settings):
    network = ddn.DynamicDecisionNetwork(**settings)
    network.add_state("wear", ["ok", "bad"], initial=initial, next={"given": ["wear"], "table": [[0.9, 0.1], [0, 1]]})
    network.add_sensor("gauge", ["low", "high"], reading={"given": ["wear"], "table": reading})
    return network


def fixed_fault(chance, reading):
    network = ddn.DynamicDecisionNetwork()
    network.add_state("fault", ["no", "yes"], initial=[1 - chance, chance], next={"given": ["fault"], **SAME})
    network.add_sensor("alarm", ["quiet", "rings"], reading=reading)
    return network


def rows(network, name, values):
    return ddn.Log.from_rows(network, [{name: value} for value in values])


def plant(count, neighbours=lambda k: [], shared=None, seed=0):
    """Like three-state components with a sensor each. `shared` is a `fixed`, `drifting` or `observed` variable."""
    random, network, tables = np.random.default_rng(seed), ddn.DynamicDecisionNetwork(), {}
    if shared:
        moves = np.eye(3) if shared == "fixed" else 0.85 * np.eye(3) + 0.05
        table = {"given": ["site"], "table": moves}
        network.add_state("site", list("abc"), initial=[0.5, 0.3, 0.2], next=table, observed=shared == "observed")
    for k in range(count):
        parents = [*["site"] * bool(shared), *(f"x{j}" for j in neighbours(k) if 0 <= j < count), f"x{k}"]
        drawn = 0.5 * random.dirichlet(np.ones(3), [3] * len(parents)) + 0.5 * np.eye(3)
        table = {"given": parents, "table": tables.setdefault(len(parents), drawn)}
        network.add_state(f"x{k}", ["good", "worn", "failed"], initial=[0.7, 0.2, 0.1], next=table)
        reading = {"given": [f"x{k}"], "table": [[0.9, 0.1], [0.4, 0.6], [0.1, 0.9]]}
        network.add_sensor(f"s{k}", ["quiet", "alarm"], reading=reading)
    return network


def chain(count, shared=None):
    return plant(count, lambda k: [k - 1], shared)


def random_log(network, seed, steps=3, blanks=0.0, soft=False, start=True):
    """A simulated episode, with some readings blanked and perhaps soft evidence on a state variable and a sensor."""
    model, random = network.compile(), np.random.default_rng(seed)
    log = ddn.simulate(model, "random" if model.decisions else "default", steps=steps, seed=seed).episodes[0].history
    readings = np.where(random.random(log.readings.shape) < blanks, -1, log.readings).astype(np.int32)
    likelihoods = {}
    for variable in (model.states[-1], *model.sensors[:1]) if soft else ():
        chances = random.random((len(log), variable.size)) * 3 + 0.05
        if variable in model.sensors:
            readings[:, model.readables.index(variable)] = -1
            chances[0] = chances[0] if model.read_at_start else 1
        likelihoods[variable.name] = chances
    log = ddn.Log(model, log.actions, readings, likelihoods)
    return replace(log, has_start=True) if start else log.rows(slice(1, None))


def by_pgmpy(network, log, at=None):
    """The joint belief about the last step (or the step `at`) and the log-likelihood, from the unrolled network."""
    model, unrolled = log.model, network.unroll(log.steps)
    evidence, choices = {}, 1.0
    for row in range(len(log)):
        step = row + (not log.has_start)
        evidence |= {f"{name}_{step - 1}": option for name, option in log.action(row).items()}
        choices *= np.prod([1 / decision.size for decision in model.decisions]) if step else 1
        evidence |= {f"{name}_{step}": value for name, value in log.read(row).items()}
        for name, likelihoods in log.likelihoods.items():
            if (node := f"{name}_{step}") in unrolled:
                scaled, names = likelihoods[row] / 4, {node: unrolled.get_cpds(node).state_names[node]}
                child = f"soft {node}"
                unrolled.add_edge(node, child)
                unrolled.add_cpds(
                    TabularCPD(child, 2, [scaled, 1 - scaled], [node], [len(scaled)], names | {child: [0, 1]})
                )
                evidence[child], choices = 0, choices / 4
    if model.ending:
        evidence |= {f"ending_{step}": "no" for step in range(log.steps)}
    # Evidence goes in as indicator children, which keeps its probability, and lets an observed variable be queried.
    indicators = {}
    for node, value in evidence.items():
        values = unrolled.get_cpds(node).state_names[node]
        hit, child = np.array([each == value for each in values], float), f"seen {node}"
        unrolled.add_edge(node, child)
        unrolled.add_cpds(TabularCPD(child, 2, [hit, 1 - hit], [node], [len(hit)], {node: values, child: [0, 1]}))
        indicators[child] = 0
    last = [f"{state.name}_{log.steps if at is None else at}" for state in model.states]
    joint = VariableElimination(unrolled).query(last, indicators, show_progress=False)
    operands = [part for cpd in unrolled.get_cpds() for part in _operand(cpd, indicators)]
    chance = contract(*operands, [], optimize="greedy")
    return joint.values.transpose([joint.variables.index(name) for name in last]).ravel(), np.log(chance / choices)


def _operand(cpd, indicators):
    return (cpd.values[0], cpd.variables[1:]) if cpd.variable in indicators else (cpd.values, cpd.variables)
