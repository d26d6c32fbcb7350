"""A policy on paper: a card of a few rules, with what it loses against the full policy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ddn.analysis.sampling_effort import affordable_decisions, check_sampling, episodes_for
from ddn.analysis.savings.comparing import compare, episode_length
from ddn.analysis.savings.comparison import Comparison
from ddn.arguments import names_wrong_arguments
from ddn.checks import check_whole_number
from ddn.errors import DDNError
from ddn.files import PathLike
from ddn.formats.card_file import CARD, CARD_HEADINGS, write_card_table
from ddn.formats.packing import format_suffix, write_lines
from ddn.formats.rules_file import save_rules, write_signed
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.long_run import AVAILABILITY
from ddn.planning.choosing import PolicyLike, check_decisions, policy_for
from ddn.planning.planner import Planner
from ddn.planning.rules.cards.drafts import policy_of
from ddn.planning.rules.cards.search import search_card, steps_within
from ddn.planning.rules.cards.wording import default_words, instructions, rule_words
from ddn.planning.rules.policy import RulePolicy
from ddn.planning.troubleshooting.problem import problem_in
from ddn.planning.wear import wear_in
from ddn.records import Records
from ddn.render import style
from ddn.simulation.policy import Policy
from ddn.simulation.rates import steps_for_rates
from ddn.wording import counted, printable, rounded, without_caveat

_MOST_RULES = 40  # fill a page
_MOST_EFFORT = 1000
_MOST_EPISODES = 20_000
_FINER = 2  # times a comparison's episodes, since a good card's loss is small
_FEWEST_TRIED = 200
_CLOSELY = 0.001  # of what the full policy earns
_MOST_WORK = 10.0  # for a few episodes, past which they are cut short
_SEARCH_SHARE = 0.8  # of the progress bar


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PolicyCard(RulePolicy, Records):
    """A list of rules that needs no belief, and so a policy. As a table, a row for each rule.

    `comparison` scores it, as `card`, against the `full policy`, on episodes that the search did not see.
    """

    lines: list[tuple[str, str]] = field(repr=False)  # for each rule, when it applies and what to do
    otherwise: str = field(repr=False)
    instructions: list[str] = field(repr=False)
    comparison: Comparison = field(repr=False)
    is_full: bool = field(repr=False)  # whether it has as many rules as it may

    @property
    def loss(self) -> float:
        """How much less than the full policy it earns."""
        return self.comparison["card"].saving

    @property
    def standard_error(self) -> float:
        """Of the `loss`."""
        return (self.comparison.reference.estimate - self.comparison["card"].estimate).stated_error

    @property
    def policy_return(self) -> float:
        """What the full policy earns."""
        return self.comparison.reference.mean_return

    @property
    def relative_loss(self) -> float | None:
        """The `loss` as a share of the size of `policy_return`; None if that cannot be told from 0."""
        low, high = self.comparison.reference.estimate.interval
        return None if low <= 0 <= high else self.loss / abs(self.policy_return)

    def records(self) -> list[dict[str, Any]]:
        rows = [(str(number), *line) for number, line in enumerate(self.lines, 1)]
        if self.otherwise:
            rows.append(("otherwise", "", self.otherwise))
        return [dict(zip(CARD_HEADINGS, row, strict=True)) for row in rows]

    def summary(self) -> list[str]:
        """What it loses, and what that figure rests on."""
        comparison = self.comparison
        verdict = f"This card of {counted(len(self.lines), 'rule')} {self._verdict}."
        if self.is_full and comparison["card"].saving_low > 0:
            verdict += " It has as many rules as were allowed, and more may lose less."
        return [
            verdict,
            *filter(None, [comparison.unit]),
            f"The full policy is {without_caveat(comparison.reference.description)}.",
            f"{comparison.basis()} The search saw none of them. It is a local search, so a better card may exist.",
        ]

    @property
    def _verdict(self) -> str:
        comparison = self.comparison
        verb = "costs" if self.policy_return < 0 else "scores" if comparison.criterion == AVAILABILITY else "earns"
        base = f"the {comparison.in_words(abs(self.policy_return))} that the full policy {verb}"
        if not (self.loss or self.standard_error):
            return f"matched {base}, in every simulated episode"
        low, high = comparison["card"].saving_low, comparison["card"].saving_high
        if low <= 0 <= high:
            return f"is not clearly worse than {base}: at 95% confidence it loses at most {comparison.in_words(high)}"
        share = "against"
        if self.relative_loss is not None:
            low, high = sorted(abs(end / self.policy_return) for end in (low, high))
            share = f"or {abs(self.relative_loss):.1%} (95% interval {low:.1%} to {high:.1%}) of"
        amount = f"{comparison.in_words(abs(self.loss))} (standard error {rounded(self.standard_error, 2)})"
        return f"{'loses' if self.loss > 0 else 'gains'} {amount}, {share} {base}"

    def text(self) -> str:
        """The whole card."""
        rules = [
            f"{number}. {'Always' if when == 'always' else f'If {when}'}: {what}"
            for number, (when, what) in enumerate(self.lines, 1)
        ]
        if self.otherwise:
            rules.append(f"Otherwise: {self.otherwise}")
        lines = [f"Card for {self.model.name}", "", *rules, "", *self.instructions, "", *self.summary()]
        return "\n".join(map(printable, lines))

    def html(self) -> str:
        """One page, with no scripts and no network requests."""
        from ddn.render.pages import PAGES  # only a page needs Jinja

        return PAGES.get_template("card.html.jinja").render(card=self, title=f"Card for {self.model.name}", style=style)

    def save(self, path: PathLike) -> None:
        """As .txt, .csv or .html for people, or as a .yaml file of rules."""
        CARD.check(path)
        suffix = format_suffix(path)
        if suffix == ".txt":
            write_signed(path, self.text() + "\n\n")
        elif suffix == ".csv":
            write_card_table(self.records(), [*self.instructions, *self.summary()], path)
        elif suffix in (".html", ".htm"):
            write_lines(path, [self.html()])
        else:
            save_rules(self, path)

    def __repr__(self) -> str:
        return f"<PolicyCard: {self.summary()[0]}>"


@names_wrong_arguments
def policy_card(
    network: Compilable,
    policy: PolicyLike | None = None,
    rules: int = 8,
    *,
    effort: float = 1.0,
    episodes: int | None = None,
    seed: int = 0,
    progress: Callable[[float, str], None] = lambda fraction, doing: None,
) -> PolicyCard:
    """At most so many `rules` on the last readings, the observed variables and the time since each job.

    The search imitates `policy`, by default the planner, and then keeps whatever earns more. `effort` multiplies its
    work. The loss against that policy is then simulated on new `episodes`.
    """
    model = model_of(network)
    check_whole_number("rules", rules, 1, _MOST_RULES)
    check_sampling(episodes, seed)
    if not (isinstance(effort, int | float) and 0 < effort <= _MOST_EFFORT):
        raise DDNError(f"effort is a number above 0 and up to {_MOST_EFFORT:,}, not {effort!r}")
    _check_suits(model, rules)
    progress(0, "planning")
    full = policy_for(model, "lookahead" if policy is None else policy)
    teacher = full.settled() if isinstance(full, Planner) else full
    draft = search_card(model, teacher, rules, effort, seed, lambda done: progress(_SEARCH_SHARE * done, "searching"))
    found = policy_of(model, draft)
    progress(_SEARCH_SHARE, "measuring the loss")
    return PolicyCard(
        model,
        found.rules,
        f"a card of {counted(len(draft), 'rule')}",
        found.ranks,
        lines=[rule_words(rule) for rule in draft],
        otherwise=default_words(model, draft),
        instructions=instructions(model, draft),
        is_full=len(draft) == rules,
        comparison=_measured(model, full, found, episodes, seed),
    )


def _check_suits(model: Model, rules: int) -> None:
    check_decisions(model)
    if problem_in(model):
        raise DDNError("a card cannot hold a troubleshooting strategy; `ddn decide --strategy` gives that as a tree")
    if model.stages.count > 1:
        raise DDNError("a card is read once a step, and this model's decisions come in sequence within one")
    if model.limits:
        raise DDNError(
            f"a card cannot promise to keep to the limit on the {model.limits[0].name}; "
            "make it with --set limits=none, and let `compare` check it against the limits"
        )
    if (parts := _parts_apart(model)) > rules:
        raise DDNError(
            f"{parts} parts each need a rule of their own, and the card may have {rules}; allow more rules, or write "
            "the parts that are alike as a component, whose copies share their rules"
        )


def _parts_apart(model: Model) -> int:
    """How many parts that can fail have no job in common, with a component's copies as one."""
    seen: set[tuple[str, str]] = set()
    count = 0
    for part in (part for wear in wear_in(model) for part in wear.parts):
        jobs = {(model.generic(job.decision), job.option) for job in part.jobs}
        count += bool(jobs) and seen.isdisjoint(jobs)
        seen |= jobs
    return count


def _measured(model: Model, full: Policy, card: Policy, episodes: int | None, seed: int) -> Comparison:
    """By default, a tenth of the episodes is tried first, and stands if the loss is then known closely enough."""
    run = partial(compare, model, policies={"full policy": full, "card": card}, seed=seed)
    if episodes:
        return run(episodes=episodes)
    steps = steps_for_rates(model) if model.is_averaged else episode_length(model, 0, None)[0]
    steps = steps_within(model, full, steps, _MOST_WORK)
    episodes = episodes_for(_FINER * affordable_decisions(model, full), steps, _MOST_EPISODES)
    if episodes >= 10 * _FEWEST_TRIED:
        first = run(steps=steps, episodes=episodes // 10)
        if (first.reference.estimate - first["card"].estimate).stated_error <= _CLOSELY * abs(
            first.reference.mean_return
        ):
            return first
    return run(steps=steps, episodes=episodes)
