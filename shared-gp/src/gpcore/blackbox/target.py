"""Calling the user's target, and reading what it returns."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpcore.blackbox.bounds import unmasked
from gpcore.types import Array

_NOT_A_SCALAR = "The returned function value must be a finite real-valued scalar."
_SKIP = "To avoid such points and go on, set the option on_failure='skip'."


@dataclass(frozen=True)
class Outcome:
    """One call. ``sd`` is NaN unless supplied. If the call failed, ``y`` is NaN and ``error`` says why."""

    y: float
    sd: float = math.nan
    seconds: float = 0.0
    error: Exception | None = None


@dataclass(frozen=True)
class Target:
    """A user's function and its calling convention."""

    fun: Callable[..., Any]
    returns_sd: bool = False
    vectorized: bool = False

    def __call__(self, X: Array) -> list[Outcome]:
        """Evaluate the rows of ``X``, of which there is one unless the function is vectorized.

        A failure at a point is returned. A result of the wrong form is a fault in the program, and raises.
        """
        start = time.perf_counter()
        try:
            returned = self.fun(X.copy() if self.vectorized else X[0].copy())  # It may edit its argument.
        except Exception as error:
            error.add_note(f"The target was called at {show(X)}.")
            if is_fatal(error):
                raise
            return [Outcome(math.nan, error=error)] * len(X)
        seconds = max((time.perf_counter() - start) / len(X), math.ulp(0))  # A time of 0 marks an exception.
        return read_outcomes(X, *self._split(returned, X), seconds)

    def _split(self, returned: object, X: Array) -> tuple[object, object]:
        if not self.returns_sd:
            return returned, None
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ValueError(
                "With specify_target_noise, the target needs to return a tuple (f, sd). "
                f"At {show(X)} it returned {returned!r:.200}."
            )
        return returned[0], returned[1]


def read_outcomes(X: Array, values: object, sds: object, seconds: float = 0.0) -> list[Outcome]:
    """Return an outcome for each row of ``X``. ``sds`` is ``None`` if the target supplies none."""
    ys = _numbers(values, len(X))
    if ys is None:
        each = f" for each of the {len(X)} points" if len(X) > 1 else ""
        raise ValueError(
            f"{_NOT_A_SCALAR} At {show(X)} the target returned {values!r:.200}. Return one number{each}, "
            "or set the option specify_target_noise=True to return (value, sd)."
        )
    if sds is None:
        return [_outcome(x, y, None, seconds) for x, y in zip(X, ys, strict=True)]
    noise = _numbers(sds, len(X))
    if noise is None:
        raise _bad_sd(sds, X)
    return [_outcome(x, y, sd, seconds) for x, y, sd in zip(X, ys, noise, strict=True)]


def _numbers(returned: object, n: int) -> list[float] | None:
    """Return ``n`` floats from any container of that many real numbers, or else ``None``."""
    try:
        array = unmasked(returned)
        if array.size == n and array.dtype.kind in "biufO" and max(array.shape, default=1) == n:
            return [float(item) for item in array.flat]
    except TypeError, ValueError, OverflowError:
        pass
    return None


def _outcome(x: Array, y: float, sd: float | None, seconds: float) -> Outcome:
    if not math.isfinite(y):
        error = ValueError(f"{_NOT_A_SCALAR} At {show(x)} the target returned {y}. {_SKIP}")
        return Outcome(math.nan, seconds=seconds, error=error)
    if sd is not None and not 0 <= sd < math.inf:
        return Outcome(math.nan, seconds=seconds, error=_bad_sd(sd, x))
    return Outcome(y, math.nan if sd is None else sd, seconds)


def _bad_sd(sd: object, X: Array) -> ValueError:
    return ValueError(
        f"The target function returned the noise SD {sd!r:.200} at {show(X)}. "
        "The estimated SD must be a finite, positive real-valued scalar, or 0."
    )


def show(X: Array) -> str:
    """Return a point, or several, with all the digits needed to reproduce it."""
    return f"x = {(X[0] if X.ndim == 2 and len(X) == 1 else X).tolist()!s:.2000}"


def is_fatal(error: BaseException) -> bool:
    """Return whether an exception shows a fault in the function as a whole, and so must never be skipped.

    Any package can mark one so, with the attribute ``is_fatal = True``.
    """
    return getattr(error, "is_fatal", False) is True
