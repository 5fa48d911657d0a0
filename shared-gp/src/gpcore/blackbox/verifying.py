"""The questions that a solver puts to its target: about a log, precomputed values, workers and failures."""

import math
import time
from functools import partial

import numpy as np

from gpcore.blackbox.journal import CheckpointError
from gpcore.blackbox.log import EvaluationLog, Evaluations
from gpcore.blackbox.remote import Witness, evaluate_afresh
from gpcore.blackbox.replicates import Change, find_change
from gpcore.blackbox.seeds import preserving_streams
from gpcore.blackbox.target import Outcome, Target
from gpcore.types import Array

N_RETRIES = 3
"""Of the points that raised an exception, this many are tried again on resuming."""
LOGGED_ROUNDING, TYPED_ROUNDING = 1e-8, 1e-3
"""Rounding as a share of the values' spread: in a log, and in values that may have come through a table."""
MAX_TYPED_ROUNDING = 0.01
"""A larger error in a log density would show in the evidence."""
SINGLE_PRECISION = 2e-7  # The relative rounding of values that were stored as float32.


def require_unchanged(
    target: Target, log: EvaluationLog, noisy: bool | None, max_time: float, since: str
) -> None:
    """Raise unless the target still gives the values in the log. This leaves half the time for new work."""
    stored = log.evaluations[log.n_precomputed :]
    stored, deadline = stored[~np.isnan(stored.y)], time.time() + max_time / 2
    outcomes: list[Outcome] = []

    def draw(x: Array) -> Evaluations:
        if outcomes and time.time() > deadline:
            return stored[:0]
        outcomes.extend(target(x[None]))
        return Evaluations(x[None], np.array([outcomes[-1].y]), np.array([outcomes[-1].sd]))

    if change := find_change(draw, stored, noisy, atol=LOGGED_ROUNDING * _spread(stored.y)):
        raise CheckpointError(
            f"The target has changed since {since}: {change}. "
            "Start a new run, or pass verify=False to go on with this one."
        ) from outcomes[-1].error


def precomputed(log: EvaluationLog, noisy: bool | None) -> tuple[Array | None, Change | None]:
    """Go through the check of the precomputed values with the calls that the log has after them.

    Return the point that it needs next, if any, and its verdict on the calls so far.
    """
    stored, wanted = log.evaluations[: log.n_precomputed], []
    rows = iter(range(log.n_precomputed, log.n_precomputed + log.func_count))

    def draw(x: Array) -> Evaluations:
        if (row := next(rows, None)) is None:
            wanted.append(x)
        return log.evaluations[[] if row is None else [row]]

    atol = min(TYPED_ROUNDING * _spread(stored.y), MAX_TYPED_ROUNDING)
    change = find_change(draw, stored, noisy, atol, SINGLE_PRECISION, check_extremes=True)
    return next(iter(wanted), None), change


def _spread(y: Array) -> float:
    """Return how much values differ, in a way that a few huge ones do not sway."""
    if not len(y):
        return 0.0
    with np.errstate(over="ignore"):
        return float(np.quantile(np.abs(y - np.sort(y)[len(y) // 2]), 0.25, method="lower"))


def witness(
    target: Target, X: Array, seed: np.random.SeedSequence | None
) -> tuple[Witness | None, list[Outcome]]:
    """Evaluate a point as a worker would. Return a witness unless that failed, and the outcome."""
    with preserving_streams(target.fun):
        outcomes = evaluate_afresh(target, X, seed, None)
    y = outcomes[0].y
    return None if math.isnan(y) else Witness(partial(_values, target, X, seed), np.array([y])), outcomes


def _values(target: Target, X: Array, seed: np.random.SeedSequence | None) -> Array:
    return np.array([outcome.y for outcome in evaluate_afresh(target, X, seed, None)])


def first_recovered(target: Target, failed: Array) -> tuple[Array, list[Outcome]] | None:
    """Try a few of the points that failed, from the latest back. Return the first that gives a value."""
    for row in np.linspace(len(failed) - 1, 0, min(len(failed), N_RETRIES), dtype=int):
        if not math.isnan((outcomes := target(failed[[row]]))[0].y):
            return failed[[row]], outcomes
    return None


def count_repeats(known: Evaluations) -> int:
    """Return how many values repeat an earlier one at the same point, unless ties are to be expected."""
    known = known[known.sd != 0]
    n_distinct = len(np.unique(np.column_stack([known.X, known.y]), axis=0))
    is_discrete = len(np.unique(known.y)) < n_distinct
    return 0 if is_discrete else len(known) - n_distinct
