"""Tracing a profile likelihood (Venzon & Moolgavkar, 1988).

The profile at ``t`` is the best score with one parameter held at ``t``. The interval holds the values
whose ``root = sqrt(2 * (peak - profile))`` is at most the normal quantile ``z``. That root is nearly
linear in ``t``, so both the steps outwards and the search for each end extrapolate it by secants. Distances
are logarithmic for a parameter that is searched so.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.linalg import null_space
lazy from scipy.optimize import LinearConstraint, minimize

from gpcore.records import record
from gpcore.study.params import Space, nearest_turn
from gpcore.study.runner import Job
from gpcore.types import Array
from pybads.study.curvature import Curvature
from pybads.study.starts import run_start

ROOT_STEP = 1.0
"""The rise of the root that a step aims for: two steps to a 95% end."""
ROOT_TOLERANCE = 5e-3  # A point this near the limit, in the likelihood root, is an interval's end.
DISTANCE_TOLERANCE = 5e-4
"""An end at a cliff is found to within this share of its distance from the estimate, and of its value."""
FIRST_STEP = 0.02
"""In plausible widths, for a parameter without a standard error."""
MAX_REACH = {"linear": 1e12, "logarithmic": 100}
"""How far an infinite side is followed: in plausible widths, and in natural logarithms."""
MAX_GROWTH = 4  # A step outwards is at most this many times the one before.
MAX_STEPS = 40  # In search of one end of an interval.
MAX_CHECKS = 3
"""Once BADS has corrected the quasi-Newton fits this often, it makes all further fits."""
N_REPEATS = 30  # Fresh evaluations behind each point of a noisy profile.
SCORE_TOLERANCE = 0.02
"""A fit that gains more than this over another has found something better."""


@record("pybads.study.ProfilePoint")
@dataclass(frozen=True, eq=False)
class Point:
    """A point of the profile: its distance from the estimate, all free parameters there, and the score."""

    distance: float
    x: Array
    score: float
    sd: float = 0.0
    sound: bool = True
    """Whether the fit of the others converged, rather than stopping early or failing."""


@record("pybads.study.ProfileSide")
@dataclass(frozen=True, eq=False)
class Side:
    """The profile on one side of the estimate, which is its first point."""

    index: int
    direction: int
    logarithmic: bool
    integer: bool
    bound: float
    """The parameter's bound, or its value half a period away."""
    reach: float
    """The distance to the bound, if that is finite."""
    z: float
    noisy: bool
    peak: float
    points: tuple[Point, ...]
    complete: bool = True
    """Whether the end was found within ``MAX_STEPS``."""
    error: str | None = None

    def value(self, distance: float) -> float:
        """Return the parameter's value at a distance from the estimate."""
        estimate, shift = self.points[0].x[self.index], self.direction * distance
        value = estimate * math.exp(shift) if self.logarithmic else estimate + shift
        return self.bound if distance >= self.reach and math.isfinite(self.bound) else float(value)

    def distance(self, value: float) -> float:
        """Return the inverse of ``value``."""
        estimate = self.points[0].x[self.index]
        return self.direction * float(math.log(value / estimate) if self.logarithmic else value - estimate)

    def root(self, point: Point) -> float:
        return math.sqrt(2 * max(self.peak - point.score, 0))

    def miss(self, point: Point) -> float:
        """Return how far a point's root is from that of the interval's end."""
        return abs(self.root(point) - self.z)

    def adding(self, point: Point) -> Side:
        """Return the side with this point, in place of any at the same distance."""
        points = sorted([*(p for p in self.points if p.distance != point.distance), point], key=_by_distance)
        return replace(
            self, points=tuple(points), peak=self.peak if self.noisy else max(self.peak, point.score)
        )

    def bracket(self) -> tuple[Point, ...]:
        """Return the outermost point inside the interval, and the next one if there is one."""
        last = max((i for i, point in enumerate(self.points) if self.root(point) <= self.z), default=0)
        return self.points[last : last + 2]

    @property
    def is_open(self) -> bool:
        """Whether no point excludes the bound."""
        return len(self.bracket()) == 1

    def next_distance(self, origin: float, first_step: float) -> float | None:
        """Step out from the optimum at ``origin`` until past the end, then close in. ``None`` when done."""
        points = [point for point in self.points if point.distance >= origin]
        inner, last = points[max(len(points) - 2, 0)], points[-1]
        margin = ROOT_STEP / 4 if self.noisy and self.root(inner) <= self.z else 0.0
        if self.root(last) > self.z + margin or last.distance >= self.reach:
            return self._refinement()
        inner = points[0] if self.noisy else inner  # Between neighbours, the rise would be mostly noise.
        gap, rise = last.distance - inner.distance, self.root(last) - self.root(inner)
        aim = min(self.z + 2 * margin + ROOT_TOLERANCE / 2 - self.root(last), 1.5 * ROOT_STEP)
        step = gap * aim / max(rise, aim / MAX_GROWTH) if gap else first_step
        return min(last.distance + max(step, 1 if self.integer else 0), self.reach)

    def _refinement(self) -> float | None:
        if self.is_open:
            return None
        near, far = self.bracket()
        size = 1.0 if self.logarithmic else max(abs(self.value(near.distance)), abs(self.value(far.distance)))
        if far.distance - near.distance <= max(self.integer, DISTANCE_TOLERANCE * min(far.distance, size)):
            return None
        if not near.distance and self.root(far) > 2 * self.z and not self.integer:
            return far.distance * np.clip(ROOT_STEP / self.root(far), 0.01, 0.5)  # The step was far too long.
        if self.integer or self.root(far) - self.root(near) > 2 * ROOT_STEP:
            return self._middle(near, far)
        if self.noisy or min(self.miss(near), self.miss(far)) < ROOT_TOLERANCE:
            return None
        return self._crossing()

    def _middle(self, near: Point, far: Point) -> float:
        """Halve the bracket. If its values span decades, as they may next to 0, halve those."""
        ends = self.value(near.distance), self.value(far.distance)
        small, large = sorted(ends, key=abs)
        if self.logarithmic or self.integer or small * large < 0 or abs(large) < 10 * abs(small):
            return (near.distance + far.distance) / 2
        return self.distance(large * max(math.sqrt(small / large), 0.1))

    def _crossing(self) -> float:
        """Return the distance within the bracket at which the root reaches ``z``."""
        near, far = self.bracket()
        close = sorted(self.points, key=self.miss)
        # With noise, a line through several points averages their errors. Without, the secant is quickest.
        close = [point for point in close if self.miss(point) < 1.25 * ROOT_STEP]
        close = close if self.noisy else close[:2]
        if len(close) > 1:
            distances = np.array([point.distance for point in close]) - near.distance
            slope, offset = np.polyfit(distances, [self.root(point) for point in close], 1)
            if slope > 0 and 0 < (self.z - offset) / slope < far.distance - near.distance:
                return near.distance + float((self.z - offset) / slope)
        share = (self.z - self.root(near)) / (self.root(far) - self.root(near))
        return near.distance + max(share, 0) * (far.distance - near.distance)

    def end(self) -> float:
        """Return the parameter's value at the end of the interval."""
        if self.is_open:
            return self.bound
        return self.value(self.bracket()[0].distance if self.integer else self._crossing())


