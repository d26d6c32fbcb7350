"""A network drawn as an influence diagram: once if it has no time in it, and otherwise over two slices or unrolled."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import graphviz

from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError, TooLargeError, listed, unknown
from ddn.inference.belief import Belief
from ddn.inference.evidence import EvidenceLike, belief_of
from ddn.inference.log import Log
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.variables import base_name
from ddn.planning.troubleshooting.problem import problem_in
from ddn.render import style
from ddn.render.diagram import Diagram
from ddn.render.evidence import Marginals, NodeEvidence, belief_after, check_belief, present_evidence, static_evidence
from ddn.render.graph_parts import caption
from ddn.render.labels import figure
from ddn.render.layered_layout import in_layers
from ddn.render.network_parts import Mark, marks_of_tests, shapes_of, troubleshooting_marks
from ddn.render.placement import place
from ddn.render.row_placement import place_in_rows
from ddn.render.single_slice import influence_diagram, is_timeless, static_network, troubleshooting_network
from ddn.render.slice_layout import in_panels
from ddn.render.slices import Item, Outline, Slices, first_sightings, slices_of, without_repeats
from ddn.wording import counted

# Laying out so many takes a few seconds.
MOST_NODES = 500
MOST_ARCS = 600
_MOST_ANNEALED = 16  # variables; a larger network is read more easily where like parts are drawn alike

# More information arcs into a step's first decisions would cross each other and the rest.
_MOST_SIGHTINGS_IN_SLICES = 3
_MOST_SIGHTINGS_IN_LAYERS = 12


@names_wrong_arguments
def draw(
    network: Compilable,
    *,
    steps: int | None = None,
    evidence: EvidenceLike = None,
    information: bool | None = None,
    focus: str | Sequence[str] = (),
    radius: int = 1,
) -> Diagram:
    """Draw one typical step between two slices, or the first `steps` decisions. A static network, or a model of one
    step, is drawn once, in layers.

    Ellipses are chance nodes, shaded if they are seen; boxes are decisions; diamonds are utilities; an octagon
    lists the endings. A count has a double outline, and a repeated component is drawn once, on a plate.
    Dashed arcs show what is newly known at each decision. By default, a caption stands for them where they would be
    many; `information` draws all or none.
    The probabilities of the `evidence` are drawn as bars in the first slice, which then stands for the present and not
    for the start. On a plate, the bars are the copies' mean. A log also shows what was read.
    `focus` names one node or several, and leaves out all that are more than `radius` arcs away.
    """
    model = model_of(network)
    log = evidence if isinstance(evidence, Log) else None
    belief: Any = belief_after(model, evidence) if isinstance(evidence, Log) else evidence
    if (
        model.static
        and isinstance(evidence, dict)
        and not evidence.keys() >= {each.name for each in model.stated_hidden}
    ):
        belief = belief_of(model, evidence)  # findings, which bear on every other node
    check_belief(model, {} if belief is None else belief)
    drawing = _Drawing(model, belief, log, information, [focus] if isinstance(focus, str) else list(focus), radius)
    if steps is not None:
        _check_steps(model, steps)
    if model.static or (steps is None and is_timeless(model)):
        return drawing.static()
    return drawing.one_step() if steps is None and model.horizon == 1 else drawing.over_time(steps)


class _Drawing:
    def __init__(
        self,
        model: Model,
        belief: Marginals | None,
        log: Log | None,
        information: bool | None,
        focus: list[str],
        radius: int,
    ) -> None:
        self._model = model
        self._outline = Outline.of(model)
        self._belief = belief
        self._log = log
        self._information = information
        self._focus = focus
        self._radius = radius
        self._marks: list[Mark] = []
        self._sentences: list[str] = []  # of the caption
        if isinstance(belief, Belief) and not belief.exact:
            self._sentences.append("The probabilities are approximate.")

    def static(self) -> Diagram:
        if problem := problem_in(self._model):
            slices = troubleshooting_network(self._outline, problem)
            self._marks += troubleshooting_marks(self._model, problem)
            self._sentences += ["Repairs and tests show their costs.", f"Service costs {figure(problem.service.cost)}."]
        else:
            slices = static_network(self._outline)
            self._marks += marks_of_tests(self._model.static.test_costs if self._model.static else {})
        items = self._in_focus(slices)
        _check_size(slices.of_items(items))
        evidence = static_evidence(self._model, slices.nodes, self._belief or {}, self._log)
        if beyond := [f"{item.name}={value}" for (item, _), value in evidence.values.items() if item not in items]:
            self._sentences.append(f"Also given: {listed(beyond)}.")
        return self._in_layers(slices.of_items(items), evidence)

    def one_step(self) -> Diagram:
        slices = influence_diagram(self._outline)
        sightings = first_sightings(self._outline, slices)
        is_tidy = len(sightings) <= _MOST_SIGHTINGS_IN_LAYERS or len({arc.head for arc in sightings}) == 1
        slices = self._informed(slices, is_tidy)
        slices = slices.of_items(self._in_focus(slices))
        _check_size(slices)
        return self._in_layers(slices, present_evidence(self._outline, slices.nodes, self._belief or {}, self._log))

    def over_time(self, steps: int | None) -> Diagram:
        from_start = steps is not None and self._belief is None
        slices = self._unrolled(steps or 1, from_start)
        evidence = present_evidence(self._outline, slices.nodes, self._belief or {}, self._log)
        is_large = len({node.item for node in slices.nodes}) > _MOST_ANNEALED
        if is_large and steps is None:
            whole = slices
            slices = without_repeats(whole, evidence.values.keys() | evidence.chances.keys())
            if slices != whole:
                self._sentences.append("Step t omits what step t + 1 repeats.")
        _check_size(slices)
        if any(arc.kind == "initial" for arc in slices.arcs):
            self._sentences.append("Dotted arcs within step t hold at the start.")
        titles = _titles(self._model, steps or 1, from_start)
        if is_large and slices.has_states_in_layers():
            return self._in_layers(slices, evidence, titles)
        # Later steps repeat the second, so two are enough to choose the rows.
        first = slices.only(node for node in slices.nodes if node.slice <= 2 or node.item.role == "final")
        cells = place_in_rows(first) if is_large else place(first)
        shapes = shapes_of(self._model, slices.nodes, evidence, self._marks)
        return self._captioned(in_panels(slices, cells, shapes, titles, self._plates(slices)))

    def _unrolled(self, steps: int, from_start: bool) -> Slices:
        to_horizon = steps == self._model.horizon
        typical = slices_of(self._outline, 1, from_start=False, to_horizon=to_horizon)
        items = self._in_focus(typical)
        if steps * len(items) > MOST_NODES:  # before building what may be huge
            raise _too_large()
        is_tidy = len(first_sightings(self._outline, typical.of_items(items))) <= _MOST_SIGHTINGS_IN_SLICES
        slices = slices_of(self._outline, steps, from_start=from_start, to_horizon=to_horizon)
        return self._informed(slices.of_items(items), is_tidy)

    def _in_layers(self, slices: Slices, evidence: NodeEvidence, titles: Sequence[str] = ()) -> Diagram:
        shapes = shapes_of(self._model, slices.nodes, evidence, self._marks, titles)
        return self._captioned(in_layers(slices, shapes, self._plates(slices)))

    def _informed(self, slices: Slices, is_tidy: bool) -> Slices:
        """With the information arcs that are asked for."""
        if self._information is False:
            return Slices(slices.nodes, [arc for arc in slices.arcs if arc.kind != "information"])
        if self._information or is_tidy:
            return Slices(slices.nodes, slices.arcs + first_sightings(self._outline, slices))
        self._sentences.append("Each decision knows all that was seen before it.")
        return slices

    def _in_focus(self, slices: Slices) -> set[Item]:
        """Also marks the nodes of the focus, and those with more beyond them."""
        neighbours = slices.neighbours()
        if not self._focus:
            return set(neighbours)
        if not isinstance(self._radius, Integral) or self._radius < 0:
            raise DDNError(f"the radius is a whole number of arcs, 0 or more, not {self._radius!r}")
        names = dict.fromkeys(base_name(item.name) for item in neighbours)
        wanted = dict.fromkeys(self._model.generic(str(name)) for name in self._focus)
        if strangers := [name for name in wanted if name not in names]:
            raise DDNError(f"focus: {unknown('node', strangers[0], names)}")
        near = {item for item in neighbours if base_name(item.name) in wanted}
        self._marks += [Mark(item.name, "", {"penwidth": "2.5"}) for item in near]
        for _ in range(min(self._radius, len(neighbours))):
            near = near.union(*(neighbours[item] for item in near))
        beyond = {item: len(neighbours[item] - near) for item in near}
        self._marks += [Mark(item.name, f"+{count} more") for item, count in beyond.items() if count]
        self._sentences.append(
            f"{len(near):,} of {counted(len(neighbours), 'node')}: those within {counted(self._radius, 'arc')} of "
            f"{listed(wanted)}."
        )
        return near

    def _plates(self, slices: Slices) -> dict[str, str]:
        drawn = {node.item.plate for node in slices.nodes}
        components = self._model.components.items()
        return {name: f"{style.escaped(name)} &#215; {len(copies):,}" for name, copies in components if name in drawn}

    def _captioned(self, graph: graphviz.Digraph) -> Diagram:
        if self._sentences:
            graph.attr(label=caption(self._sentences))
        return Diagram(graph)


def _titles(model: Model, count: int, from_start: bool) -> list[str]:
    titles = [f"step {k}" if from_start else f"step t + {k}" if k else "step t" for k in range(count + 1)]
    if model.final_utilities:
        titles[count if count == model.horizon else count + 1 :] = [f"step {model.horizon} (the end)"]
    return titles


def _check_steps(model: Model, steps: int) -> None:
    if not isinstance(steps, Integral) or steps < 1:
        raise DDNError(f"cannot draw {steps!r} steps; give a whole number, 1 or more")
    if model.horizon is not None and steps > model.horizon:
        raise DDNError(f"cannot draw {steps} steps; the model's horizon is {model.horizon}")


def _check_size(slices: Slices) -> None:
    if len(slices.nodes) > MOST_NODES or len(slices.arcs) > MOST_ARCS:
        raise _too_large()


def _too_large() -> TooLargeError:
    return TooLargeError(
        f"a diagram holds at most {MOST_NODES} nodes and {MOST_ARCS:,} arcs, and this one needs more; "
        "give a focus, or draw fewer steps"
    )
