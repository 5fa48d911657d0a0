"""Drawing blocks and tails in few requests. `pyibs._statistic` defines them and says what they estimate."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyibs._simulator import Sampler
from pyibs._statistic import Statistic
from pyibs._streams import Streams
from pyibs._types import Array, Column, Counts

# The size of a tail's requests changes their cost, never the estimate.
_PRIOR_MATCHES = 3.0  # The planned match rate counts as this many matches.
_MAX_GROWTH = 2  # A request is at most this many times what its stream has drawn.
_SMALL_REQUEST = 0.004  # Smaller shares of all the draws so far are not worth a request.

# Simulators run up to twice as fast on arrays that fit a processor's cache, but some pay for each request.
_CACHED_ROWS = 2**15
_MOST_PIECES = 6  # So a block is cut into no more requests than this for the cache's sake.

_LARGEST_COUNT = 2.0**53  # Floats hold every whole number up to this.


class DrawPlan(NamedTuple):
    """The effort of one estimate."""

    block: Counts  # (G,) M
    matches: Counts  # (C,) m
    rate: Array  # (C,) the probability of a match that is expected

    def scaled(self, streams: Streams, factor: Array) -> DrawPlan:
        """Return the plan with each stream's effort multiplied by a factor."""
        matches = whole(self.matches * streams.to_cells(factor))
        return DrawPlan(whole(self.block * factor), matches, self.rate)


def whole(amounts: Array | Counts) -> Counts:
    """Round amounts of effort to counts of at least 1."""
    return np.maximum(np.minimum(np.rint(amounts), _LARGEST_COUNT), 1).astype(np.intp)


def _nth_match(positions: Counts, found: Counts, lacking: Counts, ends: Counts) -> Counts:
    """Return the position after each cell's last needed match, or ``ends`` for cells still short.

    ``positions`` lists the matches cell after cell, ``found`` of them for each.
    """
    if not len(positions):
        return ends
    last = positions.take(found.cumsum() - found + lacking - 1, mode="clip")
    return np.where(found >= lacking, last + 1, ends)


