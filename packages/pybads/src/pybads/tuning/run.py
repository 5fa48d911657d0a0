"""``minimize``: an optimizer on the shared run loop, whose points are the codes of samples."""

import logging
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
lazy from tqdm import tqdm

from gpcore.blackbox.log import EvaluationLog, Evaluations
from gpcore.blackbox.parallel import Executor
from gpcore.blackbox.run import Limits
from gpcore.blackbox.solver import Solver, new_run
from gpcore.blackbox.storage import PathLike
from gpcore.blackbox.target import Outcome, Target, is_fatal
from gpcore.linalg import single_blas_thread
from gpcore.records import record
from gpcore.types import Array, Seed
from pybads.tuning.gp import GPOptimizer
from pybads.tuning.optimizer import BaseOptimizer, RandomOptimizer
from pybads.tuning.parzen import ParzenEstimator
from pybads.tuning.problem import Observation, OptimizationProblem, logger, read_loss
from pybads.tuning.space import Sample, SearchSpace
from pybads.tuning.validation import Json, advise, check_count, located

optimizers: dict[str, type[BaseOptimizer]] = {
    "random": RandomOptimizer,
    "parzen_estimator": ParzenEstimator,
    "gp": GPOptimizer,
}


def minimize(
    f: Callable[..., object],
    optimization_problem_parameters: Sequence[Json] | OptimizationProblem,
    optimizer_type: str | type[BaseOptimizer] = "gp",
    number_of_evaluation: int = 100,
    seed: Seed = None,
    debug: bool = False,
    *,
    progress: bool | None = None,
    on_failure: str = "raise",
    checkpoint: PathLike | None = None,
    verify: bool = True,
    n_jobs: int | None = None,
    executor: Executor = None,
) -> Sample | list[Sample] | None:
    """Search for the keyword arguments at which ``f`` is lowest.

    Parameters
    ----------
    f : callable
        Called as ``f(**sample)``; returns the loss. NaN, an infinity or None counts as a failed evaluation.
    optimization_problem_parameters : list of dict, or OptimizationProblem
        See :class:`Parameter`. A problem lends its observations to the search, and receives the new ones.
    optimizer_type : {"gp", "parzen_estimator", "random"} or a subclass of BaseOptimizer
    number_of_evaluation : int
        The number of calls of ``f``, with those in the checkpoint.
    seed : int, Generator or None
        With the number of workers, it fixes the run. None takes fresh entropy.
    debug : bool
        Return all samples, in order, instead of the best.
    progress : bool or None
        Show a progress bar; by default only on a terminal.
    on_failure : {"raise", "skip"}
        What to do when ``f`` raises. An exception that ends the search carries the history as its
        attribute ``optimization_problem``.
    checkpoint : path, optional
        A file that records each evaluation. The same call resumes from it.
    verify : bool
        On resuming, call ``f`` again at a few samples to check that it has not changed. Check workers too.
    n_jobs, executor
        Evaluate batches on this many processes, or on a ``concurrent.futures`` executor or Dask client.

    Returns
    -------
    dict
        The sample of lowest finite loss; None after no evaluations.

    Examples
    --------
    >>> space = [{"name": "x", "category": "uniform", "search_space": {"low": -5, "high": 5}}]
    >>> best = minimize(lambda x: (x - 2) ** 2, space, number_of_evaluation=20, seed=0)
    >>> print(round(best["x"], 1))
    2.0
    """
    problem = optimization_problem_parameters
    if not isinstance(problem, OptimizationProblem):
        problem = OptimizationProblem.from_list(problem)
    if not callable(f):
        raise TypeError(f"f must be a function, got {f!r:.80}.")
    if on_failure not in ("raise", "skip"):
        raise ValueError(f"on_failure must be 'raise' or 'skip', got {on_failure!r}.")
    budget = check_count("number_of_evaluation", number_of_evaluation)
    limits, optimizer_class = Limits(max_fun_evals=budget, on_failure=on_failure), _class_of(optimizer_type)
    with tqdm(total=budget, unit="eval", disable=None if progress is None else not progress) as bar:
        search = _Search(f, problem, optimizer_class, limits, seed, bar)
        search.search(checkpoint, verify, n_jobs, executor)
    return search.samples if debug else problem.best_sample


def _class_of(optimizer_type: object) -> type[BaseOptimizer]:
    if isinstance(optimizer_type, str):
        if optimizer_type not in optimizers:
            raise KeyError(
                f"No optimizer_type {optimizer_type!r}. {advise(optimizer_type, list(optimizers))}"
            )
        return optimizers[optimizer_type]
    if not (isinstance(optimizer_type, type) and issubclass(optimizer_type, BaseOptimizer)):
        raise ValueError(
            f"optimizer_type must be a name or a subclass of BaseOptimizer, got {optimizer_type!r}."
        )
    return optimizer_type


@dataclass(frozen=True, kw_only=True)
class _Loss(Target):
    """Calls with keywords. A loss that is not finite is a result, and only an exception is an error."""

    space: SearchSpace

    def __call__(self, X: Array) -> list[Outcome]:
        sample, start = self.space.decode(X[0]), time.perf_counter()
        try:
            returned = self.fun(**sample)
        except Exception as error:
            if is_fatal(error):
                raise
            error.add_note(f"f was called with {sample}. To go on past errors, pass on_failure='skip'.")
            return [Outcome(math.nan, error=error)]
        with located(f"f at {sample}"):
            loss = read_loss(returned)
        return [Outcome(loss if math.isfinite(loss) else math.nan, seconds=time.perf_counter() - start)]


