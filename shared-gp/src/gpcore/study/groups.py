"""Splitting data into labelled groups."""

import datetime
import io
import numbers
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
lazy import pandas as pd

from gpcore.checks import is_whole
from gpcore.study import tables
from gpcore.study.tables import Table

type Label = Hashable
"""Text, a number or a tuple of those. ``None`` stands for data that are not split."""

_NUMBER = re.compile(r"[+-]?(\d{1,99}([.,]\d{0,99})?|[.,]\d{1,99})(e[+-]?\d{1,3})?")
_LEADING_ZEROS = re.compile(r"(?<![\d.,])0+(?=\d)")
_INVISIBLE_MARKS = re.compile("[\u034f\u115f\u1160\ufe00-\ufe0f]")
"""Joiners, fillers and variation selectors, which Unicode does not class as control or format characters."""


def plain_label(label: object) -> Label:
    """Return a group's label as plain data. Dates and the like become their text."""
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    if isinstance(label, float) and label.is_integer():
        return int(label)
    if isinstance(label, datetime.datetime):
        return str(label).removesuffix(" 00:00:00")
    return label if label is None or isinstance(label, str | int | float) else str(label)


def by_columns(by: object) -> tuple[str | int, ...]:
    """Return the columns that ``by`` names."""
    columns = () if by is None else tuple(by) if isinstance(by, list | tuple) else (by,)
    if not all(isinstance(column, str | numbers.Integral) for column in columns):
        raise TypeError(f"by must be the name of a column, or a list of names, got {by!r:.200}.")
    return columns


def split(data: Any, by: tuple[Hashable, ...], hide: bool) -> dict[Label, Any]:
    """Return each group's rows, in their order, by label. Without ``by``, the one label is ``None``.

    With ``hide``, the groups lack the columns of ``by``.
    """
    _check_data(data)
    if not by:
        return {None: data.copy() if tables.is_pandas(data) else data}
    rows = group_rows(data, by)
    shown = tables.without_columns(data, by) if hide else data
    return {label: tables.take_rows(shown, positions) for label, positions in rows.items()}


def group_rows(table: Table, by: tuple[Hashable, ...]) -> dict[Label, np.ndarray]:
    """Return the positions of each group's rows, by label, in the labels' order.

    A missing label is refused, and so are two labels that may be one.
    """
    _require_table(table)
    keys = [_labels(table, column) for column in by]
    grouped = pd.Series(np.arange(len(keys[0]))).groupby(keys if len(keys) > 1 else keys[0], observed=True)
    return {plain_label(label): positions.to_numpy() for label, positions in grouped}


def _check_data(data: object) -> None:
    if isinstance(data, Iterator) and not isinstance(data, io.IOBase):
        raise TypeError(
            f"data is a {type(data).__name__}, which the first call would use up. Pass list(data)."
        )
    if not tables.is_table(data):
        return
    if not tables.n_rows(data):
        raise ValueError("data has no rows.")
    names = tables.column_names(data)
    if len(set(names)) < len(names):
        repeated = [name for name in dict.fromkeys(names) if names.count(name) > 1]
        raise ValueError(
            f"data has more than one column named {listing(repeated)}. Drop or rename the others."
        )


def _require_table(data: object) -> None:
    if tables.is_table(data):
        return
    if isinstance(data, Mapping):
        lengths = {name: len(values) for name, values in data.items() if tables.is_column(values)}
        raise ValueError(f"To be split, a dict must hold columns of one length. Its lengths are {lengths}.")
    raise TypeError(
        "With by, data must be a pandas or polars DataFrame, an Arrow Table, a structured array or a dict "
        f"of columns, got a {type(data).__name__}. If it is lazy, collect it first."
    )


