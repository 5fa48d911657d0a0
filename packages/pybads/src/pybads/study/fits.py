"""What ``fit`` returns for several groups."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from gpcore.records import record
from gpcore.study import plots as shared_plots
from gpcore.study.arguments import check_level
from gpcore.study.diagnostics import diagnostics, grouped_notes
from gpcore.study.groups import Label, listing
from gpcore.study.prediction import Predicts
from gpcore.study.results import Results, label_columns, report, unique_columns
from pybads.study.results import ALONE, Fit, error_notes, method_title
from pybads.study.starts import what_starts_show
from pybads.study.uncertainty import Measurable, add_curvatures_here


@record("pybads.study.Fits")
@dataclass(eq=False, repr=False)
class Fits(Predicts, Measurable, Results[Fit]):
    """A mapping from each group's label to its :class:`Fit`."""

    _kind: ClassVar[str] = Fit._kind

    @property
    def standard_errors(self) -> pd.DataFrame:
        """A table with a row for each group and a column for each parameter. See ``Fit.standard_errors``."""
        add_curvatures_here(self._fits)
        labels = pd.Index(list(self), tupleize_cols=len(self._fits[0].by) > 1).set_names(self._fits[0].by)
        return pd.DataFrame([fit.standard_errors for fit in self.values()], labels, self.names)

    def summary(self) -> pd.DataFrame:
        """Return each group's estimates, standard errors and scores. ``to_frame()`` has more columns."""
        add_curvatures_here(self._fits, only_if_quick=True)
        table = pd.DataFrame([unique_columns(self._summary_row(fit)) for fit in self.values()])
        scores = table.columns[len(self._fits[0].by) + 2 * len(self.names) :]
        two_decimals = dict.fromkeys(scores, np.full(len(table), 0.1))
        return report(
            table,
            f"{method_title(self._fits[0])}, by group",
            self._notes() + diagnostics(self.values()),
            errors=two_decimals,
        )

    def _summary_row(self, fit: Fit) -> list[tuple[Label, object]]:
        estimates, errors = fit._by_name(fit._tidy_x), fit._by_name(fit._errors)
        row = label_columns(fit.by, fit.label)
        for name in self.names:
            row += [(name, estimates.get(name, math.nan)), (f"{name}_se", errors.get(name, math.nan))]
        noisy = any(one.noise != "exact" for one in self.values())
        scores = ["log_likelihood", *(["log_likelihood_sd"] if noisy else []), "aic", "bic"]
        return row + [(name, getattr(fit, name)) for name in scores]

    def _notes(self) -> list[str]:
        fits = [fit for fit in self.values() if not fit.error]
        starts = [start for fit in fits for start in fit.starts]
        agree = [fit.agrees(start) for fit in fits for start in fit.starts]
        notes = [
            f"{sum(agree)} of {len(starts)} starts agree on their group's best value.",
            what_starts_show(starts, agree),
        ]
        if alone := [fit.label for fit in fits if fit.n_agree == 1 < len(fit.starts)]:
            notes.append(f"{listing(alone)}: {ALONE}")
        for name in self.names:
            if labels := [fit.label for fit in fits if name in fit.on_bound]:
                notes.append(f"{name} is on a bound for {listing(labels)}.")
        notes += grouped_notes((fit.label, fit.curvature.notes(fit.names)) for fit in fits if fit.curvature)
        return [*notes, *error_notes(fits), *fits[0]._fixed_note()]

    def plot(self, ax: shared_plots.Panels = None, level: float = 0.95) -> Figure:
        """Draw each group's estimates with their Wald intervals, and the mean over the groups.

        Parameters
        ----------
        ax : sequence of Axes, optional
            One for each free parameter.
        level : float
            The confidence level of the groups' intervals.

        Returns
        -------
        Figure
        """
        check_level(level)
        add_curvatures_here(self._fits, only_if_quick=True)
        columns = {name: np.full((len(self), 3), np.nan) for name in self.names}
        logarithmic = set()
        for row, fit in enumerate(self.values()):
            for name, cells in zip(fit.names, np.column_stack([fit.x, fit._wald_ends(level)]), strict=True):
                columns[name][row] = cells
            logarithmic |= {name for name in fit.names if fit.parameters[name].log}
        caption = f"Estimate, with its {100 * level:g}% interval"
        return shared_plots.by_group(ax, list(self), columns, caption=caption, logarithmic=logarithmic)
