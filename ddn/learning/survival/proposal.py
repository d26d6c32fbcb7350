"""A model of one life, from a life table: the best of three families, with the attributes that bear on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ddn.arguments import names_wrong_arguments
from ddn.arrays import Floats
from ddn.errors import DDNError, listed, unknown
from ddn.files import PathLike
from ddn.formats.logs.sources import Source, read_sheet
from ddn.formats.model_file import write_model_file
from ddn.formats.outputs import PROPOSED
from ddn.learning.proposing.saving import save_with_costs
from ddn.learning.survival import document
from ddn.learning.survival.attributes import Covariate, choose_covariates, design_of
from ddn.learning.survival.clock import Step, default_step, time_unit_of
from ddn.learning.survival.document import DECISION, FAILED, REPLACE, STAGE, Estimate
from ddn.learning.survival.likelihood import FAMILIES, Family, LifeFit, fit_life
from ddn.learning.survival.product_limit import ProductLimit, expected_curve, product_limit
from ddn.learning.survival.table import LifeTable, TableReader, in_words
from ddn.network.blueprint import Blueprint
from ddn.network.plain import several
from ddn.records import Records
from ddn.wording import counted, percent, significant

if TYPE_CHECKING:
    from ddn.network.network import DynamicDecisionNetwork

_FEW_FAILURES = 10  # with fewer, standard errors that assume a large sample are too small
_CLEAR_GAIN = 2  # in log-likelihood; a family that is nearer to the best may well be the true one
_OUTLIVING_THE_CLOCK = 1e-3  # the share of the longest-lived kind of unit. Past its end, the hazard stays as it was.
_MISFIT_SCORES = 3.5  # standard errors, which the gap to a true curve exceeds somewhere in about 1 table of 50
_MISFIT_GAP = 0.03  # in survival; a long table shows smaller ones, which change no answer


@dataclass(frozen=True, eq=False)
class LifeProposal(Records):
    _source: Source
    _table: LifeTable
    _fits: list[LifeFit]  # the best first
    _covariates: list[Covariate]
    _step: Step
    _last_age: int
    lifetime: str
    left_out: Mapping[str, str]
    _notes: list[str]

    _drawn_by = "draw_survival"

    @property
    def distribution(self) -> str:
        return self._fits[0].family.key

    @property
    def parameters(self) -> dict[str, Estimate]:
        """Each one's `value` and `standard_error`. Times are in the table's unit."""
        return document.estimates_of(self._fits[0], self._covariates)

    @property
    def step(self) -> float:
        """The model's step, in the table's unit."""
        return self._step.size

    @cached_property
    def network(self) -> "DynamicDecisionNetwork":
        from ddn.network.network import DynamicDecisionNetwork  # pgmpy takes longer to import than the fit does

        return DynamicDecisionNetwork.from_document(self._document())

    @cached_property
    def observed(self) -> ProductLimit:
        """The Kaplan-Meier or Turnbull estimate, as its `ages` and `survival`."""
        return product_limit(self._table)

    @cached_property
    def fitted(self) -> tuple[Floats, Floats]:
        """Ages, and the survival that the model expects that estimate to show."""
        design = design_of(self._table, self._covariates)[0]
        return expected_curve(self._fits[0], self._table, design, self.observed.ages[0])

    def records(self) -> list[dict[str, Any]]:
        """A row for each family, the best first, with its parameters and their standard errors."""
        rows = []
        for fit in self._fits:
            row = {"distribution": fit.family.key, "log_likelihood": fit.log_likelihood}
            for name, each in document.estimates_of(fit, self._covariates).items():
                row |= {name: each.value, f"{name}_error": each.standard_error}
            rows.append(row)
        return rows

    def survival(self, most: int = 6) -> list[dict[str, Any]]:
        """The `observed` and `fitted` survival at some ages, with any 95% interval as `low` and `high`."""
        curve = self.observed
        last = np.flatnonzero(curve.is_firm)[-1]
        levels = np.linspace(1, curve.survival[last], most + 1)[1:]
        places = np.unique((-curve.survival).searchsorted(-levels).clip(max=last))
        columns = {"age": curve.ages, "fitted": np.interp(curve.ages, *self.fitted), "observed": curve.survival}
        columns |= zip(("low", "high"), curve.interval() or (), strict=False)
        return [{name: float(column[place]) for name, column in columns.items()} for place in places]

    def summary(self) -> list[str]:
        lines = [f"Proposed a {self._fits[0].family.name} life, from {in_words(self._table)}."]
        kinds = {"Attributes": document.attribute_names(self._covariates)}
        for name, why in self.left_out.items():
            kinds.setdefault(f"Left out ({why})", []).append(name)
        lines += [f"{kind}: {', '.join(names)}." for kind, names in kinds.items() if names]
        return [*lines, self._description()]

    @property
    def warnings(self) -> list[str]:
        found = [*self._notes]
        best, *others = self._fits
        if (failures := self._table.units(self._table.has_failed)) < _FEW_FAILURES:
            found.append(f"With only {counted(failures, 'failure')}, the standard errors are rough.")
        if rivals := [each.family.name for each in others if each.log_likelihood > best.log_likelihood - _CLEAR_GAIN]:
            found.append(f"A {' or '.join(rivals)} life fits about as well, and may differ at ages with few failures.")
        if (left := self.fitted[1][-1]) > 0.5:
            found.append(
                f"{percent(left, 0)} of units outlive the table's oldest age, so most of the life is extrapolated."
            )
        for each, name in zip(self._covariates, document.attribute_names(self._covariates), strict=True):
            found += _doubts_about(each, name)
        return found + self._misfit()

    def _misfit(self) -> list[str]:
        curve = self.observed
        if (interval := curve.interval(_MISFIT_SCORES)) is None:
            return []
        # Ages may be rounded, so the fit need only meet each of the estimate's steps somewhere.
        fitted = np.interp(curve.ages[1:], *self.fitted)
        gaps = np.maximum(interval[0][1:] - fitted, fitted - interval[1][:-1]) * curve.is_firm[1:]
        if gaps.max(initial=0) < _MISFIT_GAP:
            return []
        worst = gaps.argmax()
        return [
            f"The fit is poor: {percent(fitted[worst], 0)} survive an age of {significant(curve.ages[worst + 1])} in "
            f"the model, and {percent(curve.survival[worst + 1], 0)} in the table. "
            "The table may mix kinds of unit, or of failure."
        ]

    def _description(self) -> str:
        step = self._step
        if step.length:
            return f"Ages are in {step.unit}s, and a step is {step.length}."
        return f"Ages are in the unit of {self.lifetime}, and a step is {step.size:g} of it."

    def _document(self) -> dict[str, Any]:
        life = document.life_document(self._fits[0], self._covariates, self._step, self._last_age)
        return {"name": PROPOSED, "description": self._description(), **life}

    def save(self, path: PathLike) -> None:
        """Write the model. A YAML file ends with costs to fill in, as a comment."""
        network = Blueprint.from_document(self._document())
        costs = {
            "jobs": [{"if": {DECISION: REPLACE}, "then": -10}],
            "breakdown": [{"if": {STAGE: FAILED}, "then": -100}],
        }
        save_with_costs(path, lambda place: write_model_file(network, place), [self._source], costs)

    def __repr__(self) -> str:
        return f"<LifeProposal: {' '.join([*self.summary(), *self.warnings])}>"


def _doubts_about(covariate: Covariate, name: str) -> list[str]:
    found = []
    if blanks := int(np.isnan(covariate.cells[:, 0]).sum()):
        found.append(f"{covariate.heading} is blank in {counted(blanks, 'row')}, which count as average.")
    if covariate.unfailed:
        found.append(f"No unit failed with {name} {listed(covariate.unfailed)}, so that factor rests on a prior.")
    if name != covariate.heading.replace(" ", "_"):
        found.append(f"The model calls the column {covariate.heading} {name}; head it so in a log or a register.")
    return found


@names_wrong_arguments
def propose_life(
    table: Source,
    lifetime: str,
    *,
    failure: str | None = None,
    ends_in_failure: bool = False,
    entry: str | None = None,
    failed_by: str | None = None,
    count: str | None = None,
    columns: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    distribution: str | None = None,
    time_unit: str | None = None,
    step_length: str | float | None = None,
    sheet: str | None = None,
) -> LifeProposal:
    """Fit a Weibull, log-normal or gamma life to a file or data frame with a row for each unit.

    `lifetime` is the column of ages at failure, or when last seen working. `failure` is what shows one, as in
    "event=1". `entry` is the column of ages at which units came under watch, `failed_by` that of the ages at which they
    were found failed, and `count` that of how many units a row stands for. `columns` are the attributes, by default
    those that bear on the life, except any to `ignore`. The `distribution` is by default the likeliest.
    """
    if failure is not None and "=" not in failure:
        raise DDNError(f"give the failure as COLUMN=VALUE, such as event=1, not {failure!r}")
    if ends_in_failure and (failure or failed_by):
        raise DDNError("either a column shows the failures or every life ends in one; say only one of the two")
    if distribution is not None and distribution.lower() not in FAMILIES:
        raise DDNError(unknown("distribution", distribution, FAMILIES))
    named = [lifetime, failure and failure.partition("=")[0], entry, failed_by, count]
    reader = TableReader(read_sheet(table, list(filter(None, named)), sheet))
    lives = reader.lives(lifetime, failure, entry, failed_by, count)
    unit = _time_unit(list(filter(None, [lifetime, entry, failed_by])), time_unit)
    asked = [reader.take(name) for name in several(columns or ())]
    ignored = {reader.take(name): "ignored" for name in several(ignore or ())}
    if not (failure or failed_by):
        reader.ask_about_censoring(ends_in_failure)
    reader.ask_about_ages(lives, lifetime)
    families = [FAMILIES[distribution.lower()]] if distribution else list(FAMILIES.values())
    fits = _fits(families, lives, [])
    # Gamma's tails are slow to work out, and it lies between the other two.
    tester = next((each for each in fits if each.family.key != "gamma"), fits[0])
    covariates, left_out = choose_covariates(reader, lives, tester, asked)
    if covariates:
        fits = _fits(families, lives, covariates, fits)
    median, oldest = _reach(fits[0], design_of(lives, covariates)[0], lives)
    step = default_step(unit, median, oldest) if step_length is None else Step.stated(step_length, unit)
    last_age = step.last_age(oldest)
    return LifeProposal(table, lives, fits, covariates, step, last_age, lifetime, left_out | ignored, reader.warnings)


def _time_unit(headings: list[str], stated: str | None) -> str | None:
    if len(units := set(filter(None, map(time_unit_of, headings)))) > 1:
        raise DDNError(f"the columns {listed(headings)} are in different units of time; put them in one")
    return time_unit_of(" ".join(units), stated)


def _fits(
    families: list[Family], lives: LifeTable, covariates: list[Covariate], starts: Sequence[LifeFit] = ()
) -> list[LifeFit]:
    """The likeliest first. All have as many parameters, so AIC and BIC agree with that."""
    if (failures := lives.units(lives.has_failed)) < 2:
        raise DDNError(f"too little data: {counted(failures, 'failure')}, and a life needs at least 2")
    design = design_of(lives, covariates)
    start_of = {each.family: each for each in starts}
    fits = [fit for family in families if (fit := fit_life(family, lives, *design, start_of.get(family)))]
    if not fits:
        raise DDNError(
            "the table does not settle the spread of the lives; it needs failures at different ages, "
            "and units that were watched for a good part of their lives"
        )
    return sorted(fits, key=lambda each: -each.log_likelihood)


def _reach(fit: LifeFit, design: Floats, lives: LifeTable) -> tuple[float, float]:
    """The median life of an average unit, and the age to which the clock must count."""
    ages = lives.exits.max() * np.geomspace(1e-9, 1e9, 4001)  # 1% apart
    longest_lived = design[np.argmax(design @ fit.point[2:])]
    usual, longest = np.exp(fit.log_survival(ages, np.array([0 * longest_lived, longest_lived])))
    oldest = ages[np.count_nonzero(longest[:-1] > _OUTLIVING_THE_CLOCK)]
    return float(ages[np.count_nonzero(usual[:-1] > 0.5)]), float(max(oldest, lives.exits.max()))
