"""The quadratic that approximates a log-likelihood around its maximum, from values alone.

Points ``u`` have shape (D,), in coordinates where the plausible box is the unit cube. Both methods work
along the principal axes of their own last result, each scaled to one standard error. There the Hessian is
nearly the identity, so errors in it stay small however strongly the parameters are correlated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from gpcore.types import Array

MAX_SPAN = 100
"""In plausible widths. It stands in for a wider or infinite range."""
FIRM_SHARE = 0.8
"""The data fix a direction if they give this share of its precision: a standard error of half the range."""
MAX_PASSES = 4
MAX_ROUNDS = 5
MAX_GROWTH = 3
"""The most that a regression may lengthen an axis, since it cannot tell a low curvature from none."""
CURVATURE_ERROR = {"wanted": 0.12, "tolerated": 0.3}
"""The relative Monte Carlo error of a regression's curvatures. That of the standard errors is half of it."""


@dataclass(eq=False)
class Surface:
    """A function to maximise within bounds, which remembers its values."""

    fun: Callable[[Array], float]
    lower: Array
    upper: Array
    values: dict[tuple[float, ...], float] = field(default_factory=dict)

    def __call__(self, u: Array) -> float:
        if (key := tuple(u)) not in self.values:
            self.values[key] = self.fun(u)
        return self.values[key]

    @property
    def span(self) -> Array:
        """The width of each variable's range."""
        return np.minimum(self.upper - self.lower, MAX_SPAN)

    def room(self, u: Array, step: Array) -> float:
        """Return the multiple of ``step`` that leads from ``u`` most of the way to the first bound."""
        gaps = np.where(step > 0, self.upper - u, u - self.lower)
        return 0.9 * float(np.min(gaps[step != 0] / np.abs(step[step != 0]), initial=np.inf))

    def bend(self, u: Array, step: Array) -> float:
        """Return minus the second difference along ``step``. It is 1 for a step of one standard error."""
        return 2 * self(u) - self(u + step) - self(u - step)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A maximum's principal axes. The ranges act as a weak prior, which keeps a flat axis finite."""

    centre: Array
    axes: Array
    """Shape (D, D). Each column is one standard error long."""
    shares: Array
    """For each axis, the share of its precision that is owed to the data. It is negative at a saddle."""
    errors: Array
    """For each axis, how far ``shares`` may be off."""

    @classmethod
    def of(cls, centre: Array, basis: Array, information: Array, span: Array, least: float = 0) -> Quadratic:
        """Return the quadratic whose negative Hessian along the columns of ``basis`` is ``information``."""
        values, vectors = np.linalg.eigh(information)
        prior = (basis / span[:, None]).T @ (basis / span[:, None])
        precisions, directions = np.linalg.eigh(
            vectors * np.maximum(np.abs(values), least) @ vectors.T + prior
        )
        whitening = directions / np.sqrt(np.maximum(precisions, np.finfo(float).eps * precisions.max()))
        shares, rotation = np.linalg.eigh(whitening.T @ information @ whitening)
        return cls(centre, basis @ whitening @ rotation, shares, np.full(len(centre), np.inf))

    @property
    def firm(self) -> Array:
        """Which axes the data fix."""
        return (self.shares >= FIRM_SHARE) & (self.errors < CURVATURE_ERROR["tolerated"])

    @property
    def scaled_axes(self) -> Array:
        """The axes with the prior taken out of the firm ones. Their outer product is the covariance."""
        return self.axes / np.sqrt(np.where(self.firm, self.shares, 1))


def by_differences(surface: Surface, centre: Array, step: float, tolerance: float) -> Quadratic | None:
    """Return the quadratic from finite differences of ``step`` standard errors; ``None`` if they are rough.

    Each pass ends with a Newton step, since beside the floor of a curved ridge the slope passes for
    curvature. There the curvature along each axis must come out the same, to within ``tolerance``.
    """
    steps = np.column_stack([_axis_step(surface, centre, axis, step) for axis in np.eye(len(centre))])
    for n_passes in range(MAX_PASSES):
        gradient, information = _derivatives(surface, centre, steps, central=n_passes > 0)
        if not np.isfinite(information).all():
            return None
        quadratic = Quadratic.of(centre, steps, information, surface.span)
        in_steps = np.linalg.solve(steps, quadratic.axes)
        centre = _climbed(surface, quadratic, slopes=gradient @ in_steps)
        lengths = _step_lengths(surface, centre, quadratic.axes, step, 1 / np.linalg.norm(in_steps, axis=0))
        steps = quadratic.axes * lengths
        again = np.array([surface.bend(centre, column) for column in steps.T]) / lengths**2
        errors = np.where(
            np.maximum(again, quadratic.shares) < FIRM_SHARE, 0, np.abs(again - quadratic.shares)
        )
        if np.all(errors < tolerance):
            break
    stiffest = np.linalg.norm(quadratic.axes, axis=0).argmin()
    if not (errors[stiffest] < tolerance and again[stiffest] >= FIRM_SHARE):  # Up close, a staircase is flat.
        return None
    return replace(quadratic, centre=centre, shares=again, errors=np.where(errors < tolerance, 0, np.inf))


