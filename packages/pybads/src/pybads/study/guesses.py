"""The starting points that users give to ``fit``: values, or the fits of a nested model."""

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpcore.study import Problem, tables
from gpcore.study.groups import Label, group_rows, listing, of_group
from gpcore.study.params import LevelParam, Space, flat_values, flattened, study_names
from gpcore.study.results import Result, Results
from gpcore.study.runner import Job
from gpcore.types import Array

type OneStart = "Result | Mapping[str, object] | Mapping[Label, object] | tables.Table"
type GivenStarts = "OneStart | Sequence[OneStart] | None"

_NEUTRAL_VALUES = (0.0, 1.0)  # What an added parameter most often is in the model that lacks it.
_MAX_COMBINATIONS = 32  # Of neutral values, when a guess lacks several parameters.


@dataclass(frozen=True, eq=False)
class Guess:
    """Values for some or all of a group's parameters, by their names in tables."""

    values: Mapping[str, float]
    source: Result | None = None
    """The fit that they come from, if any."""


def guesses_for(
    start: GivenStarts, problems: Sequence[Problem], by: tuple[Label, ...]
) -> dict[Label, list[Guess]]:
    """Return each group's guesses, from the argument ``start`` of ``fit``."""
    sources = [] if start is None else [start]
    if isinstance(start, list | tuple):
        sources = list(start)
    guesses: dict[Label, list[Guess]] = {problem.label: [] for problem in problems}
    for source in sources:
        by_label = _by_label(source, problems, by)
        if absent := [problem.label for problem in problems if problem.label not in by_label]:
            raise ValueError(f"start has no values for {listing(absent)}. It has {listing(list(by_label))}.")
        for problem in problems:
            guesses[problem.label] += _guess(by_label[problem.label], problem)
    return guesses


def _by_label(source: object, problems: Sequence[Problem], by: tuple[Label, ...]) -> Mapping[Label, object]:
    """Return one fit or one dict of values for each group. A single one serves them all."""
    if isinstance(source, Results):
        return source if by else {None: source}
    if tables.is_frame(source):
        return _rows_by_label(source, problems, by)
    if isinstance(source, Mapping) and by and any(problem.label in source for problem in problems):
        return source
    return dict.fromkeys((problem.label for problem in problems), source)


def _rows_by_label(
    table: tables.Table, problems: Sequence[Problem], by: tuple[Label, ...]
) -> dict[Label, object]:
    """Read a table such as ``fits.to_frame()``. Columns that name no parameter are left out."""
    frame = tables.to_pandas(table)
    frame = frame if set(by) <= set(frame.columns) else frame.reset_index()
    rows = group_rows(frame, by) if by else {None: np.arange(len(frame))}
    if any(len(own) != 1 for own in rows.values()):
        raise ValueError(
            "A table given as start must have one row for each group. For several starts, pass a list."
        )
    known = _known_names(problems[0].space)
    if not (columns := [name for name in frame.columns if name in known]):
        raise ValueError(
            f"No column of the table given as start names a parameter: {listing(sorted(known))}."
        )
    return {label: frame[columns].iloc[own[0]].dropna().to_dict() for label, own in rows.items()}


def _guess(given: object, problem: Problem) -> list[Guess]:
    """Return a checked guess, or none for a fit that failed."""
    space, known = problem.space, _known_names(problem.space)
    if isinstance(given, Result):
        return [] if given.error else [Guess(flat_values(given.parameters, given.landmark.X[0]), given)]
    if isinstance(given, Results) or not hasattr(given, "keys"):
        raise TypeError(
            "start must be a dict of values by name, the result of fit with the same by, a table with a row "
            f"for each group, or a list of those. Got a {type(given).__name__}."
        )
    values = flattened(dict(given))  # type: ignore[call-overload]
    for name, value in values.items():
        if name not in known:
            raise ValueError(f"start names {name!r}, but the parameters are {listing(sorted(known))}.")
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise ValueError(
                f"start must give {name!r} a finite number{of_group(problem.label)}, got {value!r}."
            )
    x = space.wrap(given_vector(values, space))
    if (is_outside := (x < space.box.lb) | (x > space.box.ub)).any():
        i = int(is_outside.argmax())
        raise ValueError(
            f"start gives {space.names[i]!r} the value {x[i]}{of_group(problem.label)}, which is outside "
            f"its bounds, [{space.box.lb[i]}, {space.box.ub[i]}]."
        )
    return [Guess(values)]


def given_vector(values: Mapping[str, float], space: Space) -> Array:
    """Return the free parameters, NaN where there is no value. A plain ``drift`` serves all its levels."""
    x = np.full(len(space.names), np.nan)
    for i, (name, param) in enumerate(zip(space.names, space.free, strict=True)):
        value = values.get(name, values.get(param.name) if isinstance(param, LevelParam) else None)
        x[i] = value if isinstance(value, numbers.Real) else np.nan
    return x


def _known_names(space: Space) -> set[str]:
    wholes = {param.name for param in space.params.values() if isinstance(param, LevelParam)}
    return wholes | set(study_names(space.params))


def completed(guess: Mapping[str, float], job: Job) -> Array:
    """Return the point for a guess. The parameters that it lacks take the best of a few likely values.

    A nested model is mostly the larger one with an added parameter at 0, at 1, on a bound, or equal to
    a parameter of its own. Evaluating those finds the point at which the two models are the same.
    """
    space = job.problem.space
    x, middle = given_vector(guess, space), space.from_unit(np.full(len(space.names), 0.5))
    lacking = np.flatnonzero(np.isnan(x))
    x = space.wrap(np.where(np.isnan(x), middle, x)).clip(space.box.lb, space.box.ub)
    likely = [*_NEUTRAL_VALUES, *(value for value in guess.values() if isinstance(value, numbers.Real))]
    if len(lacking) > 1:
        neutral = itertools.islice(itertools.product(_NEUTRAL_VALUES, repeat=len(lacking)), _MAX_COMBINATIONS)
        x = _best_move(x, lacking, np.vstack([*neutral, np.outer(likely, np.ones(len(lacking)))]), job)
    for i in lacking:
        x = _best_move(x, np.array([i]), np.array([*likely, space.box.lb[i], space.box.ub[i]])[:, None], job)
    return x


def _best_move(x: Array, indices: Array, values: Array, job: Job) -> Array:
    """Return the best of ``x`` and the points that have a row of ``values`` at these indices."""
    space, values = job.problem.space, values[np.isfinite(values).all(axis=1)]
    points = np.tile(x, (1 + len(values), 1))
    points[1:, indices] = values
    points = np.unique(space.wrap(points).clip(space.box.lb, space.box.ub), axis=0)
    with np.errstate(all="ignore"):  # Many a model is singular on its bound.
        scores = job.objective(searching=True).evaluate_all(points).y + space.log_prior(points)
    usable = np.isfinite(scores)
    return points[usable][scores[usable].argmax()] if usable.any() else x
