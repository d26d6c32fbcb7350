"""How long has it got? The time until an event, and the states and readings on the way."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ddn.analysis.events import Event, EventLike
from ddn.analysis.forecasts.default_chain import default_case
from ddn.analysis.forecasts.first_passage import Passage, exact_passage, quantiles_of
from ddn.analysis.forecasts.predictions import Prediction, exact_prediction, variables_to_predict
from ddn.analysis.forecasts.simulated_forecast import Sampler
from ddn.analysis.sampling_effort import MOST_STEPS, check_sampling
from ddn.analysis.watchers import NEVER
from ddn.arrays import standard_error
from ddn.checks import check_whole_number
from ddn.errors import DDNError, TooLargeError
from ddn.inference.belief import MOST_BELIEF_CELLS, Belief
from ddn.inference.filter import Filter
from ddn.model.factored import Compilable, Model, model_of
from ddn.model.variables import Variable
from ddn.planning.choosing import PolicyLike, policy_for
from ddn.planning.rules import EVIDENT
from ddn.planning.wear import wear_in
from ddn.records import Records
from ddn.simulation.policy import DefaultPolicy
from ddn.simulation.simulator import DEFAULT_STEPS
from ddn.simulation.starting import belief_in
from ddn.wording import counted, significant

QUANTILES = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_MOST_DEFAULT_STEPS = 200


@dataclass(frozen=True, eq=False)
class Forecast(Records):
    """Steps count from now. Where the forecast is simulated, so is every figure in it."""

    event: str
    policy: str  # in words
    method: str  # in words
    exact: bool
    step: int  # now
    probability_by_step: list[float]  # that the event has held by then; index 0 is now
    mean_steps: float | None  # None if the event may never happen
    probability_ever: float
    quantiles: dict[float, int | None]  # the first step by which the chance is this high; None if there is none
    searched_steps: int | None = None  # if the search stopped there, with the event still possible
    episodes: int | None = None  # this and the next three are None unless simulated
    standard_errors: list[float] | None = None  # of `probability_by_step`
    mean_standard_error: float | None = None
    mean_at_least: float | None = None  # where some episodes were cut off, the mean with those counted to the cut
    predictions: Mapping[str, Prediction] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return len(self.probability_by_step) - 1

    def records(self) -> list[dict[str, Any]]:
        """A row for each step: the event's chance by then, and a column `variable=value` for each prediction."""
        rows: list[dict[str, Any]] = [{"step": k, "probability": p} for k, p in enumerate(self.probability_by_step)]
        for row, error in zip(rows, self.standard_errors or (), strict=False):
            row["standard_error"] = error
        for name, prediction in self.predictions.items():
            for step, row in enumerate(rows):
                chances = prediction[step] if step in prediction.steps else dict.fromkeys(prediction.values)
                row |= {f"{name}={value}": chance for value, chance in chances.items()}
        return rows

    def summary(self) -> list[str]:
        """The answer in a few plain sentences, the main one first."""
        return [self._headline(), *self._spread(), self._accuracy()]

    def _headline(self) -> str:
        under, error = f"Under {self.policy}, {self.event}", self.mean_standard_error
        if self.mean_steps == 0:
            return f"{self.event} already holds."
        if self.mean_steps is not None:
            mean = significant(self.mean_steps, 3) + (f" ± {significant(error, 1)}" if error else "")
            return f"{under} comes in {mean} step{'s' * (mean != '1')} on average."
        if self.episodes is None:
            chance = f"may never happen: the chance that it does is {_percent(self.probability_ever)}"
            return f"{under} {chance if self.probability_ever else 'never happens'}."
        within = "" if self.searched_steps is None else f" within {self.searched_steps:,} steps"
        share = _percent(self.probability_ever) if self.probability_ever else "none"
        return f"{under} may never happen: it came{within} in {share} of the episodes."

    def _spread(self) -> list[str]:
        usual = [level for level in self.quantiles if level in (0.1, 0.5, 0.9)] or list(self.quantiles)
        steps = {self.quantiles[level]: level for level in sorted(usual) if self.quantiles[level]}
        parts = [f"{level * 100:g}% within {counted(step, 'step')}" for step, level in steps.items() if step]
        lines = [f"Its chance reaches {', '.join(parts)}."] if parts else []
        if 0 < self.probability_by_step[0] < 1 and self.mean_steps != 0:
            lines.append(f"The chance that it already holds is {_percent(self.probability_by_step[0])}.")
        return lines

    def _accuracy(self) -> str:
        if self.exact:
            return "This forecast is exact."
        return (
            f"This forecast is approximate: {self.method}{'; ± is a standard error' * bool(self.mean_standard_error)}."
        )

    def __repr__(self) -> str:
        return f"<Forecast: {self._headline()} {self._accuracy()}>"


