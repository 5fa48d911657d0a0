"""Simulated data sets beside the real one: what ``predict`` returns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.checks import whole_number
from gpcore.records import record
from gpcore.study import predictive_plots
from gpcore.study.arguments import check_level
from gpcore.study.groups import by_columns, listing, plain_label
from gpcore.study.results import Stored, report
from gpcore.types import Array

Statistic = str | float | Sequence[float] | Callable[[Any], float]
Columns = str | Sequence[str] | None

MAX_LEVELS = 20
"""A numeric condition with more distinct values than this is binned."""
N_BINS = 8


@record("gpcore.study.PlainColumn")
@dataclass(frozen=True, eq=False)
class PlainColumn:
    """A column as plain data: numbers, or else each row's position among ``levels``."""

    values: Array
    levels: list[Hashable] | None = None

    @classmethod
    def of(cls, series: pd.Series) -> PlainColumn:
        """Return a column's plain form. Categories keep their order, and other objects become their text."""
        if series.dtype == object and pd.api.types.infer_dtype(series) != "string":
            series = series.map(plain_label, na_action="ignore")
            if all(isinstance(value, int | float) for value in series.dropna().unique()):
                series = pd.to_numeric(series)  # Such as real responses of 0 and 1 beside simulated booleans.
        if series.dtype.kind in "biuf":
            has_gaps = series.isna().any()
            return cls(series.to_numpy(float, na_value=np.nan) if has_gaps else np.asarray(series))
        categorical = pd.Categorical(series)
        return cls(np.asarray(categorical.codes), [plain_label(level) for level in categorical.categories])

    def to_pandas(self) -> Array | pd.Categorical:
        """Return the values, as categories if they are not numbers."""
        if self.levels is None:
            return self.values
        return pd.Categorical.from_codes(self.values, pd.Index(self.levels, tupleize_cols=False))


