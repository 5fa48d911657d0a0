"""What ``pybads.fit`` and ``pyvbmc.infer`` share: named parameters, groups, jobs, results and comparison.

A :class:`Problem` is a log-likelihood of named parameters, bound to one group's data. A :class:`Study`
runs seeded jobs on such problems, anywhere, and keeps what they return in a checkpoint.

A call goes through ``arguments`` (with ``params`` and ``groups``), then ``runner`` (with ``probing`` and
``folder``), and ends in ``results`` (with ``diagnostics``). ``comparison`` starts from results.
"""

from gpcore.study.comparison import Comparison
from gpcore.study.diagnostics import StudyWarning
from gpcore.study.params import Param
from gpcore.study.problem import Problem
from gpcore.study.runner import Study

__all__ = ["Comparison", "Param", "Problem", "Study", "StudyWarning"]
