"""Sparse random networks, and their sets of states by brute force. A state is a tuple of positions."""

import numpy as np

from tests.oracles import Spec, assignments, entry, has_ended, possible_readings, random_spec


def sparse_spec(seed):
    """Most rows allow one or two values, so that readings tell and plans exist."""
    spec, rng = random_spec(seed), np.random.default_rng(seed)
    for tables, chance in ((spec.initial, 0.7), (spec.next, 0.25), (spec.reading, 0.15)):
        for name, (parents, array) in tables.items():
            kept = array * ((array == array.max(axis=-1, keepdims=True)) | (rng.random(array.shape) < chance))
            tables[name] = parents, kept / kept.sum(axis=-1, keepdims=True)
    return spec


def gambling_spec(seed):
    """Which actions may win depends on a hidden state that seldom moves, so a plan often has to take turns."""
    rng, count = np.random.default_rng(seed), 4 + seed % 4
    sizes = dict.fromkeys(["lost", "next.lost", "d", "e", "s"], 2) | {"h": count, "next.h": count}
    spec = Spec(sizes, ["h", "lost"], ["lost"], ["d", "e"], ["s"], 0.9)

    def table(shape, chance):
        array = np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])] + (rng.random(shape) < chance)
        return array / array.sum(axis=-1, keepdims=True)

    moves = np.where(rng.random((2, 2, count, 1)) < 0.6, np.eye(count), table((2, 2, count, count), 0.05))
    wins = 0.5 * (rng.random((2, 2, count)) < 0.25)
    spec.initial = {"h": ([], table((count,), 0.6)), "lost": ([], np.array([0, 1.0]))}
    spec.next = {"h": (["d", "e", "h"], moves), "lost": (["d", "e", "h"], np.stack([wins, 1 - wins], axis=-1))}
    spec.reading = {"s": (["next.h"], table((count, 2), 0.5))}
    return spec


def named(spec, state):
    return dict(zip(spec.states, state, strict=True))


def _shown(spec, state, case, sensors):
    """Each percept of a state, as sorted (name, value) pairs."""
    seen = {name: f"v{state[name]}" for name in spec.observed}
    if spec.ending:
        seen["ending"] = "over" if has_ended(spec, state) else "no"
    for readings, chance in possible_readings(spec, case | {f"next.{x}": v for x, v in state.items()}, sensors):
        if chance > 0:
            read = {name: f"v{value}" for name, value in readings.items() if value is not None}
            yield tuple(sorted((seen | read).items())), tuple(state.values())


def first_outcomes(spec):
    case, sensors = dict.fromkeys([*spec.decisions, "step"], 0), spec.sensors if spec.read_at_start else []
    states = (s for s in assignments(spec, spec.states) if all(entry(spec.initial[x], s, s[x]) for x in spec.states))
    return [outcome for state in states for outcome in _shown(spec, state, case, sensors)]


def outcomes(spec, state, action, step):
    """Each (percept, next state); none if the state has ended or forbids the action."""
    case = named(spec, state) | action | {"step": min(step, 2)}
    if has_ended(spec, case) or (spec.forbidden and spec.forbidden.items() <= case.items()):
        return []
    found = []
    for after in assignments(spec, spec.states):
        moved = case | {f"next.{name}": value for name, value in after.items()}
        if all(entry(spec.next[name], moved, after[name]) for name in spec.states):
            found += _shown(spec, after, case, spec.sensors)
    return found


def positions(assignment):
    return {name: int(value[1:]) for name, value in assignment.items()}
