"""Continuous responses. A draw matches a trial if it falls in the *window* around the observed response.

The windows of one condition are the cells of its stream. Unlike discrete cells they may overlap, which
leaves each trial's estimate as it is and adds covariances to the variance of their sum.

Cells with the same stream and the same discrete responses form a *group*. The groups' ranges of the first
continuous response are laid end to end on one *line*, so that one sort counts the matches in all windows.
"""

from functools import cached_property

import numpy as np
lazy from scipy import sparse

from pyibs._columns import missing
from pyibs._responses import Responses
from pyibs._special import trigamma
from pyibs._streams import Counter, Streams, split_by_responses
from pyibs._types import Array, Column, Counts, Design, Mask

_EDGE_SLACK = 1e-9  # Of a half-width. A draw right on the edge matches, however the arithmetic rounds.
_LINE_ACCURACY = 1e-6  # Draws are shared only if the line resolves this share of the narrowest window.


def as_floats(column: Column) -> Array:
    """Return continuous responses as floats, with NaN for any kind of missing value."""
    if column.dtype == object:
        column = np.where(missing(column), np.nan, column)
    return column.astype(float, copy=False)


class Windows(Responses):
    """Observed responses, of which those in ``half_widths`` are continuous.

    A response may be *absent*: missing or, if continuous, infinite. It then matches an absent draw.

    Attributes
    ----------
    labels : Responses
        What must match exactly: the discrete responses, and whether each response is absent.
    low, high : (D, N)
        The edges of the windows, for ``D`` continuous responses.
    """

    def __init__(self, columns: list[Column], half_widths: dict[int, Array]) -> None:
        self.continuous = tuple(half_widths)
        absent = [self._absent(index, column) for index, column in enumerate(columns)]
        # Where a response is absent, an ordinary value stands in for it, in the data and in the draws alike.
        self._stand_ins = {
            index: 0.0 if gaps.all() else columns[index][~gaps][0]
            for index, gaps in enumerate(absent)
            if gaps.any()
        }
        super().__init__(self._fill(columns)[0])
        labels, self.centres = self.split(columns)
        self.labels = Responses(labels, self.n_trials)
        widths = np.array(list(half_widths.values()))
        self.low = np.array(self.centres) - widths * (1 + _EDGE_SLACK)
        self.high = np.array(self.centres) + widths * (1 + _EDGE_SLACK)
        self._is_absent = [absent[index] for index in self.continuous]
        self.log_volume = np.where(self._is_absent, 0, np.log(2 * widths)).sum(axis=0)

    def _absent(self, index: int, column: Column) -> Mask:
        return ~np.isfinite(as_floats(column)) if index in self.continuous else missing(column)

    def _fill(self, columns: list[Column]) -> tuple[list[Column], list[Column]]:
        """Return the columns with their stand-ins, and for each that may need any, where it does."""
        filled, gaps = list(columns), []
        for index, stand_in in self._stand_ins.items():
            gaps.append(absent := self._absent(index, columns[index]))
            if absent.any():
                filled[index] = np.where(absent, np.array([stand_in]), columns[index])
        return filled, gaps

    def split(self, columns: list[Column]) -> tuple[list[Column], list[Array]]:
        """Return the labels of some responses, and their continuous values."""
        filled, gaps = self._fill(columns)
        discrete = [column for index, column in enumerate(filled) if index not in self.continuous]
        return discrete + gaps, [as_floats(filled[index]) for index in self.continuous]

    def check_types(self, simulated: list[Column]) -> None:
        """Refuse simulated responses that can never match, for their type."""
        super().check_types(self._fill(simulated)[0])

    def matches(self, simulated: list[Column], trials: Counts, counts: Counts | int) -> Mask:
        """Return which draws fall in the window of their trial; ``trials`` drew ``counts`` each in turn."""
        labels, values = self.split(simulated)
        matched = self.labels.matches(labels, trials, counts) if labels else np.ones(len(values[0]), bool)
        for x, low, high in zip(values, self.low, self.high, strict=True):
            matched &= x >= low.take(trials).repeat(counts)
            matched &= x <= high.take(trials).repeat(counts)
        return matched

    def explain_window(self, simulated: list[Column], trial: int) -> list[str]:
        """Say how some draws missed the continuous responses of a trial."""
        notes = []
        for index, low, high, absent in zip(
            self.continuous, self.low, self.high, self._is_absent, strict=True
        ):
            values = as_floats(simulated[index])
            finite = values[np.isfinite(values)]
            needed = "be absent (NaN)" if absent[trial] else f"lie from {low[trial]:.4g} to {high[trial]:.4g}"
            seen = f"ranged from {finite.min():.4g} to {finite.max():.4g} and " if len(finite) else ""
            notes.append(
                f"For this trial, response {index} must {needed}; in the last request it {seen}was absent "
                f"in {1 - len(finite) / len(values):.0%} of the draws."
            )
        return notes


