"""Reading other programs' pickles as plain data, without running anything that they name.

A pickle is a program: it names functions and classes, calls them, and fills in what they return. Here
every name gives a :class:`Trace`, which only notes what the pickle does to it. Arrays are then built from
those notes by our own code, so that not even NumPy is called at the file's word.
"""

import io
import pickle
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpcore.types import Array


class Trace(type):
    """What a pickle did to make one object. A trace is a class, since a pickle may use it as one."""

    name: str
    """The last part of the name that was looked up or called, such as ``"dtype"``."""
    arguments: tuple[Any, ...]
    state: Any
    items: dict[object, object]

    def __call__(cls, *arguments: object, **_: object) -> Trace:
        return _trace(cls.name, arguments)

    def __setstate__(cls, state: object) -> None:
        cls.state = state

    def __setitem__(cls, key: object, value: object) -> None:
        cls.items[key] = value

    def extend(cls, _: Iterable[object]) -> None:
        """Leave out the items of a class that is like a list or a set."""

    append = add = extend


def _trace(name: str, arguments: tuple[object, ...] = ()) -> Trace:
    notes: dict[str, object] = {"name": name, "arguments": arguments, "state": None, "items": {}}
    return Trace("Trace", (), notes | {"__new__": Trace.__call__})


class _Tracer(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Trace:
        return _trace(name)


def read_traces(data: bytes) -> Any:
    """Return what a pickle holds, with a trace in place of each object that is not one of Python's own."""
    return _Tracer(io.BytesIO(data)).load()


def plain(value: object) -> Any:
    """Return a value with its arrays and scalars built. Any other trace becomes ``None``."""
    if isinstance(value, dict):
        return {plain(key) if isinstance(key, Trace) else key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if not isinstance(value, Trace):
        return value
    match value.name:
        case "scalar":
            dtype, data = value.arguments
            array = _array(data, dtype, (), "C")
            return None if array is None else array.item()
        case "_frombuffer":  # Protocol 5.
            return _array(*value.arguments[:4])
        case "_reconstruct" | "_create_array":  # The second is dill's.
            _, shape, dtype, is_fortran, data = value.state or value.arguments[2]
            return _array(data, dtype, shape, "F" if is_fortran else "C")
    return None


def _array(data: bytes | Trace, dtype: Trace, shape: tuple[int, ...], order: Any) -> Array | None:
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if code[0] not in "biufU" or code == "U0":
        return None
    if isinstance(data, Trace):  # Protocol 2 writes bytes as text to be encoded.
        data = data.arguments[0].encode("latin-1") if data.arguments else b""
    return np.frombuffer(data, byte_order + code).reshape(shape, order=order).astype(code)
