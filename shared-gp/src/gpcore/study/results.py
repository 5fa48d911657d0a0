"""What the results of fits and of inferences have in common, for one group and for many."""

import difflib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
lazy import pandas as pd

from gpcore.blackbox import Evaluations, storage
from gpcore.study.arguments import make_problems
from gpcore.study.diagnostics import diagnostics, warn
from gpcore.study.fingerprints import Fingerprint
from gpcore.study.groups import Label, listing, of_group, plain_label
from gpcore.study.params import Param, Space, free_names, named, study_names
from gpcore.study.problem import LogLikelihood, Noise, Problem, same_values
from gpcore.study.runner import Study
from gpcore.types import Array
lazy from gpcore.study.report import Report


def report(
    table: pd.DataFrame | Mapping[str, object] | Array,
    title: str,
    notes: Iterable[str],
    index: Sequence[Label] | pd.Index | None = None,
    *,
    errors: Mapping[Label, Label | Array] | None = None,
    probabilities: Sequence[Label] = (),
) -> Report:
    """Return a summary. ``table`` and ``index`` are as for a DataFrame, and the rest as in ``Report``."""
    shown = Report(table, index)
    shown.title, shown.notes, shown.errors, shown.probabilities = (
        title,
        list(notes),
        errors or {},
        probabilities,
    )
    return shown


class Shown(ABC):
    """Is printed, and shown in a notebook, as its summary."""

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """Return a table that is shown with a title and notes, which are its ``title`` and ``notes``."""

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary()._repr_html_())


class Stored(Shown, storage.Saveable):
    """Can be saved. A file holds results alone: neither the model's code nor the data."""

    _kind: ClassVar[str]

    def save(self, file: storage.PathLike, overwrite: bool = False) -> None:
        """Write the results as plain data.

        Parameters
        ----------
        file : str or path
        overwrite : bool
            Whether an existing file may be replaced.
        """
        storage.save(file, self._kind, {"result": self}, overwrite=overwrite)

    @classmethod
    def load(cls, file: storage.PathLike) -> Self:
        """Read what ``save`` wrote. No code in the file is run.

        Parameters
        ----------
        file : str or path

        Returns
        -------
        object
            One group's result or many, whichever was saved.
        """
        return storage.load(file, cls._kind)["result"]


@dataclass(eq=False, repr=False, kw_only=True)
class Result(Stored):
    """One group's result."""

    label: Label
    """The group's label, or ``None`` if the data were not split."""
    by: tuple[Label, ...]
    """The columns that the data were split by."""
    parameters: dict[str, Param]
    """The model's parameters, without their priors. One with ``by`` is there once for each level."""
    use_priors: bool
    """Whether the priors were part of the target."""
    fingerprint: Fingerprint
    """Digests of the data, which keep results on different data from being compared."""
    noise: Noise
    """``"exact"``; or, for a noisy log-likelihood, whether its SD is ``"supplied"`` or ``"inferred"``."""
    edits_data: bool
    """Whether the log-likelihood was found to change its data, and so got copies."""
    landmark: Evaluations
    """The best point found and its log-likelihood, by which the model is known again."""
    log_prior: float
    """The log prior at that point; 0 if the priors were not used."""
    entropy: int
    """The study's seed, which is also the default for later work on this result."""
    error: str | None = None
    """Why there is no result, if there is none."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt the result."""
    scored: dict[str, Any] | None = None
    """What the log-likelihood says that it scores: response columns, bins and tolerances. It may not say."""
    _problem: Problem | None = field(default=None, init=False)

    @property
    def names(self) -> list[str]:
        """The names of the free parameters."""
        return free_names(self.parameters)

    def _by_name(self, values: Iterable[float]) -> dict[str, float]:
        """Return a value for each of ``names`` by name, with NaN for the levels that this group lacks."""
        own, fixed = dict(zip(self.names, values, strict=True)), self.parameters.keys() - self.names
        return {name: own.get(name, math.nan) for name in study_names(self.parameters) if name not in fixed}

    @abstractmethod
    def _row(self) -> Sequence[tuple[Label, object]]:
        """Return the columns of ``to_frame`` after the labels, with their values."""

    def to_frame(self) -> pd.DataFrame:
        """Return the result as a table of one row."""
        return _table([self])

    def attach(self, log_likelihood: LogLikelihood, params: Mapping[str, Param], data: object = None) -> Self:
        """Give a loaded result its model and data again, for the methods that call the model.

        Parameters
        ----------
        log_likelihood, params, data
            The same as in the call that made it.

        Returns
        -------
        Result
            This object.
        """
        _attach([self], log_likelihood, params, data)  # type: ignore[list-item]
        return self

    def require_success(self) -> None:
        """Raise if there is no result."""
        if self.error:
            raise RuntimeError(f"There is no result{of_group(self.label)}. {self.error}")

    def confirmed_problem(self, study: Study) -> Problem:
        """Return the problem behind the result, once sure that the model has not changed since."""
        return confirmed_problems([self], study)[0]

    def _fixed_note(self) -> list[str]:
        fixed = [f"{name} = {p.fixed}" for name, p in self.parameters.items() if p.fixed is not None]
        return [f"Fixed: {', '.join(fixed)}."] if fixed else []

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_problem": None}  # As in a file: the model may well be a lambda.


