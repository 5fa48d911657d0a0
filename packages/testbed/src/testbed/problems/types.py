"""What a problem is: a function, its bounds, the right answer and, optionally, noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = Callable[[Array], Any]
QUANTILES = np.arange(1, 40) / 40


class ProblemBox(NamedTuple):
    """Hard and plausible bounds, in the order in which the solvers take them."""

    lb: Array
    ub: Array
    plb: Array
    pub: Array

    @classmethod
    def cube(cls, d: int, hard: float, plausible: float) -> ProblemBox:
        return cls.of(*[(-hard, -plausible, plausible, hard)] * d)

    @classmethod
    def of(cls, *rows: tuple[float, float, float, float]) -> ProblemBox:
        """Build from one ascending row (lb, plb, pub, ub) a variable."""
        lb, plb, pub, ub = np.array(rows, dtype=float).T
        return cls(lb, ub, plb, pub)

    def start(self, seed: int) -> Array:
        """Return the starting point that every solver gets for this seed."""
        return np.random.default_rng([seed, 7]).uniform(self.plb, self.pub)


@dataclass(frozen=True)
class Noise:
    """Noise on a target's values, Gaussian unless it has `degrees`."""

    sd: float = 0.0
    reported: bool = False
    """Whether the target returns its SD beside its value."""
    growth: float = 0.0
    """Relative gain in variance for each unit by which the fit worsens, as with IBS."""
    tilt: float = 1.0
    """Ratio of the SDs at the two ends of the first variable's plausible range."""
    relative: float = 0.0
    """Multiplicative noise: the SD gains this share of the amount by which the fit worsens."""
    degrees: float | None = None
    """Student's degrees of freedom, for heavy tails. `sd` is then the distribution's scale."""
    sd_coupling: float = 0.0
    """Gain in the log of the reported SD for each SD of error: with IBS, luck also lowers the SD."""

    def observe(self, value: float, sd: float, rng: np.random.Generator) -> tuple[float, float]:
        """Return a noisy value, and the SD that the target would report with it."""
        error = rng.standard_normal() if self.degrees is None else rng.standard_t(self.degrees)
        return value + sd * error, sd * float(np.exp(self.sd_coupling * error))

    def sd_at(self, x: Array, gap: float, box: ProblemBox) -> float:
        position = np.clip((x[0] - box.plb[0]) / (box.pub[0] - box.plb[0]), 0, 1)
        sd = self.sd * np.sqrt(1 + self.growth * max(gap, 0)) + self.relative * max(gap, 0)
        return float(sd * self.tilt ** (position - 0.5))


@dataclass(frozen=True)
class Minimization:
    """A function to minimise, on the scale of a negative log-likelihood."""

    fun: Function
    box: ProblemBox
    minimum: float
    noise: Noise = Noise()


@dataclass(frozen=True)
class Inference:
    """A log joint density with its evidence, moments and marginal quantiles."""

    log_joint: Function
    box: ProblemBox
    log_evidence: float
    mean: Array
    cov: Array
    quantiles: Array  # (D, len(QUANTILES))
    noise: Noise = Noise()

    @classmethod
    def from_draws(cls, log_joint: Function, box: ProblemBox, log_evidence: float, draws: Array) -> Inference:
        quantiles = np.quantile(draws, QUANTILES, axis=0).T
        return cls(log_joint, box, log_evidence, draws.mean(0), np.cov(draws.T), quantiles)


@dataclass(frozen=True)
class ReferenceModel:
    """A model with generated data, whose answers `testbed.problems.references` computes.

    Data come from ``RandomState``, whose streams NumPy never changes, so stored answers stay valid.
    """

    log_density: Function
    """Maps (D,) to a scalar and (n, D) to (n,). Where it holds no prior, the prior is flat."""
    box: ProblemBox
    truth: Array
    """The parameters that generated the data."""


def columns(x: Array) -> Array:
    """Split (D,) or (n, D) into D parameters that broadcast against a last axis of data."""
    return x.T[..., None]


def log_normal(x: Array, mean: Array | float, sd: Array | float) -> Array:
    """Return the log density of a Gaussian, without the overhead of ``scipy.stats``."""
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))
