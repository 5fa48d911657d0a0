"""One table of trials, prepared for sampling."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from pyibs import _tables
from pyibs._checks import listing
from pyibs._columns import missing
from pyibs._designs import take_rows
from pyibs._responses import Responses
from pyibs._streams import Streams
from pyibs._types import Array, Column, Counts, Table

Names = tuple[Hashable, ...]


@dataclass(frozen=True)
class Roles:
    """What the columns of a table are for: the arguments of `Likelihood` of the same names."""

    response: Names
    design: Names | None
    tolerance: Mapping[Hashable, float]

    def split(self, data: Table, needed: Names = ()) -> tuple[Table, list[Hashable]]:
        """Return the columns that the simulator gets, and the names of the others."""
        names = _tables.column_names(data)
        _tables.count_rows(data)
        if absent := [name for name in (*needed, *(self.design or ())) if name not in names]:
            raise ValueError(
                f"data has no column {listing(absent)}; it has {listing(names, 30)}. Check response= and "
                "design=. A study's `by` column is never passed on: copy it under another name."
            )
        given = [name for name in names if name not in self.response] if self.design is None else self.design
        return _tables.select(data, given), [name for name in names if name not in given]


def scored_rows(data: Table, weights: Array | None) -> Counts:
    """Return the positions of the rows that have some weight."""
    n_rows = _tables.count_rows(data)
    if weights is not None and len(weights) != n_rows:
        raise ValueError(f"The likelihood has weights for {len(weights)} rows, but data has {n_rows}.")
    return np.arange(n_rows) if weights is None else np.flatnonzero(weights)


class DataSet:
    """The trials that are scored, of which there must be some."""

    def __init__(self, data: Table, roles: Roles, weights: Array | None) -> None:
        self.snapshot = _tables.Snapshot(data)
        design, self.hidden = roles.split(data, needed=roles.response)
        self.rows = scored_rows(data, weights)
        self.design = take_rows(design, self.rows, 1)
        self.weights = np.ones(len(self.rows)) if weights is None else weights[self.rows]
        self.observed = Responses([self._observed(data, name, roles) for name in roles.response])
        if roles.tolerance:  # Each trial has its own window, and is observed to fall within it.
            self.streams = Streams(None, Responses([np.ones(len(self.rows), dtype=bool)]))
        else:
            self.streams = Streams(self.design, self.observed)

    def _observed(self, data: Table, name: Hashable, roles: Roles) -> Column:
        column = _tables.column(data, name)[self.rows]
        if column.ndim != 1:
            raise ValueError(f"The response {name!r} must hold one value a trial, got shape {column.shape}.")
        if len(rows := self.rows[missing(column)]):
            raise ValueError(
                f"The response {name!r} is missing in rows {listing(_tables.row_labels(data, rows))}"
                ". Remove them, or code the missing response as a value that the simulator can return."
            )
        if name in roles.tolerance:
            column = np.array(column.tolist())
            if column.dtype.kind not in "iuf" or not np.isfinite(column).all():
                raise ValueError(f"tolerance needs finite numbers in the response {name!r}, got {column!r}.")
            return column.astype(float)
        return column
