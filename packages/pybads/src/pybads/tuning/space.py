"""A problem's parameters as arrays: a row for each sample, a column for each parameter.

See ``axes`` for codes and coordinates. ``U`` always holds coordinates, with shape (n, D).
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpcore.blackbox.bounds import latin_hypercube
from gpcore.types import Array
from pybads.tuning.axes import ChoiceAxis, NumberAxis
from pybads.tuning.parameter import Parameter
from pybads.tuning.validation import ValidationError, check_keys

Sample = dict[str, Any]

MAX_INDICATORS = 32  # Features for one categorical parameter. The cost of the GP grows with them.
MAX_LISTED = 100_000  # A space of up to this many points can be listed, to find those not yet taken.
STEP_CHANCE = 0.7  # The chance that a neighbour on a grid is one step away, rather than drawn afresh.
N_FRESH_DRAWS = 20  # Random points that are tried when all the ranked ones are taken.
SAME = 1e-9  # Coordinates this near to each other differ only by rounding.


class SearchSpace:
    """Converts between samples, codes, coordinates and a GP's features, and draws points."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.names = [p.name for p in parameters]
        self.axes = [p.axis for p in parameters]
        self.D = len(self.axes)
        self.choices = {j: axis for j, axis in enumerate(self.axes) if isinstance(axis, ChoiceAxis)}
        self.numeric = np.array([j not in self.choices for j in range(self.D)])
        sizes = [axis.size for axis in self.axes]
        self.size = math.prod(map(float, sizes))
        self.cell = 1 / np.array(sizes, dtype=float)  # The mean width of a step; 0 if continuous.
        self.continuous = self.cell == 0
        self._indicators = {j: _indicators(len(axis.values)) for j, axis in self.choices.items()}
        indicators = [j for j, table in self._indicators.items() for _ in table.T]
        self.feature_axes = np.array([*np.flatnonzero(self.numeric), *indicators], dtype=int)

    def encode(self, sample: Mapping[str, object]) -> Array:
        """The codes of a sample, which must have exactly our names, with valid values."""
        check_keys(sample, self.names)
        codes = np.empty(self.D)
        for j, name in enumerate(self.names):
            try:
                codes[j] = self.axes[j].code(sample[name])
            except ValidationError as error:
                raise ValidationError(f"parameter {name!r}: {error}") from None
        return codes

    def encode_all(self, samples: Sequence[Mapping[str, object]]) -> Array:
        return np.reshape([self.encode(sample) for sample in samples], (-1, self.D))

    def decode(self, codes: Array) -> Sample:
        return {name: axis.value(code) for name, axis, code in zip(self.names, self.axes, codes, strict=True)}

    def coordinates(self, codes: Array) -> Array:
        return np.column_stack([axis.coordinates(x) for axis, x in zip(self.axes, codes.T, strict=True)])

    def samples(self, U: Array) -> list[Sample]:
        codes = np.column_stack([axis.codes(u) for axis, u in zip(self.axes, U.T, strict=True)])
        return [self.decode(row) for row in codes]

    def snap(self, U: Array) -> Array:
        """The nearest points that are within the bounds and on the grids."""
        U = np.where(self.numeric, U.clip(0.0, 1.0), U)
        for j in np.flatnonzero(self.numeric & ~self.continuous):
            U[:, j] = self.axes[j].coordinates(self.axes[j].codes(U[:, j]))
        return U

    def quantiles(self, Q: Array) -> Array:
        """The points at the quantiles ``Q`` of the initial distributions."""
        U = Q.copy()
        for j, axis in enumerate(self.axes):
            if not (self.continuous[j] and isinstance(axis, NumberAxis) and axis.normal is None):
                U[:, j] = axis.coordinates(axis.quantiles(Q[:, j]))
        return U

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.quantiles(rng.random((n, self.D)))

    def latin_hypercube(self, n: int, rng: np.random.Generator) -> Array:
        """Draws that put one point in each of ``n`` equally likely slices of every axis."""
        return self.quantiles((latin_hypercube(n, self.D, rng) + 1) / 2)

    def features(self, U: Array) -> Array:
        """The numeric coordinates, then an indicator for each category."""
        if not self.choices:
            return U
        indicators = [table[U[:, j].astype(int)] for j, table in self._indicators.items()]
        return np.hstack([U[:, self.numeric], *indicators])

    def neighbours(self, U: Array, rng: np.random.Generator, n_each: int = 8) -> Array:
        """Copies of each row with one parameter drawn afresh, or moved by about a step of its grid."""
        U = np.repeat(U, n_each, axis=0)
        changed = rng.integers(self.D, size=(len(U), 1)) == np.arange(self.D)
        stepping = self.numeric & ~self.continuous & (rng.random((len(U), 1)) < STEP_CHANCE)
        moved = U + np.where(rng.random(U.shape) < 0.5, self.cell, -self.cell)
        return np.where(changed, np.where(stepping, moved, self.draw(len(U), rng)), U)

    def gaps(self, U: Array, u: Array) -> Array:
        """The largest difference of each row from ``u``; a different choice counts as 1 or more."""
        return np.abs(U - u).max(axis=1)

    def first_new(self, ranked: Array, taken: Array, rng: np.random.Generator) -> Array:
        """The first ranked point that is not taken, or else any that is among the least often taken."""
        draws = (self.draw(1, rng)[0] for _ in range(N_FRESH_DRAWS))
        for u in itertools.chain(ranked, draws):
            if not (self.gaps(taken, u) < SAME).any():
                return u
        return rng.choice(self._least_taken(taken)) if self.size <= MAX_LISTED else ranked[0]

    def _least_taken(self, taken: Array) -> Array:
        levels = [axis.coordinates(axis.levels()) for axis in self.axes]
        grid = np.stack(np.meshgrid(*levels), axis=-1).reshape(-1, self.D)
        seen = Counter(map(tuple, taken.round(9).tolist()))
        counts = np.array([seen[tuple(u)] for u in grid.round(9).tolist()])
        return grid[counts == counts.min()]


def _indicators(n_values: int) -> Array:
    """A row for each category, all equally far apart; or nearly so, in fewer columns, if there are many."""
    if n_values <= MAX_INDICATORS:
        return np.eye(n_values)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (n_values, MAX_INDICATORS))
    return signs / math.sqrt(MAX_INDICATORS)
