"""A GP over a whole mixed space.

Its inputs are the space's features; those of one categorical parameter share a length scale. Its
*values* are the losses, warped to ``log(knee + gap)`` and standardised, where ``gap`` is the distance to
the best loss over a typical one. So neither the units nor a few huge losses matter.
"""

from dataclasses import dataclass, replace

import numpy as np

import gpcore
from gpcore.likelihood import MarginalLikelihood
from gpcore.priors import HyperPrior
from gpcore.types import Array
from pybads.tuning.optimizer import SearchHistory
from pybads.tuning.space import SearchSpace

MAX_POINTS = 200  # Keeps the cost of a suggestion level in a long search.
KNEES = np.geomspace(0.1, 30, 9)  # From nearly logarithmic to nearly linear.
LARGEST_GAP = 100.0  # Beyond this, a loss says only that the place is bad.
FAILURE_VAR = 0.1  # A failure stands at the worst value, but loosely, since the loss may well jump there.
# Training is most of the cost. It waits until the history has grown by this factor, or by this many.
RETRAIN_FACTOR, RETRAIN_COUNT = 1.1, 20
WARM_STEPS, COLD_STEPS = 4, 20  # Of training: from a recent fit, and from none or an old one.


@dataclass(frozen=True, eq=False)
class LossModel:
    """The GP at one moment."""

    space: SearchSpace
    posterior: gpcore.Posterior
    rows: Array  # The rows of the history that it was given and that have a loss, best first.
    U: Array  # Their coordinates.
    fitted: Array  # Its mean there, rising.
    unit: float  # The change of loss for a unit of value, near the best.

    @property
    def noise_sd(self) -> float:
        return float(np.sqrt(self.posterior.model.noise_var))

    def predict(self, U: Array) -> tuple[Array, Array]:
        """The mean and the SD."""
        mean, variance = self.posterior.predict(self.space.features(U))
        return mean, np.sqrt(variance)

    def with_fantasies(self, pending: Array) -> LossModel:
        """The GP as if the pending points had given what it predicts, though nothing below the best."""
        if not len(pending):
            return self
        old, X = self.posterior.data, self.space.features(pending)
        y = np.maximum(self.posterior.mean(X), self.fitted[0])
        data = gpcore.Data(
            np.vstack([old.X, X]), np.append(old.y, y), np.append(old.noise_var, np.zeros_like(y))
        )
        return replace(self, posterior=gpcore.condition(self.posterior.model, data))


class Trainer:
    """Keeps the hyperparameters, and moves them a few steps whenever the history has grown enough."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        axes = space.feature_axes
        # Length scales grow with the distances between points, and categories start out much alike.
        metric = np.diag(np.where(space.numeric[axes], 2.0, 0.6) / np.sqrt(space.D / 2))
        self.model = gpcore.Model(gpcore.Matern(), gpcore.Metric(metric), gpcore.Constant(), 1.0, 3e-4)
        self.priors: dict[str, HyperPrior] = {
            "metric": gpcore.MatrixPrior(metric, size_sd=0.7, axis_sd=1.5, groups=axes),
            "signal_var": gpcore.LogNormal(1.0, 1.0),
            "noise_var": gpcore.LogNormal(self.model.noise_var, 3.0, step=1.5),
            "level": gpcore.Normal(0.5, 0.7),  # Unexplored places are worse than those that we chose.
        }
        self.knee = 1.0
        self.n_trained = 0

    def fit(self, history: SearchHistory) -> LossModel:
        n, rows, typical = len(history.y), _rows_to_use(history.y), typical_gap(history.y)
        X, weight = self.space.features(history.U[rows]), history.weight[rows]
        gaps = np.minimum(history.y[rows] - np.nanmin(history.y), LARGEST_GAP * typical) / typical
        known = np.flatnonzero(~np.isnan(gaps))
        if n >= min(RETRAIN_FACTOR * self.n_trained, self.n_trained + RETRAIN_COUNT):
            self.knee = self._likeliest_knee(self._data(X[known], gaps[known]), gaps[known])
            steps = WARM_STEPS if self.n_trained > n / 2 else COLD_STEPS
            data = self._data(X, gaps)
            self.model = gpcore.train(self.model, data, self.priors, max_steps=steps, tolerance=0.03)
            self.n_trained = n
        data = self._data(X, gaps)
        # The learned noise is that of an observation of the median weight.
        data = replace(
            data, noise_var=data.noise_var + self.model.noise_var * (np.median(weight) / weight - 1)
        )
        posterior = gpcore.condition(self.model, data)
        fitted = data.y - self.model.total_noise_var(data.noise_var) * posterior.weights
        order = known[np.argsort(fitted[known], kind="stable")]
        unit = typical * (self.knee + gaps[order[0]]) * self._warped(gaps).std()
        return LossModel(self.space, posterior, rows[order], history.U[rows[order]], fitted[order], unit)

    def _warped(self, gaps: Array) -> Array:
        return np.log(self.knee + np.nan_to_num(gaps, nan=max(np.nanmax(gaps), 1.0)))

    def _data(self, X: Array, gaps: Array) -> gpcore.Data:
        values = self._warped(gaps)
        values = (values - values.mean()) / (values.std() + 1e-12)
        return gpcore.Data(X, values, FAILURE_VAR * np.isnan(gaps))

    def _likeliest_knee(self, data: gpcore.Data, gaps: Array) -> float:
        """Maximise the marginal likelihood with the warp's Jacobian, profiling out level and scale."""
        if not gaps.any():
            return self.knee
        W = gpcore.condition(self.model, data).W
        warped = np.log(KNEES[:, None] + gaps)
        costs = [MarginalLikelihood.profiled(W, values).value + values.sum() for values in warped]
        return float(KNEES[np.argmin(costs)])


def typical_gap(y: Array) -> float:
    """How far above the best the median loss lies. Equal losses, such as penalties, count once."""
    distinct = np.unique(y[~np.isnan(y)])
    if len(distinct) < 2:
        return 1.0
    return float(distinct[max((len(distinct) - 1) // 2, 1)] - distinct[0])


def _rows_to_use(y: Array) -> Array:
    """All rows, or of a long history the best, the latest and an even share of the rest."""
    if len(y) <= MAX_POINTS:
        return np.arange(len(y))
    quarter = MAX_POINTS // 4
    spread = np.linspace(0, len(y) - quarter, 2 * quarter).astype(int)
    return np.unique(np.concatenate([np.argsort(y)[:quarter], np.arange(len(y))[-quarter:], spread]))
