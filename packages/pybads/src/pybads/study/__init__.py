"""Fitting a model of named parameters to many groups: estimates, intervals, comparison and recovery."""

from gpcore.study import Comparison, Param, StudyWarning
from gpcore.study.predictive import Prediction
from pybads.study.comparison import compare
from pybads.study.cross_validation import CrossValidation, CrossValidations, cross_validate
from pybads.study.fits import Fits
from pybads.study.fitting import fit
from pybads.study.model_recovery import ModelRecovery, recover_models
from pybads.study.profiles import Intervals, Profile
from pybads.study.recovery import Recovery, recover
from pybads.study.results import Fit
from pybads.study.starts import Start

__all__ = [
    "Comparison",
    "CrossValidation",
    "CrossValidations",
    "Fit",
    "Fits",
    "Intervals",
    "ModelRecovery",
    "Param",
    "Prediction",
    "Profile",
    "Recovery",
    "Start",
    "StudyWarning",
    "compare",
    "cross_validate",
    "fit",
    "recover",
    "recover_models",
]
