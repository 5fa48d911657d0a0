"""A few calls before the work starts: is the log-likelihood noisy, and does it treat its data soundly?"""

import copy
import time
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpcore._version import __version__
from gpcore.blackbox.bounds import latin_hypercube
from gpcore.blackbox.log import Evaluations
from gpcore.blackbox.remote import Witness, portable
from gpcore.blackbox.replicates import N_EXACT_POINTS, differ
from gpcore.records import record
from gpcore.study import missing, tables
from gpcore.study.fingerprints import watch
from gpcore.study.problem import (
    NEGLIGIBLE,
    Noise,
    Objective,
    Problem,
    ReturnValueError,
    describe,
    same_values,
)
from gpcore.types import Array
lazy from gpcore.blackbox.pickling import dumps

AllowMissing = bool | str | Iterable[Hashable] | None

MAX_POINTS, MAX_FAULTS = 200, 20
"""The search for a finite value gives up after this many calls, or this many that fail."""
N_STAMP_POINTS = 6
N_STAMP_PASSES = 5
"""Passes over those points if no seed controls the noise, which give the check enough values."""
_FROZEN_NOISE = (
    "The log-likelihood reports an SD, but gives the same value at each call. If it seeds its own generator, "
    "its noise is frozen, and the estimates carry an error that no repeat shows."
)
_IGNORES_DATA = (
    "The log-likelihood gives the same value whatever its second argument, so the groups' data play no part. "
    "Does it read a global variable instead?"
)


@dataclass(frozen=True, eq=False)
class Probe:
    """What the calls showed. ``x0`` is ``None`` if no value was finite, and ``error`` then says why."""

    noise: Noise
    edits_data: bool
    x0: Array | None
    error: Exception | None
    incomplete_columns: list[Hashable]
    """Columns with missing values that the log-likelihood reads."""
    warnings: tuple[str, ...]
    seconds: float

    def applied_to(self, problem: Problem) -> Problem:
        """Return the problem with what is now known of it."""
        return replace(
            problem,
            noise=self.noise,
            edits_data=self.edits_data,
            x0=self.x0,
            error=describe(self.error),
            warnings=self.warnings,
            seconds=self.seconds,
        )


def probe(
    problem: Problem, seed: np.random.SeedSequence, noisy: bool | None, allow_missing: AllowMissing
) -> Probe:
    """Look for a finite value from the centre of the plausible box on, then repeat a few calls."""
    scratch, D = problem, len(problem.space.names)
    with suppress(TypeError):  # Data that cannot be copied, such as an open file, is used as it is.
        scratch = replace(problem, data=copy.deepcopy(problem.data))
    changed, objective = watch(scratch.data), Objective.seeded(scratch, seed, searching=True)
    cube = np.vstack([np.full(D, 0.5), np.random.default_rng(seed).random((MAX_POINTS, D))])
    points = problem.space.from_unit(cube)
    found = _first_finite(objective, points)
    # More than one point: counts can tie by chance, and the centre may leave nothing to draw or to edit.
    start = time.perf_counter()
    pairs = [objective.evaluate_all(np.tile(x, (2, 1))) for x in (*found.X, *points[-2:]) if len(found)]
    seconds = (time.perf_counter() - start) / max(2 * len(pairs), 1)
    if changed() and not problem.edits_data:
        return probe(replace(problem, edits_data=True), seed, noisy, allow_missing)

    varies = any(differ(pair.y, NEGLIGIBLE) for pair in pairs)
    noise: Noise = "inferred" if (varies if noisy is None else noisy) else "exact"
    if any(np.isfinite(pair.sd).any() for pair in pairs):
        noise = "supplied"
    works = any(not np.isnan(pair.y).all() for pair in pairs)  # Otherwise nothing is known of the noise.
    x0 = found.X[0] if works else None
    error = None if works else portable(objective.faults.last or _nothing_possible())
    trial = _Trial(replace(problem, noise=noise), points[0] if x0 is None else x0, seed)
    incomplete = trial.read_among(missing.incomplete_columns(problem.data, allow_missing))
    warnings = [_IGNORES_DATA] if x0 is not None and trial.ignores_data() else []
    if not varies and sum(pair.sd[0] > 0 for pair in pairs) == N_EXACT_POINTS:
        warnings.append(_FROZEN_NOISE)
    return Probe(noise, problem.edits_data, x0, error, incomplete, tuple(warnings), seconds)


def _first_finite(objective: Objective, points: Array) -> Evaluations:
    for x in points[np.isfinite(objective.problem.space.log_prior(points))]:
        found = objective.evaluate_all(x[None])
        if np.isfinite(found.y[0]):
            return found
        if objective.faults.count >= MAX_FAULTS:
            break
    return Evaluations.none(points.shape[1])


def _nothing_possible() -> ValueError:
    return ValueError(
        f"log_likelihood was -inf at {MAX_POINTS} points across the plausible ranges. Move those to where "
        "the data are possible, and add up log probabilities rather than take the log of a product."
    )


