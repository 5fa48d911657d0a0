"""Inverse binomial sampling: unbiased log-likelihood estimates from a simulator."""

from importlib import import_module
from typing import TYPE_CHECKING

from pyibs._version import __version__ as __version__

if TYPE_CHECKING:
    from pyibs._basic import ibs_basic
    from pyibs._cost import Cost
    from pyibs.ibs import IBS, EstimateResult, IBSSamplingError
    from pyibs.likelihood import Likelihood

__all__ = ["IBS", "Cost", "EstimateResult", "IBSSamplingError", "Likelihood", "ibs_basic"]

_MODULES = {"ibs_basic": "_basic", "Cost": "_cost", "Likelihood": "likelihood", "likelihood": "likelihood"}


def __getattr__(name: str) -> object:
    """Load each name when it is first used, so that a program pays only for the interface that it calls."""
    if name not in (*__all__, "ibs", "likelihood"):
        raise AttributeError(f"module 'pyibs' has no attribute {name!r}")
    module = import_module(f"pyibs.{_MODULES.get(name, 'ibs')}")
    return module if name in ("ibs", "likelihood") else getattr(module, name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
