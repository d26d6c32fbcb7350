"""A fleet's jobs, failures and money by period."""

import textwrap

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ddn.analysis.fleets.measures import FAILURES, JOB, JOBS, NET, SPENDING
from ddn.analysis.fleets.result import FleetForecast
from ddn.render import style
from ddn.render.plot import Plot
from ddn.render.style import plain
from ddn.wording import counted, printable

_MOST_BARS = 40  # past this, the means are steps and the bands are shaded
_COLOURS = {JOBS: style.ACCENT, FAILURES: style.FAULT, SPENDING: "#a9b4bf", NET: "#a9b4bf"}
_JOB_COLOURS = [colour for colour in style.ACTION_COLOURS if colour != style.FAULT]


def draw_fleet_forecast(forecast: FleetForecast) -> Plot:
    """A panel for each total. The jobs are stacked by kind, if there are few kinds."""
    measures = forecast.headlines
    plot = Plot(6.8, 0.7 + 1.35 * len(measures))
    grid = plot.figure.add_gridspec(len(measures), 1)
    plot.axes.set_subplotspec(grid[0])
    panels = [plot.axes, *(plot.add_axes(grid[row], sharex=plot.axes) for row in range(1, len(measures)))]
    for axes, measure in zip(panels, measures, strict=True):
        _panel(plot, axes, forecast, measure)
        is_last = axes is panels[-1]
        axes.tick_params(labelbottom=is_last)
        plot.label_axes(_time_words(forecast) * is_last, textwrap.fill(plain(forecast.heading(measure)), 16), axes)
    plot.axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    plot.axes.set_xlim(0.4, len(forecast.periods) + 0.6)
    plot.figure.align_ylabels(panels)
    fleet = " with ".join(filter(None, [counted(forecast.unit_count, "unit"), printable(forecast.limits_in_words)]))
    plot.note(f"{fleet}; means of {forecast.runs:,} simulated runs")
    return plot


def _time_words(forecast: FleetForecast) -> str:
    first, last = (each.last_step - each.first_step + 1 for each in (forecast.periods[0], forecast.periods[-1]))
    words = f"period of {counted(first, 'step')}" if forecast.period_noun == "period" else forecast.period_noun
    is_short = last < first - (forecast.period_noun == "year")
    return f"{words} from now" + f" (the last has only {counted(last, 'step')})" * is_short


def _panel(plot: Plot, axes: Axes, forecast: FleetForecast, measure: str) -> None:
    places = np.arange(1, len(forecast.periods) + 1)
    are_few = len(places) <= _MOST_BARS
    kinds = [name for name in forecast.details(JOB) if measure == JOBS and forecast.total.figures[name].mean]
    is_stacked = 1 <= len(kinds) <= len(_JOB_COLOURS)
    layers = zip(kinds, _JOB_COLOURS, strict=False) if is_stacked else [(measure, _COLOURS[measure])]
    below = np.zeros(len(places))
    keys: list[tuple[Artist, str]] = []
    for name, colour in layers:
        means = [each.figures[name].mean for each in forecast.periods]
        if are_few:
            keys.append((axes.bar(places, means, 0.65, bottom=below, color=colour)[0], name))
        else:
            keys.append((axes.fill_between(places, below, below + means, step="mid", color=colour, linewidth=0), name))
        below = below + means
    lows, highs = np.array([(each.figures[measure].low, each.figures[measure].high) for each in forecast.periods]).T
    band: Artist
    if are_few:
        band = axes.vlines(places, lows, highs, color=style.INK, linewidth=1)
        axes.hlines([*lows, *highs], [*(places - 0.1)] * 2, [*(places + 0.1)] * 2, color=style.INK, linewidth=1)
    else:
        band = axes.fill_between(places, lows, highs, step="mid", color=style.INK, alpha=0.2, linewidth=0)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda amount, _: f"{amount:,.10g}")
    if lows.min() >= 0 and below.min() >= 0:
        axes.set_ylim(0, None if highs.max() + below.max() else 1)
    axes.grid(axis="y", color=style.FAINT, linewidth=0.5)
    axes.set_axisbelow(True)
    if measure == JOBS:
        for artist, name in keys[::-1] * is_stacked:
            plot.key(artist, plain(name.removeprefix(f"{JOB} ")))
        plot.key(band, "10% to 90% of runs")
        plot.legend(axes)
