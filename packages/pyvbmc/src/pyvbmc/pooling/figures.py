"""The figures of a population. Matplotlib is loaded when one is drawn."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
lazy from matplotlib.figure import Figure

from gpcore.study import plots
from gpcore.study.groups import Label
from gpcore.types import Array
lazy from gpcore.study.report import probability_text


def shrinkage(
    ax: plots.Panels,
    labels: Sequence[Label],
    names: Sequence[str],
    logarithmic: Sequence[bool],
    before: Array,
    after: Array,
    new: Array,
) -> Figure:
    """Draw medians and intervals: the subjects' (S, D, 3) before and after, and a new subject's (D, 3)."""
    figure, axes = plots.panels(ax, len(names), size=(2.8, 1.3 + 0.26 * min(len(labels), plots.MAX_LABELS)))
    rows, step = np.arange(len(labels)), math.ceil(len(labels) / plots.MAX_LABELS)
    for d, panel in enumerate(axes):
        panel.axvspan(*new[d, 1:], color="C0", alpha=0.12, linewidth=0, label="95% of the population")
        panel.axvline(new[d, 0], **plots.GUIDE)
        for table, offset, colour, name in ((before, -0.17, "0.6", "Alone"), (after, 0.17, "C0", "Pooled")):
            median, lower, upper = table[:, d].T
            panel.hlines(rows + offset, lower, upper, color=colour, linewidth=1.2 / step)
            panel.plot(median, rows + offset, "o", color=colour, markersize=3.5 / step**0.5, label=name)
        panel.set(xlabel=plots.plain_text(names[d]), ylim=(len(labels) - 0.5, -0.5))
        if logarithmic[d] and np.nanmax(before[:, d]) > plots.LOG_AXIS_RATIO * np.nanmin(before[:, d]):
            panel.set_xscale("log")
        panel.set_yticks(rows[::step], map(plots.plain_text, labels[::step]))
        place = panel.get_subplotspec()
        panel.tick_params(labelleft=ax is not None or place is None or place.is_first_col())
    if ax is None:
        entries = axes[0].get_legend_handles_labels()
        figure.legend(*entries, loc="outside upper center", ncols=3 if len(axes) > 1 else 1, frameon=False)
    else:
        axes[0].legend(**plots.LEGEND_ABOVE)
    return figure


def effects(ax: plots.Panels, draws: Mapping[str, Array], level: float) -> Figure:
    """Draw a histogram of each effect, over its median and interval."""
    figure, axes = plots.panels(ax, len(draws), size=(2.8, 2.0))
    for panel, (name, values) in zip(axes, draws.items(), strict=True):
        low, high = np.quantile(values, [0.001, 0.999])
        panel.hist(values, 40, range=(low, high), density=True, color="C0", alpha=0.35)
        panel.plot(np.quantile(values, [(1 - level) / 2, (1 + level) / 2]), [0, 0], "C0", lw=3, clip_on=False)
        panel.plot(np.median(values), 0, "o", color="C0", clip_on=False, zorder=3)
        panel.axvline(0, **plots.GUIDE)
        panel.set(xlabel=plots.plain_text(name), yticks=[])
        panel.set_title(f"P(positive): {probability_text(float(np.mean(values > 0)))}", fontsize="medium")
        panel.locator_params(axis="x", nbins=4)
        panel.spines["left"].set_visible(False)
    return figure
