"""What an estimate returns."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from pyibs._types import Array


class Exit(IntEnum):
    """How sampling ended."""

    COMPLETE = 0
    THRESHOLD = 1
    TIME = 2


MESSAGES = {
    Exit.COMPLETE: "All requested IBS repeats completed.",
    Exit.THRESHOLD: "The negative log-likelihood threshold ended a repeat, so the estimate is biased.",
    Exit.TIME: "The sampling stopped at max_time, so the estimate may be biased.",
}


@dataclass(eq=False)
class LikelihoodEstimate:
    """A weighted negative log-likelihood and, if asked for, the unweighted one of each trial."""

    value: float
    variance: float
    trial_values: Array | None = None
    trial_variances: Array | None = None
    exit: Exit = Exit.COMPLETE


class EstimateResult(dict[str, Any]):
    """What `IBS` returns under ``additional_output="full"``. ``result.key`` is the same as ``result["key"]``.

    Attributes
    ----------
    neg_logl : float
        Minus the log-likelihood, as estimated. ``return_positive`` drops the minus.
    neg_logl_var, neg_logl_std : float
        Its error, as a variance and as a standard deviation.
    exit_flag : int
        Why sampling ended: 0 when it was done, 1 when ``neg_logl_threshold`` cut a repeat short, and 2 at
        ``max_time``. Only 0 promises no bias.
    message : str
        That reason, as a sentence.
    elapsed_time : float
        How long the call took, in seconds.
    num_samples_per_trial : float
        The mean number of draws for a trial, pilots and unused draws included.
    fun_count : int
        How many requests the simulator got.
    neg_logl_trials, neg_logl_var_trials : numpy.ndarray
        The same estimate and variance trial by trial, before any weights; NaN under ``exit_flag`` 1. Trials
        that share draws err together, so their variances do not add up to the total's.
    """

    __module__ = "pyibs"

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"EstimateResult has no entry {name!r}.") from None

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        with np.printoptions(threshold=6, linewidth=1000):
            return "\n".join(f"{key}: {value}" for key, value in self.items())
