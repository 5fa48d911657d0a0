"""Passing each new iteration of a run to the display and to the user's ``output_fcn``."""

import copy
import logging
import math
from dataclasses import dataclass

from pybads.bads import display
from pybads.bads.history import OptimState, RunView
from pybads.bads.options import Options
from pybads.engine import Engine


@dataclass(eq=False)
class Reporter:
    """It has dealt with the first ``n_reported`` iterations of the engine's history."""

    logger: logging.Logger
    options: Options
    n_reported: int
    has_opened: bool = False

    def report_next(self, engine: Engine, view: RunView) -> bool:
        """Report one more iteration. Return whether ``output_fcn`` asks for the run to stop."""
        number, noisy = self.n_reported, bool(engine.noisy)
        step = engine.history[number]
        self.n_reported += 1
        if not self.has_opened:
            display.show_opening(self.logger, noisy, self.options.specify_target_noise)
            self.has_opened = True
        display.show_iteration(self.logger, number, step.n_rows - view.log.n_precomputed, step, noisy)
        if step.overflowed:
            self._warn_of_overflow(sum(each.overflowed for each in engine.history[: number + 1]), noisy)
        if self.options.output_fcn is None or engine.stop == "callback":
            return False
        return self.notify("iter" if number else "init", view.describe(number - 1, step))

    def notify(self, moment: str, state: OptimState) -> bool:
        """Call ``output_fcn``, if there is one. Return whether it asks for the run to stop."""
        callback = self.options.output_fcn
        return callback is not None and bool(callback(copy.copy(state["x"]), copy.deepcopy(state), moment))

    def _warn_of_overflow(self, count: int, noisy: bool) -> None:
        limit = self.options.mesh_overflow_warning * (2 if noisy else 1)
        if math.isfinite(limit) and count == math.ceil(limit):
            self.logger.warning(
                "The mesh attempted to expand above maximum size too many times. Try wider plausible bounds."
            )
