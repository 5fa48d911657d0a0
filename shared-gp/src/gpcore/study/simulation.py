"""Simulating whole data sets from a model, for predictions and recovery studies."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpcore.blackbox.seeds import preserving_streams, with_fresh_noise
from gpcore.study import tables
from gpcore.study.fingerprints import Fingerprint
from gpcore.study.groups import listing
from gpcore.study.params import Space, named
from gpcore.study.problem import LogLikelihood, Objective, Problem, same_values
from gpcore.study.runner import Job
from gpcore.study.tables import Table
from gpcore.types import Array

Simulate = Callable[[dict[str, Any], Table, np.random.Generator], Table]
"""``simulate(p, data, rng)`` returns a whole data set, or the columns that replace those of ``data``."""
Responses = str | Sequence[str] | None

TEST_POINT = 0.6
"""Where in the plausible ranges a simulator is tested. The centre often switches an effect off."""
SCORE_STEP = 1e-3
"""The step of the finite differences there, in plausible widths."""
N_TEST_DATASETS = 20
MAX_SCORE_T = 5.0
"""A consistent model's mean score exceeds this many standard errors less than once in 10,000 times."""
_FROZEN = (
    "simulate gives the same data set at every call, so the results show none of the data's noise. "
    "If it sets a seed of its own, draw from its argument rng instead."
)


@dataclass(frozen=True)
class Simulator:
    """The user's simulator, as a source of whole data sets."""

    simulate: Simulate
    responses: tuple[str, ...] = ()
    """The columns that ``simulate`` returns, if it returns them without their names."""
    is_likelihoods_own: bool = False

    @classmethod
    def of(cls, log_likelihood: LogLikelihood, simulate: Simulate | None, response: Responses) -> Simulator:
        """Return the simulator that the user's arguments describe."""
        if simulate is None and hasattr(log_likelihood, "simulate_data"):
            return cls(log_likelihood.simulate_data, is_likelihoods_own=True)
        if not callable(simulate):
            raise TypeError("Pass simulate, a function of (p, data, rng) that returns a simulated data set.")
        names = () if response is None else (response,) if isinstance(response, str | int) else (*response,)
        return cls(simulate, names)

    def datasets(self, parameters: Sequence[dict[str, Any]], design: Table, seed: int) -> list[Table]:
        """Return a data set for each ``p`` in ``parameters``. They depend on ``seed`` alone."""
        given, own = np.random.SeedSequence(seed).spawn(2)
        rng, datasets = np.random.default_rng(given), []
        with preserving_streams(self.simulate):  # It may ignore rng, and draw from a generator of its own.
            simulate = with_fresh_noise(self.simulate, own, global_stream=True)
            for p in parameters:
                scratch = copy.deepcopy(design)
                datasets.append(self._completed(simulate(p, scratch, rng), scratch))
        return datasets

    def _completed(self, returned: Any, design: Table) -> Table:
        """Return the whole data set that the simulator's output stands for."""
        if self.responses:
            return _joined(design, self._named_columns(returned, tables.n_rows(design)))
        if isinstance(returned, Mapping) and tables.is_table(design) and not isinstance(design, Mapping):
            return _joined(design, returned)
        if _is_part_of(design, returned):
            columns = {name: returned[name] for name in tables.column_names(returned)}
            return {**design, **columns} if isinstance(design, Mapping) else _joined(design, columns)
        if returned is None or (tables.is_frame(design) and not tables.is_frame(returned)):
            raise TypeError(
                f"simulate must return a whole data set, but returned a {type(returned).__name__}. "
                "If it returns the responses alone, name their columns with response=."
            )
        return returned

    def _named_columns(self, returned: Any, n_rows: int) -> dict[Hashable, Any]:
        if tables.is_table(returned):
            columns = {name: returned[name] for name in tables.column_names(returned)}
        elif len(self.responses) == 1 and not (isinstance(returned, tuple) and len(returned) != n_rows):
            columns = {self.responses[0]: returned}
        else:
            parts = returned.T if isinstance(returned, np.ndarray) and returned.ndim == 2 else returned
            fits = hasattr(parts, "__len__") and len(parts) == len(self.responses)
            columns = dict(zip(self.responses, parts, strict=True)) if fits else {}
        if not columns.keys() >= set(self.responses):
            raise ValueError(
                f"simulate must return the responses {listing(self.responses)}: as a tuple of columns, an "
                f"array with a column for each, or a table with their names. It returned {returned!r:.200}."
            )
        return columns

    def require_responses_in(self, design: Table) -> None:
        """Refuse a misspelt response, which would leave the real responses in."""
        names = tables.column_names(design) if tables.is_table(design) else []
        if absent := [name for name in self.responses if name not in names]:
            raise ValueError(f"response must name columns of the table data, which lacks {listing(absent)}.")

    def check(self, design: Table, job: Job) -> list[str]:
        """Raise if the simulator cannot serve the job's model, and return any reason to doubt it."""
        self._refuse_stale_outcomes(design, job)
        p = _test_parameters(job.problem.space)
        first = Fingerprint.of(self.datasets([p], design, job.seed)[0])
        others = (self.datasets([p], design, job.seed + 1 + i)[0] for i in range(N_TEST_DATASETS))
        is_readable = all(first.columns.values())
        return [_FROZEN] if is_readable and all(Fingerprint.of(other) == first for other in others) else []

    def _refuse_stale_outcomes(self, design: Table, job: Job) -> None:
        """Raise if simulated responses would be paired with outcomes of the real ones, such as rewards.

        The trace of this is a column that the log-likelihood reads, and that the simulator neither reads
        nor replaces. A mask of valid trials leaves the same trace, but its simulator and log-likelihood
        still describe one model, which the score test tells.
        """
        if self.is_likelihoods_own or not tables.is_table(design):
            return
        problem, seed = job.problem, job.seed
        centre = np.full(len(problem.space.names), TEST_POINT)
        x = problem.space.from_unit(centre)
        p = named(problem.space.params, x)
        (dataset,) = self.datasets([p], design, seed)
        ignored = [name for name in kept_columns(design, dataset) if not self._reads(name, p, design, seed)]
        stale = _read_among(ignored, replace(problem, data=dataset), x, job)
        if stale and not (problem.noise == "exact" and self._passes_score_test(centre, design, job)):
            raise ValueError(
                f"The log-likelihood reads {listing(stale)}, which simulate neither reads nor returns, so "
                "new responses would be paired with old values there. If these follow from the response, as "
                "a reward does, return them too: {'choice': choices, 'reward': rewards}. If they belong to "
                "the design, let simulate read them."
            )

    def columns_read(self, job: Job) -> dict[Hashable, bool]:
        """Return whether the simulator needs each column of the job's data."""
        design, p = job.problem.data, _test_parameters(job.problem.space)
        names = tables.column_names(design) if tables.is_table(design) else []
        return {name: self._reads(name, p, design, job.seed) for name in names}

    def _reads(self, column: Hashable, p: dict[str, Any], design: Table, seed: int) -> bool:
        try:
            self.datasets([p], tables.without_columns(design, [column]), seed)
        except Exception:  # Each library has its own error for a missing column.
            return True
        return False

    def _passes_score_test(self, centre: Array, design: Table, job: Job) -> bool:
        """Return whether the log-likelihood's slope at the true parameters averages zero, as it must."""
        space, steps = job.problem.space, SCORE_STEP * np.eye(len(centre))
        p = named(space.params, space.from_unit(centre))
        around = space.from_unit(np.vstack([centre + steps, centre - steps]))
        values = [
            Objective.seeded(replace(job.problem, data=dataset), job.stream(0)).evaluate_all(around).y
            for dataset in self.datasets([p] * N_TEST_DATASETS, design, job.seed)
        ]
        if not np.isfinite(np.stack(values)).all():
            return False
        scores = np.subtract(*np.split(np.array(values), 2, axis=1))
        errors = scores.std(axis=0, ddof=1) / np.sqrt(N_TEST_DATASETS)
        return bool(np.all(np.abs(scores.mean(axis=0)) <= MAX_SCORE_T * errors))


