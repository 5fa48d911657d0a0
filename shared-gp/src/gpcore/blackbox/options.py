"""Checks of the options that users set. Each error names the option and the value received."""

import difflib
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from gpcore.checks import is_number, is_whole


class OptionMapping(Mapping[str, Any]):
    """Lets the fields of an options dataclass be read as ``options["name"]``."""

    def __getitem__(self, name: str) -> Any:
        if name not in list(self):
            raise KeyError(name)
        return getattr(self, name)

    def __setitem__(self, name: str, value: object) -> None:
        raise TypeError(f"Options are read-only. Pass options={{{name!r}: {value!r}}} to the constructor.")

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(list(iter(self)))


def split_options(
    given: Mapping[str, Any] | None, working: Collection[str], without_effect: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the given options that work, and the names of those that are only accepted."""
    if given is None:
        return {}, []
    if not isinstance(given, Mapping):
        raise TypeError(f"options must be a dict, got {given!r:.200}.")
    for name in given:
        if name not in working and name not in without_effect:
            nearest = difflib.get_close_matches(str(name).lower(), working, n=1, cutoff=0.4)
            hint = f" Did you mean {nearest[0]}?" if nearest else ""
            raise ValueError(f"The option {name} does not exist.{hint}")
    return {k: v for k, v in given.items() if k in working}, [k for k in given if k not in working]


def refuse(name: str, value: object, rule: str) -> ValueError:
    """Return the error for a bad value of an option."""
    return ValueError(f"options[{name!r}] must be {rule}, got {value!r}.")


def whole_number(name: str, value: Any, *, minimum: int = 1, allow_inf: bool = False) -> Any:
    """Return an int, or infinity if that is allowed. Whole floats such as ``1e3`` pass."""
    if is_whole(value) and value >= minimum:
        return int(value)
    if allow_inf and is_number(value) and value == math.inf:
        return math.inf
    rule = f"a whole number of at least {minimum}"
    raise refuse(name, value, f"{rule}, or inf" if allow_inf else rule)


def positive(name: str, value: object, *, allow_inf: bool = False) -> float:
    """Return a float above 0."""
    if is_number(value) and value > 0 and (allow_inf or value < math.inf):
        return float(value)
    raise refuse(name, value, "a positive number")


def boolean(name: str, value: object) -> bool:
    """Return a bool. Nothing but ``True`` and ``False``, NumPy's included, passes."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise refuse(name, value, "True or False")


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    """Return one of the ``choices``."""
    if isinstance(value, str) and value in choices:
        return value
    raise refuse(name, value, " or ".join(map(repr, choices)))


def variable_indices(name: str, value: Any, D: int, *, allow_mask: bool) -> tuple[int, ...]:
    """Return distinct 0-based indices, in order, from indices or perhaps from a boolean mask."""
    listed = list(value) if isinstance(value, set) else value
    array = np.ravel([] if listed is None else listed)
    if allow_mask and array.dtype == bool and array.size == D:
        return tuple(np.flatnonzero(array).tolist())
    indices = array.tolist()
    if array.dtype.kind in "iuf" and len(set(indices)) == len(indices) and set(indices) <= set(range(D)):
        return tuple(sorted(map(int, indices)))
    rule = f"distinct indices from 0 to {D - 1}"
    raise refuse(name, value, f"{rule}, or {D} booleans" if allow_mask else rule)


def variable_names(name: str, value: object, D: int) -> tuple[str, ...]:
    """Return one distinct name for each variable."""
    names = () if isinstance(value, str) or not np.iterable(value) else tuple(map(str, value))
    if len(set(names)) != D or len(names) != D:
        raise refuse(name, value, f"{D} distinct names")
    return names
