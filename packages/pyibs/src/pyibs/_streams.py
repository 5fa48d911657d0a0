"""Which trials share draws, and the counting of their matches.

A *stream* is a sequence of independent draws for one design row. A *cell* is one distinct response observed
for that row: it stands for all the trials with that row and response. Cells are sorted by stream.
``G`` counts streams and ``C`` cells.
"""

from functools import cached_property

import numpy as np

from pyibs._columns import first_positions, number_values
from pyibs._designs import number_conditions
from pyibs._responses import FEW_VALUES, Responses
from pyibs._types import Array, Column, Counts, Design

# Near the best fit, each cell beyond a stream's first adds a squared normal to the error. A sum of only a few
# is too skewed for an SD to describe, so data with few conditions get several independent streams for each.
MIN_ERROR_TERMS = 24
_DENSE_KEYS = 2**21


class _Lookup:
    """Finds the position of keys among some sorted ones. Any other key gets the position after the last."""

    def __init__(self, keys: Counts, n_possible: int) -> None:
        self.keys, self.n_possible = keys, n_possible

    @cached_property
    def _table(self) -> Counts:
        table = np.full(self.n_possible, len(self.keys))
        table[self.keys] = np.arange(len(self.keys))
        return table

    def __call__(self, keys: Counts) -> Counts:
        if self.n_possible <= _DENSE_KEYS:
            return self._table.take(keys)
        found = self.keys.searchsorted(keys)
        return np.where(self.keys.take(found, mode="clip") == keys, found, len(self.keys))


