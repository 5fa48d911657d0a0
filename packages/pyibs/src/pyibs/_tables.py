"""Data with named columns: a data frame, a dictionary of columns or a structured array.

pandas frames are handled directly, for their index and for speed. narwhals reads all other frames.
"""

import pickle
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
lazy import narwhals

from pyibs._checks import listing
from pyibs._responses import as_given, split_output
from pyibs._types import Column, Counts, Table


def is_pandas(data: object) -> bool:
    """Tell a pandas DataFrame without importing pandas."""
    return hasattr(data, "iloc") and hasattr(data, "columns")


def is_other_frame(data: object) -> bool:
    """Tell a data frame of another library, such as polars or Arrow."""
    return hasattr(type(data), "schema") and hasattr(type(data), "__len__") and not is_pandas(data)


def wrapped(data: Table) -> narwhals.DataFrame:
    """Return a frame behind the interface that narwhals gives to all of them."""
    return narwhals.from_native(data, eager_only=True)


def is_table(data: object) -> bool:
    """Return whether an object has named columns."""
    if isinstance(data, np.ndarray):
        return bool(data.dtype.names)
    return isinstance(data, Mapping) or is_pandas(data) or is_other_frame(data)


def column_names(data: Table) -> list[Hashable]:
    """Return the names of the columns."""
    if not is_table(data):
        raise TypeError(
            "data must be a DataFrame (pandas, polars or Arrow; collect a lazy one first), a dictionary of "
            f"columns or a structured array, got {type(data)}."
        )
    if is_other_frame(data):
        return list(wrapped(data).columns)
    names = list(data.dtype.names or ()) if isinstance(data, np.ndarray) else list(data.keys())
    if repeated := sorted({str(name) for name in names if names.count(name) > 1}):
        raise ValueError(
            f"data has several columns named {listing(repeated)}. Rename or drop the extra ones."
        )
    return names


def column(data: Table, name: Hashable) -> Column:
    """Return a copy of one column as an array, in which missing values still show."""
    if is_other_frame(data):
        series = wrapped(data).get_column(str(name))
        # Arrow's own conversion of a categorical column would put a level in place of a null.
        return (
            np.array(series.to_list(), dtype=object) if series.null_count() else np.array(series.to_numpy())
        )
    return as_given(data[name], np.array(data[name]))


def count_rows(data: Table) -> int:
    """Return the number of trials."""
    n_rows = len(data)
    if isinstance(data, Mapping):
        each = {name: np.shape(values)[:1] for name, values in data.items()}
        if len(lengths := set(each.values())) != 1 or () in lengths:
            raise ValueError(f"The columns of data must each hold one value a trial, got lengths {each}.")
        (n_rows,) = lengths.pop()
    if n_rows == 0:
        raise ValueError("data has no rows. Check the filter or the file that it came from.")
    return n_rows


def row_labels(data: Table, positions: Counts) -> list[Hashable]:
    """Return what the user calls some rows: their index in a pandas frame, else their positions."""
    return (data.index[positions] if is_pandas(data) else positions).tolist()


def select(data: Table, names: Sequence[Hashable]) -> Table:
    """Return a copy of some columns, in the same kind of container."""
    if is_pandas(data):
        return data.loc[:, list(names)].copy()
    if not names:
        raise ValueError(
            "The simulator would get no column, and so could not tell how many responses to return. Give "
            "it one, which may be constant, or pass the data as a pandas DataFrame."
        )
    if is_other_frame(data):
        return wrapped(data)[:, list(map(str, names))].to_native()
    return _like(data, {name: np.array(data[name]) for name in names})


def _like(data: Table, columns: dict[Hashable, Column]) -> Table:
    """Return columns as a dictionary or a structured array, whichever ``data`` is."""
    if isinstance(data, Mapping):
        return columns
    fields = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    table: Table = np.empty(count_rows(columns), dtype=fields)
    for name, values in columns.items():
        table[name] = values
    return table.view(type(data))


def with_columns(data: Table, new: dict[Hashable, Column]) -> Table:
    """Return a copy of the data with some columns replaced or added."""
    if is_pandas(data):
        table = data.copy()
        for name, values in new.items():
            table[name] = values
        return table
    if is_other_frame(data):
        frame = wrapped(data)
        lists = {
            str(name): values.tolist() if values.dtype == object else values for name, values in new.items()
        }
        return frame.with_columns(
            *narwhals.from_dict(lists, backend=frame.implementation).iter_columns()
        ).to_native()
    return _like(data, {name: np.array(data[name]) for name in column_names(data)} | new)


def read_columns(output: Table, names: tuple[Hashable, ...], n_rows: int) -> list[Column]:
    """Return a simulator's responses as a column for each of ``names``."""
    if not isinstance(output, tuple) and is_table(output):
        if absent := [name for name in names if name not in column_names(output)]:
            raise ValueError(
                f"The simulator returned {listing(column_names(output))} but no column {listing(absent)}."
            )
        output = tuple(column(output, name) for name in names)
    # A list, or a tuple of tuples, holds rows. The shape alone could not tell that in a request of few rows.
    one_for_each_name = isinstance(output, tuple) and len(output) == len(names)
    if one_for_each_name and not isinstance(output[0], tuple) and np.ndim(output[0]) > 0:
        return [split_output(values, n_rows, 1)[0] for values in output]
    return split_output(output, n_rows, len(names))


def _serialized(data: Table) -> bytes:
    """Return the contents of a frame, but for columns of Python objects, which polars cannot pickle."""
    frame = wrapped(data)
    return pickle.dumps(
        frame.drop([name for name, kind in frame.schema.items() if str(kind) == "Object"]).to_native()
    )


class Snapshot:
    """The contents of a table at one moment, to tell later whether it was edited or replaced."""

    def __init__(self, data: Table) -> None:
        self._kind = type(data)
        self._copy: Table = with_columns(data, {}) if not is_other_frame(data) else _serialized(data)

    def shows(self, data: Table) -> bool:
        """Return whether ``data`` has these contents."""
        if type(data) is not self._kind:
            return False
        if is_pandas(data):
            return bool(data.equals(self._copy))
        if is_other_frame(data):  # Arrow's `equals` finds NaN unequal to itself.
            return _serialized(data) == self._copy
        names = column_names(data)
        pairs = ((np.asarray(data[name]), self._copy[name]) for name in names)
        return names == column_names(self._copy) and all(
            (new.dtype, new.shape) == (old.dtype, old.shape) and new.tobytes() == old.tobytes()
            for new, old in pairs
        )
