"""How wrong the surrogate may still be, and when that is little enough to stop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpcore.blackbox.log import Evaluations
from gpcore.records import record
from gpcore.types import Array
from pyvbmc.engine.density import SurrogateDensity
from pyvbmc.engine.surrogate import Surrogate
from pyvbmc.engine.training_set import bulk_depth

_TOLERANCE = 0.023  # For the variance of the log density under the posterior, in one variable.
_GREATEST_TOLERANCE = 1.0  # However long a run has been, a worse surrogate is not called stable.
_USUAL_COST, _COST_OF_NOISE = 12, 7  # Evaluations a variable: if exact, and for each unit of noise SD,
_COSTLIEST_NOISE = 2.0  # up to this SD.
_N_PARTICLES = 150  # Enough for averages over the posterior.
_N_ERRORS = 20  # The latest prediction errors, which test the surrogate's variances.
_UNSEEN_SHARE = 0.25  # The share of the shape's SD that has been found to carry over to the evidence.
_UNKNOWN_CHANGE = 1e3  # While there is nothing to compare with.


@record("pyvbmc.Diagnostics")
@dataclass(frozen=True, eq=False)
class Diagnostics:
    """What one iteration shows about the surrogate's errors, in its own units."""

    errors: Array
    """(3, m): at new points in the bulk, the last surrogate's error and variance, and the noise variance."""
    change: float
    """The variance, under the posterior, of the change in the log density."""
    level_var: float
    """The variance of the expected log joint, as the surrogate believes."""
    shape_var: float
    """The rest of the mean variance of the log density."""


def diagnose(
    old: Surrogate | None, density: SurrogateDensity, batch: Evaluations, particles: Array
) -> Diagnostics:
    """Test the old surrogate on the batch that it had not seen, and compare it with the new one."""
    new, particles = density.surrogate, density.clip(particles)
    few = particles[:_N_PARTICLES]
    belief, n = new.belief(few), len(few)
    mean_var = float(belief.variance.mean())
    level_var = max(float(belief.covariance().sum() - n * mean_var) / (n * (n - 1)), mean_var / n)
    chance = density.chance_open(particles)
    at_stake = float(np.mean(chance * (1 - chance)))  # About the share of the mass that a wall may take.
    variances = level_var + at_stake**2, mean_var - level_var + 2 * at_stake
    if old is None or old.data.temperature > 1 or new.data.temperature > 1:
        return Diagnostics(np.empty((3, 0)), _UNKNOWN_CHANGE, *variances)
    change = float(np.var(belief.mean - old.marginals(few)[0]))
    return Diagnostics(_prediction_errors(old, batch), change, *variances)


def _prediction_errors(old: Surrogate, batch: Evaluations) -> Array:
    if not len(batch):
        return np.empty((3, 0))
    (mean, variance), values = old.marginals(batch.U), batch.y - old.data.top
    depth = bulk_depth(batch.U.shape[1])
    near = (np.fmax(mean, values) > -depth) & (values > -20 * depth)  # Walls are NaN, or lie deeper still.
    noise_var = np.nan_to_num(batch.sd) ** 2 + old.data.common_var(old.hyper)
    return np.array([values - mean, variance, noise_var])[:, near]


def overconfidence(history: Sequence[Diagnostics]) -> float:
    """Return the factor, at least 1, by which the surrogate's variances have lately been too small."""
    errors, predicted, noise = np.hstack([d.errors for d in history[-_N_ERRORS:]])[:, -_N_ERRORS:]
    factors = np.geomspace(1, 100, 40)
    variances = factors[:, None] * predicted + noise + 1e-4  # Errors of 0.01 matter to nobody.
    # Student's t with 4 degrees of freedom, so that one wild error does not decide, and a prior around 2.
    cost = (2.5 * np.log1p(errors**2 / (4 * variances)) + 0.5 * np.log(variances)).sum(axis=1)
    return float(factors[np.argmin(cost + 0.5 * np.log(factors / 2) ** 2)])


def evidence_sd(last: Diagnostics, factor: float) -> float:
    """Return the SD of the log evidence, if the surrogate's variances are too small by ``factor``."""
    level_var, shape_var = factor * last.level_var, factor * last.shape_var
    return float(np.sqrt(level_var + (shape_var / 2) ** 2 + _UNSEEN_SHARE**2 * shape_var))


def tolerance(n_dims: int, n_evaluations: int, noise_sd: float) -> float:
    """Return the variance of the log density that is accepted. It widens once a run has cost enough."""
    noisiness = min(noise_sd, 1)
    strictest = _TOLERANCE * np.sqrt(n_dims) * max(1, n_dims / 2) ** (1.25 * noisiness)
    usual_cost = _USUAL_COST + _COST_OF_NOISE * min(noise_sd, _COSTLIEST_NOISE)
    effort = n_evaluations / (usual_cost * (n_dims + 1))
    return min(float(strictest) * max(1, effort) ** 2, _GREATEST_TOLERANCE)


def reliability(last: Diagnostics, factor: float, tolerance: float) -> float:
    """Return the worse of the believed and the observed variance, over the tolerance."""
    return max(factor * last.shape_var, 2 * last.change) / tolerance
