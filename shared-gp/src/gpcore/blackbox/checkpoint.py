"""What a run writes to its journal, and what it reads back.

A *snapshot* holds the problem and the whole run, and is written when a run starts, resumes or ends.
Between snapshots each evaluation adds one short line. Engines are deterministic given their state, so
the last snapshot and the evaluations after it rebuild the run exactly.
"""

import base64
import math
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from gpcore.blackbox import storage
from gpcore.blackbox.journal import CheckpointError, Journal
from gpcore.blackbox.log import EvaluationLog
from gpcore.blackbox.run import AskTellEngine, PackedRun, RunState, pack_run
from gpcore.blackbox.target import Outcome
from gpcore.types import Array

LIMITS = ("max_fun_evals", "max_iter", "max_time", "on_failure")
"""The options that say when a run is cut short. They may change between sessions."""


@dataclass(frozen=True)
class Entry:
    """One evaluation in the journal."""

    row: int
    x: list[float]
    y: float
    sd: float
    seconds: float
    n_workers: int

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.y, self.sd, self.seconds)


@dataclass(frozen=True)
class Recorded:
    """What a journal holds: the problem, the last packed run, and the evaluations since."""

    problem: Mapping[str, object]
    run: PackedRun
    entries: list[Entry]

    @classmethod
    def read(cls, journal: Journal, kind: str) -> Recorded | None:
        """Return the content of a journal, or ``None`` if it is new."""
        lines = journal.entries
        last = max((i for i, line in enumerate(lines) if isinstance(line, dict)), default=None)
        if last is None:
            return None
        data = base64.b64decode(lines[last]["snapshot"])
        snapshot = storage.loads(data, f"{kind} checkpoint", str(journal.path))
        return cls(snapshot["problem"], snapshot["run"], [Entry(*line) for line in lines[last + 1 :]])

    def with_values(self, convert: Callable[[Array, Array], Array]) -> Recorded:
        """Return the same with each value replaced by ``convert(X, y)``."""
        log = replace(self.run.log, table=self.run.log.table.copy())
        log.y[:] = convert(log.X, log.y)
        entries = [replace(e, y=float(convert(np.array([e.x]), np.array([e.y]))[0])) for e in self.entries]
        return Recorded(self.problem, replace(self.run, log=log), entries)

    def changes(self, problem: Mapping[str, object]) -> list[str]:
        """Return the names of what differs in ``problem``."""
        return [
            name for name, old in self.problem.items() if name in problem and not _same(old, problem[name])
        ]


@dataclass(frozen=True)
class Checkpoint:
    """The journal of one ``kind`` of solver on one ``problem``."""

    journal: Journal
    kind: str
    problem: Mapping[str, object]

    def write_snapshot[EngineT: AskTellEngine](self, run: RunState[EngineT]) -> None:
        data = storage.dumps(f"{self.kind} checkpoint", {"problem": dict(self.problem), "run": pack_run(run)})
        self.journal.append({"snapshot": base64.b64encode(data).decode()})

    def write_evaluation[EngineT: AskTellEngine](
        self, run: RunState[EngineT], row: int, outcome: Outcome
    ) -> None:
        entry = Entry(row, run.log.X[row].tolist(), outcome.y, outcome.sd, outcome.seconds, run.n_workers)
        self.journal.append(astuple(entry))

    def refuse_changes(self, stored: Recorded, names: list[str]) -> None:
        """Raise if any of these changes makes it another problem. A new limit does not."""
        for name in names:
            if name.removeprefix("options['").removesuffix("']") not in LIMITS:
                raise CheckpointError(
                    f"The checkpoint {self.journal.path} is of another problem: {name} was "
                    f"{stored.problem[name]!r:.300} and is now {self.problem[name]!r:.300}. "
                    "Restore that to resume, or choose another path."
                )


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b, strict=True))
    # Only NaN differs from itself. np.isnan would refuse text and None.
    return np.shape(a) == np.shape(b) and bool(np.all((a == b) | ((a != a) & (b != b))))


def evaluations_in(log: EvaluationLog, entries: list[Entry]) -> set[tuple[float, ...]]:
    """Return a run's own successful evaluations, in its log and in later entries, for comparing histories."""
    rows = np.column_stack([log.X, log.y])[log.n_precomputed :].tolist()
    rows += [[*entry.x, entry.y] for entry in entries]
    return {tuple(row) for row in rows if not math.isnan(row[-1])}
