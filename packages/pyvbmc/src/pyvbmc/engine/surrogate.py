"""The model conditioned on a training set.

It is the exact GP posterior under one linearisation, about the function ``r`` that Gauss-Newton found.
So it passes through exact values even where those steps have not quite converged.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from gpcore.metric import squared_distances
from gpcore.model import NUGGET, self_distances
from gpcore.types import Array
from pyvbmc.engine.frame import Frame
from pyvbmc.engine.gauss_newton import most_probable, solve
from pyvbmc.engine.hyperparameters import Hyperparameters
from pyvbmc.engine.model import KERNEL, Inputs, Linearisation, squared_norms
from pyvbmc.engine.training_set import TrainingSet, bulk_depth

NOISY = 0.1  # The noise SD from which a target counts as noisy.
_CHUNK = 2**16  # Kernel entries computed at a time: few enough to stay in the processor's cache.
_EXTRA_GAP = 2.0  # Linearising may raise a value by this much more than in the bulk. More would invent modes.


@dataclass(frozen=True, eq=False)
class Belief:
    """The joint Gaussian belief about the surrogate's values at N points."""

    mean: Array
    linearisation: Linearisation
    explained: Array
    """(N, n): the covariances with the training values, whitened."""

    @cached_property
    def variance(self) -> Array:
        """(N,)."""
        prior = squared_norms(self.linearisation.amplitudes) + squared_norms(self.linearisation.features)
        return np.maximum(prior - squared_norms(self.explained), NUGGET * prior)

    def covariance(self, rows: Array | slice = slice(None)) -> Array:
        """Return the covariances between some of the points and all of them."""
        at = self.linearisation
        result = KERNEL(squared_distances(at.embedded[rows], at.embedded))
        result *= at.amplitudes[rows] @ at.amplitudes.T
        result += at.features[rows] @ at.features.T
        result -= self.explained[rows] @ self.explained.T
        return result


class Surrogate:
    """Stands in for the log joint, at internal points.

    ``belief`` and ``marginals`` are in the training set's units: the log joint less its best value, over
    the temperature. ``predict``, ``X`` and ``y`` are in those of the log joint itself.
    """

    def __init__(
        self, data: TrainingSet, frame: Frame, hyper: Hyperparameters, guess: Array | None = None
    ) -> None:
        self.data, self.frame, self.hyper = data, frame, hyper
        self.X, self.y = data.points, data.top + data.temperature * data.values
        self.values = data.values - frame.log_jacobian(data.points)
        inputs = Inputs.at(data.points, frame, hyper.power)
        start = Linearisation(
            inputs,
            _first_guess(inputs.z, data.values) if guess is None else _rescaled(guess, data.values),
            frame,
            hyper,
        )
        correlations = KERNEL(self_distances(start.embedded))
        noise_var = data.noise_var(data.values, data.supplied_var, hyper)
        self._anchor = most_probable(start, correlations, self.values, noise_var)
        self.linearisation = replace(start, r=self._anchor.r)
        self._posterior, self._factor = solve(self.linearisation, correlations, self.values, noise_var)
        self._gaps = squared_norms(self._posterior.r - self._anchor.r) / 2
        self._greatest_gap = _EXTRA_GAP + self._gaps[data.values > -bulk_depth(hyper.n_dims)].max()

    @property
    def gap(self) -> float:
        """The typical error of the linearisation at the training points: 0 if Gauss-Newton converged."""
        return float(np.median(self._gaps))

    @property
    def misfit(self) -> float:
        """The negative log marginal likelihood, plus the errors of the linearisation: lower is better."""
        residuals = self._whitener @ (self.values - self.linearisation.prior_mean())
        log_det = np.log(self._factor.diagonal()).sum()
        return float(residuals @ residuals / 2 + log_det + np.minimum(self._gaps, _EXTRA_GAP).sum())

    @cached_property
    def noise_sd(self) -> float:
        """The SD of the noise near the best points, supplied and learned together."""
        return float(np.sqrt(self.data.typical_supplied_var + self.data.common_var(self.hyper)))

    @property
    def is_noisy(self) -> bool:
        """Whether a single value no longer settles the density at its point."""
        return self.noise_sd > NOISY

    def belief(self, points: Array) -> Belief:
        """Return the joint belief at these points."""
        inputs, train = Inputs.at(points, self.frame, self.hyper.power), self.linearisation
        correlations = KERNEL(squared_distances(inputs.z @ self.hyper.metric.T, train.embedded))
        anchor = train.r_and_h(self._anchor.weights, inputs, correlations)[0]
        r, h = train.r_and_h(self._posterior.weights, inputs, correlations)
        gap = np.minimum(squared_norms(r - anchor) / 2, self._greatest_gap)
        mean = h - squared_norms(r) / 2 + gap + self.frame.log_jacobian(points)

        at = Linearisation(inputs, anchor, self.frame, self.hyper)
        correlations *= at.amplitudes @ train.amplitudes.T
        correlations += at.features @ train.features.T
        return Belief(mean, at, dtrmm(1.0, self._whitener, correlations.T, lower=True, overwrite_b=True).T)

    def marginals(self, points: Array) -> tuple[Array, Array]:
        """Return the mean and the variance at any number of points, each (N,)."""
        chunks = np.array_split(points, 1 + len(points) // max(_CHUNK // len(self.X), 512))
        mean, variance = np.hstack([(belief.mean, belief.variance) for belief in map(self.belief, chunks)])
        return mean, variance

    def residuals(self, points: Array) -> Array:
        """Return the estimate of ``r`` (N, D)."""
        inputs, train = Inputs.at(points, self.frame, self.hyper.power), self.linearisation
        correlations = KERNEL(squared_distances(inputs.z @ self.hyper.metric.T, train.embedded))
        return train.r_and_h(self._anchor.weights, inputs, correlations)[0]

    def whiten(self, points: Array) -> Array:
        """Return the points (N, D) in the coordinates where the posterior is about standard normal."""
        return self.frame.whiten(points, self.hyper.power)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of the log joint, each (N,)."""
        mean, variance = self.marginals(points)
        return self.data.top + self.data.temperature * mean, self.data.temperature**2 * variance

    @cached_property
    def _whitener(self) -> Array:
        return dtrtri(self._factor, lower=True)[0]


def _rescaled(r: Array, values: Array) -> Array:
    """Return an earlier estimate of ``r``, with each row about as long as its value now demands.

    Its directions say on which side of a curved ridge each point lies, which ``z`` does not.
    """
    squares = squared_norms(r)
    twice_peak = np.median((squares + 2 * values)[: 2 * r.shape[1] + 4])
    return r * np.sqrt((np.maximum(twice_peak - 2 * values, 0) + 1) / (squares + 1))[:, None]


def _first_guess(z: Array, values: Array) -> Array:
    """Return the ``r`` that points along ``z`` and is as long as each value demands.

    The peak is taken to lie a little above the best value, and more so with more variables.
    """
    lengths = np.sqrt(2 + z.shape[1] / 3 - 2 * values)
    return z * (lengths / np.sqrt(squared_norms(z) + 1))[:, None]
