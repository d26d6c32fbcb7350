"""A deterioration model from logs alone: a hidden Markov model is fitted by EM for each number of stages, and the
Bayesian information criterion (Schwarz 1978) chooses among them. Each fit is a local optimum."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats
from ddn.checks import check_whole_number
from ddn.errors import DDNError, listed, unknown
from ddn.files import PathLike
from ddn.formats.logs import LogWarning, read_logs, read_table
from ddn.formats.logs.row_order import READINGS_FIRST
from ddn.formats.logs.sources import Source
from ddn.inference.engine import Progress, silent
from ddn.inference.filter import Filter
from ddn.inference.log import Log
from ddn.learning.fit import Fit
from ddn.learning.fitting import learn, rough_fit
from ddn.learning.proposing.columns import FAILED, Cells, Roles, as_sources, check_sensors, roles_in
from ddn.learning.proposing.families import choose_families
from ddn.learning.proposing.jobs import refuse_unnamed_jobs
from ddn.learning.proposing.life_tables import refuse_life_table
from ddn.learning.proposing.lives import Lives
from ddn.learning.proposing.relevance import irrelevant_columns
from ddn.learning.proposing.saving import save_with_costs
from ddn.learning.proposing.start import REPLACE, Shape, Start, outline
from ddn.model.distributions import FAMILIES
from ddn.model.factored import Compilable
from ddn.network.blueprint import Blueprint
from ddn.network.plain import several
from ddn.records import Records
from ddn.wording import counted

if TYPE_CHECKING:
    from ddn.network.network import DynamicDecisionNetwork

MOST_STAGES = 200  # with the most speeds, a saved model then has 2,000 rules
MOST_SPEEDS = 10
_STAGES_TRIED = (1, 2, 3, 4, 5, 6, 8, 10)  # each is a fit of its own, and BIC changes slowly among the later ones
_STAGES_FOR_RENEWALS = 3  # new, worn and nearly failed are enough to show which jobs renew
_ROWS_A_STAGE = 3  # a stage has a mean, a chance of moving on and a chance of failing
_WILD = 20  # times the range of nine readings in ten
_APART = 5  # times as far out as any tame reading; a log-normal's highest is seldom that
_MOST_FAULT_CODES = 2  # one for too high, and one for too low
_FEWEST_LATE = 3  # recoveries a row after a job; fewer may be slips of the pen
_ITERATIONS = 200  # this bounds the time; a fit that needs more says so
_MOST_POLISHED = 100  # numbers; Newton's method takes a pass over the logs for each
_MOST_SEARCHES = 3  # with Gaussians, with the families that their stages suggest, and with those that these confirm
_ROWS_FOR_FAMILIES = 5000  # enough to show any difference between families that would change an answer
_GAIN_A_ROW = 1e-4  # a fit stops at this gain in log-likelihood, which is too small to sway BIC


@dataclass(frozen=True, eq=False)
class _Candidate:
    start: Start
    network: Blueprint  # with the numbers that the fit began from
    fit: Fit
    bic: float


@dataclass(frozen=True, eq=False)
class Proposal(Records):
    _best: _Candidate
    _tried: list[_Candidate]
    _sources: list[Source]
    warnings: list[str]

    @property
    def fit(self) -> Fit:
        return self._best.fit

    @property
    def network(self) -> "DynamicDecisionNetwork":
        return self.fit.network

    @property
    def stages(self) -> int:
        return self._best.start.shape.stages

    @property
    def renewals(self) -> tuple[str, ...]:
        return self._best.start.shape.renewals

    @property
    def left_out(self) -> Mapping[str, str]:
        """The columns that the model does not use, each with the reason."""
        return self._best.start.roles.left_out

    def records(self) -> list[dict[str, Any]]:
        """A row for each number of stages that was tried. A lower BIC is better."""
        return [
            {"stages": each.start.shape.stages, "log_likelihood": each.fit.log_likelihood, "bic": each.bic}
            for each in self._tried
        ]

    def summary(self) -> list[str]:
        lives, speeds = self._best.start.lives, self._best.start.shape.speeds
        roles = lives.roles
        headline = f"Proposed {counted(self.stages, 'stage')}"
        if speeds > 1:
            headline += f" at {speeds} speeds"
        if roles.can_fail:
            headline += " before failure"
        if len(self._tried) > 1:
            headline += ", chosen by BIC"
        headline += f", from {counted(len(lives), 'row')} of {counted(int(lives.units[-1]) + 1, 'unit')}"
        if roles.can_fail:
            headline += f", with {counted(int(lives.has_failed.sum()), 'failure')}"
        lines = [f"{headline}."]
        families = {name: f" ({FAMILIES[family].name})" for name, family in roles.families.items()}
        numeric = [name + families.get(name, "") for name in roles.numeric]
        kinds = {"Numeric sensors": numeric, "Discrete sensors": list(roles.discrete)}
        for name, why in self.left_out.items():
            kinds.setdefault(f"Left out ({why})", []).append(name)
        lines += [f"{kind}: {', '.join(names)}." for kind, names in kinds.items() if names]
        if self.renewals:
            lines.append(f"Options of {roles.decision} that renew the unit: {listed(self.renewals)}.")
        elif roles.decision:
            lines.append(f"No option of {roles.decision} seems to renew the unit, so none has any effect in the model.")
        else:
            lines.append(f"No decision was named, so the model assumes one: {roles.control}={REPLACE} leads to s1.")
        return lines

    def save(self, path: PathLike) -> None:
        """Write the model. A YAML file ends with costs to fill in, as a comment."""
        start = self._best.start
        roles = start.roles
        jobs = [{"if": {roles.control: option}, "then": -10} for option in roles.options[1:] or [REPLACE]]
        costs = {"jobs": jobs, "breakdown": [{"if": {f"next.{roles.stage}": start.values[-1]}, "then": -100}]}
        save_with_costs(path, self.fit.save, self._sources, costs)

    def __repr__(self) -> str:
        return f"<Proposal: {' '.join([*self.summary(), *self.warnings])}>"


@names_wrong_arguments
def propose(
    logs: "Source | Sequence[Source]",
    stages: int | None = None,
    *,
    speeds: int = 1,
    columns: Sequence[str] | None = None,
    failure: str | None = None,
    ends_in_failure: bool = False,
    decision: str | None = None,
    renewals: Sequence[str] | None = None,
    progress: Progress = silent,
    **reading: Any,
) -> Proposal:
    """Fit a model in which units wear through hidden `stages` to log files or data frames. BIC chooses how many.

    `failure` is what shows one, as in "status=failed"; or say that each unit's log `ends_in_failure`. `columns` are the
    sensors, by default those that tell of failure. `decision` is a column of jobs, and `renewals` those of its options
    that may renew a unit, by default the ones that seem to. With several `speeds`, each unit keeps a hidden one.
    Other settings, such as `unit_column` and `order`, are those of `read_logs`.
    """
    check_whole_number("stages", stages, 1, MOST_STAGES)
    check_whole_number("speeds", speeds, 1, MOST_SPEEDS)
    sources = as_sources(logs)
    written = pandas.concat([read_table(each, sheet=reading.get("sheet")) for each in sources], ignore_index=True)
    refuse_life_table(written, reading.get("unit_column"), failure, ends_in_failure)
    cells = Cells(sources, **reading)
    roles = roles_in(cells, None if columns is None else several(columns), failure, ends_in_failure, decision)
    jobs = _named_renewals(roles, None if renewals is None else several(renewals))
    units, notes = _read(sources, roles, jobs, reading)
    most = sum(map(len, units)) // _ROWS_A_STAGE
    if (stages or 1) > most:
        raise DDNError(f"too little data for {stages} stages; give a longer log, or ask for at most {most}")
    if speeds > len(units):
        raise DDNError(f"each unit has one speed, so {counted(len(units), 'unit')} cannot show {speeds}; ask for fewer")
    irrelevant, could_tell = irrelevant_columns(Lives(roles, units, jobs), roles.sensors if columns is None else [])
    if irrelevant:
        for name, why in irrelevant.items():
            roles.leave_out(name, why)
        check_sensors(roles)
        units, notes = _read(sources, roles, jobs, reading)
    if decision is None and roles.sensors:
        refuse_unnamed_jobs(cells, roles, roles.numeric if columns is None else roles.sensors)
    if not could_tell and roles.sensors != roles.numeric[:1]:  # a lone column of numbers leaves no choice
        raise DDNError(
            f"the log is too short to show which columns tell of wear ({listed(roles.sensors)}), and one that does "
            "not would set the forecast; name each sensor with --column"
        )

    shape = Shape(stages or _STAGES_FOR_RENEWALS, speeds, jobs)
    counts = [stages] if stages else [count for count in _STAGES_TRIED if count <= most]
    for searches_left in reversed(range(_MOST_SEARCHES)):
        search = _Search(roles, units, progress)
        tried = search.candidates(shape, counts, choose_renewals=renewals is None)
        best = min(tried, key=lambda each: each.bic)
        if not (searches_left and search.changes_families(best)):
            break
        units, notes = _read(sources, roles, jobs, reading)
    best = search.finished(best)
    notes += _warnings(best, [] if stages else counts)
    if stages and best.start.shape.stages < stages:
        notes.append(f"No life is long enough to pass through {stages} stages, so the model has fewer.")
    return Proposal(best, tried, sources, notes)


def _read(
    sources: list[Source], roles: Roles, jobs: Sequence[str], reading: dict[str, Any]
) -> tuple[list[Log], list[str]]:
    """Each unit's log, and notes on how it was read."""
    network = outline(roles)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LogWarning)
        logs = [log for source in sources for log in read_logs(network, source, **reading)]
    logs = [_ended(log) if roles.ends_in_failure else log for log in logs if len(log)]
    notes = [str(each.message) for each in caught]
    if reading.get("order") != READINGS_FIRST and reading.get("check_order", True):
        lives = Lives(roles, logs, jobs)
        if lives.late_recoveries >= max(_FEWEST_LATE, 0.8 * lives.recoveries):
            logs, notes = _read(sources, roles, jobs, reading | {"order": READINGS_FIRST})
            note = f"Units recover a row after their jobs, so the log was read with --order {READINGS_FIRST}."
            return logs, [f"{note} Give that to other commands too.", *notes]
    for name, (sensor, place) in network.compile().number_columns.items():
        if codes := _fault_codes(np.concatenate([log.numbers[sensor][:, place] for log in logs])):
            logs = [_blanked(log, sensor, place, codes) for log in logs]
            notes.append(
                f"{name} reads {codes[0]:g}, far from the rest, which was taken for a fault code and left out. "
                "Leave such cells blank in the logs that the model reads."
            )
    return logs, notes