def _axis_step(surface: Surface, centre: Array, axis: Array, step: float) -> Array:
    """Return a step along a coordinate that is within a factor of a few of ``step`` standard errors."""
    longest = min(surface.room(centre, axis), surface.room(centre, -axis), float(step * surface.span @ axis))
    length = min(step / 30, longest)
    for _ in range(8):
        size = math.sqrt(abs(surface.bend(centre, length * axis))) / step
        if 0.1 < size < 3 or (size < 1 and length == longest):
            break
        excess = min(max(size, 0.01), 1e4) if math.isfinite(size) else 10
        length = min(length / excess, longest)
    return length * axis


def _derivatives(surface: Surface, centre: Array, steps: Array, central: bool) -> tuple[Array, Array]:
    """Return the gradient and minus the Hessian, along the columns of ``steps``.

    This takes ``D (D + 3) / 2`` values. Central differences for the mixed terms take nearly twice as many.
    """
    ahead, behind = (np.array([surface(centre + sign * step) for step in steps.T]) for sign in (1, -1))
    information = np.diag(2 * surface(centre) - ahead - behind)
    for i, j in combinations(range(len(centre)), 2):
        both = steps[:, i] + steps[:, j]
        if central:
            mixed = (surface.bend(centre, both) - information[i, i] - information[j, j]) / 2
        else:
            mixed = ahead[i] + ahead[j] - surface(centre + both) - surface(centre)
        information[i, j] = information[j, i] = mixed
    return (ahead - behind) / 2, information


def _climbed(surface: Surface, quadratic: Quadratic, slopes: Array) -> Array:
    """Return the best of the centre, a Newton step, and such a step along the stiffest axes alone."""
    lengths = np.linalg.norm(quadratic.axes, axis=0)
    for moving in (quadratic.shares >= FIRM_SHARE, lengths <= np.median(lengths)):
        newton = quadratic.axes @ np.where(moving, slopes.clip(-1, 1), 0)
        moved = quadratic.centre + newton * min(1.0, surface.room(quadratic.centre, newton) / 2)
        if surface(moved) >= surface(quadratic.centre):
            return moved
    return quadratic.centre


def _step_lengths(surface: Surface, centre: Array, axes: Array, step: float, before: Array) -> Array:
    """Return a step along each axis, in standard errors. Any two of them together stay within the bounds.

    It differs clearly from the length ``before``, or a kink or a quartic would confirm its own curvature.
    """
    room = np.array([[surface.room(centre, sign * axis) for axis in axes.T] for sign in (1, -1)])
    lengths = np.minimum(room.min(axis=0) / 2, step / np.maximum(1, 3 * np.linalg.norm(axes, axis=0)))
    return np.where(np.abs(np.log2(lengths / before)) < 1, before / 2.5, lengths)


def stepped_inwards(surface: Surface, start: Array, index: int, peak: float) -> Array:
    """Move one coordinate off its bound, by about 3.5 standard errors or else half its range."""
    axis = np.eye(len(start))[index]
    axis = axis if surface.room(start, axis) > surface.room(start, -axis) else -axis
    length, longest = 0.03, surface.span[index] / 2
    for _ in range(6):
        u = start + min(length, longest) * axis
        n_errors = np.sqrt(2 * np.fmin(max(peak - surface(u), 1e-3), 1e6))
        if n_errors < 5 and (n_errors > 2.5 or length >= longest):
            break
        length *= 3.5 / n_errors
    return u


