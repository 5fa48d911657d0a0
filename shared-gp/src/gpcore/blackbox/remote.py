"""What is sent to another process, and what that process does with it."""

import os
import pickle
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
from weakref import WeakValueDictionary
lazy import multiprocessing

import numpy as np

from gpcore.blackbox.seeds import with_fresh_noise
from gpcore.blackbox.target import Outcome, Target
from gpcore.blackbox.walk import PICKLING, modules_by_value
from gpcore.types import Array
lazy from gpcore.blackbox.pickling import dumps

MAX_BYTES_BY_VALUE = 20_000_000
"""Modules that hold more data than this are imported by the workers, rather than sent with every task."""
ROUNDING = 1e-6
"""The relative difference that another processor's arithmetic may make to a value."""

_SESSION = uuid.uuid4().hex
_CONFIRMING = threading.RLock()
_CONFIRMED: set[str] = set()
_SENT: WeakValueDictionary[int, Callable[[], object]] = WeakValueDictionary()


class WorkerDiffersError(RuntimeError):
    """A worker does not compute what the caller does."""


def this_process() -> tuple[str, int]:
    """Return what tells this process from any other, on any machine."""
    return _SESSION, os.getpid()


@dataclass(frozen=True)
class Parcel:
    """A pickled call. Lambdas and functions from a notebook always go by value."""

    content: bytes
    key: int
    sender: tuple[str, int] = field(default_factory=this_process)

    @classmethod
    def of(cls, call: Callable[[], object], by_value: bool) -> Parcel:
        """Pack a call, with the user's modules if that is asked for and they can be pickled."""
        _SENT[id(call)] = call
        if by_value:
            with suppress(Exception), modules_by_value(call):
                if len(content := dumps(call)) <= MAX_BYTES_BY_VALUE:
                    return cls(content, id(call))
        try:
            with PICKLING:
                return cls(dumps(call), id(call))
        except Exception as error:
            raise TypeError(
                f"Cannot send the function or its data to other processes ({error}). Open files, locks and "
                "connections inside it rather than outside, or pass a ThreadPoolExecutor as executor."
            ) from error

    @staticmethod
    def results(reply: bytes) -> list[Any]:
        """Return the list that :func:`run_parcel` packed, or raise its error."""
        if isinstance(results := pickle.loads(reply), Exception):
            raise results
        return results


@dataclass(eq=False)
class Witness:
    """A call with its noise fixed by a seed, and the values that it gave in the caller's process."""

    call: Callable[[], Array]
    values: Array
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    _parcels: dict[bool, Parcel] = field(default_factory=dict)

    def packed(self, by_value: bool) -> tuple[str, Parcel, Array]:
        """Return the arguments of :func:`_confirm`."""
        if by_value not in self._parcels:
            self._parcels[by_value] = Parcel.of(self.call, by_value)
        return f"{self.token} {by_value}", self._parcels[by_value], self.values


def evaluate_afresh(
    target: Target, X: Array, seed: np.random.SeedSequence | None, caller: tuple[str, int] | None
) -> list[Outcome]:
    """Evaluate a copy of the target, with noise from ``seed``. The ``caller`` keeps its global streams."""
    if seed is not None:
        target = replace(
            target, fun=with_fresh_noise(target.fun, seed, global_stream=this_process() != caller)
        )
    return [replace(o, error=portable(o.error)) if o.error else o for o in target(X)]


def run_parcel(parcel: Parcel, witness: tuple[str, Parcel, Array] | None, deadline: float) -> bytes:
    """Make a call on a worker. Return, pickled, a list of its result, or an empty one if it is too late."""
    creator = multiprocessing.parent_process()
    if creator and creator.pid == parcel.sender[1]:  # A process pool of the user's.
        end_with(os.getppid())
    try:
        if witness and parcel.sender != this_process() and time.time() <= deadline:
            with _CONFIRMING:
                _confirm(*witness)
        call = _opened(parcel)
        return dumps([call()] if time.time() <= deadline else [])
    except Exception as error:
        return dumps(portable(error))


def _opened(parcel: Parcel) -> Callable[[], Any]:
    if parcel.sender == this_process():  # Classes that came by value would overwrite the caller's own.
        parcel = Parcel.of(_SENT[parcel.key], by_value=False)
    try:
        return pickle.loads(parcel.content)
    except Exception as error:
        raise WorkerDiffersError(
            f"A worker cannot load the function ({error!r}). Give the workers the caller's packages."
        ) from error


def _confirm(token: str, parcel: Parcel, expected: Array) -> None:
    """Raise if this process gives other values, unless it has noise that the seed does not fix."""
    if token in _CONFIRMED:
        return
    call, known = _opened(parcel), ~np.isnan(expected)

    def agree(a: Array, b: Array) -> bool:
        return np.allclose(a[known], b[known], rtol=ROUNDING, atol=ROUNDING**2, equal_nan=True)

    if not agree(values := call(), expected) and agree(values, call()):
        raise WorkerDiffersError(
            f"The function gives {values[known]} on a worker, but {expected[known]} here. Workers lack "
            "something of this process: an edit that was not saved or reloaded, a file, an environment "
            "variable, or a setting inside a library. Restart them, or pass verify=False to go on anyway."
        )
    _CONFIRMED.add(token)


@cache
def end_with(parent: int) -> None:
    """Let this process end when its parent does, even if that is killed or has been already.

    Where the parent is a fork server, the process that asked it for this one is watched too.
    """
    creator = multiprocessing.parent_process()

    def watch() -> None:
        while os.getppid() == parent and not (creator and creator.sentinel and not creator.is_alive()):
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def portable(error: Exception) -> Exception:
    """Return the error with its traceback as a note, or a stand-in if it would not survive pickling."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In the worker:\n{trace}")
    return error
