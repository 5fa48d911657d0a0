"""Model recovery: simulate data from each model, fit all models to them, and count which one wins."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.blackbox.storage import PathLike
from gpcore.records import record
from gpcore.study import Problem, plots, tables
from gpcore.study.arguments import settings_of
from gpcore.study.comparison import CRITERIA
from gpcore.study.diagnostics import diagnostics, grouped_notes, warn
from gpcore.study.groups import by_columns, listing, plain_label
from gpcore.study.results import Stored, deliver, report
from gpcore.study.runner import open_study
from gpcore.study.simulation import Responses, Simulator, kept_columns
from gpcore.study.tables import Table
from gpcore.types import Array, Seed
from pybads.study.fits import Fits
from pybads.study.fitting import Plan
from pybads.study.observations import NumberOfObservations
from pybads.study.synthetic import DataSet, SimulatedModel, Truths

BY = ("simulated", "dataset", "fitted")
TIE = 0.01
"""Models within this much of the best criterion share the win. The search resolves no finer."""


@record("pybads.study.ModelRecovery")
@dataclass(eq=False, repr=False)
class ModelRecovery(Stored):
    """How often each model wins on the data of each, as ``recover_models`` returns it."""

    _kind: ClassVar[str] = "model recovery study"

    models: list[Hashable]
    criterion: str
    """``"aic"`` or ``"bic"``. Each method takes the other too, without fitting again."""
    fits: Fits
    """Every fit, by the simulated model, the number of the data set, and the fitted model."""

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each data set and fitted model."""
        return self.fits.to_frame()

    def confusion(self, criterion: str | None = None) -> pd.DataFrame:
        """Return the probability that each model wins, given the simulated model.

        Parameters
        ----------
        criterion : str, optional
            What picks the winner. The default is the study's own.

        Returns
        -------
        DataFrame
            A row for each simulated model, and a column for each winner.
        """
        wins = [self._wins(model, criterion) for model in self.models]
        shares = [own.mean(axis=0) if len(own) else np.full(len(wins), np.nan) for own in wins]
        rows, columns = (
            pd.Index(self.models, name=name, tupleize_cols=False) for name in ("simulated", "best")
        )
        return pd.DataFrame(shares, rows, columns)

    def inversion(self, criterion: str | None = None) -> pd.DataFrame:
        """Return the probability that each model was simulated, given the winner.

        All models are taken to be equally likely beforehand.

        Parameters
        ----------
        criterion : str, optional
            What picks the winner. The default is the study's own.

        Returns
        -------
        DataFrame
            Laid out as ``confusion``. A model that never wins has a column of NaN.
        """
        confusion = self.confusion(criterion)
        return confusion / confusion.sum(axis=0)

    def summary(self, criterion: str | None = None) -> pd.DataFrame:
        """Return the confusion matrix, with notes on how far to trust it.

        Parameters
        ----------
        criterion : str, optional
            What picks the winner. The default is the study's own.

        Returns
        -------
        DataFrame
        """
        counts = [len(self._wins(model, criterion)) for model in self.models]
        notes = [
            f"A row rests on {min(counts)} data sets or more, so a share's standard error is at most "
            f"{0.5 / np.sqrt(max(min(counts), 1)):.2f}.",
            *diagnostics(self.fits.values()),
        ]
        if any(fit.error for fit in self.fits.values()):
            notes.append("A data set on which any model failed is left out.")
        name = CRITERIA[self._chosen(criterion)][0]
        return report(self.confusion(criterion), f"How often each model has the best {name}", notes)

    def plot(self, ax: Sequence[Axes] | None = None, criterion: str | None = None) -> Figure:
        """Draw the confusion matrix beside its inversion.

        Parameters
        ----------
        ax : sequence of Axes, optional
            One for each of the two.
        criterion : str, optional
            What picks the winner. The default is the study's own.

        Returns
        -------
        Figure
        """
        side, names = 2.2 + 0.5 * len(self.models), list(map(plots.plain_text, self.models))
        figure, axes = plots.panels(ax, 2, size=(side, side))
        titles = ("P(best | simulated)", "P(simulated | best)")
        for panel, title, table in zip(axes, titles, (self.confusion, self.inversion), strict=True):
            shares = table(criterion).to_numpy()
            panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
            for (row, column), share in np.ndenumerate(shares):
                text, colour = (
                    "\u2013" if np.isnan(share) else f"{share:.2f}",
                    "white" if share > 0.6 else "black",
                )
                panel.text(column, row, text, ha="center", va="center", color=colour)
            panel.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
            panel.set_yticks(range(len(names)), names)
            panel.set(xlabel=f"Best by {CRITERIA[self._chosen(criterion)][0]}", ylabel="Simulated")
            panel.set_title(title, fontsize="medium")
            panel.spines[:].set_visible(False)
        return figure

    def _chosen(self, criterion: str | None) -> str:
        return self.criterion if criterion is None else _checked_criterion(criterion)

    def _wins(self, simulated: Hashable, criterion: str | None) -> Array:
        """Return each model's share of the win, (data sets, models), where no fit failed."""
        name, labels = self._chosen(criterion), cast(list[tuple[Hashable, int, Hashable]], list(self.fits))
        numbers = {i for model, i, _ in labels if model == simulated}
        fits = [[self.fits[simulated, i, model] for model in self.models] for i in sorted(numbers)]
        complete = [row for row in fits if not any(fit.error for fit in row)]
        scores = np.reshape([[getattr(fit, name) for fit in row] for row in complete], (-1, len(self.models)))
        if name == "bic" and any(len({fit.n_obs or np.nan for fit in row}) > 1 for row in complete):
            raise ValueError("BIC needs the same number of observations in every model. Pass n_obs.")
        if np.isnan(scores).any():
            raise ValueError("BIC needs the number of observations. Pass n_obs.")
        best = scores <= scores.min(axis=1, keepdims=True) + TIE
        return best / best.sum(axis=1, keepdims=True)


