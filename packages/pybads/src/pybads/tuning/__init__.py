"""Global search over mixed spaces of continuous, stepped and categorical parameters."""

from pybads.tuning.bayesian import BayesianOptimizer
from pybads.tuning.gp import GPOptimizer
from pybads.tuning.optimizer import BaseOptimizer, RandomOptimizer
from pybads.tuning.parameter import Parameter
from pybads.tuning.parzen import ParzenEstimator
from pybads.tuning.problem import Observation, OptimizationProblem
from pybads.tuning.run import minimize, optimizers
from pybads.tuning.validation import ValidationError

__all__ = [
    "BaseOptimizer",
    "BayesianOptimizer",
    "GPOptimizer",
    "Observation",
    "OptimizationProblem",
    "Parameter",
    "ParzenEstimator",
    "RandomOptimizer",
    "SearchCV",
    "ValidationError",
    "minimize",
    "optimizers",
]


def __getattr__(name: str) -> object:
    """``SearchCV`` needs scikit-learn, which is slow to import."""
    if name == "SearchCV":
        from pybads.tuning.searchcv import SearchCV

        return SearchCV
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
