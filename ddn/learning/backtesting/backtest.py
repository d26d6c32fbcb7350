"""Fits a model to the logs before some time, and scores it on the rest."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ddn.analysis.events import Event, EventLike
from ddn.arguments import names_wrong_arguments
from ddn.checks import check_whole_number
from ddn.errors import DDNError, listed
from ddn.formats.logs.last_seen import AsOf, steps_before
from ddn.inference.engine import Progress, silent
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.learning.backtesting.batches import alike, batches
from ddn.learning.backtesting.costs import Cost, Ledger
from ddn.learning.backtesting.replay import Failure, Replay, replayed
from ddn.learning.backtesting.scores import Alarms, Calibration, alarms, calibration
from ddn.learning.fit import Fit
from ddn.learning.fitting import learn
from ddn.model.factored import Model, model_of
from ddn.network.blueprint import Blueprint
from ddn.network.plain import one_or_many
from ddn.records import Records
from ddn.units import Units
from ddn.wording import counted, significant

MOST_AHEAD = 1000
_LEVEL = 0.05  # shared among the rows of the calibration


@dataclass(frozen=True, eq=False)
class Backtest(Records):
    """The failures and the jobs are observed. The chances, and the costs that are not `observed`, are the model's."""

    fit: Fit | None
    unit_count: int
    steps: int  # held out, over all units
    ahead: int
    by_failure: Sequence[Calibration]
    by_chance: Sequence[Calibration]
    alarms: Sequence[Alarms]
    costs: Sequence[Cost]
    exact: bool  # whether the filter was
    units: Units

    @property
    def miscalibrated(self) -> list[Calibration]:
        """The rows that chance does not explain, by Bonferroni's rule."""
        rows = [*self.by_failure, *self.by_chance]
        return [each for each in rows if each.p_value < _LEVEL / len(rows)]

    def summary(self) -> list[str]:
        observed = sum(each.observed for each in self.by_failure)
        expected = significant(sum(each.expected for each in self.by_failure), 3)
        lines = [
            f"In {counted(self.steps, 'held-out step')} of {counted(self.unit_count, 'unit')}, the logs show "
            f"{counted(observed, 'failure')}, and the model expected {expected}."
        ]
        if wrong := self.miscalibrated:
            lines.append(f"Its chances are off by more than sampling error for {listed(each.group for each in wrong)}.")
        else:
            lines.append("Its chances are calibrated within their sampling error.")
        lines.append("It was fitted to the earlier rows alone." if self.fit else "It was used as it stands.")
        if self.fit and not self.fit.converged:
            lines.append("That fit did not settle.")
        return lines if self.exact else [*lines, "The filter is approximate, and so are these chances."]

    def records(self) -> list[dict[str, Any]]:
        """The calibration, by failure and then by the size of the chance."""
        return list(map(asdict, [*self.by_failure, *self.by_chance]))

    def __repr__(self) -> str:
        return f"<Backtest: {' '.join(self.summary())}>"


@names_wrong_arguments
def backtest(
    network: Blueprint,
    logs: Log | Sequence[Log],
    start: AsOf,
    *,
    failure: EventLike | None = None,
    ahead: int = 5,
    thresholds: Sequence[float] = (0.1, 0.25, 0.5),
    fit: bool = True,
    seed: int = 0,
    progress: Progress = silent,
    **fitting: Any,
) -> Backtest:
    """Fit the network to the rows before `start`, and replay the rest. `start` is a time like the logs', or a step's
    number where they have no times. `fitting` is passed to `learn`; without `fit`, the network is scored as it stands.

    `failure` is one or more `variable=value` that the logs show; by default, the model's `failures`. An alarm is raised
    when the chance of one within `ahead` steps, if nothing is done, reaches a threshold.
    """
    model = model_of(network)
    logs = one_or_many(logs)
    check_whole_number("ahead", ahead, 1, MOST_AHEAD)
    if not all(0 < each <= 1 for each in thresholds):
        raise DDNError(f"a threshold is a chance above 0, and at most 1; not {listed(map(str, thresholds))}")
    failures = _failures(model, failure)
    model.options(None)  # an alarm's forecast needs the defaults, so ask for them before the fit
    tracker = Filter(network)
    for log in logs:
        tracker.check(log)
    pasts = [steps_before(log, start) for log in logs]
    held = [(log, past) for log, past in zip(logs, pasts, strict=True) if past < log.steps]
    if not held:
        raise DDNError(f"no row is as late as {start}, so nothing is held out; start earlier")
    fitted = None
    if fit:
        earlier = [log.head(past + log.has_start) for log, past in zip(logs, pasts, strict=True) if past]
        if not earlier:
            raise DDNError(f"no row comes before {start}, so there is nothing to fit to; start later")
        fitted = learn(network, earlier, seed=seed, progress=lambda share: progress(share / 2), **fitting)
        tracker = Filter(fitted)
    ledger = Ledger(seed, len(held))
    replays: list[Replay] = []
    for past, units in alike(held, tracker.cells * len(failures) * (ahead + 2)):
        trackers = [tracker.for_unit(log) for log in units]
        for own, log in zip(trackers, units, strict=True):
            ledger.add(own, log, past)  # first, since it names a row that the model holds impossible
        for batch in batches(trackers, units, past):
            replays += replayed(*batch, failures, ahead)
        progress((fit + len(replays) / len(held)) / (fit + 1))
    by_failure, by_chance = calibration(replays, failures)
    if not by_failure:
        raise DDNError(f"the held-out rows never show {listed(each.variable.name for each in failures)} at risk")
    return Backtest(
        fitted,
        len(held),
        sum(log.steps - past for log, past in held),
        ahead,
        by_failure,
        by_chance,
        [alarms(replays, each, ahead) for each in sorted(thresholds)],
        ledger.costs(),
        all(each.exact for each in replays),
        model.units,
    )


def _failures(model: Model, stated: EventLike | None) -> list[Failure]:
    shown = {each.name: each for each in model.readables if each.name not in model.densities}
    if stated is None:
        found = {name: values for name, values in model.failures.items() if name in shown}
        if not found:
            raise DDNError(
                "say which value in the logs is a failure, with --failure VARIABLE=VALUE (failure), "
                f"where the variable is one of {listed(dict.fromkeys(map(model.generic, shown))) or 'those read'}"
            )
        return [Failure(shown[name], values) for name, values in found.items()]
    failures = []
    for condition in Event.of(model, stated, "a failure").conditions:
        if not all(each.name in shown for each in condition.variables):
            raise DDNError(
                f"a backtest scores failures that the logs show, and {condition.name} is not an observed variable, "
                "a sensor with values or the ending"
            )
        failures += [Failure(shown[each.name], condition.values) for each in condition.variables]
    return failures
