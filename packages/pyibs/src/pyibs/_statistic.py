"""The block-and-tail estimator: IBS (van Opheusden, Acerbi & Ma, 2020) given its sufficient statistic.

A stream draws a *block* of ``M`` responses, then a *tail* until each of its cells has ``m`` matches. The
draw that ends a tail is set aside, which leaves ``n`` draws in an exchangeable order, ``h`` of them in a
given cell. With ``a = h + 1`` and ``b = n + 1``, and total weights ``w`` for the cells of a stream,

    sum(w * (psi(b) - psi(a)))                      estimates  -sum(w * log(p)),
    sum(w**2 * psi1(a)) - sum(w)**2 * psi1(b)       estimates its variance,

both without bias, provided that ``M`` and ``m`` do not depend on the stream's own draws. Where cells
overlap, as windows do, the first holds as it is and the second gains their covariances.
"""

from typing import NamedTuple

import numpy as np

from pyibs._result import LikelihoodEstimate
from pyibs._special import digamma, trigamma
from pyibs._streams import Streams
from pyibs._types import Array, Counts

_FEW_MISSES = 20
_ADDED_MISSES = 2  # With these, 2 SDs cover a Poisson count at least 93% of the time, whatever its mean.


class Statistic(NamedTuple):
    """What the draws say of each cell, under some weights."""

    streams: Streams
    weight: Array  # (C,)
    hits: Counts  # (C,) matches, and
    drawn: Counts  # (G,) draws, counting any that was set aside
    a: Counts  # (C,)
    b: Counts  # (G,)
    overlap: Array | float = 0.0  # (G,) the covariances of cells that have draws in common

    def has_misses(self) -> bool:
        """Return whether any draw failed to match some cell of its stream."""
        return bool((self.a < self.streams.to_cells(self.b)).any())

    def neg_log_p(self) -> Array:
        """Estimate ``-log p`` for each cell."""
        return self.streams.to_cells(digamma(self.b)) - digamma(self.a)

    def cell_variances(self) -> Array:
        """Estimate the variances of `neg_log_p`."""
        return trigamma(self.a) - self.streams.to_cells(trigamma(self.b))

    def stream_variances(self) -> Array:
        """Estimate the variance of each stream's weighted total. With several cells it may be negative."""
        if not self.streams.mixed:
            return self.weight**2 * self.cell_variances()
        total = self.streams.by_stream
        return (
            total(self.weight**2 * trigamma(self.a))
            - total(self.weight) ** 2 * trigamma(self.b)
            + self.overlap
        )

    def _second_order_variance(self) -> float:
        """Return the variance that remains where the first-order errors of a stream's cells cancel."""
        n_weighted = self.streams.by_stream((self.weight > 0).astype(float))
        n_terms = np.minimum(np.maximum(n_weighted - 1, 0), self.streams.n_extra_cells)
        return float(n_terms @ (self.streams.by_stream(self.weight) / self.b) ** 2) / 2

    def _chance_scatter(self) -> float:
        """Return the part of the variance estimate that is due to copies of a cell disagreeing by chance.

        Its mean is zero, by Wald's identity. Left in, it would shrink the SD just when the error is large.
        """
        copies = self.streams.copies
        hits, drawn = self.hits.reshape(copies, -1), self.streams.to_cells(self.drawn).reshape(copies, -1)
        all_hits, all_drawn = hits.sum(axis=0), drawn.sum(axis=0)
        p = all_hits / all_drawn
        expected = p * (1 - p) * (drawn * (1 - drawn / all_drawn)).sum(axis=0)
        # Half the second derivative of w**2 * psi1(h + 1) in h.
        curvature = self.weight[: len(p)] ** 2 / np.maximum(all_hits / copies, 2) ** 3
        return float(curvature @ (((hits - drawn * p) ** 2).sum(axis=0) - expected))

    def _allowance_for_few_misses(self) -> Array | None:
        """Return what a few more misses would add to the variance of each cell, if misses were few.

        The error is then that of a small count, and the fewer the misses, the more they understate it.
        """
        b = self.streams.to_cells(self.b)
        if (b - self.a)[self.weight > 0].sum() >= _FEW_MISSES:
            return None
        return _ADDED_MISSES / (b * float(b.sum()))  # A miss falls on a cell in proportion to its draws.

    def estimate(
        self, stream_variances: Array, per_trial: bool = False, *, may_miss: bool
    ) -> LikelihoodEstimate:
        """Return the weighted total and its variance, which can be 0 only if no draw ``may_miss``."""
        streams, neg_log_p, variance = self.streams, self.neg_log_p(), float(stream_variances.sum())
        if streams.copies > 1:
            variance -= self._chance_scatter()
        if streams.mixed:
            variance = max(variance, self._second_order_variance())
        allowance = self._allowance_for_few_misses() if may_miss else None
        if allowance is not None:
            variance += float(self.weight**2 @ allowance)
        estimate = LikelihoodEstimate(float(self.weight @ neg_log_p), variance)
        if per_trial:
            cell_variances = self.cell_variances() + (0 if allowance is None else allowance)
            estimate.trial_values = neg_log_p.take(streams.cell).mean(axis=0)
            estimate.trial_variances = cell_variances.take(streams.cell).mean(axis=0) / streams.copies
        return estimate