class Tally:
    """The draws of every stream at one parameter vector. A second, larger plan continues them."""

    def __init__(self, streams: Streams, sampler: Sampler, weight: Array, cell_reps: Counts) -> None:
        self.streams, self.sampler, self.weight, self.cell_reps = streams, sampler, weight, cell_reps
        self.counter = streams.counter()
        self.hits = self.counter.hits
        self.drawn = np.zeros(len(streams.trial), dtype=np.intp)
        self._last_draws: Column | None = None  # The draw that ended each mixed tail, as it was classified.

    def complete(self, plan: DrawPlan) -> Statistic:
        """Draw until the plan is met."""
        block = self._within_cap(plan.block)
        for streams, counts in self._block_requests(block - self.drawn):
            self.counter.add_block(self._draw(streams, counts), streams, counts)
            self.drawn[streams] += counts
        cells = (self.hits < plan.matches).nonzero()[0]
        while len(cells):
            self._extend_tails(cells, plan)
            cells = cells[self.hits[cells] < plan.matches[cells]]
        in_block = self.drawn == block
        a = self.hits + 1
        if not self.streams.mixed:
            a[~in_block] -= 1
        elif self._last_draws is not None:
            a -= self.counter.count(self._last_draws[..., ~in_block])
        overlap = self.counter.overlap(self.weight, a)
        return Statistic(self.streams, self.weight, self.hits, self.drawn, a, self.drawn + in_block, overlap)

    def _within_cap(self, block: Counts) -> Counts:
        max_iter = self.sampler.limits.max_iter
        if block.max() <= max_iter:
            return block
        cap = float(max_iter) * self.cell_reps.take(self.streams.first_cell) * self.streams.size
        return whole(np.minimum(block, cap))

    def _draw(self, streams: Counts, counts: Counts) -> list[Column]:
        return self.sampler.draw(self.streams.trial.take(streams), counts, int(counts.sum()))

    def _block_requests(self, wanted: Counts) -> Iterator[tuple[Counts, Counts]]:
        """Cut a number of draws for each stream into requests within the limits."""
        limits = self.sampler.limits
        while len(streams := (wanted > 0).nonzero()[0]):
            counts = wanted.take(streams)
            if counts.sum() <= min(limits.max_mem, limits.max_samples, _CACHED_ROWS):
                yield streams, counts
                return
            counts = np.minimum(counts, self._largest_batch(streams))
            ends = counts.cumsum()
            starts, total = ends - counts, int(ends[-1])
            n_for_cache = min(math.ceil(total / _CACHED_ROWS), _MOST_PIECES)
            n_requests = max(math.ceil(total / limits.max_mem), n_for_cache)
            for request in range(n_requests):
                low, high = total * request // n_requests, total * (request + 1) // n_requests
                part = slice(ends.searchsorted(low, "right"), starts.searchsorted(high))
                yield streams[part], np.minimum(ends[part], high) - np.maximum(starts[part], low)
            wanted[streams] -= counts

    def _largest_batch(self, streams: Counts) -> Counts:
        """Return the most that each stream may draw in a request: ``max_samples`` for each of its trials."""
        limits = self.sampler.limits
        most = min(limits.max_samples, limits.max_mem) * self.streams.size.take(streams)
        return np.clip(most // self.streams.copies, 1, limits.max_mem)

    def _extend_tails(self, cells: Counts, plan: DrawPlan) -> None:
        """Make one request for cells that lack matches, and keep each stream's draws up to its stop."""
        streams = self.streams.stream.take(cells)
        hits, drawn = self.hits.take(cells), self.drawn.take(streams)
        lacking = plan.matches.take(cells) - hits
        wait = (drawn + _PRIOR_MATCHES / plan.rate.take(cells)) / (hits + _PRIOR_MATCHES)
        guess = np.minimum(lacking * wait, _MAX_GROWTH * drawn + lacking)
        guess *= max(1, _SMALL_REQUEST * self.sampler.n_samples / guess.sum())
        counts = guess.astype(np.intp) + 1
        near_cap = (drawn + counts).max() > self.sampler.limits.max_iter
        if near_cap:
            counts = np.minimum(counts, self._room(cells))
        if self.streams.mixed:
            self._extend_mixed(cells, streams, counts, lacking)
        else:
            self._extend_single(streams, counts, lacking)
        if near_cap and not self.streams.mixed:
            self._room(cells)

    def _fit_request(self, streams: Counts, counts: Counts) -> tuple[Counts, Counts]:
        """Serve as many streams in full as a request holds, so that a hopeless one meets the cap early."""
        limits = self.sampler.limits
        if counts.sum() <= min(limits.max_mem, limits.max_samples):
            return streams, counts
        counts = np.minimum(counts, self._largest_batch(streams))
        served = counts.cumsum().searchsorted(limits.max_mem, "right")
        return streams[:served], counts[:served]

    def _extend_single(self, streams: Counts, counts: Counts, lacking: Counts) -> None:
        streams, counts = self._fit_request(streams, counts)
        lacking, ends = lacking[: len(streams)], counts.cumsum()
        trials, starts = self.streams.trial.take(streams), ends - counts
        simulated = self.sampler.draw(trials, counts, int(ends[-1]))
        positions = self.streams.responses.matches(simulated, trials, counts).nonzero()[0]
        found = positions.searchsorted(ends) - positions.searchsorted(starts)
        self.hits[streams] += np.minimum(found, lacking)
        self.drawn[streams] += _nth_match(positions, found, lacking, ends) - starts

    def _extend_mixed(self, cells: Counts, owners: Counts, counts: Counts, lacking: Counts) -> None:
        streams, first, owner = np.unique(owners, return_index=True, return_inverse=True)
        streams, counts = self._fit_request(streams, np.maximum.reduceat(counts, first))
        served = owner < len(streams)
        cells, ends = cells[served], counts.cumsum()
        classified = self.streams.classify(self._draw(streams, counts), streams, counts)
        positions, found = self.counter.locate(classified, cells)
        stops = _nth_match(positions, found, lacking[served], ends.take(owner[served]))
        stops = np.maximum.reduceat(stops, first[: len(streams)])

        self.counter.add(classified.compress(np.arange(ends[-1]) < stops.repeat(counts), axis=-1))
        self.drawn[streams] += stops - (ends - counts)
        if self._last_draws is None:
            self._last_draws = np.zeros((*classified.shape[:-1], len(self.drawn)), classified.dtype)
        self._last_draws[..., streams] = classified[..., stops - 1]

    def _room(self, cells: Counts) -> Counts:
        """Return the draws that would take each cell just past the cap; raise if one is past it already.

        The trials of a cell use their stream in turn, so each full set of matches renews the allowance.
        """
        reps, drawn = self.cell_reps.take(cells), self.drawn.take(self.streams.stream.take(cells))
        turns = np.minimum(1 + self.hits.take(cells) // reps, self.streams.cell_size.take(cells))
        room = float(self.sampler.limits.max_iter) * reps * turns + 1 - drawn
        if room.min() > 0:
            return np.minimum(room, _LARGEST_COUNT).astype(np.intp)
        worst, cell = room.argmin(), self.streams.cell
        raise self.sampler.cap_error(
            trial=self.streams.cell_trial[cells[worst]],
            drawn=drawn[worst],
            reps=int(reps[worst]),
            n_open=int(np.isin(cell, cells).any(axis=0).sum()),
            matched=self.hits.take(cell).sum(axis=0) > 0,
        )