def _labels(table: Table, column: Hashable) -> pd.Index:
    """Return one column of labels as an Index, which pandas matches to the rows by position."""
    names = tables.column_names(table)
    if column in names:
        labels = tables.as_series(table, column)
    elif tables.is_pandas(table) and column in table.index.names:
        labels = table.index.get_level_values(column).to_series()
    else:
        raise ValueError(f"by={column!r} is not a column of data, which has {listing(names)}.")
    try:
        distinct = list(labels.dropna().unique())
    except TypeError as error:
        raise TypeError(f"The column {column!r} must hold labels such as text or numbers: {error}.") from None
    missing = labels.isna() | labels.isin(list(filter(_is_blank, distinct)))
    if rows := tables.row_names(table, np.flatnonzero(missing)):
        raise ValueError(
            f"The column {column!r} has no group label in the rows {listing(rows)}. "
            "Fill these in, or drop the rows."
        )
    _refuse_lookalikes([plain_label(label) for label in distinct], column)
    return pd.Index(labels, tupleize_cols=False)


def _refuse_lookalikes(labels: list[Label], column: Hashable) -> None:
    spellings: dict[Hashable, list[Label]] = {}
    for label in labels:
        spellings.setdefault(_reading(label), []).append(label)
    # Escapes show the differences that the eye would miss.
    if pairs := [f"both {same[0]!a} and {same[1]!a}" for same in spellings.values() if len(same) > 1]:
        more = f", and {len(pairs) - 5} more such pairs" if len(pairs) > 5 else ""
        raise ValueError(
            f"The column {column!r} has {', '.join(pairs[:5])}{more}, which may be one group. "
            "If they are, spell them alike; if not, rename one."
        )


def _reading(label: Label) -> Hashable:
    """Return a label without its case, Unicode form, invisible characters and way of writing numbers."""
    if isinstance(label, tuple):
        return tuple(map(_reading, label))
    # The last of a float's 17 digits are rounding, as in 0.1 + 0.2.
    text = f"{label:.15g}" if isinstance(label, float) else str(label)
    text = _INVISIBLE_MARKS.sub(
        "", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    )
    visible = "".join(c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
    text = " ".join(visible.split())
    return Fraction(text.replace(",", ".")) if _NUMBER.fullmatch(text) else _LEADING_ZEROS.sub("", text)


def _is_blank(label: Label) -> bool:
    if isinstance(label, tuple):
        return any(map(_is_blank, label))
    return bool(pd.isna(label)) or _reading(label) == ""


def label_text(label: Label) -> str:
    """Return a label as it is shown in a figure: without quotes or brackets."""
    return ", ".join(map(label_text, label)) if isinstance(label, tuple) else str(label)


def of_group(label: Label) -> str:
    """Return the words that name a group in a message, or none if there are no groups."""
    return "" if label is None else f" for {label!r}"


def listing(items: Sequence[object], most: int = 10) -> str:
    """Return the first few items as text."""
    shown = ", ".join(map(repr, items[:most]))
    return f"{shown} and {len(items) - most} more" if len(items) > most else shown


def count_observations(
    data: Any, n_obs: int | str | Callable[[Table], int] | None, grouped: bool = False
) -> int | None:
    """Return the ``n`` of BIC, or ``None`` if the data do not tell.

    The entries of a dict may be separate samples, so its rows count only if it was ``grouped`` as a table.
    """
    if n_obs is None:
        if grouped and tables.is_table(data):
            return tables.n_rows(data)
        flat = isinstance(data, list | tuple) and all(isinstance(item, numbers.Number) for item in data)
        return len(data) if flat or len(getattr(data, "shape", ())) else None
    if isinstance(n_obs, str) and tables.is_table(data) and n_obs in tables.column_names(data):
        count = tables.as_series(data, n_obs).sum(skipna=False)
    else:
        count = n_obs(data) if callable(n_obs) else n_obs
    if not is_whole(count) or count < 1:
        raise ValueError(
            "n_obs must be a whole number, a column of counts or a function of a group's data, "
            f"got {n_obs!r}, which gives {count!r}."
        )
    return int(count)
