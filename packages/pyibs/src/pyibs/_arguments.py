"""Reading the arguments of `Likelihood`."""

import inspect
from collections.abc import Hashable, Iterable, Mapping
from typing import Literal

from pyibs import _checks
from pyibs._data_set import Names, Tolerance
from pyibs._types import Simulator


def column_names(argument: str, given: str | Iterable[Hashable]) -> Names:
    """Return one name, or several different ones, as a tuple."""
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if given is None or len(set(names)) < len(names):
        raise ValueError(
            f"{argument} must be the name of a column or a list of different names, got {given!r}."
        )
    return names


def tolerances(
    tolerance: Tolerance | Mapping[str, Tolerance] | None, response: Names
) -> dict[Hashable, Tolerance] | Literal["auto"]:
    """Return the tolerance of each continuous response, or ``"auto"`` if the data must show them."""
    if tolerance is None:
        return {}
    if not isinstance(tolerance, Mapping):
        if tolerance == "auto":
            return "auto"
        if len(response) > 1:
            raise ValueError(
                f"tolerance={tolerance!r} does not say which of the responses {response} are continuous. "
                f"Pass 'auto' or a dictionary, such as {{{response[-1]!r}: {tolerance!r}}}."
            )
    by_name = tolerance if isinstance(tolerance, Mapping) else {response[0]: tolerance}
    if unknown := [name for name in by_name if name not in response]:
        raise ValueError(f"tolerance names {_checks.listing(unknown)}, but the responses are {response}.")
    return {
        name: "auto" if value == "auto" else _checks.positive("tolerance", value, finite=True)
        for name, value in by_name.items()
    }


def require_three_arguments(simulate: Simulator) -> None:
    """Raise unless a simulator can be called as ``simulate(p, rows, rng)``."""
    try:
        inspect.signature(simulate).bind(None, None, None)
    except TypeError:
        raise TypeError(
            f"simulate must take (p, rows, rng), got a function of {inspect.signature(simulate)}. Draw all "
            "its random numbers from rng, so that a seed fixes them and parallel workers get different ones."
        ) from None
