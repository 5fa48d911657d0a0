"""Finding the columns that were computed from a response, as ``correct`` is from a choice and a stimulus."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
lazy import pandas as pd

MAX_LEVELS = 20
"""A column with more values than this is taken to be continuous."""
MIN_SURPRISE = 20.0
"""Minus the log of the chance that an independent column would follow the response so exactly."""


def derived_columns(
    rows: pd.DataFrame,
    candidates: Sequence[Hashable],
    responses: Sequence[Hashable],
    inputs: Sequence[Hashable],
    by: Sequence[Hashable],
) -> list[Hashable]:
    """Return the candidates that, in every group, a response fixes together with one of the ``inputs``."""
    discrete = [name for name in rows if 1 < rows[name].nunique() <= MAX_LEVELS]
    contexts = [[*(rows[name] for name in by), own] for name in inputs for own in _levels(rows[name])]
    return [
        name
        for name in candidates
        if name in discrete
        and any(
            _surprise(rows[name], rows[response], context) > MIN_SURPRISE
            for response in responses
            if response in discrete
            for context in contexts
        )
    ]


def _levels(column: pd.Series) -> Iterator[pd.Series]:
    """Yield the column, and for numbers their sign, which often says what response is right."""
    yield column
    if column.dtype.kind in "if":
        yield np.sign(column).where(column != 0)


def _surprise(column: pd.Series, response: pd.Series, context: list[pd.Series]) -> float:
    """Return 0 unless the response and the context fix the column, and else how unlikely that is."""
    cells = column.groupby([*context, response], observed=True)
    if cells.nunique().max() != 1:
        return 0.0
    alike = column.groupby([*context, column], observed=True).transform("count")
    shares = alike / column.groupby(context, observed=True).transform("count")
    return float(-np.log(shares[cells.cumcount() > 0]).sum())  # A cell's first row may have any value.
