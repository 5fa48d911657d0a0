"""Log expected improvement (EI), and its maximisation over a mixed space."""

import math

import numpy as np
from scipy.special import erfcx

from gpcore.types import Array
from pybads.tuning.surrogate import LossModel

# A rough maximum serves as well as an exact one, since the local steps refine what it finds.
N_BEST, N_ROUNDS = 3, 3
STEP_LENGTHS = np.geomspace(0.004, 0.5, 7)  # In length scales.


def log_expected_improvement(mean: Array, sd: Array, best: float) -> Array:
    """``log E[max(best - f, 0)] = log(sd * (z Phi(z) + phi(z)))``, with ``z = (best - mean) / sd``.

    Written with the scaled error function, it stays informative where the improvement underflows.
    """
    z = (best - mean) / sd
    below = -np.minimum(np.abs(z), 1e6)
    log_tail = -0.5 * below**2 + np.log(1 / math.sqrt(2 * math.pi) + below / 2 * erfcx(-below / math.sqrt(2)))
    # The function of z exceeds that of -z by z.
    return np.log(sd) + np.where(z > 0, np.log(np.abs(z) + np.exp(log_tail) + 1e-300), log_tail)


def maximise(
    surrogate: LossModel,
    best: float,
    starts: Array,
    rng: np.random.Generator,
    box: tuple[Array | float, Array | float] = (-np.inf, np.inf),
) -> tuple[Array, Array]:
    """Return points within ``box`` by falling log EI, and their log EI.

    Each round takes the few best points so far along the gradient, and one grid step or category away.
    """
    space, noise_sd = surrogate.space, surrogate.noise_sd
    U, scores = np.empty((0, space.D)), np.empty(0)
    new = starts
    for round_ in range(N_ROUNDS + 1):
        if round_:
            best_points = U[:N_BEST]
            new = np.vstack([_uphill(surrogate, best, best_points), space.neighbours(best_points, rng)])
        new = space.snap(np.clip(new, *box))
        U = np.vstack([U, new])
        mean, sd = surrogate.predict(new)
        scores = np.append(scores, log_expected_improvement(mean, sd, best) + _log_discount(sd, noise_sd))
        negated, order = np.unique(-scores, return_index=True)  # Also drops repeated points.
        U, scores = U[order], -negated
    return U, scores


def _log_discount(sd: Array, noise_sd: float) -> Array:
    """``log(1 - noise_sd / total_sd)``: a noisy value teaches little where the GP is surer than the noise.

    EI times this factor is known as augmented EI.
    """
    total_sd = np.hypot(sd, noise_sd)
    return np.log(sd**2 / (total_sd * (total_sd + noise_sd)))


def _uphill(surrogate: LossModel, best: float, U: Array) -> Array:
    """Points at each of ``STEP_LENGTHS`` from each row of ``U``, along the gradient of EI."""
    space, posterior = surrogate.space, surrogate.posterior
    mean, variance, wrt_mean, wrt_variance = posterior.predict_with_gradients(space.features(U))
    sd = np.sqrt(variance)
    z = np.clip((best - mean) / sd, -1e3, 20)
    # The gradient of EI is phi(z) grad(sd) - Phi(z) grad(mean). Only its direction is needed.
    ratio = math.sqrt(2 / math.pi) / erfcx(-z / math.sqrt(2))
    n_numeric = space.numeric.sum()
    lengths = np.minimum(1 / posterior.model.metric.matrix.diagonal()[:n_numeric], 2.0)
    slope = ((ratio / (2 * sd))[:, None] * wrt_variance - wrt_mean)[:, :n_numeric] * lengths
    x = U[:, space.numeric]
    slope[((x <= 0) & (slope < 0)) | ((x >= 1) & (slope > 0))] = 0
    direction = np.zeros_like(U)
    direction[:, space.numeric] = lengths * slope / (np.linalg.norm(slope, axis=1, keepdims=True) + 1e-300)
    return (U + STEP_LENGTHS[:, None, None] * direction).reshape(-1, space.D)