def _by_distance(point: Point) -> float:
    return point.distance


def begin(space: Space, estimate: Point, index: int, direction: int, z: float, noisy: bool) -> Side:
    """Return a side that holds only the estimate."""
    bound = (space.box.ub if direction > 0 else space.box.lb)[index]
    if space.periodic[index]:
        bound = estimate.x[index] + direction * (space.box.ub - space.box.lb)[index] / 2
    integer = bool(space.integer[index])
    logarithmic = bool(space.logarithmic[index]) and not integer
    side = Side(
        index, direction, logarithmic, integer, bound, math.inf, z, noisy, estimate.score, (estimate,)
    )
    limit = MAX_REACH["logarithmic"] if logarithmic else MAX_REACH["linear"] * _width(space, side)
    return replace(side, reach=side.distance(bound) if math.isfinite(bound) else limit)


def _width(space: Space, side: Side) -> float:
    """Return the distance across the plausible range."""
    return abs(side.distance(space.box.pub[side.index]) - side.distance(space.box.plb[side.index]))


def trace(
    side: Side, optima: Sequence[Point], curvature: Curvature, options: Mapping[str, object], job: Job
) -> Side:
    """Follow the profile from the estimate, and again from any other of the ``optima`` beyond its end."""
    space, index = job.problem.space, side.index
    error = math.sqrt(curvature.cov[index, index]) / (side.value(0) if side.logarithmic else 1)
    walk = _Walk(
        job, options, curvature.axes, FIRST_STEP * _width(space, side) if math.isnan(error) else error
    )
    side = walk.onwards(side, origin=0.0)
    places = [nearest_turn(space.params, optimum.x, side.points[0].x)[index] for optimum in optima]
    optima = [
        replace(optimum, distance=side.distance(place)) for optimum, place in zip(optima, places, strict=True)
    ]
    for optimum in sorted(optima, key=_by_distance, reverse=True):
        if side.root(optimum) < side.z and side.bracket()[-1].distance < optimum.distance <= side.reach:
            gap = optimum.distance - side.bracket()[-1].distance
            side = walk.onwards(side.adding(optimum), optimum.distance)
            # Two more points show whether the profile dips between the optima.
            for back in {gap / 2, min(walk.first_step, gap / 4)}:
                side = side.adding(walk.held_at(optimum.distance - back, side))
            break
    return side


