"""Helpers for working with several runs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D
lazy from matplotlib.typing import ColorType

from gpcore.blackbox.bounds import as_vector
from gpcore.study.plots import plain_text
from gpcore.types import Array
from pyvbmc.arguments import as_points
lazy from pyvbmc.plotting import corner_plot


def find_init_bounds(
    LB: ArrayLike | None = None,
    UB: ArrayLike | None = None,
    PLB: ArrayLike | None = None,
    PUB: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """Return a box to draw starting points from.

    Parameters
    ----------
    LB, UB : array_like, optional
        The hard bounds. Each serves only if the plausible bound on its side is missing.
    PLB, PUB : array_like, optional
        The plausible bounds.

    Returns
    -------
    lower, upper : ndarray
        The box's corners, each ``(D,)``.
    """
    sizes = [np.size(bound) for bound in (LB, UB, PLB, PUB) if bound is not None and np.ndim(bound)]
    if not sizes:
        raise ValueError("Scalars do not tell how many variables there are. Write some bound as an array.")
    lower = as_vector("PLB or LB", LB if PLB is None else PLB, max(sizes), allow_column=True)
    upper = as_vector("PUB or UB", UB if PUB is None else PUB, max(sizes), allow_column=True)
    if not (np.isfinite(np.stack([lower, upper])).all() and np.all(lower <= upper)):
        raise ValueError(f"The box must be finite and in order, got {lower} and {upper}. Pass PLB and PUB.")
    return lower, upper


def overlay_corner_plot(
    samples: Sequence[ArrayLike],
    labels: Sequence[str] | None = None,
    colors: Sequence[ColorType] | None = None,
    figsize: tuple[float, float] | None = None,
    smooth: float | None = None,
    base: float = 2.5,
    **corner_kwargs: object,
) -> Figure:
    """Return a corner plot that overlays the contours of several sets of draws.

    Parameters
    ----------
    samples : list of array_like
        Each is ``(n, D)``; their ``n`` may differ.
    labels, colors : list, optional
        A legend entry and a colour for each set.
    figsize : tuple, optional
        The figure's size in inches. The default is ``base`` for each variable.
    smooth : float, optional
        The width in bins of a Gaussian filter for the contours.
    **corner_kwargs
        Passed to ``corner.corner``.

    Returns
    -------
    matplotlib.figure.Figure
    """
    labels = [f"Run {i}" for i in range(len(samples))] if labels is None else labels
    colors = [f"C{i}" for i in range(len(samples))] if colors is None else colors
    if not 0 < len(samples) == len(labels) <= len(colors):
        raise ValueError(
            f"There must be a label and a colour for each set of samples, got {len(samples)} sets, "
            f"{len(labels)} labels and {len(colors)} colours."
        )
    D = np.shape(samples[0])[1] if np.ndim(samples[0]) > 1 else 1
    sets = [as_points(draws, D, f"samples[{i}]") for i, draws in enumerate(samples)]
    styles = [{"color": color} for color in colors[: len(sets)]]
    keywords = {"smooth": smooth, "plot_density": False, "no_fill_contours": True, **corner_kwargs}
    figure = corner_plot(sets, styles, None, keywords, figsize or (max(base * D, 4),) * 2)
    handles = [Line2D([], [], color=style["color"]) for style in styles]
    legend = figure.legend(handles, [" "] * len(sets), loc="upper right", frameon=False)
    for text, label in zip(legend.texts, labels, strict=True):  # Set here, or a leading underscore hides it.
        text.set_text(plain_text(label))
    return figure
