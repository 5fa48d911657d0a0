"""``predict``: simulating data sets from fits, posteriors and populations."""

from collections.abc import Hashable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy import pandas as pd

from gpcore.blackbox.storage import PathLike
from gpcore.checks import whole_number
from gpcore.study import tables
from gpcore.study.batches import run_batches
from gpcore.study.derived import derived_columns
from gpcore.study.diagnostics import warn
from gpcore.study.fingerprints import Fingerprint
from gpcore.study.groups import Label, listing, split
from gpcore.study.params import named
from gpcore.study.predictive import PlainColumn, Prediction
from gpcore.study.problem import Problem
from gpcore.study.results import as_groups, confirmed_problems, label_columns, succeeded
from gpcore.study.runner import Job, open_study
from gpcore.study.simulation import Responses, Simulate, Simulator, kept_columns
from gpcore.study.tables import Table
from gpcore.types import Array, Seed

DRAWS_PER_JOB = 25
_PlainTable = dict[Hashable, PlainColumn]


class Predicts:
    """Gives ``predict`` to a result that has ``_parameter_draws(n, rng)``, or to a mapping of such."""

    def predict(
        self,
        simulate: Simulate | None = None,
        response: Responses = None,
        *,
        n_draws: int = 200,
        data: Table = None,
        seed: Seed = None,
        n_jobs: int | None = None,
        executor: Executor | None = None,
        checkpoint: PathLike | None = None,
        progress: bool | None = None,
    ) -> Prediction:
        """Simulate data sets like the real one, to check what the model does and does not capture.

        A fit is simulated at its estimate. A posterior gives each data set its own draw of the parameters.

        Parameters
        ----------
        simulate : callable, optional
            ``simulate(p, data, rng)`` returns a whole data set for one group, or the columns to replace
            in it, by name. Return all that follows from a response, such as its reward. The default is the
            simulator of a ``pyibs.Likelihood``.
        response : str or list of str, optional
            The columns' names, if ``simulate`` returns an array or a tuple of arrays.
        n_draws : int
            The number of data sets for each group.
        data : table, optional
            Other trials of the same groups, to predict in place of those that were fitted.
        seed : int, SeedSequence or Generator, optional
            By default, it follows from the study's.
        n_jobs, executor, checkpoint, progress : optional
            As in ``fit``.

        Returns
        -------
        Prediction
            The simulated trials, with tables and figures of any statistic against the data.
        """
        results, failed = succeeded(self), [label for label, one in as_groups(self).items() if one.error]
        first, n_draws = next(iter(results.values())), whole_number("n_draws", n_draws)
        seed = first.entropy if seed is None else seed
        with open_study("predict", seed, n_jobs, executor, progress, checkpoint) as study:
            problems = confirmed_problems(list(results.values()), study)
            simulator = Simulator.of(problems[0].log_likelihood, simulate, response)
            simulator.require_responses_in(problems[0].data)
            check = Job(problems[0], "outcomes", partial(simulator.check, problems[0].data))
            notes, is_read = study.run([check, Job(problems[0], "columns", simulator.columns_read)])
            points = {}
            for problem in problems if data is None else _on_other_trials(problems, data, first.by, failed):
                rng = np.random.default_rng(study.seed_for(problem.label, "parameters"))
                points[problem] = results[problem.label]._parameter_draws(n_draws, rng)
            batches = run_batches(study, partial(_simulate, simulator), points, DRAWS_PER_JOB)
        notes += [f"The runs of {listing(failed)} failed, so their trials are left out."] if failed else []
        warn(notes, stacklevel=3)
        prediction = _assembled(batches, first.by)
        return replace(prediction, notes=tuple(notes), stale=_stale_columns(prediction, is_read))


def _stale_columns(prediction: Prediction, is_read: Mapping[Hashable, bool]) -> tuple[Hashable, ...]:
    """Return the columns that follow from the real responses, and that the simulator left as they were."""
    kept = [name for name in prediction.columns if name not in (*prediction.responses, *prediction.by)]
    inputs = [name for name in kept if is_read.get(name)]
    unread = [name for name in kept if name in is_read and name not in inputs]
    is_real = prediction.draws < 0
    real = pd.DataFrame({name: own.to_pandas()[is_real] for name, own in prediction.columns.items()})
    return tuple(derived_columns(real, unread, prediction.responses, inputs, prediction.by))


def _on_other_trials(
    problems: list[Problem], data: Table, by: tuple[Hashable, ...], failed: list[Label]
) -> list[Problem]:
    """Return the problems of the groups in ``data``. Data that name no group serve every group."""
    by_label = {problem.label: problem for problem in problems}
    if by and tables.is_table(data) and not set(by) & {*tables.column_names(data), *_index_names(data)}:
        groups = dict.fromkeys(by_label, data)
    else:
        groups = split(data, by, hide=getattr(problems[0].log_likelihood, "hides_group_column", False))
    groups = {label: rows for label, rows in groups.items() if label not in failed} or groups
    if unknown := [label for label in groups if label not in by_label]:
        raise ValueError(f"data has the groups {listing(unknown)}, for which there is no result.")
    return [replace(by_label[k], data=rows, fingerprint=Fingerprint.of(rows)) for k, rows in groups.items()]


def _index_names(data: Table) -> list[Hashable]:
    return [name for name in data.index.names if name is not None] if tables.is_pandas(data) else []


def _as_frame(data: Table) -> pd.DataFrame:
    """Return a data set with all that it holds as columns. A bare array becomes the column ``value``."""
    if not tables.is_table(data):
        if np.ndim(data) != 1:
            raise TypeError(f"predict needs data sets that are tables or columns, got {data!r:.200}.")
        data = {"value": tables.as_array(data)}
    frame = tables.to_pandas(data)
    levels = [name for name in _index_names(frame) if name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _simulate(
    simulator: Simulator, X: Array, seed: int, job: Job
) -> tuple[_PlainTable, list[int], list[Hashable]]:
    """Return a data set for each row of ``X``, end to end; their lengths; and the columns that are new."""
    design, params = job.problem.data, job.problem.space.params
    frames = list(map(_as_frame, simulator.datasets([named(params, x) for x in X], design, seed)))
    kept = [] if design is None else kept_columns(_as_frame(design), frames[0])
    new = list(dict.fromkeys([*simulator.responses, *(name for name in frames[0] if name not in kept)]))
    return _plain(pd.concat(frames, ignore_index=True)), list(map(len, frames)), new


def _plain(frame: pd.DataFrame) -> _PlainTable:
    return {name: PlainColumn.of(column) for name, column in frame.items()}


def _assembled(batches: Mapping[Problem, list[Any]], by: tuple[Hashable, ...]) -> Prediction:
    frames, draws = [], []
    responses: dict[Hashable, None] = {}
    for problem, outputs in batches.items():
        real = {} if problem.data is None else _plain(_as_frame(problem.data))
        simulated, lengths, new_columns = zip(*outputs, strict=True)
        parts = [{name: column.to_pandas() for name, column in part.items()} for part in (real, *simulated)]
        own = [pd.DataFrame(part | dict(label_columns(by, problem.label)) if part else {}) for part in parts]
        sizes = np.concatenate([[len(own[0])], *lengths])
        frames += own
        draws.append(np.repeat(np.arange(-1, len(sizes) - 1), sizes))
        responses |= dict.fromkeys(name for names in new_columns for name in names)
    table = pd.concat(frames, ignore_index=True)
    return Prediction(_plain(table), np.concatenate(draws), by, tuple(responses))
