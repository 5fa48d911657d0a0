"""The evaluation log: every point asked for, in order, and what the target returned there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpcore.blackbox.target import Outcome
from gpcore.records import record
from gpcore.types import Array

_VALUE, _SD, _SECONDS = -3, -2, -1  # The last columns of the log's table.


@record("gpcore.study.Evaluated")
@dataclass(frozen=True, eq=False)
class Evaluations:
    """Points and a function's values there. The arrays may be views of a log, so do not write to them."""

    X: Array
    """Shape (n, D)."""
    y: Array
    """Shape (n,); NaN where the function failed."""
    sd: Array
    """The SD of each value, shape (n,); NaN unless supplied. It may be 0."""

    @property
    def U(self) -> Array:
        """``X``, by the name that engines use: they get the points in internal coordinates."""
        return self.X

    def __getitem__(self, rows: slice | Array | list[int]) -> Evaluations:
        return Evaluations(self.X[rows], self.y[rows], self.sd[rows])

    def __len__(self) -> int:
        return len(self.y)

    @classmethod
    def none(cls, D: int) -> Evaluations:
        """Return no evaluations."""
        return cls(np.empty((0, D)), np.empty(0), np.empty(0))

    @classmethod
    def unknown(cls, D: int) -> Evaluations:
        """Return one row of NaN."""
        return cls(np.full((1, D), np.nan), np.full(1, np.nan), np.full(1, np.nan))

    @classmethod
    def joined(cls, parts: Sequence[Evaluations]) -> Evaluations:
        """Return the rows of one or more parts, in order."""
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("X", "y", "sd")))


@record("gpcore.EvaluationLog")
@dataclass(eq=False)
class EvaluationLog:
    """A table that grows by rows. The first rows are precomputed; the last may await their values."""

    n_variables: int
    table: Array
    """Columns: the point in the user's coordinates, the internal point, value, SD and seconds."""
    n_rows: int = 0
    n_precomputed: int = 0
    pending: list[int] = field(default_factory=list)

    @classmethod
    def starting_with(cls, X: Array, U: Array, y: Array, sd: Array) -> EvaluationLog:
        """Return a log of precomputed rows, of which there may be none."""
        return cls(X.shape[1], np.column_stack([X, U, y, sd, np.zeros(len(X))]), len(X), len(X))

    @property
    def X(self) -> Array:
        """Points in the user's coordinates."""
        return self.table[: self.n_rows, : self.n_variables]

    @property
    def U(self) -> Array:
        """Points in internal coordinates."""
        return self.table[: self.n_rows, self.n_variables : _VALUE]

    @property
    def y(self) -> Array:
        """Values as the target returned them; NaN if it failed or the row is pending."""
        return self.table[: self.n_rows, _VALUE]

    @property
    def sd(self) -> Array:
        """Supplied noise SDs, or NaN."""
        return self.table[: self.n_rows, _SD]

    @property
    def evaluations(self) -> Evaluations:
        """All rows, in the user's coordinates."""
        return Evaluations(self.X, self.y, self.sd)

    @property
    def seconds(self) -> float:
        """Time spent in the target."""
        return float(np.nansum(self.table[: self.n_rows, _SECONDS]))

    @property
    def func_count(self) -> int:
        """Finished calls of the target."""
        return self.n_rows - self.n_precomputed - len(self.pending)

    @property
    def n_failures(self) -> int:
        """Calls that failed and were skipped."""
        return int(np.isnan(self.y).sum()) - len(self.pending)

    def add_pending(self, X: Array, U: Array) -> None:
        """Append rows that await their values."""
        start, stop = self.n_rows, self.n_rows + len(X)
        if stop > len(self.table):
            self.table = np.vstack([self.table, np.full((stop, self.table.shape[1]), np.nan)])
        self.table[start:stop, :_VALUE] = np.hstack([X, U])
        self.n_rows, self.pending = stop, [*self.pending, *range(start, stop)]

    def fill(self, row: int, outcome: Outcome) -> None:
        """Give a pending row its value."""
        self.table[row, _VALUE:] = outcome.y, outcome.sd, outcome.seconds
        self.pending.remove(row)

    def extend(self, X: Array, U: Array, outcomes: Sequence[Outcome]) -> None:
        """Append finished rows to a log that has no pending ones."""
        self.add_pending(X, U)
        for outcome in outcomes:
            self.fill(self.pending[0], outcome)

    def drop_pending(self, others: Sequence[int] = ()) -> None:
        """Forget the rows that have no value yet, and any ``others``."""
        self.table = np.delete(self.table[: self.n_rows], [*self.pending, *others], axis=0)
        self.n_precomputed -= sum(row < self.n_precomputed for row in others)
        self.n_rows, self.pending = len(self.table), []

    def raised(self) -> list[int]:
        """Return the rows at which the target raised an exception. Those alone have no time."""
        rows = np.flatnonzero(np.isnan(self.y) & (self.table[: self.n_rows, _SECONDS] == 0))
        return rows[rows >= self.n_precomputed].tolist()

    def precomputed_counts(self) -> dict[str, int]:
        """Return the entries that a result has if evaluations were supplied."""
        X = self.X[: self.n_precomputed]
        counts = {"precomputed_observations": len(X), "precomputed_locations": len(np.unique(X, axis=0))}
        return counts if len(X) else {}


class FunctionLogger:
    """A table of the distinct points that have a value, in order of first evaluation.

    Repeats are pooled: ``Y_orig`` is their plain mean, and ``S`` its SD if SDs were supplied.
    ``values`` (n_rows,) replaces the log's own, and ``internal`` gives ``Y`` if that differs.
    """

    def __init__(
        self, log: EvaluationLog, values: Array | None = None, internal: Array | None = None
    ) -> None:
        values = log.y if values is None else values
        rows = np.flatnonzero(~np.isnan(values))
        _, first, group = np.unique(log.X[rows], axis=0, return_index=True, return_inverse=True)
        group = np.argsort(np.argsort(first))[group.ravel()]
        counts = np.bincount(group)

        def mean(column: Array) -> Array:
            return np.bincount(group, column[rows] / counts[group])[:, None]

        self.X_orig, self.X = log.X[rows[np.sort(first)]], log.U[rows[np.sort(first)]]
        self.Y_orig = self.y_orig = mean(values)
        self.Y = self.y = self.Y_orig if internal is None else mean(internal)
        self.n_evals = counts[:, None]
        self.S = None if np.isnan(log.sd).all() else np.sqrt(mean(log.sd**2) / self.n_evals)
        self.X_flag, self.Xn = np.ones(len(counts), dtype=bool), len(counts) - 1
        self.func_count, self.total_fun_eval_time = log.func_count, log.seconds


def history_column(items: Sequence[object]) -> Array:
    """Return a 1-D object array of the items, even if they are arrays of one shape."""
    return np.fromiter(items, dtype=object, count=len(items))
