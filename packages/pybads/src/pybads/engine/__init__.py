"""Bayesian Adaptive Direct Search (Acerbi & Ma, 2017) as a loop over phases. It never calls the target.

Points ``u`` have shape (D,), in coordinates where the plausible box is [-1, 1]^D.
"""

from pybads.engine.basins import Ending
from pybads.engine.machine import Engine
from pybads.engine.state import Estimate, Iteration, Settings, Stop

__all__ = ["Ending", "Engine", "Estimate", "Iteration", "Settings", "Stop"]
