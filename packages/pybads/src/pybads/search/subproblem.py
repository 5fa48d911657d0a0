"""Minimising the lower confidence bound inside the trust region.

Each round scores, in one batch, a ladder of damped Newton steps on the GP's mean and a cloud of random
steps of many sizes. The next round starts from the best so far.
"""

import numpy as np

from gpcore.types import Array
from pybads.search.neighbourhood import Neighbourhood

_DAMPINGS = np.logspace(-4, 1.5, 14)[:, None]  # In units of the slope over the radius.
_N_RANDOM = 24
_SIZE_RANGE = 20  # The ratio of the longest random steps to the shortest.
_N_ROUNDS = 2  # One Newton step is not enough where the model is far from quadratic, as along a kink.
_N_ROUNDS_CONSTRAINED, _N_HALVINGS = 10, 4  # Random steps halve in size for the first few rounds.


def search_ball(
    around: Neighbourhood, radius: float, beta: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return feasible offsets (m, D) within ``radius`` and their bounds (m,), lowest first, if any."""
    D = len(around.centre)
    offsets, bounds, best = np.empty((0, D)), np.empty(0), np.zeros(D)
    for index in range(_N_ROUNDS_CONSTRAINED if around.constrained else _N_ROUNDS):
        newton, face = _newton_steps(around, best, radius, hold_discrete=index > 0)
        steps = [newton, _random_steps(face, radius * 0.5 ** min(index, _N_HALVINGS), rng)]
        if around.constrained:
            steps.append(_sliding_steps(around, offsets[np.argsort(bounds)], rng))
        V = best + np.concatenate(steps) @ around.shape.from_round
        V = around.feasible(V * np.minimum(1, radius / (around.lengths(V) + 1e-300))[:, None])
        if len(V):
            offsets = np.concatenate([offsets, V])
            bounds = np.concatenate([bounds, around.model.lower_bound(V, beta)])
            best = offsets[bounds.argmin()]
    order = np.argsort(bounds)
    return offsets[order], bounds[order]


def _newton_steps(around: Neighbourhood, v: Array, radius: float, hold_discrete: bool) -> tuple[Array, Array]:
    """Return round steps from offset ``v``, and orthonormal columns that span the directions left free.

    A variable on a bound is held there if the gradient, or then the step, would take it outside.
    Holding the discrete variables lets the others make up for their rounding.
    """
    gradient, hessian = around.model.gradient_and_hessian(v)
    gradient, hessian = gradient * around.shape.size, hessian * around.shape.size**2
    side = around.bound_sides(v)
    held = side * (around.shape.to_round @ gradient) < 0
    if hold_discrete and around.domain.grid is not None:
        held |= around.domain.grid > 0
    while True:
        face = around.face(held)
        curvatures, axes = np.linalg.eigh(face.T @ hessian @ face)
        slopes = gradient @ face @ axes
        dampings = np.sqrt(slopes @ slopes) / radius * _DAMPINGS + 1e-300
        steps = -(slopes / (np.maximum(curvatures, 0) + dampings)) @ (face @ axes).T
        leaving = ~held & (side * (steps[len(steps) // 2] @ around.shape.from_round) > 0)
        if not leaving.any():
            return steps, face
        held |= leaving


def _random_steps(face: Array, size: float, rng: np.random.Generator) -> Array:
    """Half the steps stay on the face of the bounds; the others may leave it."""
    D = len(face)
    steps = rng.standard_normal((_N_RANDOM, D)) * (
        size / np.sqrt(D) * _SIZE_RANGE ** -rng.random((_N_RANDOM, 1))
    )
    steps[::2] = steps[::2] @ face @ face.T
    return steps


def _sliding_steps(around: Neighbourhood, ranked: Array, rng: np.random.Generator) -> Array:
    """Differences between good feasible points run along a constraint, however narrow the room it leaves."""
    steps = []
    for pool in (ranked[: 2 * (ranked.shape[1] + 3)], around.model.posterior.data.X):
        if len(pool):
            a, b = pool[rng.integers(len(pool), size=(2, _N_RANDOM))]
            steps.append((a - b) * 2 * _SIZE_RANGE ** -rng.random((_N_RANDOM, 1)))
    return np.concatenate(steps) @ around.shape.to_round
