"""What the plots of a study share. Matplotlib is loaded when one is drawn."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import LogLocator, NullFormatter
lazy from scipy.special import stdtrit

from gpcore.study.groups import Label, label_text
from gpcore.types import Array

type Panels = "Axes | Sequence[Axes] | Array | None"
"""The user's axes, one for each panel, or ``None`` for a new figure."""

Z95 = 1.959964
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
POINTS: dict[str, Any] = {"fmt": "o", "color": "C0", "markersize": 4, "elinewidth": 0.9}
LEGEND_ABOVE: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
SMALL_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small", "handletextpad": 0.2}
MAX_COLUMNS = 4
MAX_LABELS = 40
LOG_AXIS_RATIO = 5
"""Values that span this factor get a logarithmic axis, if the parameter was searched on one."""


def plain_text(text: Label) -> str:
    """Return ``text`` in a form that Matplotlib shows as it is, and not as mathematics."""
    return label_text(text).replace("$", r"\$")


def panels(ax: Panels, n: int, size: tuple[float, float] = (3.6, 2.9)) -> tuple[Figure, list[Axes]]:
    """Return a figure and ``n`` axes: the user's own, or new ones of ``size`` inches each."""
    if not n:
        raise ValueError("Every parameter is fixed, so there is nothing to draw.")
    if ax is not None:
        axes = list(np.asarray(ax).ravel())
        if len(axes) != n:
            raise ValueError(f"ax must hold one Axes for each of the {n} panels, got {len(axes)}.")
        return axes[0].figure, axes
    n_rows = math.ceil(n / MAX_COLUMNS)
    n_columns = math.ceil(n / n_rows)
    figure = plt.figure(figsize=(size[0] * n_columns, size[1] * n_rows), layout="constrained")
    axes = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(n)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def by_group(
    ax: Panels,
    labels: Sequence[Label],
    columns: Mapping[str, Array],
    *,
    caption: str | None = None,
    open_ends: Mapping[str, Array] | None = None,
    logarithmic: Collection[str] = (),
) -> Figure:
    """Draw a panel for each parameter, whose array has a row of (estimate, lower, upper) for each group.

    An estimate without an interval is hollow. With a ``caption``, which says what the intervals are, the
    figure gets a legend and a last row: the mean over the groups, with its 95% confidence interval.
    """
    with_mean = caption is not None and len(labels) > 1
    height = 0.9 + 0.24 * min(len(labels), MAX_LABELS) + 0.6 * with_mean
    figure, axes = panels(ax, len(columns), size=(2.6, height))
    rows, step = np.arange(len(labels)), math.ceil(len(labels) / MAX_LABELS)
    ticks: dict[float, str] = dict(zip(rows[::step].tolist(), map(plain_text, labels[::step]), strict=True))
    if with_mean:
        ticks[len(labels) - 1 + 1.5 * step] = "Mean"
    for panel, (name, column) in zip(axes, columns.items(), strict=True):
        estimates, ends = column[:, 0], column[:, 1:]
        if name in logarithmic:
            use_log_axis(panel, column)
        bare = np.isnan(ends).any(axis=1) & np.isfinite(estimates)
        panel.plot(estimates[~bare], rows[~bare], "o", color="C0", markersize=4, label=caption)
        if bare.any():
            panel.plot(
                estimates[bare], rows[bare], "o", color="C0", markersize=4, mfc="w", label="No interval"
            )
        if with_mean:
            _draw_mean(panel, estimates[np.isfinite(estimates)], max(ticks))
        intervals(panel, rows, ends, (open_ends or {}).get(name, np.zeros(ends.shape, dtype=bool)))
        panel.set(xlabel=plain_text(name), ylim=(max(len(labels) - 1, *ticks) + 0.6 * step, -0.6 * step))
        panel.set_yticks(list(ticks), ticks.values())
        place = panel.get_subplotspec()
        panel.tick_params(labelleft=ax is not None or place is None or place.is_first_col())
        panel.grid(axis="y", color="0.92")
        panel.set_axisbelow(True)
    if caption and ax is None:
        lines = {line.get_label(): line for panel in axes for line in panel.get_legend_handles_labels()[0]}
        n_columns = min(len(axes), MAX_COLUMNS)
        figure.legend(handles=lines.values(), loc="outside upper center", ncols=n_columns, **SMALL_LEGEND)
    return figure


def use_log_axis(ax: Axes, values: Array) -> None:
    """Make the horizontal axis logarithmic if the values span enough for that to show."""
    finite = values[np.isfinite(values)]
    if len(finite) and (ratio := finite.max() / finite.min()) > LOG_AXIS_RATIO:
        ax.set_xscale("log")
        if ratio < 100:  # Whole decades would give one or two labels.
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < 30 else (1, 3)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter(NullFormatter())


def intervals(ax: Axes, heights: Array, ends: Array, is_open: Array, color: str = "C0") -> None:
    """Draw horizontal intervals, (n, 2). An open end is an arrow, and an infinite one stops at the edge."""
    ends = np.where(np.isfinite(ends) | np.isnan(ends), ends, np.clip(ends, *ax.get_xlim()))
    ax.hlines(heights, *ends.T, color=color, linewidth=1.2, zorder=1)
    for side, arrow in enumerate("<>"):
        rows = is_open[:, side]
        ax.plot(ends[rows, side], heights[rows], arrow, color=color, markersize=5)


def _draw_mean(ax: Axes, values: Array, height: float) -> None:
    """Draw the mean, which on a logarithmic axis is the geometric one, with Student's interval."""
    if len(values) < 2:
        return
    geometric = ax.get_xscale() == "log"
    values = np.log(values) if geometric else values
    half_width = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values))
    places = values.mean() + half_width * np.array([-1, 0, 1])
    lower, mean, upper = np.exp(places) if geometric else places
    ax.axvline(mean, **GUIDE)
    ax.hlines(height, lower, upper, color="C1", linewidth=1.8)
    marker, label = ("s", "Geometric mean") if geometric else ("D", "Mean")
    ax.plot(mean, height, marker, color="C1", markersize=5, label=f"{label}, with its 95% interval")
