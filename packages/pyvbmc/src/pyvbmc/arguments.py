"""Checks of the arguments that several classes take."""

from collections.abc import Iterable

import numpy as np

from gpcore.types import Array


def as_points(x: object, width: int, name: str) -> Array:
    """Return a copy of ``x`` as (n, width). A flat array is one point, or n points if ``width`` is 1."""
    points = given = np.array(x, dtype=float)
    if points.ndim < 2:
        points = points.reshape(-1, 1) if width == 1 else points.reshape(1, -1)
    if points.ndim != 2 or points.shape[1] != width:
        raise ValueError(f"{name} must have shape ({width},) or (n, {width}), got shape {given.shape}.")
    return points


def as_names(names: object, count: int, argument: str) -> tuple[str, ...]:
    """Return ``count`` distinct names."""
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    valid = all(isinstance(name, str) and name for name in listed) and not isinstance(names, set)
    if not valid or len(listed) != count or len(set(listed)) != count:
        raise ValueError(f"{argument} must be a list of {count} distinct strings, got {names!r}.")
    return tuple(map(str, listed))
