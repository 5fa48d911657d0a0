"""Pickling by cloudpickle, for code that may use ``lazy import``. Import this module lazily too."""

import io
import operator
from types import LazyImportType
from typing import Any

import cloudpickle


class Pickler(cloudpickle.Pickler):
    """Stores a lazy import that has not yet been used as the object that it stands for."""

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, LazyImportType):
            return operator.getitem, ([obj.resolve()], 0)
        return super().reducer_override(obj)


def dumps(value: object) -> bytes:
    """Return the pickle of a value. Lambdas and the functions of a script or notebook go by value."""
    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()
