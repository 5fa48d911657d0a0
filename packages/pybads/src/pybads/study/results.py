"""What ``fit`` returns."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpcore.records import record
from gpcore.study import plots as shared_plots
from gpcore.study.diagnostics import diagnostics
from gpcore.study.groups import listing, of_group
from gpcore.study.params import flattened, named, nested, study_names
from gpcore.study.results import Result, Results, report
from gpcore.types import Array, Seed
from pybads.study import plots
from pybads.study.profiles import Profile, profile
from pybads.study.starts import Start

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

AGREEMENT = {True: 0.1, False: 0.5}
"""Starts agree within this many log units, for an exact and a noisy log-likelihood, plus two errors."""
_ALONE = "Only one start reached the best value, so there may be a better one. Raise n_starts."


@record("pybads.study.Fit")
@dataclass(eq=False, repr=False, kw_only=True)
class Fit(Result):
    """The best parameters for one group. If the fit failed, its numbers are NaN and ``error`` says why."""

    _kind: ClassVar[str] = "study of fits"

    starts: list[Start]
    """Every run of the optimiser: the winner, then the others from best to worst."""
    n_obs: int | None
    """The ``n`` of BIC, if it is known."""
    options: dict[str, Any]
    """The options that BADS was given."""
    on_bound: tuple[str, ...] = ()
    """The parameters that ended on a hard bound."""

    @property
    def x(self) -> Array:
        """The free parameters' estimates, in the order of ``names``."""
        return self.landmark.X[0].copy()

    @property
    def params(self) -> dict[str, Any]:
        """Every parameter's value by name, as the log-likelihood takes them."""
        if self.error:
            return nested(self.parameters, dict.fromkeys(self.parameters, math.nan))
        return named(self.parameters, self.x)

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
        """Return whether one of ``starts`` reached the best value."""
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
        executor: Any = None,
    ) -> Profile:
        """Return the profile-likelihood interval of a parameter.

        The parameter is held at a series of values while the others are fitted again. After a MAP fit,
        the priors stay in as penalties.

        Parameters
        ----------
        name : str
            A free parameter.
        level : float
            The confidence level.
        seed : int, SeedSequence or Generator, optional
            By default, it follows from the fit's.
        n_jobs, executor : optional
            As in ``fit``. The two sides can run at once.
        """
        return profile(self, name, level, seed, n_jobs, executor)

    def summary(self) -> "pd.DataFrame":
        """Return the estimates, with notes on how many starts agree and on what ended on a bound."""
        free = [self.parameters[name] for name in self.names]
        columns = {
            "estimate": self.x,
            "lower_bound": [p.lower for p in free],
            "upper_bound": [p.upper for p in free],
            "on_bound": [name in self.on_bound for name in self.names],
        }
        notes = [] if self.error else self._notes()
        return report(columns, _method(self) + of_group(self.label), notes + diagnostics([self]), self.names)

    def plot(self, ax: Any = None) -> "Figure":
        """Draw ``plot_convergence`` beside ``plot_starts``. ``ax`` is a pair of Axes."""
        figure, (left, right) = shared_plots.panels(ax, 2)
        self.plot_convergence(left)
        self.plot_starts(right)
        if ax is None and self.label is not None:
            figure.suptitle(shared_plots.plain_text(self.label))
        return figure

    def plot_convergence(self, ax: "Axes | None" = None) -> "Figure":
        """Draw each start's distance from the best value against its evaluations."""
        return plots.convergence(self, ax)

    def plot_starts(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the waterfall: each start's final distance from the best value, in order."""
        return plots.waterfall(self, ax)

    def _notes(self) -> list[str]:
        error = f" +/- {self.log_likelihood_sd:.2f}" * (self.noise != "exact")
        bic = f", BIC {self.bic:.2f} (n = {self.n_obs})" if self.n_obs else ""
        return [
            f"Log-likelihood {self.log_likelihood:.2f}{error}, AIC {self.aic:.2f}{bic}.",
            f"{self.n_agree} of {len(self.starts)} starts agree on the best value.",
            *[_ALONE] * (self.n_agree == 1 < len(self.starts)),
            f"On a bound: {', '.join(self.on_bound)}." if self.on_bound else "No parameter is on a bound.",
            *self._fixed_note(),
        ]

    def _row(self) -> list[tuple[Any, Any]]:
        statistics = ("log_likelihood", "log_likelihood_sd", "aic", "bic", "n_params", "n_obs", "n_agree")
        return [
            *(dict.fromkeys(study_names(self.parameters), math.nan) | flattened(self.params)).items(),
            *((name, getattr(self, name)) for name in statistics),
            ("n_starts", len(self.starts)),
            ("n_failed", sum(bool(start.error) for start in self.starts)),
            ("converged", self.converged),
            ("on_bound", ", ".join(self.on_bound)),
        ]


@record("pybads.study.Fits")
@dataclass(eq=False, repr=False)
class Fits(Results[Fit]):
    """A mapping from each group's label to its :class:`Fit`."""

    _kind: ClassVar[str] = Fit._kind

    def summary(self) -> "pd.DataFrame":
        """Return ``to_frame()``, with notes on how many starts agree and on what ended on a bound."""
        fits = [fit for fit in self.values() if not fit.error]
        n_starts, notes = sum(len(fit.starts) for fit in fits), []
        notes.append(
            f"{sum(fit.n_agree for fit in fits)} of {n_starts} starts agree on their group's best value."
        )
        if alone := [fit.label for fit in fits if fit.n_agree == 1 < len(fit.starts)]:
            notes.append(f"{listing(alone)}: {_ALONE}")
        for name in self.names:
            if labels := [fit.label for fit in fits if name in fit.on_bound]:
                notes.append(f"{name} is on a bound for {listing(labels)}.")
        return report(self.to_frame(), f"{_method(fits[0])}, by group", notes + diagnostics(self.values()))

    def plot(self, ax: Any = None) -> "Figure":
        """Draw the groups' estimates, in a panel for each free parameter. ``ax`` holds an Axes for each."""
        estimates = [fit._by_name(fit.x) for fit in self.values()]
        columns = {name: np.array([[row.get(name, np.nan)] * 3 for row in estimates]) for name in self.names}
        return shared_plots.by_group(ax, list(self), columns)


def _method(fit: Fit) -> str:
    return "Maximum a posteriori fit" if fit.use_priors else "Maximum-likelihood fit"
