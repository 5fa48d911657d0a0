"""Standard errors from the observed information, marked where they would mislead."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from gpcore.blackbox import Evaluations
from gpcore.records import record
from gpcore.study.params import Space, nearest_turn
from gpcore.study.plots import Z95
from gpcore.study.runner import Job
from gpcore.types import Array
from pybads.study.quadratics import (
    Quadratic,
    Surface,
    by_differences,
    by_regression,
    regained,
    stepped_inwards,
)

FINE = {"step": 0.01, "tolerance": 0.02}
COARSE = {"step": 0.3, "tolerance": 0.1}
"""Finite differences for a smooth function, and for one that has few digits."""
HELD_AXIS = 0.1
"""In plausible widths: the scale on which a profile lets a parameter leave its bound."""
MAX_LOOSE_SHARE = 0.1
"""A parameter has no error if directions that the data do not fix give more of its variance than this."""
MAX_WIDENING = 2
"""Nor has it one if a point shows its interval to reach this many times further than the error says."""
N_NOISE_REPEATS = 16
LUCK_SDS = 4.5
"""Among a fit's many noisy values, one may be this many SDs too high."""
SAME_PEAK = 15
"""A noisy value that is more standard errors away than this is taken to lie at another optimum."""

# The marks: why a parameter has no standard error.
ON_BOUND = "on a bound"
INTEGER = "integer"
TRADES_OFF = "trades off"
FLAT = "not fixed"
NOT_QUADRATIC = "not quadratic"
_NOTES = {
    FLAT: "The curvature does not fix {}. See intervals().",
    NOT_QUADRATIC: "A standard error would understate the interval of {}. See intervals().",
}
RISE_TOLERANCE = 0.1
"""A point that is this much better than the estimate shows that the fit missed the maximum."""


@record("pybads.study.Curvature")
@dataclass(frozen=True, eq=False)
class Curvature:
    """How sharply the score peaks at a fit's estimate."""

    cov: Array
    """Shape (D, D), on the user's scale. The row and column of a marked parameter are NaN."""
    marks: tuple[str, ...]
    """For each free parameter, why it has no standard error, or else the empty text."""
    logarithmic: Array
    """Which parameters were searched on a log scale."""
    axes: Array | None = None
    """If the score is smooth, its principal axes in standardized coordinates, (D, D), to guide profiles."""
    trade_offs: tuple[tuple[str, ...], ...] = ()
    """The sets of parameters that the data fix only in combination."""
    relative_error: float = 0.0
    """The Monte Carlo error of the standard errors, as a share of them; 0 from finite differences."""
    rise: float = 0.0
    """How far the best exact value that was met lies above the fit's."""
    func_count: int = 0
    error: str | None = None

    def notes(self, names: Sequence[str]) -> list[str]:
        """Return why some parameters have no standard error, and what else is known about the errors."""
        notes = [
            f"{_joined(members)} trade off: the data do not fix them separately."
            for members in self.trade_offs
        ]
        for mark, note in _NOTES.items():
            if marked := [name for name, own in zip(names, self.marks, strict=True) if own == mark]:
                notes.append(note.format(_joined(marked)))
        if self.rise > RISE_TOLERANCE:
            notes.append(
                f"A point nearby is {self.rise:.3g} better than the fit. Fit again with more starts."
            )
        return notes


