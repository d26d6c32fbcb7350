"""How the belief moved through a log, and what was done on the way."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ddn.arrays import Floats, Ints
from ddn.inference.belief import places_in
from ddn.inference.filtered import FilteredLog
from ddn.render import style
from ddn.render.labels import ACTION_COLOURS, plain
from ddn.render.plot import Plot, literal

MOST_ROWS = 150
_MOST_JOBS = 6
# The value that is likeliest at first is pale, so that the eye goes to what departs from it.
_COLOURS = (style.FAINT, *(ACTION_COLOURS[k] for k in (1, 4, 0, 2, 3)))


def draw_timeline(filtered: FilteredLog, names: Sequence[str]) -> Plot:
    """A band for each named variable over the last rows, below a line for each option that was not the default."""
    log, rows = filtered.log, slice(-MOST_ROWS, None)
    steps = (np.arange(len(log)) + (not log.has_start))[rows]
    jobs = _jobs(filtered, names, rows)
    heights = [*[0.2 * len(jobs)] * bool(jobs), *[0.85] * len(names)]
    plot = Plot(7.2, 0.5 + sum(heights) + 0.1 * len(heights))
    grid = plot.figure.add_gridspec(len(heights), 1, height_ratios=heights)
    plot.axes.set_subplotspec(grid[0])
    panels = [plot.axes, *(plot.add_axes(grid[k], sharex=plot.axes) for k in range(1, len(heights)))]
    if jobs:
        for line, taken in enumerate(jobs.values()):
            plot.axes.plot(steps[taken], [line] * len(taken), "s", color=style.ACCENT, markersize=4.5)
        plot.axes.set_yticks(range(len(jobs)), map(plain, jobs), **literal(fontsize=8))
        plot.axes.set_ylim(len(jobs) - 0.4, -0.6)
        plot.axes.grid(axis="y", color=style.FAINT, linewidth=0.6)
        plot.axes.spines[:].set_visible(False)
        plot.axes.tick_params(length=0)
    for name, axes in zip(names, panels[bool(jobs) :], strict=True):
        _band(plot, axes, steps, filtered.marginal(name, rows), places_in(log.model).states[name].values)
        axes.set_ylabel(plain(name), rotation=0, ha="right", va="center", **literal())
    for axes in panels[:-1]:
        axes.tick_params(labelbottom=False)
    panels[-1].set_xlim(steps[0] - 0.5, steps[-1] + 0.5)
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panels[-1].set_xlabel("step", **literal())
    return plot


def _band(plot: Plot, axes: Axes, steps: Ints, chances: Floats, values: Sequence[str]) -> None:
    usual = int(chances[0].argmax())
    others = [k for k in np.argsort(-chances.max(axis=0), kind="stable").tolist() if k != usual]
    room = len(_COLOURS) - 1
    shown = sorted(others if len(others) <= room else others[: room - 1])
    layers = [(values[k], chances[:, k]) for k in (usual, *shown)]
    if len(shown) < len(others):
        layers.append(("others", chances[:, others[len(shown) :]].sum(axis=1)))
    edges, top, entries = np.append(steps, steps[-1] + 1) - 0.5, np.ones(len(steps)), []
    for (value, share), colour in zip(layers, _COLOURS, strict=False):
        entries.append((axes.stairs(top, edges, baseline=top - share, fill=True, color=colour, lw=0), plain(value)))
        top = top - share
    axes.set(ylim=(0, 1), yticks=(0, 0.5, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    plot.legend([*entries], axes)


def _jobs(filtered: FilteredLog, names: Sequence[str], rows: slice) -> dict[str, Ints]:
    """The rows in which each option was taken. Of components, only the copies that are shown count."""
    log, copies, jobs = filtered.log, {name.partition(".")[0] for name in names}, {}
    is_step = (np.arange(len(log)) >= log.has_start)[rows]
    for decision, options in zip(log.model.decisions, log.actions[rows].T, strict=True):
        if not log.model.origin(decision.name)[0] or decision.name.partition(".")[0] in copies:
            for option in np.unique(options[is_step]).tolist():
                if decision.values[option] != decision.default:
                    jobs[f"{decision.name}={decision.values[option]}"] = np.flatnonzero(is_step & (options == option))
    return dict(list(jobs.items())[:_MOST_JOBS])
