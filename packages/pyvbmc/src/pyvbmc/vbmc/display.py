"""What a run shows: its messages, the table of iterations, and plots."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.figure import Figure

from gpcore.blackbox.messages import SolverLogger
from pyvbmc.engine.types import VBMCIteration
from pyvbmc.variational_posterior import VariationalPosterior
from pyvbmc.vbmc.options import LEVELS, Options

HEADER = " Iteration  f-count    Mean[ELBO]    Std[ELBO]    sKL-iter[q]   K[q]  Convergence  Action"
ROW = "{:>6}{:>11}{:>15.2f}{:>13.2f}{:>13.2f}{:>9}{:>11.3g}     {}"


class RunLogger(SolverLogger):
    """A logger that also appends to a file, which has a level of its own and is never left open."""

    def __init__(self, name: str, display: str, file: str | None, file_level: str | int) -> None:
        super().__init__(name, LEVELS[display])
        self._arguments = name, display, file, file_level
        self._file = Path(file).absolute() if file else None
        self._file_level = LEVELS[file_level] if isinstance(file_level, str) else file_level

    @classmethod
    def of(cls, name: str, options: Options) -> RunLogger:
        """Return the logger that the options ask for."""
        return cls(name, options.display, options.log_file_name, options.log_file_level)

    def isEnabledFor(self, level: int) -> bool:
        return super().isEnabledFor(level) or (self._file is not None and level >= self._file_level)

    def callHandlers(self, record: logging.LogRecord) -> None:
        if self._file and record.levelno >= self._file_level:
            with self._file.open("a", encoding="utf-8") as file:
                print(record.getMessage(), file=file)
        if super().isEnabledFor(record.levelno):
            super().callHandlers(record)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._arguments


class Display:
    """Shows one run."""

    def __init__(self, logger: logging.Logger, options: Options) -> None:
        self._logger, self._options = logger, options
        repeat = options.print_iteration_header
        self._repeat_header = options.plot if repeat is None else repeat
        self._header_due = True
        self._figure: Figure | None = None

    def begin(self, continuing: bool) -> None:
        """Show the opening lines."""
        kind = "EXACT" if self._options.noise == "exact" else "NOISY"
        self._logger.info(
            "Beginning variational optimization assuming %s observations of the log-joint.", kind
        )
        if continuing:
            self.resume()
        self._header_due = True

    def resume(self) -> None:
        """Say that earlier evaluations are being built on."""
        self._logger.info("Continuing optimization from previous state.")

    def iteration(self, index: int, it: VBMCIteration) -> None:
        """Show one line of the table."""
        K = it.mixture.n_components
        self._row(index, it.func_count, it.elbo, it.elbo_sd, it.skl, K, it.r_index, it.action)

    def finish(self, results: Mapping[str, Any], skl: float) -> None:
        """Show the last line of the table, the estimates and any warnings."""
        count, elbo, elbo_sd = results["func_count"], results["elbo"], results["elbo_sd"]
        self._row("inf", count, elbo, elbo_sd, skl, results["components"], results["r_index"], "finalize")
        self._logger.info(results["message"])
        self._logger.info("Estimated ELBO: %.3f +/-%.3f.", elbo, elbo_sd)
        self._logger.info("Estimated log evidence: %(log_evidence).3f +/-%(log_evidence_sd).3f.", results)
        for warning in results["warnings"]:
            self._logger.warning(warning)
        if not results["success_flag"]:
            self._logger.warning("Caution: Returned variational solution may have not converged.")

    def plot(self, vp: VariationalPosterior, title: str, n_old: int) -> None:
        """Draw the posterior in place of the last one, and highlight the points after the first ``n_old``."""
        if self._figure is not None:
            plt.close(self._figure)
        own = replace(vp, rng=np.random.default_rng(0))  # Plotting must not move the user's generator.
        new = np.arange(n_old, 0 if vp.evaluated is None else len(vp.evaluated))
        self._figure = own.plot(20_000, title, plot_data=True, highlight_data=new, plot_vp_centres=True)
        plt.pause(1e-3)

    def _row(self, *cells: object) -> None:
        if self._header_due or self._repeat_header:
            self._logger.info(HEADER)
        self._header_due = False
        self._logger.info(ROW.format(*cells).rstrip())
