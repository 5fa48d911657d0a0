"""Global search over mixed spaces of continuous, stepped and categorical parameters."""

from pybads.tuning.bayesian import BayesianOptimizer
from pybads.tuning.gp import GPOptimizer
from pybads.tuning.optimizer import BaseOptimizer, RandomOptimizer
from pybads.tuning.parameter import Parameter
from pybads.tuning.parzen import ParzenEstimator
from pybads.tuning.problem import Observation, OptimizationProblem
from pybads.tuning.run import minimize, optimizers
from pybads.tuning.validation import ValidationError
lazy from pybads.tuning.searchcv import SearchCV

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
