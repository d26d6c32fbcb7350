"""Many sensors as one number, for units that wear in one way but each from its own baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas

from ddn.checks import check_whole_number
from ddn.errors import DDNError
from ddn.formats.logs.sources import Source
from ddn.learning.proposing_columns import Cells, as_sources, roles_in

_LAST_ROWS = 3
_LEAST_ROOM = 0.1  # a unit that begins at the level of failure would otherwise divide by zero


@dataclass(frozen=True)
class WearIndex:
    """A weighted sum of columns that, with `offset`, is 0 in a typical new unit and 1 at failure."""

    weights: Mapping[str, float]
    offset: float
    baseline_rows: int
    unit_column: str | None = None

    @classmethod
    def fit(
        cls,
        logs: "Source | Sequence[Source]",
        columns: Sequence[str] | None = None,
        *,
        baseline_rows: int = 30,
        unit_column: str | None = None,
    ) -> "WearIndex":
        """From logs that all end in failure: the sum that moves furthest in a life, for its spread at failure."""
        check_whole_number("baseline_rows", baseline_rows, 1, 10**6)
        log = Cells(as_sources(logs), unit_column)
        names = roles_in(log, columns).numeric
        if not names:
            raise DDNError("a wear index needs numeric columns that vary")
        table = pandas.DataFrame({name: log.numbers(name) for name in names}).dropna()
        by_unit = table.groupby(log.units[table.index])
        early, late, scales = by_unit.head(baseline_rows), by_unit.tail(_LAST_ROWS), table.std()
        if len(late) <= 2 * len(names) or 2 * len(early) > len(table):
            raise DDNError(
                f"too little data for a wear index: it needs {2 * len(names) // _LAST_ROWS + 1} units, whose complete "
                f"rows average twice the baseline's {baseline_rows}; give more, fewer columns or a shorter baseline"
            )
        change = late.mean() - early.mean()
        spread = (late / scales).cov().to_numpy() + 1e-9 * np.eye(len(names))
        weights = np.linalg.solve(spread, change / scales) / scales
        if not (reach := float(weights @ change)) > 0:
            raise DDNError("the readings are the same at failure as when new, so they make no wear index")
        return cls((weights / reach).to_dict(), -float(weights @ early.mean()) / reach, baseline_rows, unit_column)

    def added_to(self, log: Source) -> pandas.DataFrame:
        """The log with a column `wear`: the share of the way from each unit's own baseline to failure.

        The baseline is the mean of a unit's first `baseline_rows` sums, so those rows use later ones. The wear is
        blank where any of its columns is.
        """
        columns = Cells([log], self.unit_column)
        sums = pandas.Series(self.offset, columns.table.index)
        for name, weight in self.weights.items():
            if (numbers := columns.numbers(columns.heading(name))) is None:
                raise DDNError(f"the wear index needs numbers under {name}")
            sums += weight * numbers
        baselines = sums.groupby(columns.units).transform(lambda own: own.dropna().head(self.baseline_rows).mean())
        return columns.table.assign(wear=(sums - baselines) / (1 - baselines).clip(lower=_LEAST_ROOM))
