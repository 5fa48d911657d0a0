"""What cross-validation and leave-one-out have in common: a score for rows that were held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.study import plots
from gpcore.study.comparison import CRITERIA
from gpcore.study.diagnostics import diagnostics
from gpcore.study.groups import of_group
from gpcore.study.results import Result, Results, report
from gpcore.types import Array


@dataclass(eq=False, repr=False, kw_only=True)
class HeldOut(Result):
    """One group's held-out log-likelihood. If it failed, its numbers are NaN and ``error`` says why."""

    criterion: ClassVar[str]
    """The name of the total in tables, which is also that of an attribute."""

    terms: Array
    """The held-out log-likelihood of each row, or of each fold if the model gives only sums."""
    term_of_row: Array
    """For each row of the data, the index of the term that scores it."""
    total_sd: float = 0.0
    """The Monte Carlo error of the total."""

    @property
    def total(self) -> float:
        """The sum of the terms."""
        return math.nan if self.error else float(self.terms.sum())

    @property
    def n_obs(self) -> int | None:
        """The number of rows that were scored, if the terms tell. A row that the model skips scores 0."""
        return int(np.count_nonzero(self.terms)) if len(self.terms) == len(self.term_of_row) else None

    @property
    def se(self) -> float:
        """The standard error of the total, from the scatter of the terms."""
        if len(self.terms) < 2 or not math.isfinite(self.total):
            return math.nan
        return math.sqrt(len(self.terms) * (self.terms - self.terms[0]).var(ddof=1))  # Equal terms give 0.

    def summary(self) -> pd.DataFrame:
        """Return ``to_frame()``, with notes on how far to trust it."""
        return report(self.to_frame(), _title(self) + of_group(self.label), diagnostics([self]))

    def _row(self) -> list[tuple[Any, Any]]:
        row = [(self.criterion, self.total), (f"{self.criterion}_se", self.se)]
        return [*row, (f"{self.criterion}_sd", self.total_sd), ("n_rows", len(self.term_of_row))]

    @staticmethod
    def paired(results: Sequence[HeldOut]) -> Array | None:
        """Return several models' scores of the same parts of the data, (parts, models), if they have any."""
        coarsest = min(results, key=lambda result: len(result.terms))
        columns = []
        for result in results:
            theirs, ours = result.fingerprint.columns, coarsest.fingerprint.columns
            if any(theirs[name] != ours[name] for name in theirs.keys() & ours.keys()):
                return None  # The rows are in another order.
            if np.array_equal(result.term_of_row, coarsest.term_of_row):
                columns.append(result.terms)
            elif len(result.terms) == len(coarsest.term_of_row):
                columns.append(np.bincount(coarsest.term_of_row, result.terms))
            else:
                return None
        return np.column_stack(columns)


@dataclass(eq=False, repr=False)
class HeldOutByGroup[HeldOutT: HeldOut](Results[HeldOutT]):
    """Each group's held-out log-likelihood, by label."""

    @property
    def total(self) -> float:
        """The sum over the groups. It is NaN if one of them failed."""
        return sum(result.total for result in self.values())

    def summary(self) -> pd.DataFrame:
        """Return ``to_frame()``, with the total and notes on how far to trust it."""
        notes = [] if math.isnan(self.total) else [f"The sum over {len(self)} groups is {self.total:.2f}."]
        notes += diagnostics(self.values())
        return report(self.to_frame(), f"{_title(next(iter(self.values())))}, by group", notes)

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw each group's score for an average row, with its 95% interval.

        Parameters
        ----------
        ax : Axes, optional
            The default is a new figure's.

        Returns
        -------
        Figure
        """
        intervals = [
            (one.total + plots.Z95 * one.se * np.array([0, -1, 1])) / max(len(one.term_of_row), 1)
            for one in self.values()
        ]
        name = f"{_title(next(iter(self.values())))} per row"
        return plots.by_group(ax, list(self), {name: np.array(intervals)})


def _title(result: HeldOut) -> str:
    return CRITERIA[result.criterion][0].capitalize()
