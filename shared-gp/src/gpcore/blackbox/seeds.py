"""Seeds for the solvers, and fresh noise for copies of a target.

A pickled copy of a seeded simulator repeats its parent's noise, and a restarted script replays it.
Either would pass off one draw as many, so such a target is moved to a stream of its own.
"""

import io
import pickle
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from gpcore.blackbox.walk import PICKLING, modules_by_value, reachable
from gpcore.checks import is_whole
from gpcore.types import Seed
lazy from gpcore.blackbox.pickling import Pickler


def make_rng(seed: Seed, name: str = "seed") -> np.random.Generator:
    """Return a generator. A given one is used as is; ``None`` draws on NumPy's global stream."""
    if seed is None:
        return np.random.default_rng(np.random.randint(2**32, size=4, dtype=np.uint32))
    if isinstance(seed, np.random.Generator | np.random.SeedSequence):
        return np.random.default_rng(seed)
    if not is_whole(seed):
        raise TypeError(f"{name} must be None, a whole number, a SeedSequence or a Generator, got {seed!r}.")
    if seed < 0:
        raise ValueError(f"{name} must not be negative, got {seed!r}.")
    return np.random.default_rng(int(seed))


def with_fresh_noise[T](target: T, seed: np.random.SeedSequence, *, global_stream: bool = False) -> T:
    """Return the target with its noise fixed by ``seed``. Its generators move, as in :func:`reseed`."""
    if _holds_spawners(target):
        target = spawned(target, seed)
    reseed(target, seed, global_stream=global_stream)
    return target


def spawned[T](target: T, seed: np.random.SeedSequence, searching: bool = False) -> T:
    """Return a copy in which each function with a method ``spawn``, even inside a closure, is spawned.

    With ``searching``, a method ``for_search`` is preferred. What cannot be copied is returned as it is.
    """
    seeds = np.random.SeedSequence(seed.generate_state(4))  # Spawning from ``seed`` would change it.
    stand_ins: dict[int, object] = {}

    class Packer(Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            if isinstance(obj, type):  # Unpickling a class here would overwrite the original's methods.
                stand_ins[id(obj)] = obj
            elif _can_spawn(obj) and id(obj) not in stand_ins:
                spawn = getattr(obj, "for_search", obj.spawn) if searching else obj.spawn
                stand_ins[id(obj)] = spawn(seeds.spawn(1)[0])
            return id(obj) if id(obj) in stand_ins else None

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: int) -> object:
            return stand_ins[key]

    buffer = io.BytesIO()
    try:
        # Such a function may be a global of the user's module, which is then copied too.
        with modules_by_value(target) if _holds_spawners(target) else PICKLING:
            Packer(buffer).dump(target)
    except TypeError, pickle.PicklingError:
        return target
    return Unpacker(io.BytesIO(buffer.getvalue())).load()


def _holds_spawners(root: object) -> bool:
    return any(map(_can_spawn, reachable(root)))


def _can_spawn(value: object) -> bool:
    return callable(value) and hasattr(type(value), "spawn")


def reseed(root: object, seed: np.random.SeedSequence, *, global_stream: bool) -> None:
    """Reseed *in place* the generators that ``root`` depends on, and the children that they will spawn.

    With ``global_stream``, the global streams of NumPy and of ``random`` are reseeded too.
    """
    rng = np.random.default_rng(seed)
    if global_stream:
        np.random.seed(rng.integers(2**32, size=4))
        random.seed(seed.generate_state(4).tobytes())
    for stream in _streams_in(root):
        entropy = rng.integers(2**32, size=4)
        if isinstance(stream, random.Random):
            stream.seed(entropy.tobytes())
        elif isinstance(stream, np.random.RandomState):
            stream.seed(entropy)
        elif isinstance(stream, np.random.BitGenerator):
            stream.state = type(stream)(entropy).state
        else:
            _number_children_from(stream, int(entropy[0]) // 2)


@contextmanager
def preserving_streams(root: object) -> Iterator[None]:
    """Put the generators that :func:`reseed` may move, the global ones too, back as they were."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        for stream in [np.random.mtrand._rand, *_streams_in(root)]:
            if isinstance(stream, random.Random):
                stack.callback(stream.setstate, stream.getstate())
            elif isinstance(stream, np.random.RandomState):
                stack.callback(stream.set_state, stream.get_state(False))
            elif isinstance(stream, np.random.BitGenerator):
                stack.callback(setattr, stream, "state", stream.state)
            else:
                stack.callback(_number_children_from, stream, stream.n_children_spawned)
        yield


def _number_children_from(seeds: np.random.SeedSequence, first: int) -> None:
    """Change what a sequence spawns, and nothing else. Its fields can be set only by its constructor."""
    np.random.SeedSequence.__init__(
        seeds, seeds.entropy, spawn_key=seeds.spawn_key, pool_size=seeds.pool_size, n_children_spawned=first
    )


_Stream = np.random.BitGenerator | np.random.SeedSequence | np.random.RandomState | random.Random


def _streams_in(root: object) -> list[_Stream]:
    """Return the sources of noise that ``root`` depends on, apart from the global ones."""
    legacy = np.random.mtrand._rand
    others = {id(legacy), id(legacy._bit_generator), id(random.random.__self__)}  # type: ignore[attr-defined]
    found = [item for item in reachable(root) if isinstance(item, _Stream) and id(item) not in others]
    return [stream for stream in found if not isinstance(stream, random.SystemRandom)]
