"""Guess the symmetries of a posterior: labels that swap, signs that flip, and shares that reflect.

Most real multimodality is of this kind. One evaluation at the image of the best point refutes a wrong guess,
but there are many guesses, so the evaluations so far rank them first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from gpcore.blackbox.log import Evaluations
from gpcore.records import record
from gpcore.types import Array
from pyvbmc.engine.model import squared_norms
from pyvbmc.engine.surrogate import Surrogate
from pyvbmc.engine.territory import Symmetry
from pyvbmc.engine.training_set import bulk_depth
from pyvbmc.parameter_transformer import ParameterTransformer

Pairs = tuple[tuple[int, int], ...]

# The log odds of a kind of guess, before the evaluations are consulted.
_ALL_LABELS, _ONE_PAIR, FLIP, _SEVERAL_FLIPS = 0.0, -2.0, -1.0, -2.0
_MAX_GUESSES = 400  # Beyond about 20 like variables, the rest would cost more time than they are worth.


@record("pyvbmc.SymmetryGuess")
@dataclass(frozen=True, eq=False)
class SymmetryGuess:
    """A possible symmetry: variable ``i`` takes the value of ``order[i]``, mirrored if ``flips[i]``."""

    order: Array
    flips: Array
    log_odds: float = 0.0

    def image(self, points: Array, transformer: ParameterTransformer) -> Array:
        """Return the images (N, D) on the user's scale, where a likelihood has its symmetries."""
        X, free = transformer.inverse(points), transformer.free
        swapped = X[:, free[self.order]]
        X[:, free] = np.where(self.flips, _is_share(transformer) - swapped, swapped)
        return transformer(X)

    def symmetry(self, transformer: ParameterTransformer) -> Symmetry:
        """Return the map in internal coordinates. It equals ``image`` if the bounds and priors are alike."""
        centres, scales = np.array([(axis.centre, axis.scale) for axis in transformer.axes]).T
        signs = np.where(self.flips, -1.0, 1.0)
        slopes, shifts = signs * scales[self.order] / scales, (signs * centres[self.order] - centres) / scales
        return Symmetry(self.order, slopes, shifts)


def guesses(transformer: ParameterTransformer) -> list[SymmetryGuess]:
    """Return the guesses that the bounds allow, each once, the likelier kinds first."""
    n_dims = len(transformer.free)
    found: dict[tuple[int, ...], SymmetryGuess] = {}
    for pairs, flipped, log_odds in islice(_patterns(transformer), 10 * _MAX_GUESSES):
        order, flips = np.arange(n_dims), np.isin(np.arange(n_dims), flipped)
        for i, j in pairs:
            order[[i, j]] = j, i
        if pairs or flips.any():
            found.setdefault((*order, *flips), SymmetryGuess(order, flips, log_odds))
    return sorted(found.values(), key=lambda guess: -guess.log_odds)[:_MAX_GUESSES]


def _patterns(transformer: ParameterTransformer) -> Iterator[tuple[Pairs, list[int], float]]:
    """Yield the pairs to swap, the variables to mirror, and the log odds."""
    lb, ub, plb, pub = transformer.free_bounds
    alike = (lb[:, None] == lb) & (ub[:, None] == ub)
    identical = alike & (plb[:, None] == plb) & (pub[:, None] == pub)
    shares, signed = (np.flatnonzero(mask).tolist() for mask in (_is_share(transformer), (lb < 0) & (ub > 0)))
    yield from (((), [i], FLIP) for i in signed)
    yield from (((), [j for j in signed if identical[i, j]], FLIP) for i in signed)
    yield (), signed, _SEVERAL_FLIPS
    yield (), shares, _SEVERAL_FLIPS
    pair_list = [pair for pair in combinations(range(len(lb)), 2) if alike[pair]]
    swaps = [(pairs, _ALL_LABELS) for likeness in (identical, alike) for pairs in _label_swaps(likeness)]
    for pairs, log_odds in swaps + [((pair,), _ONE_PAIR) for pair in pair_list]:
        unswapped = [i for i in shares if i not in np.ravel(pairs)]
        yield pairs, unswapped, log_odds
        yield pairs, [], log_odds + FLIP if unswapped else log_odds
        yield from ((pairs, [i], log_odds + FLIP) for i in unswapped)
    yield from (((), list(pair), _SEVERAL_FLIPS) for pair in combinations(signed, 2))


def _label_swaps(alike: Array) -> Iterator[Pairs]:
    """Yield ways to exchange two components of a model, whose parameters lie a fixed distance apart.

    That holds for ``mean_1, mean_2, sd_1, sd_2`` and for ``mean_1, sd_1, mean_2, sd_2`` alike.
    """
    n_dims = len(alike)
    rank = np.tril(alike, -1).sum(axis=1)  # Each variable's place among its like.
    for distance in range(1, n_dims):
        possible = [(i, i + distance) for i in range(n_dims - distance) if alike[i, i + distance]]
        by_rank = ([pair for pair in possible if rank[pair[0]] == place] for place in range(rank.max()))
        for ordered in (possible, possible[::-1], *by_rank):
            pairs: list[tuple[int, int]] = []
            for pair in ordered:
                if not np.isin(pair, pairs).any():
                    pairs.append(pair)
            if pairs:
                yield tuple(pairs)


def _is_share(transformer: ParameterTransformer) -> Array:
    """Return which variables could be a probability whose complement is one too."""
    lb, ub = transformer.free_bounds[:2]
    return (lb >= 0) & (ub <= 1) & (lb < 0.5) & (ub > 0.5)


def support(guess: SymmetryGuess, surrogate: Surrogate, log: Evaluations) -> float:
    """Return the log odds that the evaluations give a guess, which cost nothing.

    Under a symmetry, a far point whose image lies nearer to the mode is as high as that image. So its
    distance from the nearer of the two modes should explain its depth better than that from the known one.
    """
    bulk, transformer = bulk_depth(log.U.shape[1]), surrogate.frame.transformer
    depths = np.log(bulk + np.clip(surrogate.data.top - log.y, 0, 1e100))
    direct, mirrored = (
        np.log(bulk + squared_norms(surrogate.whiten(points)) / 2)
        for points in (log.U, guess.image(log.U, transformer))
    )
    is_far = direct > np.log(3 * bulk)
    if is_far.sum() < 3:
        return 0.0
    before, after = (
        np.var((depths - fitted)[is_far]) + 0.01 for fitted in (direct, np.minimum(direct, mirrored))
    )
    return float(is_far.sum() / 2 * np.log(before / after))
