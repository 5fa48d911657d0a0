"""Pickling by cloudpickle, of code that may use ``lazy import`` or come from another release of Python."""

import io
import operator
import pickle
import sys
from types import CodeType, LazyImportType
from typing import Any

import cloudpickle

_PROLOGUE_OF_3_15 = bytes([128, 0, 0, 0])  # RESUME and its cache, which no earlier Python has.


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


def loads(payload: bytes, python: str | None) -> Any:
    """Unpickle, but refuse the bytecode of another Python, which would crash this one or compute nonsense.

    ``python`` is the cache tag of the Python that made the pickle, or ``None`` if that was not stored.
    """

    def checked_code(*fields: Any) -> CodeType:
        bytecode = next(field for field in fields if isinstance(field, bytes))
        if (python or _python_of(bytecode)) != sys.implementation.cache_tag:
            raise pickle.UnpicklingError("its code was compiled by another release of Python")
        return CodeType(*fields)

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            if name == "_builtin_type" and module.startswith("cloudpickle"):  # It looks up types by name.
                return lambda type_name: checked_code if type_name == "CodeType" else found(type_name)
            return found

    return Unpickler(io.BytesIO(payload)).load()


def _python_of(bytecode: bytes) -> str:
    """Tell Python 3.15 from the earlier ones, which are all that wrote files without a tag."""
    starts = range(0, len(bytecode), 2)  # An instruction takes two bytes.
    return "cpython-315" if any(bytecode.startswith(_PROLOGUE_OF_3_15, i) for i in starts) else "earlier"