def recover_models(
    models: Mapping[str, Sequence[Any]],
    data: Table = None,
    *,
    response: Responses = None,
    by: str | Sequence[str] | None = None,
    truths: Mapping[str, Truths] | None = None,
    n_datasets: int | None = None,
    criterion: str = "aic",
    n_starts: int | None = None,
    n_obs: NumberOfObservations = None,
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
) -> ModelRecovery:
    """Find out whether the design can tell the models apart. Arguments not listed are those of ``recover``.

    With K models this costs K times K times ``n_datasets`` fits.

    Parameters
    ----------
    models : dict
        ``(log_likelihood, params, simulate)`` for each model, by name. A ``pyibs.Likelihood`` needs no
        ``simulate``.
    truths : dict, optional
        By each model's name, its true values as ``recover`` takes them, such as its fits to the real data.
        By default they spread over the plausible ranges.
    n_datasets : int, optional
        The number of data sets that each model simulates.
    criterion : {"aic", "bic"}
        What picks the winner.

    Returns
    -------
    ModelRecovery
        The confusion matrix and its inversion, with every fit.

    Examples
    --------
    >>> models = {"learner": (learner, params, simulate), "guesser": (guesser, few, guess)}  # doctest: +SKIP
    >>> recover_models(models, trials, by="subject", criterion="bic").plot()  # doctest: +SKIP
    """
    criterion, columns, truths = _checked_criterion(criterion), by_columns(by), truths or {}
    _check_models(models, truths)
    plans, simulated = {}, {}
    settings: dict[str, object] = {"the models": sorted(repr(plain_label(name)) for name in models)}
    for key, (log_likelihood, params, *simulate) in models.items():
        name, plan = plain_label(key), Plan.of(params, "ml", n_starts, n_repeats, n_obs, options)
        simulator = Simulator.of(log_likelihood, next(iter(simulate), None), response)
        model = SimulatedModel.of(
            log_likelihood, plan.space, simulator, data, columns, truths.get(key), n_datasets
        )
        own = settings_of(plan.space, plan.options) | {"n_datasets": model.n_spread}
        settings |= {f"{setting} of {name!r}": value for setting, value in own.items()}
        plans[name], simulated[name] = plan, model
    with open_study(
        "recover_models", seed, n_jobs, executor, progress, checkpoint, settings, verify
    ) as study:
        datasets = {name: model.simulate(study, name) for name, model in simulated.items()}
        _require_same_outputs(simulated, datasets)
        problems = {
            fitted: study.prepare(_problems(fitted, model, datasets), noisy, allow_missing)
            for fitted, model in simulated.items()
        }
        _require_same_responses({name: own[0] for name, own in problems.items()})
        by_label = {problem.label: problem for own in problems.values() for problem in own}
        checks = [m.checking_job(datasets[name][0], by_label[name, 0, name]) for name, m in simulated.items()]
        warn(grouped_notes(zip(simulated, study.run(checks), strict=True)), stacklevel=3)
        fits = [fit for name, plan in plans.items() for fit in plan.run(study, problems[name], BY)]
    deliver(fits, list(by_label.values()))
    return ModelRecovery(list(plans), criterion, Fits({fit.label: fit for fit in fits}))


