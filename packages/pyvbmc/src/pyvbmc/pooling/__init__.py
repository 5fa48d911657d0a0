"""Hierarchical models for any likelihood or simulator, from the subjects' own posteriors.

``rounds`` holds :func:`pool`. Each round turns the ``subjects``' runs into ``likelihoods``, draws the
parameters of the ``model`` by ``sampling``, and runs again the subjects whose runs looked elsewhere.
"""

from pyvbmc.pooling.population import Population, ShrunkPosterior
from pyvbmc.pooling.rounds import pool

__all__ = ["Population", "ShrunkPosterior", "pool"]
