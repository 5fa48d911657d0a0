"""The VBMC algorithm, as a state machine that asks for points and never calls the target.

Start reading at ``machine.py``, then ``iteration.py``. The mathematics is in docs/methods/vbmc.md.
"""

from pyvbmc.engine.machine import VBMCEngine
from pyvbmc.engine.types import EngineSettings, Solution, VBMCIteration

__all__ = ["EngineSettings", "Solution", "VBMCEngine", "VBMCIteration"]
