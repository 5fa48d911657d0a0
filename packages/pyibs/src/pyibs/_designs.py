"""The inputs of the trials, in the containers that a simulator may be handed."""

from collections.abc import Mapping

import numpy as np

from pyibs import _tables
from pyibs._columns import number_rows
from pyibs._copies import repeat_rows
from pyibs._types import Counts, Design, Table


def as_design(design: Design, n_trials: int, name: str) -> np.ndarray | None:
    """Return a read-only array with a row for each trial, or None if there is no design."""
    if design is None:
        return None
    if isinstance(design, Mapping):
        raise TypeError(
            f"{name} must have a row for each trial, got a dictionary of columns. Pass a DataFrame, with "
            "keep_columns=True to read its columns by name, or use Likelihood."
        )
    try:
        array = np.array(design, ndmin=1, order="C")
    except ValueError:  # Rows of unequal lengths stay as they are.
        array = np.fromiter(design, dtype=object)
    if len(array) != n_trials:
        raise ValueError(
            f"{name} must have a row for each of the {n_trials} trials, got shape {array.shape}."
        )
    array.flags.writeable = False
    return array


def take_rows(design: Design, trials: Counts, counts: Counts | int) -> Table:
    """Return new rows: those of ``trials``, each ``counts`` times. Without a design, the trials' indices."""
    if design is None:
        return trials.repeat(counts)
    if isinstance(design, np.ndarray):
        return repeat_rows(design.take(trials, axis=0), counts)
    if isinstance(design, Mapping):
        return {name: take_rows(column, trials, counts) for name, column in design.items()}
    if _tables.is_other_frame(design):
        return _tables.wrapped(design)[trials.repeat(counts)].to_native()
    rows = design.take(trials.repeat(counts))
    rows.index = range(len(rows))
    return rows


def number_conditions(design: Design, n_trials: int) -> Counts:
    """Number the trials from 0, with one number for those whose design rows are equal."""
    if design is None:
        return np.arange(n_trials)
    if isinstance(design, np.ndarray):
        return number_rows([design], n_trials)
    return number_rows((_tables.column(design, name) for name in _tables.column_names(design)), n_trials)
