"""The number of observations that BIC counts: the rows, less those that the model skips as missing."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gpcore.study import missing, tables
from gpcore.study.groups import count_observations
from gpcore.study.problem import Objective, Problem, ReturnValueError, same_values
from gpcore.study.runner import Job, Study
from gpcore.study.tables import Table
from gpcore.types import Array

NumberOfObservations = int | str | Callable[[Table], int] | None

N_TEST_POINTS = 2
"""A row counts as skipped if it plays no part at this many points. At one, that could be chance."""


def count_scored(study: Study, problems: Sequence[Problem], n_obs: NumberOfObservations) -> list[int | None]:
    """Return the ``n`` of BIC for each prepared problem. Only incomplete data take any evaluations."""
    counts = {p: count_observations(p.data, n_obs, grouped=p.label is not None) for p in problems}
    counts |= {p: int(p.scored_rows.sum()) for p in problems if p.scored_rows is not None}
    if n_obs is not None and not isinstance(n_obs, str):
        return list(counts.values())
    unsure = []
    for problem in (p for p in problems if counts[p] and not p.error):
        if hasattr(problem.log_likelihood, "n_scored"):
            counts[problem] = counts[problem] if n_obs else problem.log_likelihood.n_scored(problem.data)
        elif _gaps(problem.data):
            unsure.append(problem)
    for problem, skipped in zip(unsure, study.run([Job(p, "rows", _skipped) for p in unsure]), strict=True):
        if skipped.any():
            trials = tables.column(problem.data, n_obs) if n_obs else np.ones(len(skipped))
            counted = ~skipped if problem.scored_rows is None else ~skipped & problem.scored_rows
            counts[problem] = int(trials[counted].sum())
    return list(counts.values())


def _gaps(data: Table) -> list[Array]:
    """Return a mask of the rows that lack a value, for each column that has such rows."""
    columns = [data[name] for name in tables.column_names(data)] if tables.is_table(data) else [data]
    arrays = [tables.as_array(column) for column in columns if tables.is_column(column)]
    masks = {
        tuple(rows): np.isin(np.arange(len(array)), np.array(rows))
        for array in arrays
        if (rows := missing.missing_rows(array))
    }
    return list(masks.values())


def _skipped(job: Job) -> Array:
    """Return a mask of the incomplete rows that add nothing to the log-likelihood."""
    problem, gaps = job.problem, _gaps(job.problem.data)
    cube = np.random.default_rng(job.stream(1)).random((N_TEST_POINTS, len(problem.space.names)))
    X = problem.space.from_unit(cube)

    def values_on(data: Table) -> Array:
        return Objective.seeded(replace(problem, data=data), job.stream(0)).evaluate_all(X).y

    X[~np.isfinite(values_on(problem.data))] = problem.x0
    try:
        terms = np.array([job.objective().terms(x) for x in X])
        return np.any(gaps, axis=0) & np.all(terms == 0, axis=0)
    except ReturnValueError:  # It returns only a sum, which stays the same without the rows that it skips.
        usual = values_on(problem.data)
        unused = [gap for gap in gaps if same_values(values_on(tables.take_rows(problem.data, ~gap)), usual)]
        return np.any([np.zeros_like(gaps[0]), *unused], axis=0)