def forecast(
    network: Compilable,
    event: EventLike | None = None,
    belief: Belief | None = None,
    *,
    steps: int | None = None,
    policy: PolicyLike | None = None,
    quantiles: Sequence[float] = QUANTILES,
    predict: Sequence[str] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
) -> Forecast:
    """When `event`, such as `"bearing=failed"` or `{"working": "..47"}`, first holds, from `belief` or the start.
    By default it is the costliest failure.

    Under the default decisions the answer is exact, unless the event depends on too many variables. Then, and under
    a `policy`, it is simulated. `steps` is how far the curves go, by default to a chance of 90% within 20 to 200
    steps; it cuts off neither the mean nor the quantiles. `predict` names the variables to predict step by step.
    """
    model = model_of(network)
    check_whole_number("steps", steps, 0, MOST_STEPS)
    check_sampling(episodes, seed)
    if not all(isinstance(level, float) and 0 < level < 1 for level in quantiles):
        raise DDNError(f"quantiles are chances above 0 and below 1, not {quantiles!r}")
    belief = None if belief is None else belief_in(model, belief)
    if event is None:
        event = _likely_event(model, Filter(model).start() if belief is None else belief)
    condition = Event.of(model, event)
    variables = variables_to_predict(condition, predict)
    chosen = DefaultPolicy() if policy is None else policy_for(model, policy)
    if isinstance(chosen, DefaultPolicy):
        default_case(model)
    sampler = Sampler(model, chosen, belief, episodes, seed, progress, workers, scheduler)
    start = None if not isinstance(chosen, DefaultPolicy) else Filter(model).start() if belief is None else belief
    result = _timed(condition, sampler, start, _MOST_DEFAULT_STEPS if steps is None else steps, quantiles)
    left = MOST_STEPS if model.horizon is None else model.horizon - sampler.step
    if steps is None:
        usual = quantiles_of(np.array(result.probability_by_step), [0.9 * result.probability_ever])
        enough = next(iter(usual.values()))
        steps = min(_MOST_DEFAULT_STEPS if enough is None else max(enough, DEFAULT_STEPS), left)
    return replace(
        result,
        probability_by_step=result.probability_by_step[: steps + 1],
        standard_errors=result.standard_errors and result.standard_errors[: steps + 1],
        predictions=_predicted(variables, sampler, start, min(steps, left)),
    )


def _likely_event(model: Model, belief: Belief) -> EventLike:
    """The failure that a comparison counts. If some copies have probably failed, that of the most worn of the rest."""
    for wear in wear_in(model):
        chances = {state.name: belief.batch.marginal(state.name)[0] for state in wear.states}
        working = [name for name in chances if chances[name] @ wear.failed < EVIDENT]
        if 0 < len(working) < len(chances):
            worst = max(working, key=lambda name: sum(chances[name] @ stage for stage in wear.stages))
            return {worst: wear.values(wear.failed)}
        return wear.failure
    raise DDNError("nothing in this model fails for good when left alone; name an event to forecast (--event)")


def _timed(event: Event, sampler: Sampler, start: Belief | None, steps: int, levels: Sequence[float]) -> Forecast:
    """`start` is the belief for an exact forecast, or None if there can be none."""
    policy = getattr(sampler.policy, "method", "the given policy")
    doubt = (
        "" if all(each is None or each.exact for each in (start, sampler.belief)) else ", from an approximate belief"
    )

    def told(passage: Passage, method: str) -> Forecast:
        by_step, exact = passage.by_step[: steps + 1].tolist(), method + doubt == "exact"
        figures = (passage.mean, passage.ever, passage.quantiles, passage.searched)
        return Forecast(str(event), policy, method + doubt, exact, sampler.step, by_step, *figures)

    why = ""
    if start is not None:
        try:
            return told(exact_passage(event, start, steps, levels), "calculated" if doubt else "exact")
        except TooLargeError as error:
            why = f", because {error}"
    times, cut_off, longest = sampler.first_times(event, steps)
    count, came = len(times), times != NEVER
    by_step = np.cumsum(np.bincount(times[came], minlength=steps + 1)) / count
    mean, searched = float(times.mean()) if came.all() else None, longest if cut_off.any() else None
    passage = Passage(by_step, mean, float(came.mean()), quantiles_of(by_step, levels), searched)
    return replace(
        told(passage, f"{count:,} simulated episodes{why}"),
        episodes=count,
        standard_errors=np.sqrt(by_step * (1 - by_step) / count)[: steps + 1].tolist(),
        mean_standard_error=None if mean is None else standard_error(times * 1.0),
        mean_at_least=float(np.where(came, times, longest).mean()) if searched and (came | cut_off).all() else None,
    )


def _predicted(
    variables: Sequence[Variable], sampler: Sampler, start: Belief | None, steps: int
) -> dict[str, Prediction]:
    if (steps + 1) * sum(each.size for each in variables) > MOST_BELIEF_CELLS:
        raise TooLargeError(f"predictions hold at most {MOST_BELIEF_CELLS:,} numbers; ask for fewer steps or variables")
    found = {}
    for variable in variables:
        with suppress(TooLargeError):
            if start is not None:
                found[variable.name] = exact_prediction(sampler.model, variable, start, steps)
    if rest := [each for each in variables if each.name not in found]:
        found |= {each.name: each for each in sampler.predictions(rest, steps)}
    return {each.name: found[each.name] for each in variables}


def _percent(chance: float) -> str:
    return "over 99.9%" if chance > 0.999 else f"{chance * 100:.3g}%"