@dataclass(frozen=True, eq=False)
class _Walk:
    """How the other parameters are fitted along a profile."""

    job: Job
    options: Mapping[str, object]
    axes: Array | None
    """The curvature's principal axes, if the score is smooth enough for quasi-Newton fits."""
    first_step: float

    def onwards(self, side: Side, origin: float, n_checks: int = MAX_CHECKS) -> Side:
        """Find the end. If quasi-Newton fits led there, BADS must find nothing better at the last point."""
        for _ in range(MAX_STEPS):
            if (distance := side.next_distance(origin, self.first_step)) is None:
                break
            point = self.held_at(distance, side)
            side = self._corrected(side.adding(point), point)
        else:
            return replace(side, complete=False)
        if self.axes is None or side.is_open:
            return side
        last = min((point for point in side.bracket() if point.distance), key=side.miss)
        if (checked := self._checked(last, side)).score < last.score + SCORE_TOLERANCE:
            return side
        # The points around it may owe their scores to the same poorer optimum.
        kept = tuple(
            p for p in side.points if p.distance < last.distance and side.root(p) < side.root(checked)
        )
        side = replace(side, points=kept or side.points[:1]).adding(checked)
        walk = self if n_checks > 1 else replace(self, axes=None)
        return walk.onwards(side, min(origin, last.distance), n_checks - 1)

    def _checked(self, point: Point, side: Side) -> Point:
        """Fit again from a random place, to find any other optimum. If that ends lower, go on from here."""
        rng = np.random.default_rng(self.job.stream(len(side.points)))
        elsewhere = self.job.problem.space.from_unit(rng.random(len(point.x)))
        elsewhere[side.index] = point.x[side.index]
        found = self._by_bads(replace(point, x=elsewhere), side) if len(point.x) > 1 else point
        return found if found.score > point.score - SCORE_TOLERANCE else self._by_bads(point, side)

    def _corrected(self, side: Side, new: Point) -> Side:
        """Refit the first point beyond the end if the ``new`` one inside leads to a better score there.

        A fit that stopped at a poor optimum would otherwise pass for a cliff, and cut the interval short.
        """
        near, far = side.bracket()[0], side.bracket()[-1]
        if side.noisy or near is not new or far is new or len(new.x) == 1:
            return side
        inner = replace(side, points=tuple(point for point in side.points if point.distance < far.distance))
        if self._predicted(far.distance, inner).score > far.score + SCORE_TOLERANCE:
            return side.adding(self.held_at(far.distance, inner))
        return side

    def held_at(self, distance: float, side: Side) -> Point:
        """Return the point of the profile at this distance."""
        guess = self._predicted(round(distance) if side.integer else distance, side)
        found = None if self.axes is None else _by_quasi_newton(self.job, guess, side.index, self.axes)
        return found or self._by_bads(guess, side)

    def _predicted(self, distance: float, side: Side) -> Point:
        """Return the better of the last point inwards and of the line through the two nearest points."""
        space, index = self.job.problem.space, side.index
        finite = [point for point in side.points if math.isfinite(point.score)]
        inner = [point for point in finite if point.distance < distance][-1]
        guesses = [inner.x]
        if others := [point for point in finite if point is not inner]:
            other = min(others, key=lambda point: abs(point.distance - distance))
            share = (distance - inner.distance) / (other.distance - inner.distance)
            ends = space.standardized(nearest_turn(space.params, np.array([inner.x, other.x]), inner.x))
            guesses.insert(0, space.unstandardized(ends[0] + share * (ends[1] - ends[0])))
        elif self.axes is not None:  # From the estimate, the others follow as their covariances say.
            u, covariances = space.standardized(inner.x), self.axes @ self.axes[index]
            shift = side.direction * distance / _width(space, side)
            guesses.insert(0, space.unstandardized(u + shift * covariances / covariances[index]))
        X = np.array(guesses)
        X[:, index] = side.value(distance)
        X = space.wrap(X).clip(space.box.lb, space.box.ub)
        objective = replace(self.job, seed=self.job.seed + len(side.points)).objective()
        values = objective.evaluate_all(X).y  # NaN is a fault, while -inf is an answer.
        scores = np.fmax(values + space.log_prior(X), -np.inf)
        return Point(distance, X[scores.argmax()], float(scores.max()), sound=not np.isnan(values).all())

    def _by_bads(self, guess: Point, side: Side) -> Point:
        space, x = self.job.problem.space, guess.x.copy()
        others = np.arange(len(x)) != side.index
        if not (others.any() or side.noisy):
            # A cliff of -inf may be an underflow, but an integer's next value is often truly impossible.
            return guess if side.integer else replace(guess, sound=math.isfinite(guess.score))
        job = replace(self.job, seed=self.job.seed + len(side.points), journal=None)
        reduced = replace(job.problem, space=space.holding(np.where(others, np.nan, x)))
        start = run_start(self.options, x[others], replace(job, problem=reduced))
        if start.error:
            return Point(guess.distance, x, -math.inf, sound=False)
        x[others], found = start.landmark.X[0], start.landmark
        if side.noisy:
            found = replace(job, seed=job.seed + 2 * MAX_STEPS).objective().estimate(x, N_REPEATS)
        score = float(np.fmax(found.y[0] + space.log_prior(x), -np.inf))
        return Point(guess.distance, x, score, float(found.sd[0]), start.converged)


