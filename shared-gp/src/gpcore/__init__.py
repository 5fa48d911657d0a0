"""Gaussian process regression with learned full metrics and Bayesian quadrature.

:class:`GP` works in the user's units. The parts that it is built from are public too.
"""

from gpcore._version import __version__ as __version__
from gpcore.gp import GP
from gpcore.kernels import Kernel, Matern, RationalQuadratic, SquaredExponential
from gpcore.means import Constant, NegativeQuadratic
from gpcore.metric import Metric
from gpcore.model import Data, Model, neg_log_marginal_likelihood
from gpcore.posterior import Lookahead, Posterior, condition
from gpcore.priors import LogNormal, MatrixPrior, Normal, PointPrior
from gpcore.quadrature import integrate_components
from gpcore.training import train

__all__ = [
    "GP",
    "Constant",
    "Data",
    "Kernel",
    "LogNormal",
    "Lookahead",
    "Matern",
    "MatrixPrior",
    "Metric",
    "Model",
    "NegativeQuadratic",
    "Normal",
    "PointPrior",
    "Posterior",
    "RationalQuadratic",
    "SquaredExponential",
    "condition",
    "integrate_components",
    "neg_log_marginal_likelihood",
    "train",
]


def __getattr__(name: str) -> type:
    """``GPRegressor`` needs scikit-learn, which is optional. Tools that list this module must not load it."""
    if name == "GPRegressor":
        from gpcore.regressor import GPRegressor

        return GPRegressor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
