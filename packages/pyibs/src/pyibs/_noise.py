"""Random streams that a copy of an object never replays."""

import os
from typing import Self

import numpy as np

from pyibs import _checks
from pyibs._types import Seed


def make_generator(seed: Seed, name: str = "random_seed") -> np.random.Generator:
    """Return the generator for a seed. None draws one from NumPy's global stream."""
    if seed is None:
        return np.random.default_rng(np.random.randint(2**32, size=4, dtype=np.uint32))
    if isinstance(seed, np.random.Generator | np.random.SeedSequence):
        return np.random.default_rng(seed)
    return np.random.default_rng(_checks.count(name, seed, least=0))


class NoiseSource:
    """Holds the generator ``rng``. A pickled, copied or forked object gets a fresh one."""

    rng: np.random.Generator
    """The generator that the simulator is given."""

    def spawn(self, seed: Seed) -> Self:
        """Return a copy with its own random stream and no memory of earlier calls.

        Parameters
        ----------
        seed : int, numpy.random.SeedSequence or numpy.random.Generator
            Fixes all the estimates of the copy, whatever the original has done.

        Returns
        -------
        IBS or Likelihood
            The copy. It shares the data and the simulator.
        """
        child = object.__new__(type(self))
        child.__dict__.update(self.__dict__)
        child._restart(make_generator(seed, "seed"))
        return child

    def _restart(self, rng: np.random.Generator) -> None:
        """Take a new stream. Subclasses also forget what earlier calls taught them."""
        self.rng, self._process = rng, os.getpid()

    def _own_generator(self) -> np.random.Generator:
        if self._process != os.getpid():  # Forked workers would all continue the parent's stream.
            self._restart(np.random.default_rng())
        return self.rng
