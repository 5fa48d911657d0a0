"""The register of dataclasses that may be written to a file and built from one.

A file names a record by the name given here, never by an import path. So loading imports nothing,
and a class can move or be renamed without breaking the files that hold it.
"""

from collections.abc import Callable

CLASSES: dict[str, type] = {}
NAMES: dict[type, str] = {}


def record[T](name: str) -> Callable[[type[T]], type[T]]:
    """Register a dataclass under ``name``. The fields that its constructor takes are stored."""

    def register(cls: type[T]) -> type[T]:
        CLASSES[name], NAMES[cls] = cls, name
        return cls

    return register
