"""Users' functions inside saved files: carried as bytes, and unpickled only when they are needed."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpcore.records import record
lazy from gpcore.blackbox.pickling import dumps, loads


@record("gpcore.Sealed")
@dataclass(frozen=True, eq=False, repr=False)
class LazyPickle:
    """Stands in for an object. Calling it, or reading ``content``, unpickles the object."""

    description: str
    payload: bytes | None = None
    python: str | None = None
    """The cache tag of the Python that made the payload, such as ``"cpython-315"``."""

    @cached_property
    def content(self) -> Any:
        """The object itself."""
        advice = "Pass it to load()."
        if self.payload is None:
            raise RuntimeError(f"The file does not hold {self.description}. {advice}")
        try:
            return loads(self.payload, self.python)
        except Exception as error:
            raise RuntimeError(
                f"Could not rebuild {self.description} ({type(error).__name__}: {error}). {advice}"
            ) from error

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self.content(*args, **kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        # The content is left out, since it may not pickle. Users' pickles name this class, so it cannot move.
        return LazyPickle, (self.description, self.payload, self.python)

    def __repr__(self) -> str:
        return self.description


def lazily_pickled(value: object) -> LazyPickle | None:
    """Return a storable stand-in. One that cannot be pickled must not cost the user their results."""
    if value is None or isinstance(value, LazyPickle):
        return value
    try:
        return LazyPickle(describe(value), dumps(value), sys.implementation.cache_tag)
    except Exception:
        return LazyPickle(describe(value))


def unpickled(value: object) -> Any:
    """Return the object that ``value`` stands for."""
    return value.content if isinstance(value, LazyPickle) else value


def describe(value: object) -> str:
    """Return a short name for a user's function or object."""
    if isinstance(value, LazyPickle):
        return value.description
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"
