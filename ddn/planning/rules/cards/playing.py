"""Lays a model and some cards out for the kernel, and plays them on common random numbers."""

import math
from collections.abc import Sequence

import numpy as np

from ddn.arrays import Floats, Ints
from ddn.inference.belief import places_in
from ddn.model.factored import Model
from ddn.model.spending import SLACK, spending_of
from ddn.model.table import Table
from ddn.model.variables import ENDING, STEP, next_name
from ddn.planning.budget import CELL, Budget
from ddn.planning.rules.cards import kernel
from ddn.planning.rules.cards.drafts import Draft, Lever, Rule
from ddn.planning.rules.cards.signs import DRAWS, Clock, Number, Reading, Sign, Since, draws_of
from ddn.planning.rules.granting import effects_on_bans, first_places
from ddn.planning.rules.record import outdated_by
from ddn.simulation.program import Assembler, Program, copy
from ddn.simulation.rates import steps_for_rates
from ddn.simulation.sampler import Sampler

_LAST_WEIGHT = 0.02  # the discount at which an episode stops
_UNDISCOUNTED_STEPS = 200  # as in a comparison
_MOST_STEPS = 2000
_BLOCK_CELLS = 200_000  # of uniforms at a time, which stay in the cache
_CELLS_A_LINE = 6  # what an instruction, or a rule for one copy, costs in a Budget's units


def step_weights(model: Model) -> Floats:
    """What each step's utilities count for, and last the final ones."""
    if model.is_averaged and not model.horizon:
        # As for a policy's rates, a window keeps the start and the cut from counting.
        window = np.hanning(min(steps_for_rates(model), _MOST_STEPS) + 2)[1:]
        return np.asarray(window / window.sum())
    discount = 1.0 if model.is_averaged else model.discount
    weighty = math.log(_LAST_WEIGHT, max(discount, _LAST_WEIGHT)) if discount < 1 else math.inf
    steps = min(weighty, model.horizon or (_MOST_STEPS if discount < 1 else _UNDISCOUNTED_STEPS))
    weights = discount ** np.arange(math.ceil(steps) + 1.0)
    weights[-1] *= len(weights) - 1 == model.horizon
    return weights


