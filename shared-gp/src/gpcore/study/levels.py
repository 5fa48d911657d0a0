"""The levels of a condition, and a parameter's value in each of them."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
lazy import pandas as pd

from gpcore.study import tables
from gpcore.study.groups import group_rows, label_text, listing, plain_label
from gpcore.types import Array


def level_name(name: str, level: Hashable) -> str:
    """Return what a parameter's value in one level is called in tables, such as ``drift[easy]``."""
    return name if level == () else f"{name}[{label_text(level)}]"


def levels_in(data: object, columns: tuple[str | int, ...]) -> list[Hashable]:
    """Return the levels in these columns of a table, sorted or in the order of their categories."""
    if not columns:
        return [()]
    if not tables.is_table(data):
        raise ValueError(
            f"A Param with by needs data with a level for each row in {listing(columns)}: a data frame or a "
            f"dict of columns. Got a {type(data).__name__}."
        )
    return list(group_rows(data, columns))


class ByLevel(dict[Hashable, float]):
    """A parameter's value in each level: what ``p[name]`` is for a ``Param`` with ``by``.

    Index it with one level for a number, or with a column of levels for an array. With several columns in
    ``by``, give a level or a column for each, or a table of those columns. A single level that only other
    groups have gives NaN, so that ``np.where`` may name it.

    Examples
    --------
    >>> drift = ByLevel("drift", {"easy": 2.0, "hard": 0.5})
    >>> drift["easy"], drift[["hard", "easy", "hard"]]
    (2.0, array([0.5, 2. , 0.5]))
    """

    def __init__(self, name: str, values: Mapping[Hashable, float], absent: Iterable[Hashable] = ()) -> None:
        super().__init__(values)
        self.name, self.absent = name, tuple(absent)

    def __getitem__(self, key: object) -> Any:
        if isinstance(key, str | int | float) and key in self:  # Loops over trials need this to be quick.
            return super().__getitem__(key)
        parts = _parts(key)
        if not any(map(tables.is_column, parts)):
            level = _level(parts)
            return math.nan if level in self.absent else self._value(level)
        codes, levels = zip(*map(_factorized, parts), strict=True)
        if len(parts) == 1:
            return np.array([self._value(_level([level])) for level in levels[0]])[codes[0]]
        shape = [len(own) for own in levels]
        cells = np.ravel_multi_index(codes, shape)
        occurring, positions = np.unique(cells, return_inverse=True)
        values = [
            self._value(_level([own[i] for own, i in zip(levels, cell, strict=True)]))
            for cell in zip(*np.unravel_index(occurring, shape), strict=True)
        ]
        return np.array(values)[positions].reshape(np.shape(cells))

    def _value(self, level: Hashable) -> float:
        value = self.get(level, self.get(()))  # With ``by=[]``, all levels share the value under ``()``.
        if value is None:
            raise KeyError(
                f"{self.name!r} has no value for the level {level!r}, only for {listing([*self])}."
            )
        return value

    def __array__(self, *_: object, **__: object) -> Array:
        raise TypeError(
            f"p[{self.name!r}] holds a value for each level. Index it with a level, or with the column of "
            f"levels that by names, as in p[{self.name!r}][data['condition']]."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __array__


def _parts(key: tables.Table) -> list[object]:
    """Return one level, or one column of levels, for each column of ``by``."""
    if tables.is_table(key):
        return [key[name] for name in tables.column_names(key)]
    return list(key) if isinstance(key, tuple) else [key]


def _level(parts: list[object]) -> Hashable:
    """Return the level as a study labels it, so that 1.0 is 1 and a date is its text."""
    plain = [plain_label(_python_scalar(part)) for part in parts]
    return plain[0] if len(plain) == 1 else tuple(plain)


def _python_scalar(value: object) -> object:
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.item() if isinstance(value, np.ndarray) else value


def _factorized(column: object) -> tuple[Array, list[object]]:
    """Return each entry's number among the distinct entries, and those. Hashing is quicker than sorting."""
    if isinstance(column, pd.Series | pd.Index):
        codes, distinct = column.factorize(use_na_sentinel=False)
        return codes, list(distinct)
    array = tables.as_array(column)
    codes, distinct = pd.factorize(array.ravel(), use_na_sentinel=False)
    return codes.reshape(array.shape), list(distinct)
