"""What a belief and a log say about each node of a diagram."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from ddn.errors import DDNError, unknown
from ddn.inference.belief import Belief
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.inference.stages import StageBeliefs
from ddn.inference.static.engine import StaticBeliefs
from ddn.model.factored import Model, Sensor
from ddn.model.variables import NEXT, NO_READING, base_name
from ddn.network.slices import NOT_YET
from ddn.planning.agent import Agent
from ddn.render.slices import STATES, Item, Node, Outline

Chances: TypeAlias = Mapping[str, float]
Marginals: TypeAlias = Mapping[str, Chances]


@dataclass
class NodeEvidence:
    values: dict[Node, str] = field(default_factory=dict)  # that were seen or chosen
    chances: dict[Node, Chances] = field(default_factory=dict)  # of the other nodes; on a plate, the copies' mean

    def add(self, node: Node, chances: Chances, is_seen: bool) -> None:
        possible = [value for value, chance in chances.items() if chance > 0]
        if is_seen and len(possible) == 1:
            self.values[node] = possible[0]
        else:
            self.chances[node] = {value: chance for value, chance in chances.items() if chance or value != NOT_YET}


def belief_after(model: Model, log: Log) -> Belief:
    """The log's last step may be under way."""
    if isinstance(log, Log) and log.open_stage:
        agent = Agent(model)
        agent.follow(log)
        return agent.belief
    return Filter(model).run(log).belief


def check_belief(model: Model, belief: Marginals) -> None:
    if not isinstance(belief, Mapping):
        raise DDNError(f"the evidence is a log, a belief or a dict of probabilities, not a {type(belief).__name__}")
    states = {state.name: state for state in model.stated_states}
    for name, chances in belief.items():
        if name not in states:
            raise DDNError(f"belief: {unknown('state variable', name, states)}")
        if not isinstance(chances, Mapping):
            raise DDNError(f"give the probabilities of {name} by value, not {chances!r}")
        for value, chance in chances.items():
            states[name].index(value)
            if not 0 <= chance <= 1 + 1e-9:
                raise DDNError(f"belief: {name}={value} has probability {chance}; give one between 0 and 1")


def static_evidence(model: Model, nodes: Iterable[Node], belief: Marginals, log: Log | None) -> NodeEvidence:
    """A finding is shown for as long as it is certain, which a repair may end. Unread sensors get their forecasts."""
    read = _readings(log, range(len(log))) if log else {}
    found = read.keys() | _findings(model, belief) | {state.name for state in model.observed}
    chances = _by_item(model, belief)
    for sensor in model.sensors:
        if source := _source(model, sensor):
            chances[sensor.name] = _forecast(sensor, source, belief)
            if source in found:
                found.add(sensor.name)
    evidence = NodeEvidence()
    for node in nodes:
        name = node.item.name
        if chances.get(name):
            evidence.add(node, chances[name], is_seen=name in found)
        elif name in read:
            evidence.values[node] = read[name]
    return evidence


def present_evidence(outline: Outline, nodes: Iterable[Node], belief: Marginals, log: Log | None) -> NodeEvidence:
    """Slice 0 is the step that comes next, or that is under way. For a model of one step, it stays that step."""
    stage = _stages_taken(outline.model, belief)
    whole_steps = range(len(log or ()) - bool(stage))
    last_step = _readings(log, whole_steps[-1:]) if log else {}
    this_step = _step_so_far(belief, log) if stage else {}
    chances = _by_item(outline.model, belief)
    evidence = NodeEvidence()
    for node in nodes:
        name = base_name(node.item.name)
        item = outline.items.get(name, node.item)
        if item.role in STATES:
            if name in chances and node.slice == _present_slice(outline, item, stage):
                evidence.add(node, chances[name], is_seen=item.role == "observed")
        elif item.role in ("sensor", "decision"):
            known = {-1: last_step, 0: this_step}.get(node.slice - outline.lag(item), {})
            if name in known:
                evidence.values[node] = known[name]
    return evidence


def _stages_taken(model: Model, belief: Marginals) -> int:
    if not isinstance(belief, Belief):
        return 0
    return model.stages.count if model.horizon == 1 and belief.step else belief.stage


def _present_slice(outline: Outline, state: Item, stages_taken: int) -> int:
    """1 for a variable that has already moved in the step."""
    moves_in = outline.stages.get(state, outline.model.stages.count - 1)
    return int(state not in outline.constants and moves_in < stages_taken)


def _step_so_far(belief: Marginals, log: Log | None) -> dict[str, str]:
    """Its decisions and readings."""
    if isinstance(belief, Belief) and isinstance(belief.batch, StageBeliefs) and belief.stage:
        log = replace(belief.batch.rows, open_stage=belief.stage)
    return _readings(log, [-1]) | log.action(-1) if log else {}


def _readings(log: Log, rows: Iterable[int]) -> dict[str, str]:
    """Each node's latest in some rows. A sensor of several numbers lists them."""
    read = {name: text for row in rows for name, text in log.read(row).items() if text != NO_READING}
    for name, density in log.model.densities.items():
        if not read.keys().isdisjoint(density.columns):
            read[name] = ", ".join(read.get(column, "?") for column in density.columns)
    return read


def _findings(model: Model, belief: Marginals) -> set[str]:
    """The nodes with a finding: at the start, or in the history that an exact belief keeps."""
    if isinstance(belief, Belief) and isinstance(belief.batch, StaticBeliefs):
        return {name for world in belief.batch.cases[0].worlds for name in world.findings}
    return set(model.static.evidence if model.static else ())


def _source(model: Model, sensor: Sensor) -> str | None:
    """The one node that a static network's sensor reads without noise, if there is just one."""
    read = [base_name(axis) for axis in sensor.reading.parents if axis.startswith(NEXT)]
    return read[0] if model.static and len(read) == 1 and not sensor.density else None


def _forecast(sensor: Sensor, source: str, belief: Marginals) -> Chances:
    """What it would read. Only a whole belief can tell."""
    if not isinstance(belief, Belief):
        return {}
    table = sensor.reading
    size = len(sensor.stated_values)
    by_source = np.moveaxis(table.dense, table.axes.index(NEXT + source), -2)[..., :size]
    readings = belief.batch.marginal(source)[0] @ by_source.reshape(-1, *by_source.shape[-2:])
    likeliest_to_read = readings[readings.sum(axis=1).argmax()]  # of the options, one under which it is not silent
    return dict(zip(sensor.stated_values, likeliest_to_read.tolist(), strict=True))


def _by_item(model: Model, belief: Marginals) -> dict[str, Chances]:
    """With a component's copies averaged."""
    copies: dict[str, list[Chances]] = {}
    for name, chances in belief.items():
        copies.setdefault(model.generic(name), []).append(chances)
    return {name: _mean(each) for name, each in copies.items()}


def _mean(copies: list[Chances]) -> Chances:
    values = dict.fromkeys(value for chances in copies for value in chances)
    return {value: sum(chances.get(value, 0) for chances in copies) / len(copies) for value in values}
