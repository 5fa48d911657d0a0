"""Copies of what a simulator is handed, so that its edits reach neither the caller nor its next request.

Only data is copied. An object with behaviour, such as a model or a random generator, is passed as it is:
a copy of that would replay the same noise in every request.
"""

import copy
import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from pyibs._types import Column, Counts, Parameters

_CONTAINERS = {dict, list, np.ndarray}


def fresh(value: Parameters, enclosing: tuple[int, ...] = ()) -> Parameters:
    """Copy arrays, containers and records, at any depth. ``enclosing`` holds the ids of those around it."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.copy()
    if np.isscalar(value) or id(value) in enclosing:
        return value

    def part(item: object) -> object:
        return fresh(item, (*enclosing, id(value)))

    if isinstance(value, np.ndarray):
        return np.frompyfunc(part, 1, 1)(value, out=np.empty_like(value))
    if type(value) in (list, tuple):
        return type(value)(map(part, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(part, value))
    if isinstance(value, dict | frozendict):
        duplicate = copy.copy(value)
        duplicate |= {key: part(item) for key, item in value.items() if not np.isscalar(item)}
        return duplicate
    if hasattr(value, "__array__"):  # A Series, a tensor or the like.
        return value.clone() if hasattr(value, "clone") else copy.deepcopy(value)
    names = _record_fields(value)
    record = copy.copy(value) if names else value
    for name in names:
        object.__setattr__(record, name, part(getattr(value, name)))  # A frozen dataclass too.
    return record


def _record_fields(value: object) -> list[str]:
    """Return the attributes of a dataclass, or of an object that has no public method."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
    has_methods = any(callable(getattr(kind, name)) for name in dir(kind) if not name.startswith("_"))
    acts = has_methods or callable(value) or isinstance(value, ModuleType)
    return [] if acts else list(getattr(value, "__dict__", ()))


def repeat_rows(rows: Column, counts: Counts | int) -> Column:
    """Repeat each row. Dictionaries, lists and arrays in the rows are copied, one level deep for speed."""
    repeated = rows.repeat(counts, axis=0)
    kinds: set[Any] = set(map(type, rows.flat)) if rows.dtype == object else set()
    if not kinds & _CONTAINERS:
        return repeated
    return np.frompyfunc(kinds.pop().copy if len(kinds) == 1 else _copy_container, 1, 1)(repeated)


def _copy_container(entry: Any) -> object:
    return entry.copy() if type(entry) in _CONTAINERS else entry


def _unchanged(copies: Column, originals: Column) -> bool:
    try:
        return bool(copies.tolist() == originals.tolist())
    except ValueError:  # An entry has been replaced by an array.
        return False


class DictRows:
    """A design with a dictionary for each trial. To copy one for each draw takes longer than most simulators.

    So once a request has come back unedited, the draws of a trial share one copy. If that is ever edited,
    the request is made again, and each draw gets its own from then on.
    """

    def __init__(self, rows: Column) -> None:
        self._rows, self._edited = rows, False
        self._shared: Column | None = None

    def simulate(self, respond: Callable[[Column], list[Column]], trials: Counts) -> list[Column]:
        """Return what ``respond`` makes of the rows of some trials."""
        if self._shared is not None:
            responses = respond(self._shared.take(trials))
            if _unchanged(self._shared, self._rows):
                return responses
            self._shared, self._edited = None, True
        originals = self._rows.take(trials)
        responses = respond(copies := repeat_rows(originals, 1))
        self._edited = self._edited or not _unchanged(copies, originals)
        self._shared = None if self._edited else repeat_rows(self._rows, 1)
        return responses