def _fault_codes(numbers: Floats) -> list[float]:
    """Wild readings, if they take only a few values and stand apart. A heavy tail takes many, or leads up to them."""
    low, high = np.nanquantile(numbers, [0.05, 0.95])
    distances = np.abs(numbers - (low + high) / 2)
    is_wild = distances > _WILD * (high - low)
    if high == low or len(np.unique(numbers[is_wild])) > _MOST_FAULT_CODES:
        return []
    return [float(each) for each in np.unique(numbers[is_wild & (distances > _APART * np.nanmax(distances[~is_wild]))])]


def _blanked(log: Log, sensor: str, place: int, codes: list[float]) -> Log:
    numbers = log.numbers[sensor].copy()
    numbers[np.isin(numbers[:, place], codes), place] = np.nan
    return replace(log, numbers={**log.numbers, sensor: numbers})


def _named_renewals(roles: Roles, renewals: Sequence[str] | None) -> tuple[str, ...]:
    if renewals is None:
        return tuple(roles.options[1:])
    if renewals and not roles.decision:
        raise DDNError("renewals are options of a decision; name its column too")
    for option in map(str, renewals):
        if option not in roles.options:
            raise DDNError(f"{roles.decision}: {unknown('option', option, roles.options)}")
    if renewals and set(map(str, renewals)) == set(roles.options):
        raise DDNError(f"if every option of {roles.decision} renews the unit, it never wears; leave one out")
    return tuple(dict.fromkeys(map(str, renewals)))


