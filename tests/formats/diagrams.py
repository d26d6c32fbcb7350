"""Influence diagrams as plain arrays: written as `.xdsl`, unrolled, and solved by summing and maximising."""

import itertools
import math
from dataclasses import dataclass, field
from xml.etree import ElementTree

import numpy as np


@dataclass
class Node:
    """A parent is a name, or (name, 1) for the slice before. `later` is (parents, array) from slice 1 on."""

    tag: str
    values: list = field(default_factory=list)
    parents: list = field(default_factory=list)
    array: object = None
    place: str | None = None
    later: tuple | None = None


def at(name, time):
    return f"{name}_{time}" if time else name


def xdsl(nodes, slices=None):
    def element(name, node, attribute, states, parents, array):
        tag = {"cpt": "probabilities", "utility": "utilities", "mau": "weights"}.get(node.tag)
        body = "".join(f'<state id="{value}"/>' for value in states)
        body += f"<parents>{' '.join(parents)}</parents>" if parents else ""
        body += f"<{tag}>{' '.join(map(str, np.ravel(array).tolist()))}</{tag}>" if tag else ""
        return f'<{node.tag} id="{name}" {attribute}>{body}</{node.tag}>\n'

    first = later = ""
    for name, node in nodes.items():
        place = f'dynamic="{node.place}"' if node.place else ""
        first += element(name, node, place, node.values, node.parents, node.array)
        if node.later:
            past = [parent[0] for parent in node.later[0] if isinstance(parent, tuple)]
            later += element(name, node, 'order="1"', [], past, node.later[1])
    dynamic = f'<dynamic numslices="{slices}">\n{later}</dynamic>' if slices else ""
    return f'<smile version="1.0" id="test">\n<nodes>\n{first}</nodes>{dynamic}</smile>'


def unrolled(nodes, slices):
    def copy(parent, time):
        name, back = parent if isinstance(parent, tuple) else (parent, 0)
        return at(name, time - back) if nodes[name].place == "plate" else name

    flat = {}
    passes = [((None, "anchor"), 0), *((("plate",), time) for time in range(slices)), (("terminal",), slices - 1)]
    for places, time in passes:
        for name, node in nodes.items():
            if node.place in places:
                parents, array = node.later if time and node.later else (node.parents, node.array)
                flat[copy(name, time)] = Node(node.tag, node.values, [copy(each, time) for each in parents], array)
    return flat


def read_flat(path):
    """A file that has no time in it."""
    flat = {}
    for element in ElementTree.parse(path).find("nodes"):
        values = [state.get("id") for state in element.findall("state")]
        parents = element.findtext("parents", "").split()
        numbers = np.array(element[-1].text.split(), float) if element.tag != "decision" else None
        sizes = [len(flat[parent].values) for parent in parents]
        if element.tag == "noisymax":
            numbers = _by_every_draw(numbers.reshape(-1, len(values)), element.findtext("strengths").split(), sizes)
        elif element.tag in ("cpt", "utility"):
            numbers = numbers.reshape(sizes + [len(values)] * bool(values))
        flat[element.get("id")] = Node(element.tag.replace("noisymax", "cpt"), values, parents, numbers)
    return flat


def _by_every_draw(columns, strengths, sizes):
    table, starts = np.zeros((*sizes, columns.shape[1])), np.cumsum([0, *sizes])
    for case in np.ndindex(*sizes):
        active = [strengths.index(str(value), start) for value, start in zip(case, starts, strict=False)] + [-1]
        for draws in itertools.product(range(columns.shape[1]), repeat=len(active)):
            table[(*case, min(draws))] += math.prod(columns[active, draws])
    return table


