"""The import of optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(name: str) -> ModuleType:
    """Return the module ``name``, which the extra of the same name installs."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {name}, from the extra pyvbmc[{name}]. Install it with: pip install {name}"
        ) from error
