"""Cross-validation: fit each group without some of its rows, and score those rows at the estimate."""

import math
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, overload

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from gpcore.blackbox import Evaluations
from gpcore.blackbox.storage import PathLike
from gpcore.checks import whole_number
from gpcore.records import record
from gpcore.study import Param, Problem, Study, plots, tables
from gpcore.study.arguments import make_problems, settings_of
from gpcore.study.groups import Label, by_columns, group_rows, listing, of_group, split
from gpcore.study.held_out import HeldOut, HeldOutByGroup
from gpcore.study.levels import level_name
from gpcore.study.problem import LogLikelihood, Objective, ReturnValueError, same_values
from gpcore.study.results import deliver, origin
from gpcore.study.runner import Job, open_study
from gpcore.study.tables import Table
from gpcore.types import Array, Seed
from pybads.study.fitting import Plan
from pybads.study.results import Fit

Scoring = Literal["weights", "terms", "subsets"]
"""How some rows are scored alone: by the likelihood's own weights, by their terms, or as a smaller table."""
Folds = dict[Label, Array]
"""By each fold's label, a mask of the rows that it holds out."""

N_TEST_POINTS = 3
"""Points at which a sum is tested for whether it splits by rows. Some parameters switch history off."""


@record("pybads.study.CrossValidation")
@dataclass(eq=False, repr=False, kw_only=True)
class CrossValidation(HeldOut):
    """One group's held-out log-likelihood, as ``cross_validate`` returns it."""

    _kind: ClassVar[str] = "cross-validation"
    criterion: ClassVar[str] = "log_likelihood"

    fits: dict[Label, Fit]
    """By each fold's label, the fit to all rows outside it."""
    fold_of_row: Array
    """For each row of the data, the position in ``fits`` of the fold that holds it out."""

    @property
    def log_likelihood(self) -> float:
        """The sum over all rows of their log-likelihood under the fit that did not score them."""
        return self.total

    @property
    def log_likelihood_sd(self) -> float:
        """Its Monte Carlo error at those fits; 0 if the log-likelihood is exact."""
        return self.total_sd

    def by_fold(self) -> pd.DataFrame:
        """Return each fold's size, its held-out log-likelihood, and that of its fit on the other rows."""
        self.require_success()
        fold_of_term = self.fold_of_row[np.unique(self.term_of_row, return_index=True)[1]]
        columns = {
            "n_rows": np.bincount(self.fold_of_row),
            "held_out": np.bincount(fold_of_term, self.terms),
            "fitted": [fit.log_likelihood for fit in self.fits.values()],
        }
        return pd.DataFrame(columns, pd.Index(list(self.fits), name="fold", tupleize_cols=False))

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw each fold's log-likelihood per row, for the rows that were held out and for those fitted.

        Parameters
        ----------
        ax : Axes, optional
            The default is a new figure's.

        Returns
        -------
        Figure
        """
        table, (figure, (ax,)) = self.by_fold(), plots.panels(ax, 1)
        n_fitted = len(self.fold_of_row) - table["n_rows"]
        ax.plot(np.asarray(table["held_out"] / table["n_rows"]), "o", label="Held out")
        ax.plot(np.asarray(table["fitted"] / n_fitted), "o", fillstyle="none", label="Fitted")
        shown = slice(None, None, math.ceil(len(table) / 10))
        ax.set_xticks(range(len(table))[shown], list(map(plots.plain_text, table.index[shown])))
        ax.set(xlabel="Fold", ylabel="Log-likelihood per row")
        ax.legend(ncols=2, **plots.LEGEND_ABOVE)
        return figure


@record("pybads.study.CrossValidations")
@dataclass(eq=False, repr=False)
class CrossValidations(HeldOutByGroup[CrossValidation]):
    """A mapping from each group's label to its :class:`CrossValidation`."""

    _kind: ClassVar[str] = CrossValidation._kind

    @property
    def log_likelihood(self) -> float:
        """The held-out log-likelihood of all groups together."""
        return self.total


