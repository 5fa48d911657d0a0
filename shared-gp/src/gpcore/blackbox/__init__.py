"""What the solvers need besides GPs: bounds, target calls, the log, the run loop and storage.

A method is an :class:`AskTellEngine`. A subclass of :class:`Solver` gives it coordinates and a display, and
gets ``ask``, ``tell``, the budget, failures, workers and checkpoints in return.
"""

from gpcore.blackbox.bounds import Box
from gpcore.blackbox.journal import CheckpointError
from gpcore.blackbox.log import EvaluationLog, Evaluations, FunctionLogger
from gpcore.blackbox.run import AskTellEngine, Limits, RunState
from gpcore.blackbox.solver import Solver, new_run
from gpcore.blackbox.storage import FileFormatError
from gpcore.blackbox.target import Target

__all__ = [
    "AskTellEngine",
    "Box",
    "CheckpointError",
    "EvaluationLog",
    "Evaluations",
    "FileFormatError",
    "FunctionLogger",
    "Limits",
    "RunState",
    "Solver",
    "Target",
    "new_run",
]
