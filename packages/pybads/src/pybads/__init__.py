"""Bayesian Adaptive Direct Search: model fitting and hyperparameter search in few evaluations."""

from gpcore.blackbox import CheckpointError, FileFormatError
from pybads._version import __version__ as __version__
from pybads.bads import BADS, OptimizeResult
from pybads.study import (
    Comparison,
    CrossValidation,
    CrossValidations,
    Fit,
    Fits,
    Intervals,
    ModelRecovery,
    Param,
    Prediction,
    Recovery,
    StudyWarning,
    compare,
    cross_validate,
    fit,
    recover,
    recover_models,
)

__all__ = [
    "BADS",
    "CheckpointError",
    "Comparison",
    "CrossValidation",
    "CrossValidations",
    "FileFormatError",
    "Fit",
    "Fits",
    "Intervals",
    "ModelRecovery",
    "OptimizeResult",
    "Param",
    "Prediction",
    "Recovery",
    "StudyWarning",
    "compare",
    "cross_validate",
    "fit",
    "recover",
    "recover_models",
]
