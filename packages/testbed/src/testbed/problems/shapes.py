"""Synthetic functions to minimise. Each has its minimum, 0, at ``z = 0``."""

import numpy as np

from testbed.problems.types import Array, Function, Minimization, ProblemBox


def random_rotation(d: int, rng: np.random.Generator) -> Array:
    return np.linalg.qr(rng.standard_normal((d, d)))[0]


def placed(shape: Function, d: int) -> Minimization:
    """Rotate and shift a shape at random, so that neither the axes nor the centre help."""
    rng = np.random.default_rng([0, d])
    rotation, centre = random_rotation(d, rng), rng.uniform(-2, 2, d)
    return Minimization(lambda x: shape(rotation @ (x - centre)), ProblemBox.cube(d, 10, 3), 0.0)


def ellipsoid(z: Array) -> float:
    return float(np.logspace(0, 3, z.size) @ z**2)


def mild(z: Array) -> float:
    """Quadratic near the minimum and linear far from it, as many likelihoods are."""
    return float(40 * (np.sqrt(1 + np.logspace(-0.7, 0.7, z.size) @ z**2) - 1))


def rosenbrock(z: Array, steepness: float = 100) -> float:
    u = z / 2 + 1
    return float(np.sum(steepness * (u[1:] - u[:-1] ** 2) ** 2 + (1 - u[:-1]) ** 2))


def canyon(z: Array) -> float:
    """A curved valley so narrow that it keeps a solver busy for thousands of evaluations."""
    return rosenbrock(z, steepness=1e7)


def kinked(z: Array) -> float:
    return float(np.logspace(0.5, 1.5, z.size) @ np.abs(z))


def rippled(z: Array) -> float:
    return mild(z) + float(np.mean(1 - np.cos(40 * z)))


def stepped(z: Array) -> float:
    return mild(np.round(z * 8) / 8)


def ackley(z: Array) -> float:
    u = 4 * z
    well = -20 * np.exp(-0.2 * np.sqrt(np.mean(u**2)))
    return float(well - np.exp(np.mean(np.cos(2 * np.pi * u))) + 20 + np.e)


def rough(z: Array) -> float:
    """Ripples at three scales, the finer the lower."""
    heights, frequencies = np.array([4, 0.6, 0.05]), np.array([7, 37, 211])
    return mild(z) + float(heights @ np.mean(1 - np.cos(np.outer(frequencies, z)), axis=1))


def terraced(z: Array) -> float:
    """Steps of a different width on each axis, in a basin that levels off far away."""
    widths = np.geomspace(0.5, 0.01, z.size)
    return float(120 * np.tanh(mild(np.round(z / widths) * widths) / 120))
