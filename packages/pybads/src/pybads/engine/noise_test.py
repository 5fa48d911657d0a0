"""Finding out whether a target is noisy, by evaluating a point again."""

from dataclasses import dataclass, field

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.blackbox.replicates import differ
from gpcore.metric import squared_distances
from gpcore.records import record
from gpcore.types import Array
from pybads.engine.state import Context

_FEW_VALUES, _ROWS_PER_TEST = 6, 10
_N_RETESTS, _REPEATS_PER_RETEST = 4, 3


@record("pybads.NoiseTest")
@dataclass(eq=False)
class NoiseTest:
    """What is known of whether the target is noisy, and the replicates that will tell."""

    noisy: bool | None
    """``None`` until the first replicates are in."""
    tested: Array | None = None
    """The point whose replicates, from the row ``first_row`` on, are awaited."""
    first_row: int = 0
    retested_rows: list[int] = field(default_factory=list)

    def first_points(self, u0: Array, context: Context) -> Array:
        """Return the start, twice if its noise is to be tested."""
        if self.noisy is None and len(known := values_at(u0, context.data)) > 1:
            self.noisy = differ(known)
        if self.noisy is not None:
            return context.unknown(u0[None])
        self.tested, self.first_row = u0, context.n_rows
        return np.array([u0, u0])

    def read(self, data: Evaluations) -> None:
        """Judge the replicates, if they have come."""
        if self.tested is not None and len(data.y) > self.first_row + 1:
            self.noisy, self.tested = differ(values_at(self.tested, data, self.first_row)), None

    def further_points(self, u0: Array, context: Context) -> Array:
        """Where the start's tie proved little, return replicates of a point whose value may be luck."""
        if context.settings.noisy is not None or self.noisy or len(self.retested_rows) == _N_RETESTS:
            return context.nothing
        row = likeliest_luck(context.data, context.best_row(), self.retested_rows)
        if row is None or not could_tie_by_chance(context.data, u0):
            return context.nothing
        self.retested_rows.append(row)
        self.tested, self.first_row = context.data.U[row].copy(), row
        return np.tile(context.data.U[row], (_REPEATS_PER_RETEST, 1))


def values_at(u: Array, data: Evaluations, first_row: int = 0) -> Array:
    """Return the values observed at a point, from ``first_row`` on."""
    U, y = data.U[first_row:], data.y[first_row:]
    return y[np.all(u == U, axis=1) & ~np.isnan(y)]


def could_tie_by_chance(data: Evaluations, u0: Array) -> bool:
    """Return whether equal values at the start proved little: values are discrete, or it is at a limit."""
    recent = data.y[-30:][~np.isnan(data.y[-30:])]
    is_discrete = len(np.unique(recent)) < 0.7 * len(recent) or np.all(recent == np.round(recent))
    at_start = values_at(u0, data)
    return bool(is_discrete or len(at_start) < 2 or np.sum(data.y == at_start[0]) > len(at_start) + 1)


def likeliest_luck(data: Evaluations, best: int, tested: list[int]) -> int | None:
    """Return the row most worth repeating, if any.

    That is the best. But among a few distinct values the least may be the usual one, and then the luck is
    in a higher value that lies close to it.
    """
    if best not in tested:
        return best
    if len(np.unique(data.y)) > _FEW_VALUES or len(data.y) < _ROWS_PER_TEST * len(tested):
        return None
    is_tested = (squared_distances(data.U, data.U[tested]) < 1e-12).any(axis=1)
    higher = np.flatnonzero((data.y > data.y[best]) & ~is_tested)
    if not len(higher):
        return None
    distances = squared_distances(data.U[higher], data.U[data.y == data.y[best]])
    return int(higher[distances.min(axis=1).argmin()])
