"""Calls of the user's simulator: the one place through which both estimators draw."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pyibs._designs import take_rows
from pyibs._diagnosis import explain, explain_sameness
from pyibs._responses import Responses
from pyibs._types import Column, Counts, Design, Mask, Simulator


class IBSSamplingError(RuntimeError):
    """Sampling ended before every trial was matched, so there is no unbiased estimate to return."""

    __module__ = "pyibs"


def takes_rng(simulator: Simulator) -> bool:
    """Return whether a function has a parameter ``rng`` that can be passed by keyword."""
    try:
        parameter = inspect.signature(simulator).parameters.get("rng")
    except TypeError, ValueError:  # Some compiled functions have no signature.
        return False
    return parameter is not None and parameter.kind in {
        parameter.POSITIONAL_OR_KEYWORD,
        parameter.KEYWORD_ONLY,
    }


def default_max_mem(n_trials: int) -> int:
    """Return the number of rows in a request, unless the user has set one."""
    return 100 * max(min(n_trials, 10**4), 10)


class DrawLimits(NamedTuple):
    """The arguments of `IBS` of the same names."""

    max_iter: int
    max_samples: int
    max_mem: int


@dataclass(eq=False)
class Sampler:
    """Draws responses at one parameter vector, and counts what that costs."""

    simulate: Callable[[Design, int], list[Column]]
    """Returns the response columns for some design rows and their number."""
    design: Design
    responses: Responses
    limits: DrawLimits
    rows: Counts | None = None
    """The position of each trial in the user's data, if some were left out."""
    n_requests: int = 0
    n_samples: int = 0
    _latest: list[Column] = field(default_factory=list)
    _latest_request: tuple[Counts, Counts | int] | None = None

    def draw(self, trials: Counts, counts: Counts | int, n_rows: int) -> list[Column]:
        """Make one request of ``n_rows`` draws: ``counts`` for each of ``trials`` in turn."""
        simulated = self.simulate(take_rows(self.design, trials, counts), n_rows)
        if not self._latest or simulated[0].dtype != self._latest[0].dtype:
            self.responses.check_types(simulated)
        self._latest, self._latest_request = simulated, (trials, counts)
        self.n_requests += 1
        self.n_samples += n_rows
        return simulated

    def cap_error(self, trial: int, drawn: int, reps: int, n_open: int, matched: Mask) -> IBSSamplingError:
        """Return the error for a trial that drew too much. ``matched`` marks the trials ever matched."""
        row = trial if self.rows is None else self.rows[trial]
        notes = explain(self.responses, self._latest, matched, trial)
        if self._latest_request is not None:
            trials, counts = self._latest_request
            notes += explain_sameness(self._latest, trials.repeat(counts))
        return IBSSamplingError(
            f"In a draw of {reps} repeats, trial {row} drew {drawn} samples, more than max_iter * num_reps "
            f"= {self.limits.max_iter * reps}. {n_open} of {len(matched)} trials still lack matches, and an "
            f"estimate without them would be biased.{notes} Make "
            "sure that the simulator can give every observed response at these parameters (a small lapse "
            "rate does), or raise max_iter."
        )