@dataclass(frozen=True, eq=False)
class _Trial:
    """One call, to be repeated on altered data: what the log-likelihood reads, it misses."""

    problem: Problem
    x: Array
    seed: np.random.SeedSequence

    def on(self, data: object) -> tuple[str | None, float]:
        """Return the call's fault, if any, and its value."""
        objective = Objective.seeded(replace(self.problem, data=data), self.seed, searching=True)
        y = objective.evaluate(self.x)[0]
        return objective.faults.describe(), y

    def read_among(self, columns: list[Hashable]) -> list[Hashable]:
        """Return those of the columns whose removal changes what the call does."""
        if not columns:
            return []
        usual_fault, usual_y = self.on(self.problem.data)

        def matter(names: list[Hashable]) -> bool:
            fault, y = self.on(tables.without_columns(self.problem.data, names))
            return fault != usual_fault or (self.problem.noise == "exact" and not same_values(y, usual_y))

        return [name for name in columns if matter([name])] if matter(columns) else []

    def ignores_data(self) -> bool:
        """Return whether a group's data can be replaced by nothing without any effect."""
        if self.problem.label is not None and self.problem.fingerprint.columns:
            with suppress(ReturnValueError):
                fault, y = self.on(object())
                return not fault and y == self.on(self.problem.data)[1]
        return False


def sendable(problem: Problem, seed: np.random.SeedSequence) -> Problem:
    """Return the problem without the columns that cannot be sent to workers and that nothing reads."""
    data = problem.data
    if not missing.has_columns(data) or _can_pickle(data):
        return problem
    stuck = [name for name in tables.column_names(data) if not _can_pickle(data[name])]
    read = _Trial(problem, _spread_points(problem, seed)[0], seed).read_among(stuck)
    return replace(problem, data=tables.without_columns(data, set(stuck) - set(read)))


def _can_pickle(value: object) -> bool:
    with suppress(Exception):
        return bool(dumps(value))
    return False


def witness(problem: Problem, seed: np.random.SeedSequence) -> Witness:
    """Return calls across the plausible box, for each worker to repeat."""
    X = _spread_points(problem, seed)[:N_EXACT_POINTS]
    call = partial(_seeded_values, replace(problem, edits_data=True), X, seed)
    return Witness(call, call())


def _seeded_values(problem: Problem, X: Array, seed: np.random.SeedSequence) -> Array:
    return Objective.seeded(problem, seed, searching=True).evaluate_all(X).y


def _spread_points(problem: Problem, seed: np.random.SeedSequence) -> Array:
    cube = latin_hypercube(N_STAMP_POINTS, len(problem.space.names), np.random.default_rng(seed))
    return problem.space.from_unit((cube + 1) / 2)


@record("gpcore.study.Stamp")
@dataclass(frozen=True, eq=False)
class Stamp:
    """How a model behaves at a few points that follow from the seed, by which a checkpoint knows it again.

    Behaviour, unlike source code, shows a change in a closure, a global, a file or a library.
    """

    values: Array
    """Shape (passes, n), with a single pass if a seed fixes the values."""
    sd: Array
    log_prior: Array
    releases: str = ""
    """Those of the packages that drew the noise. Others may draw other noise from the same seed."""

    @classmethod
    def of(cls, problem: Problem, seed: np.random.SeedSequence) -> Stamp:
        """Evaluate the model across the plausible box."""
        X = _spread_points(problem, seed)
        objective = Objective.seeded(problem, seed, searching=True)
        passes = [objective.evaluate_all(X)]
        if problem.noise != "exact" and not same_values(_seeded_values(problem, X, seed), passes[0].y):
            objective = Objective.seeded(problem, seed.spawn(1)[0], searching=True)
            passes += [objective.evaluate_all(X) for _ in range(N_STAMP_PASSES - 1)]
        return cls(np.array([one.y for one in passes]), passes[0].sd, problem.space.log_prior(X), _releases())

    def matches(self, problem: Problem, seed: np.random.SeedSequence) -> bool:
        """Return whether the problem may have the same log-likelihood and priors."""
        X, n_passes = _spread_points(problem, seed), len(self.values)
        if not same_values(self.log_prior, problem.space.log_prior(X)):
            return False
        if n_passes == 1:
            worked = ~np.isnan(self.values[0])  # A fault may have been a passing one.
            same = same_values(self.values[0, worked], _seeded_values(problem, X, seed)[worked])
            if same or problem.noise == "exact" or self.releases == _releases():
                return same
        known = Evaluations(np.tile(X, (n_passes, 1)), self.values.ravel(), np.tile(self.sd, n_passes))
        return not Objective.seeded(problem, seed.spawn(2)[1], searching=True).find_change(known)


def _releases() -> str:
    return f"gpcore {__version__}, numpy {np.__version__}"
