"""Variational Bayesian Monte Carlo: posterior and model evidence in few evaluations."""

from pyvbmc.pooling import Population, pool
from pyvbmc.pymc import PyMCTarget
from pyvbmc.study import (
    LeaveOneOut,
    LeaveOneOuts,
    Param,
    Posterior,
    Posteriors,
    Prediction,
    StudyWarning,
    compare,
    infer,
)
from pyvbmc.svbmc import SVBMC
from pyvbmc.variational_posterior import VariationalPosterior
from pyvbmc.vbmc import VBMC

__version__ = "2.0.0"

__all__ = [
    "SVBMC",
    "VBMC",
    "LeaveOneOut",
    "LeaveOneOuts",
    "Param",
    "Population",
    "Posterior",
    "Posteriors",
    "Prediction",
    "PyMCTarget",
    "StudyWarning",
    "VariationalPosterior",
    "compare",
    "infer",
    "pool",
]
