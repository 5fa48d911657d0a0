"""Typed data as JSON and flat arrays, and back. Nothing here imports or calls what a file names.

JSON's own values stand for themselves. Anything else is an object with one key, which gives its type.
Arrays of one dtype are laid end to end, since a file of thousands of small members is slow.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from gpcore.records import CLASSES, NAMES
from gpcore.types import Array

type Tree = Any
"""A JSON value."""

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Encoder:
    """Turns values into JSON trees, and collects their arrays.

    What is not plain data is refused, unless there is a list of ``objects`` to collect it in.
    """

    def __init__(self, objects: list[object] | None = None) -> None:
        self.classes: set[type] = set()
        """The records met so far."""
        self._objects = objects
        self._arrays: dict[str, list[Array]] = defaultdict(list)
        self._sizes: dict[str, int] = defaultdict(int)
        self._generators: dict[int, int] = {}

    def pools(self) -> dict[str, Array]:
        """Return one flat array for each dtype met so far."""
        return {name: np.concatenate(arrays) for name, arrays in self._arrays.items()}

    def encode(self, value: Any) -> Tree:
        """Return the JSON tree of ``value``."""
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) in NAMES:
            self.classes.add(type(value))
            content = {f.name: self.encode(getattr(value, f.name)) for f in fields(value) if f.init}
            return {"record": [NAMES[type(value)], content]}
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, list | tuple):
            items = [self.encode(item) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        return self._encode_other(value)

    def _encode_other(self, value: object) -> Tree:
        if isinstance(value, dict):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufcU":
            return {"array": self._pool(value)}
        if isinstance(value, bytes):
            return {"bytes": self._pool(np.frombuffer(value, np.uint8))}
        if isinstance(value, np.random.Generator):  # Numbered, so that a shared one stays shared.
            number = self._generators.setdefault(id(value), len(self._generators))
            return {"generator": [number, self.encode(value.bit_generator.state)]}
        if self._objects is not None:
            self._objects.append(value)
            return {"object": len(self._objects) - 1}
        raise TypeError(f"A {type(value).__name__} cannot be stored as plain data: {value!r:.80}")

    def _pool(self, array: Array) -> Tree:
        name, by_columns = array.dtype.name, array.flags.f_contiguous and not array.flags.c_contiguous
        self._arrays[name].append(array.ravel("F" if by_columns else "C"))
        self._sizes[name] += array.size
        return [name, self._sizes[name] - array.size, array.shape, "F" if by_columns else "C"]


class Decoder:
    """Turns JSON trees back into values, given their arrays."""

    def __init__(self, pools: dict[str, Array], objects: Sequence[object] = ()) -> None:
        self._pools = pools
        self._generators: dict[int, np.random.Generator] = {}
        self._builders: dict[str, Callable[[Tree], object]] = {
            "float": float,
            "tuple": lambda items: tuple(self.decode(items)),
            "dict": lambda pairs: dict(self.decode(pairs)),
            "array": self._array,
            "bytes": lambda place: self._array(place).tobytes(),
            "generator": self._generator,
            "record": self._record,
            "object": objects.__getitem__,
        }

    def decode(self, tree: Tree) -> Any:
        """Return the value of a JSON tree."""
        if isinstance(tree, list):
            return [self.decode(item) for item in tree]
        if isinstance(tree, dict):
            ((kind, content),) = tree.items()
            return self._builders[kind](content)
        return tree

    def _array(self, place: Tree) -> Array:
        name, start, shape, order = place
        return self._pools[name][start : start + math.prod(shape)].reshape(shape, order=order)

    def _record(self, content: Tree) -> object:
        name, values = content
        return CLASSES[name](**{key: self.decode(value) for key, value in values.items()})

    def _generator(self, content: Tree) -> np.random.Generator:
        number, state = content[0], self.decode(content[1])
        if state["bit_generator"] not in _BIT_GENERATORS:
            raise KeyError(state["bit_generator"])
        bits = getattr(np.random, state["bit_generator"])()
        bits.state = state
        return self._generators.setdefault(number, np.random.Generator(bits))
