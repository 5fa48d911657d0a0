"""The `IBS` estimator: its arguments, the choice of sampling method, and its outputs."""

import logging
import math
import time
import warnings
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from pyibs import _checks
from pyibs._copies import DictRows, fresh
from pyibs._designs import as_design
from pyibs._noise import NoiseSource, make_generator
from pyibs._planning import Planner
from pyibs._repeats import RepeatSampler, Schedule
from pyibs._responses import Responses, as_responses, split_output
from pyibs._result import MESSAGES, EstimateResult, Exit, LikelihoodEstimate
from pyibs._simulator import DrawLimits, IBSSamplingError, Sampler, default_max_mem, takes_rng
from pyibs._streams import Streams
from pyibs._tables import is_pandas
from pyibs._types import Array, Column, Counts, Design, Parameters, Seed, Simulator

__all__ = ["IBS", "EstimateResult", "IBSSamplingError"]

_OUTPUTS = (None, "none", "var", "std", "full")


class _Trials:
    """The data, which spawned copies share with their parent."""

    def __init__(self, response_matrix: np.ndarray, design: Design) -> None:
        self.response_matrix, self.design = response_matrix, design

    @cached_property
    def responses(self) -> Responses:
        return Responses.from_matrix(self.response_matrix)

    @cached_property
    def holds_dicts(self) -> bool:
        is_list = (
            isinstance(self.design, np.ndarray) and self.design.dtype == object and self.design.ndim == 1
        )
        return is_list and set(map(type, self.design)) == {dict}

    @cached_property
    def streams(self) -> Streams:
        return Streams(self.design, self.responses)


def _read_only(path: str) -> property:
    return property(attrgetter(path), doc="The argument of this name. It cannot be changed.")


