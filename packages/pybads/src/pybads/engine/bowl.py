"""The GP of a noisy target: a quadratic bowl, plus whatever departs from it.

The model describes ``-(y - floor) / noise_sd``, so its values are heights below the top in noise SDs.
Its priors are set in a *frame*: coordinates in which the bowl is about round, and one noise SD deep at
a distance of ``sqrt(2)``.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpcore import Data, LogNormal, MatrixPrior, Metric, Model, NegativeQuadratic, Normal, PointPrior
from gpcore.blackbox import Evaluations
from gpcore.kernels import RationalQuadratic
from gpcore.posterior import Posterior, condition
from gpcore.priors import Prior
from gpcore.records import record
from gpcore.training import train
from gpcore.types import Array
from pybads.search import Domain
from pybads.search.walls import behind_wall

_KERNEL = RationalQuadratic(2.0)
_TRUSTED_DEPTH, _DISCOUNT = 30.0, 0.04  # Deeper points get extra noise, of this share of their further depth.
MAX_DEPTH, _MAX_FRAME_DEPTH = 3e3, 3e4  # Points that are, or should be, deeper than these are left out.
_CLIFF = 100.0  # A point that is left out, and this many times deeper than it should be, marks a wall.
_MAX_POINTS = 600
_LENGTH, _SIGNAL_VAR = 1.5, 300.0  # The priors' medians. The length is in the frame, and for each axis.
_TRAIN_STEPS = 50
_CENTRE_SD = 2.0


@record("pybads.Bowl")
@dataclass(frozen=True, eq=False)
class Bowl:
    """The hyperparameters, and the units and the frame in which they are given."""

    model: Model
    frame: Array
    """(D, D): maps offsets to the frame's coordinates."""
    floor: float
    noise_sd: float

    @classmethod
    def guess(cls, centre: Array, frame: Array, floor: float, noise_sd: float) -> "Bowl":
        """Return the prior's mode."""
        metric, mean = Metric(frame / (_LENGTH * np.sqrt(len(centre)))), NegativeQuadratic(0.0, centre, frame)
        return cls(Model(_KERNEL, metric, mean, _SIGNAL_VAR, 1.0), frame, floor, noise_sd)

    def _frame_depths(self, V: Array) -> Array:
        return np.sum((V @ self.frame.T) ** 2, axis=1) / 2

    def blocked(self, V: Array, y: Array) -> Array:
        """Return which values, at offsets ``V``, are failures, penalties, or over a nearby cliff."""
        depths = depths_of(y, self.floor, self.noise_sd)
        return behind_wall(y) | ((depths > MAX_DEPTH) & (depths > _CLIFF * self._frame_depths(V)))

    def training_data(self, data: Evaluations, centre: Array, domain: Domain) -> Data:
        """Return the points that bear on the minimum. The higher they are, the less they need be fitted."""
        V = domain.offsets(data.U, centre)
        rows = np.flatnonzero(~self.blocked(V, data.y))
        V, depths = V[rows], depths_of(data.y[rows], self.floor, self.noise_sd)
        remoteness = np.maximum(depths / MAX_DEPTH, self._frame_depths(V) / _MAX_FRAME_DEPTH)
        n_kept = max(np.sum(remoteness < 1), 3 * len(centre) + 3)
        kept = np.sort(np.argsort(remoteness)[:n_kept])[-_MAX_POINTS:]
        supplied = np.nan_to_num(np.maximum(data.sd[rows[kept]] / self.noise_sd, 0.3)) ** 2
        return Data(centre + V[kept], -depths[kept], supplied + discount(depths[kept]))

    def posterior(self, data: Evaluations, centre: Array, domain: Domain) -> Posterior:
        """Condition on the evaluations."""
        return condition(self.model, self.training_data(data, centre, domain))

    def trained(self, data: Data, centre: Array, noise: LogNormal) -> "Bowl":
        """Return the bowl refitted, with this prior on the noise variance."""
        guess = Bowl.guess(centre, self.frame, self.floor, self.noise_sd).model
        priors: dict[str, Prior] = {
            "signal_var": LogNormal(_SIGNAL_VAR, 3.0),
            "noise_var": noise,
            "level": Normal(0.0, 10.0),
            "centre": PointPrior(centre, np.linalg.inv(self.frame), _CENTRE_SD),
            "curvature": MatrixPrior(self.frame, 0.5, 0.8, 0.6, step=0.1),
            "metric": MatrixPrior(guess.metric.matrix, 0.5, 0.7, 0.3),
        }
        guess = replace(guess, noise_var=noise.median)
        model = train(self.model, data, priors, max_steps=_TRAIN_STEPS, tolerance=0.03, other_starts=[guess])
        return replace(self, model=model)

    def in_units(self, frame: Array, floor: float, noise_sd: float) -> "Bowl":
        """Return the same belief about the target, in another frame and other units."""
        ratio, old = self.noise_sd / noise_sd, self.model.hyperparameters()
        model = self.model.with_hyperparameters(
            level=old["level"] * ratio + (floor - self.floor) / noise_sd,
            curvature=old["curvature"] * np.sqrt(ratio),
            signal_var=old["signal_var"] * ratio**2,
            noise_var=old["noise_var"] * ratio**2,
        )
        return Bowl(model, frame, floor, noise_sd)

    def predict(self, posterior: Posterior, U: Array) -> tuple[Array, Array]:
        """Return the mean and the SD of the noiseless target, in its own units."""
        height, variance = posterior.predict(U)
        return self.floor - self.noise_sd * height, self.noise_sd * np.sqrt(variance)


def depths_of(y: Array, floor: float, noise_sd: float) -> Array:
    """Return how many noise SDs the values lie above the floor, without overflow."""
    return np.minimum(y / 2 - floor / 2, 1e6 * noise_sd) / noise_sd * 2


def discount(depths: Array) -> Array:
    """Return the extra noise variance of points this many noise SDs above the minimum."""
    return (_DISCOUNT * np.maximum(depths - _TRUSTED_DEPTH, 0)) ** 2
