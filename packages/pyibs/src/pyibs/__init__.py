"""Inverse binomial sampling: unbiased log-likelihood estimates from a simulator."""

from pyibs._basic import ibs_basic
from pyibs._cost import Cost
from pyibs.ibs import IBS, EstimateResult, IBSSamplingError
from pyibs.likelihood import Likelihood

__version__ = "2.0.0"
__all__ = ["IBS", "Cost", "EstimateResult", "IBSSamplingError", "Likelihood", "ibs_basic"]
