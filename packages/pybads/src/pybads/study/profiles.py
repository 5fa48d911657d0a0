"""Profile-likelihood intervals: of one parameter, and of all parameters in all groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import ndtri
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from scipy.interpolate import PchipInterpolator

from gpcore.records import record
from gpcore.study import plots
from gpcore.study.diagnostics import grouped_notes
from gpcore.study.groups import Label, of_group, plain_label
from gpcore.study.results import Result, Shown, Stored, label_columns, report, unique_columns
from gpcore.types import Array
from pybads.study.curvature import RISE_TOLERANCE
from pybads.study.plots import quantity
from pybads.study.profiling import Side

MAX_DEPTH = 4
"""A figure leaves out the points that are this many times further below the peak than the interval's ends."""
LEVEL = 0.02
"""A tail whose scores differ by less than this is level."""
_APPROXIMATE = "The log-likelihood is noisy, so the ends are approximate."


@record("pybads.study.Profile")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Profile(Shown):
    """A parameter's profile and interval. It unpacks as ``lower, upper``."""

    name: str
    label: Label
    estimate: float
    lower: float
    """For a periodic parameter the ends are not wrapped, so they may pass its bounds."""
    upper: float
    level: float
    open_ends: tuple[bool, bool]
    """Whether the lower and the upper end is merely the parameter's bound, which the data do not exclude."""
    values: Array
    """Where the parameter was held, in order."""
    scores: Array
    """The best log-likelihood at each, plus the log prior after a MAP fit."""
    scores_sd: Array
    peak: float
    """The score that the interval is measured from."""
    use_priors: bool
    logarithmic: bool
    """Whether the parameter was searched on a log scale."""
    warnings: tuple[str, ...]
    """Reasons to doubt the interval."""

    @classmethod
    def of(cls, fit: Result, level: float, sides: Sequence[Side]) -> Profile:
        """Return the profile that has this lower and upper side."""
        peak, estimate = max(side.peak for side in sides), sides[0].points[0]
        below, above = sides = [replace(side, peak=peak) for side in sides]
        rows = {side.value(p.distance): (p.score, p.sd) for side in sides for p in side.points}
        values, (scores, sds) = np.array(sorted(rows)), np.transpose([rows[value] for value in sorted(rows)])
        warnings = []
        if np.max(scores - 3 * np.hypot(sds, estimate.sd)) > estimate.score + RISE_TOLERANCE:
            rise = scores.max() - estimate.score
            warnings.append(f"The profile rises {rise:.3g} above the fit. Fit again with more starts.")
        if not all(side.complete and point.sound for side in sides for point in side.bracket()):
            warnings.append(
                "At an end, the log-likelihood failed or a fit did not converge. The interval may be wider."
            )
        return cls(
            name=fit.names[below.index],
            label=fit.label,
            estimate=float(estimate.x[below.index]),
            lower=below.end(),
            upper=above.end(),
            level=level,
            open_ends=(below.is_open, above.is_open),
            values=values,
            scores=scores,
            scores_sd=sds,
            peak=peak,
            use_priors=fit.use_priors,
            logarithmic=below.logarithmic,
            warnings=tuple(warnings),
        )

    @property
    def interval(self) -> tuple[float, float]:
        """``(lower, upper)``."""
        return self.lower, self.upper

    def __iter__(self) -> Iterator[float]:
        return iter(self.interval)

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings, and what else a reader of the interval should know."""
        within = (self.lower < self.values) & (self.values < self.upper)
        has_gap = np.any((self.scores + 3 * self.scores_sd)[within] < self.peak - self._drop - RISE_TOLERANCE)
        notes = (
            ["The interval spans separate optima, and the data exclude values between them."]
            if has_gap
            else []
        )
        return (*self.warnings, *notes, *([_APPROXIMATE] if self.scores_sd.any() else []))

    @property
    def _drop(self) -> float:
        return float(ndtri((1 + self.level) / 2) ** 2 / 2)

    def to_frame(self) -> pd.DataFrame:
        """Return the profile, with a row for each value at which the parameter was held."""
        score = "log_posterior" if self.use_priors else "log_likelihood"
        return pd.DataFrame(
            unique_columns([(self.name, self.values), (score, self.scores), (f"{score}_sd", self.scores_sd)])
        )

    def summary(self) -> pd.DataFrame:
        """Return the estimate and the interval."""
        columns = {"estimate": self.estimate, "lower": self.lower, "upper": self.upper}
        notes = [f"The data set no {end} limit within the bounds." for end in _open_ends(self)]
        return report(
            columns,
            _title(self) + of_group(self.label),
            [*notes, *self.notes],
            [self.name],
            errors=_precisions([self]),
        )

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw the profile, the level that it must stay above, and the interval. An open end is an arrow.

        Parameters
        ----------
        ax : Axes, optional
            The default is a new figure's.

        Returns
        -------
        Figure
        """
        figure, (ax,) = plots.panels(ax, 1)
        drawn = self._worth_drawing()
        values, heights = self.values[drawn], self.scores[drawn] - self.peak
        if self.logarithmic:
            plots.use_log_axis(ax, values)
        shown = heights > -MAX_DEPTH * self._drop
        errors = self.scores_sd[drawn][shown] if self.scores_sd.any() else None
        ax.errorbar(values[shown], heights[shown], errors, **plots.POINTS)
        ax.plot(*self._curve(values, heights), color="C0", linewidth=1.2)
        ax.axhline(-self._drop, **plots.GUIDE)
        ends = np.clip(self.interval, values[0], values[-1])
        plots.intervals(ax, np.array([-self._drop]), ends[None], np.array([self.open_ends]), color="0.2")
        ax.set(xlabel=plots.plain_text(self.name), ylabel=f"{quantity(self.use_priors)} minus its peak")
        lower, upper = (
            f"{end:.3g}".replace("-", "\u2212") + (" (open)" if is_open else "")
            for end, is_open in zip(self.interval, self.open_ends, strict=True)
        )
        ax.set_title(f"{100 * self.level:g}% interval: {lower} to {upper}", fontsize="medium")
        return figure

    def _worth_drawing(self) -> slice:
        """Return the points without the level tail of an infinite side, which would squeeze all the rest."""
        n_level = [
            np.cumprod(np.abs(scores - scores[0]) < LEVEL).sum() - 1 if np.isinf(end) else 0
            for scores, end in ((self.scores, self.lower), (self.scores[::-1], self.upper))
        ]
        middle = int(np.searchsorted(self.values, self.estimate))
        return slice(min(n_level[0], max(middle - 1, 0)), max(len(self.values) - n_level[1], middle + 2))

    def _curve(self, values: Array, heights: Array) -> tuple[Array, Array]:
        """Interpolate the signed root, which is nearly linear. Very low points leave gaps."""
        if len(values) < 2:
            return values, heights
        places = np.log(values) if self.logarithmic else values
        drops = np.clip(-heights, 0, MAX_DEPTH * self._drop)
        roots = np.sign(values - values[heights.argmax()]) * np.sqrt(2 * drops)
        steps = np.linspace(places[:-1], places[1:], 20, axis=1)
        curve = -(PchipInterpolator(places, roots)(steps) ** 2) / 2
        curve[np.maximum(drops[:-1], drops[1:]) >= MAX_DEPTH * self._drop] = np.nan
        return np.exp(steps.ravel()) if self.logarithmic else steps.ravel(), curve.ravel()


