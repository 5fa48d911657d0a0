"""Tables of any kind: data frames, structured arrays and dicts of columns.

narwhals speaks for the frames of pandas, polars and Arrow. A dict may hold constants beside its columns.
Rows are always taken by position, and what comes back is a table of the kind that went in.
"""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import narwhals as nw
lazy import pandas as pd
lazy from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe

from gpcore.types import Array

type Table = Any
"""The user's table. The libraries share no base class, and most of them are not installed."""


def is_frame(data: object) -> bool:
    """Return whether ``data`` is a data frame of any library."""
    return is_into_dataframe(data)


def is_pandas(data: object) -> bool:
    """Return whether ``data`` is a pandas DataFrame, without importing pandas to find out."""
    return is_pandas_dataframe(data)


def is_column(values: object) -> bool:
    """Return whether an entry of a dict has a value for each row, rather than being a constant."""
    is_array = hasattr(values, "__array__") and getattr(values, "ndim", 1) > 0 and hasattr(values, "__len__")
    return (is_array and not isinstance(values, Mapping)) or isinstance(values, list | tuple | range)


def is_table(data: object) -> bool:
    """Return whether ``data`` is a frame, a structured array, or a dict of columns of one length."""
    if isinstance(data, Mapping):
        lengths = {len(values) for values in data.values() if is_column(values)}
        return len(lengths) == 1 and not any(map(is_frame, data.values()))
    if isinstance(data, np.ndarray):
        return data.ndim == 1 and data.dtype.names is not None
    return is_frame(data)


def column_names(table: Table) -> list[Hashable]:
    """Return the names of the columns. Those of a dict include its constants."""
    if isinstance(table, np.ndarray):
        return list(table.dtype.names or ())
    # narwhals refuses a frame with a repeated name, which the caller may want to report in its own words.
    return list(table.column_names if hasattr(type(table), "column_names") else _keys(table))


def _keys(table: Table) -> Iterable[Hashable]:
    return table if isinstance(table, Mapping) else table.columns


def n_rows(table: Table) -> int:
    """Return the number of rows."""
    return len(next(filter(is_column, table.values())) if isinstance(table, Mapping) else table)


def row_names(data: object, positions: Iterable[int]) -> list[Hashable]:
    """Return what the user calls some rows: their index in pandas, and elsewhere their positions."""
    rows = [int(position) for position in positions]
    return list(data.index[rows].tolist()) if isinstance(data, pd.DataFrame | pd.Series) else list(rows)


def column(table: Table, name: Hashable) -> Array:
    """Return a column as an array, which may share the table's memory. Missing numbers are NaN."""
    return as_array(table[name])


def as_array(values: Any) -> Array:
    """Return a column of any library, or a list, as an array with an entry for each row."""
    if nw.dependencies.is_into_series(values):
        return nw.from_native(values, series_only=True).to_numpy()
    if not isinstance(values, list | tuple):
        return np.asanyarray(values)
    with suppress(ValueError):  # The rows may differ in length.
        if (array := np.asarray(values)).dtype.kind not in "USO":
            return array
    return np.fromiter(values, object, len(values))  # NumPy would turn a number or NaN among text into text.


def as_series(table: Table, name: Hashable) -> pd.Series:
    """Return a column as a pandas Series with the nearest dtype. A constant is repeated for each row."""
    values = table[name]
    if isinstance(values, pd.Series):
        return values if is_pandas(table) else values.reset_index(drop=True)
    if not is_column(values):
        values = [values] * n_rows(table)
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and isinstance(series.dtype, nw.Enum):
        return pd.Series(pd.Categorical(series.to_list(), series.dtype.categories))
    if isinstance(series, nw.Series) and not series.dtype.is_numeric():
        values = series.to_list()  # An array would lose time zones.
    array = as_array(values)
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "backslashreplace")
    if array.ndim > 1 or array.dtype.kind == "V":
        return pd.Series(np.fromiter(array, object, len(array)))
    if array.dtype == object:  # From a list, pandas finds the dtype. A NaN among text is not a number.
        return pd.Series(np.where(pd.isna(array), np.array(None), array).tolist())
    return pd.Series(array.astype(array.dtype.newbyteorder("="), copy=False))


def to_pandas(table: Table) -> pd.DataFrame:
    """Return a table as a pandas DataFrame. One that is so already is returned itself."""
    if is_pandas(table):
        return table
    return pd.DataFrame({name: as_series(table, name) for name in column_names(table)})


def take_rows(table: Table, rows: ArrayLike) -> Table:
    """Return a copy of some rows, given by their positions or by a mask."""
    positions = np.asarray(rows)
    positions = np.flatnonzero(positions) if positions.dtype == bool else positions.astype(np.intp)
    if isinstance(table, Mapping):
        return {name: _take(part, positions) if is_column(part) else part for name, part in table.items()}
    return _take(table, positions)


def _take(values: Any, positions: Array) -> Any:
    if isinstance(values, list | tuple | range):
        return [values[position] for position in positions]
    return nw.to_native(
        nw.from_native(values, allow_series=True, pass_through=True)[positions], pass_through=True
    )


def row_order(values: Any, table: Table) -> Array | slice:
    """Return what puts a value for each row in the order of the table's rows.

    A pandas Series is matched by its labels, unless pandas made those up, as ``reset_index`` does.
    """
    ours, theirs = (getattr(part, "index", None) for part in (table, values))
    if not all(getattr(index, "is_unique", False) for index in (ours, theirs)):
        return slice(None)
    is_made_up = hasattr(theirs, "step") and not hasattr(ours, "step")  # Only a RangeIndex has a step.
    order = values.index.get_indexer(ours)
    return slice(None) if is_made_up or order.min() < 0 or len(order) < len(values) else order


def with_columns(table: Table, new: Mapping[Any, ArrayLike]) -> Table:
    """Return a table with some columns replaced or added. Each has a value for each row, in order."""
    arrays = {name: as_array(values) for name, values in new.items()}
    if wrong := {name: array.shape for name, array in arrays.items() if array.shape[:1] != (n_rows(table),)}:
        raise ValueError(f"The table has {n_rows(table)} rows, but the new columns have the shapes {wrong}.")
    if not is_frame(table):
        return _like(table, {name: table[name] for name in column_names(table)} | arrays)
    frame = _frame(table)
    added = [
        nw.new_series(
            name,
            array.tolist() if array.dtype == object or array.ndim > 1 else array,
            backend=frame.implementation,
        )
        for name, array in arrays.items()
    ]
    return frame.with_columns(added).to_native()


def without_columns(table: Table, names: Iterable[Hashable]) -> Table:
    """Return a table, or any dict, that lacks these columns. Names that it does not have are ignored."""
    dropped = set(names)
    kept: list[Any] = [name for name in column_names(table) if name not in dropped]
    if is_frame(table):
        return _frame(table).drop([name for name in _frame(table).columns if name in dropped]).to_native()
    return _like(table, {name: table[name] for name in kept})


def _frame(table: Table) -> nw.DataFrame[Table]:
    return nw.from_native(table, eager_only=True)


def _like(table: Table, columns: dict[Any, Array]) -> Table:
    """Return the columns in the container of ``table``, which is a dict or a structured array."""
    if isinstance(table, Mapping):
        return columns
    fields = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    result = np.empty(len(table), fields).view(type(table))
    for name, values in columns.items():
        result[name] = values
    return result