def _ended(log: Log) -> Log:
    """With the ending that the user has said every log has."""
    readings = log.readings.copy()
    readings[:, -1] = 0
    readings[-1, -1] = 1
    return replace(log, readings=readings)


class _Search:
    def __init__(self, roles: Roles, logs: list[Log], progress: Progress) -> None:
        self._rounds = 1  # about how many shapes will be fitted
        self._roles = roles
        self._logs = logs
        self._progress = progress
        self._found: dict[Shape, _Candidate] = {}

    def candidates(self, shape: Shape, counts: list[int], choose_renewals: bool) -> list[_Candidate]:
        self._rounds = len(counts) + choose_renewals * len(self._roles.options)
        return self._by_stages(self._with_best_renewals(shape) if choose_renewals else shape, counts)

    def _with_best_renewals(self, shape: Shape) -> Shape:
        """Backward elimination. A job that accounts for every return from failure renews, however seldom it is done."""
        for option in shape.renewals:
            without = replace(shape, renewals=tuple(each for each in shape.renewals if each != option))
            rivals = map(self._fitted, (without, shape))
            winner = min(rivals, key=lambda each: (each.start.lives.recoveries > 0, each.bic))
            shape = replace(shape, renewals=winner.start.shape.renewals)
        return shape

    def _by_stages(self, shape: Shape, counts: list[int]) -> list[_Candidate]:
        """A fit for each number of stages, until two in a row have done no better."""
        tried: list[_Candidate] = []
        for count in counts:
            candidate = self._fitted(replace(shape, stages=count))
            if candidate not in tried:
                tried.append(candidate)
            if min(tried, key=lambda each: each.bic) not in tried[-2:]:
                break
        return tried

    def changes_families(self, candidate: _Candidate) -> bool:
        """Choose the numeric columns' families, within stages that are drawn from this fit's posterior."""
        lives = candidate.start.lives
        if not (np.nanmin(lives.numbers, axis=0) >= 0).any():  # only a Gaussian reads below 0
            return False
        network = candidate.fit.compile()
        logs = self._logs_for(network)[: lives.units[:_ROWS_FOR_FAMILIES][-1] + 1]
        chances = np.vstack([each.marginal(self._roles.stage) for each in Filter(network).run_many(logs, smooth=True)])
        draws = np.random.default_rng(0).random((len(chances), 1))
        return choose_families(lives, (chances.cumsum(axis=1)[:, :-1] < draws).sum(axis=1))

    def finished(self, candidate: _Candidate) -> _Candidate:
        """The rough fits serve to choose. The chosen one is taken on to a tested peak, unless it is large."""
        if len(candidate.fit.records()) > _MOST_POLISHED:
            return candidate
        fit = learn(candidate.network, self._logs_for(candidate.network), restarts=0, iterations=_ITERATIONS)
        return replace(candidate, fit=fit)

    def _fitted(self, shape: Shape) -> _Candidate:
        lives = Lives(self._roles, self._logs, shape.renewals)
        # A unit moves on at most one stage a step. Stages past the longest life would keep their starting numbers.
        shape = replace(shape, stages=min(shape.stages, max(int(lives.lengths.max()), 1)))
        if shape not in self._found:
            start = Start(lives, shape)
            networks = start.networks()
            penalty = start.free_numbers() * math.log(len(lives))
            rivals = []
            for place, network in enumerate(networks):
                tell = partial(self._tell, len(self._found) + place / len(networks), 1 / len(networks))
                fit = rough_fit(network, self._logs_for(network), _ITERATIONS, _GAIN_A_ROW * len(lives), tell)
                rivals.append(_Candidate(start, network, fit, penalty - 2 * fit.log_likelihood))
            self._found[shape] = min(rivals, key=lambda each: each.bic)
        return self._found[shape]

    def _logs_for(self, network: Compilable) -> list[Log]:
        return [replace(log, model=network.compile()) for log in self._logs]

    def _tell(self, done: float, width: float, share: float) -> None:
        self._progress(min((done + width * share) / self._rounds, 1))


def _warnings(best: _Candidate, counts: list[int]) -> list[str]:
    start = best.start
    roles = start.roles
    found = []
    if counts and start.shape.stages == 1:
        found.append("The log shows no stages of wear: one stage explains it as well as several.")
    elif counts and start.shape.stages == counts[-1]:
        found.append(f"No more than {counts[-1]} stages were tried. If wear is gradual, ask for more.")
    if recoveries := start.lives.recoveries:
        found.append(
            f"After {counted(recoveries, 'failure')} the unit works again with no renewal in the log, so in the "
            f"model a {FAILED} unit can return to s1 by itself."
        )
    if roles.only_failures_are_marked:
        found.append(f"A blank {roles.failure} was taken as no failure, and the model says so to other commands.")
    if best.fit.iterations == _ITERATIONS:
        found.append(f"The fit had not settled after {_ITERATIONS} iterations.")
    if thin := len(best.fit.thin):
        found.append(f"The log says little about {counted(thin, 'rule')}; a saved YAML file marks them.")
    return found
