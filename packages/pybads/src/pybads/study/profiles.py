"""Profile-likelihood intervals (Venzon & Moolgavkar, 1988).

The profile at ``t`` is the best score with one parameter held at ``t``. The interval holds the values
whose ``root = sqrt(2 * (best - profile))`` is at most the normal quantile ``z``. That root is nearly
linear in ``t``, so both the steps outwards and the search for each end extrapolate it by secants.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from gpcore.study import plots
from gpcore.study.arguments import check_level
from gpcore.study.diagnostics import warn
from gpcore.study.groups import of_group
from gpcore.study.params import Space
from gpcore.study.results import Shown, report, unique_columns
from gpcore.study.runner import Job, open_study
from gpcore.types import Array, Seed
from pybads.study.plots import quantity
from pybads.study.starts import run_start

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pybads.study.results import Fit

ROOT_STEP = 0.5
"""The rise of the root that a step aims for: four steps to a 95% end."""
ROOT_TOLERANCE = 2e-3
DISTANCE_TOLERANCE = 5e-4
"""An end at a cliff is found to within this share of its distance from the estimate."""
FIRST_STEP = 0.02
"""In plausible widths."""
MAX_GROWTH = 4
MAX_STEPS = 30
N_REPEATS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Shown):
    """A parameter's profile and interval. It unpacks as ``lower, upper``."""

    name: str
    label: Any
    estimate: float
    lower: float
    """For a periodic parameter the ends are not wrapped, so they may pass its bounds."""
    upper: float
    level: float
    open_ends: tuple[bool, bool]
    """Whether the lower and the upper end is merely the parameter's bound, which the data do not exclude."""
    values: Array
    """Where the parameter was held, in order."""
    scores: Array
    """The best log-likelihood at each, plus the log prior after a MAP fit."""
    scores_sd: Array
    peak: float
    """The score that the interval is measured from."""
    use_priors: bool
    notes: tuple[str, ...]

    @property
    def interval(self) -> tuple[float, float]:
        """``(lower, upper)``."""
        return self.lower, self.upper

    def __iter__(self) -> Iterator[float]:
        return iter(self.interval)

    def to_frame(self) -> "pd.DataFrame":
        """Return the profile, with a row for each value at which the parameter was held."""
        import pandas as pd

        score = "log_posterior" if self.use_priors else "log_likelihood"
        return pd.DataFrame(
            unique_columns([(self.name, self.values), (score, self.scores), (f"{score}_sd", self.scores_sd)])
        )

    def summary(self) -> "pd.DataFrame":
        """Return the estimate and the interval."""
        columns = {"estimate": self.estimate, "lower": self.lower, "upper": self.upper}
        kind = "penalised " * self.use_priors
        title = f"{100 * self.level:g}% {kind}profile-likelihood interval{of_group(self.label)}"
        ends = [end for end, is_open in zip(("lower", "upper"), self.open_ends, strict=True) if is_open]
        notes = [f"The data set no {end} limit within the bounds." for end in ends]
        return report(columns, title, [*notes, *self.notes], [self.name])

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the profile, the level that it must stay above, and the interval."""
        figure, (ax,) = plots.panels(ax, 1)
        drop = ndtri((1 + self.level) / 2) ** 2 / 2
        shown = self.scores > self.peak - 4 * drop
        values, errors = self.values[shown], self.scores_sd[shown] if self.scores_sd.any() else None
        ax.errorbar(values, self.scores[shown] - self.peak, errors, **plots.POINTS | {"fmt": "o-"})
        ends = np.clip(self.interval, self.values[0], self.values[-1])
        ax.axvspan(*ends, color="C0", alpha=0.12, linewidth=0)
        ax.axhline(-drop, **plots.GUIDE)
        ax.set(xlabel=plots.plain_text(self.name), ylabel=f"{quantity(self.use_priors)} minus its peak")
        title = f"{100 * self.level:g}% interval: {self.lower:.3g} to {self.upper:.3g}"
        ax.set_title(title.replace("-", "\u2212"), fontsize="medium")
        return figure


@dataclass(frozen=True, eq=False)
class Point:
    """A point of the profile: its distance from the estimate, all free parameters there, and the score."""

    distance: float
    x: Array
    score: float
    sd: float
    sound: bool = True
    """Whether the fit of the others converged, rather than stopping early or failing."""


@dataclass(eq=False)
class Side:
    """The profile on one side of the estimate, which is its first point."""

    index: int
    direction: int
    reach: float
    """The distance to the bound, or half a period."""
    resolution: int
    """1 for an integer, and otherwise 0."""
    z: float
    noisy: bool
    peak: float
    points: list[Point] = field(default_factory=list)

    def root(self, point: Point) -> float:
        return math.sqrt(2 * max(self.peak - point.score, 0))

    def add(self, point: Point) -> None:
        self.points = sorted([*self.points, point], key=lambda p: p.distance)
        self.peak = self.peak if self.noisy else max(self.peak, point.score)

    def bracket(self) -> list[Point]:
        """Return the outermost point inside the interval, and the next one if there is one."""
        last = max((i for i, point in enumerate(self.points) if self.root(point) <= self.z), default=0)
        return self.points[last : last + 2]

    def next_distance(self, first_step: float) -> float | None:
        """Step outwards until past the end, then fill gaps and close in on the end. ``None`` when done."""
        last, inner = self.points[-1], self.points[max(len(self.points) - 2, 0)]
        past = (
            self.root(last) > self.z + ROOT_STEP * self.noisy or min(map(self.root, (inner, last))) > self.z
        )
        if not past and last.distance < self.reach:
            gap, rise = last.distance - inner.distance, self.root(last) - self.root(inner)
            if self.noisy:  # Between neighbours, the rise would be mostly noise.
                gap, rise = last.distance / 2, self.root(last) / 2
            step = gap * ROOT_STEP / max(rise, ROOT_STEP / MAX_GROWTH) if gap else first_step
            return min(last.distance + max(step, self.resolution), self.reach)
        return self._refinement() or self._filling()

    def _refinement(self) -> float | None:
        near, *beyond = self.bracket()
        if not beyond or not self._divisible(near, far := beyond[0]):
            return None
        if not near.distance and self.root(far) > 2 * self.z and not self.resolution:
            return far.distance * max(self.z / self.root(far), 0.01)  # The first step was far too long.
        if self.resolution or self.root(far) - self.root(near) > 2 * ROOT_STEP * (1 + self.noisy):
            return (near.distance + far.distance) / 2
        close = min(self.z - self.root(near), self.root(far) - self.z) < ROOT_TOLERANCE
        return None if close or self.noisy else self.end()

    def _filling(self) -> float | None:
        """Halve a steep stretch within the interval, so that the profile can be drawn."""
        for near, far in zip(self.points, self.points[1:], strict=False):
            steep = (
                self.root(far) - self.root(near) > 1.5 * ROOT_STEP and self.root(far) < self.z + 2 * ROOT_STEP
            )
            if steep and far.distance - near.distance > max(self.resolution, 0.05 * far.distance):
                return (near.distance + far.distance) / 2
        return None

    def _divisible(self, near: Point, far: Point) -> bool:
        return far.distance - near.distance > max(self.resolution, DISTANCE_TOLERANCE * far.distance)

    def end(self) -> float:
        """Return the distance at which the root reaches ``z``; ``reach`` if it never does."""
        near, *beyond = self.bracket()
        if not beyond:
            return self.reach
        if self.resolution:
            return near.distance
        around = [point for point in self.points if abs(self.root(point) - self.z) < 2 * ROOT_STEP]
        if self.noisy and len(around) > 2:  # A line through several points averages their errors.
            slope, offset = np.polyfit([p.distance for p in around], [self.root(p) for p in around], 1)
            if slope > 0 and around[0].distance <= (self.z - offset) / slope <= around[-1].distance:
                return float((self.z - offset) / slope)
        share = (self.z - self.root(near)) / (self.root(beyond[0]) - self.root(near))
        return near.distance + max(share, 0) * (beyond[0].distance - near.distance)


def profile(fit: "Fit", name: str, level: float, seed: Seed, n_jobs: int | None, executor: Any) -> Profile:
    """Return the profile of one of a fit's free parameters."""
    if name not in fit.names:
        raise ValueError(f"name must be one of the free parameters {fit.names}, got {name!r}.")
    check_level(level)
    index, z = fit.names.index(name), float(ndtri((1 + level) / 2))
    seed = fit.entropy if seed is None else seed
    with open_study("profile", seed, n_jobs, executor, progress=False) as study:
        problem = fit.confirmed_problem(study)
        begun = [_begin(fit, problem.space, index, direction, z) for direction in (-1, 1)]
        sides = study.run(
            [Job(problem, f"{name} {s.direction}", partial(_walk, s, fit.options)) for s in begun]
        )
    estimate, fitted = fit.x[index], fit.log_likelihood + fit.log_prior
    peak = sides[0].peak = sides[1].peak = max(side.peak for side in sides)
    rows = {estimate + s.direction * p.distance: (p.score, p.sd) for s in sides for p in s.points}
    values, (scores, sds) = np.array(sorted(rows)), np.transpose([rows[value] for value in sorted(rows)])
    notes = []
    if np.max(scores - 3 * np.hypot(sds, fit.log_likelihood_sd)) > fitted + 0.1:
        notes.append(
            f"The profile rises {scores.max() - fitted:.3g} above the fit. Fit again with more starts."
        )
    if not all(point.sound for side in sides for point in side.bracket()):
        notes.append(
            "At an end, the log-likelihood failed or a fit did not converge. The interval may be wider."
        )
    warn(notes)
    if fit.noise != "exact":
        notes.append("The log-likelihood is noisy, so the ends are approximate.")
    lower, upper = (_within_bounds(problem.space, index, estimate + s.direction * s.end()) for s in sides)
    open_ends = (len(sides[0].bracket()) == 1, len(sides[1].bracket()) == 1)
    return Profile(
        name,
        fit.label,
        estimate,
        lower,
        upper,
        level,
        open_ends,
        values,
        scores,
        sds,
        peak,
        fit.use_priors,
        tuple(notes),
    )