def confirmed_problems(results: Sequence[Result], study: Study) -> list[Problem]:
    """Return the problems behind some results, once sure that the model has not changed since."""
    known = []
    for result in results:
        result.require_success()
        if result._problem is None:
            raise RuntimeError(
                "A saved result holds neither the model nor the data. "
                "First call attach(log_likelihood, params, data) on it."
            )
        if not same_values(result._problem.space.log_prior(result.landmark.X[0]), result.log_prior):
            raise _changed(result.label)
        known.append((result._problem, result.landmark))
    if changed := study.first_changed(known):
        raise _changed(changed.label)
    return [replace(p, control=(named(p.space.params, best.X[0]), p.data)) for p, best in known]


def _changed(label: Label) -> ValueError:
    return ValueError(
        f"The log-likelihood or a prior has changed since the result{of_group(label)} was computed. "
        "Restore it, or compute the result again."
    )


def origin(study: Study, problem: Problem, by: tuple[Label, ...], landmark: Evaluations) -> dict[str, Any]:
    """Return the fields of a :class:`Result` that say what it is a result of."""
    scored = getattr(problem.log_likelihood, "scored", None)
    return {
        "scored": scored(problem.data) if callable(scored) and not problem.error else None,
        "label": problem.label,
        "by": by,
        "parameters": problem.space.without_priors(),
        "use_priors": problem.space.use_priors,
        "fingerprint": problem.fingerprint,
        "noise": problem.noise,
        "edits_data": problem.edits_data,
        "landmark": landmark,
        "log_prior": float(problem.space.log_prior(landmark.X[~np.isnan(landmark.y)]).sum()),
        "entropy": study.entropy,
    }


@dataclass(eq=False, repr=False)
class Results[ResultT: Result](Stored, Mapping[Label, ResultT]):
    """Each group's result, by label."""

    groups: dict[Label, ResultT]

    def __getitem__(self, label: Label) -> ResultT:
        if plain_label(label) not in self.groups:
            texts = {str(known): known for known in self.groups}
            nearest = [texts[text] for text in difflib.get_close_matches(str(label), texts, cutoff=0)]
            raise KeyError(f"There is no group {label!r}. The nearest labels are {listing(nearest)}.")
        return self.groups[plain_label(label)]

    def __contains__(self, label: Label) -> bool:
        return plain_label(label) in self.groups

    def __iter__(self) -> Iterator[Label]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def names(self) -> list[str]:
        """The names of the parameters that are free in any group. A group may lack some levels."""
        free = {name for result in self.values() for name in result.names}
        ordered = dict.fromkeys(name for result in self.values() for name in study_names(result.parameters))
        return [name for name in ordered if name in free]

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each group."""
        return _table(list(self.values()))

    def attach(self, log_likelihood: LogLikelihood, params: Mapping[str, Param], data: object) -> Self:
        """Give loaded results their model and data again, for the methods that call the model.

        Parameters
        ----------
        log_likelihood, params, data
            The same as in the call that made them.

        Returns
        -------
        Results
            This object.
        """
        _attach(list(self.values()), log_likelihood, params, data)  # type: ignore[attr-defined]
        return self


def as_groups(results: Any) -> Mapping[Any, Any]:
    """Return one result, or many, by label."""
    return {results.label: results} if isinstance(results, Result) else results


def succeeded(results: Any) -> dict[Label, Any]:
    """Return, by label, those of one result or many that did not fail. Raise if all did."""
    groups = as_groups(results)
    if all(result.error for result in groups.values()):
        next(iter(groups.values())).require_success()
    return {label: result for label, result in groups.items() if not result.error}


def deliver(results: Sequence[Result], problems: Sequence[Problem]) -> None:
    """Attach the problems, and give one warning for all that is doubtful. Raise if nothing succeeded."""
    if all(result.error for result in results):
        results[0].require_success()
    for result, problem in zip(results, problems, strict=True):
        result._problem, result.warnings = problem, problem.warnings + result.warnings
    warn(diagnostics(results))


def unique_columns(pairs: Sequence[tuple[Label, object]]) -> dict[Label, object]:
    """Return the pairs as a dict. A name that is taken already gets a trailing underscore."""
    columns: dict[Label, object] = {}
    for name, value in pairs:
        while name in columns:
            name = f"{name}_"
        columns[name] = value
    return columns


def label_columns(by: tuple[Label, ...], label: Label) -> list[tuple[Label, object]]:
    """Return the columns that identify a group, with their values."""
    return list(zip(by, label if len(by) > 1 and isinstance(label, tuple) else [label], strict=False))


def _table(results: Sequence[Result]) -> pd.DataFrame:
    return pd.DataFrame([unique_columns([*label_columns(r.by, r.label), *r._row()]) for r in results])


def _attach(
    results: list[Result], log_likelihood: LogLikelihood, params: Mapping[str, Param], data: object
) -> None:
    first = results[0]
    space = Space(params, first.use_priors)
    problems = {p.label: p for p in make_problems(log_likelihood, space, data, first.by)}
    for result in results:
        problem = problems.get(result.label)
        if problem is None or not problem.fingerprint.matches(result.fingerprint):
            raise ValueError(f"data is not what the result{of_group(result.label)} was computed from.")
        if problem.space.without_priors() != result.parameters:
            raise ValueError(f"params must be those of the results, {result.parameters}, got {params}.")
        # Levels may come in another order, as when a column has lost its categories in a CSV file.
        ordered = Space({name: problem.space.params[name] for name in result.parameters}, first.use_priors)
        result._problem = replace(problem, space=ordered, noise=result.noise, edits_data=result.edits_data)
