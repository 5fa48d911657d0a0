"""A forecast of what evaluations and fits will cost, from a few cheap evaluations."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_FIRST_SD = 16.0  # So rough an estimate takes little more than one match for each trial.
_SECONDS = 0.5  # No further evaluation starts after this time.
_REPEATS = 8  # The most estimates that a forecast averages.
_EVALUATIONS_A_PARAMETER = (30, 300)  # The range of `pybads.fit` and `pyvbmc.infer` on simulators.


class Cost(NamedTuple):
    """What a `Likelihood` costs on one data set and one core. Print it for a summary."""

    draws: int
    """Simulated trials for one evaluation."""
    seconds: float
    """Seconds for one evaluation."""
    fit_evaluations: tuple[int, int]
    """The usual range of evaluations for a fit or a posterior, with every parameter free."""
    fit_seconds: tuple[float, float]
    """Their time, without the solver's own."""

    def __str__(self) -> str:
        fewest, most = self.fit_evaluations
        shortest, longest = map(_duration, self.fit_seconds)
        return (
            f"One evaluation: about {self.draws:,} simulated trials and {_duration(self.seconds)}.\n"
            f"One fit: {fewest:,} to {most:,} evaluations, or {shortest} to {longest}."
        )


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds * 1000:,.1f} ms"


def forecast(evaluate: Callable[[float], tuple[int, float]], sd: float, n_parameters: int) -> Cost:
    """Halve the SD down to the one wanted or, if that takes too long, extrapolate.

    ``evaluate(sd)`` makes an estimate and returns its number of draws and its variance.
    """
    deadline, asked = time.perf_counter() + _SECONDS, max(sd, _FIRST_SD)
    costs: list[tuple[float, float]] = []
    while len(costs) < _REPEATS:
        started = time.perf_counter()
        draws, variance = evaluate(asked)
        seconds, out_of_time = time.perf_counter() - started, time.perf_counter() > deadline
        if asked == sd:
            costs.append((draws, seconds))
        elif out_of_time:
            factor = max(1, variance / sd**2)
            costs.append((factor * draws, factor * seconds))
        if out_of_time:
            break
        asked = max(sd, asked / 2)
    mean_draws, mean_seconds = map(float, np.mean(costs, axis=0))
    fewest, most = (each * max(n_parameters, 1) for each in _EVALUATIONS_A_PARAMETER)
    return Cost(round(mean_draws), mean_seconds, (fewest, most), (fewest * mean_seconds, most * mean_seconds))
