"""A table with a title and notes. This module loads pandas, so only ``results.report`` imports it."""

import html
import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from gpcore.types import Array

MAX_ROWS = 60
ERROR_ENDINGS = ("_se", "_sd")
MAX_DECIMALS = 7
"""A number that needs more is written with an exponent."""
ROUNDING = 1e-14
"""An error below this share of its number is only rounding."""


class Report(pd.DataFrame):
    """A DataFrame that is shown under its ``title`` and above its ``notes``. It holds unrounded numbers."""

    _metadata = ["title", "notes", "errors", "probabilities"]  # noqa: RUF012

    title: str
    notes: list[str]
    errors: Mapping[Hashable, Hashable | Array]
    """For a column, its errors or the name of their column. By default that is ``NAME_se`` or ``NAME_sd``."""
    probabilities: Sequence[Hashable]
    """The columns that are shown with three decimals."""

    def as_text(self) -> pd.DataFrame:
        """Return the table as it is shown, for ``to_latex`` or ``to_csv``.

        A number is rounded to the second digit of its error, or else to four digits. Columns that are
        blank, and errors that are all zero, are left out.
        """
        texts = pd.DataFrame({name: self._texts(name) for name in self.columns}, self.index)
        idle = [
            name for name in self.columns if str(name).endswith(ERROR_ENDINGS) and (self[name] == 0).all()
        ]
        return texts.drop(columns=idle).loc[:, lambda table: (table != "").any()]

    def _texts(self, name: Hashable) -> list[str]:
        if self[name].dtype.kind != "f":
            return ["" if value is None else str(value) for value in self[name]]
        if name in self.probabilities:
            return [probability_text(value) for value in self[name]]
        return list(map(number_text, self[name], self._errors_of(name), strict=True))

    def _errors_of(self, name: Hashable) -> Array:
        if isinstance(given := self.errors.get(name), np.ndarray):
            return given
        own = [name] if str(name).endswith(ERROR_ENDINGS) else []
        for column in (given, *own, *(f"{name}{ending}" for ending in ERROR_ENDINGS)):
            if column in self.columns and self[column].dtype.kind == "f":
                return self[column].to_numpy()
        return np.zeros(len(self))

    def _has_index(self) -> bool:
        return not isinstance(self.index, pd.RangeIndex)

    def __repr__(self) -> str:
        texts = self.as_text()
        table = [] if texts.empty else [texts.to_string(max_rows=MAX_ROWS, index=self._has_index())]
        return "\n".join([self.title, *table, *self.notes])

    def _repr_html_(self) -> str:
        table = self.as_text().to_html(max_rows=MAX_ROWS, border=0, index=self._has_index())
        notes = "".join(f"<li>{html.escape(note)}</li>" for note in self.notes)
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'  # Or a pair of dollar signs would be typeset.
            f"<p><strong>{html.escape(self.title)}</strong></p>{table}<ul>{notes}</ul></div>"
        )


def number_text(value: float, error: float = 0.0) -> str:
    """Return a number with the digits that its error warrants. NaN is blank."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    if not ROUNDING * abs(value) < error < math.inf:
        return f"{value:.2f}" if 10 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"
    decimals = 1 - math.floor(math.log10(error))
    rounded = round(value, decimals) + 0.0  # Adding 0 turns -0 into 0.
    if abs(decimals) <= MAX_DECIMALS:
        return f"{rounded:.{max(decimals, 0)}f}"
    return (
        f"{rounded:.{min(max(decimals + math.floor(math.log10(abs(rounded))), 0), 15)}e}" if rounded else "0"
    )


def probability_text(value: float) -> str:
    """Return a probability with three decimals, which never claim certainty."""
    if math.isnan(value):
        return ""
    if value < 0.001:
        return "<0.001"
    return ">0.999" if value > 0.999 else f"{value:.3f}"
