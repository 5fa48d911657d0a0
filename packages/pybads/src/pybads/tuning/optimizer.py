"""What all optimizers share: the history as arrays, pending suggestions and a random stream."""

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import overload

import numpy as np

from gpcore.types import Array, Seed
from pybads.tuning.parameter import Parameter
from pybads.tuning.problem import Observation, OptimizationProblem
from pybads.tuning.space import Sample
from pybads.tuning.validation import ValidationError, check_count

# An observation answers a pending suggestion within this share of each range: people round values.
ROUNDING = 0.02
# The model sees this many of the latest pending points. The rest of a larger batch fills space.
MAX_PENDING = 200


@dataclass(frozen=True)
class SearchHistory:
    """The observations and the pending suggestions, as a model sees them."""

    U: Array  # (n, D) coordinates
    y: Array  # (n,) losses, NaN where the evaluation failed
    weight: Array  # (n,)
    pending: Array  # (m, D) coordinates that were suggested and are not observed yet

    @property
    def taken(self) -> Array:
        return np.vstack([self.U, self.pending])


class BaseOptimizer(ABC):
    """Suggests samples for a problem, and sees the observations that are added to it later.

    A subclass supplies ``_generate_samples(size)``, which returns a list of sample dicts.

    Parameters
    ----------
    optimization_problem : OptimizationProblem
    seed : int, Generator or None
        Seeds :attr:`rng`. None takes fresh entropy; NumPy's global stream is never used.

    Examples
    --------
    >>> from pybads.tuning import GPOptimizer
    >>> problem = OptimizationProblem([Parameter("x", "uniform", {"low": -1, "high": 1})])
    >>> sample = GPOptimizer(problem, seed=0).suggest()
    >>> problem.add_observation(Observation(sample, loss=sample["x"] ** 2))
    """

    def __init__(self, optimization_problem: OptimizationProblem, *, seed: Seed = None) -> None:
        if not isinstance(optimization_problem, OptimizationProblem):
            raise ValidationError(
                f"'optimization_problem' must be an OptimizationProblem, got {optimization_problem!r:.80}. "
                "Build one with OptimizationProblem.from_list or from_json."
            )
        self.optimization_problem = optimization_problem
        self.space = optimization_problem.space
        self.rng = np.random.default_rng(seed)
        self._seen: list[Observation] = []
        self._U = self._pending = np.empty((0, self.space.D))

    @property
    def parameters(self) -> list[Parameter]:
        return self.optimization_problem.parameters

    @property
    def observations(self) -> list[Observation]:
        return self.optimization_problem.observations

    @property
    def pending(self) -> list[Sample]:
        """The suggestions that have no observation yet. New suggestions keep away from them."""
        return self.space.samples(self._history().pending)

    def forget_pending(self) -> None:
        """Give up on the pending suggestions, so that their surroundings can be suggested again."""
        self._pending = self._pending[:0]

    @overload
    def suggest(self, size: None = None) -> Sample: ...
    @overload
    def suggest(self, size: int) -> list[Sample]: ...
    def suggest(self, size: int | None = None) -> Sample | list[Sample]:
        """Suggest what to evaluate next.

        Parameters
        ----------
        size : int, optional
            The number of samples to evaluate side by side.

        Returns
        -------
        dict or list of dict
            One sample, or with ``size`` a list of them.
        """
        count = 1 if size is None else check_count("size", size)
        self._read_observations()
        samples = self._generate_samples(count)
        self._pending = np.vstack([self._pending, self._coordinates(samples)])
        return samples[0] if size is None else samples

    @abstractmethod
    def _generate_samples(self, size: int) -> list[Sample]: ...

    def _coordinates(self, samples: list[Sample]) -> Array:
        return self.space.coordinates(self.space.encode_all(samples))

    def _read_observations(self) -> None:
        """Encode the new observations, and strike the suggestions that they answer off the pending."""
        if len(self.observations) < len(self._seen) or not all(
            map(operator.is_, self._seen, self.observations, strict=False)
        ):
            self._start_over()
        new = self.observations[len(self._seen) :]
        if not new:
            return
        U = self._coordinates([o.sample for o in new])
        self._seen += new
        self._U = np.vstack([self._U, U])
        for u in U:
            gaps = self.space.gaps(self._pending, u)
            if gaps.min(initial=np.inf) < ROUNDING:
                self._pending = np.delete(self._pending, gaps.argmin(), axis=0)

    def _start_over(self) -> None:
        """Drop what was learned from the list of observations, which the user has edited."""
        self._seen, self._U = [], self._U[:0]

    def _history(self) -> SearchHistory:
        self._read_observations()
        y = np.array([o.loss for o in self._seen], dtype=float)
        weight = np.array([o.weight for o in self._seen], dtype=float)
        return SearchHistory(
            self._U, np.where(np.isfinite(y), np.clip(y, -1e300, 1e300), np.nan), weight, self._pending
        )


class RandomOptimizer(BaseOptimizer):
    """Independent draws from the parameters' initial distributions."""

    def _generate_samples(self, size: int) -> list[Sample]:
        return self.space.samples(self.space.draw(size, self.rng))


class ModelOptimizer(BaseOptimizer):
    """Starts with a space-filling design. Then builds a batch point by point, each pending in turn."""

    minimum_observations: int

    def __init__(self, optimization_problem: OptimizationProblem, *, seed: Seed = None) -> None:
        super().__init__(optimization_problem, seed=seed)
        self._design = np.empty((0, self.space.D))

    def _generate_samples(self, size: int) -> list[Sample]:
        history = self._history()
        ready = len(history.y) >= self.minimum_observations and np.isfinite(history.y).sum() >= 2
        for i in range(size):
            if ready and i < MAX_PENDING:
                ranked = self._rank_candidates(replace(history, pending=history.pending[-MAX_PENDING:]))
            else:
                ranked = self._next_of_design(size - i)
            pending = np.vstack([history.pending, self.space.first_new(ranked, history.taken, self.rng)])
            history = replace(history, pending=pending)
        return self.space.samples(history.pending[len(self._pending) :])

    def _next_of_design(self, wanted: int) -> Array:
        if not len(self._design):
            missing = self.minimum_observations - len(self._seen)
            self._design = self.space.latin_hypercube(max(missing, wanted), self.rng)
        point, self._design = self._design[:1], self._design[1:]
        return point

    @abstractmethod
    def _rank_candidates(self, history: SearchHistory) -> Array:
        """Points of the space, the most promising first."""
