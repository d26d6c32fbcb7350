"""Chooses the points and the mixtures of the augmented model, where they matter to its bound at some roots.

A mixture *leaks* the worth of being told which of its points holds, which the lower bound estimates as the mixture's
value less its successor's. The gap at a root is about the sum of the leaks, each weighted by how often the model's own
policy takes its link. So a round finds those *flows*, mixes the links that matter afresh, stores the successors that
still leak most, and solves the model again.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ddn.arrays import Floats, Ints, Sparse, grouped
from ddn.planning.pomdp.augmented import AugmentedModel
from ddn.planning.pomdp.belief_graph import Links, widened
from ddn.planning.pomdp.belief_space import Place, Root
from ddn.planning.pomdp.hull import cheapest_mixtures
from ddn.planning.pomdp.lower_bound import LowerBound

# These only steer the work, so no value of them can make a bound wrong.
# A round stores this many successors, and a share of those so far, which keeps the solves to a fixed part of the work.
_LEAST_POINTS = 10
_GROWTH = 0.05
_SHARED_POINTS = 4  # more, times the root of the layers that share them, since each layer adds to a round's fixed cost
_MIXED_A_POINT = 12  # links that are mixed afresh for each successor that is stored
_SEQUELS = 3  # beliefs that are stored after a successor, for each further point's worth that it leaks
_GAP_SHARE = 1e-3  # of a successor's gap counts as a leak, since a crude lower bound sees none
_SLACK = 0.01  # of the gap, which an unfinished solve may add to the bound
_BUSIEST = 32  # points of a layer; backing up so few costs little more than one
_BATCH_CELLS = 400_000


class GapMin:
    def __init__(self, lower: LowerBound, informed: list[Floats]) -> None:
        self._lower = lower
        self._space, self._budget = lower.space, lower.budget
        self.model = AugmentedModel(self._space, informed, self._budget)
        self._flows: dict[int, Floats] = {}  # by layer: discounted visits to each pair of a point and an action

    def bounds(self, roots: list[Root]) -> Floats:
        """Infinite at a root that is not stored."""
        return np.array([self.model.value(root.place, root.belief) for root in roots])

    def action_bounds(self, root: Root) -> Floats:
        """For every joint action, by one step of lookahead if the belief is new."""
        point = self._admit([root])[0]
        self.model.back_up(root.place.layer)
        return np.asarray(self.model.values[root.place.layer][point])

    def improve(self, roots: list[Root], gap: float) -> None:
        """One round. Steps with tables of their own are refined in order, so that it reaches the last of them."""
        model = self.model
        first_layer = min(root.place.layer for root in roots)
        added = model.added
        points = self._admit(roots)
        if model.added > added:
            model.solve(first_layer, _SLACK * gap)
        self._start_flows(roots, points)
        for layer in range(first_layer, len(model.links)):
            if self._budget.interruption():
                return
            links = model.links[layer]
            if self._space.repeats(layer):
                self._flows[layer] = model.visits(layer, self._flow(layer))
            if layer == links.layers[-1]:
                least = _LEAST_POINTS + _SHARED_POINTS * (len(links.layers) - 1) ** 0.5
                self._refine(links, int(least + _GROWTH * model.added / len(model.steps)))
            if not self._space.repeats(layer):
                self._flows[layer + 1] = self._flow(layer + 1) + links.onward(
                    self._flow(layer), model.values[layer + 1]
                )
        model.solve(first_layer, _SLACK * gap)

    def busiest(self, count: int = _BUSIEST, *, fill: bool = False) -> Iterator[tuple[Place, Floats]]:
        """Batches of the points that the latest round visited most, deepest first. With `fill`, points that it did not
        visit make up the count."""
        for layer in sorted(self._flows, reverse=True):
            visits = self._flow(layer).reshape(self.model.values[layer].shape).sum(axis=1)
            is_busy = np.zeros(len(visits), bool)
            is_busy[_largest(visits + fill * 1e-300, count)] = True
            self._budget.spend(16, 4 * len(visits))
            for region, own in self.model.points[layer].regions.items():
                if is_busy[own.numbers].any():
                    yield Place(layer, region), own.beliefs[is_busy[own.numbers]]

    def _admit(self, roots: list[Root]) -> Ints:
        points = self.model.store([(root.place, root.belief) for root in roots])
        self._mix_new_links()
        return points

    def _start_flows(self, roots: list[Root], points: Ints) -> None:
        """Every action that might be the best has a share, since advice is proved by its rivals' bounds."""
        flows: dict[int, Floats] = {}
        for root, point in zip(roots, points, strict=True):
            values = self.model.values[root.place.layer]
            doubts = (values[point] - self._lower.value(root.place, root.belief[None])[0]).clip(min=0)
            flow = flows.setdefault(root.place.layer, np.zeros(values.shape))
            flow[point] += root.chance * doubts / max(doubts.sum(), 1e-300)
        self._flows = {layer: flow.ravel() for layer, flow in flows.items()}

    def _flow(self, layer: int) -> Floats:
        """With zeros for the points that have been stored since it was found."""
        flow = self._flows.get(layer, np.zeros(0))
        return np.append(flow, np.zeros(self.model.values[layer].size - len(flow)))

    def _refine(self, links: Links, count: int) -> None:
        """A link that many layers share is judged at the one that uses it most."""
        flows = np.array([self._flow(layer) for layer in links.layers])
        traffic = flows.sum(axis=0)[links.pairs] * links.chances
        layers = np.take(links.layers, flows.argmax(axis=0))[links.pairs]
        self._budget.spend(30 + 3 * len(flows), 4 * flows.size + 20 * len(links))
        links.ages += 1
        mixed = _largest(traffic * links.leaks * links.ages**2, _MIXED_A_POINT * count)
        self._mix(links, mixed, layers[mixed])
        chosen = mixed[_largest(traffic[mixed] * links.leaks[mixed], count)]
        if len(chosen):
            losses = traffic[chosen] * links.leaks[chosen]
            shares = count * (losses / losses.sum())
            chosen, shares = chosen[shares >= 0.5], shares[shares >= 0.5]
            self._store_successors(links, chosen, layers[chosen], shares)

    def _store_successors(self, links: Links, chosen: Ints, layers: Ints, shares: Floats) -> None:
        """Storing a successor mostly passes its leak on to the next. So where one link leaks the share of several
        points, as under slow wear, the beliefs that are likeliest to follow are stored with it."""
        model = self.model
        successors = [
            (Place(self._space.next_layer(int(layer)), int(links.regions[link])), links.successors[link])
            for link, layer in zip(chosen, layers, strict=True)
        ]
        sequels: list[tuple[Place, Floats]] = []
        for (place, belief), share in zip(successors, shares.tolist(), strict=True):
            run = self._likeliest_run(place, belief, links.target.layers[-1], least_chance=1 / share)
            sequels += islice(run, max(int(_SEQUELS * (share - 1)), 0))
        mixtures = links.weights[chosen]
        points = model.store(successors + sequels)[: len(chosen)]
        for layer in links.target.layers:
            values = model.values[layer]
            values[points] = np.minimum(values[points], mixtures @ values[: mixtures.shape[1]])
            self._budget.spend(8)
        links.pin(chosen, points)
        self._mix_new_links()

    def _likeliest_run(
        self, place: Place, belief: Floats, last_layer: int, least_chance: float
    ) -> Iterator[tuple[Place, Floats]]:
        """The beliefs that follow under the lower bound's policy, if the likeliest percept comes at every step."""
        chance = 1.0
        while place.layer < last_layer or self._space.repeats(place.layer):
            branching = self._space.branching(place)
            action = self._lower.value(place, belief[None])[1][0]
            successors = branching.successors(belief[None])
            chances = np.concatenate([[], *(following[0].sum(axis=1) for following in successors)])
            chances *= branching.actions[branching.branch_action] == action
            chance *= self._space.discount * chances.max(initial=0.0)
            self._budget.spend(20 + 6 * len(successors), 2 * branching.width)
            if chance <= least_chance:
                return
            fan, following = branching.successor(branching.predict(belief[None])[0], int(chances.argmax()))
            place, belief = self._space.after(place, fan), following / following.sum()
            yield place, belief

    def _mix_new_links(self) -> None:
        for links in self.model.steps:
            if len(links.unmixed):
                new, links.unmixed = links.unmixed, links.unmixed[:0]
                wanted = links.source.wanted_at[links.pairs[new] // self._space.pomdp.actions.size]
                self._mix(links, new, np.take(links.layers, np.searchsorted(links.layers, wanted), mode="clip"))

    def _mix(self, links: Links, chosen: Ints, layers: Ints) -> None:
        """Give each chosen link the best weights for the step from its layer."""
        done, weights = [], []
        for region, rows in grouped(links.regions[chosen]):
            rows = rows[np.argsort(layers[rows], kind="stable")]
            size = max(_BATCH_CELLS // len(links.target.regions[region].numbers), 16)
            for batch in np.split(rows, range(size, len(rows), size)):
                if not self._budget.interruption():
                    done.append(chosen[batch])
                    weights.append(self._mixtures(links, region, chosen[batch], layers[batch]))
        if done:
            links.replace(np.concatenate(done), weights)

    def _mixtures(self, links: Links, region: int, chosen: Ints, layers: Ints) -> Sparse:
        """The weights of some links into one region. Their leaks are recorded."""
        points = links.target.regions[region]
        beliefs = np.array([links.successors[link] for link in chosen])
        old = links.dense_weights(chosen, region)
        groups = [(self._space.next_layer(layer), rows) for layer, rows in grouped(layers)]
        costs = np.empty(old.shape)
        for layer, rows in groups:
            # A mixture is worth its best action. That action's values alone would let another overtake it, and each
            # point's best would ignore that one action must serve them all.
            values = self.model.values[layer][points.numbers]
            costs[rows] = (values.T[(old[rows] @ values).argmax(axis=1)] + values.max(axis=1)) / 2
        new = cheapest_mixtures(points.beliefs, costs, beliefs, self._budget)
        for layer, rows in groups:
            values = self.model.values[layer][points.numbers]
            before, now = (old[rows] @ values).max(axis=1), (new[rows] @ values).max(axis=1)
            new[rows[before < now]] = old[rows[before < now]]
            vectors = self._lower.at(Place(layer, region))
            lows = vectors.value(beliefs[rows], self._budget)[0]
            leaks = new[rows] @ vectors.value(points.beliefs, self._budget)[0] - lows
            links.leaks[chosen[rows]] = np.maximum(leaks, _GAP_SHARE * (np.minimum(before, now) - lows))
        self._budget.spend(60 + 30 * len(groups), 12 * old.size + 10 * beliefs.size + 200 * len(chosen))
        return widened(new, points.numbers)


def _largest(scores: Floats, count: int) -> Ints:
    """The positions of the `count` largest scores, but only of those above 0."""
    best = np.flatnonzero(scores > 0)
    return best if len(best) <= count else best[np.argpartition(-scores[best], count)[:count]]
