"""The windows of ``tolerance="auto"``. They depend on the data alone, and not on the order of its rows.

A window of half-width ``h`` adds ``h**2 / 3`` to the variance of the model's responses. Standard errors fall
as ``N**-0.5``, so widths fall as ``N**-0.25`` to keep that bias at a fixed share of them.
"""

from collections.abc import Iterable

import numpy as np

from pyibs._columns import as_numbers, number_rows
from pyibs._types import Array, Column

_REFERENCE_TRIALS = 300  # The shares below hold for this many trials.
_FLANKS = (0.1, 0.3, 0.7, 0.9)  # The quantiles between which the lower and the upper flank lie.
_SHARE_OF_FLANK = 0.1  # The half-width on a flank, relative to the flank's length.
_OUTLYING_FLANKS = 1.5  # A response this many lengths beyond its flank is an outlier,
_WIDENING = 0.15  # whose half-width grows by this share of any further distance.
_SHARE_OF_TRIALS = 0.1  # The most that a window may hold, unless typical windows are as wide.
_MOST_OF_SCATTER = 0.2  # The typical half-width, relative to the scatter between trials of similar inputs.
_MOST_HALVINGS = 8
_MOST_LEVELS = 20  # A response with more distinct values than this is continuous.


def looks_continuous(values: Array) -> bool:
    """Return whether some finite numbers are measurements rather than codes or ratings."""
    n_distinct = len(np.unique(values))
    return n_distinct > _MOST_LEVELS or (n_distinct > max(2, len(values) / 2) and bool((values % 1).any()))


def _reach_of_neighbours(values: Array, n_neighbours: int) -> Array:
    """Return the distance from each value to the farthest of its nearest neighbours."""
    ordered = np.sort(values)
    # The nearest neighbours are a run of sorted values: the one whose midpoint is just below or just above.
    starts, ends = ordered[:-n_neighbours], ordered[n_neighbours:]
    above = ((starts + ends) / 2).searchsorted(values)
    runs = np.clip([above - 1, above], 0, len(starts) - 1)
    return np.maximum(values - starts[runs], ends[runs] - values).min(axis=0)


def _scatter_given(values: Array, column: Column) -> float:
    """Return the typical difference between the responses of trials that are adjacent in another column."""
    numbers = as_numbers(column) if column.ndim == 1 else None
    key = number_rows([column], len(column)) if numbers is None else numbers
    known = ~np.isnan(key)
    by_value = np.lexsort([key[known], values[known]])
    values, key = values[known][by_value], key[known][by_value]
    steps = np.sign(np.diff(key))
    if numbers is not None and abs(steps.sum()) == np.count_nonzero(steps) > len(values) / 4:
        return (
            np.inf
        )  # It follows the responses in perfect order, so it was made from them, as a logarithm is.
    order = np.lexsort([np.random.default_rng(0).permutation(len(key)), key])
    differences = np.abs(np.diff(values[order]))
    if numbers is None:  # Labels have no order, so only equal ones are adjacent.
        differences = differences[np.diff(key[order]) == 0]
    return float(np.median(differences)) if len(differences) > len(known) / 4 else np.inf


def auto_half_widths(values: Array, other_columns: Iterable[Column]) -> Array:
    """Return a half-width for each of some finite responses, of which at least two differ."""
    shrinkage = (_REFERENCE_TRIALS / len(values)) ** 0.25
    # Windows are narrow on a steep flank, such as the fast edge of response times, and wide in a long tail.
    outer_low, inner_low, inner_high, outer_high = np.quantile(values, _FLANKS)
    flank = np.interp(values, [outer_low, outer_high], [inner_low - outer_low, outer_high - inner_high])
    beyond = np.abs(values - np.clip(values, outer_low, outer_high))
    outlying = np.maximum(beyond - _OUTLYING_FLANKS * flank, 0)
    widths = shrinkage * (_SHARE_OF_FLANK * flank + _WIDENING * outlying)

    # A flank may span the gap between two narrow modes.
    reach = _reach_of_neighbours(values, int(np.ceil(_SHARE_OF_TRIALS * shrinkage * len(values))))
    widths = np.minimum(widths, np.maximum(reach, np.median(reach)))
    typical = float(np.median(widths))

    # Where responses track a stimulus closely, their overall spread overstates the noise to be resolved.
    scatter = min((_scatter_given(values, column) for column in other_columns), default=np.inf)
    for _ in range(_MOST_HALVINGS):
        if typical > _MOST_OF_SCATTER * shrinkage * scatter:
            typical, widths = typical / 2, widths / 2

    # Rounded responses lie on a grid. Edges halfway between its points give each window its due share.
    step = np.diff(np.unique(values)).min()
    return (np.floor(widths / step) + 0.5) * step
