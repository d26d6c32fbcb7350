"""What each policy earns, how bad its worst episodes are, and what the first one saves against it."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ddn.analysis.savings.comparison import Comparison, Score
from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError
from ddn.render import style
from ddn.render.plot import Plot, literal, write_beside
from ddn.render.style import ACTION_COLOURS, plain

_WIDEST = 15  # times the closest contest, which then still has some width


@names_wrong_arguments
def draw_comparison(comparison: Comparison) -> Plot:
    """A row for each policy: its mean and tail on the left, and the saving with its 95% interval on the right.

    A rival that is far behind the others runs off the scale, with its figures written out.
    """
    if not isinstance(comparison, Comparison):
        raise DDNError("a comparison is drawn from what `compare` returns")
    scores = [comparison.reference, *comparison.rivals]
    plot = Plot(7.2, 1.2 + 0.32 * len(scores))
    grid = plot.figure.add_gridspec(1, 2)
    returns = plot.axes
    savings = plot.add_axes(grid[1])
    returns.set_subplotspec(grid[0])
    near = _on_the_scale(scores)
    _draw_returns(returns, comparison, scores, near)
    _draw_savings(savings, comparison, scores, near)
    for axes in (returns, savings):
        axes.set_ylim(len(scores) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(lambda number, _: f"{number + 0.0:,.10g}".replace("-", "\N{MINUS SIGN}"))
    plot.label_axes(comparison.heading("return"), "")
    plot.label_axes(f"what {plain(scores[0].name)} saves against it", "", savings)
    return plot


def _on_the_scale(scores: Sequence[Score]) -> list[Score]:
    """The reference, its serious rivals and the user's own. A near tie does not narrow the scale to less than the
    reference's own luck makes worth seeing."""
    reference, *rivals = scores
    reaches = [max(abs(each.saving_low), abs(each.saving_high)) for each in rivals]
    closest = next((reach for reach in reaches if reach), 0.0)
    own = (reach for rival, reach in zip(rivals, reaches, strict=True) if rival.is_own)
    widest = max(_WIDEST * closest, (reference.mean_return - reference.tail_mean) / 2, *own)
    return [reference, *(rival for rival, reach in zip(rivals, reaches, strict=True) if reach <= widest)]


def _draw_returns(axes: Axes, comparison: Comparison, scores: Sequence[Score], near: Sequence[Score]) -> None:
    rows = range(len(scores))
    means = [each.mean_return for each in scores]
    tails = [each.tail_mean for each in scores]
    axes.hlines(rows, tails, means, color=style.FAINT, linewidth=3, zorder=1)
    (mean,) = axes.plot(means, rows, "o", color=style.INK, markersize=5.5)
    (tail,) = axes.plot(tails, rows, "<", color=ACTION_COLOURS[4], markersize=5.5)
    left, _ = _limit(axes, [end for each in near for end in (each.tail_mean, each.mean_return)], 0.06, 0.06)
    for row, score in enumerate(scores):
        if score.mean_return < left:
            words = f"\N{LEFTWARDS ARROW} mean {comparison.amount(score.mean_return)}"
            write_beside(axes, words, (left, row), (3, 0), color=style.MUTED)
    axes.legend(
        [tail, mean],
        ["mean of the worst 5%", "mean"],
        loc="lower left",
        bbox_to_anchor=(-0.04, 1),
        ncols=2,
        frameon=False,
        fontsize=8,
        handletextpad=0.1,
    )
    axes.set_yticks(rows, [plain(each.name) for each in scores], **literal())


def _draw_savings(axes: Axes, comparison: Comparison, scores: Sequence[Score], near: Sequence[Score]) -> None:
    shown = [0, *(end for each in near for end in (each.saving_low, each.saving_high))]
    if len(near) < len(scores):  # a bar that runs off the scale needs room for its words
        shown.append(-1.5 * min(shown))
    _, right = _limit(axes, shown, 0.04, 0.3)
    for row, score in enumerate(scores[1:], 1):
        amount = comparison.amount(score.saving)
        if score not in near and score.saving_high > right:
            axes.barh(row, min(score.saving, right), 0.55, color=style.DECISION_FILL)
            write_beside(axes, f"{amount}, off the scale \N{RIGHTWARDS ARROW}", (right, row), (-3, 0))
            continue
        is_significant = score.saving_low > 0 or score.saving_high < 0
        axes.barh(row, score.saving, 0.55, color=style.ACCENT if is_significant else style.OBSERVED_FILL)
        axes.plot([score.saving_low, score.saving_high], [row, row], "|-", color=style.INK, linewidth=1, markersize=5)
        write_beside(axes, amount, (max(score.saving_high, 0), row), (5, 0))
    axes.axvline(0, color=style.MUTED, linewidth=0.8)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.set_title(
        f"{comparison.episodes:,} simulated episodes; 95% intervals", **literal(color=style.MUTED, fontsize=8)
    )


def _limit(axes: Axes, shown: Sequence[float], before: float, after: float) -> tuple[float, float]:
    """Fit the x axis to some numbers, with margins that are shares of their span."""
    span = max(shown) - min(shown) or abs(shown[0]) or 1.0
    return axes.set_xlim(min(shown) - before * span, max(shown) + after * span)
