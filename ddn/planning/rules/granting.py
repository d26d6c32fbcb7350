"""Grants wishes for options, the most urgent first, as far as the model allows."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ddn.arrays import Bools, Floats, Ints, distinct_rows
from ddn.model.counts import FirstMatch
from ddn.model.factored import Model
from ddn.model.spending import spending_of
from ddn.planning.work import inspections_in

_ONE_BY_ONE = 4  # of an episode's wishes, after which the runs that are tested double; most crews are smaller


class Wishes(NamedTuple):
    episodes: Ints
    urgency: Floats
    columns: Ints  # (wishes, width): the decisions that each sets, all or none
    options: Ints  # the same shape

    def take(self, wishes: Ints | Bools) -> "Wishes":
        return Wishes(self.episodes[wishes], self.urgency[wishes], self.columns[wishes], self.options[wishes])


class Choice:
    """One step's options for some episodes, which begin as the defaults. A decision keeps the first option that it
    is granted."""

    def __init__(self, model: Model, observed: Ints, step: int, spent: Floats | None = None) -> None:
        """With what has been `spent` under the model's caps, it keeps to those too."""
        self.observed = observed
        self.options: Ints = np.array([model.start_options], np.int32).repeat(len(observed), axis=0)
        self._model = model
        self._step = step
        self._room = None
        if model.caps and spent is not None:
            self._room = spending_of(model).room(spent, observed, step)
            self.options = spending_of(model).trimmed(spent, observed, self.options, step)
        self._settled = np.zeros(self.options.shape, bool)
        self.turn = 0  # the place in the list of the rule whose wishes come next
        self.turns = np.zeros(self.options.shape, np.int32)  # that in which each decision was settled
        # The defaults may themselves be forbidden. A wish is refused only if it makes that worse.
        self._broken = self._violations(np.arange(len(observed)), self.options)

    @property
    def is_forbidden(self) -> Bools:
        return self._broken > 0

    def keep(self, options: Ints, decisions: Bools) -> None:
        """Settle some decisions as an earlier stage of the step took them."""
        self.options[:, decisions] = options[:, decisions]
        self._settled[:, decisions] = True
        self._broken = self._violations(np.arange(len(options)), self.options)

    def grant(self, wishes: Wishes) -> None:
        wishes = self._still_open(wishes)
        if (np.diff(wishes.episodes) > 0).all():
            self._grant_only(wishes)
            return
        wishes = wishes.take(np.lexsort((-wishes.urgency, wishes.episodes)))
        while len(wishes.episodes):
            wishes = self._grant_leading(wishes)
            if len(wishes.episodes):
                wishes = self._allowed_singly(self._still_open(wishes))

    def _still_open(self, wishes: Wishes) -> Wishes:
        cells = (wishes.episodes[:, None], wishes.columns)
        settled = self._settled[cells]
        clashes = settled & (self.options[cells] != wishes.options)
        return wishes.take(~clashes.any(axis=1) & ~settled.all(axis=1))

    def _grant_only(self, wishes: Wishes) -> None:
        """Where no episode has more than one wish."""
        if self._model.forbidden or self._model.caps:
            trials = self.options[wishes.episodes]
            np.put_along_axis(trials, wishes.columns, wishes.options, axis=1)
            broken = self._violations(wishes.episodes, trials)
            fits = broken <= self._broken[wishes.episodes]
            wishes = wishes.take(fits)
            self._broken[wishes.episodes] = broken[fits]
        cells = (wishes.episodes[:, None], wishes.columns)
        self.options[cells] = wishes.options
        self.turns[cells] += self.turn * ~self._settled[cells]
        self._settled[cells] = True

    def _grant_leading(self, wishes: Wishes) -> Wishes:
        """Grant each episode's first wishes, as far as they are seen to fit, and return the rest. One that is seen
        not to fit next is dropped."""
        is_first = np.diff(wishes.episodes, prepend=-1) > 0
        episodes = wishes.episodes[is_first]
        owners = is_first.cumsum() - 1
        places = np.arange(len(owners)) - np.flatnonzero(is_first)[owners]
        everything = len(places)
        before = self.options[episodes]
        set_by = np.full(before.shape, everything)  # the place of the first wish that names each decision
        cells = owners[:, None] * before.shape[1] + wishes.columns
        np.minimum.at(set_by.ravel(), cells.ravel(), places.repeat(cells.shape[1]))
        leads = set_by.ravel()[cells] == places[:, None]
        after = before.copy()
        after.ravel()[cells[leads]] = wishes.options[leads]

        met = after.ravel()[cells] == wishes.options
        is_split = met.any(axis=1) & ~met.all(axis=1)
        is_last = np.append(is_first[1:], True)
        tried = np.flatnonzero((places < _ONE_BY_ONE) | (places & (places + 1) == 0) | is_last)
        refused = is_split.copy()
        if self._model.forbidden or self._model.caps:
            trials = np.where(set_by[owners[tried]] <= places[tried, None], after[owners[tried]], before[owners[tried]])
            refused[tried] |= self._makes_worse(wishes.episodes[tried], trials)
        first_refused = np.full(len(episodes), everything)
        np.minimum.at(first_refused, owners[refused], places[refused])
        fitting = tried[places[tried] < first_refused[owners[tried]]]
        stops = np.zeros(len(episodes), np.intp)
        np.maximum.at(stops, owners[fitting], places[fitting] + 1)

        granted = set_by < stops[:, None]
        self.options[episodes] = np.where(granted, after, before)
        self.turns[episodes] += self.turn * (granted & ~self._settled[episodes])
        self._settled[episodes] |= granted
        if self._broken.any():
            self._broken[episodes] = self._violations(episodes, self.options[episodes])
        return wishes.take(places >= (stops + (stops == first_refused))[owners])

    def _allowed_singly(self, wishes: Wishes) -> Wishes:
        """Where one wish is refused, a limit has usually been reached, so the others are all tested at once: one for
        each episode and effect on the limits."""
        effects = effects_on_bans(self._model)[first_places(self._model)[wishes.columns] + wishes.options]
        effects[self._settled[wishes.episodes[:, None], wishes.columns]] = -1
        firsts, kinds = distinct_rows(np.column_stack([wishes.episodes, effects + 1]))
        tested = wishes.take(firsts)
        trials = self.options[tested.episodes]
        np.put_along_axis(trials, tested.columns, tested.options, axis=1)
        return wishes.take(~self._makes_worse(tested.episodes, trials)[kinds])

    def _makes_worse(self, episodes: Ints, options: Ints) -> Bools:
        return self._violations(episodes, options) > self._broken[episodes]

    def _violations(self, episodes: Ints, options: Ints) -> Ints:
        count = np.zeros(len(episodes), np.int32)
        if self._model.forbidden and len(episodes):
            for _, applies in self._model.violations(self.observed[episodes], np.asfortranarray(options), self._step):
                count += applies
        if self._room is not None:  # it counts for more than all the bans, so that none is mended at its expense
            costs = spending_of(self._model).cost(self.observed[episodes], options, self._step)
            count += (costs > self._room[episodes]).any(axis=1) * (len(self._model.forbidden) + 1)
        return count


