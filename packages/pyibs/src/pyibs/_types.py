"""Names for the kinds of array and table that the package passes around."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Counts = NDArray[np.intp]
"""Counts or positions."""
Mask = NDArray[np.bool_]
Column = NDArray[Any]
"""Values of any type, one a row."""
Seed = int | float | np.random.SeedSequence | np.random.Generator | None
Table = Any
"""A pandas, polars or Arrow frame, a structured array or a dictionary of columns. They share no type."""
Design = Table
"""The inputs of the trials: a table, an array with a row for each, or None."""
Parameters = Any
"""Whatever the user's simulator takes as its first argument."""
Simulator = Callable[..., Any]