@record("pybads.tuning.Engine")
@dataclass(eq=False)
class _Engine:
    """Stores no optimizer, only what rebuilds one of any class by going over the same batches again."""

    entropy: int
    weights: list[float]  # Of the observations that the search began with.
    batches: list[int] = field(default_factory=list)
    optimizer: BaseOptimizer = field(init=False)

    def start(self, optimizer: BaseOptimizer, told: Evaluations) -> None:
        self.optimizer, optimizer.rng = optimizer, np.random.default_rng(self.entropy)
        for parameter in optimizer.parameters:  # A subclass may draw through these.
            parameter.rng = optimizer.rng
        n = len(self.weights)
        for size in self.batches:
            self.tell(told[:n])
            optimizer.suggest(size)
            n += size

    def tell(self, data: Evaluations) -> None:
        problem = self.optimizer.optimization_problem
        for row in range(len(problem.observations), len(data.y)):
            weight = self.weights[row] if row < len(self.weights) else 1
            problem.observations.append(Observation(problem.space.decode(data.U[row]), data.y[row], weight))
        self.optimizer.forget_pending()

    def ask(self, n_workers: int, n_left: int) -> Array:
        size, space = min(n_workers, n_left), self.optimizer.space
        if not size:
            return np.empty((0, space.D))
        self.batches.append(size)
        return space.encode_all(self.optimizer.suggest(size))


class _Search(Solver[_Engine]):
    _kind = "search"

    def __init__(
        self,
        f: Callable[..., object],
        problem: OptimizationProblem,
        optimizer_class: type[BaseOptimizer],
        limits: Limits,
        seed: Seed,
        bar: tqdm,
    ) -> None:
        self.problem, self.space = problem, problem.space
        self.optimizer_class, self.bar = optimizer_class, bar
        self.seed = int(seed) if isinstance(seed, int | np.integer) else None
        rng = np.random.default_rng(seed)
        engine = _Engine(int(rng.integers(2**63)), [o.weight for o in problem.observations])
        X = self.space.encode_all(problem.samples)
        y = np.array([math.nan if o.failed else o.loss for o in problem.observations])
        log = EvaluationLog.starting_with(X, X, y, np.full(len(y), math.nan))
        run = replace(new_run(engine, log, rng), checks_precomputed=False)  # Each call is one of the samples.
        super().__init__(_Loss(f, space=self.space), run, limits, logger)
        self._adopt(engine)

    def search(
        self, checkpoint: PathLike | None, verify: bool, n_jobs: int | None, executor: Executor
    ) -> None:
        """Spend the budget. Whatever happens, the user's problem gets the evaluations."""
        try:
            if self._limits.max_fun_evals:
                self._drive(checkpoint, verify, n_jobs, executor)
        except BaseException as error:
            vars(error)["optimization_problem"] = self.problem
            raise
        finally:
            self._hand_over()

    @property
    def samples(self) -> list[Sample]:
        log = self._run.log
        return [self.space.decode(codes) for codes in log.X[log.n_precomputed :]]

    def _hand_over(self) -> None:
        """Add to the user's problem the evaluations that it lacks. After resuming, it may hold some."""
        log = self._run.log
        held = Counter(
            (*self.space.encode(o.sample), None if o.failed else o.loss) for o in self.problem.observations
        )
        for row in sorted(set(range(log.n_rows)) - set(log.pending)):
            observation = Observation(self.space.decode(log.X[row]), log.y[row])
            key = (*log.X[row], None if observation.failed else observation.loss)
            held[key] -= 1
            if held[key] < 0:
                self.problem.observations.append(observation)

    def _to_user(self, U: Array) -> Array:
        return U

    def _to_internal(self, X: Array) -> Array:
        return X

    def _new_engine(self) -> _Engine:
        old, log = self._run.engine, self._run.log
        weights = old.weights[: log.n_precomputed]
        engine = _Engine(old.entropy + 1, weights + [1] * (log.n_rows - len(log.pending) - len(weights)))
        self._adopt(engine)
        return engine

    def _adopt(self, engine: _Engine) -> None:
        own_problem = OptimizationProblem.from_list([p.to_dict() for p in self.problem.parameters])
        with single_blas_thread():
            engine.start(self.optimizer_class(own_problem), self._evaluations())
        self._run.n_told = -1  # The rebuilt optimizer has yet to see the last batch.

    def _problem(self) -> Mapping[str, object]:
        # An object's address differs from one process to the next.
        parameters = [re.sub(r" at 0x\w+", "", repr(p)) for p in self.problem.parameters]
        return {"parameters": parameters, "optimizer_type": self.optimizer_class.__name__, "seed": self.seed}

    def _restored(self) -> None:
        self._run.finished = False  # The budget may have been raised.

    def _report(self) -> bool:
        log, budget = self._run.log, self._limits.max_fun_evals
        if not self.bar.disable:
            self.bar.set_postfix(best=np.fmin.reduce(log.y, initial=math.nan), refresh=False)
            self.bar.update(log.func_count - self.bar.n)
        for row in log.pending:
            logger.info("Evaluating %d/%d...", row - log.n_precomputed + 1, budget)
        return False

    def _evaluated(self, x: Array, outcome: Outcome) -> None:
        level = logging.WARNING if outcome.error and self._limits.on_failure == "skip" else logging.DEBUG
        logger.log(level, "f(%s) gave %r", self.space.decode(x), outcome.error or outcome.y)