@overload
def cross_validate(
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: Table,
    *,
    by: None = None,
    **options: Any,
) -> CrossValidation: ...
@overload
def cross_validate(
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: Table,
    *,
    by: str | Sequence[str],
    **options: Any,
) -> CrossValidations: ...
def cross_validate(  # type: ignore[misc]
    log_likelihood: LogLikelihood,
    params: Mapping[str, Param],
    data: Table,
    *,
    by: str | Sequence[str] | None = None,
    folds: int | str | Sequence[str] = 5,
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
) -> CrossValidation | CrossValidations:
    """Score each row under a fit to the rows outside its fold. Arguments not listed are those of ``fit``.

    A model with history must return a term for each row. It then sees every trial in every fit, and only the
    terms that count change. This costs one ``fit`` for each fold.

    Parameters
    ----------
    log_likelihood : callable
        It returns a term for each row, or is a ``pyibs.Likelihood``. An exact sum serves too, if it is found
        to be the sum of its values on the folds alone.
    folds : int, str or list of str
        A number of equal folds, or the columns whose values are the folds, such as the block. Equal folds
        are drawn at random, but alike for every model and every seed.

    Returns
    -------
    CrossValidation or CrossValidations
        With ``by``, a mapping from each group's label to its result. ``compare`` takes either.

    Examples
    --------
    >>> scores = cross_validate(log_likelihood, params, trials, by="subject", folds="block")  # doctest: +SKIP
    >>> scores["s01"].log_likelihood  # doctest: +SKIP
    """
    plan, columns = Plan.of(params, method, n_starts, n_repeats, None, options), by_columns(by)
    problems = make_problems(log_likelihood, plan.space, data, columns)
    groups = split(data, columns, hide=False)
    masks = {label: _folds_of(rows, folds, label) for label, rows in groups.items()}
    for label, rows in groups.items():
        _require_levels_to_train_on(params, rows, masks[label], label)
    settings = settings_of(plan.space, plan.options) | {"folds": np.asarray(folds).tolist()}
    with open_study(
        "cross_validate", seed, n_jobs, executor, progress, checkpoint, settings, verify
    ) as study:
        problems = study.prepare(problems, noisy, allow_missing)
        usable = [problem for problem in problems if not problem.error]
        scorings = study.run([Job(p, "scoring", partial(_scoring, masks[p.label])) for p in usable])
        splits = [
            _Split(problem, scoring, fold, held_out)
            for problem, scoring in zip(usable, scorings, strict=True)
            for fold, held_out in masks[problem.label].items()
        ]
        # The whole data have passed the checks for noise and for missing values.
        training = study.prepare([one.training() for one in splits], noisy, allow_missing=True)
        fits = plan.run(study, training, (*columns, "fold"))
        scores = study.run(
            [one.scoring_job(fit, plan.n_repeats) for one, fit in zip(splits, fits, strict=True)]
        )
    outcomes: dict[Problem, list[_Outcome]] = {problem: [] for problem in problems}
    for one, problem, fit, score in zip(splits, training, fits, scores, strict=True):
        fit._problem = problem
        outcomes[one.problem].append((one, fit, score))
    results = [_assembled(study, p, columns, masks[p.label], outcomes[p]) for p in problems]
    deliver(results, problems)
    return CrossValidations({result.label: result for result in results}) if columns else results[0]


def _folds_of(rows: Table, folds: int | str | Sequence[str], label: Label) -> Folds:
    if not (tables.is_table(rows) or tables.is_column(rows)):
        raise TypeError(f"data must have rows to hold out, as a table has, got a {type(rows).__name__}.")
    n_rows = tables.n_rows(rows)
    if isinstance(folds, str | list | tuple):
        if absent := [name for name in by_columns(folds) if not _has_column(rows, name)]:
            raise ValueError(
                f"folds must be a number or name columns of data, which lacks {listing(absent)}."
            )
        positions = group_rows(rows, by_columns(folds))
        if len(positions) < 2:
            raise ValueError(f"{folds!r} has only one value{of_group(label)}, which leaves no rows to fit.")
        return {fold: np.isin(np.arange(n_rows), own) for fold, own in positions.items()}
    if tables.is_column(folds):
        raise TypeError("folds must be a number or a column's name. Add these labels to data as a column.")
    n_folds = whole_number("folds", folds, least=2)
    if n_folds > n_rows:
        raise ValueError(f"folds is {n_folds}, but there are only {n_rows} rows{of_group(label)}.")
    # Models are told apart far better on the same folds, so the study's seed plays no part.
    fold_of_row = np.random.default_rng(n_rows).permutation(n_rows) % n_folds
    return {fold: fold_of_row == fold for fold in range(n_folds)}


def _has_column(rows: Table, name: Hashable) -> bool:
    in_index = tables.is_pandas(rows) and name in rows.index.names
    return in_index or (tables.is_table(rows) and name in tables.column_names(rows))


def _require_levels_to_train_on(params: Mapping[str, Param], rows: Table, folds: Folds, label: Label) -> None:
    """Refuse a fold that holds all rows of a level, since nothing would then fix that level's value."""
    for name, param in params.items():
        levels = group_rows(rows, by_columns(param.by)) if param.by and param.fixed is None else {}
        for level, positions in levels.items():
            is_fixed = getattr(params.get(level_name(name, level)), "fixed", None) is not None
            if not is_fixed and any(held_out[positions].all() for held_out in folds.values()):
                raise ValueError(
                    f"One fold holds every row of the level {level!r}{of_group(label)}, so its fit would "
                    f"know nothing of {name!r} there. Choose folds that cut across the levels."
                )


