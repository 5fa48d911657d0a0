"""PyMC models as targets for VBMC. PyMC itself is imported only when a target is made."""

from pyvbmc.pymc.support import UnsupportedModel
from pyvbmc.pymc.target import PyMCTarget

__all__ = ["PyMCTarget", "UnsupportedModel"]