class Player:
    def __init__(self, model: Model, signs: Sequence[Sign], levers: Sequence[Lever], budget: Budget) -> None:
        self._model = model
        self._budget = budget
        self._draws = Sampler(model).draws
        assembler = Assembler(model)
        self._slots = assembler.slots
        self._program = self._assemble(assembler, signs)
        self._blank = [0] * len(self._slots)
        things: list[Sign | Lever] = [*signs, *levers]
        places = {each: self._place(each) for each in things}
        self._rows = {each: row for row, each in enumerate(places)}
        self._copies = max(map(len, places.values()))
        self._table = _table([np.resize(each, self._copies).tolist() for each in places.values()], self._copies)
        self._world = self._world_of(signs, places)

    def episode_work(self, rules: float) -> float:
        """Of playing one card of so many rules for one episode."""
        starts = self._program.part_starts
        lines = starts[kernel.FINAL] - starts[kernel.BANS] + len(self._world.timers) + len(self._world.readings)
        lines += 2 * (starts[-1] - starts[self._world.first_cap])
        return float(CELL * _CELLS_A_LINE * (lines + rules * self._copies) * len(self._world.phases))

    def returns(self, drafts: Sequence[Draft], episodes: int, random: np.random.Generator) -> Floats:
        """(drafts, episodes), on new episodes that all the drafts share."""
        cards = self.cards(drafts)
        shape = (len(self._world.weights), self._draws)
        block = max(_BLOCK_CELLS // math.prod(shape), 1)
        sizes = np.diff([*range(0, episodes, block), episodes])
        found = [self.played(cards, random.random((size, *shape))) for size in sizes]
        rules = sum(map(len, drafts)) / len(drafts)
        self._budget.spent += (len(drafts) + 1) * episodes * self.episode_work(rules)  # the uniforms are one more
        return np.hstack(found)

    def played(self, cards: kernel.Cards, uniforms: Floats) -> Floats:
        """(cards, episodes) returns, for (episodes, steps + 1, draws) uniforms. Unless a sensor reads numbers, a
        Sampler's uniforms give the very episodes that `simulate` plays."""
        case = self._world.blank_case
        spent = np.zeros(len(self._model.caps))
        scratch = kernel.Scratch(case.copy(), case * 0, np.zeros(self._copies, np.int64), spent)
        returns = np.empty((len(cards.starts) - 1, len(uniforms)))
        kernel.play.sized(math.inf)(self._program, self._world, cards, scratch, uniforms, returns)
        return returns

    def _assemble(self, assembler: Assembler, signs: Sequence[Sign]) -> Program:
        model = self._model
        readings = [each.reading for each in model.emitters]
        start = assembler.draws(state.initial for state in model.initial_order)
        start += [copy(state.name, next_name(state.name)) for state in model.states]
        first_readings = assembler.draws(readings if model.read_at_start else readings[len(model.sensors) :])
        # A table on a count that rules can see makes the assembler keep that count up to date.
        seen = {name for sign in signs for name in sign.names}
        totals = [Table.from_dense((each.name,), np.zeros(each.size)) for each in model.counts if each.name in seen]
        bans = assembler.tallies(
            [*model.forbidden, *totals, *(term for cap in model.caps for term in cap.terms)]
        ) + assembler.payments(model.forbidden)
        paid = list(model.utilities.values())
        if model.ending:
            paid.append(Table.from_dense((ENDING,), model.discount * np.array(model.ending.worth)))
        move = assembler.draws([*(state.transition for state in model.transition_order), *readings])
        move += assembler.tallies(paid) + assembler.payments(paid)
        finals = model.final_utilities.values()
        final = assembler.tallies(finals) + assembler.payments(finals)
        regimes = [assembler.payments([_outcomes_of(density.regimes)]) for density in model.densities.values()]
        caps = [assembler.payments(cap.terms) for cap in model.caps]
        return assembler.program([start, first_readings, bans, move, final, *regimes, *caps])

    def _place(self, thing: Sign | Lever) -> list[int]:
        """Its slot for each copy. What has to be remembered gets new ones."""
        if not isinstance(thing, Reading | Number | Since | Clock):
            return [self._slots[name] for name in thing.names]
        first = len(self._blank)
        self._blank += [thing.size if thing.depth > 1 else 0] * thing.depth * len(thing.names)
        return list(range(first, len(self._blank), thing.depth))

    def _world_of(self, signs: Sequence[Sign], places: dict[Sign | Lever, list[int]]) -> kernel.World:
        model = self._model
        weights = step_weights(model)
        decisions = _table([(self._slots[name], default) for name, default in model.start_case.items()], 2)
        blank = np.array([*self._blank, 0], np.int64)  # with a slot to spare, for a clock that no rule reads
        blank[decisions[:, 0]] = decisions[:, 1]
        timers = []
        restarts: list[bool] = []
        for sign in signs:
            if isinstance(sign, Since):
                own = zip(places[sign], sign.names, strict=True)
                timers += [(slot, sign.size - 1, self._slots[name], len(restarts)) for slot, name in own]
                restarts += [option in sign.options for option in range(max(model.action_space.shape))]
        readings, pools, outdated = self._sensors(signs, places)
        clock = next((sign for sign in signs if isinstance(sign, Clock)), None)
        return kernel.World(
            states=len(model.states),
            step_slot=self._slots[STEP],
            clock_slot=places[clock][0] if clock else len(blank) - 1,
            ending_slot=self._slots[ENDING] if model.ending else -1,
            reads_at_start=bool(model.read_at_start),
            blank_case=blank,
            decisions=decisions,
            readings=readings,
            pools=pools,
            draws=DRAWS,
            outdated=outdated,
            timers=_table(timers, 4),
            restarts=np.array(restarts, np.int64),
            phases=np.array([model.phase(step) for step in range(len(weights) - 1)], np.int64),
            weights=weights,
            last_clock=clock.size - 1 if clock else 0,
            first_cap=kernel.REGIMES + len(model.densities),
            periods=np.array([cap.period for cap in model.caps], np.int64),
            amounts=_amounts(model, len(weights) - 1),
        )

    def _sensors(self, signs: Sequence[Sign], places: dict[Sign | Lever, list[int]]) -> tuple[Ints, Ints, Ints]:
        """The world's `readings`, `pools` and `outdated`."""
        model = self._model
        options = [(self._slots[each.name], option) for each in model.decisions for option in range(each.size)]
        outdating = outdated_by(model).T.tocsr()
        readings: list[tuple[int, ...]] = []
        outdated = []
        pools: list[int] = []
        for sign in (each for each in signs if isinstance(each, Reading | Number)):
            for memory, name in zip(places[sign], sign.names, strict=True):
                sensor_name, column = model.number_columns.get(name, (name, 0))
                readable = places_in(model).readables[sensor_name]
                sensor = model.readables[readable]
                part = kernel.REGIMES + list(model.densities).index(sensor_name) if isinstance(sign, Number) else 0
                outdated += [(*options[k], len(readings)) for k in outdating[[readable]].indices]
                readings.append(
                    (memory, sign.size, self._slots[sensor_name], len(sensor.stated_values), part, len(pools))
                )
                if isinstance(sign, Number):
                    pools += sign.levels_of(draws_of(model.densities[sensor_name])[:, :, column]).ravel().tolist()
        return _table(readings, 6), np.array(pools, np.uint8), _table(outdated, 3)

    def cards(self, drafts: Sequence[Draft]) -> kernel.Cards:
        tests: list[tuple[int, int, int]] = []
        settings: list[tuple[int, int]] = []
        accepted: list[Ints] = [np.zeros(0, np.uint8)]
        length = 0
        rows: dict[Rule, tuple[int, ...]] = {}
        for rule in dict.fromkeys(rule for draft in drafts for rule in draft):
            first_test, first_setting = len(tests), len(settings)
            for test in rule.tests:
                tests.append((self._rows[test.sign], length, test.times))
                accepted.append(test.accepted())
                length += len(accepted[-1])
            settings += [(self._rows[lever], option) for lever, option in rule.action]
            copies = max(
                [*(len(test.sign.names) for test in rule.tests), *(len(each.names) for each, _ in rule.action)]
            )
            graded = next((self._rows[test.sign] for test in rule.tests if isinstance(test.sign, Since)), -1)
            rows[rule] = (first_test, len(tests), first_setting, len(settings), copies, graded, self._is_even(rule))
        return kernel.Cards(
            starts=np.cumsum([0, *map(len, drafts)]),
            rules=np.array([rows[rule] for draft in drafts for rule in draft], np.int64).reshape(-1, 7),
            tests=_table(tests, 3),
            settings=_table(settings, 2),
            slots=self._table,
            accepted=np.concatenate(accepted),
        )

    def _is_even(self, rule: Rule) -> bool:
        """Whether, once one copy is refused, all the rest would be."""
        model = self._model
        for lever, option in rule.action:
            firsts = first_places(model)[[places_in(model).decisions[name] for name in lever.names]]
            if np.ptp(effects_on_bans(model)[firsts + option]):
                return False
        return True


def _amounts(model: Model, steps: int) -> Floats:
    if not model.caps:
        return np.zeros((steps, 0))
    spending = spending_of(model)
    return np.array([spending.amounts * (1 + SLACK) - spending.reserve(step) for step in range(steps)])


def _outcomes_of(table: Table) -> Table:
    """A deterministic variable's position, as a function of its parents."""
    return Table.from_cells(table.parents, table.shape[:-1], table.keys // table.shape[-1], 1.0 * table.outcomes)


def _table(rows: Sequence[Sequence[int]], width: int) -> Ints:
    """Unsigned indices spare the compiled loop a test for negative ones."""
    return np.array(rows, np.uint32).reshape(-1, width)
