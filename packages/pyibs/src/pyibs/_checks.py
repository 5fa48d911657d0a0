"""Checks of arguments. Each error names the argument and the value received."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

from pyibs._types import Array, Counts, Mask, Simulator

MAX_REPEATS = 10**9  # Far beyond any use, and far below where counts of draws would overflow.
MAX_WEIGHT = 1e100  # Squares and their sums stay finite.


def _number(name: str, value: object, expected: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be {expected}, got {value!r}.")
    return int(value) if isinstance(value, Integral) else float(value)


def count(name: str, value: object, least: int = 1) -> int:
    """Return a whole number, which may have been given as a float such as ``1e5``."""
    if type(value) is int and value >= least:
        return value
    expected = f"a whole number of at least {least}"
    number = _number(name, value, expected)
    if not (math.isfinite(number) and number == int(number) and number >= least):
        raise ValueError(f"{name} must be {expected}, got {value!r}.")
    return int(number)


def positive(name: str, value: object, *, finite: bool = False) -> float:
    """Return a number above 0."""
    expected = "a finite number above 0" if finite else "a number above 0, or inf"
    number = _number(name, value, expected)
    if not number > 0 or (finite and math.isinf(number)):
        raise ValueError(f"{name} must be {expected}, got {value!r}.")
    return float(number)


def flag(name: str, value: object) -> bool:
    """Return a strict boolean."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def function(name: str, value: object) -> Simulator:
    """Return a callable."""
    if not callable(value):
        raise TypeError(f"{name} must be callable, got {value!r}. Pass the function itself.")
    return value


def _per_trial(name: str, value: object, n_trials: int) -> Array:
    try:
        numbers = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be one number or one for each trial: {error}") from None
    if numbers.dtype == object:  # Such as a nullable pandas column.
        numbers = np.array(numbers.tolist())
    if numbers.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold numbers, got values of dtype {numbers.dtype}.")
    if numbers.shape not in {(), (n_trials,)}:
        raise ValueError(
            f"{name} must be one number or one for each trial, of shape ({n_trials},); "
            f"got shape {numbers.shape}."
        )
    return np.broadcast_to(numbers, n_trials).astype(float)


def _refuse_first(name: str, numbers: Array, valid: Mask, expected: str) -> None:
    if not valid.all():
        trial = int(np.argmin(valid))
        raise ValueError(f"{name} must be {expected}, got {numbers[trial]} for trial {trial}.")


def repeats(value: object, n_trials: int) -> int | Counts:
    """Return ``num_reps`` as one count, or as one a trial if they differ."""
    if (np.isscalar(value) or value is None) and (n_reps := count("num_reps", value)) <= MAX_REPEATS:
        return n_reps
    numbers = _per_trial("num_reps", value, n_trials)
    whole = (numbers >= 1) & (numbers <= MAX_REPEATS) & (numbers == np.floor(numbers))
    _refuse_first("num_reps", numbers, whole, f"a whole number from 1 to {MAX_REPEATS:,}")
    return int(numbers[0]) if (numbers == numbers[0]).all() else numbers.astype(np.intp)


def weights(value: object, n_trials: int, name: str) -> Array:
    """Return weights as one a trial."""
    numbers = _per_trial(name, value, n_trials)
    _refuse_first(name, numbers, (numbers >= 0) & (numbers <= MAX_WEIGHT), f"from 0 to {MAX_WEIGHT}")
    return numbers


def listing(items: Collection[object], limit: int = 8) -> str:
    """Spell out the first few of some values for a message."""
    shown = items[:limit].tolist() if isinstance(items, np.ndarray) else list(items)[:limit]
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(repr, shown)) + rest
