"""One self-contained page for a manager."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path

from markupsafe import Markup

from ddn.analysis.action_words import unit_words
from ddn.analysis.events import EventLike
from ddn.analysis.fleets.limits import Costs, Efforts, Limits
from ddn.analysis.health.faults import Fault
from ddn.analysis.operations.briefing import Briefing, brief
from ddn.analysis.operations.fleet_briefing import FleetBriefing, brief_fleet
from ddn.analysis.operations.standing import default_action, delay_cost
from ddn.analysis.reasons.explanation import Explanation
from ddn.analysis.reasons.thresholds import Threshold
from ddn.analysis.savings.comparison import Comparison
from ddn.arguments import names_wrong_arguments
from ddn.errors import DDNError, TooLargeError
from ddn.files import PathLike, replacing
from ddn.formats.logs.last_seen import AsOf, date_after
from ddn.formats.outputs import REPORT
from ddn.inference.belief import places_in
from ddn.inference.evidence import EvidenceLike
from ddn.inference.log import Log
from ddn.model.factored import Compilable, Model, model_of
from ddn.planning.advice import Contingency
from ddn.planning.choosing import PolicyLike
from ddn.planning.rules.policy import RulePolicy
from ddn.planning.work import work_in
from ddn.render import style
from ddn.render.comparison_plot import draw_comparison
from ddn.render.diagram import Diagram
from ddn.render.fleet_page import fleet_page
from ddn.render.forecast_plot import draw_forecast
from ddn.render.inline_svg import inline_svg
from ddn.render.log_plot import draw_timeline
from ddn.render.network_diagram import draw
from ddn.render.pages import PAGES
from ddn.render.plot import Plot
from ddn.render.reason_plots import draw_reasons
from ddn.render.state_colours import state_colours
from ddn.render.trade_off_plot import draw_trade_off

_MOST_CASES = 6
_MOST_MOVES = 4
_PLAIN_NAMES = {
    "planner": "the advice",
    "run_to_failure": "running to failure",
    "calendar": "a fixed schedule",
    "threshold": "a risk threshold",
    "inspection": "inspecting first",
    "practice": "the present practice",
    "myopic": "looking one step ahead",
    "qmdp": "a simpler planner",
    "default": "always the defaults",
}


@dataclass(frozen=True)
class Report:
    """`findings` holds the figures behind the page, and `left_out` says why any section is missing."""

    html: str = field(repr=False)
    findings: Briefing | FleetBriefing = field(repr=False)
    left_out: dict[str, str]

    def _repr_html_(self) -> str:
        """In a frame, so that its styles stay its own."""
        return f'<iframe sandbox style="width: 100%; height: 40rem; border: 0" srcdoc="{escape(self.html)}"></iframe>'

    def save(self, path: PathLike) -> None:
        REPORT.check(path)
        with replacing(path) as scratch:
            scratch.write_text(self.html, encoding="utf-8", errors="replace")


@names_wrong_arguments
def report(
    network: Compilable,
    evidence: EvidenceLike | Sequence[Log] = None,
    *,
    event: EventLike | None = None,
    policy: PolicyLike | None = None,
    title: str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    crew: float | None = None,
    cap: float | None = None,
    effort: Efforts | None = None,
    cost: Costs | None = None,
    as_of: AsOf | None = None,
    steps: int | None = None,
    period: int | None = None,
    progress: Callable[[str], None] = lambda section: None,
) -> Report:
    """The advice and its reasons, then the diagram, a log's timeline, the forecast and the comparison, as one page.

    `event` is what to forecast: by default, the costliest failure.
    A `policy` from `load_rules` is the present practice: the forecast follows it, and the advice is compared with it.

    For a list of logs, the page has the fleet's work list and forecast. `crew` to `period` are as in `forecast_fleet`.
    """
    if isinstance(evidence, Sequence) and not isinstance(evidence, str):
        limits = Limits(crew, cap, effort, cost)
        fleet = brief_fleet(
            model_of(network),
            evidence,
            policy,
            limits,
            as_of=as_of,
            steps=steps,
            period=period,
            event=event,
            episodes=episodes,
            seed=seed,
            progress=progress,
        )
        return Report(fleet_page(fleet, evidence[0], title), fleet, fleet.left_out)
    if any(each is not None for each in (crew, cap, effort, cost, as_of, steps, period)):
        raise DDNError("`crew`, `cap`, `effort`, `cost`, `as_of`, `steps` and `period` are for a list of logs")
    log = evidence if isinstance(evidence, Log) else None
    findings = brief(network, evidence, event, policy, episodes, seed, progress)
    progress("pictures")
    model = findings.model
    explanation = findings.explanation
    left_out = dict(findings.left_out)
    shown = replace(findings, comparison=findings.comparison and _in_plain_names(findings.comparison))
    pictures = _pictures(shown, left_out)
    html = PAGES.get_template("report.html.jinja").render(
        vars(shown),
        left_out=left_out,
        pictures=pictures,
        title=title or (model.name if log is None or log.unit is None else f"{model.name}, unit {log.unit}"),
        log=log,
        unit=unit_words(model),
        is_practice=isinstance(policy, RulePolicy),
        date=date_after(log),
        log_name=Path(log.source).name if log else "",
        defaults=default_action(model) or {},
        delay=explanation and delay_cost(model, explanation.advice),
        cases=explanation and _cases_shown(explanation),
        moves=explanation and _moves_shown(explanation),
        fault_colours=[_colour_of(model, fault) for fault in findings.faults],
        infinity=math.inf,
        style=style,
    )
    return Report(html, findings, left_out)


def _pictures(findings: Briefing, left_out: dict[str, str]) -> dict[str, Markup]:
    """Also notes in `left_out` why there is no diagram or timeline."""
    model, explanation = findings.model, findings.explanation
    drawn: dict[str, Plot | Diagram] = {}
    if explanation and explanation.contrast and not explanation.is_tie:
        drawn["reasons"] = draw_reasons(explanation)
    if findings.trade_off:
        drawn["curve"] = draw_trade_off(findings.trade_off)
    try:
        drawn["diagram"] = draw(model, information=False)
    except TooLargeError:
        left_out["diagram"] = "the model has too many variables to draw on a page"
    if findings.filtered:
        drawn["timeline"] = draw_timeline(findings.filtered)
    else:
        left_out["timeline"] = "there is no log of past steps, so there is no history to draw"
    if findings.forecast and findings.forecast.mean_steps != 0:
        drawn["forecast"] = draw_forecast(findings.forecast)
    if findings.comparison and findings.comparison.rivals:
        drawn["comparison"] = draw_comparison(findings.comparison)
    # Markup is safe here: every text in a picture has been through an XML writer.
    return {name: Markup(inline_svg(each.svg(), name, f"Picture: {name}")) for name, each in drawn.items()}


def _cases_shown(explanation: Explanation) -> list[Contingency]:
    """The likeliest cases of the plan. Those that lead to work are the last to be left out."""
    model = explanation.model
    kept = sorted(explanation.plan, key=lambda case: not work_in(model, case.action or {}))[: _MOST_CASES - 1]
    kept += [case for case in explanation.plan if case not in kept][:1]
    return [case for case in explanation.plan if case in kept]


def _moves_shown(explanation: Explanation) -> list[Threshold]:
    """The smallest moves of the belief that change the work, and then the smallest that changes only an inspection."""
    model = explanation.model
    work = work_in(model, explanation.action)
    looks = [move for move in explanation.thresholds if work_in(model, move.action) == work]
    others = [move for move in explanation.thresholds if move not in looks]
    return [*others[: _MOST_MOVES - bool(looks)], *looks][:_MOST_MOVES]


def _colour_of(model: Model, fault: Fault) -> str:
    state = places_in(model).states[fault.variable]
    colour = state_colours(model, state)[state.index(fault.values[0])]
    return style.MUTED if colour == style.FAINT else colour


def _in_plain_names(comparison: Comparison) -> Comparison:
    scores = {key: replace(score, name=_PLAIN_NAMES.get(key, key)) for key, score in comparison.scores.items()}
    left_out = {_PLAIN_NAMES.get(key, key): reason for key, reason in comparison.left_out.items()}
    return replace(comparison, scores=scores, left_out=left_out, unit="")  # the page names it at the top