@lru_cache(maxsize=8)
def first_places(model: Model) -> Ints:
    """Where each decision's options begin, among all of them end to end."""
    return np.cumsum([0, *model.action_space.shape])[:-1]


def is_inspection(model: Model, options: Ints) -> Bools:
    """For (..., decisions) options."""
    inspections = inspections_in(model)
    looks = np.array([(each.name, option) in inspections for each in model.decisions for option in each.values])
    return np.asarray(looks[first_places(model) + options])


@lru_cache(maxsize=8)
def effects_on_bans(model: Model) -> Ints:
    """A number for each option. It is the same for those that the bans know only as like terms of the same counts."""
    effects: dict[str, list[object]] = {decision.name: [] for decision in model.decisions}
    for count in model.counts_in(*model.forbidden):
        for term in count.terms:
            is_plain = len(term.axes) == 1 and not isinstance(count, FirstMatch)
            for name in effects.keys() & term.axes:
                effects[name].append((count.name, term.dense.tobytes()) if is_plain else name)
    capped = model.inputs(axis for cap in model.caps for term in cap.terms for axis in term.axes)
    for name in effects.keys() & {*capped, *(axis for table in model.forbidden for axis in table.axes)}:
        effects[name].append(name)
    numbers: dict[object, int] = {}
    keys = (
        (*effects[each.name], usual, k)
        for each, usual in zip(model.decisions, model.start_options, strict=True)
        for k in range(each.size)
    )
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
