"""Diagnostics of a result, each from a few evaluations, and the one warning that reports them."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.study.groups import Label, listing
from gpcore.study.runner import Job, SolverRun
from gpcore.types import Array

MAX_LINES = 10
NEAR_BOUND = {"exact": 0.02, "noisy": 0.05}
"""A bound within this many plausible widths of the estimate is worth an evaluation."""
N_BOUND_REPEATS = 12
FAR_AWAY = 10
"""In plausible widths. A search that ends further out than this has run away."""
NEAR_ENDS = (0.03, 0.93)
"""Two places in a plausible range. They are not symmetric, since the log-likelihood may be."""
WRONG_SIGN = (
    "The log-likelihood has a valley where it should have a peak, and is highest at extreme values of the "
    "parameters. If the function returns a negative log-likelihood or a loss, change its sign."
)


class StudyWarning(UserWarning):
    """Some of a study's results should not be trusted as they stand."""


class _Diagnosed(Protocol):
    label: Label
    error: str | None
    warnings: tuple[str, ...]


def warn(lines: list[str], stacklevel: int = 4) -> None:
    """Give one warning, if there is anything to say. It points at the user's call, so many frames up."""
    if len(lines) > MAX_LINES:
        lines = [*lines[:MAX_LINES], f"... and {len(lines) - MAX_LINES} more: see summary()."]
    if lines:
        warnings.warn("\n".join(lines), StudyWarning, stacklevel=stacklevel)


def diagnostics(results: Iterable[_Diagnosed]) -> list[str]:
    """Return the errors and warnings of some results, each once, with the groups that it concerns."""
    return grouped_notes(
        (result.label, [f"No result. {result.error}"] if result.error else result.warnings)
        for result in results
    )


def grouped_notes(notes: Iterable[tuple[Label, Iterable[str]]]) -> list[str]:
    """Return each distinct note of some groups once, after the labels of the groups that it concerns."""
    labels: dict[str, list[Label]] = {}
    for label, lines in notes:
        for line in lines:
            labels.setdefault(line, []).append(label)
    return [line if which == [None] else f"{listing(which)}: {line}" for line, which in labels.items()]


def fault_warnings(runs: Sequence[SolverRun], noun: str) -> list[str]:
    """Return what went wrong in a group's solver runs."""
    lines = []
    if failed := [run.error for run in runs if run.error]:
        lines.append(f"{len(failed)} of {len(runs)} {noun} failed. {failed[-1]}")
    if faulty := [run for run in runs if run.n_faults and not run.error]:
        lines.append(
            f"{sum(run.n_faults for run in faulty)} calls of the log-likelihood failed, and those points "
            f"were taken as impossible. The last gave {faulty[-1].fault}"
        )
    return lines


def sign_warning(job: Job, best: Evaluations) -> list[str]:
    """Return a warning if the function is measured to be a loss.

    A loss is highest at extreme parameters and positive there, as a true log-likelihood may also be. But
    along the axes through the plausible box a loss has valleys, where a log-likelihood has peaks.
    """
    space, objective = job.problem.space, job.objective(searching=True)
    u = space.standardized(best.X[0])
    extreme = space.near_bounds(best.X[0], NEAR_BOUND["exact"]) | (np.abs(u - 0.5) > FAR_AWAY)
    if not (best.y[0] > 0 and extreme.any()):
        return []
    margin = (
        0.0 if job.problem.noise == "exact" else 4 * _noise_sd(job, space.from_unit(np.full(len(u), 0.5)))
    )
    n_valleys = n_peaks = 0
    for i in np.flatnonzero(~space.periodic):
        low, high = max(space.lower[i], -FAR_AWAY), min(space.upper[i], FAR_AWAY)
        places = np.unique([*(low + np.multiply(NEAR_ENDS, high - low)), 0.25, 0.5, 0.75, u[i]])
        points = space.unstandardized(np.array([moved(np.full(len(u), 0.5), i, place) for place in places]))
        values = objective.evaluate_all(points).y
        if len(values := values[np.isfinite(values)]):
            n_valleys += values.min() < min(values[0], values[-1]) - margin
            n_peaks += values.max() > max(values[0], values[-1]) + margin
    return [WRONG_SIGN] if n_valleys > n_peaks else []


def _noise_sd(job: Job, x: Array) -> float:
    return float(job.objective(searching=True).estimate(x, N_BOUND_REPEATS).sd[0] * np.sqrt(N_BOUND_REPEATS))


def moved(x: Array, index: int | np.integer, value: float) -> Array:
    """Return a copy of a point with one entry changed."""
    return np.where(np.arange(len(x)) == index, value, x)
