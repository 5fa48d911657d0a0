"""What a run prints, through the logger ``"BADS"``."""

import logging
from collections.abc import Sequence

import numpy as np

from gpcore.blackbox.messages import SolverLogger
from gpcore.floats import sample_sd
from pybads.bads.coordinates import Coordinates
from pybads.bads.optimize_result import OptimizeResult
from pybads.engine import Iteration

_NOTIFY, _FINAL = 25, 22  # Logging levels between INFO and WARNING.
_UNDERSTATED = 4  # With true SDs, even two samples scatter this much more in under 1 run in 10,000.
_LEVELS = {  # By the first three letters of the option display, which are all that count.
    "off": logging.WARNING,
    "non": logging.WARNING,
    "fin": _FINAL,
    "ite": logging.INFO,
    "all": logging.INFO,
    "ful": logging.DEBUG,
}


def make_logger(display: object) -> logging.Logger:
    """Return a logger of one run's own verbosity."""
    return SolverLogger("BADS", _LEVELS.get(str(display).lower()[:3], _NOTIFY))


def show_setup(
    logger: logging.Logger, coordinates: Coordinates, names: Sequence[str] | None, random_start: bool
) -> None:
    """List the variables that get special treatment."""
    box, free = coordinates.box, coordinates.free
    kinds = {
        "Fixed variables": np.flatnonzero(~box.free),
        "Variables searched in log coordinates": free[coordinates.logged],
        "Periodic variables": free[coordinates.periodic],
        "Integer variables": free[coordinates.integer],
        "Variables with an infinite bound": np.flatnonzero(np.isinf(box.lb) | np.isinf(box.ub)),
    }
    for kind, indices in kinds.items():
        if len(indices):
            logger.log(_NOTIFY, "%s: %s.", kind, [names[i] if names else int(i) for i in indices])
    if random_start:
        logger.log(_NOTIFY, "The starting point is drawn at random from the plausible box.")


def show_opening(logger: logging.Logger, noisy: bool, supplied: bool) -> None:
    """Say what kind of target this is, and head the table."""
    kind = "STOCHASTIC" if noisy else "DETERMINISTIC"
    logger.log(
        _NOTIFY,
        "Beginning optimization of a %s objective function%s\n",
        kind,
        " (specified noise)" if supplied else "",
    )
    values = f"{'E[f(x)]':>16}{'SD[f(x)]':>14}" if noisy else f"{'f(x)':>16}"
    logger.info(f"{'Iteration':>10}{'f-count':>10}{values}{'MeshScale':>14}    {'Method':<36}Actions")


def show_iteration(
    logger: logging.Logger, number: int, func_count: int, step: Iteration, noisy: bool
) -> None:
    """Print a row of the table."""
    if logger.isEnabledFor(logging.INFO):
        values = f"{step.best.fval:16.8g}"
        if noisy:
            values += f"{step.best.fsd or np.nan:14.4g}"
        what = f"{step.method:<36}{step.action}".rstrip()
        logger.info(f"{number:10}{func_count:10}{values}{step.mesh_size:14.4g}    {what}")
        logger.debug("Best point, in internal coordinates: %s", step.best.u)


def show_closing(logger: logging.Logger, result: OptimizeResult) -> None:
    """Say why the run ended, and with what value."""
    logger.log(_FINAL, result.message)
    if result.target_type == "deterministic":
        logger.log(_FINAL, "Function value at minimum: %s\n", result.fval)
    else:
        logger.log(_FINAL, "Estimated function value at minimum: %s +/- %s\n", result.fval, result.fsd)
    if result.ysd_vec is not None and sample_sd(result.yval_vec) > _UNDERSTATED * result.ysd_vec.max() > 0:
        logger.warning(
            "The final samples have an SD of %.3g, but the target reports at most %.3g, so fsd is too small. "
            "Check that it returns an SD and not a variance.",
            sample_sd(result.yval_vec),
            result.ysd_vec.max(),
        )
    if result.failure_count:
        logger.warning(
            "%d of %d evaluations failed and were skipped.", result.failure_count, result.func_count
        )