def regained(surface: Surface, u: Array, axes: Array, peak: float) -> Array:
    """Take Newton steps along ``axes``, each a standard error long, while they regain much of the peak."""

    def slope(axis: Array) -> float:
        step = min(0.01, surface.room(u, axis))
        return (surface(u + step * axis) - surface(u)) / step + step / 2 if step > 0 else 0.0

    for _ in range(3):
        newton = axes @ np.nan_to_num([slope(axis) for axis in axes.T], posinf=0, neginf=0)
        moved = u + newton * min(1.0, surface.room(u, newton))
        gain = surface(moved) - surface(u)
        u = moved if gain > 0 else u
        if not gain > max((peak - surface(u)) / 2, 0.1):
            break
    return u


def by_regression(
    surface: Surface, centre: Array, U: Array, y: Array, noise_sd: float, rng: np.random.Generator
) -> Quadratic:
    """Return the quadratic that best fits noisy or rough values, out to a few standard errors.

    It starts from the known values ``y`` at ``U``, and adds batches until its curvatures are precise. Points
    are chosen by their place and never by their value, since that would favour lucky ones.
    """
    D = len(centre)
    radius = math.sqrt(D + 1 + 5 * noise_sd)
    n_terms = (D + 1) * (D + 2) // 2
    quadratic = _first_guess(surface, centre, U, y, radius)
    for _ in range(MAX_ROUNDS):
        directions = rng.standard_normal((2 * n_terms + 10, D))
        steps = radius * directions / np.linalg.norm(directions, axis=1, keepdims=True) @ quadratic.axes.T
        fresh = np.array([centre + step * min(1, surface.room(centre, step)) for step in steps])
        U, y = np.vstack([U, fresh]), np.r_[y, [surface(u) for u in fresh]]
        before, quadratic = quadratic, _regressed(surface, quadratic, U, y, radius)
        change = np.linalg.svd(np.linalg.solve(before.axes, quadratic.axes), compute_uv=False)
        if (
            np.all(np.abs(np.log(change)) < np.log(1.5))
            and quadratic.errors.max() < CURVATURE_ERROR["wanted"]
        ):
            break
    return quadratic


def _first_guess(surface: Surface, centre: Array, U: Array, y: Array, radius: float) -> Quadratic:
    """Take the shape of the cloud of good points, without its outliers, which may lie at other optima."""
    D = len(centre)
    good = U[np.argsort(-y)[: max(np.sum(y > np.quantile(y, 0.9) - radius**2 / 2), 3 * D)]] - centre
    distances = np.linalg.norm(good, axis=1)
    good = good[distances <= 3 * np.quantile(distances, 0.75)]
    variances, directions = np.linalg.eigh(good.T @ good / len(good))
    axes = directions * np.sqrt(np.maximum(variances, 1e-10 * variances.max() or 1e-4))
    return Quadratic.of(centre, axes, np.eye(D), surface.span)


def _regressed(surface: Surface, guess: Quadratic, U: Array, y: Array, radius: float) -> Quadratic:
    """Return the least-squares quadratic of the points within about ``radius`` standard errors."""
    Z = np.linalg.solve(guess.axes, (U - guess.centre).T).T
    inside = (np.linalg.norm(Z, axis=1) < 1.1 * radius) & np.isfinite(y)
    Z, y, D = Z[inside], y[inside], len(guess.centre)
    i, j = np.triu_indices(D)
    features = np.column_stack([-Z[:, i] * Z[:, j] / np.where(i == j, 2, 1), Z, np.ones(len(Z))])
    if len(y) <= features.shape[1]:  # Most of the points were impossible.
        return replace(guess, axes=guess.axes / MAX_GROWTH, errors=np.full(D, np.inf))
    solver = np.linalg.pinv(features)
    information = np.empty((D, D))
    information[i, j] = information[j, i] = solver[: len(i)] @ (y - y.mean())
    quadratic = Quadratic.of(guess.centre, guess.axes, information, surface.span, least=MAX_GROWTH**-2)
    # An axis's curvature is linear in the values, so its error follows from their residuals.
    V = np.linalg.solve(guess.axes, quadratic.axes)
    weights = (V[i] * V[j] * np.where(i == j, 1, 2)[:, None]).T @ solver[: len(i)]
    residuals = y - y.mean() - features @ (solver @ (y - y.mean()))
    variance = residuals @ residuals / (len(y) - features.shape[1])
    return replace(quadratic, errors=np.sqrt(variance * np.sum(weights**2, axis=1)))