@record("gpcore.study.Prediction")
@dataclass(eq=False, repr=False)
class Prediction(Stored):
    """Data sets simulated from a fitted model, with the data themselves. A saved file holds both.

    Examples
    --------
    >>> prediction.plot("choice", by=["stimulus", "condition"])  # doctest: +SKIP
    >>> prediction.plot("rt", by=["coherence", "correct"], statistic=[0.1, 0.5, 0.9])  # doctest: +SKIP
    """

    _kind: ClassVar[str] = "prediction"

    columns: dict[Hashable, PlainColumn]
    """The rows of all data sets, the real ones too."""
    draws: Array
    """The number of each row's data set, which is -1 for the real data."""
    by: tuple[Hashable, ...]
    """The columns that tell the groups apart."""
    responses: tuple[Hashable, ...]
    """The columns that the simulator replaced or added."""
    notes: tuple[str, ...] = ()
    stale: tuple[Hashable, ...] = ()
    """The columns that follow from the real responses but were not simulated. They are not offered."""

    @property
    def n_draws(self) -> int:
        """The number of data sets that were simulated for each group."""
        return int(self.draws.max()) + 1

    @cached_property
    def _rows(self) -> pd.DataFrame:
        return pd.DataFrame(
            {name: own.to_pandas() for name, own in self.columns.items() if name not in self.stale}
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the simulated trials as one table, whose column ``draw`` numbers the data sets."""
        simulated, name = self.draws >= 0, "draw"
        table = self._rows[simulated].reset_index(drop=True)
        while name in table:
            name += "_"
        table.insert(0, name, self.draws[simulated])
        return table

    def summary(
        self,
        response: Columns = None,
        by: Columns = None,
        statistic: Statistic = "mean",
        *,
        level: float = 0.95,
        bins: int | None = None,
    ) -> pd.DataFrame:
        """Return a statistic of the data in each condition, beside its range in the simulations.

        The statistic is computed for each group, and then averaged over the groups that have the condition.

        Parameters
        ----------
        response : str or list of str, optional
            The columns to summarise; by default, all that were simulated.
        by : str or list of str, optional
            The conditions. Name the groups' column too, to keep the groups apart.
        statistic : str, float, list of float or callable
            The name of a pandas aggregation, such as ``"mean"`` or ``"std"``; one or more quantiles; or a
            function of a response's values. Without ``response``, a function gets a DataFrame of whole rows.
            The mean of a response that is not a number is the share of each of its values.
        level : float
            The share of the simulations that lie between ``lower`` and ``upper``.
        bins : int, optional
            Cut numeric conditions that have more values than this into as many bins of equal counts, each
            shown at its mean. By default, one with over 20 values gets 8 bins.

        Returns
        -------
        DataFrame
            Indexed by the statistic and the conditions, with the columns ``data``, ``predicted`` (the
            median of the simulations), ``lower``, ``upper`` and ``p``, the two-sided tail probability.
        """
        check_level(level)
        conditions = self._existing(by_columns(by))
        values = self._statistics(self._existing(by_columns(response)), conditions, statistic, bins)
        data, simulated = values[-1], values.drop(columns=-1)
        lower, median, upper = (
            simulated.quantile(q, axis=1) for q in (0.5 - level / 2, 0.5, 0.5 + level / 2)
        )
        # The data count as one more draw, so that p is never 0.
        beyond = np.minimum(simulated.le(data, axis=0).sum(axis=1), simulated.ge(data, axis=0).sum(axis=1))
        p = np.minimum(1, 2 * (beyond + 1) / (simulated.count(axis=1) + 1)).where((data - median).notna())
        table = pd.DataFrame({"data": data, "predicted": median, "lower": lower, "upper": upper, "p": p})
        table = (table if conditions else table.droplevel(1)).rename_axis(["statistic", *conditions])
        n_outside, n_cells = int(((data < lower) | (data > upper)).sum()), p.count()
        notes = [f"The data lie outside the range in {n_outside} of {n_cells} rows."] if n_cells else []
        if self.stale:
            notes.append(f"Left out, as following from the real responses: {listing(self.stale)}.")
        title = f"The data, and {100 * level:g}% of {self.n_draws} simulations"
        return report(table, title, [*notes, *self.notes], probabilities=["p"])

    def plot(
        self,
        response: Columns = None,
        by: Columns = None,
        statistic: Statistic = "mean",
        *,
        level: float = 0.95,
        bins: int | None = None,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> Figure:
        """Draw ``summary``: the data as dots, and the simulations as bands.

        The first condition runs along the x axis. Quantiles, or else the second condition, get colours. Each
        response and each further condition gets panels.

        Parameters
        ----------
        response, by, statistic, level, bins
            As in ``summary``.
        ax : sequence of Axes, optional
            One for each panel.

        Returns
        -------
        Figure
        """
        whole_rows = response is None and callable(statistic)
        responses: Sequence[Any] = [None] if whole_rows else by_columns(response) or self.responses
        tables = {name: self.summary(name, by, statistic, level=level, bins=bins) for name in responses}
        return predictive_plots.draw(tables, level, ax)

    def _existing(self, names: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
        if absent := [name for name in names if name not in self.columns]:
            raise ValueError(f"There is no column {listing(absent)}, only {listing([*self.columns], 30)}.")
        if stale := [name for name in names if name in self.stale]:
            raise ValueError(
                f"In the data, {listing(stale)} follows from the responses, but it was not simulated with "
                "them. Pass predict a simulate that returns this column too."
            )
        return names

    def _statistics(
        self,
        responses: tuple[Hashable, ...],
        conditions: tuple[Hashable, ...],
        statistic: Statistic,
        bins: int | None,
    ) -> pd.DataFrame:
        """Return a table with a row for each statistic and condition, and a column for each data set."""
        rows = self._rows
        groups = rows.groupby(list(self.by), observed=True).ngroup() if self.by else np.zeros(len(rows))
        cells = [_binned(rows[name], bins).rename(f"condition {i}") for i, name in enumerate(conditions)]
        keys = [pd.Series(self.draws, name="draw"), pd.Series(groups, name="group"), *cells]
        if callable(statistic) and not responses:
            by_name = {_name_of(statistic): rows.groupby(keys, observed=True)[list(rows)].apply(statistic)}
        else:
            by_name = {}
            for response in responses or self.responses:
                by_name |= _of_response(rows[response], keys, statistic)
        means = {name: _mean_over_groups(values) for name, values in by_name.items()}
        return pd.concat(means).reindex(columns=range(-1, self.n_draws))


def _mean_over_groups(values: pd.Series) -> pd.DataFrame:
    """Return a row for each condition and a column for each data set."""
    levels = [name for name in values.index.names if name != "group"]
    means = values.astype(float).groupby(level=levels, observed=True).mean()
    return means.unstack("draw") if len(levels) > 1 else means.to_frame().T


def _name_of(statistic: object) -> str:
    name = getattr(statistic, "__name__", statistic)
    return name if isinstance(name, str) and name != "<lambda>" else "statistic"


def _binned(condition: pd.Series, bins: int | None) -> pd.Series:
    """Return a condition as it is, or with each number replaced by the mean of its bin."""
    most, n_bins = (MAX_LEVELS, N_BINS) if bins is None else (whole_number("bins", bins),) * 2
    if condition.dtype.kind not in "iuf" or condition.nunique() <= most:
        return condition
    return condition.groupby(pd.qcut(condition, n_bins, labels=False, duplicates="drop")).transform("mean")


def _of_response(values: pd.Series, keys: list[pd.Series], statistic: Statistic) -> dict[str, pd.Series]:
    """Return one or more statistics of a response by their names, each for every combination of keys."""
    name = values.name
    if values.dtype.kind not in "biuf" and not callable(statistic):
        if statistic != "mean":
            raise ValueError(f"{name!r} holds no numbers, so it has shares ('mean') but no {statistic!r}.")
        shares = {level: (values == level).where(values.notna()) for level in values.cat.categories}
        return {
            f"Share of {name} = {level}": share.astype(float).groupby(keys, observed=True).mean()
            for level, share in shares.items()
        }
    grouped = (values.astype(float) if values.dtype == bool else values).groupby(keys, observed=True)
    if isinstance(statistic, str) or callable(statistic):
        return {f"{_name_of(statistic).capitalize()} of {name}": grouped.agg(statistic)}
    quantiles = np.atleast_1d(statistic)
    if quantiles.dtype.kind not in "iuf" or not np.all((quantiles >= 0) & (quantiles <= 1)):
        raise ValueError(f"Quantiles must lie between 0 and 1, such as [0.1, 0.5, 0.9], got {statistic!r}.")
    return {f"{100 * q:g}% quantile of {name}": grouped.quantile(q) for q in quantiles}
