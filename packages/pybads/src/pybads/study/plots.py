"""How the starts of a fit fared."""

from collections.abc import Mapping

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.study.plots import GUIDE, SMALL_LEGEND, panels
from gpcore.study.results import Result
from pybads.study.starts import Start

COLOURS = {True: "C0", False: "C1"}
LEGEND = {True: "Reached the best value", False: "Ended lower"}


def quantity(use_priors: bool) -> str:
    """Return the name of what a fit maximises."""
    return "Log posterior" if use_priors else "Log-likelihood"


def convergence(fit: Result, starts: Mapping[Start, bool], ax: Axes | None) -> Figure:
    """Draw each start's gap to the best value against its evaluations.

    ``starts`` has the best first, and says of each whether it reached the best value.
    """
    figure, ax = _gap_axes(fit, ax)
    best = next(iter(starts))
    for start, agrees in starts.items():
        if not start.error:
            final = start.score if fit.noise == "exact" or not len(start.trace) else start.trace[-1, 1]
            counts, scores = np.vstack([start.trace, [start.func_count, final]]).T
            colour, gaps = COLOURS[agrees], best.score - scores
            ax.step(counts, gaps, where="post", color=colour, linewidth=1, alpha=0.7)
    ax.set(xlabel="Evaluations", xlim=(0, None))
    return figure


def waterfall(fit: Result, starts: Mapping[Start, bool], ax: Axes | None) -> Figure:
    """Draw each start's final gap to the best value, in order."""
    figure, ax = _gap_axes(fit, ax)
    best = next(iter(starts))
    for agrees, colour in COLOURS.items():
        rows = [
            (rank, best.score - start.score, start.score_sd)
            for rank, start in enumerate(starts, 1)
            if not start.error and starts[start] == agrees
        ]
        if rows:
            ranks, gaps, sds = np.transpose(rows)
            errors = sds if sds.any() else None
            ax.errorbar(ranks, gaps, errors, fmt="o", color=colour, markersize=5, label=LEGEND[agrees])
    n_failed = sum(bool(start.error) for start in starts)
    ax.set(
        xlabel=f"Start, best first ({n_failed} failed)" if n_failed else "Start, best first",
        xlim=(0.5, len(starts) + 0.5),
    )
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.update_datalim([(1, 2 * _linear_range(fit))])
    ax.autoscale_view(scalex=False)
    ax.legend(**SMALL_LEGEND)
    return figure


def _linear_range(fit: Result) -> float:
    return 0.1 if fit.noise == "exact" else 1.0


def _gap_axes(fit: Result, ax: Axes | None) -> tuple[Figure, Axes]:
    fit.require_success()
    figure, (ax,) = panels(ax, 1)
    ax.set_yscale("symlog", linthresh=_linear_range(fit))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.axhline(0, **GUIDE)
    ax.set_ylabel(f"{quantity(fit.use_priors)} below the best")
    return figure, ax
