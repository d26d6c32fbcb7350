"""Whether decomposition can take a model, judged from its sizes. The limits keep planning within seconds and 2 GB."""

import math
from collections.abc import Sequence

from ddn.errors import TooLargeError, listed
from ddn.model.algebra import sizes_of
from ddn.model.factored import Model
from ddn.model.table import MOST_CELLS, mean_outcomes
from ddn.model.variables import Space, amount, base_name
from ddn.planning.decomposition.couplings import Coupling
from ddn.planning.decomposition.structure import Component, Decomposition, check_counts, decomposition_of
from ddn.planning.decomposition.timeline import Timeline

MOST_SHARED_VALUES = 2000
MOST_LAYERS = 2000
MOST_COUPLINGS = 100
MOST_PATTERNS = 256  # of one coupling
MOST_LATTICE_CELLS = 4_000_000  # of one coupling, times the components
# Of one component.
MOST_HIDDEN = 1000
MOST_ACTIONS = 64
MOST_CASES = 200_000  # states times actions
MOST_OUTCOMES = 5_000_000  # cases, with each way that a step can go
MOST_MOVE_CELLS = 30_000_000  # branches times hidden values squared
# Of the grids of beliefs, for all kinds together.
MOST_DIMENSIONS = 8  # the beliefs that can be reached seldom span more, however many values are hidden
_NODE_LAYERS = 60_000
_MOST_NODES = 3000
_FEWEST_NODES = 40  # for each kind
_FEWEST_NODES_A_DIMENSION = 20  # of its beliefs; with fewer, errors of interpolation outweigh what a cheap job gains
_MOST_NODE_LAYERS = 400_000  # which those may come to
_MOST_BYTES = 2 * 2**30
_BYTES_PER_FORECAST = 280  # for one column, at one node in one layer: seven plans of ten spans, in float32


def grid_nodes(parts: Decomposition, layers: int) -> int:
    """For each kind of component."""
    kinds = len(parts.kinds)
    hidden = max(Space(tuple(parts.components[members[0]].hidden)).size for members in parts.kinds)
    needed = min(_FEWEST_NODES_A_DIMENSION * min(hidden - 1, MOST_DIMENSIONS), _MOST_NODE_LAYERS // (layers * kinds))
    return max(min(_NODE_LAYERS // layers, _MOST_NODES) // kinds, needed, _FEWEST_NODES)


def check_sizes(model: Model, end: int | None) -> None:
    """Refuse a model whose parts could not be built."""
    if model.ending:
        raise TooLargeError("an ending stops every component at once; state it as a utility instead")
    check_counts(model)
    parts = decomposition_of(model)
    if (values := Space(tuple(parts.shared)).size) > MOST_SHARED_VALUES:
        raise TooLargeError(
            f"the variables that its components share ({listed((state.name for state in parts.shared), 6)}) have "
            f"{amount(values)} joint values, and the limit is {MOST_SHARED_VALUES:,}"
        )
    settings = Space(tuple(state for state in parts.shared if state.observed)).size
    for members in parts.kinds:
        _check_component(parts.components[members[0]], settings)
    if len({each.table.axes for each in parts.couplings}) > MOST_COUPLINGS:
        raise TooLargeError(
            f"over {MOST_COUPLINGS} tables couple its components, such as {parts.couplings[-1]}; use counts for them"
        )
    if (steps := end or model.phase_starts[-1]) > MOST_LAYERS:
        raise TooLargeError(
            f"decomposition plans for at most {MOST_LAYERS:,} distinct steps, not {steps:,}; "
            "shorten the horizon, or use a discount in its place"
        )
    for stated in parts.couplings:
        counts = math.prod(size for axis, size in sizes_of(stated.table).items() if axis in parts.counted)
        if max(stated.table.cells, counts * settings * (len(model.phase_starts) + 1)) > MOST_CELLS:
            raise TooLargeError(f"{stated} has over {MOST_CELLS:,} cells; let it depend on fewer counts")


def check_plans(parts: Decomposition, timeline: Timeline, couplings: Sequence[Coupling]) -> None:
    """Refuse a model whose convolutions or plans could not be held."""
    for each in couplings:
        cells = math.prod(each.rest.shape[2:])
        if math.prod(each.ranges) > MOST_PATTERNS or cells * len(parts.components) > MOST_LATTICE_CELLS:
            raise TooLargeError(
                f"{each.name} tells apart {amount(cells)} combinations of {', '.join(each.axes)}, too many for "
                f"{len(parts.components):,} components; let it depend on fewer counts, or on fewer of their values"
            )
    examples = [parts.components[members[0]] for members in parts.kinds]
    contexts = timeline.settings.size * max(Space(tuple(each.observed)).size for each in examples)
    nodes = max(grid_nodes(parts, timeline.layers) * len(examples), contexts)
    columns = sum(math.prod(each.ranges) for each in couplings if each.is_risk)
    if nodes * timeline.layers * (columns + 0.5) * _BYTES_PER_FORECAST > _MOST_BYTES:
        raise TooLargeError(
            f"plans for {len(examples):,} kinds of component over {timeline.layers:,} steps would "
            f"take over {_MOST_BYTES // 2**30} GB; make more components alike, or shorten the horizon"
        )


def _check_component(component: Component, settings: int) -> None:
    states = Space(tuple(component.states)).size * settings
    actions = Space(tuple(component.decisions)).size
    hidden = Space(tuple(component.hidden)).size
    if states * actions > MOST_CASES or hidden > MOST_HIDDEN or actions > MOST_ACTIONS:
        mentions = [base_name(axis) for table in component.all_tables() for axis in table.axes]
        hub = max(component.names, key=mentions.count)
        raise TooLargeError(
            f"{hub} is tied to {listed((name for name in component.names if name != hub), 4) or 'nothing else'} in one "
            f"component of {amount(states)} states and {amount(actions)} actions, which is too big to solve"
        )
    seen = mean_outcomes([*(each.transition for each in component.observed), *(s.reading for s in component.sensors)])
    outcomes = states * actions * seen * mean_outcomes(each.transition for each in component.hidden)
    if outcomes > MOST_OUTCOMES or states * actions * seen * hidden > MOST_MOVE_CELLS:
        raise too_many_branches(component)


def too_many_branches(component: Component) -> TooLargeError:
    return TooLargeError(f"the component of {listed(component.names, 4)} has too many values and readings")