def _count_copies(condition: Counts, responses: Responses) -> int:
    """Return the number of independent streams that each condition needs."""
    if condition.max() >= MIN_ERROR_TERMS:
        return 1
    cell = split_by_responses(condition[None], responses)[0][0]
    n_responses = np.bincount(condition[first_positions(cell)])
    n_terms = int(np.maximum(n_responses - 1, 1).sum())
    return -(-MIN_ERROR_TERMS // n_terms) if n_responses.max() > 1 else 1


def split_by_responses(stream: Counts, responses: Responses) -> tuple[Counts, list[_Lookup]]:
    """Split streams by one response column after another. Return the cells, and a lookup for each step."""
    cell, lookups = stream, []
    for column in responses.columns:
        assert column.codes is not None
        radix = len(column.examples) + 1
        keys = (cell * radix + column.codes).ravel()
        n_possible = (int(cell.max()) + 2) * radix
        cell = number_values(keys).reshape(stream.shape)
        lookups.append(_Lookup(keys[first_positions(cell.ravel())], n_possible))
    return cell, lookups


class Streams:
    """The streams and cells of a data set.

    Attributes
    ----------
    cell : (copies, N)
        The cells that estimate each trial: one in each independent copy of its stream.
    stream, cell_trial, cell_size : (C,)
        The stream of each cell, one of its trials, and their number.
    trial, size, first_cell : (G,)
        A trial with each stream's design row, the number of those, and the stream's first cell.
    is_mixed, n_extra_cells : (G,)
        Whether each stream has several cells, and how many after its first.
    mixed : bool
        Whether any stream has several cells. If not, streams and cells are the same.
    """

    def __init__(self, design: Design, responses: Responses) -> None:
        self.responses, n = responses, responses.n_trials
        self._lookups: list[_Lookup] = []
        condition = number_conditions(design, n)
        shared = self._share(condition) if condition.max() < n - 1 else None
        stream, self.cell = shared or (np.arange(n)[None], np.arange(n)[None])
        first = first_positions(self.cell.ravel())
        self.copies = len(stream)
        self.stream, self.cell_trial = stream.ravel()[first], first % n
        self.first_cell = first_positions(self.stream)
        self.trial = self.cell_trial[self.first_cell]
        self.size, self.cell_size = np.bincount(stream.ravel()), np.bincount(self.cell.ravel())
        self.n_extra_cells: Column = np.diff(self.first_cell, append=len(self.stream)) - 1
        self.is_mixed = self.n_extra_cells > 0
        self.mixed = bool(self.is_mixed.any())

    def _share(self, condition: Counts) -> tuple[Counts, Counts] | None:
        """Return the stream and the cell of each copy of each trial, or None if draws cannot be shared."""
        if not self.responses.can_be_numbered():
            return None
        stream = (
            condition + (condition.max() + 1) * np.arange(_count_copies(condition, self.responses))[:, None]
        )
        cell, self._lookups = split_by_responses(stream, self.responses)
        return stream, cell

    def by_cell(self, per_trial: Array | float) -> Array:
        """Share a quantity of each trial equally among its copies, and total it for each cell."""
        if np.ndim(per_trial) == 0:
            return self.cell_size * (per_trial / self.copies)
        return np.bincount(self.cell.ravel(), np.tile(per_trial, self.copies)) / self.copies

    def by_stream(self, per_cell: Array) -> Array:
        """Total a quantity over the cells of each stream."""
        return np.add.reduceat(per_cell, self.first_cell) if self.mixed else per_cell

    def to_cells(self, per_stream: Column) -> Column:
        """Give each cell the value of its stream."""
        return per_stream.take(self.stream) if self.mixed else per_stream

    def classify(self, simulated: list[Column], streams: Counts, counts: Counts) -> Column:
        """Return the cell that each draw matches, or ``C``; ``streams`` drew ``counts`` each in turn."""
        return self._look_up(self.responses, simulated, streams.repeat(counts))

    def _look_up(self, responses: Responses, simulated: list[Column], stream: Counts) -> Counts:
        """Follow the steps of `split_by_responses` for some draws. This overwrites ``stream``."""
        cell = stream
        for column, values, lookup in zip(responses.columns, simulated, self._lookups, strict=True):
            cell *= len(column.examples) + 1
            cell += column.encode(values)
            cell = lookup(cell)
        return cell

    def counter(self) -> Counter:
        """Return an empty count of matches."""
        return Counter(self)


class Counter:
    """The matches of each cell so far. ``classified`` is what `Streams.classify` returns, a draw a column."""

    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self.hits = np.zeros(len(streams.stream), dtype=np.intp)

    def count(self, classified: Column) -> Counts:
        """Return the number of these draws that match each cell."""
        return np.bincount(classified, minlength=len(self.hits) + 1)[:-1]

    def add(self, classified: Column) -> None:
        """Add some draws to the count."""
        self.hits += self.count(classified)

    def add_block(self, simulated: list[Column], streams: Counts, counts: Counts) -> None:
        """Classify and add a whole request, by a shortcut if there is one."""
        responses, hits = self.streams.responses, self.hits
        starts, column = counts.cumsum() - counts, responses.columns[0]
        if not self.streams.mixed:
            matched = responses.matches(simulated, self.streams.trial.take(streams), counts)
            hits[streams] += np.add.reduceat(matched, starts, dtype=np.intp)
        elif len(simulated) == 1 and (n_codes := len(column.examples)) <= FEW_VALUES:
            for code in range(n_codes):
                cell = self.streams._lookups[0](streams * (n_codes + 1) + code)
                found = np.add.reduceat(column.equals_code(simulated[0], code), starts, dtype=np.intp)
                observed = cell < len(hits)
                hits[cell[observed]] += found[observed]
        else:
            self.add(self.streams.classify(simulated, streams, counts))

    def locate(self, classified: Column, cells: Counts) -> tuple[Counts, Counts]:
        """Return the positions of the matches of some sorted cells, cell after cell, and their numbers."""
        is_wanted = np.zeros(len(self.hits) + 1, dtype=bool)
        is_wanted[cells] = True
        positions = is_wanted.take(classified).nonzero()[0]
        matched = classified.take(positions)
        return positions.take(matched.argsort(kind="stable")), self.count(matched).take(cells)

    def overlap(self, weight: Array, a: Counts) -> Array | float:
        """Return the variance that each stream gains from draws that match several cells at once."""
        return 0.0