class WindowStreams(Streams):
    """Streams in which each trial is a cell of its own.

    Attributes
    ----------
    low, high : (D, C)
        The edges of the cells, with the first response on the line.
    """

    def __init__(self, design: Design, windows: Windows) -> None:
        self.windows = windows
        margin = (windows.high[0] - windows.low[0]).max()
        self._start = windows.low[0].min() - margin
        self._span = windows.high[0].max() + margin - self._start
        super().__init__(design, windows)
        if not self.mixed:
            return
        group = self._group.take(self.cell_trial)
        self.low, self.high = (
            self._place(group, list(edge[:, self.cell_trial])) for edge in (windows.low, windows.high)
        )
        # Windows that overlap err together, so a crowd of them counts as one cell.
        observed = self._place(self._group, windows.centres)
        self.n_extra_cells = np.maximum(self.by_stream(1 / self.counter().count(observed)) - 1, 0)

    def _share(self, condition: Counts) -> tuple[Counts, Counts] | None:
        if not self.windows.labels.can_be_numbered():
            return None
        self._group, self._lookups = split_by_responses(condition, self.windows.labels)
        resolution = np.spacing((self._group.max() + 2) * self._span)
        if resolution > _LINE_ACCURACY * (self.windows.high[0] - self.windows.low[0]).min():
            return None
        return condition[None], condition.argsort(kind="stable").argsort()[None]

    def _place(self, group: Counts, values: list[Array]) -> Array:
        """Return points of shape (D, n), with the first response on the line. NaN lands in a margin."""
        line = values[0] - self._start
        np.fmin(np.fmax(line, 0, out=line), self._span, out=line)
        line += group * self._span
        return np.array([line, *values[1:]]) if len(values) > 1 else line[None]

    def classify(self, simulated: list[Column], streams: Counts, counts: Counts) -> Array:
        """Return the draws as points; ``streams`` drew ``counts`` each in turn."""
        labels, values = self.windows.split(simulated)
        return self._place(self._look_up(self.windows.labels, labels, streams.repeat(counts)), values)

    def counter(self) -> Counter:
        """Return an empty count of matches."""
        if not self.mixed:
            return Counter(self)
        return _IntervalCounter(self) if len(self.low) == 1 else _BoxCounter(self)

    @cached_property
    def edges(self) -> tuple[Array, Counts, Counts]:
        """The sorted edges on the line, the rank of each cell's two (2, C), and the stream of each edge."""
        edges = np.concatenate([self.low[0], np.nextafter(self.high[0], np.inf)])
        order = edges.argsort()
        return edges[order], order.argsort().reshape(2, -1), np.tile(self.stream, 2)[order]


class _WindowCounter(Counter):
    """What is common to windows of one and of several dimensions."""

    streams: WindowStreams

    def add_block(self, simulated: list[Column], streams: Counts, counts: Counts) -> None:
        self.add(self.streams.classify(simulated, streams, counts))

    def overlap(self, weight: Array, a: Counts) -> Array:
        # Each match moves its cell's estimate by about w / h. This form of it makes the squares of a cell's
        # own matches add up to the variance of `pyibs._statistic`, so that only the cross terms are left.
        influence = weight * np.sqrt(trigamma(a) / np.maximum(self.hits, 1))
        return self._sum_of_squares(influence) - self.streams.by_stream(self.hits * influence**2)

    def _sum_of_squares(self, influence: Array) -> Array:
        """Total the influence of the cells that each draw matches, square it, and sum over each stream."""
        raise NotImplementedError

    def locate(self, classified: Array, cells: Counts) -> tuple[Counts, Counts]:
        low, high, order = self.streams.low, self.streams.high, classified[0].argsort()
        line, *other_axes = classified.take(order, axis=1)
        first, last = line.searchsorted(low[0].take(cells)), line.searchsorted(high[0].take(cells), "right")
        positions, found = [order[:0]], np.zeros(len(cells), dtype=np.intp)
        for index in np.flatnonzero(last > first).tolist():
            # Only the draws in the cell's stretch of the line need to be checked on the other axes.
            cell, stretch, inside = cells[index], slice(first[index], last[index]), np.True_
            for axis, values in enumerate(other_axes, 1):
                inside &= (values[stretch] >= low[axis, cell]) & (values[stretch] <= high[axis, cell])
            positions.append(np.sort(order[stretch][inside], axis=None))
            found[index] = len(positions[-1])
        return np.concatenate(positions), found


class _IntervalCounter(_WindowCounter):
    """For one continuous response. It is enough to know how many draws fell below each edge."""

    def __init__(self, streams: WindowStreams) -> None:
        super().__init__(streams)
        self._edges, (self._opens, self._closes), self._stream = streams.edges
        self._below = np.zeros(len(self._edges), dtype=np.intp)

    def count(self, classified: Array) -> Counts:
        below = np.sort(classified[0]).searchsorted(self._edges)
        return below.take(self._closes) - below.take(self._opens)

    def add(self, classified: Array) -> None:
        self._below += np.sort(classified[0]).searchsorted(self._edges)
        self.hits[:] = self._below.take(self._closes) - self._below.take(self._opens)

    def _sum_of_squares(self, influence: Array) -> Array:
        steps = np.empty(len(self._edges))
        steps[self._opens], steps[self._closes] = influence, -influence
        squares = (self._below[1:] - self._below[:-1]) * steps.cumsum()[:-1] ** 2
        return np.bincount(self._stream[:-1], squares).astype(float)


class _BoxCounter(_WindowCounter):
    """For several continuous responses. It keeps the number of draws that each two cells have in common."""

    def __init__(self, streams: WindowStreams) -> None:
        super().__init__(streams)
        self._cells = np.arange(len(self.hits))
        self._common = sparse.csr_array((len(self.hits), len(self.hits)))

    def count(self, classified: Array) -> Counts:
        return self.locate(classified, self._cells)[1]

    def add(self, classified: Array) -> None:
        draws, found = self.locate(classified, self._cells)
        entries = np.ones(len(draws)), draws, np.append(0, found.cumsum())
        incidence = type(self._common)(entries, shape=(len(found), classified.shape[1]))
        self._common = self._common + incidence @ incidence.T
        self.hits += found

    def _sum_of_squares(self, influence: Array) -> Array:
        return self.streams.by_stream(influence * (self._common @ influence))