@record("pybads.study.Intervals")
@dataclass(eq=False, repr=False)
class Intervals(Stored):
    """Profile-likelihood intervals. ``[label, name]``, or for one group ``[name]``, gives a Profile."""

    _kind: ClassVar[str] = "profile intervals"

    by: tuple[Label, ...]
    """The columns that the data were split by."""
    names: list[str]
    """The parameters that were profiled. A group may lack some levels."""
    profiles: list[Profile]
    skipped: list[str]
    """Why some groups have no intervals."""

    def __getitem__(self, key: str | tuple[Label, str]) -> Profile:
        for profile in self.profiles:
            if plain_label(key) == (profile.label, profile.name) or (
                key == profile.name and len(self._labels) == 1
            ):
                return profile
        raise KeyError(f"There is no profile for {key!r}. Give a group's label and one of {self.names}.")

    def __iter__(self) -> Iterator[Profile]:
        return iter(self.profiles)

    @property
    def _labels(self) -> list[Label]:
        return list(dict.fromkeys(profile.label for profile in self.profiles))

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each group and parameter. ``open`` names any end that is a bound."""

        def cells(p: Profile) -> dict[str, object]:
            ends = {"lower": p.lower, "upper": p.upper, "open": ", ".join(_open_ends(p))}
            return {"parameter": p.name, "estimate": p.estimate, **ends}

        return pd.DataFrame(
            unique_columns([*label_columns(self.by, p.label), *cells(p).items()]) for p in self
        )

    def summary(self) -> pd.DataFrame:
        """Return ``to_frame()``, with notes on the intervals that are in doubt."""
        notes = grouped_notes(
            (p.label, [f"{p.name}: {note}" for note in p.notes if note != _APPROXIMATE]) for p in self
        )
        if any(any(profile.open_ends) for profile in self):
            notes.append("An open end is the parameter's bound, which the data do not exclude.")
        if any(_APPROXIMATE in profile.notes for profile in self):
            notes.append(_APPROXIMATE)
        return report(
            self.to_frame(),
            f"{_title(self.profiles[0])}s",
            [*self.skipped, *notes],
            errors=_precisions(self.profiles),
        )

    def plot(self, ax: plots.Panels = None) -> Figure:
        """Draw a panel for each parameter: the groups' intervals or, for one group, the profile.

        Parameters
        ----------
        ax : sequence of Axes, optional
            One for each parameter.

        Returns
        -------
        Figure
        """
        if len(self._labels) == 1:
            figure, axes = plots.panels(ax, len(self.profiles))
            for profile, panel in zip(self.profiles, axes, strict=True):
                profile.plot(panel)
            return figure
        rows = {label: row for row, label in enumerate(self._labels)}
        columns = {name: np.full((len(rows), 3), np.nan) for name in self.names}
        open_ends = {name: np.zeros((len(rows), 2), dtype=bool) for name in self.names}
        for p in self:
            columns[p.name][rows[p.label]] = p.estimate, p.lower, p.upper
            open_ends[p.name][rows[p.label]] = p.open_ends
        logarithmic = {p.name for p in self if p.logarithmic}
        caption = f"{100 * self.profiles[0].level:g}% profile interval"
        return plots.by_group(
            ax, list(rows), columns, caption=caption, open_ends=open_ends, logarithmic=logarithmic
        )


def _open_ends(profile: Profile) -> list[str]:
    return [end for end, is_open in zip(("lower", "upper"), profile.open_ends, strict=True) if is_open]


def _precisions(profiles: Sequence[Profile]) -> dict[Label, Label | Array]:
    """Return errors by which a table shows three digits, or more if an interval is narrow."""
    widths = np.array([profile.upper - profile.lower for profile in profiles])
    return {
        name: np.fmin(np.abs([getattr(profile, name) for profile in profiles]) / 10, widths)
        for name in ("estimate", "lower", "upper")
    }


def _title(profile: Profile) -> str:
    return f"{100 * profile.level:g}% {'penalised ' if profile.use_priors else ''}profile-likelihood interval"
