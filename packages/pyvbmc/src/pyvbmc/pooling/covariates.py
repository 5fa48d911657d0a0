"""From a table of the subjects' covariates to the columns of a design matrix."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
lazy import pandas as pd

from gpcore.records import record
from gpcore.study import tables
from gpcore.study.groups import Label, group_rows, label_text, listing, plain_label
from gpcore.types import Array


@record("pyvbmc.pooling.Covariate")
@dataclass(frozen=True, eq=False)
class Covariate:
    """A number, which has one term in the design, or a category, with one for each level but the first."""

    name: str
    numeric: bool
    levels: tuple[Label, ...]
    """A category's levels, or the values of a number that takes only two."""
    centre: Array
    """The mean of each term over the subjects."""
    unit: float
    """The change for which the default prior of an effect is standard normal: one level, or one SD."""

    @property
    def terms(self) -> list[str]:
        """The names of its terms, such as ``age`` or ``group=patient``."""
        return [self.name] if self.numeric else self.level_names[1:]

    @property
    def level_names(self) -> list[str]:
        """The names of all its levels."""
        return [f"{self.name}={label_text(level)}" for level in self.levels]

    def encode(self, values: Sequence[object]) -> Array:
        """Return the centred terms, with a row for each value."""
        if self.numeric:
            return np.array(values, dtype=float)[:, None] - self.centre
        labels = [plain_label(value) for value in values]
        if unknown := [label for label in dict.fromkeys(labels) if label not in self.levels]:
            raise ValueError(f"{self.name!r} has the levels {listing(self.levels)}, got {listing(unknown)}.")
        return np.eye(len(self.levels))[[self.levels.index(label) for label in labels], 1:] - self.centre


def read_covariates(
    table: tables.Table, by: tuple[Hashable, ...], labels: Sequence[Label], everyone: Collection[Label]
) -> tuple[list[Covariate], Array]:
    """Return the covariates, and the design: a row for each subject, of 1 and then their terms.

    ``everyone`` also has the subjects whose runs failed, and which are not among ``labels``.
    """
    if table is None:
        return [], np.ones((len(labels), 1))
    rows = _rows_of(_by_subject(as_frame(table), by, everyone), labels)
    if rows.columns.empty:
        raise ValueError(
            "covariates has only the subjects' labels. To use a column of by as a covariate too, copy it "
            "under another name."
        )
    columns = [_tidy(str(name), column) for name, column in rows.items()]
    covariates = [_describe(column) for column in columns]
    design = np.ones((len(labels), 1))
    for covariate, column in zip(covariates, columns, strict=True):
        design = np.hstack([design, covariate.encode(column.tolist())])
        if np.linalg.matrix_rank(design / np.abs(design).max(axis=0)) < design.shape[1]:
            raise ValueError(
                f"The covariate {covariate.name!r} follows from those before it, so their effects cannot be "
                "told apart. Drop one."
            )
    return covariates, design


def design_for(covariates: Sequence[Covariate], table: tables.Table) -> Array:
    """Return the design of new subjects, who are the rows of ``table``."""
    rows = as_frame(table).rename(columns=str)
    if absent := [one.name for one in covariates if one.name not in rows]:
        raise ValueError(f"covariates lacks the columns {listing(absent)}.")
    terms = [one.encode(_filled(one.name, rows[one.name]).tolist()) for one in covariates]
    return np.hstack([np.ones((len(rows), 1)), *terms])


def as_frame(table: tables.Table) -> pd.DataFrame:
    """Return any table, or a named pandas Series, as a DataFrame."""
    if isinstance(table, pd.Series) and table.name is not None:
        return table.to_frame()
    if not tables.is_table(table):
        raise TypeError(
            "covariates must be a table with a row for each subject, such as subjects[['patient', 'age']], "
            f"got {table!r:.200}."
        )
    frame = tables.to_pandas(table)
    if frame.columns.has_duplicates:
        raise ValueError(f"covariates has repeated columns: {listing(list(frame.columns))}.")
    return frame


def _by_subject(frame: pd.DataFrame, by: tuple[Hashable, ...], labels: Collection[Label]) -> pd.DataFrame:
    """Return the table indexed by subject. The labels are in the columns of ``by``, or else in the index."""
    if by and all(name in frame.columns for name in by):
        return frame.set_index(list(by))
    if len(by) > 1 and set(frame.index.names) == set(by):
        return frame.reorder_levels(list(by))
    # An unnamed index of integers may only number the rows, which would shift the subjects in silence.
    if frame.index.name is None and frame.index.dtype.kind == "i" and set(frame.index) != set(labels):
        unmatched = [label for label in labels if label not in frame.index]
        raise ValueError(
            "covariates does not say which row is which subject"
            + (f", and has no row for {listing(unmatched)}" if unmatched else "")
            + ". Give it the subjects' labels as a named index, or keep the column that by named."
        )
    return frame


def _rows_of(frame: pd.DataFrame, labels: Sequence[Label]) -> pd.DataFrame:
    found = [plain_label(label) for label in frame.index]
    counts = Counter(found)
    if absent := [label for label in labels if not counts[label]]:
        raise ValueError(f"covariates has no row for {listing(absent)}. Its labels are {listing(found)}.")
    if repeated := [label for label in labels if counts[label] > 1]:
        raise ValueError(f"covariates has more than one row for {listing(repeated)}. Keep one for each.")
    positions = {label: position for position, label in enumerate(found)}
    return frame.iloc[[positions[label] for label in labels]]


def _filled(name: str, column: pd.Series) -> pd.Series:
    gaps = column.isna() | column.astype(str).str.strip().str.lower().isin(["", "inf", "-inf"])
    if gaps.any():
        raise ValueError(
            f"The covariate {name!r} has no value for {listing(column.index[gaps].tolist())}. "
            "Fill it in, or leave those subjects out."
        )
    return column


def _tidy(name: str, column: pd.Series) -> pd.Series:
    """Return a column as floats or as a category. Numbers that were saved as text count as numbers."""
    column = _filled(name, column).rename(name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if column.dtype.kind in "mM":
        raise ValueError(f"The covariate {name!r} holds dates or durations. Make it a number, such as days.")
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    if numbers.notna().all():
        return numbers
    if numbers.notna().any():
        raise ValueError(
            f"The covariate {name!r} mixes numbers with text: {column[numbers.isna()].head().to_dict()}. "
            f"Correct the text, or if all are levels, say so with astype('category')."
        )
    return column


def _describe(column: pd.Series) -> Covariate:
    name, n_distinct = column.name, column.nunique()
    if n_distinct == 1:
        raise ValueError(f"The covariate {name!r} is the same for all subjects. Drop it.")
    if column.dtype == float:
        levels = tuple(map(plain_label, np.unique(column))) if n_distinct == 2 else ()
        unit = column.max() - column.min() if levels else column.std(ddof=0)
        return Covariate(name, True, levels, np.array([column.mean()]), float(unit))
    if n_distinct > len(column) / 2 + 1:
        raise ValueError(
            f"The covariate {name!r} is a category with {n_distinct} levels, such as {column.iloc[0]!r}, "
            f"among {len(column)} subjects. If it is a number, convert it; if it is a label, drop it."
        )
    rows = group_rows(column.to_frame().reset_index(drop=True), (name,))
    shares = np.array([len(positions) for positions in rows.values()]) / len(column)
    return Covariate(name, False, tuple(rows), shares[1:], 1.0)