def _test_parameters(space: Space) -> dict[str, Any]:
    return named(space.params, space.from_unit(np.full(len(space.names), TEST_POINT)))


def _joined(design: Table, columns: Mapping[Any, object]) -> Table:
    """Return the design with these columns, which the simulator may have put in another order."""
    ordered = {
        name: np.atleast_1d(tables.as_array(own))[tables.row_order(own, design)]
        for name, own in columns.items()
    }
    return tables.with_columns(design, ordered)


def _is_part_of(design: Table, returned: object) -> bool:
    """Return whether a table has the design's number of rows, but lacks some of its columns."""
    return (
        tables.is_table(design)
        and tables.is_table(returned)
        and tables.n_rows(returned) == tables.n_rows(design)
        and not set(tables.column_names(design)) <= set(tables.column_names(returned))
    )


def kept_columns(design: Table, dataset: Table) -> list[Hashable]:
    """Return the columns that a simulated data set took over from its design unchanged."""
    before, after = Fingerprint.of(design).columns, Fingerprint.of(dataset).columns
    return [name for name in tables.column_names(design) if before[str(name)] == after.get(str(name))]


def _read_among(columns: list[Hashable], problem: Problem, x: Array, job: Job) -> list[Hashable]:
    """Return those of the columns without which the log-likelihood fails, or gives another value."""

    def value_without(names: list[Hashable]) -> float:
        reduced = replace(problem, data=tables.without_columns(problem.data, names))
        return Objective.seeded(reduced, job.stream(0), searching=True).evaluate(x)[0]

    def matter(names: list[Hashable]) -> bool:
        value = value_without(names)
        return (
            not same_values(value, usual)
            if problem.noise == "exact"
            else math.isnan(value) > math.isnan(usual)
        )

    if not columns:
        return []
    usual = value_without([])
    return [name for name in columns if matter([name])] if matter(columns) else []
