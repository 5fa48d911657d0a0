"""Mixtures, spectra and regression curves, with generated data."""

import numpy as np

from testbed.problems.dynamics import regression
from testbed.problems.types import Array, Function, ProblemBox, ReferenceModel, columns, log_normal


def _poisson(rate: Function, box: ProblemBox, truth: Array, seed: int) -> ReferenceModel:
    counts = np.random.RandomState(seed).poisson(rate(truth))

    def log_likelihood(x: Array) -> Array:
        expected = rate(x)
        return (counts * np.log(expected) - expected).sum(-1)

    return ReferenceModel(log_likelihood, box, truth)


def three_clusters() -> ReferenceModel:
    """A mixture with a small, narrow component that a local search tends to miss."""
    rng = np.random.RandomState(10)
    data = np.r_[rng.normal(-1.5, 1, 110), rng.normal(1.2, 0.5, 70), rng.normal(3.2, 0.35, 20)]

    def log_likelihood(x: Array) -> Array:
        *shape, first, second = columns(x)
        weights = first, (1 - first) * second, (1 - first) * (1 - second)
        density = sum(w * np.exp(log_normal(data, shape[k], shape[k + 3])) for k, w in enumerate(weights))
        return np.asarray(np.log(density + 1e-300).sum(-1))

    box = ProblemBox.of(*[(-8, -4, 4, 8)] * 3, *[(0.2, 0.3, 2, 5)] * 3, *[(0.01, 0.2, 0.8, 0.99)] * 2)
    return ReferenceModel(log_likelihood, box, np.array([-1.5, 1.2, 3.2, 1, 0.5, 0.35, 0.55, 0.78]))


def two_clusters() -> ReferenceModel:
    """A mixture with a shared SD, whose labels can switch: the posterior has two modes."""
    rng = np.random.RandomState(11)
    data = np.r_[rng.normal(-1, 0.8, 40), rng.normal(1.4, 0.8, 20)]

    def log_likelihood(x: Array) -> Array:
        first, second, sd, weight = columns(x)
        return np.logaddexp(
            np.log(weight) + log_normal(data, first, sd), np.log1p(-weight) + log_normal(data, second, sd)
        ).sum(-1)

    box = ProblemBox.of(*[(-5, -2.5, 2.5, 5)] * 2, (0.2, 0.5, 1.5, 3), (0.02, 0.2, 0.8, 0.98))
    return ReferenceModel(log_likelihood, box, np.array([-1, 1.4, 0.8, 0.67]))


def decays() -> ReferenceModel:
    """A sum of three exponentials: narrow in some directions, nearly flat in others."""
    times = np.geomspace(0.02, 20, 60)

    def predict(x: Array) -> Array:
        p = columns(x)
        return (p[:3] * np.exp(-times / p[3:6])).sum(0)

    box = ProblemBox.of(*[(0, 0.3, 4, 10)] * 3, *[(0.01, 0.1, 10, 100)] * 3, (0.001, 0.005, 0.2, 2))
    return regression(predict, box, np.array([1.5, 2.5, 1, 0.3, 1.2, 5, 0.01]), seed=12)


def ringing() -> ReferenceModel:
    """A damped sinusoid, with side lobes in its frequency."""
    times = np.linspace(0, 6, 50)

    def predict(x: Array) -> Array:
        amplitude, frequency, phase, lifetime, _ = columns(x)
        return amplitude * np.exp(-times / lifetime) * np.cos(frequency * times + phase)

    box = ProblemBox.of(
        (0, 0.5, 3, 6), (0.5, 1.5, 9, 15), (-7, -3, 3, 7), (0.3, 1, 10, 30), (0.05, 0.2, 1, 3)
    )
    return regression(predict, box, np.array([1.8, 6.3, 1, 4, 0.4]), seed=13)


def change_points() -> ReferenceModel:
    """Counts whose rate jumps twice. The likelihood is a staircase in the two times."""
    days = np.arange(100)

    def rate(x: Array) -> Array:
        before, during, after, onset, duration = columns(x)
        return np.where(days < onset, before, np.where(days < onset + duration, during, after))

    box = ProblemBox.of(*[(0.1, 1, 12, 40)] * 3, (0, 10, 70, 100), (0, 8, 50, 100))
    return _poisson(rate, box, np.array([3, 7, 4.5, 37, 24]), seed=14)


def unmixing() -> ReferenceModel:
    """Amounts of eight overlapping sources. Four are absent, so the optimum lies on bounds."""
    channels = np.linspace(0, 1, 80)
    sources = 30 * np.exp(-0.5 * ((channels - np.linspace(0.1, 0.9, 8)[:, None]) / 0.11) ** 2)
    truth = np.array([2, 0, 0, 4, 0.7, 0, 0, 1.5])
    return _poisson(lambda x: 1 + x @ sources, ProblemBox.of(*[(0, 0.2, 5, 20)] * 8), truth, seed=15)


def spectral_lines() -> ReferenceModel:
    """Two Lorentzian lines on a background. Away from the lines, their positions hardly matter."""
    channels = np.linspace(0, 10, 120)

    def rate(x: Array) -> Array:
        p = columns(x)
        return p[6] + sum(p[k] / (1 + ((channels - p[k + 2]) / p[k + 4]) ** 2) for k in range(2))

    box = ProblemBox.of(
        *[(0, 5, 60, 200)] * 2, *[(0, 1, 9, 10)] * 2, *[(0.05, 0.1, 1.5, 4)] * 2, (0.5, 2, 20, 50)
    )
    return _poisson(rate, box, np.array([45, 18, 3.4, 6.6, 0.6, 0.3, 8]), seed=16)
