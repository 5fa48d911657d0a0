"""Posteriors and evidences of a model of named parameters for many groups, with checks and comparison."""

from gpcore.study import Comparison, Param, StudyWarning
from gpcore.study.predictive import Prediction
from pyvbmc.study.checking import Check
from pyvbmc.study.comparison import compare
from pyvbmc.study.inference import infer
from pyvbmc.study.loo import LeaveOneOut, LeaveOneOuts
from pyvbmc.study.results import Posterior, Posteriors
from pyvbmc.study.runs import Run

__all__ = [
    "Check",
    "Comparison",
    "LeaveOneOut",
    "LeaveOneOuts",
    "Param",
    "Posterior",
    "Posteriors",
    "Prediction",
    "Run",
    "StudyWarning",
    "compare",
    "infer",
]
