"""Differential equations fitted to generated time series. The oscillators have many local optima."""

from collections.abc import Callable
from typing import Any

import numpy as np

from testbed.problems.types import Array, Function, ProblemBox, ReferenceModel, log_normal


def _parameters(x: Array) -> list[Any]:
    """Unpack a single point as Python floats, on which the integrator is several times faster."""
    return x.tolist() if x.ndim == 1 else list(x.T)


def integrate(rates: Callable[[Any, Any], tuple[Any, Any]], u: Any, v: Any, dt: float, n: int) -> Array:
    """Return the first of two states after each of `n` Runge-Kutta steps; a divergence is capped."""
    path, half, sixth = [], dt / 2, dt / 6
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(n):
            du1, dv1 = rates(u, v)
            du2, dv2 = rates(u + half * du1, v + half * dv1)
            du3, dv3 = rates(u + half * du2, v + half * dv2)
            du4, dv4 = rates(u + dt * du3, v + dt * dv3)
            u, v = u + sixth * (du1 + 2 * (du2 + du3) + du4), v + sixth * (dv1 + 2 * (dv2 + dv3) + dv4)
            path.append(u)
    return np.fmax(np.fmin(np.array(path).T, 50), -50)


def regression(predict: Function, box: ProblemBox, truth: Array, seed: int) -> ReferenceModel:
    """Observe a curve with Gaussian noise, whose SD is the last parameter."""
    curve = predict(truth)
    observed = curve + truth[-1] * np.random.RandomState(seed).randn(curve.size)
    return ReferenceModel(lambda x: log_normal(observed, predict(x), x[..., -1:]).sum(-1), box, truth)


def neuron() -> ReferenceModel:
    """The voltage of a FitzHugh-Nagumo neuron over six spikes, which a fit can match out of step."""

    def predict(x: Array) -> Array:
        a, b, c, voltage, recovery, _ = _parameters(x)

        def rates(u: Any, v: Any) -> tuple[Any, Any]:
            return c * (u - u * u * u / 3 + v), (a - u - b * v) / c

        return integrate(rates, voltage, recovery, 0.18, 300)[..., ::4]

    offset, state = (-1.5, -0.8, 0.8, 1.5), (-2, -1.5, 1.5, 2)
    box = ProblemBox.of(offset, (-0.5, 0, 0.9, 1.5), (0.5, 1, 3.5, 4), state, state, (0.05, 0.2, 1, 3))
    return regression(predict, box, np.array([0.25, 0.3, 2.7, -1, 0.8, 0.4]), seed=6)


def van_der_pol() -> ReferenceModel:
    """A self-sustained oscillator, observed for three cycles."""

    def predict(x: Array) -> Array:
        damping, frequency, size, position, speed, _ = _parameters(x)

        def rates(u: Any, v: Any) -> tuple[Any, Any]:
            return v, damping * (size - u * u) * v - frequency * frequency * u

        return integrate(rates, position, speed, 0.15, 120)[..., ::2]

    state = (-2.5, -1.5, 1.5, 2.5)
    box = ProblemBox.of(
        (0, 0.2, 1.5, 2), (0.2, 0.6, 2, 3), (0.1, 0.4, 1.5, 2), state, state, (0.05, 0.2, 1, 3)
    )
    return regression(predict, box, np.array([0.9, 1.15, 0.8, 0.9, -0.6, 0.35]), seed=7)


def epidemic() -> ReferenceModel:
    """Log prevalence in an SIR epidemic. Only the product of seeding and reporting is well known."""

    def predict(x: Array) -> Array:
        contact, recovery, log_seeded, reported, _ = _parameters(x)

        def rates(infected: Any, susceptible: Any) -> tuple[Any, Any]:
            infections = contact * infected * susceptible
            return infections - recovery * infected, -infections

        infected = integrate(rates, np.e**log_seeded, 1.0, 0.5, 48)[..., 1::2]
        return np.log(np.asarray(reported)[..., None] * infected + 1e-6)

    box = ProblemBox.of(
        (0.1, 0.4, 1.5, 2.5),
        (0.02, 0.1, 0.7, 1.5),
        (-10, -8, -4, -2),
        (0.01, 0.1, 0.8, 1),
        (0.05, 0.1, 0.6, 2),
    )
    return regression(predict, box, np.array([0.8, 0.35, -6.5, 0.3, 0.3]), seed=8)


def drug() -> ReferenceModel:
    """Log concentration of an oral dose with saturating elimination: a long, curved posterior."""

    def predict(x: Array) -> Array:
        absorption, capacity, half_saturation, dose, _ = _parameters(x)

        def rates(plasma: Any, gut: Any) -> tuple[Any, Any]:
            return absorption * gut - capacity * plasma / (half_saturation + plasma), -absorption * gut

        return np.log(integrate(rates, 0 * dose, dose, 0.25, 64)[..., 1::4] + 0.02)

    box = ProblemBox.of(
        (0.1, 0.4, 2.5, 4), (0.1, 0.5, 3, 6), (1, 2, 10, 20), (2, 5, 15, 30), (0.03, 0.08, 0.4, 1)
    )
    return regression(predict, box, np.array([1.1, 1.4, 4.0, 9.0, 0.15]), seed=9)
