"""A study's checkpoint: a folder with its settings, and a subfolder of finished jobs for each group.

Nothing in it is reused until the settings, the group's data and the model's behaviour are found unchanged.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpcore.blackbox import CheckpointError, Evaluations, storage
from gpcore.blackbox.checkpoint import LIMITS
from gpcore.blackbox.journal import evaluation_lines
from gpcore.study.fingerprints import digest
from gpcore.study.groups import of_group
from gpcore.study.probing import Stamp
from gpcore.study.problem import Problem

_KIND = "study checkpoint"


@dataclass(frozen=True, eq=False, kw_only=True)
class SolverRun:
    """What is kept of one run of either solver."""

    landmark: Evaluations
    """One row: the run's best point, and the log-likelihood there with its error. NaN if the run failed."""
    converged: bool = False
    """Whether the run stopped by itself rather than at a limit."""
    func_count: int = 0
    n_faults: int = 0
    """Calls that raised or gave NaN."""
    fault: str | None = None
    """The last of those."""
    error: str | None = None
    """Why the run failed, if it did."""


@dataclass
class Folder:
    """The checkpoint of one stage, such as the fits."""

    path: Path
    limits: dict[str, object] = field(default_factory=dict)
    """The options that cut runs short in this session."""
    first_limits: dict[str, object] = field(default_factory=dict)

    def agree_on(self, settings: Mapping[str, object], entropy: int, seeded: bool) -> int:
        """Store or check the settings, and return the study's entropy: without a seed, the stored one."""
        file = self.path / "settings.zip"
        if not file.exists():
            write(file, settings=dict(settings), entropy=entropy)
        stored = read(file)
        (settings, self.limits), (before, self.first_limits) = map(
            _split_limits, (settings, stored["settings"])
        )
        for name, value in settings.items():
            if before.get(name) != value:
                raise self.changed(f"{name} was {before.get(name)!r:.500} and is now {value!r:.500}")
        if seeded and stored["entropy"] != entropy:
            raise self.changed("the seed has changed")
        return int(stored["entropy"])

    def stamp_of(self, problem: Problem, start: str) -> Stamp | None:
        """Return the stamp of a known group, once sure of its data. ``start`` is a digest of its start."""
        file, group = self.group(problem) / "problem.zip", of_group(problem.label)
        if not file.exists():
            return None
        stored = read(file)
        if stored["data"].contradicts(problem.fingerprint):
            raise self.changed(f"the data{group} have changed")
        if stored["noise"] != problem.noise:
            raise self.changed(f"the log-likelihood's noise was {stored['noise']} and is now {problem.noise}")
        if stored["start"] != start:
            raise self.changed(f"the start{group} has changed")
        return stored["stamp"]

    def admit(self, problem: Problem, stamp: Stamp, start: str) -> None:
        """Store what identifies a new group's problem."""
        file = self.group(problem) / "problem.zip"
        write(file, data=problem.fingerprint, noise=problem.noise, stamp=stamp, start=start)

    def recall(self, journal: Path) -> tuple[object, bool]:
        """Return the stored result of a job, if any, and whether another session could add nothing to it."""
        if not (file := journal.with_suffix(".zip")).exists():
            return None, False
        stored = read(file)
        result, limits = stored["result"], stored.get("limits", self.first_limits)
        may_go_on = not getattr(result, "converged", True) and (limits != self.limits or "max_time" in limits)
        may_retry = _had_faults(result) and not stored.get("retried")
        # Without a journal, only a result that holds its own evaluations can go on without repeating them.
        can_retry = may_retry and (journal.exists() or hasattr(result, "evaluations"))
        return result, not (may_go_on or can_retry)

    def keep(self, journal: Path, result: Any, earlier: object) -> object:
        """Store a job's result and return it, or return the ``earlier`` one if nothing came of going on.

        A failed job leaves only its journal, and so is tried again. A journal is deleted only once its
        run is complete, and then the result's file takes over its lines.
        """
        if result.error:
            return result
        if isinstance(earlier, SolverRun) and _progress(earlier) == _progress(result):
            result = earlier
        is_complete = getattr(result, "converged", True) and (result is earlier or not _had_faults(result))
        lines = evaluation_lines(journal) if is_complete and journal.exists() else b""
        write(
            journal.with_suffix(".zip"),
            result=result,
            limits=self.limits,
            retried=result is earlier,
            log=lines,
        )
        for suffix in (".log", ".log.lock") if is_complete else ():
            with suppress(OSError):
                journal.with_suffix(suffix).unlink()
        return result

    def group(self, problem: Problem) -> Path:
        """Return a group's subfolder. The digest tells labels apart; the rest only helps the reader."""
        label = "all" if problem.label is None else str(problem.label)
        return self.path / f"{re.sub('[^A-Za-z0-9]+', '_', label)[:24]}-{digest(problem.label)[:16]}"

    def changed(self, what: str, remedy: str = "") -> CheckpointError:
        """Return the error for a checkpoint of something else."""
        return CheckpointError(
            f"The checkpoint {self.path} is of another study: {what}. "
            f"Restore that to resume, or choose another folder to start afresh.{remedy}"
        )

    def changed_model(self, problem: Problem) -> CheckpointError:
        """Return the error for a log-likelihood that gives other values than it did."""
        return self.changed(
            f"the log-likelihood or a prior has changed, and gives other values{of_group(problem.label)}",
            " If you know that the model is the same, pass verify=False.",
        )


def _progress(run: SolverRun) -> tuple[object, ...]:
    return run.func_count, run.converged, run.landmark.y.tolist()


def _had_faults(result: object) -> bool:
    return bool(getattr(result, "n_faults", 0))


def _split_limits(settings: Mapping[str, Any]) -> tuple[dict[str, object], dict[str, object]]:
    """Return the settings without the options that may change, and those options."""
    options = dict(settings.get("options", {}))
    limits = {name: options.pop(name) for name in LIMITS if name in options}
    return {**settings, "options": options}, limits


def write(file: Path, **content: object) -> None:
    """Write a file of the checkpoint, atomically."""
    file.parent.mkdir(exist_ok=True)
    storage.save(file, _KIND, content, overwrite=True)


def read(file: Path) -> dict[str, Any]:
    """Return what :func:`write` wrote."""
    return storage.load(file, _KIND)