def _scoring(folds: Folds, job: Job) -> Scoring:
    """Find out how this log-likelihood can score some rows alone. Raise if it cannot."""
    problem = job.problem
    assert problem.x0 is not None
    if hasattr(problem.log_likelihood, "weighted"):
        return "weights"
    try:
        job.objective().terms(problem.x0)
    except ReturnValueError:
        if problem.noise == "exact" and _adds_up(folds, problem.x0, job):
            return "subsets"
        cause = "is not the sum over the folds alone" if problem.noise == "exact" else "is noisy"
        raise ValueError(
            f"The log-likelihood returns one number, which {cause}, so a row's score may depend on other "
            "rows, as in a learning model. Return a term for each row instead of their sum."
        ) from None
    return "terms"


def _adds_up(folds: Folds, x0: Array, job: Job) -> bool:
    problem, space = job.problem, job.problem.space
    cube = np.random.default_rng(job.stream(1)).random((N_TEST_POINTS, len(space.names)))
    X = np.vstack([x0, space.from_unit(cube)])
    whole = job.objective().evaluate_all(X).y
    subsets = [replace(problem, data=tables.take_rows(problem.data, rows)) for rows in folds.values()]
    parts = [Objective.seeded(subset, job.stream(0)).evaluate_all(X).y for subset in subsets]
    return same_values(np.sum(parts, axis=0), whole)


@dataclass(frozen=True, eq=False)
class _Score:
    """The held-out log-likelihood of one fold: a term for each of its rows, or a single one."""

    terms: Array
    sd: float = 0.0
    error: str | None = None


@dataclass(frozen=True, eq=False)
class _Split:
    """One fold of one group."""

    problem: Problem
    scoring: Scoring
    fold: Label
    held_out: Array

    def training(self) -> Problem:
        return self._scoring_only(~self.held_out)

    def scoring_job(self, fit: Fit, n_repeats: int) -> Job:
        work = partial(_score, self.held_out if self.scoring == "terms" else None, fit, n_repeats)
        return Job(self._scoring_only(self.held_out), "score", work)

    def _scoring_only(self, rows: Array) -> Problem:
        group = self.problem.label
        parts = group if isinstance(group, tuple) else (group,)
        label = self.fold if group is None else (*parts, self.fold)
        problem = replace(self.problem, label=label)
        if hasattr(problem.log_likelihood, "weighted"):
            return replace(problem, log_likelihood=problem.log_likelihood.weighted(rows))
        if self.scoring == "terms":
            return replace(problem, scored_rows=rows)
        return replace(problem, data=tables.take_rows(problem.data, rows))


_Outcome = tuple[_Split, Fit, _Score]


def _score(rows: Array | None, fit: Fit, n_repeats: int, job: Job) -> _Score:
    """Evaluate the held-out rows at the estimate: their terms if ``rows`` is a mask, or else their sum."""
    if fit.error:
        return _Score(np.full(1, np.nan), error=fit.error)
    objective = job.objective()
    total = objective.estimate(fit.x, n_repeats)
    if np.isnan(total.y[0]):
        return _Score(total.y, error=f"Its held-out rows gave {objective.faults.describe()}")
    if rows is None or job.problem.noise != "exact":
        return _Score(total.y, float(total.sd[0]))
    return _Score(objective.terms(fit.x)[rows])


def _assembled(
    study: Study, problem: Problem, by: tuple[Hashable, ...], folds: Folds, outcomes: list[_Outcome]
) -> CrossValidation:
    fold_of_row, scores = np.argmax(list(folds.values()), axis=0), [score for _, _, score in outcomes]
    errors = [f"Fold {one.fold!r} failed. {score.error}" for one, _, score in outcomes if score.error]
    terms, term_of_row = np.concatenate([[], *(score.terms for score in scores)]), fold_of_row
    if len(terms) == len(fold_of_row):  # There is a term for each row, but they come fold by fold.
        in_folds = np.argsort(fold_of_row, kind="stable")
        terms, term_of_row = terms[np.argsort(in_folds)], np.arange(len(terms))
    warnings = list(dict.fromkeys(line for _, fit, _ in outcomes for line in fit.warnings))
    if np.isneginf(terms).any():
        warnings.append("Some held-out rows are impossible under the fit to the others. Allow for lapses.")
    return CrossValidation(
        **origin(study, problem, by, Evaluations.unknown(len(problem.space.names))),
        terms=terms,
        term_of_row=term_of_row,
        total_sd=math.hypot(*(score.sd for score in scores)),
        fits={one.fold: fit for one, fit, _ in outcomes},
        fold_of_row=fold_of_row,
        error=problem.error or next(iter(errors), None),
        warnings=tuple(line for line in warnings if line not in problem.warnings),
    )
