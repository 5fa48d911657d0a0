"""Parameter recovery: fit data that were simulated from known values."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.blackbox.storage import PathLike
from gpcore.records import record
from gpcore.study import Param, plots
from gpcore.study.arguments import check_level, settings_of
from gpcore.study.diagnostics import diagnostics, warn
from gpcore.study.groups import by_columns
from gpcore.study.params import nearest_turn
from gpcore.study.problem import LogLikelihood, OutageError
from gpcore.study.results import Stored, deliver, report, unique_columns
from gpcore.study.runner import open_study
from gpcore.study.simulation import Responses, Simulate, Simulator
from gpcore.study.tables import Table
from gpcore.types import Array, Seed
from pybads.study.fits import Fits
from pybads.study.fitting import Plan
from pybads.study.results import Fit
from pybads.study.synthetic import SimulatedModel, Truths
from pybads.study.uncertainty import add_curvatures


@record("pybads.study.Recovery")
@dataclass(eq=False, repr=False)
class Recovery(Stored):
    """True and estimated parameters of simulated data sets, as ``recover`` returns them."""

    _kind: ClassVar[str] = "recovery study"

    truths: Array
    """Shape (data sets, free parameters). A level that a data set lacks is NaN."""
    fits: Fits
    """The fit of each data set, by its number."""

    @property
    def names(self) -> list[str]:
        """The names of the free parameters."""
        return self.fits.names

    @property
    def estimates(self) -> Array:
        """Shaped like ``truths``. A periodic estimate is moved by whole periods to lie nearest its truth."""
        estimates = np.full_like(self.truths, np.nan)
        for i, fit in enumerate(self.fits.values()):
            own = [self.names.index(name) for name in fit.names]
            estimates[i, own] = nearest_turn(fit.parameters, fit.x, self.truths[i, own])
        return estimates

    @property
    def _logarithmic(self) -> list[str]:
        return list({name for fit in self.fits.values() for name in fit.names if fit.parameters[name].log})

    def to_frame(self) -> pd.DataFrame:
        """Return the fits' table, with a column ``true_NAME`` for each free parameter."""
        truths = [(f"true_{name}", column) for name, column in zip(self.names, self.truths.T, strict=True)]
        return pd.DataFrame(unique_columns([*self.fits.to_frame().items(), *truths]))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return how well each parameter is recovered.

        Parameters
        ----------
        level : float
            The confidence level of the Wald intervals.

        Returns
        -------
        DataFrame
            The bias with its standard error, the RMS error, the linear and the rank correlation with the
            truth, and ``coverage``: the share of intervals that hold the truth, among the ``n_intervals``
            fits whose standard error is sound. With ``log=True``, the correlation is that of the logarithms.
        """
        check_level(level)
        truths = pd.DataFrame(self.truths, columns=self.names)
        estimates = pd.DataFrame(self.estimates, columns=self.names)
        errors = estimates - truths
        truths = truths.where(errors.notna())
        pairs = zip(self.fits.values(), errors.to_dict("records"), strict=True)
        covered = pd.DataFrame([_covered(*pair, level) for pair in pairs], columns=self.names, dtype=float)
        for table in (truths, estimates):  # Or the few largest values would set the correlation.
            table[self._logarithmic] = np.log(table[self._logarithmic])
        with np.errstate(invalid="ignore", divide="ignore"):  # A constant has no correlation.
            correlations = {
                "correlation": estimates.corrwith(truths),
                "rank_correlation": estimates.rank().corrwith(truths.rank()),
            }
        columns = {
            "bias": errors.mean(),
            "bias_sd": errors.sem(),
            "rmse": np.sqrt((errors**2).mean()),
            **{name: values.where(errors.count() > 2) for name, values in correlations.items()},
            "coverage": covered.mean(),
            "n_intervals": covered.count(),
            "n_on_bound": [sum(name in fit.on_bound for fit in self.fits.values()) for name in self.names],
        }
        title = f"Recovery from {len(truths)} simulated data sets; coverage of {100 * level:g}% intervals"
        return report(
            pd.DataFrame(columns), title, diagnostics(self.fits.values()), errors={"rmse": "bias_sd"}
        )

    def plot(self, ax: Sequence[Axes] | None = None) -> Figure:
        """Draw estimates against true values.

        Parameters
        ----------
        ax : sequence of Axes, optional
            One for each parameter.

        Returns
        -------
        Figure
        """
        figure, axes = plots.panels(ax, len(self.names), size=(2.8, 2.9))
        pairs = np.stack([self.truths, self.estimates]).transpose(2, 0, 1)
        for panel, name, pair, r in zip(axes, self.names, pairs, self.summary()["correlation"], strict=True):
            ends = [np.nanmin(pair), np.nanmax(pair)]
            panel.plot(ends, ends, **plots.GUIDE)
            panel.plot(*pair, "o", color="C0", markersize=4.5, alpha=0.8)
            scale = "log" if name in self._logarithmic else "linear"
            panel.set(xlabel="True", ylabel="Estimated", xscale=scale, yscale=scale, aspect="equal")
            correlation = f"  (r = {r:.2f})".replace("-", "\u2212") if np.isfinite(r) else ""
            panel.set_title(plots.plain_text(name) + correlation, fontsize="medium")
        return figure


def _covered(fit: Fit, errors: Mapping[str, float], level: float) -> dict[str, bool]:
    """Return whether each sound Wald interval holds the truth, given the estimates minus the truths."""
    intervals = fit.wald_intervals(level) if fit.curvature else {}
    return {
        name: lower <= fit.estimates[name] - errors[name] <= upper
        for name, (lower, upper) in intervals.items()
        if not np.isnan(lower)
    }


def recover(
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: Table = None,
    *,
    simulate: Simulate | None = None,
    response: Responses = None,
    by: str | Sequence[str] | None = None,
    truths: Truths = None,
    n_datasets: int | None = None,
    n_starts: int | None = None,
    method: str = "ml",
    noisy: bool | None = None,
    n_repeats: int = 30,
    allow_missing: bool | Sequence[str] = False,
    options: Mapping[str, object] | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    checkpoint: PathLike | None = None,
    verify: bool = True,
    progress: bool | None = None,
) -> Recovery:
    """Simulate data sets from known parameters, and fit each. Arguments not listed are those of ``fit``.

    Parameters
    ----------
    data : table or any object, optional
        The design that ``simulate`` fills in. With ``by``, the data sets take the groups' designs in turn.
    simulate : callable, optional
        ``simulate(p, data, rng)`` returns a whole data set, or the columns to replace in it, by name. Return
        all that follows from a response, such as its reward. The default is the simulator of a
        ``pyibs.Likelihood``.
    response : str or list of str, optional
        The columns' names, if ``simulate`` returns an array or a tuple of arrays.
    truths : Fits, Fit, Posteriors, Population, table, dict or list of dicts, optional
        The true values, which the data sets take in turn; a group's values go with its own design. A
        population gives each data set a new subject. By default they spread over the plausible ranges.
    n_datasets : int, optional
        The default is one for each of ``truths``, or else 20.

    Returns
    -------
    Recovery
        The true values and the fits, with a summary and a figure.

    Examples
    --------
    >>> recover(log_likelihood, params, trials, simulate=play, by="subject", truths=fits)  # doctest: +SKIP
    """
    plan = Plan.of(params, method, n_starts, n_repeats, None, options)
    simulator = Simulator.of(log_likelihood, simulate, response)
    model = SimulatedModel.of(log_likelihood, plan.space, simulator, data, by_columns(by), truths, n_datasets)
    settings = settings_of(plan.space, plan.options) | {"n_datasets": model.n_spread}
    with open_study("recover", seed, n_jobs, executor, progress, checkpoint, settings, verify) as study:
        datasets = model.simulate(study)
        problems = [model.problem(one, i) for i, one in enumerate(datasets)]
        problems = study.prepare(problems, noisy, allow_missing)
        (doubts,) = study.run([model.checking_job(datasets[0], problems[0])])
        warn(doubts, stacklevel=3)
        fits = Fits(dict(enumerate(plan.run(study, problems, ("dataset",)))))
        deliver(list(fits.values()), problems)
        with suppress(OutageError):  # The fits are worth having without their errors.
            add_curvatures(study, list(fits.values()))
    return Recovery(
        np.array([[one.truth.get(name, np.nan) for name in fits.names] for one in datasets]), fits
    )
