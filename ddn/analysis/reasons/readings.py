"""What one sensor's next reading is worth: the value of heeding it, against the cost of the action that brings it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ddn.analysis.action_words import changes
from ddn.analysis.reasons.adviser import Adviser
from ddn.analysis.reasons.findings import ranked_findings
from ddn.analysis.reasons.moved_beliefs import over_flat_states
from ddn.analysis.reasons.sensor_modes import Mode, modes_of
from ddn.arrays import Floats, standard_error
from ddn.errors import listed
from ddn.inference.belief import BLANK, places_in
from ddn.inference.filter import Filter
from ddn.inference.log import joined
from ddn.model.factored import Sensor
from ddn.model.flatten import flatten_to_pomdp
from ddn.model.variables import NO_READING, Space
from ddn.planning.choosing import simulate
from ddn.planning.influence.planner import InfluencePlanner
from ddn.planning.troubleshooting.problem import problem_in

_PAYOFFS = 100  # draws of the step's own utility for each sample, since they need no planning
_NOISE = 1e-10  # relative to the values whose difference is taken

Action = dict[str, str]


@dataclass(frozen=True)
class Reading:
    """One way of reading a sensor in the coming step. Its figures are None if no allowed action orders it."""

    sensor: str
    ordered_by: str | None  # the options that order it, in words; None for a reading that comes anyway
    action: Action | None = None  # the best action that yields it
    instead: Action | None = None  # the best that does not, if there is a choice
    bits: float | None = None
    value: float | None = None
    cost: float | None = None
    standard_error: float | None = None  # of `net`, where it is simulated
    advised: bool = False  # whether the advice yields this reading
    pooled: tuple[str, ...] = ()  # other numeric sensors that planners bin with this one, and that are valued with it

    @property
    def net(self) -> float | None:
        return None if self.value is None or self.cost is None else self.value - self.cost

    @property
    def name(self) -> str:
        sensors = listed([self.sensor, *self.pooled], 4)
        return sensors if self.ordered_by is None else f"{sensors} ({self.ordered_by})"

    @property
    def against(self) -> str | None:
        """How the best action without this reading differs from the best with it."""
        return None if self.action is None or self.instead is None else changes(self.action, self.instead)

    @property
    def verdict(self) -> str:
        if self.net is None:
            return "not allowed now" if self.bits is None else "not valued"
        if self.instead is None:
            return "comes anyway"
        # These figures look one step further than an approximate planner does, and may reverse a near tie.
        if abs(self.net) <= 2 * (self.standard_error or 0.0) or (self.net > 0) != self.advised:
            return "too close to call"
        return "worth it" if self.net > 0 else "not worth it"


class Valuer:
    def __init__(self, adviser: Adviser, seed: int, diagram: InfluencePlanner | None = None) -> None:
        """A `diagram` gives the values exactly."""
        self.diagram = diagram
        self.adviser = adviser
        self.model = adviser.model
        self.seed = seed
        self.filter = Filter(adviser.model)
        self.has_sampled = False
        self._known: dict[tuple[str, ...], tuple[Floats, Floats]] = {}

    def readings(self, names: Sequence[str]) -> list[Reading]:
        """For each way of reading these sensors. Those that must be ordered come first, by their net value."""
        sensors = {sensor.name: sensor for sensor in self.model.sensors}
        modes = (mode for name in names for mode in modes_of(self.model, sensors[name], self.adviser.step))
        return sorted(
            map(self._reading, modes), key=lambda each: (each.ordered_by is None, each.net is None, -(each.net or 0.0))
        )

    def _reading(self, mode: Mode) -> Reading:
        sensor = mode.sensor
        action, instead = self._rivals(mode)
        words = None if mode.is_routine or not mode.options[0] else _in_words(mode)
        if action and instead and (problem := problem_in(self.model)):
            return self._in_troubleshooting(mode, action, instead, float(problem.costs[self.model.options(action)[0]]))
        if action is None:
            return Reading(sensor.name, words, pooled=sensor.pooled)
        ignored, value = self._worth(action, sensor)
        cost = np.zeros_like(value)
        scale = np.abs(ignored).max()
        if instead is not None:
            otherwise, forgone = self._worth(instead, sensor)
            value = value - forgone
            cost = otherwise - ignored
        bits = self._bits(mode, action)
        gain, price = (float(each.mean()) if abs(each.mean()) > _NOISE * scale else 0.0 for each in (value, cost))
        # Samples that all agree say nothing of the error, which is then the planner's own.
        error = standard_error(value - cost) or None if len(value) > 1 else None
        advised = action == self.adviser.advice.action
        return Reading(sensor.name, words, action, instead, bits, gain, price, error, advised, sensor.pooled)

    def _bits(self, mode: Mode, action: Action) -> float | None:
        """None within a step, from where the filter cannot predict."""
        if self.adviser.belief.stage:
            return None
        whole = self.model.action_space.named(self.model.options(action, stage=0))
        return mode.bits(self.filter.predict(self.adviser.belief, whole))

    def _in_troubleshooting(self, mode: Mode, action: Action, instead: Action, cost: float) -> Reading:
        """A test changes nothing, so it is worth its cost more than it gains on the best other step."""
        advice = self.adviser.advice
        test, other = (next((x for x in advice.alternatives if x.action == each), None) for each in (action, instead))
        value = 0.0  # of one whose result is sure
        error = None
        if test and other:
            value = max(test.value - other.value + cost, 0.0)
            error = test.margin_error or other.margin_error
        ((_, bits),), _ = ranked_findings(self.adviser.belief, [mode.sensor.name], None)
        return Reading(
            mode.sensor.name, _in_words(mode), action, instead, bits, value, cost, error, action == advice.action
        )

    def _rivals(self, mode: Mode) -> tuple[Action | None, Action | None]:
        """The best action that reads the sensor this way, and the best that does not."""
        advice, model = self.adviser.advice, self.model
        actions = [each.action for each in advice.alternatives]
        if not (self.adviser.planner.enumerates or self.diagram):  # it may have listed only the best few
            space = Space(tuple(each for each in model.decisions if each.name in mode.options[0]))
            # A busy crew may be free for the test only if one of the advised jobs waits, or all do.
            undone = {name: usual for name in model.jobs(advice.action) if (usual := model.defaults[name]) is not None}
            waits = [{}, *({name: usual} for name, usual in undone.items()), undone]
            changed = [advice.action | each | space.assignment(index) for each in waits for index in range(space.size)]
            seen = self.adviser.belief.batch.known.repeat(len(changed), axis=0)
            banned = model.forbids(seen, np.array([model.options(each) for each in changed]), self.adviser.step)
            actions += [each for each, is_banned in zip(changed, banned, strict=True) if not is_banned]
        without = next((each for each in actions if not mode.covers(each)), None)
        return next(filter(mode.covers, actions), None), None if mode.is_routine else without

    def _worth(self, action: Action, sensor: Sensor) -> tuple[Floats, Floats]:
        """An action's value if the sensor's reading is ignored, and what heeding it adds; by sample, if sampled."""
        key = (sensor.name, *action.values())
        if key not in self._known:
            if self.diagram:
                ignored = self.diagram.value_ignoring(self.adviser.belief, action, sensor.name)
                self._known[key] = np.array([ignored]), np.array([self.adviser.advice.value_of(action) - ignored])
            elif self.adviser.planner.enumerates:
                self._known[key] = self._listed(action, sensor)
            elif self.model.static and self._reads_alone(action, sensor):
                self._known[key] = self._filtered(action, sensor)
            else:
                self._known[key] = self._sampled(action, sensor)
                self.has_sampled = True
        return self._known[key]

    def _listed(self, action: Action, sensor: Sensor) -> tuple[Floats, Floats]:
        adviser = self.adviser
        planner = self.adviser.planner
        discount = self.model.discount
        if adviser.step + 1 == adviser.planner.end:
            return np.array([adviser.advice.value_of(action)]), np.zeros(1)
        pomdp = flatten_to_pomdp(self.model)
        after = pomdp.successors(adviser.belief.flat(), action, adviser.step)
        heeding = after.beliefs * after.probabilities[:, None]
        ignoring: dict[tuple[str, ...], Floats] = {}
        for percept, weights in zip(after.percepts, heeding, strict=True):
            rest = tuple(seen for name, seen in percept.items() if name != sensor.name)
            ignoring[rest] = ignoring.get(rest, 0.0) + weights
        heeded, ignored = (
            planner.decide(over_flat_states(self.model, adviser.step + 1, each))[1] @ each.sum(axis=1)
            for each in (heeding, np.array(list(ignoring.values())))
        )
        endings = heeding.sum(axis=0) @ (pomdp.terminal_values * pomdp.ended)
        return np.array([after.reward + discount * (ignored + endings)]), np.array([discount * (heeded - ignored)])

    def _reads_alone(self, action: Action, sensor: Sensor) -> bool:
        """Whether nothing else could be learned in the step, or the sensor does not read in it."""
        model = self.model
        options = dict(zip(model.defaults, model.options(action), strict=True))
        if sensor.is_silent(options):
            return True
        others = (each for each in model.sensors if each is not sensor)
        return not (model.observed or model.ending or sensor.density) and all(
            each.is_silent(options) for each in others
        )

    def _filtered(self, action: Action, sensor: Sensor) -> tuple[Floats, Floats]:
        """With no sampling: the planner's value of the action, less what the reading adds to the next decision."""
        adviser = self.adviser
        gain = 0.0
        unread = self.filter.predict(adviser.belief, action)
        chances = self.filter.possible_readings(unread, action, [sensor.name])[sensor.name]
        if adviser.step + 1 != adviser.planner.end and not chances.get(NO_READING):
            heeding = sum(
                chance * adviser.planner.value(self.filter.correct(unread, action, {sensor.name: value})[0])
                for value, chance in chances.items()
                if chance
            )
            gain = self.model.discount * max(heeding - adviser.planner.value(unread), 0.0)
        return np.array([adviser.planner.value(adviser.belief, action) - gain]), np.array([gain])

    def _sampled(self, action: Action, sensor: Sensor) -> tuple[Floats, Floats]:
        """The other readings are drawn, alike for every action, and this one's are summed over."""
        adviser = self.adviser
        model = self.model
        belief = self.adviser.belief
        count = adviser.detail.readings
        play = partial(simulate, model, "default", evidence=belief, first_action=action, seed=self.seed)
        run = play(steps=1, episodes=count * _PAYOFFS, keep=count)
        values = run.estimate.samples.reshape(-1, count).mean(axis=0)
        gains = np.zeros(count)
        live = np.flatnonzero([episode.ending is None for episode in run.episodes])
        if adviser.step + 1 == adviser.planner.end or not len(live):
            return values, gains
        drawn = joined(model, [run.episodes[number].history.rows(slice(1, None)) for number in live.tolist()])
        column = places_in(model).readables[sensor.name]
        readings = drawn.readings.copy()
        readings[:, column] = BLANK
        numbers = {name: each for name, each in drawn.numbers.items() if name not in (sensor.name, *sensor.pooled)}
        drawn = replace(drawn, readings=readings, numbers=numbers)
        unread = self.filter.advance(belief.batch.take(live * 0), drawn)[0]
        possible = (self.filter.possible_readings(unread[unit], action, [sensor.name]) for unit in range(len(live)))
        chances = np.array([list(each[sensor.name].values()) for each in possible])
        units, seen = np.nonzero(chances)
        rows = drawn.rows(units)
        rows.readings[:, column] = np.where(seen < len(sensor.stated_values), seen, BLANK)
        read = self.filter.advance(belief.batch.take(units * 0), rows)[0]
        ignoring = adviser.planner.decide(unread)[1]
        heeding = np.bincount(units, chances[units, seen] * adviser.planner.decide(read)[1])
        values[live] += model.discount * ignoring
        gains[live] = model.discount * (heeding - ignoring)
        if gains.mean() < 0:  # a reading can be ignored, so a loss is only the planner's error
            gains[:] = 0
        return values, gains


def _in_words(mode: Mode) -> str:
    options = {name: dict.fromkeys(each[name] for each in mode.options) for name in mode.options[0]}
    return ", ".join(f"{name}={' or '.join(chosen)}" for name, chosen in options.items())
