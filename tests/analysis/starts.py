"""A random network's first belief, both as ddn holds it and as the oracles do."""

import itertools
import math

import ddn
from tests import oracles


def small_specs(count, most, sensors=0):
    """The first random networks with at most so many states times readings times actions, which keeps oracles quick."""
    specs = (oracles.random_spec(seed, most_states=2) for seed in itertools.count())
    sized = ((each, math.prod(each.sizes[n] for n in each.states + each.sensors + each.decisions)) for each in specs)
    fitting = (each for each, size in sized if size <= most and len(each.sensors) >= sensors)
    return list(itertools.islice(fitting, count))


def live_start(spec):
    """The network, its belief after the likeliest first sight that is no ending, and that belief's weights."""
    if all(
        oracles.has_ended(spec, dict(zip(spec.states, key, strict=True)))
        for key in oracles.start_weights(spec, seen=False)
    ):
        spec.ending = None
    spec.read_at_start = False
    groups = [
        g
        for g in oracles.start_weights(spec)
        if not oracles.has_ended(spec, dict(zip(spec.states, next(iter(g)), strict=True)))
    ]
    weights = max(groups, key=lambda group: sum(group.values()))
    state, network = dict(zip(spec.states, next(iter(weights)), strict=True)), oracles.build(spec)
    seen = {name: f"v{state[name]}" for name in spec.observed} | ({"ending": "no"} if spec.ending else {})
    return (
        network,
        ddn.Filter(network).start(seen),
        {key: each / sum(weights.values()) for key, each in weights.items()},
    )


def key_of(action):
    """An action as the oracles write it."""
    return tuple(int(option[1:]) for option in action.values())