def _checked_criterion(criterion: str) -> str:
    if str(criterion).lower() not in ("aic", "bic"):
        raise ValueError(f"criterion must be 'aic' or 'bic', got {criterion!r}.")
    return criterion.lower()


def _check_models(models: object, truths: object) -> None:
    each = list(models.values()) if isinstance(models, Mapping) else []
    if len(each) < 2 or not all(isinstance(model, tuple | list) and len(model) in (2, 3) for model in each):
        raise ValueError(
            "models must be a dict of two or more models by name, each as "
            f"(log_likelihood, params, simulate), got {models!r:.200}."
        )
    if not isinstance(truths, Mapping) or not set(truths) <= set(models):  # type: ignore[call-overload]
        raise ValueError(f"truths must be a dict by the models' names, got {truths!r:.200}.")


def _problems(
    fitted: Hashable, model: SimulatedModel, datasets: Mapping[Hashable, list[DataSet]]
) -> list[Problem]:
    return [
        model.problem(one, (name, i, fitted)) for name, own in datasets.items() for i, one in enumerate(own)
    ]


def _require_same_outputs(
    models: Mapping[Hashable, SimulatedModel], datasets: Mapping[Hashable, list[DataSet]]
) -> None:
    """Refuse a simulator that leaves a real column in, which another one replaces and its model may read."""
    kept, replaced = {}, {}
    for name, model in models.items():
        designs = [model.templates[one.group].data for one in datasets[name]]
        if not tables.is_table(designs[0]):
            return
        unchanged = [
            set(kept_columns(*pair))
            for pair in zip(designs, (one.data for one in datasets[name]), strict=True)
        ]
        kept[name] = set.intersection(*unchanged)
        replaced[name] = set(tables.column_names(datasets[name][0].data)) - kept[name]
    for name, other in itertools.permutations(models, 2):
        if stale := sorted(kept[name] & replaced[other], key=str):
            raise ValueError(
                f"The simulator of {other!r} replaces {listing(stale)}, but that of {name!r} leaves the real "
                "values beside its new responses. Let every simulator return the same columns."
            )


def _require_same_responses(problems: Mapping[Hashable, Problem]) -> None:
    """Refuse models that are known to score different things in one data set."""
    scored = {
        name: problem.log_likelihood.scored(problem.data)
        for name, problem in problems.items()
        if hasattr(problem.log_likelihood, "scored")
    }
    if any(one != other for one, other in itertools.pairwise(scored.values())):
        raise ValueError(f"The models score different responses, bins or tolerances: {scored}.")
