"""Comparing models by a score that is a log evidence, or stands in for one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.records import record
from gpcore.study import plots, selection
from gpcore.study.results import Stored, label_columns, report, unique_columns
from gpcore.types import Array

N_REDRAWS = 200
"""Redraws of the scores, which give the protected exceedance probability's error to about 5%."""
PROBABILITIES = ("frequency", "exceedance", "protected_exceedance", "protected_exceedance_sd")
CRITERIA = {
    "aic": ("AIC", -0.5),
    "bic": ("BIC", -0.5),
    "log_evidence": ("log evidence", 1.0),
    "log_likelihood": ("held-out log-likelihood", 1.0),
    "elpd": ("leave-one-out elpd", 1.0),
}
"""Each criterion's name in text, and the factor that turns it into a log evidence."""


@record("gpcore.study.Comparison")
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Stored):
    """Models compared on the same data, as ``compare`` returns them."""

    _kind: ClassVar[str] = "model comparison"

    criterion: str
    """``"aic"``, ``"bic"``, ``"log_evidence"``, ``"log_likelihood"`` (held out) or ``"elpd"``."""
    models: list[Any]
    """The models' names, best first."""
    by: tuple[Any, ...]
    labels: list[Any]
    scores: Array
    """The criterion for each group and model, shape (groups, models)."""
    scores_sd: Array
    """Their Monte Carlo errors."""
    notes: tuple[str, ...]
    difference_se: Array | None = None
    """How much each model's difference from the best would vary with new data, if that can be told."""

    @property
    def best(self) -> Any:
        """The name of the model with the best total score."""
        return self.models[0]

    @property
    def omnibus_risk(self) -> float:
        """The probability that all models are equally frequent among the groups."""
        return float(self._selection.omnibus_risk[0])

    @cached_property
    def _selection(self) -> selection.Selection:
        """For the scores as they are, and then for redraws of their Monte Carlo errors."""
        errors = np.random.default_rng(0).standard_normal(
            (1 + N_REDRAWS if self.scores_sd.any() else 1, *self.scores.shape)
        )
        errors[0] = 0
        return selection.select(CRITERIA[self.criterion][1] * (self.scores + self.scores_sd * errors))

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each model, best first.

        ``difference`` is the total score minus the best model's, and each ``_sd`` is a Monte Carlo error.
        ``difference_se`` is the standard error of the difference, from its scatter over groups or rows.
        Several groups add ``n_best``, the number of groups in which the model wins, and the
        ``frequency``, ``exceedance`` and ``protected_exceedance`` of random-effects selection.
        """
        total, sd = self.scores.sum(axis=0), np.linalg.norm(self.scores_sd, axis=0)
        columns = {self.criterion: total, f"{self.criterion}_sd": sd, "difference": total - total[0]}
        columns["difference_sd"] = np.r_[0, np.hypot(sd[1:], sd[0])]
        if self.difference_se is not None:
            columns["difference_se"] = self.difference_se
        if len(self.labels) > 1:
            evidence, chosen = CRITERIA[self.criterion][1] * self.scores, self._selection
            columns |= {
                "n_best": np.sum(evidence == evidence.max(axis=1, keepdims=True), axis=0),
                "frequency": chosen.frequency[0],
                "exceedance": chosen.exceedance[0],
                "protected_exceedance": chosen.protected_exceedance[0],
                "protected_exceedance_sd": chosen.protected_exceedance.std(axis=0),
            }
        return pd.DataFrame(columns, index=pd.Index(self.models, name="model", tupleize_cols=False))

    def by_group(self) -> pd.DataFrame:
        """Return the scores and their Monte Carlo errors, with a row for each group and model."""
        names = ("model", self.criterion, f"{self.criterion}_sd")
        return pd.DataFrame(
            unique_columns([*label_columns(self.by, label), *zip(names, cells, strict=True)])
            for label, scores, sds in zip(self.labels, self.scores, self.scores_sd, strict=True)
            for cells in zip(self.models, scores, sds, strict=True)
        )

    def summary(self) -> pd.DataFrame:
        """Return ``to_frame()`` with notes on how far to trust it."""
        (name, factor), table, notes = CRITERIA[self.criterion], self.to_frame(), []
        lead = abs(table["difference"].iloc[1])
        if lead < 2 * table["difference_sd"].iloc[1]:
            notes.append("The two best models differ by less than twice the Monte Carlo error.")
        elif self.difference_se is not None and lead < 2 * self.difference_se[1]:
            notes.append("The two best models differ by less than two standard errors.")
        title = f"Models by {name} ({'higher' if factor > 0 else 'lower'} is better)"
        if len(self.labels) > 1:
            title += f", summed over {len(self.labels)} groups"
            notes.append(f"The probability that all models are equally frequent is {self.omnibus_risk:.3g}.")
        return report(table, title, [*notes, *self.notes], probabilities=PROBABILITIES)

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw each group's difference from the best model, with 95% Monte Carlo intervals.

        With several groups, a bar marks the mean, and the protected exceedance probability is at the right.

        Parameters
        ----------
        ax : Axes, optional
            The default is a new figure's.

        Returns
        -------
        Figure
        """
        figure, (ax,) = plots.panels(ax, 1, size=(5.5, 1.3 + 0.65 * len(self.models)))
        differences, n = self.scores - self.scores[:, :1], len(self.labels)
        errors = plots.Z95 * np.hypot(self.scores_sd, self.scores_sd[:, :1])
        offsets, rows = 0.6 * ((np.arange(n) + 0.5) / n - 0.5), range(len(self.models))
        ax.axvline(0, **plots.GUIDE)
        for k in rows[1:]:
            ax.errorbar(differences[:, k], k + offsets, xerr=errors[:, k], **plots.POINTS)
        means = ax.plot(differences.mean(axis=0), rows, "|", color="black", markersize=24, markeredgewidth=2)
        ax.set_yticks(rows, map(plots.plain_text, self.models))
        name, factor = CRITERIA[self.criterion]
        ax.set(
            xlabel=f"{name[0].upper()}{name[1:]} minus that of \u201c{plots.plain_text(self.best)}\u201d"
            f" ({'higher' if factor > 0 else 'lower'} is better)",
            ylim=(len(rows) - 0.5, -0.5),
        )
        if n > 1:
            handles, names = [ax.containers[-1][0], *means], ["Each group", "Mean"]
            ax.legend(handles, names, ncols=2, markerscale=0.7, **plots.LEGEND_ABOVE)
            right = ax.secondary_yaxis("right")
            right.set_yticks(rows, [f"{p:.2f}" for p in self._selection.protected_exceedance[0]])
            right.set_ylabel("Protected\nexceedance")
        return figure