class IBS(NoiseSource):
    """Unbiased estimates of a log-likelihood, and of their variance, from a simulator.

    Make one object for a data set and call it with each parameter vector. Trials with equal design rows
    share draws, and each call plans its effort from the earlier ones. A finite ``neg_logl_threshold`` or
    ``max_time``, ``vectorized=False`` or ``num_reps=1`` selects classic repeats instead.

    Parameters
    ----------
    sample_from_model : callable
        ``sample_from_model(params, design_rows)`` returns an independent response for each row. The rows
        are any of the trials, in any order and with repeats. If it has a parameter ``rng``, it is given
        this object's generator.
    response_matrix : array_like, shape (N,) or (N, C)
        The observed responses: numbers, booleans, text, bytes or objects. All columns must match.
    design_matrix : array_like, shape (N, ...), optional
        The input of each trial. Without it the simulator is given the trials' 0-based indices.
    vectorized : bool, optional
        False asks for one row for each unfinished trial at a time, so that no draw is wasted. None is True.
    acceleration : float
        For classic repeats, the growth of the batch from one request to the next.
    num_samples_per_call : int
        For classic repeats, the first batch for each trial; 0 means ``num_reps``.
    max_iter : int
        A trial that needs more than ``max_iter * num_reps`` draws raises `IBSSamplingError`.
    max_time : float
        Seconds after which a call averages the repeats that it has, with a warning. This biases it.
    max_samples : int
        The most draws for each trial in one request.
    acceleration_threshold : float, optional
        For classic repeats, the batch grows only after requests faster than this many seconds.
    vectorized_threshold : float
        Accepted for compatibility. No choice depends on the simulator's speed.
    max_mem : int, optional
        About the most rows in one request. The default is ``100 * max(min(N, 10**4), 10)``.
    neg_logl_threshold : float
        A repeat whose negative log-likelihood passes this ends early and counts as this. It saves time at
        poor parameters, and biases the estimate there.
    random_seed : int, numpy.random.SeedSequence or numpy.random.Generator, optional
        The default is drawn from NumPy's global stream. A pickled copy draws fresh noise: see `spawn`.
    keep_columns : bool
        Hand the simulator the rows of a DataFrame ``design_matrix`` as a DataFrame, not as an array.

    Examples
    --------
    >>> def coin(p, trials, rng):
    ...     return rng.random(len(trials)) < p
    >>> ibs = IBS(coin, [True, False, False, True], random_seed=0)
    >>> neg_logl, sd = ibs(0.5, num_reps=1000, additional_output="std")
    >>> abs(neg_logl - 4 * math.log(2)) < 4 * sd
    True
    """

    def __init__(
        self,
        sample_from_model: Simulator,
        response_matrix: ArrayLike,
        design_matrix: Design = None,
        vectorized: bool | None = None,
        acceleration: float = 1.5,
        num_samples_per_call: int = 0,
        max_iter: int = 10**5,
        max_time: float = np.inf,
        max_samples: int = 10**4,
        acceleration_threshold: float | None = None,
        vectorized_threshold: float = 0.1,
        max_mem: int | None = None,
        neg_logl_threshold: float = np.inf,
        *,
        random_seed: Seed = None,
        keep_columns: bool = False,
    ) -> None:
        self._simulator = _checks.function("sample_from_model", sample_from_model)
        self._takes_rng = takes_rng(sample_from_model)
        responses = as_responses(response_matrix, "response_matrix")
        self._design_matrix = as_design(design_matrix, len(responses), "design_matrix")
        self._keep_columns = _checks.flag("keep_columns", keep_columns)
        if keep_columns and not is_pandas(design_matrix):
            raise TypeError(f"keep_columns needs a DataFrame as design_matrix, got {type(design_matrix)}.")
        self._trials = _Trials(responses, design_matrix.copy() if keep_columns else self._design_matrix)

        self._vectorized = None if vectorized is None else _checks.flag("vectorized", vectorized)
        self._vectorized_threshold = _checks.positive("vectorized_threshold", vectorized_threshold)
        if _checks.positive("acceleration", acceleration, finite=True) < 1:
            raise ValueError(f"acceleration must be at least 1, got {acceleration!r}.")
        if acceleration_threshold is not None:
            acceleration_threshold = _checks.positive("acceleration_threshold", acceleration_threshold)
        self._schedule = Schedule(
            vectorized=self._vectorized is not False,
            acceleration=float(acceleration),
            num_samples_per_call=_checks.count("num_samples_per_call", num_samples_per_call, least=0),
            acceleration_threshold=acceleration_threshold,
            max_time=_checks.positive("max_time", max_time),
            neg_logl_threshold=_checks.positive("neg_logl_threshold", neg_logl_threshold),
        )
        self._limits = DrawLimits(
            max_iter=_checks.count("max_iter", max_iter),
            max_samples=_checks.count("max_samples", max_samples),
            max_mem=default_max_mem(len(responses)) if max_mem is None else _checks.count("max_mem", max_mem),
        )
        self._threshold_reported = False
        self._restart(make_generator(random_seed))

    sample_from_model = _read_only("_simulator")
    response_matrix = _read_only("_trials.response_matrix")
    design_matrix = _read_only("_design_matrix")
    acceleration = _read_only("_schedule.acceleration")
    num_samples_per_call = _read_only("_schedule.num_samples_per_call")
    max_iter = _read_only("_limits.max_iter")
    max_time = _read_only("_schedule.max_time")
    max_samples = _read_only("_limits.max_samples")
    acceleration_threshold = _read_only("_schedule.acceleration_threshold")
    vectorized_threshold = _read_only("_vectorized_threshold")
    max_mem = _read_only("_limits.max_mem")
    neg_logl_threshold = _read_only("_schedule.neg_logl_threshold")
    keep_columns = _read_only("_keep_columns")

    @property
    def vectorized(self) -> bool | None:
        """The argument of this name. None turns to True at the first call with several repeats."""
        return True if self._vectorized is None and self._has_batched else self._vectorized

    def _restart(self, rng: np.random.Generator) -> None:
        super()._restart(rng)
        self._planner: Planner | None = None
        self._has_batched = False
        self._dict_rows = DictRows(self._trials.design) if self._trials.holds_dicts else None

    def __getstate__(self) -> dict[str, Any]:
        """Return the constructor's arguments: neither the random stream nor the plan is stored."""
        return {
            "sample_from_model": self._simulator,
            "response_matrix": self.response_matrix,
            "design_matrix": self._trials.design,
            **self._schedule._asdict(),
            **self._limits._asdict(),
            "vectorized": self._vectorized,
            "vectorized_threshold": self._vectorized_threshold,
            "keep_columns": self._keep_columns,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        IBS.__init__(self, **state, random_seed=np.random.default_rng())

    @overload
    def __call__(
        self,
        params: Parameters,
        num_reps: ArrayLike = ...,
        trial_weights: ArrayLike | None = ...,
        additional_output: Literal["none"] | None = ...,
        return_positive: bool = ...,
    ) -> float: ...

    @overload
    def __call__(
        self,
        params: Parameters,
        num_reps: ArrayLike = ...,
        trial_weights: ArrayLike | None = ...,
        additional_output: str = ...,
        return_positive: bool = ...,
    ) -> Any: ...

    def __call__(
        self,
        params: Parameters,
        num_reps: ArrayLike = 10,
        trial_weights: ArrayLike | None = None,
        additional_output: str | None = None,
        return_positive: bool = False,
    ) -> float | tuple[float, float] | EstimateResult:
        """Estimate the negative log-likelihood.

        Parameters
        ----------
        params : object
            Passed to the simulator. Arrays, containers and records are copied for each request.
        num_reps : int or array_like, shape (N,)
            The total is at least as precise as the mean of this many classic repeats.
        trial_weights : float or array_like, shape (N,), optional
            Weights of the trials' log-likelihoods. A trial of weight 0 is still sampled.
        additional_output : {None, "none", "var", "std", "full"}
            What to return besides the estimate. The solvers take ``"std"``.
        return_positive : bool
            Return the log-likelihood, not its negative.

        Returns
        -------
        float, tuple or EstimateResult
            The estimate; with ``"var"`` or ``"std"``, a tuple of it and its variance or SD; with
            ``"full"``, an `EstimateResult`.

        Raises
        ------
        IBSSamplingError
            If a trial passes the sample cap, or has no complete repeat at ``max_time``.
        """
        started, n_trials = time.perf_counter(), len(self.response_matrix)
        reps = _checks.repeats(num_reps, n_trials)
        weights = None if trial_weights is None else _checks.weights(trial_weights, n_trials, "trial_weights")
        if not isinstance(additional_output, str | None) or additional_output not in _OUTPUTS:
            raise ValueError(f"additional_output must be one of {_OUTPUTS}, got {additional_output!r}.")
        positive = _checks.flag("return_positive", return_positive)

        sampler = self._sampler(params)
        estimate = self._estimate(sampler, reps, weights, per_trial=additional_output == "full")
        self._report(estimate, additional_output)
        value, sd = (0.0 - estimate.value if positive else estimate.value), math.sqrt(estimate.variance)
        if additional_output != "full":
            extra = {"var": estimate.variance, "std": sd}.get(additional_output or "none")
            return value if extra is None else (value, extra)
        return EstimateResult(
            neg_logl=value,
            neg_logl_var=estimate.variance,
            neg_logl_std=sd,
            exit_flag=int(estimate.exit),
            message=MESSAGES[estimate.exit],
            elapsed_time=time.perf_counter() - started,
            num_samples_per_trial=sampler.n_samples / n_trials,
            fun_count=sampler.n_requests,
            neg_logl_trials=estimate.trial_values,
            neg_logl_var_trials=estimate.trial_variances,
        )

    def _sampler(self, params: Parameters) -> Sampler:
        rng, responses = self._own_generator(), self._trials.responses
        keywords = {"rng": rng} if self._takes_rng else {}

        def respond(rows: Design) -> list[Column]:
            return split_output(
                self._simulator(fresh(params), rows, **keywords), len(rows), len(responses.columns)
            )

        if dict_rows := self._dict_rows:  # Without a design, the sampler asks for trials by their indices.
            return Sampler(
                lambda trials, _: dict_rows.simulate(respond, trials), None, responses, self._limits
            )
        return Sampler(lambda rows, _: respond(rows), self._trials.design, responses, self._limits)

    def _estimate(
        self, sampler: Sampler, reps: int | Counts, weights: Array | None, per_trial: bool
    ) -> LikelihoodEstimate:
        schedule = self._schedule
        if not isinstance(reps, int) and schedule.neg_logl_threshold < math.inf:
            raise ValueError(
                "num_reps differs between trials, but neg_logl_threshold applies to repeats of all the "
                "trials. Pass one count, or leave the threshold out."
            )
        if isinstance(reps, int) and reps == 1:
            if self._vectorized:
                message = "vectorized=True needs num_reps > 1; this call draws one row a trial at a time."
                warnings.warn(message, stacklevel=3)
            return RepeatSampler(sampler, schedule._replace(vectorized=False), reps, weights).estimate()
        self._has_batched = True
        if not schedule.vectorized or min(schedule.max_time, schedule.neg_logl_threshold) < math.inf:
            return RepeatSampler(sampler, schedule, reps, weights).estimate()
        self._planner = self._planner or Planner(self._trials.streams)
        return self._planner.estimate(sampler, reps, weights, per_trial)

    def _report(self, estimate: LikelihoodEstimate, output: str | None) -> None:
        """Tell the user of whatever makes an estimate less than it seems."""
        if estimate.exit is Exit.TIME:
            warnings.warn(
                f"IBS reached max_time = {self.max_time:g} s and averaged the repeats that it had completed, "
                "which favours the short ones. Raise max_time for an unbiased estimate.",
                stacklevel=3,
            )
        if estimate.exit is Exit.THRESHOLD and output != "full" and not self._threshold_reported:
            self._threshold_reported = True
            logging.getLogger("pyibs").warning(
                "neg_logl_threshold = %g ended a repeat. Estimates near or above it are too low, so evaluate "
                "the final parameters without it. This is said once.",
                self.neg_logl_threshold,
            )
        if estimate.variance == 0 and output in ("var", "std", "full"):
            warnings.warn(
                "The IBS variance estimate is 0, since every draw for a trial of positive weight matched. "
                "That does not prove the value exact: more repeats, or a lapse rate, make it rarer.",
                stacklevel=3,
            )
