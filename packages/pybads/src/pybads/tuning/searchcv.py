"""Cross-validated search for scikit-learn estimators, guided by the scores so far."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import BaseCrossValidator, ParameterSampler, RandomizedSearchCV
from sklearn.utils import check_random_state
lazy from sklearn.callback import CallbackContext

from gpcore.checks import is_number
from pybads.tuning.gp import GPOptimizer
from pybads.tuning.parameter import Parameter
from pybads.tuning.problem import Observation, OptimizationProblem
from pybads.tuning.space import MAX_INDICATORS, Sample
from pybads.tuning.validation import check_count

type Results = dict[str, Any]
"""Columns as in ``cv_results_``, or the outcome of one fit."""
type Evaluate = Callable[..., Results]
type Values = Any
"""What one parameter may take: a list, or anything with ``rvs``."""
type Space = Mapping[str, Values] | Sequence[Mapping[str, Values]]
type Reader = Callable[..., object]

TAIL = 1e-4  # The share of a distribution that is left out at each end, which may be infinite.
N_STAND_INS = 1000  # The values listed in place of a distribution that is not continuous.


class SearchCV(RandomizedSearchCV):
    """Stands in for ``RandomizedSearchCV``, but chooses each candidate by Bayesian optimization.

    The other arguments, the methods and the fitted attributes (``best_params_``, ``best_score_``,
    ``best_estimator_``, ``cv_results_``, ...) are those of ``RandomizedSearchCV``.

    Parameters
    ----------
    estimator : estimator
    param_distributions, space : dict or list of dicts
        The search space, under either name: from parameter names to SciPy distributions or lists.
        A list of numbers is taken as ordered.
    n_iter : int
        The number of candidates; fewer if the space holds fewer.
    batch_size : int
        Candidates chosen at a time. Raise it when ``n_jobs``, which never changes the result,
        exceeds the number of folds.
    refit : bool, str or callable
        With several metrics, the one named here guides the search; otherwise the first does.

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from sklearn.svm import SVC
    >>> search = SearchCV(SVC(), {"C": loguniform(1e-3, 1e3)}, n_iter=20, random_state=0)
    >>> search.fit(X, y).best_params_  # doctest: +SKIP
    """

    _parameter_constraints = RandomizedSearchCV._parameter_constraints | {
        "param_distributions": [dict, list, None]
    }

    def __init__(
        self,
        estimator: BaseEstimator,
        param_distributions: Space | None = None,
        *,
        space: Space | None = None,
        n_iter: int = 10,
        batch_size: int = 1,
        scoring: object = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[Results], int] = True,
        cv: int | BaseCrossValidator | Iterable[object] | None = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: int | np.random.RandomState | None = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.space, self.batch_size = space, batch_size
        super().__init__(
            estimator,
            param_distributions,
            n_iter=n_iter,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            random_state=random_state,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    def _run_search(self, evaluate_candidates: Evaluate, *, callback_ctx: CallbackContext) -> None:
        batch_size = check_count("batch_size", self.batch_size, 1)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31, size=4))
        if (self.space is None) == (self.param_distributions is None):
            raise TypeError("Pass the search space once, as space or as param_distributions.")
        given = self.param_distributions if self.space is None else self.space
        spaces = ParameterSampler(given, self.n_iter).param_distributions
        branches = [_Branch(space, self.n_iter // len(spaces), rng) for space in spaces]
        cv = _FixedSplits(self.cv) if hasattr(self.cv, "split") else None
        self._candidates = tried = _Candidates()
        n_candidates = int(min(self.n_iter, sum(branch.n_left for branch in branches)))
        n_batches = n_candidates if batch_size == 1 else None  # Larger batches may be cut short.
        try:
            with self._task(callback_ctx, task_name="search", max_subtasks=n_batches) as search:
                while (branch := _next_branch(branches, self.n_iter)) is not None:
                    size = int(min(batch_size, self.n_iter - tried.count, branch.n_left))
                    samples = branch.optimizer.suggest(size)
                    fits = {"max_subtasks": size * self.n_splits_, "sequential_subtasks": False}
                    with self._task(search, task_name="batch", **fits) as batch:
                        evaluate = partial(evaluate_candidates, cv=cv, callback_ctx=batch)
                        scores = self._score(evaluate, [branch.candidate(sample) for sample in samples])
                    for sample, score in zip(samples, scores, strict=True):
                        branch.problem.add_observation(Observation(sample, -score))
            tried.close(self._format_results)
        finally:
            del self._candidates

    @contextmanager
    def _task(self, parent: CallbackContext, **details: object) -> Iterator[CallbackContext]:
        """Tell the callbacks of a step of the search."""
        context = parent.subcontext(**details).call_on_fit_task_begin(estimator=self)
        yield context
        context.call_on_fit_task_end(estimator=self)

    def _score(self, evaluate: Evaluate, candidates: list[Sample]) -> Sequence[float]:
        tried = self._candidates
        first, tried.count = tried.count, tried.count + len(candidates)
        try:
            with warnings.catch_warnings():  # Said once, at the end, and not after every candidate.
                warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
                tried.results = evaluate(candidates)
        except ValueError as error:
            if self.error_score == "raise" or "fits failed" not in str(error):
                raise
            tried.failed.update(enumerate(candidates, first))
            tried.error = error
            return [math.nan] * len(candidates)
        means = [key for key in tried.results if key.startswith("mean_test_")]
        guide = f"mean_test_{self.refit}"
        return tried.results[guide if guide in means else means[0]][first:]

    def _format_results(
        self,
        candidate_params: list[Sample],
        n_splits: int,
        out: list[Results],
        more_results: Results | None = None,
    ) -> Results:
        """Put back the candidates whose every fit failed, of which scikit-learn keeps no record."""
        self._candidates.scored = candidate_params, n_splits, out
        blank: Results = {"fit_time": 0.0, "score_time": 0.0}
        for key in {"test_scores", "train_scores"} & set(out[0]):
            several = isinstance(out[0][key], dict)
            blank[key] = dict.fromkeys(out[0][key], self.error_score) if several else self.error_score
        candidate_params, out = list(candidate_params), list(out)
        for index, candidate in self._candidates.failed.items():
            candidate_params.insert(index, candidate)
            out[index * n_splits : index * n_splits] = [out[0] | blank] * n_splits
        return super()._format_results(candidate_params, n_splits, out, more_results)


class _Candidates:
    """The candidates of one search. scikit-learn aborts a batch that fails whole; we go on."""

    def __init__(self) -> None:
        self.count = 0
        self.failed: dict[int, Sample] = {}
        self.error: ValueError | None = None
        self.scored: tuple[object, ...] = ()
        self.results: Results = {}  # The very dict that becomes cv_results_.

    def close(self, format_results: Evaluate) -> None:
        if self.error is not None:
            if not self.scored:
                raise self.error
            cause = str(self.error).strip().splitlines()[-1]
            message = (
                f"Every fit failed for {len(self.failed)} of {self.count} candidates. Last error: {cause}"
            )
            warnings.warn(message, FitFailedWarning, stacklevel=2)
        self.results.update(format_results(*self.scored))


class _FixedSplits:
    """Gives every candidate the same folds, even if the splitter shuffles without a seed."""

    def __init__(self, splitter: BaseCrossValidator) -> None:
        self.splitter = splitter
        self.splits: list[object] = []

    def split(self, *data: object, **metadata: object) -> list[object]:
        self.splits = self.splits or list(self.splitter.split(*data, **metadata))
        return self.splits


class _Branch:
    """The search within one dict of distributions."""

    def __init__(self, space: Mapping[str, Values], budget: int, rng: np.random.Generator) -> None:
        translated = [_translate(name, space[name], rng) for name in sorted(space)]
        self.readers = {parameter.name: reader for parameter, reader in translated}
        parameters = [parameter for parameter, _ in translated]
        self.problem = OptimizationProblem(parameters or [Parameter("-", "categorical", {"values": [0]})])
        self.optimizer = GPOptimizer(self.problem, seed=rng)
        # The default of ten candidates would otherwise go on the first design alone.
        self.optimizer.minimum_observations = min(self.optimizer.minimum_observations, max(budget // 2, 4))

    def candidate(self, sample: Sample) -> Sample:
        return {name: read(sample[name]) for name, read in self.readers.items()}

    @property
    def n_left(self) -> float:
        return self.problem.space.size - len(self.problem.observations)

    @property
    def best_loss(self) -> float:
        return min((o.loss for o in self.problem.observations if not o.failed), default=math.inf)


def _next_branch(branches: list[_Branch], n_iter: int) -> _Branch | None:
    """Share half of the budget evenly. Of the rest, give two turns in three to the leader."""
    done = sum(len(branch.problem.observations) for branch in branches)
    unfinished = [branch for branch in branches if branch.n_left > 0]
    if done >= n_iter or not unfinished:
        return None
    if done >= max(n_iter / 2, len(branches)) and done % 3:
        return min(unfinished, key=lambda branch: branch.best_loss)
    return min(unfinished, key=lambda branch: len(branch.problem.observations))


def _translate(name: str, values: Values, rng: np.random.Generator) -> tuple[Parameter, Reader]:
    """A parameter that stands for a distribution or a list, and the map from its values to theirs."""
    if getattr(getattr(values, "dist", None), "name", None) == "randint":
        low, high = map(int, values.support())
        return _indexed(name, range(low, high + 1), ordered=True)
    if hasattr(values, "ppf") and not hasattr(values, "pmf"):
        return Parameter(name, "uniform", {"low": TAIL, "high": 1 - TAIL}), lambda q: float(values.ppf(q))
    listed = _stand_ins(values, rng) if hasattr(values, "rvs") else list(values)
    if all(map(is_number, listed)):  # Repeats are dropped, but scikit-learn may tell 1 from 1.0.
        return _indexed(
            name, sorted({(x, isinstance(x, Integral)): x for x in listed}.values()), ordered=True
        )
    return _indexed(name, listed, ordered=False)


def _stand_ins(distribution: Values, rng: np.random.Generator) -> list[Values]:
    """Values that stand for a discrete distribution, or for one that can only be sampled."""
    if hasattr(distribution, "ppf"):
        quantiles = distribution.ppf(np.linspace(TAIL, 1 - TAIL, N_STAND_INS))
        return (quantiles if np.any(quantiles % 1) else quantiles.astype(int)).tolist()
    state = np.random.RandomState(rng.integers(2**31))
    draws = [distribution.rvs(random_state=state) for _ in range(N_STAND_INS)]
    if all(map(is_number, draws)):
        return draws
    return list({repr(draw): draw for draw in draws}.values())[:MAX_INDICATORS]


def _indexed(name: str, values: Values, ordered: bool) -> tuple[Parameter, Reader]:
    if ordered and len(values) > 2:
        return Parameter(name, "uniform", {"low": 0, "high": len(values), "step": 1}), values.__getitem__
    return Parameter(name, "categorical", {"values": range(len(values))}), values.__getitem__