def _summed(flat, keep, extra=()):
    """The product of the chance tables and `extra`, with all but `keep` summed out, earliest node first."""
    factors = [([*node.parents, name], node.array) for name, node in flat.items() if node.tag == "cpt"]
    factors += [([name], np.ones(len(flat[name].values))) for name in keep] + list(extra)

    def product(group, axes):
        labels = list(dict.fromkeys(axis for names, _ in group for axis in names))
        operands = [part for names, array in group for part in (array, [labels.index(axis) for axis in names])]
        return np.einsum(*operands, [labels.index(axis) for axis in axes], optimize="greedy")

    for name in (name for name in flat if name not in keep):
        if group := [factor for factor in factors if name in factor[0]]:
            axes = list(dict.fromkeys(axis for names, _ in group for axis in names if axis != name))
            factors = [factor for factor in factors if name not in factor[0]] + [(axes, product(group, axes))]
    return product(factors, keep)


def posterior(flat, name, evidence):
    """Decisions that the evidence leaves out are taken at random."""
    seen = [([each], np.equal(flat[each].values, value) * 1.0) for each, value in evidence.items()]
    weights = _summed(flat, [name], seen)
    return dict(zip(flat[name].values, weights / weights.sum(), strict=True))


def best_expected_utility(flat):
    """With nothing forgotten. The objective is the total of the value nodes that have no child."""
    order = []
    for name, node in flat.items():
        if node.tag == "decision":
            order += [each for each in (*node.parents, name) if each not in order]

    def expected(name):
        node = flat[name]
        if node.tag == "mau":
            return sum(weight * expected(parent) for parent, weight in zip(node.parents, node.array, strict=True))
        return _summed(flat, order, [(node.parents, np.asarray(node.array))])

    fed = {parent for node in flat.values() for parent in node.parents}
    total = sum(expected(name) for name, node in flat.items() if not node.values and name not in fed)
    for name in reversed(order):
        total = total.max(axis=-1) if flat[name].tag == "decision" else total.sum(axis=-1)
    return float(total)


def random_diagram(seed):
    """Every kind of node and of timing: `a` and `z` come before the decisions, and `b` and `y` may follow them."""
    rng, nodes = np.random.default_rng(seed), {}

    def some(names):
        return [names[k] for k in rng.permutation(len(names)) if rng.random() < 0.4]

    def numbers(tag, values, parents):
        shape = [len(nodes[each[0] if isinstance(each, tuple) else each].values) for each in parents]
        if tag == "cpt":
            return rng.dirichlet(np.ones(len(values)), shape)
        return rng.uniform(-1, 2, len(parents) if tag == "mau" else shape)

    def add(name, tag, place, parents, size=0):
        values = [f"{name}{k}" for k in range(size)]
        nodes[name] = Node(tag, values, parents, numbers(tag, values, parents), place)

    add("s", "cpt", None, [], 2)
    add("first", "cpt", "anchor", some(["s"]), 2)
    add("a", "cpt", "plate", some(["s", "first"]), 3)
    add("z", "cpt", "plate", ["a", *some(["s"])], 2)
    add("d", "decision", "plate", ["z"] * (seed % 3 > 0) + some(["s"]), 2)
    add("b", "cpt", "plate", ["d", *some(["a", "s", "first"])], 2)
    add("y", "cpt", "plate", ["b", *some(["d", "a", "s"])], 2)
    add("u", "utility", "plate", some(["a", "b", "d", "s", "first"]))
    add("once", "utility", "anchor", some(["s", "first"]))
    add("last", "cpt", "terminal", some(["a", "b", "d"]), 2)
    add("w", "utility", "terminal", ["last", *some(["b", "d"])])
    past = {"a": "abd", "z": "" if seed % 2 else "zd", "b": "abd", "u": "bd", "d": "ayd"}
    if seed % 4:
        add("m", "mau", "plate", ["u"])
        add("total", "mau", "terminal", ["m", *some(["w", "once"])])
        past["m"] = "mu"
    for name, choices in past.items():
        node = nodes[name]
        parents = [each for each in node.parents if each != "first"] + [(each, 1) for each in some(choices)]
        if parents != node.parents:
            node.later = (parents, numbers(node.tag, node.values, parents))
    return nodes
