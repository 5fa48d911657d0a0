"""An observer who tells left (-1) from right (1), with a simulator and an exact likelihood.

The observer measures a stimulus with Gaussian noise of SD ``sigma`` and answers 1 if the measurement is at
least ``bias``. On a share ``lapse`` of the trials it flips a coin. ``theta = (log(sigma), bias, lapse)``.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from pyibs._types import Array


def psycho_generator(theta: ArrayLike, S: ArrayLike, rng: np.random.Generator) -> Array:
    """Simulate a response to each stimulus.

    Parameters
    ----------
    theta : array_like
        ``(log(sigma), bias, lapse)``.
    S : array_like
        The stimuli.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray
        1.0 or -1.0, in the shape of ``S``.
    """
    log_sigma, bias, lapse = np.asarray(theta)
    stimuli = np.asarray(S, dtype=float)
    seen_right = stimuli + np.exp(log_sigma) * rng.standard_normal(stimuli.shape) >= bias
    chance = rng.random(stimuli.shape)  # Below lapse / 2 the coin says right; from there to lapse, left.
    return 2.0 * ((chance < lapse / 2) | (seen_right & (chance >= lapse))) - 1.0


def psycho_neg_logl(theta: ArrayLike, S: ArrayLike, R: ArrayLike) -> float:
    """Return the exact negative log-likelihood.

    Parameters
    ----------
    theta : array_like
        ``(log(sigma), bias, lapse)``.
    S, R : array_like
        The stimuli, and the responses to them.

    Returns
    -------
    float
    """
    log_sigma, bias, lapse = np.asarray(theta)
    stimuli = np.asarray(S, dtype=float)
    z = np.asarray(R).reshape(stimuli.shape) * (stimuli - bias) / np.exp(log_sigma)
    with np.errstate(divide="ignore"):
        return float(-np.log(lapse / 2 + (1 - lapse) * ndtr(z)).sum())
