"""What ``fit`` returns for one group."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.records import record
from gpcore.study import plots as shared_plots
from gpcore.study.arguments import check_level
from gpcore.study.diagnostics import diagnostics
from gpcore.study.groups import Label, of_group
from gpcore.study.params import flat_values, nested, study_names
from gpcore.study.prediction import Predicts
from gpcore.study.results import report
from gpcore.types import Array, Seed
from pybads.study import plots
from pybads.study.curvature import INTEGER, ON_BOUND
from pybads.study.profiles import Profile
from pybads.study.starts import Start, what_starts_show
from pybads.study.uncertainty import Maximum, Measurable, add_curvatures_here

AGREEMENT = {True: 0.1, False: 0.5}
"""Starts agree within this many log units, for an exact and a noisy log-likelihood, plus two errors."""
ALONE = "Only one start reached the best value, so there may be a better one. Pass a larger n_starts."
_UNMEASURED = "For standard errors, call compute_errors(). A loaded result first needs attach()."
ROUNDING = 1e-13
"""An estimate within this share of its range from 0 is shown as 0."""


@record("pybads.study.Fit")
@dataclass(eq=False, repr=False, kw_only=True)
class Fit(Predicts, Measurable, Maximum):
    """The best parameters for one group. If the fit failed, its numbers are NaN and ``error`` says why."""

    _kind: ClassVar[str] = "study of fits"

    n_obs: int | None
    """The ``n`` of BIC, if it is known."""

    @property
    def x(self) -> Array:
        """The free parameters' estimates, in the order of ``names``."""
        return self.landmark.X[0].copy()

    @property
    def params(self) -> dict[str, Any]:
        """Every parameter's value by name, as the log-likelihood takes them."""
        return nested(self.parameters, self._values)

    @property
    def _values(self) -> dict[str, float]:
        return (
            dict.fromkeys(self.parameters, math.nan) if self.error else flat_values(self.parameters, self.x)
        )

    @property
    def estimates(self) -> dict[str, float]:
        """The free parameters' estimates by their names in tables, such as ``drift[easy]``."""
        return {name: self._values[name] for name in self.names}

    @property
    def standard_errors(self) -> dict[str, float]:
        """The estimates' standard errors, from the curvature at the maximum. They are measured on first use.

        An error is NaN where it would mislead, as on a bound or along a direction that the data do not fix.
        The summary says why.
        """
        add_curvatures_here([self])
        return dict(zip(self.names, self._errors.tolist(), strict=True))

    @property
    def cov(self) -> pd.DataFrame:
        """The estimates' covariance matrix. It is NaN for the parameters without a standard error."""
        add_curvatures_here([self])
        return pd.DataFrame(
            self.curvature.cov if self.curvature else np.nan, self.names, self.names, copy=True
        )

    @property
    def _errors(self) -> Array:
        """The standard errors, as far as they have been measured."""
        return np.sqrt(self.curvature.cov.diagonal()) if self.curvature else np.full(self.n_params, np.nan)

    def wald_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Return each estimate minus and plus so many standard errors. ``intervals`` is more exact.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        dict
            ``(lower, upper)`` by name: symmetric on the scale of the search, and cut at the bounds.
        """
        check_level(level)
        add_curvatures_here([self])
        return dict(zip(self.names, map(tuple, self._wald_ends(level).tolist()), strict=True))

    def _wald_ends(self, level: float) -> Array:
        ends = np.outer(self._errors, ndtri((1 + level) / 2) * np.array([-1, 1]))
        for i, (name, x) in enumerate(zip(self.names, self.x, strict=True)):
            ends[i] = (
                x * np.exp(ends[i] / x) if self.curvature and self.curvature.logarithmic[i] else x + ends[i]
            )
            if not (param := self.parameters[name]).periodic:
                ends[i] = ends[i].clip(param.lower, param.upper)
        return ends

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood at the estimate, without any prior. If noisy, a mean of fresh values."""
        return float(self.landmark.y[0])

    @property
    def log_likelihood_sd(self) -> float:
        """Its Monte Carlo error; 0 if it is exact."""
        return float(self.landmark.sd[0])

    @property
    def n_params(self) -> int:
        """The number of free parameters."""
        return len(self.names)

    @property
    def aic(self) -> float:
        """``2 * n_params - 2 * log_likelihood``."""
        return 2 * self.n_params - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """``log(n_obs) * n_params - 2 * log_likelihood``; NaN if ``n_obs`` is unknown."""
        return math.log(self.n_obs or math.nan) * self.n_params - 2 * self.log_likelihood

    @property
    def n_agree(self) -> int:
        """How many starts came within 0.1 of the best value; if noisy, within 0.5 and two errors."""
        return sum(map(self.agrees, self.starts))

    @property
    def converged(self) -> bool:
        """Whether the best start stopped by itself rather than at a limit."""
        return not self.error and self.starts[0].converged

    @property
    def func_count(self) -> int:
        """The evaluations that all starts took together."""
        return sum(start.func_count for start in self.starts)

    def agrees(self, start: Start) -> bool:
        """Return whether a start reached the best value.

        Parameters
        ----------
        start : Start
            One of ``starts``.

        Returns
        -------
        bool
        """
        best = self.starts[0]
        allowance = AGREEMENT[self.noise == "exact"] + 2 * math.hypot(start.score_sd, best.score_sd)
        return not (self.error or start.error) and start.score >= best.score - allowance

    def profile(
        self,
        name: str,
        level: float = 0.95,
        *,
        seed: Seed = None,
        n_jobs: int | None = None,
        executor: Executor | None = None,
    ) -> Profile:
        """Return the profile-likelihood interval of one parameter.

        Parameters
        ----------
        name : str
            A free parameter.
        level, seed, n_jobs, executor : optional
            As in ``intervals``.

        Returns
        -------
        Profile
        """
        if name not in self.names:
            raise ValueError(f"name must be one of the free parameters {self.names}, got {name!r}.")
        return self._intervals(name, level, seed, n_jobs, executor, checkpoint=None, progress=False)[name]

    def summary(self) -> pd.DataFrame:
        """Return the estimates, their standard errors and 95% Wald intervals, and notes on the fit."""
        add_curvatures_here([self], only_if_quick=True)
        lower, upper = self._wald_ends(0.95).T
        marks = (
            self.curvature.marks
            if self.curvature
            else [ON_BOUND if name in self.on_bound else "" for name in self.names]
        )
        numbers = {"estimate": self._tidy_x, "standard_error": self._errors, "lower": lower, "upper": upper}
        notes = [] if self.error else self._notes()
        return report(
            {**numbers, "note": marks},
            method_title(self) + of_group(self.label),
            notes + diagnostics([self]),
            self.names,
            errors=dict.fromkeys(numbers, "standard_error"),
        )

    @property
    def _tidy_x(self) -> Array:
        """The estimates, without what rounding leaves of a 0. Those on a bound of 0 are 0 too."""
        x = self.x
        for i, name in enumerate(self.names):
            param = self.parameters[name]
            low, high = param.plausible or (param.lower, param.upper)
            nearest_bound = min(param.lower, param.upper, key=lambda bound: abs(bound - x[i]))
            is_negligible = param.lower <= 0 <= param.upper and abs(x[i]) < ROUNDING * (high - low) < math.inf
            if is_negligible or (name in self.on_bound and nearest_bound == 0):
                x[i] = 0.0
        return x

    def plot(self, ax: shared_plots.Panels = None) -> Figure:
        """Draw ``plot_convergence`` beside ``plot_starts``.

        Parameters
        ----------
        ax : sequence of Axes, optional
            One for each of the two.

        Returns
        -------
        Figure
        """
        figure, (left, right) = shared_plots.panels(ax, 2)
        self.plot_convergence(left)
        self.plot_starts(right)
        if ax is None and self.label is not None:
            figure.suptitle(shared_plots.plain_text(self.label))
        return figure

    def plot_convergence(self, ax: Axes | None = None) -> Figure:
        """Draw each start's distance from the best value against its evaluations.

        Parameters
        ----------
        ax : Axes, optional
            The default is a new figure's.

        Returns
        -------
        Figure
        """
        return plots.convergence(self, {start: self.agrees(start) for start in self.starts}, ax)

    def plot_starts(self, ax: Axes | None = None) -> Figure:
        """Draw the waterfall: each start's final distance from the best value, in order.

        Parameters
        ----------
        ax : Axes, optional
            The default is a new figure's.

        Returns
        -------
        Figure
        """
        return plots.waterfall(self, {start: self.agrees(start) for start in self.starts}, ax)

    def _parameter_draws(self, n: int, rng: np.random.Generator) -> Array:
        return np.tile(self.x, (n, 1))

    def _notes(self) -> list[str]:
        error = "" if self.noise == "exact" else f" +/- {self.log_likelihood_sd:.2f}"
        bic = f", BIC {self.bic:.2f} (n = {self.n_obs})" if self.n_obs else ""
        rounded = round(self.log_likelihood, 2) + 0  # Adding 0 turns -0 into 0.
        return [
            f"Log-likelihood {rounded:.2f}{error}, AIC {self.aic:.2f}{bic}.",
            f"{self.n_agree} of {len(self.starts)} starts agree on the best value.",
            what_starts_show(self.starts, list(map(self.agrees, self.starts))),
            *([ALONE] if self.n_agree == 1 and len(self.starts) > 1 else []),
            f"On a bound: {', '.join(self.on_bound)}." if self.on_bound else "No parameter is on a bound.",
            *(self.curvature.notes(self.names) if self.curvature else []),
            *error_notes([self]),
            *self._fixed_note(),
        ]

    def _row(self) -> list[tuple[Label, object]]:
        statistics = ("log_likelihood", "log_likelihood_sd", "aic", "bic", "n_params", "n_obs", "n_agree")
        return [
            *(dict.fromkeys(study_names(self.parameters), math.nan) | self._values).items(),
            *((name, getattr(self, name)) for name in statistics),
            ("n_starts", len(self.starts)),
            ("n_failed", sum(bool(start.error) for start in self.starts)),
            ("converged", self.converged),
            ("on_bound", ", ".join(self.on_bound)),
        ]


def error_notes(fits: Sequence[Fit]) -> list[str]:
    """Return what holds for the standard errors as a whole."""
    curvatures = [fit.curvature for fit in fits if fit.curvature]
    notes = [_UNMEASURED] if len(curvatures) < len(fits) else []
    for mark, held in ((ON_BOUND, "A parameter on a bound"), (INTEGER, "An integer")):
        if any(mark in curvature.marks and "" in curvature.marks for curvature in curvatures):
            notes.append(f"{held} has no standard error, and the others' errors take it as fixed.")
    if worst := max((curvature.relative_error for curvature in curvatures), default=0):
        notes.append(
            f"The standard errors are approximate: noise or roughness alone moves them by {worst:.0%}."
        )
    return notes


def method_title(fit: Maximum) -> str:
    """Return what a summary calls this kind of fit."""
    return "Maximum a posteriori fit" if fit.use_priors else "Maximum-likelihood fit"
