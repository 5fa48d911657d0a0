"""Columns of any type: which values are missing, and which rows are equal."""

from collections.abc import Hashable, Iterable, Iterator
from numbers import Number, Real

import numpy as np

from pyibs._types import Array, Column, Counts, Mask

_PLAIN_TYPES = (str, bytes, Number, np.bool_, type(None))
_WIDE = 8  # Rows with more entries than this are compared whole, not entry by entry.


def _is_missing(value: object) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value.
        return True
    except ValueError:  # Nor has an array.
        return False


def missing(column: Column) -> Mask:
    """Return where a column holds NaN, NaT, None or ``pandas.NA``."""
    if column.dtype != object:
        return column != column
    if set(map(type, column)) <= {str, bytes, int, bool}:
        return np.zeros(len(column), dtype=bool)
    return np.fromiter(map(_is_missing, column), bool, len(column))


def as_numbers(column: Column) -> Array | None:
    """Return a column as floats, with NaN where it is missing, or None if it does not hold numbers."""
    if column.dtype == object:
        column = np.where(missing(column), np.nan, column)
        if all(issubclass(kind, Real) for kind in set(map(type, column))):
            return column.astype(float)
    return column.astype(float) if column.dtype.kind in "iuf" else None


def number_objects(values: Iterable[Hashable]) -> Counts:
    """Number hashable objects from 0, with one number for those that are equal."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in values], dtype=np.intp)


def number_values(column: Column) -> Counts:
    """Number the values of a column from 0, with one number for those that are equal."""
    if column.dtype == object:
        return number_objects(column)
    values = np.unique(column) if column.dtype.kind in "US" else np.unique(column[:1000])
    if len(values) < 200 or column.dtype.kind in "US":  # Searching a few values beats sorting them all.
        numbers = values.searchsorted(column)
        if (values.take(numbers, mode="clip") == column).all():
            return numbers
    return np.unique(column, return_inverse=True)[1]


def first_positions(numbers: Counts) -> Counts:
    """Return a position at which each of the numbers 0, 1, ... first occurs."""
    first = np.full(numbers.max() + 1, len(numbers))
    np.minimum.at(first, numbers, np.arange(len(numbers)))
    return first


def _entries(array: Column) -> Iterator[Column]:
    """Split rows of any shape into columns that are equal only where no simulator could tell them apart."""
    if array.dtype.names:
        for name in array.dtype.names:
            yield from _entries(array[name])
        return
    table = array.reshape(len(array), array.size // len(array))
    if table.dtype.kind in "OT":
        yield from table.astype(object, copy=False).T
    elif table.shape[1] > _WIDE:
        yield np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    elif table.dtype.kind in "fmM" and table.itemsize <= 8:
        yield from table.view(f"i{table.itemsize}").T  # By their bits, NaN equals NaN.
    else:
        yield from table.T


def _number_entries(column: Column) -> Counts:
    if column.dtype != object:
        return number_values(column)
    types = set(map(type, column))
    if not all(issubclass(kind, _PLAIN_TYPES) for kind in types):
        return np.arange(len(column))  # An arbitrary object's == may ignore what the simulator reads.
    return number_objects(column if types == {str} else map(repr, column))


def number_rows(arrays: Iterable[Column], n_rows: int) -> Counts:
    """Number rows from 0, with one number for those that are equal in all the arrays."""
    numbers = np.zeros(n_rows, dtype=np.intp)
    for array in arrays:
        for column in _entries(array):
            codes = _number_entries(column)
            numbers = number_values(numbers * (codes.max() + 1) + codes) if numbers.any() else codes
            if numbers.max() == n_rows - 1:
                return np.arange(n_rows)
    return numbers