def _joined(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def measure_curvature(
    best: Evaluations, known: Evaluations, on_bound: tuple[str, ...], job: Job
) -> Curvature:
    """Return the curvature at the fit's ``best`` point, given its ``known`` evaluations.

    Integers and the parameters that are on a bound are held at their estimates.
    """
    space, x, exact = job.problem.space, best.X[0], job.problem.noise == "exact"
    marks = np.where(space.integer, INTEGER, "").astype(object)
    marks[np.isin(space.names, on_bound)] = ON_BOUND
    cov, moving = np.full((len(x), len(x)), np.nan), marks == ""
    if not moving.any():
        return Curvature(cov, tuple(marks), space.logarithmic)
    surface, centre = _surface(job, x, moving), space.standardized(x)[moving]
    noise_sd = 0.0 if exact else float(np.std([surface.fun(centre) for _ in range(N_NOISE_REPEATS)], ddof=1))
    known = known[~(known.sd > 2 * noise_sd)]  # A search may have asked for little precision.
    U = space.standardized(nearest_turn(space.params, known.X, x))[:, moving]
    y, peak = known.y + space.log_prior(known.X), float(best.y[0] + space.log_prior(x))
    held = np.all(moving | (x == known.X), axis=1)

    with np.errstate(all="ignore"):  # Differences of impossible values are NaN, and are dealt with as such.
        smooth = by_differences(surface, centre, **FINE) if exact else None
        quadratic = smooth or (by_differences(surface, centre, **COARSE) if exact else None)
        if quadratic is None:
            rng = np.random.default_rng(job.stream(1))
            quadratic = by_regression(surface, centre, U[held], y[held], noise_sd, rng)
    marks[moving], trade_offs = _loose_parameters(quadratic)
    sets = [np.flatnonzero(moving)[members] for members in trade_offs]
    n_other_calls = 0 if exact else N_NOISE_REPEATS
    if exact:
        for index in np.flatnonzero((marks == ON_BOUND) & ~space.integer):
            partners, n_calls = _partners_off_the_bound(job, best, moving, quadratic, index)
            n_other_calls += n_calls
            if len(partners := partners[marks[partners] == ""]):
                marks[partners] = TRADES_OFF
                sets.append(np.sort(np.r_[index, partners]))
        # Fresh probes replace the known points, which may lie at a mirror image of this peak. Only those
        # that move a held parameter stay, since no probe does.
        probes, values = _far_probes(surface, quadratic)
        U, y = np.vstack([probes, U[~held]]), np.r_[values, y[~held]]
    understated = _reaches_further(quadratic, U, peak - y, noise_sd) & (marks[moving] == "")
    marks[np.flatnonzero(moving)[understated]] = NOT_QUADRATIC

    axes = quadratic.scaled_axes * _slopes(space, x)[moving, None]
    cov[np.ix_(moving, moving)] = axes @ axes.T
    cov[marks != ""] = cov[:, marks != ""] = np.nan
    return Curvature(
        cov,
        tuple(marks),
        space.logarithmic,
        axes=_guiding_axes(smooth, moving) if smooth and not space.integer.any() else None,
        trade_offs=tuple(tuple(space.names[i] for i in members) for members in sets),
        relative_error=float(quadratic.errors[quadratic.firm].max(initial=0) / 2),
        rise=float(np.nanmax([peak, *surface.values.values()]) - peak) if exact else 0.0,
        func_count=n_other_calls + len(surface.values),
    )


def _surface(job: Job, x: Array, moving: Array) -> Surface:
    """Return the score as a function of the ``moving`` standardized coordinates. ``x`` gives the rest."""
    space, objective = job.problem.space, job.objective()

    def score(u: Array) -> float:
        whole = space.standardized(x)
        whole[moving] = u
        point = np.where(moving, space.unstandardized(whole), x)
        return objective.evaluate(point)[0] + float(space.log_prior(point))

    return Surface(score, space.lower[moving], space.upper[moving])


def _partners_off_the_bound(
    job: Job, best: Evaluations, moving: Array, quadratic: Quadratic, index: np.integer
) -> tuple[Array, int]:
    """Return the parameters that can make up for moving one off its bound, and the calls that this took.

    A ridge that ends on a bound looks like a peak while that parameter is held. So it moves inwards until
    that costs as much as a few standard errors would, and the others then follow it.
    """
    space, x = job.problem.space, best.X[0]
    surface = _surface(job, x, moving | (np.arange(len(x)) == index))
    peak, place = float(best.y[0] + space.log_prior(x)), int(moving[:index].sum())
    start = np.insert(quadratic.centre, place, space.standardized(x)[index])
    axes = np.insert(quadratic.scaled_axes[:, quadratic.firm], place, 0, axis=0)
    u = regained(surface, stepped_inwards(surface, start, place, peak), axes, peak)
    follows = _reaches_further(quadratic, np.delete(u, place)[None], np.array([peak - surface(u)]))
    return np.flatnonzero(moving)[follows], len(surface.values)


def _far_probes(surface: Surface, quadratic: Quadratic) -> tuple[Array, Array]:
    """Evaluate well beyond each end of each parameter's interval, with the other parameters following it."""
    axes, centre = quadratic.scaled_axes[:, quadratic.firm], quadratic.centre
    sound = _loose_parameters(quadratic)[0] == ""
    steps = [sign * axes @ row / np.linalg.norm(row) for row in axes[sound] for sign in (1, -1)]
    lengths = [min(MAX_WIDENING * Z95, surface.room(centre, step)) for step in steps]
    probes = [centre + length * step for step, length in zip(steps, lengths, strict=True) if length > Z95]
    return np.reshape(probes, (-1, len(centre))), np.array([surface(u) for u in probes])


def _reaches_further(quadratic: Quadratic, U: Array, drops: Array, noise_sd: float = 0.0) -> Array:
    """Return the parameters for which a point within the true 95% interval lies far outside the error's.

    With noise, the point must be so far out that no luck could have lifted it into the interval.
    """
    distances = np.abs(U - quadratic.centre) / np.linalg.norm(quadratic.scaled_axes, axis=1)
    roots = np.sqrt(2 * np.maximum(drops, 0))[:, None]
    beyond_luck = np.sqrt(Z95**2 + 2 * LUCK_SDS * noise_sd)
    too_far = (roots < Z95) & (distances > np.maximum(beyond_luck, MAX_WIDENING * roots))
    return too_far[distances.max(axis=1) < (SAME_PEAK if noise_sd else np.inf)].any(axis=0)


def _loose_parameters(quadratic: Quadratic) -> tuple[Array, list[Array]]:
    """Return each parameter's mark, and the indices of each set of parameters that trade off."""
    axes = quadratic.scaled_axes
    loose = (axes / np.linalg.norm(axes, axis=1, keepdims=True))[:, ~quadratic.firm]
    shared = np.abs(loose @ loose.T) > MAX_LOOSE_SHARE  # The correlations that are owed to loose axes.
    unfixed = shared.diagonal()
    _, sets = connected_components(shared & np.outer(unfixed, unfixed), directed=False)
    sizes = np.bincount(sets)
    marks = np.where(sizes[sets] > 1, TRADES_OFF, np.where(unfixed, FLAT, ""))
    return marks, [np.flatnonzero(sets == number) for number in np.flatnonzero(sizes > 1)]


def _guiding_axes(quadratic: Quadratic, moving: Array) -> Array:
    """Return axes for all parameters. None is longer than the plausible box."""
    axes = HELD_AXIS * np.eye(len(moving))
    axes[np.ix_(moving, moving)] = quadratic.axes / np.maximum(np.linalg.norm(quadratic.axes, axis=0), 1)
    return axes


def _slopes(space: Space, x: Array) -> Array:
    """Return the derivative of each parameter by its standardized coordinate."""
    plb, pub = space.box.plb, space.box.pub
    log_ratios = np.log(np.divide(pub, plb, out=np.ones(len(x)), where=space.logarithmic))
    return np.where(space.logarithmic, x * log_ratios, pub - plb)