def _within_bounds(space: Space, index: int, value: float) -> float:
    return float(value if space.periodic[index] else np.clip(value, space.box.lb[index], space.box.ub[index]))


def _begin(fit: "Fit", space: Space, index: int, direction: int, z: float) -> Side:
    """Return a side that holds the estimate, and any far-off optimum that is good enough to be inside."""
    low, high, estimate = space.box.lb[index], space.box.ub[index], fit.x[index]
    reach = (
        (high - low) / 2 if space.periodic[index] else high - estimate if direction > 0 else estimate - low
    )
    peak, noisy = fit.log_likelihood + fit.log_prior, fit.noise != "exact"
    here = Point(0.0, fit.x, peak, fit.log_likelihood_sd)
    side = Side(index, direction, reach, int(space.integer[index]), z, noisy, peak, [here])
    for start in fit.starts[1:]:
        if not noisy and peak - start.score < z**2 / 2:
            distance = direction * (start.landmark.X[0, index] - estimate)
            distance = distance % (high - low) if space.periodic[index] else distance
            if side.points[-1].distance + _first_step(space, index) < distance <= reach:
                side.add(Point(distance, start.landmark.X[0], start.score, 0.0))
    return side


def _first_step(space: Space, index: int) -> float:
    return float(FIRST_STEP * (space.box.pub[index] - space.box.plb[index]))


