"""Missing values. Sums skip them and comparisons read them as false, so rows go astray."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
lazy import pandas as pd

from gpcore.study import tables
from gpcore.study.groups import Label, listing
from gpcore.study.tables import Table


class _Group(Protocol):
    @property
    def data(self) -> Table: ...
    @property
    def label(self) -> Label: ...


def has_columns(data: object) -> bool:
    """Return whether the parts of ``data`` have names, as in a table or any dict."""
    return isinstance(data, Mapping) or tables.is_table(data)


def incomplete_columns(data: Table, allowed: bool | str | Iterable[Hashable] | None) -> list[Hashable]:
    """Return the names of the columns that have missing values and are not ``allowed`` to."""
    if allowed is True or not has_columns(data):
        return []
    exempt = [allowed] if isinstance(allowed, str) else list(allowed or [])
    return [name for name in tables.column_names(data) if name not in exempt and missing_rows(data[name])]


def refuse_unnamed(groups: Sequence[_Group]) -> None:
    """Raise if data without columns, such as an array, have missing values."""
    for group in groups:
        if not has_columns(group.data) and (rows := missing_rows(group.data)):
            raise ValueError(
                f"data has missing values in the rows {listing(rows)}. Drop them, or pass allow_missing=True."
            )


def refuse_column(groups: Sequence[_Group], column: Hashable) -> None:
    """Raise the error for an incomplete column that the log-likelihood reads."""
    having = [group for group in groups if column in tables.column_names(group.data)]
    rows = {group.label: missing_rows(group.data[column]) for group in having}
    where = listing([row for own in rows.values() for row in own])
    if labels := [label for label, own in rows.items() if own and label is not None]:
        # Only pandas remembers where in the whole table a group's rows were.
        counted = "" if tables.is_pandas(having[0].data) else "counted within the "
        where += f" ({counted}groups {listing(labels)})"
    raise ValueError(
        f"The log-likelihood reads the column {column!r}, which has missing values in the rows {where}. "
        "Fill them in or drop those rows; if the model deals with them itself, "
        f"pass allow_missing=[{column!r}]."
    )


def missing_rows(values: Table) -> list[Hashable]:
    """Return the rows that hold a null or NaN. In a masked array, the mask deals with them."""
    if has_columns(values):
        return _in_any(values[name] for name in tables.column_names(values))
    if isinstance(values, tuple) and any(map(tables.is_column, values)):  # Such as (X, y).
        return _in_any(values)
    if not tables.is_column(values) or np.ma.isMaskedArray(values):
        return []
    try:
        gaps = pd.isna(values if isinstance(values, pd.Series) else tables.as_array(values))
    except TypeError, ValueError, RuntimeError:  # It has no array, like a tensor that is on a GPU.
        return []
    return tables.row_names(values, np.unique(np.nonzero(np.atleast_1d(gaps))[0]))


def _in_any(columns: Iterable[object]) -> list[Hashable]:
    return list(dict.fromkeys(row for column in columns for row in missing_rows(column)))
