"""An observer who tells left (-1) from right (1), with a simulator and an exact likelihood.

The observer measures a stimulus with Gaussian noise of SD ``sigma`` and answers 1 if the measurement is at
least ``bias``. On a share ``lapse`` of the trials it flips a coin. ``theta = (log(sigma), bias, lapse)``.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from pyibs._types import Array


def psycho_generator(theta: ArrayLike, S: ArrayLike, rng: np.random.Generator) -> Array:
    """Simulate a response, 1.0 or -1.0, to each stimulus in ``S``, in the shape of ``S``."""
    log_sigma, bias, lapse = np.asarray(theta)
    stimuli = np.asarray(S, dtype=float)
    seen_right = stimuli + np.exp(log_sigma) * rng.standard_normal(stimuli.shape) >= bias
    chance = rng.random(stimuli.shape)  # Below lapse / 2 the coin says right; from there to lapse, left.
    return 2.0 * ((chance < lapse / 2) | (seen_right & (chance >= lapse))) - 1.0


def psycho_neg_logl(theta: ArrayLike, S: ArrayLike, R: ArrayLike) -> float:
    """Return the exact negative log-likelihood of the responses ``R`` to the stimuli ``S``."""
    log_sigma, bias, lapse = np.asarray(theta)
    stimuli = np.asarray(S, dtype=float)
    z = np.asarray(R).reshape(stimuli.shape) * (stimuli - bias) / np.exp(log_sigma)
    with np.errstate(divide="ignore"):
        return float(-np.log(lapse / 2 + (1 - lapse) * ndtr(z)).sum())
