"""Maximum a posteriori hyperparameters, by L-BFGS-B on the marginal likelihood."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import fmin_l_bfgs_b

from gpcore.model import Data, Model, neg_log_marginal_likelihood
from gpcore.priors import HyperPrior
from gpcore.types import Array

Loss = Callable[[Model, Data], tuple[float, dict[str, Array]]]
"""A negative log likelihood, with its gradient in each hyperparameter."""

_REACH = 6.0  # Hyperparameters stay within this many prior SDs of the prior's mode.


class TrainingObjective:
    """The negative log posterior of the hyperparameters named in ``priors``, with its gradient.

    Its argument ``w`` stacks the offsets of all priors, each divided by its typical step.
    """

    def __init__(
        self,
        model: Model,
        data: Data,
        priors: Mapping[str, HyperPrior],
        loss: Loss = neg_log_marginal_likelihood,
    ) -> None:
        self._model, self._data, self._priors, self._loss = model, data, priors, loss
        steps = [prior.steps() for prior in priors.values()]
        ends = np.cumsum([0, *map(len, steps)])
        self._slices = dict(zip(priors, (slice(*pair) for pair in pairwise(ends)), strict=True))
        self._steps = np.concatenate(steps)
        covariance = np.zeros((ends[-1], ends[-1]))
        for name, part in self._slices.items():
            covariance[part, part] = priors[name].covariance()
        covariance /= np.outer(self._steps, self._steps)
        self._precision = np.linalg.inv(covariance)
        self.limits = _REACH * np.sqrt(covariance.diagonal())

    def coordinates(self, model: Model) -> Array:
        """Return the ``w`` nearest to the hyperparameters of ``model``."""
        values = model.hyperparameters()
        offsets = np.concatenate([prior.offsets(values[name]) for name, prior in self._priors.items()])
        return np.clip(offsets / self._steps, -self.limits, self.limits)

    def model(self, w: Array) -> Model:
        """Return the model at ``w``."""
        v = w * self._steps
        values = {name: prior.value(v[self._slices[name]]) for name, prior in self._priors.items()}
        return self._model.with_hyperparameters(**values)

    def __call__(self, w: Array) -> tuple[float, Array]:
        value, gradients = self._loss(self.model(w), self._data)
        v = w * self._steps
        wrt_v = [p.pull_back(v[self._slices[name]], gradients[name]) for name, p in self._priors.items()]
        pull = self._precision @ w
        return value + 0.5 * float(w @ pull), np.concatenate(wrt_v) * self._steps + pull


def train(
    model: Model,
    data: Data,
    priors: Mapping[str, HyperPrior],
    *,
    max_steps: int = 100,
    tolerance: float = 1e-3,
    other_starts: Sequence[Model] = (),
    loss: Loss = neg_log_marginal_likelihood,
) -> Model:
    """Fit hyperparameters by maximising their posterior density.

    Parameters
    ----------
    model : Model
        The start.
    data : Data
    priors : dict
        A prior for each hyperparameter to fit, by name. The others stay as they are.
    max_steps : int
        The most steps of the descent.
    tolerance : float
        It also ends once a step gains less than about this in log density.
    other_starts : sequence of Model
        If one of these fits better than ``model``, the descent starts there.
    loss : callable
        Takes the place of :func:`neg_log_marginal_likelihood`.

    Returns
    -------
    Model

    Examples
    --------
    >>> from gpcore import Constant, Matern, Metric, Normal
    >>> model = Model(Matern(), Metric(np.eye(1)), Constant())
    >>> data = Data(X=np.array([[0.0], [50.0]]), y=np.array([2.0, 4.0]))
    >>> round(train(model, data, {"level": Normal(mean=0, sd=100)}).mean.level, 1)
    3.0
    """
    objective = TrainingObjective(model, data, priors, loss)
    starts = [objective.coordinates(start) for start in (model, *other_starts)]
    start = min(starts, key=lambda w: objective(w)[0]) if other_starts else starts[0]
    return objective.model(descend(objective, start, objective.limits, max_steps, tolerance))


def descend(
    objective: Callable[[Array], tuple[float, Array]],
    start: Array,
    limits: Array,
    max_steps: int,
    tolerance: float,
) -> Array:
    """Return the point after at most ``max_steps`` of L-BFGS-B, within ``+-limits``."""
    first: list[float] = []
    # L-BFGS-B's tolerance is relative to the value. Shifting that to about -1 / scale makes it absolute.
    scale = 1e-3 / (1 + len(start))

    def shifted(w: Array) -> tuple[float, Array]:
        value, gradient = objective(w)
        if not first:
            first.append(value)
        return value - first[0] - 1 / scale, gradient

    return fmin_l_bfgs_b(
        shifted,
        start,
        bounds=np.column_stack([-limits, limits]),
        factr=tolerance * scale / np.finfo(float).eps,
        maxiter=max_steps,
        maxfun=2 * max_steps,
    )[0]
