"""Inverse binomial sampling: unbiased log-likelihood estimates from a simulator."""

# A program pays only for loading the interface that it calls.
from pyibs._version import __version__ as __version__
lazy from pyibs._basic import ibs_basic
lazy from pyibs._cost import Cost
lazy from pyibs.ibs import IBS, EstimateResult, IBSSamplingError
lazy from pyibs.likelihood import Likelihood

__all__ = ["IBS", "Cost", "EstimateResult", "IBSSamplingError", "Likelihood", "ibs_basic"]
