"""Variational Bayesian Monte Carlo: posterior and model evidence in few evaluations."""

from pyvbmc._version import __version__ as __version__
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
