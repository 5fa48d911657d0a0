"""Users' functions inside saved files: carried as bytes, and unpickled only when they are needed."""

import pickle
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpcore.records import record


@record("gpcore.Sealed")
@dataclass(frozen=True, eq=False, repr=False)
class Sealed:
    """Stands in for an object. Calling it, or reading ``content``, unpickles the object."""

    description: str
    payload: bytes | None = None

    @cached_property
    def content(self) -> Any:
        """The object itself."""
        advice = "Pass it to load()."
        if self.payload is None:
            raise RuntimeError(f"The file does not hold {self.description}. {advice}")
        try:
            return pickle.loads(self.payload)
        except Exception as error:
            raise RuntimeError(f"Could not rebuild {self.description} ({error!r}). {advice}") from error

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self.content(*args, **kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        return Sealed, (self.description, self.payload)  # Without the content, which may not pickle.

    def __repr__(self) -> str:
        return self.description


def seal(value: object) -> Sealed | None:
    """Return a storable stand-in. One that cannot be pickled must not cost the user their results."""
    import cloudpickle

    if value is None or isinstance(value, Sealed):
        return value
    try:
        return Sealed(describe(value), cloudpickle.dumps(value))
    except Exception:
        return Sealed(describe(value))


def picklable(value: object) -> object:
    """Return the value itself if plain ``pickle`` takes it, or else, as for a lambda, a stand-in."""
    try:
        pickle.dumps(value)
    except Exception:
        return seal(value)
    return value


def unseal(value: object) -> Any:
    """Return the object that ``value`` stands for."""
    return value.content if isinstance(value, Sealed) else value


def describe(value: object) -> str:
    """Return a short name for a user's function or object."""
    if isinstance(value, Sealed):
        return value.description
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"