def _walk(side: Side, options: Mapping[str, Any], job: Job) -> Side:
    for step in range(MAX_STEPS):
        distance = side.next_distance(_first_step(job.problem.space, side.index))
        if distance is None:
            break
        own = replace(job, seed=job.seed + step)
        side.add(_held_at(round(distance) if side.resolution else distance, side, options, own))
    return side


def _held_at(distance: float, side: Side, options: Mapping[str, Any], job: Job) -> Point:
    """Fit the other parameters, from their values at the nearest point towards the estimate."""
    space, index = job.problem.space, side.index
    inner = [point for point in side.points if point.distance < distance and math.isfinite(point.score)]
    x = inner[-1].x.copy()
    x[index] = _within_bounds(space, index, side.points[0].x[index] + side.direction * distance)
    x, others = space.wrap(x), np.arange(len(x)) != index
    reduced = replace(job.problem, space=space.holding(np.where(others, np.nan, x)))
    start = run_start(options, x[others], replace(job, problem=reduced))
    if start.error:
        return Point(distance, x, -math.inf, 0.0, sound=False)
    x[others], found = start.landmark.X[0], start.landmark
    if side.noisy:
        found = replace(job, seed=job.seed + MAX_STEPS).objective().estimate(x, N_REPEATS)
    score = float(np.fmax(found.y[0] + space.log_prior(x), -np.inf))
    return Point(distance, x, score, float(found.sd[0]), start.converged)
