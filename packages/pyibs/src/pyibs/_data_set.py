"""One table of trials, prepared for sampling."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pyibs import _tables
from pyibs._checks import listing
from pyibs._columns import as_numbers, missing
from pyibs._designs import take_rows
from pyibs._responses import Responses
from pyibs._streams import Streams
from pyibs._tolerance import auto_half_widths, looks_continuous
from pyibs._types import Array, Column, Counts, Table
from pyibs._windows import Windows, WindowStreams, as_floats

Names = tuple[Hashable, ...]
Tolerance = float | Literal["auto"]


@dataclass(frozen=True)
class Roles:
    """What the columns of a table are for: the arguments of `Likelihood` of the same names."""

    response: Names
    design: Names | None
    tolerance: Mapping[Hashable, Tolerance] | Literal["auto"]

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

    def observed(self, data: Table, name: Hashable) -> Column:
        """Return one of the responses."""
        column = _tables.column(data, name)
        if column.ndim != 1:
            raise ValueError(f"The response {name!r} must hold one value a trial, got shape {column.shape}.")
        return column

    def half_widths(self, data: Table) -> dict[Hashable, Array]:
        """Return, for each continuous response, the half-width of each trial's window."""
        widths = {}
        for name, tolerance in self._tolerances(data).items():
            if (values := as_numbers(column := self.observed(data, name))) is None:
                raise ValueError(f"tolerance needs finite numbers in the response {name!r}, got {column!r}.")
            if tolerance == "auto":
                widths[name] = self._choose_half_widths(data, name, values)
            else:
                widths[name] = np.full(len(values), tolerance)
        return widths

    def _tolerances(self, data: Table) -> Mapping[Hashable, Tolerance]:
        if self.tolerance != "auto":
            return self.tolerance
        numbers = {name: as_numbers(self.observed(data, name)) for name in self.response}
        finite = {name: values[np.isfinite(values)] for name, values in numbers.items() if values is not None}
        return {name: "auto" for name, values in finite.items() if looks_continuous(values)}

    def _choose_half_widths(self, data: Table, name: Hashable, values: Array) -> Array:
        present = np.isfinite(values)
        if len(np.unique(values[present])) < 2:
            raise ValueError(
                f"tolerance='auto' needs at least two different values of {name!r}. Give a number instead."
            )
        others = [other for other in _tables.column_names(data) if other not in self.response]
        widths = np.ones(len(values))
        widths[present] = auto_half_widths(
            values[present], (_tables.column(data, other)[present] for other in others)
        )
        return widths


def scored_rows(data: Table, weights: Array | None) -> Counts:
    """Return the positions of the rows that have some weight."""
    n_rows = _tables.count_rows(data)
    if weights is not None and len(weights) != n_rows:
        raise ValueError(f"The likelihood has weights for {len(weights)} rows, but data has {n_rows}.")
    return np.arange(n_rows) if weights is None else np.flatnonzero(weights)


class ScoredTrials:
    """The trials that are scored, of which there must be some."""

    def __init__(self, data: Table, roles: Roles, weights: Array | None) -> None:
        self.snapshot = _tables.Snapshot(data)
        design, self.hidden = roles.split(data, needed=roles.response)
        self.rows = scored_rows(data, weights)
        self.design = take_rows(design, self.rows, 1)
        self.weights = np.ones(len(self.rows)) if weights is None else weights[self.rows]
        columns = [roles.observed(data, name)[self.rows] for name in roles.response]
        widths = {
            roles.response.index(name): each[self.rows] for name, each in roles.half_widths(data).items()
        }
        self._refuse_missing(
            data, dict(zip(roles.response, columns, strict=True)), [columns[i] for i in widths]
        )
        if widths:
            windows = Windows(columns, widths)
            self.streams: Streams = WindowStreams(self.design, windows)
            self.log_volume = float(self.weights @ windows.log_volume)
        else:
            self.streams, self.log_volume = Streams(self.design, Responses(columns)), 0.0

    def _refuse_missing(self, data: Table, columns: dict[Hashable, Column], continuous: list[Column]) -> None:
        """Only where a continuous response is absent, as after a time-out, may the others be missing."""
        complete = np.ones(len(self.rows), dtype=bool)
        for column in continuous:
            complete &= np.isfinite(as_floats(column))
        for name, column in columns.items():
            if len(rows := self.rows[missing(column) & complete]):
                raise ValueError(
                    f"The response {name!r} is missing in rows {listing(_tables.row_labels(data, rows))}"
                    ". Remove them, or code the missing response as a value that the simulator can return."
                )
