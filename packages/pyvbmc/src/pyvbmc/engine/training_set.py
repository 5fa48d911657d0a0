"""Which evaluations the surrogate learns from, and how far it trusts each.

A point's depth is how far its value lies below the best one, over the temperature. The deeper a point,
the less its exact value matters: it is given noise that grows with depth, and in the end left out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpcore.blackbox.log import Evaluations
from gpcore.floats import half_difference
from gpcore.metric import squared_distances
from gpcore.noise import pooled_variances
from gpcore.types import Array
from pyvbmc.engine.frame import Frame
from pyvbmc.engine.hyperparameters import Hyperparameters

_TRUSTED_DEPTH = 2.0  # In bulk depths. Deeper points get noise.
_GREATEST_DEPTH = 100.0  # In bulk depths. Deeper points are left out.
_SPACING = 0.03  # Exact points nearer than this many posterior SDs a variable add only rounding error.
_LEAST_NOISE = 1e-3  # The SD expected of an exact target.
_MAX_SIZE = 2000  # Time grows with the cube of the size, and memory with its square.


def bulk_depth(n_dims: int) -> float:
    """Return a depth below which a Gaussian posterior has almost no mass."""
    return 5.0 + n_dims


def greatest_depth(n_dims: int) -> float:
    """Return the depth from which points are left out."""
    return _GREATEST_DEPTH * bulk_depth(n_dims)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Evaluations in the surrogate's units, best first."""

    points: Array
    values: Array
    """(n,): ``(y - top) / temperature``."""
    supplied_var: Array
    top: float
    temperature: float
    expected_noise: float
    """The prior's guess at the SD of the noise that nobody supplied."""
    rows: Array
    """Of the log that the points were taken from."""

    @cached_property
    def typical_supplied_var(self) -> float:
        """The supplied variance to expect of a new point near the best ones."""
        return float(np.median(self.supplied_var[: 5 * self.points.shape[1]]))

    def common_var(self, hyper: Hyperparameters) -> float:
        """Return the variance of the learned noise that all points share."""
        return (self.expected_noise * hyper.scale("noise")) ** 2

    def tail_var(self, values: Array, hyper: Hyperparameters) -> Array:
        """Return the variance that points get for their depth."""
        return (hyper.scale("tail") * np.maximum(-values - _TRUSTED_DEPTH * bulk_depth(hyper.n_dims), 0)) ** 2

    def noise_var(self, values: Array, supplied_var: Array | float, hyper: Hyperparameters) -> Array:
        """Return the whole noise variance of points with these values."""
        return supplied_var + self.common_var(hyper) + self.tail_var(values, hyper)


def depths(y: Array) -> Array:
    """Return how far each value lies below the best, with infinity for a failure."""
    finite = np.isfinite(y)
    halves = np.minimum(half_difference(y[finite].max(), y), 1e300)  # A penalty may be the largest float.
    return np.where(finite, 2 * halves, np.inf)


def select(
    log: Evaluations, frame: Frame, power: Array, temperature: float, noise_size: float
) -> TrainingSet:
    """Return the training set. ``noise_size`` is 0 unless the noise is to be inferred."""
    depth = depths(log.y) / temperature
    latest = np.flatnonzero(depth < greatest_depth(len(power)))[-_MAX_SIZE:]
    rows = np.union1d(latest, [depth.argmin()])
    rows = rows[np.argsort(depth[rows], kind="stable")]
    points, supplied_var = log.U[rows], np.nan_to_num(log.sd[rows] / temperature) ** 2
    z = frame.whiten(points, power)
    keep = _spaced(z) if noise_size == 0 and not supplied_var.any() else slice(None)
    supplied_var = pooled_variances(z, supplied_var)
    top, expected_noise = float(log.y[rows[0]]), max(noise_size / temperature, _LEAST_NOISE)
    return TrainingSet(
        points[keep], -depth[rows][keep], supplied_var[keep], top, temperature, expected_noise, rows[keep]
    )


def _spaced(z: Array) -> Array:
    """Return a mask that thins tight clusters, such as an optimiser leaves, in favour of earlier rows."""
    close = np.triu(squared_distances(z, z) < _SPACING**2 * z.shape[1], k=1)
    keep = np.ones(len(z), dtype=bool)
    for row in np.flatnonzero(close.any(axis=1)):
        if keep[row]:
            keep &= ~close[row]
    return keep