def _by_quasi_newton(job: Job, guess: Point, index: int, axes: Array) -> Point | None:
    """Fit the others along the axes that hold one parameter. There the Hessian starts as the identity."""
    space, objective = job.problem.space, job.objective()
    if len(axes) == 1 or not math.isfinite(guess.score):
        return None
    basis, origin, held = (
        axes @ null_space(axes[[index]]),
        space.standardized(guess.x),
        np.arange(len(axes)) == index,
    )
    best = [guess]

    def score(u: Array) -> float:
        x = np.where(held, guess.x, space.unstandardized(u))
        value = objective.evaluate(x)[0] + float(space.log_prior(x))
        if not math.isfinite(value):
            raise FloatingPointError
        best[0] = replace(guess, x=x, score=value) if value > best[0].score else best[0]
        return value

    def loss(step: Array) -> float:
        u = np.where(held, origin, origin + basis @ step)
        inside = u.clip(space.lower, space.upper)
        if np.allclose(u, inside, rtol=0, atol=1e-12):
            return guess.score - score(inside) if step.any() else 0.0
        # A finite difference may cross a bound. The mirror image gives the slope there.
        return guess.score - 2 * score(inside) + score(2 * inside - u)

    bounded = ~held & (np.isfinite(space.lower) | np.isfinite(space.upper))
    limits = (
        [LinearConstraint(basis[bounded], *(np.array([space.lower, space.upper]) - origin)[:, bounded])]
        if bounded.any()
        else []
    )
    try:
        settings = {"ftol": 3e-4, "eps": 1e-4, "maxiter": 30}
        result = minimize(
            loss, np.zeros(basis.shape[1]), method="SLSQP", constraints=limits, options=settings
        )
    except FloatingPointError:  # BADS copes with impossible points.
        return None
    return best[0] if result.success else None
