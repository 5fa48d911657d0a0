"""Corner plots, drawn by the ``corner`` library. Variables that never vary are left out."""

from collections.abc import Mapping, Sequence
from typing import Any

import corner
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from gpcore.study.plots import plain_text
from gpcore.types import Array

type Keywords = Mapping[str, Any]
"""Whatever Matplotlib or ``corner`` takes."""

MARK_STYLES: dict[str, Keywords] = {
    "data": {"s": 15, "color": "tab:blue", "facecolors": "none"},
    "highlight_data": {"s": 15, "color": "tab:orange"},
    "vp_centre": {"marker": "x", "color": "tab:red"},
}
PER_VARIABLE = ("labels", "titles", "truths", "range", "bins", "axes_scale", "hist_bin_factor", "title_fmt")
TAIL = 5e-4  # The mass left out at each end of an axis, so that a few far draws do not set its scale.


def posterior_plot(
    draws: Array,
    names: Sequence[str] | None,
    marks: Mapping[str, Array],
    styles: Mapping[str, Keywords],
    title: str | None,
) -> Figure:
    """Return a corner plot of ``draws``, with the points in ``marks`` drawn over it."""
    if unknown := set(styles) - {"corner", *MARK_STYLES}:
        raise ValueError(f"plot_style has the keys {['corner', *MARK_STYLES]}, got {sorted(unknown)}.")
    figure = corner_plot([draws], [{}], names, styles.get("corner", {}))
    shown = _varying([draws])
    axes = np.array(figure.axes[: len(shown) ** 2], dtype=object).reshape(len(shown), -1)
    for kind, points in marks.items():
        style = {"zorder": 3, **MARK_STYLES[kind], **styles.get(kind, {})}
        if "c" in style:  # It clashes with the default colours.
            style |= {"color": None, "facecolors": None}
        if len(shown) == 1:
            axes[0, 0].scatter(points[:, shown[0]], np.zeros(len(points)), **style)
        for row, column in zip(*np.tril_indices(len(shown), -1), strict=True):
            axes[row, column].scatter(*points[:, shown[[column, row]]].T, **style)
    if title is not None:
        figure.suptitle(title)
    return figure


def corner_plot(
    samples: Sequence[Array],
    styles: Sequence[Keywords],
    names: Sequence[str] | None,
    keywords: Keywords,
    figsize: tuple[float, float] | None = None,
) -> Figure:
    """Return one corner plot of several sets of draws, each in its style. ``keywords`` apply to all."""
    D, shown = samples[0].shape[1], _varying(samples)
    options = {
        "labels": [plain_text(name) for name in names] if names else [f"$x_{{{i}}}$" for i in range(D)],
        "range": _ranges(samples, keywords.get("truths")),
        "bins": 30,
        "plot_datapoints": False,
        "quiet": True,  # Otherwise corner writes to the root logger, and so configures it.
        **keywords,
    }
    if options.get("truths") is not None:  # A row, as from ``moments``, will do.
        options["truths"] = np.ravel(options["truths"])
    for key in PER_VARIABLE:
        if np.iterable(options.get(key)) and not isinstance(options[key], str) and len(options[key]) == D:
            options[key] = [list(options[key])[i] for i in shown]
    side = max(4, 1.4 + 1.9 * len(shown))
    figure = options.pop("fig", None) or plt.figure(figsize=figsize or (side, side))
    for draws, style in zip(samples, styles, strict=True):
        merged = {**style, **options}
        # Fresh dicts each time, since corner writes the colour into them.
        for key in ("hist_kwargs", "contour_kwargs", "contourf_kwargs", "data_kwargs"):
            merged[key] = dict(merged.get(key) or {})
        if len(samples) > 1:  # Sets of different sizes share one scale.
            merged.setdefault("weights", np.full(len(draws), 1 / len(draws)))
        corner.corner(draws[:, shown], fig=figure, **merged)
    for ax in figure.axes[: len(shown) ** 2 : len(shown) + 1]:  # Corner scales these to the last set alone.
        ax.autoscale(axis="y")
        ax.set_ylim(bottom=0)
    margin = 1 / figure.get_size_inches()  # An inch, for the labels.
    figure.subplots_adjust(left=margin[0], bottom=margin[1], top=1 - 0.5 * margin[1], wspace=0.1, hspace=0.1)
    return figure


def _varying(samples: Sequence[Array]) -> Array:
    return np.flatnonzero(np.ptp(np.vstack(samples), axis=0) > 0)


def _ranges(samples: Sequence[Array], truths: Array | None) -> list[tuple[float, float]]:
    ends = np.vstack([np.quantile(draws, [TAIL, 1 - TAIL], axis=0) for draws in samples])
    if truths is not None and np.size(truths) == ends.shape[1]:
        ends = np.vstack([ends, np.array(truths, dtype=float).ravel()])  # None becomes NaN.
    low, high = np.nanmin(ends, axis=0), np.nanmax(ends, axis=0)
    return list(zip(low, high, strict=True))
