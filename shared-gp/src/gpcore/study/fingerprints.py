"""Digests that tell whether two results rest on the same data, in any process.

Files and checkpoints store these digests, so what a value digests to must never change.
"""

import hashlib
import numbers
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from pandas.api.types import infer_dtype

from gpcore.records import record
from gpcore.study import tables
from gpcore.study.tables import Table
from gpcore.types import Array

_WHOLE = ""
"""The name of the one column of data that are not a table."""


@record("gpcore.study.Fingerprint")
@dataclass(frozen=True)
class Fingerprint:
    """Digests of data, which ignore a table's kind, index and dtypes. Unreadable data has an empty digest."""

    columns: dict[str, str]
    """A digest of each column, in row order. What is not a table has the one column ``""``."""
    rows: str = ""
    """A digest of a table's rows, whatever their order."""
    whole: str = field(default="", compare=False)
    """The digest of a table as one object. Older files have no other for a table that is not pandas'."""

    @classmethod
    def of(cls, data: object, ignoring: tuple[Hashable, ...] = ()) -> Fingerprint:
        """Return the fingerprint of any data. ``ignoring`` names the columns that label the groups."""
        if not tables.is_table(data):
            return cls({_WHOLE: digest(data)})
        names = [name for name in tables.column_names(data) if name not in ignoring]
        hashes = {str(name): _column_hashes(data, name) for name in names}
        rows = np.zeros(tables.n_rows(data), dtype=np.uint64)
        for name in sorted(hashes):
            rows = rows * np.uint64(1_000_003) ^ hashes[name]
        columns = {name: digest(row.tobytes()) for name, row in hashes.items()}
        whole = "" if ignoring or tables.is_pandas(data) else digest(data)
        return cls(columns, digest(np.sort(rows).tobytes()), whole)

    def matches(self, other: Fingerprint) -> bool:
        """Return whether the data are the same, but for the order of rows or for extra columns."""
        if self.rows and self.rows == other.rows:
            return True
        fewer, more = sorted((self._comparable(other), other._comparable(self)), key=len)
        return bool(fewer) and fewer.items() <= more.items()

    def contradicts(self, other: Fingerprint) -> bool:
        """Return whether a column that both have differs, if only in the order of its rows."""
        ours, theirs = self._comparable(other), other._comparable(self)
        return any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())

    def _comparable(self, other: Fingerprint) -> dict[str, str]:
        """Return our digests in the form that ``other`` has too."""
        return {_WHOLE: self.whole} if self.whole and not other.rows else self.columns


def watch(data: Table) -> Callable[[], bool]:
    """Return a function that tells whether ``data`` has changed since."""

    def digests() -> dict[Hashable, str]:
        if isinstance(data, Mapping):
            return {name: digest(part) for name, part in data.items()}
        if not tables.is_table(data):
            return {_WHOLE: digest(data)}
        return {name: digest(_column_hashes(data, name).tobytes()) for name in tables.column_names(data)}

    before = digests()

    def changed() -> bool:
        now = digests()
        if now == before or list(now) != list(before):
            return now != before
        # Some objects, such as figures, change whenever they are looked at. That is nobody's edit.
        again = digests()
        return any(before[name] != now[name] == again[name] for name in now)

    return changed


def _column_hashes(table: Table, name: Hashable) -> Array:
    """Return a hash of each cell. A column that cannot be read must not stop a model that never reads it."""
    try:
        series = tables.as_series(table, name)
        if series.dtype == object and not tables.is_pandas(table) and not _holds_objects(series):
            series = series.convert_dtypes()  # Numbers with None among them are still numbers.
        return _cell_hashes(series)
    except Exception:
        return np.zeros(tables.n_rows(table), dtype=np.uint64)


def _holds_objects(column: pd.Series) -> bool:
    return column.dtype == object and infer_dtype(column).startswith(("mixed", "unknown"))


def _cell_hashes(column: pd.Series) -> Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
        return pd.util.hash_array(np.where(np.isnan(values), np.nan, values + 0.0))
    if column.dtype.kind in "mM":
        return pd.util.hash_array(column.to_numpy(f"{column.dtype.kind}8[ns]"), categorize=False)
    codes, cells = np.arange(len(column)), column
    if not _holds_objects(column):
        with suppress(TypeError, NotImplementedError):  # Arrow's lists and structs cannot be factorized.
            codes, cells = column.factorize()  # A missing cell gets -1, and so the last of the texts.
    digester = _Digester()
    texts = [cell if isinstance(cell, str) else digester(cell) for cell in [*np.asarray(cells, object), None]]
    return pd.util.hash_array(np.array(texts, dtype=object), categorize=False)[codes]


def digest(value: object) -> str:
    """Return a digest of a value's content that is the same in every process, or "" if there is none."""
    return _Digester()(value)


class _Digester:
    """Digests values. It reads each object once, so that objects may refer to one another in circles.

    Pickles will not do: they vary with the order of a set, and with which equal objects are shared.
    """

    def __init__(self) -> None:
        # Each object is kept beside its digest, or another could be given its id.
        self._seen: dict[int, tuple[object, str]] = {}

    def __call__(self, value: object) -> str:
        if value is None or isinstance(value, str | bytes | numbers.Number):
            return self._fresh(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, ""
            self._seen[id(value)] = value, self._fresh(value)
        return self._seen[id(value)][1]

    def _fresh(self, value: object) -> str:
        try:
            return hashlib.sha256(self._content(value)).hexdigest()[:32]
        except Exception:  # An object may refuse to be taken apart with any error.
            return ""

    def _content(self, value: Any) -> bytes:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bytes):
            return value
        if value is None or isinstance(value, str | numbers.Number):
            return repr(value).encode()
        if isinstance(value, Mapping | set | frozenset):
            return "".join(sorted(map(self, value.items() if isinstance(value, Mapping) else value))).encode()
        if isinstance(value, list | tuple):
            return ",".join(map(self, value)).encode()
        if tables.is_pandas(value):
            return self._content(Fingerprint.of(value).columns)
        if hasattr(value, "__array__"):
            array = np.ma.filled(value, np.nan) if np.ma.is_masked(value) else np.asarray(value)
            numeric = array.dtype.kind in "biuf"
            return self._content([array.shape, array.astype(float).tobytes() if numeric else array.tolist()])
        if callable(value) and hasattr(value, "__qualname__"):
            return str(value.__qualname__).encode()
        _, arguments, *rest = value.__reduce_ex__(4)
        return self._content(
            [arguments, *(list(part) if hasattr(part, "__next__") else part for part in rest)]
        )
