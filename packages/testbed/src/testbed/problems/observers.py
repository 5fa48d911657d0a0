"""Simulator models whose likelihoods have closed forms, for measuring IBS."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from testbed.problems.types import Array

TRUTH = np.array([0.0, 0.2, 0.03])  # Log of the noise SD, bias, lapse rate.


@dataclass(frozen=True)
class Observer:
    """Reports the bin of a noisy measurement, or lapses to a random bin."""

    edges: Array
    stimuli: Array
    num_reps: int
    by_index: bool = False
    """Whether IBS gets no design, so that the simulator is handed trial indices."""
    jumps: float = 0.0
    """The share of calls that are made far from the truth."""

    def simulate(self, theta: Array, stimuli: Array, rng: np.random.Generator) -> Array:
        seen = stimuli + theta[1] + np.exp(theta[0]) * rng.standard_normal(stimuli.shape)
        responses = np.digitize(seen, self.edges)
        lapses = rng.random(stimuli.shape) < theta[2]
        responses[lapses] = rng.integers(len(self.edges) + 1, size=lapses.sum())
        return responses

    def neg_logl(self, theta: Array, responses: Array) -> float:
        edges = np.r_[-np.inf, self.edges, np.inf]
        low, high = (
            ndtr((edges[responses + k] - self.stimuli - theta[1]) / np.exp(theta[0])) for k in (0, 1)
        )
        return float(-np.log(theta[2] / (len(edges) - 1) + (1 - theta[2]) * (high - low)).sum())


def observer(bins: int, trials: int, num_reps: int, levels: int = 0, **settings: Any) -> Observer:
    """With `levels`, the trials share that many stimuli; otherwise each has its own."""
    rng = np.random.default_rng([bins, trials, levels])
    stimuli = rng.choice(np.linspace(-3, 3, levels), trials) if levels else 3 * rng.standard_normal(trials)
    return Observer(np.linspace(-6, 6, bins + 1)[1:-1], stimuli, num_reps, **settings)
