"""The figure of a predictive check: the data as dots, and the simulations as bands."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.study import plots
from gpcore.study.groups import label_text

MAX_PANELS = 60
LEGEND_BESIDE: dict[str, Any] = {
    "loc": "upper left",
    "bbox_to_anchor": (1, 1),
    "frameon": False,
    "fontsize": "small",
    "title_fontsize": "small",
}
LEGEND_INCHES = 1.3
DODGE = 0.4
"""The width over which the series of one category are spread, so that their bars do not overlap."""

# A dataclass evaluates its annotations, but not the aliases in them, so these leave pandas unloaded.
type Frame = pd.DataFrame
type Index = pd.Index


@dataclass(frozen=True, eq=False)
class _Panel:
    title: str
    y_label: str
    legend_title: str
    series: dict[str, Frame]
    """By its name in the legend, each series' rows of the summary, indexed by the values on the x axis."""
    x_values: Index


def draw(
    summaries: Mapping[Hashable, pd.DataFrame], level: float, ax: Axes | Sequence[Axes] | None
) -> Figure:
    """Draw each response's summary, which is indexed by the statistic and the conditions."""
    by_response = [_panels(response, summary) for response, summary in summaries.items()]
    if (n_panels := sum(map(len, by_response))) > MAX_PANELS:
        raise ValueError(f"That takes {n_panels} panels, and the limit is {MAX_PANELS}. Use summary instead.")
    figure, axes = plots.panels(ax, n_panels)
    unused = iter(axes)
    for panels in by_response:
        own = [next(unused) for _ in panels]
        names = list(dict.fromkeys(name for panel in panels for name in panel.series))
        for axis, panel in zip(own, panels, strict=True):
            if ax is None and axis is not own[0]:
                axis.sharey(own[0])
            _draw_panel(axis, panel, names)
        if len(names) > 1:
            keys = [own[0].plot([], "o-", color=f"C{i}", markersize=4)[0] for i in range(len(names))]
            title = plots.plain_text(panels[0].legend_title)
            labels = list(map(plots.plain_text, names))
            own[-1].legend(keys, labels, title=title, **LEGEND_BESIDE)
            if ax is None:
                figure.set_figwidth(figure.get_figwidth() + LEGEND_INCHES)
    if ax is None:
        caption = f"Dots: the data. Shaded: {100 * level:g}% of the simulations."
        figure.supxlabel(caption, fontsize="small", color="0.35")
    return figure


def _panels(response: Hashable, summary: pd.DataFrame) -> list[_Panel]:
    index = summary.index
    statistics, *conditions = (pd.Series(index.get_level_values(i)) for i in range(index.nlevels))
    x = conditions.pop(0) if conditions else pd.Series("", statistics.index, name="")
    several = statistics.nunique() > 1
    colours = conditions.pop(0) if conditions and not several else statistics
    x_values = pd.Index(x.drop_duplicates().sort_values(), name=x.name)
    rows = pd.DataFrame(summary.to_numpy(), columns=summary.columns)
    panels = []
    for values, part in rows.groupby(conditions, observed=True) if conditions else [((), rows)]:
        pairs = zip(conditions, values, strict=True)
        series = {
            label_text(name): own.set_index(x[own.index])
            for name, own in part.groupby(colours, observed=True, sort=colours is not statistics)
        }
        panels.append(
            _Panel(
                title=", ".join(f"{condition.name} = {label_text(value)}" for condition, value in pairs),
                y_label=str(response) if several else statistics.iloc[0],
                legend_title="" if colours is statistics else str(colours.name),
                series=series,
                x_values=x_values,
            )
        )
    return panels


def _draw_panel(axis: Axes, panel: _Panel, names: list[str]) -> None:
    is_numeric = panel.x_values.dtype.kind in "iuf" and len(panel.x_values) > 1
    for name, rows in panel.series.items():
        rank = names.index(name)
        colour = f"C{rank}"
        if is_numeric:
            x = rows.index.to_numpy(float)
            axis.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.25, linewidth=0)
            axis.plot(x, rows["predicted"], color=colour, linewidth=1.2)
        else:
            x = panel.x_values.get_indexer(rows.index) + DODGE * ((rank + 0.5) / len(names) - 0.5)
            axis.vlines(x, rows["lower"], rows["upper"], color=colour, alpha=0.3, linewidth=8)
            axis.plot(x, rows["predicted"], "_", color=colour, markersize=8)
        axis.plot(x, rows["data"], "o", color=colour, markersize=4.5, markeredgecolor="black", mew=0.5)
    if not is_numeric:
        axis.set_xticks(np.arange(len(panel.x_values)), list(map(plots.plain_text, panel.x_values)))
        axis.set_xlim(-0.5, len(panel.x_values) - 0.5)
    axis.set(xlabel=plots.plain_text(panel.x_values.name), ylabel=plots.plain_text(panel.y_label))
    axis.set_title(plots.plain_text(panel.title), fontsize="medium")
