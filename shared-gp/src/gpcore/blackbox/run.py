"""The state of a run: an engine that chooses points, and the log of their values."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, Protocol

from gpcore.blackbox import storage
from gpcore.blackbox.log import EvaluationLog, Evaluations
from gpcore.records import record
from gpcore.types import Array


class AskTellEngine(Protocol):
    """A method as a state machine, and a record. It never calls the target, and owns its generator."""

    def tell(self, data: Evaluations) -> None:
        """Learn from all evaluations so far. Rows are only ever appended; at first there may be none."""

    def ask(self, n_workers: int, n_left: int) -> Array:
        """Return the next batch, of at most ``n_left`` internal points, or none when finished."""


@record("gpcore.Run")
@dataclass(eq=False)
class RunState[EngineT: AskTellEngine]:
    """All that is needed to go on from any point."""

    engine: EngineT
    log: EvaluationLog
    entropy: int
    """With a row's number, this seeds the noise of a copy of the target."""
    n_told: int = -1
    n_workers: int = 1
    """The number of workers that the current batch was chosen for."""
    finished: bool = False
    seconds: float = 0.0
    """Wall time inside ``optimize``."""
    checks_precomputed: bool = False
    """Whether the precomputed values have yet to be held against the target."""
    n_set_aside: int = 0
    """The number of precomputed values that were dropped, since the target contradicted them."""

    def restart(self, engine: EngineT) -> None:
        """Hand all finished evaluations to a new engine."""
        self.log.drop_pending()
        self.engine, self.n_told, self.finished = engine, -1, False


PackedRun = RunState[Any]
"""A run whose engine is bytes."""


def pack_run(run: PackedRun) -> PackedRun:
    """Return the run for a file. Its engine is packed apart, since its layout may change between releases."""
    return replace(run, engine=storage.dumps("engine", {"engine": run.engine}))


def unpack_run[EngineT: AskTellEngine](
    packed: PackedRun, new_engine: Callable[[], EngineT]
) -> RunState[EngineT]:
    """Undo :func:`pack_run`. If this release cannot read the engine, a new one goes on from the log."""
    try:
        return replace(packed, engine=storage.loads(packed.engine, "engine")["engine"])
    except storage.FileFormatError:
        packed.restart(new_engine())
        return packed


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When to stop, and what to do about a failed evaluation."""

    max_fun_evals: float = math.inf
    max_time: float = math.inf
    """Seconds for each call of ``optimize``. No evaluation starts later."""
    on_failure: str = "raise"


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the block ends, so that it never leaves a state half updated."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    caught: list[tuple[int, FrameType | None]] = []

    def put_off(number: int, frame: FrameType | None) -> None:
        if caught:  # The user insists.
            previous(*caught.pop())
        caught.append((number, frame))

    signal.signal(signal.SIGINT, put_off)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if caught:
            previous(*caught[0])
