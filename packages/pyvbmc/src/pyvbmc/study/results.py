"""What ``infer`` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from gpcore.blackbox.seeds import make_rng
from gpcore.checks import whole_number
from gpcore.records import record
from gpcore.study import plots
from gpcore.study.arguments import check_level
from gpcore.study.diagnostics import diagnostics, warn
from gpcore.study.groups import Label, label_text, of_group
from gpcore.study.params import flattened, nearest_turn, study_names
from gpcore.study.prediction import Predicts
from gpcore.study.results import Result, Results, report, succeeded
from gpcore.types import Array, Seed
from pyvbmc.arviz_export import to_data_tree
from pyvbmc.study.checking import Check, check
from pyvbmc.study.loo import LeavesOneOut
from pyvbmc.study.slices import Slice, sample
from pyvbmc.study.stacking import Stacked
lazy from pyvbmc.plotting import corner_plot

if TYPE_CHECKING:
    import xarray as xr

N_SUMMARY_DRAWS = 40_000
STATISTICS = ("mean", "sd", "median", "lower", "upper")


def rounding(columns: Mapping[str, Array]) -> dict[Label, Label]:
    """Show a summary to the precision of its SDs, unless a long tail inflates one of those."""
    shorter_side = np.minimum(columns["upper"] - columns["median"], columns["median"] - columns["lower"])
    return {} if np.any(columns["sd"] > shorter_side) else dict.fromkeys(STATISTICS, "sd")


@record("pyvbmc.study.Posterior")
@dataclass(eq=False, repr=False, kw_only=True)
class Posterior(Predicts, LeavesOneOut, Result, Stacked):
    """One group's posterior and evidence. If it failed, its numbers are NaN and ``error`` says why."""

    _kind: ClassVar[str] = "study of posteriors"

    def sample(self, n: int = 1000, seed: Seed = None) -> pd.DataFrame:
        """Return independent draws.

        Parameters
        ----------
        n : int
            The number of draws.
        seed : int, SeedSequence or Generator, optional
            By default, the draws go on from the study's seed.

        Returns
        -------
        DataFrame
            A column for each parameter, the fixed ones too.
        """
        free = dict(zip(self.names, self._draw(n, seed).T, strict=True))
        return pd.DataFrame(
            {name: p.wrap(free[name]) if name in free else p.fixed for name, p in self.parameters.items()}
        )

    def density(self) -> Sequence[Slice]:
        """Return the posterior as one or more slices, or raise an error that says why there is none."""
        return self._slices()

    def _slices(self) -> Sequence[Slice]:
        self.require_success()
        if self.stack is None:
            raise ValueError("Every parameter is fixed, so there is an evidence but no posterior.")
        return self.slices or [Slice(np.full(len(self.names), np.nan), 1.0, self.stack)]

    @property
    def _integer(self) -> Array:
        return np.array([self.parameters[name].integer for name in self.names], dtype=bool)

    def _draw(self, n: int, seed: Seed = None, balanced: bool = False) -> Array:
        """Return draws of the free parameters, (n, D). Periodic ones lie on the turn around their optimum."""
        rng = self.stack.rng if self.stack and seed is None else make_rng(seed)
        X = sample(self._slices(), whole_number("n", n, least=0), rng, balanced)
        return np.where(self._integer, np.rint(X) + 0.0, X)  # Adding 0 turns -0 into 0.

    def _parameter_draws(self, n: int, rng: np.random.Generator) -> Array:
        return self._draw(n, rng) if self.names else np.empty((n, 0))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each free parameter's mean, SD, median and central interval, with notes on the runs.

        Parameters
        ----------
        level : float
            The probability of the intervals. A periodic parameter's is not wrapped, so may pass the bounds.

        Returns
        -------
        DataFrame
        """
        columns = dict(zip(STATISTICS, self._statistics(level).T, strict=True))
        title = f"Posterior{of_group(self.label)}, with {100 * level:g}% intervals"
        notes = [] if self.error else self._notes()
        return report(columns, title, notes + diagnostics([self]), self.names, errors=rounding(columns))

    def _notes(self) -> list[str]:
        notes = [f"Log evidence {self.log_evidence:.2f} +/- {self.log_evidence_sd:.2g}."]
        if runs := [run for one in self.slices for run in one.runs] if self.slices else self.runs:
            agreement = ", and they agree" if self.runs_agree and len(runs) > 1 else ""
            notes.append(f"{sum(run.converged for run in runs)} of {len(runs)} runs converged{agreement}.")
        if len(self.slices) > 1:
            notes.append(f"Summed over {len(self.slices)} values of the integers.")
        return notes + self._fixed_note()

    def check(
        self, n: int = 100, *, seed: Seed = None, n_jobs: int | None = None, executor: Executor | None = None
    ) -> Check:
        """Test the posterior and the evidence on ``n`` fresh evaluations, by importance sampling.

        The test sees errors near the posterior that was found. It cannot see a distant mode.

        Parameters
        ----------
        n : int
            The number of evaluations, at least 30. A few more confirm that the model is unchanged.
        seed : int, SeedSequence or Generator, optional
            By default, it follows from the study's.
        n_jobs, executor : optional
            As in ``infer``.

        Returns
        -------
        Check
            The test's figures beside the posterior's. It is true if the test was passed.
        """
        return check(self, n, seed, n_jobs, executor)

    def plot(
        self, n_samples: int = 50_000, truths: Mapping[str, float] | None = None, **corner_kwargs: object
    ) -> Figure:
        """Return a corner plot.

        Parameters
        ----------
        n_samples : int
            The number of draws behind it.
        truths : dict, optional
            Values to mark, by the parameters' names.
        **corner_kwargs
            Passed to ``corner.corner``.

        Returns
        -------
        Figure
        """
        draws = self._draw(n_samples, 0, balanced=True)
        draws += self._integer * np.random.default_rng(0).uniform(-0.5, 0.5, draws.shape)  # Bars, not spikes.
        if isinstance(truths, Mapping):
            flat = flattened(truths)
            marks = np.array([flat.get(name, np.nan) for name in self.names], dtype=float)
            marks = nearest_turn(self.parameters, marks, draws.mean(axis=0))
            truths = [None if np.isnan(mark) else mark for mark in marks]  # type: ignore[assignment]
        scales = ["log" if self.parameters[name].log else "linear" for name in self.names]
        keywords = {"axes_scale": scales} | corner_kwargs | {"truths": truths}
        return corner_plot([draws], [{}], self.names, keywords)

    def to_arviz(self, n_samples: int = 1000, seed: Seed = None) -> xr.DataTree:
        """Return draws of the free parameters as one chain for ArviZ.

        Parameters
        ----------
        n_samples : int
            The number of draws.
        seed : int, SeedSequence or Generator, optional
            By default, the draws go on from the study's seed.

        Returns
        -------
        xarray.DataTree
            Or ``InferenceData``, with ArviZ 0.
        """
        return to_data_tree(self.sample(n_samples, seed)[self.names].to_numpy(float), self.names)

    def _statistics(self, level: float) -> Array:
        """Return the columns of the summary, (D, 5)."""
        check_level(level)
        if self.stack is None:
            return np.full((len(self.names), 5), np.nan)
        draws = self._draw(N_SUMMARY_DRAWS, 0, balanced=True)
        mean, cov = (
            (draws.mean(axis=0), np.diag(draws.var(axis=0))) if self._integer.any() else self.stack.moments()
        )
        quantiles = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0, method="nearest")
        table = np.column_stack([mean, np.sqrt(cov.diagonal()), *quantiles])
        for row, name in zip(table, self.names, strict=True):
            if (param := self.parameters[name]).periodic:
                row[[0, 2, 3, 4]] += param.wrap(row[0]) - row[0]
        return table

    def _row(self) -> list[tuple[Label, object]]:
        means, sds = map(self._by_name, self._statistics(0.95).T[:2])
        return [
            *means.items(),
            *((f"{name}_sd", sd) for name, sd in sds.items()),
            *(
                (name, getattr(self, name))
                for name in ("log_evidence", "log_evidence_sd", "converged", "runs_agree")
            ),
        ]


@record("pyvbmc.study.Posteriors")
@dataclass(eq=False, repr=False)
class Posteriors(Predicts, LeavesOneOut, Results[Posterior]):
    """A mapping from each group's label to its :class:`Posterior`.

    In ``to_frame()``, a parameter's column holds its posterior mean, and ``NAME_sd`` its SD.
    """

    _kind: ClassVar[str] = Posterior._kind

    def summary(self) -> pd.DataFrame:
        """Return ``to_frame()``, with notes on the groups whose posteriors are in doubt."""
        return report(self.to_frame(), "Posterior means and SDs, by group", diagnostics(self.values()))

    def sample(self, n: int = 1000, seed: Seed = None) -> pd.DataFrame:
        """Return independent draws for each group. A group that failed is named in a warning.

        Parameters
        ----------
        n : int
            The number of draws for each.
        seed : int, SeedSequence or Generator, optional
            By default, the draws go on from the study's seed.

        Returns
        -------
        DataFrame
            Indexed by the group and the draw, with a column for each parameter.
        """
        rng, first = None if seed is None else make_rng(seed), next(iter(self.values()))
        warn(diagnostics(one for one in self.values() if one.error), stacklevel=3)
        draws = {label: one.sample(n, rng) for label, one in succeeded(self).items()}
        table = pd.concat(draws, names=[*(first.by or ["group"]), "draw"])
        return table[[name for name in study_names(first.parameters) if name in table]]

    def to_arviz(self, n_samples: int = 1000, seed: Seed = None) -> xr.DataTree:
        """Return draws as one chain for ArviZ, with an axis for the groups.

        Parameters
        ----------
        n_samples : int
            The number of draws.
        seed : int, SeedSequence or Generator, optional
            By default, the draws go on from the study's seed.

        Returns
        -------
        xarray.DataTree
            Or ``InferenceData``, with ArviZ 0.
        """
        first, labels, table = next(iter(self.values())), list(succeeded(self)), self.sample(n_samples, seed)
        draws = table.reindex(columns=self.names).to_numpy(float).reshape(len(labels), n_samples, -1)
        axis = "_".join(map(str, first.by)) or "group"
        return to_data_tree(
            draws.transpose(1, 2, 0).reshape(n_samples, -1),
            variables=dict.fromkeys(self.names, len(labels)),
            dims=dict.fromkeys(self.names, axis),
            coords={axis: [label_text(label) if isinstance(label, tuple) else label for label in labels]},
        )

    def plot(self, ax: plots.Panels = None, level: float = 0.95) -> Figure:
        """Draw the groups' medians and intervals.

        Parameters
        ----------
        ax : sequence of Axes, optional
            One for each free parameter.
        level : float
            The probability of the central intervals.

        Returns
        -------
        Figure
        """
        panels = {name: np.full((len(self), 3), np.nan) for name in self.names}
        for row, one in enumerate(self.values()):
            for name, statistics in zip(one.names, one._statistics(level), strict=True):
                panels[name][row] = statistics[2:]
        logarithmic = {name for one in self.values() for name, p in one.parameters.items() if p.log}
        caption = f"Median, with its {100 * level:g}% interval"
        return plots.by_group(ax, list(self), panels, caption=caption, logarithmic=logarithmic)
