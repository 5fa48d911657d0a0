"""Data sets simulated from known parameters, for the recovery of parameters and of models."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpcore.blackbox.bounds import latin_hypercube
from gpcore.checks import whole_number
from gpcore.study import Problem, Study, tables
from gpcore.study.arguments import make_problems, spaces_of
from gpcore.study.fingerprints import Fingerprint
from gpcore.study.groups import Label, by_columns, listing, plain_label
from gpcore.study.levels import levels_in
from gpcore.study.params import LevelParam, Space, flat_values, flattened, named
from gpcore.study.problem import LogLikelihood
from gpcore.study.results import Result, Results, succeeded
from gpcore.study.runner import Job
from gpcore.study.simulation import Simulator
from gpcore.study.tables import Table
from pybads.study.guesses import given_vector

type Truths = Any
"""Fits, posteriors, a population, a table, a dict, a list of dicts, or ``None``."""

N_DATASETS = 20


@dataclass(frozen=True, eq=False)
class DataSet:
    """One simulated data set."""

    truth: dict[str, float]
    """The free parameters that it was simulated from, by their names in tables."""
    group: Label
    """The group whose trials were its design."""
    data: Table


@dataclass(frozen=True, eq=False)
class SimulatedModel:
    """A model on the designs of a recovery study: it simulates data sets, and poses the problem of each."""

    simulator: Simulator
    templates: dict[Label, Problem]
    """For each group, the problem on its real trials, which are the design."""
    space: Space
    """The parameters of all groups together."""
    conditions: dict[str, tuple[str | int, ...]]
    """The columns of each parameter that has levels."""
    by: tuple[Hashable, ...]
    truths: Truths
    """A list of dicts, a population, or ``None`` for values that spread over the plausible ranges."""
    groups: list[Label]
    """For each data set, the group whose design it has."""

    @classmethod
    def of(
        cls,
        log_likelihood: LogLikelihood,
        space: Space,
        simulator: Simulator,
        data: Table,
        by: tuple[Hashable, ...],
        truths: Truths,
        n_datasets: int | None,
    ) -> SimulatedModel:
        """Return the model that the user's arguments describe."""
        templates = {problem.label: problem for problem in make_problems(log_likelihood, space, data, by)}
        simulator.require_responses_in(data)
        labels, n_default = list(templates), N_DATASETS
        if truths is not None and not hasattr(truths, "sample_subjects"):
            owners, truths = _owners(truths, by), _as_rows(truths)
            labels = owners if owners and set(owners) <= set(templates) else labels
            n_default = len(truths)
        n = whole_number("n_datasets", n_default if n_datasets is None else n_datasets)
        groups = [labels[i % len(labels)] for i in range(n)]
        conditions = {name: by_columns(param.by) for name, param in space.params.items() if param.by}
        return cls(simulator, templates, spaces_of(space, data, ())[None], conditions, by, truths, groups)

    @property
    def n_spread(self) -> int | None:
        """The number of data sets, if their true values depend on it."""
        return None if isinstance(self.truths, list) else len(self.groups)

    def simulate(self, study: Study, name: Label = None) -> list[DataSet]:
        """Return the data sets. They depend on the study's seed and on the model's ``name``."""
        datasets, rows = [], self._true_values(study.seed_for(name, "truths"))
        for i, (row, group) in enumerate(zip(rows, self.groups, strict=True)):
            template = self.templates[group]
            truth = _checked(row, template.space, i)
            seed = study.seed_for(i if name is None else (name, i), "data")
            (data,) = self.simulator.datasets([named(template.space.params, truth)], template.data, seed)
            datasets.append(DataSet(truth, group, data))
        return datasets

    def problem(self, dataset: DataSet, label: Label) -> Problem:
        """Return the problem of fitting this model to a data set, which another model may have simulated."""
        template, data = self.templates[dataset.group], dataset.data
        if self.by and getattr(template.log_likelihood, "hides_group_column", False):
            data = tables.without_columns(data, self.by)
        space = self._without_absent_levels(template.space, data)
        return replace(template, space=space, data=data, label=label, fingerprint=Fingerprint.of(data))

    def _without_absent_levels(self, space: Space, data: Table) -> Space:
        """A condition may follow from the responses, as the last choice does, and a data set may lack one."""
        names = set(tables.column_names(data)) if tables.is_table(data) else set()
        levels = {name: levels_in(data, own) for name, own in self.conditions.items() if names >= set(own)}
        present = {
            name: param
            for name, param in space.params.items()
            if not isinstance(param, LevelParam) or param.level in levels.get(param.name, param.levels)
        }
        return space if len(present) == len(space.params) else Space(present, space.use_priors)

    def checking_job(self, dataset: DataSet, prepared: Problem) -> Job:
        """Return the job that checks the simulator, and gives the reasons to doubt it."""
        template = self.templates[dataset.group]
        problem = replace(prepared, space=template.space)  # The simulator needs every level.
        return Job(problem, "outcomes", partial(self.simulator.check, template.data))

    def _true_values(self, seed: int) -> list[Mapping[str, float]]:
        rng, n = np.random.default_rng(seed), len(self.groups)
        if self.truths is None:
            X = self.space.from_unit((latin_hypercube(n, len(self.space.names), rng) + 1) / 2)
            return [dict(zip(self.space.names, x, strict=True)) for x in X]
        if isinstance(self.truths, list):
            return [self.truths[i % len(self.truths)] for i in range(n)]
        return _as_rows(self.truths.sample_subjects(n, seed=rng))


def _owners(truths: Truths, by: tuple[Hashable, ...]) -> list[Label]:
    """Return the group that each set of true values belongs to, if they say."""
    if isinstance(truths, Results):
        return list(succeeded(truths))
    if not by or not tables.is_table(truths):
        return []
    frame = tables.to_pandas(truths)
    frame = frame.reset_index([name for name in by if name in frame.index.names and name not in frame])
    if not set(by) <= set(frame):
        return []
    return [plain_label(row if len(by) > 1 else row[0]) for row in frame[list(by)].itertuples(False, None)]


def _as_rows(truths: Truths) -> list[Mapping[str, float]]:
    """Return the true values as a dict for each data set, by their names in tables."""
    if isinstance(truths, Result | Results):  # A posterior stands for its best point.
        truths = [flat_values(one.parameters, one.landmark.X[0]) for one in succeeded(truths).values()]
    elif tables.is_table(truths):
        truths = tables.to_pandas(truths).to_dict("records")
    rows = [truths] if isinstance(truths, Mapping) else truths
    if not isinstance(rows, Sequence) or not rows or not all(hasattr(row, "items") for row in rows):
        raise ValueError(f"truths must give a number for each parameter, by name, got {truths!r:.200}.")
    return [flattened(row) for row in rows]


def _checked(row: Mapping[str, float], space: Space, number: int) -> dict[str, float]:
    x = given_vector(row, space)
    if lacking := [name for name, value in zip(space.names, x, strict=True) if np.isnan(value)]:
        raise ValueError(
            f"truths must give numbers for each of {space.names}, by name, but row {number} has none for "
            f"{listing(lacking)}."
        )
    if not (space.box.contains(x[None])[0] and np.array_equal(space.wrap(x), x)):
        raise ValueError(f"Row {number} of truths, {row}, is not allowed by params.")
    return dict(zip(space.names, x, strict=True))
