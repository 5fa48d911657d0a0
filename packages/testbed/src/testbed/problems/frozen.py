"""Likelihoods simulated with frozen noise: deterministic, but stepped at every scale."""

from collections.abc import Callable

import numpy as np

from testbed.problems.types import Array, ProblemBox, ReferenceModel, columns

N_SIMULATED = 1500
Simulator = Callable[[Array, Array], Array]  # Parameters and noise to (..., condition, draw) responses.


def histogram_model(
    simulate: Simulator, edges: Array, box: ProblemBox, truth: Array, seed: int
) -> ReferenceModel:
    """Compare binned responses with the bins' simulated shares. The last parameter is a lapse rate."""
    rng = np.random.RandomState(seed)

    def count(x: Array, noise: Array) -> Array:
        responses = simulate(x, noise)
        below = np.stack([np.count_nonzero(responses < edge, axis=-1) for edge in edges], -1)
        return np.diff(below, prepend=0, append=noise.shape[-1])

    observed, frozen = count(truth, rng.randn(4, 50)), rng.randn(4, N_SIMULATED)

    def log_likelihood(x: Array) -> Array:
        lapse = x[..., -1, None, None]
        shares = (1 - lapse) * count(x, frozen) / N_SIMULATED + lapse / (len(edges) + 1)
        return (observed * np.log(shares)).sum((-1, -2))

    return ReferenceModel(log_likelihood, box, truth)


def frozen_timing() -> ReferenceModel:
    """Reproducing intervals, with a pull towards a remembered one and noise that grows with time."""
    intervals = np.linspace(0.5, 1.1, 5)[:, None]

    def simulate(x: Array, noise: Array) -> Array:
        sensory_sd, motor_sd, pull, remembered, _ = columns(x)[..., None]
        measured = intervals * (1 + sensory_sd * noise[0])
        return ((1 - pull) * measured + pull * remembered) * (1 + motor_sd * noise[1])

    sd = (0.01, 0.04, 0.3, 0.6)
    box = ProblemBox.of(sd, sd, (0, 0.1, 0.7, 1), (0.2, 0.5, 1.2, 2), (0.005, 0.01, 0.08, 0.3))
    truth = np.array([0.16, 0.08, 0.35, 0.85, 0.01])
    return histogram_model(simulate, np.linspace(0.55, 1.05, 6), box, truth, seed=4)


def frozen_race() -> ReferenceModel:
    """Two ballistic accumulators. A response is its time, negative where the wrong one won."""
    strengths = np.array([0.2, 0.5, 1.0])[:, None]

    def simulate(x: Array, noise: Array) -> Array:
        base, gain, threshold, start_sd, delay, _ = columns(x)[..., None]
        right, wrong = (
            threshold * np.exp(start_sd * noise[k]) / np.maximum(base + advantage + noise[k + 2], 0.01)
            for k, advantage in enumerate([gain * strengths, -gain * strengths])
        )
        return np.where(right < wrong, right + delay, -wrong - delay)

    box = ProblemBox.of(
        (0, 1, 4, 8),
        (0, 0.3, 2.5, 5),
        (0.1, 0.4, 2, 4),
        (0, 0.1, 0.6, 1.5),
        (0, 0.1, 0.4, 0.6),
        (0.005, 0.01, 0.08, 0.3),
    )
    truth = np.array([2.4, 1.1, 1.0, 0.3, 0.22, 0.01])
    return histogram_model(simulate, np.array([-0.6, 0, 0.42, 0.5, 0.6, 0.8]), box, truth, seed=5)
