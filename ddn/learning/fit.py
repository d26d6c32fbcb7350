"""What learning returns: the fitted network, how well it fits, and where the data is thin."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ddn.arrays import Floats
from ddn.checks import check_whole_number
from ddn.errors import ModelError, TooLargeError
from ddn.files import PathLike, bundled_networks, replacing
from ddn.formats import yaml_text
from ddn.formats.loading import save
from ddn.formats.model_file import YAML_SUFFIXES, yaml_of
from ddn.formats.outputs import check_apart, model_output
from ddn.formats.yaml_edit import edited
from ddn.inference.engine import Progress, silent
from ddn.learning.em import Ascent
from ddn.learning.gibbs import gibbs_sweeps
from ddn.learning.posterior import MOST_DRAWS, Posterior
from ddn.learning.problem import Problem
from ddn.model.factored import Model
from ddn.network.blueprint import Blueprint
from ddn.parallel import spread
from ddn.records import Records
from ddn.wording import counted, significant

if TYPE_CHECKING:
    from ddn.network.network import DynamicDecisionNetwork

MOST_CHAINS, MOST_KEPT_NUMBERS = 256, 200_000_000  # the numbers take 1.6 GB


@dataclass(frozen=True)
class HeldOut:
    """The log-likelihood of logs that the fit had not seen."""

    units: int
    rows: int
    start_log_likelihood: float
    log_likelihood: float


@dataclass(frozen=True, eq=False)
class Fit(Records):
    _problem: Problem
    _ascent: Ascent
    climbs: Sequence[float]  # where the history ended from the model's own numbers, and then from each restart
    held_out: HeldOut | None

    @cached_property
    def network(self) -> "DynamicDecisionNetwork":
        return self._problem.network(self._ascent.numbers)

    @property
    def log_likelihood(self) -> float:
        return self._ascent.statistics.log_likelihood

    @cached_property
    def start_log_likelihood(self) -> float:
        return float(self._problem.log_likelihoods(self._problem.start, self._problem.chains).sum())

    @property
    def history(self) -> list[float]:
        """What never falls: the log-likelihood plus the log prior, at first and after each iteration."""
        return self._ascent.history

    @property
    def converged(self) -> bool:
        """Whether the numbers passed the test of being at a peak."""
        return self._ascent.converged

    @property
    def iterations(self) -> int:
        return len(self.history) - 1

    @property
    def thin(self) -> dict[str, str]:
        """The rules and rows that the logs say little about, each with the reason."""
        return {each.name: why for each, _, why in self._problem.case_counts(self._ascent.statistics) if why}

    def compile(self) -> Model:
        """As `network.compile()`, which waits for pgmpy's import."""
        return self._problem.blueprint(self._ascent.numbers).compile()

    def records(self) -> list[dict[str, Any]]:
        """A row for each learned number. `cases` is how often the logs are expected to have used its rule or row."""
        start, fitted = self._problem.start.tolist(), self._ascent.numbers.tolist()
        return [
            each.labels(part) | {"start": start[slot], "fitted": fitted[slot], "cases": cases, "thin": bool(why)}
            for each, cases, why in self._problem.case_counts(self._ascent.statistics)
            for part, slot in zip(each.parts, each.slots.tolist(), strict=True)
        ]

    def summary(self) -> list[str]:
        logs, held = self._problem.logs, self.held_out
        lines = [
            f"Fitted to {counted(sum(map(len, logs)), 'row')} of {counted(len(logs), 'unit')}: the log-likelihood "
            f"went from {significant(self.start_log_likelihood, 6)} to {significant(self.log_likelihood, 6)}.",
            self._ascent.verdict.value.format(counted(self.iterations, "iteration")),
        ]
        if held:
            before, after = (significant(each / held.rows) for each in (held.start_log_likelihood, held.log_likelihood))
            lines.insert(1, f"On {counted(held.units, 'unit')} held out, it went from {before} to {after} a row.")
        if self._problem.model.hidden:
            tried = f"the best of {len(self.climbs)} climbs" if self.climbs[1:] else "the peak nearest to the start"
            lines.append(f"This is {tried}; with hidden states, a higher one may exist.")
        return lines

    def sample(
        self,
        draws: int = 500,
        *,
        chains: int = 4,
        warmup: int = 200,
        seed: int = 0,
        workers: int = 1,
        scheduler: str | None = None,
        progress: Progress = silent,
    ) -> Posterior:
        """Draw the numbers from their posterior by Gibbs sampling: `draws` in each chain, after `warmup` more."""
        check_whole_number("draws", draws, 4, MOST_DRAWS)
        check_whole_number("chains", chains, 1, MOST_CHAINS)
        check_whole_number("warmup", warmup, 0, MOST_DRAWS)
        check_whole_number("seed", seed, 0, 2**63)
        problem, fitted = self._problem, self._ascent.numbers
        if chains * draws * len(fitted) > MOST_KEPT_NUMBERS:
            raise TooLargeError(f"the draws would hold more than {MOST_KEPT_NUMBERS:,} numbers; ask for fewer")
        tell = progress if workers == 1 and scheduler is None else silent

        def run_chain(number: int) -> Floats:
            kept = np.empty((draws, len(fitted)))
            sweeps = gibbs_sweeps(problem, fitted, np.random.default_rng([number, seed]))
            for sweep, numbers in enumerate(islice(sweeps, warmup + draws)):
                kept[max(sweep - warmup, 0)] = numbers
                tell((number + sweep / (warmup + draws)) / chains)
            return kept

        found = []
        for chain in spread(run_chain, range(chains), workers=workers, scheduler=scheduler):
            found.append(chain)
            progress(len(found) / chains)
        return Posterior(problem, fitted, np.array(found))

    def save(self, path: PathLike, like: PathLike | None = None) -> None:
        """Write the fitted model. In YAML, numbers have six digits and thin rows have a comment, and the file keeps
        the layout and comments of the model file `like`, if that writes every number out."""
        original = None if like is None else Path(like) if Path(like).is_file() else bundled_networks().get(str(like))
        check_apart(path, [original] if original else [], "it is the model that learning started from")
        model_output(self._problem.model).check(path)
        if Path(path).suffix.lower() not in YAML_SUFFIXES:
            save(self._problem.blueprint(self._ascent.numbers), path)
            return
        document = self._rounded_document()
        notes = {each.place: why for each, _, why in self._problem.case_counts(self._ascent.statistics) if why}
        text = None
        if original and original.suffix.lower() in YAML_SUFFIXES:
            text = edited(yaml_text.read(original), document, notes)
        text = text or edited(yaml_of(document), document, notes) or yaml_of(document)
        with replacing(path) as scratch:
            scratch.write_bytes(text.encode())

    def _rounded_document(self) -> dict[str, Any]:
        digits = 6
        for each in self.compile().densities.values():
            sizes = abs(each.means) / each.deviations  # a mean far from 0 needs more digits, to keep 1/100 of an sd
            digits = max(digits, 2 + len(str(int(sizes.max()))))
        rounded = self._problem.written(self._ascent.numbers, digits)
        try:
            Blueprint.from_document(rounded).compile()
        except ModelError:  # rounding can push a sum past one, or make a covariance singular
            return self._problem.written(self._ascent.numbers)
        return rounded

    def __repr__(self) -> str:
        return f"<Fit: {' '.join(self.summary())}>"
