"""The points that a run has asked for, remembered to the last digit."""

import numpy as np

from gpcore.blackbox import EvaluationLog
from gpcore.types import Array
from pybads.bads.coordinates import Coordinates


class Visited:
    """An index of a log. The change of coordinates rounds, so a round trip alone may not return home."""

    def __init__(self, coordinates: Coordinates, start: Array | None) -> None:
        self._coordinates = coordinates
        self._start = {} if start is None else {coordinates.to_internal(start).tobytes(): start}
        self._table: Array | None = None

    def follow(self, log: EvaluationLog) -> Visited:
        """Index the log's new rows, or all of them if its table is not the one that was last seen."""
        if log.table is not self._table:
            self._table, self._n_rows, self._originals = log.table, 0, dict(self._start)
            self._known: set[bytes] = set()
        for x, u in zip(log.X[self._n_rows :], log.U[self._n_rows :], strict=True):
            self._known |= {x.tobytes(), self._coordinates.to_user(u).tobytes()}
            self._originals[u.tobytes()] = x.copy()
        self._n_rows = log.n_rows
        return self

    def holds(self, x: Array) -> bool:
        """Return whether this point of the user's has been asked for."""
        return x.tobytes() in self._known

    def to_user(self, U: Array) -> Array:
        """Return the user's points: the start, and those asked for before, exactly as they were."""
        pairs = zip(U, self._coordinates.to_user(U), strict=True)
        return np.array([self._originals.get(u.tobytes(), x) for u, x in pairs])
