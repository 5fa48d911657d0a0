"""Checks of arguments that the solvers share."""

import numbers
from typing import TypeGuard

import numpy as np


def is_number(value: object) -> TypeGuard[float]:
    """Return whether ``value`` is a real number. ``True`` is not one."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_whole(value: object) -> TypeGuard[float]:
    """Return whether ``value`` is a whole number. A float such as ``1e5`` is one; ``True`` is not."""
    return is_number(value) and (isinstance(value, numbers.Integral) or float(value).is_integer())


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return the argument ``name`` as an int, or raise ``ValueError``. An array of one entry will do."""
    number = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    if not is_whole(number) or number < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(number)
