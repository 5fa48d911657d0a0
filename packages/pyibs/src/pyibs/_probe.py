"""Tests that a simulator's responses are fresh, and independent from row to row.

A few *target* rows are simulated many times, in several arrangements. Each test multiplies or sums
differences in rank between responses that a valid simulator makes exchangeable. The signs of its terms are
then fair coin flips, whatever the model, which fixes the rate of false alarms.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.special import chdtrc

from pyibs._columns import as_numbers, number_rows, number_values
from pyibs._types import Array, Column, Counts

Simulate = Callable[[Counts, np.random.Generator], list[Column]]
"""Returns the response columns for the trials at some positions."""

_N_TARGETS = 16  # The most trials that one probe examines.
# Rows in a request, and the p-value below which a suspicion survives. Only a suspect pays for the later
# stages, and a valid simulator fails all three about once in 10**12 tries.
_STAGES = ((2_000, 0.04), (8_000, 1e-2), (128_000, 1e-9))
_CERTAIN = 1e-20  # A p-value that needs no further stage.
_SLOW_MEMORY = 30  # Responses over which a slow dependence, such as learning, is summed.

FROZEN = (
    "The simulator repeats its noise from one request to the next, so the estimate would be wrong and its "
    "SD false. It probably sets a seed, makes a generator of its own from a fixed seed, or reuses stored "
    "noise. Draw every random number from the argument rng."
)
OTHER_ROWS = (
    "The simulator's response to a row depends on the order or the choice of the other rows, as with "
    "rows.shift(), cumsum(), a mean over rows, its own earlier responses or one random number for all. It "
    "gets trials repeated and in any order, so the likelihood would be wrong. Compute such quantities from "
    "the whole data beforehand: data['previous'] = data['choice'].shift(fill_value=0)."
)
OWN_HISTORY = (
    "The simulator's response to a row depends on the order of the rows: it follows its own earlier "
    "responses, or carries noise over from row to row. It gets trials repeated and in any order, so the "
    "likelihood would be wrong. A trial must depend on the observed history instead, given as columns: "
    "data['previous'] = data['choice'].shift(fill_value=0)."
)


class SimulatorError(ValueError):
    """The simulator breaks a rule that the estimate rests on."""

    is_fatal = True
    """Asks a solver not to skip this as one failed evaluation."""


def _rank_differences(first: Column, second: Column) -> Array:
    both = np.concatenate([first, second])
    if (numbers := as_numbers(both)) is not None:
        ranks = number_values(numbers)
    else:
        codes = number_rows([both], len(both))
        if codes.max() == len(both) - 1:  # Objects that cannot be compared.
            return np.zeros(len(first))
        # Labels are numbered as they first appear, which would rank the rare ones of `second` higher.
        ranks = np.random.default_rng(0).permutation(codes.max() + 1).take(codes)
    return (ranks[: len(first)] - ranks[len(first) :]).astype(float)


def _sign_test(terms: Array, group: Counts | None = None) -> float:
    """Return the p-value of the hypothesis that the terms of each group have random signs."""
    group = np.zeros(len(terms), dtype=np.intp) if group is None else group
    total, squares = np.bincount(group, terms), np.bincount(group, terms**2)
    varied = squares > 0
    return float(chdtrc(varied.sum(), (total[varied] ** 2 / squares[varied]).sum())) if varied.any() else 1.0


def _bonferroni(p_values: list[float]) -> float:
    return len(p_values) * min(p_values)


def _test_freshness(first: list[Column], second: list[Column]) -> float:
    """Test whether two requests under different seeds rise and fall together, row by row."""

    def steps(column: Column) -> Array:
        return _rank_differences(column[::2], column[1::2])

    return _bonferroni([_sign_test(steps(a) * steps(b)) for a, b in zip(first, second, strict=True)])


def _test_memory(first: list[Column], second: list[Column]) -> float:
    """Test whether the difference between two requests can be foretold from its earlier rows."""
    differences = list(map(_rank_differences, first, second, strict=True))
    p_values: list[float] = []
    for earlier in differences:
        recent = np.convolve(earlier, np.ones(_SLOW_MEMORY))[: len(earlier)]
        for later in differences:
            products = later[1:] * earlier[:-1], later[2:] * earlier[:-2], later[1:] * recent[:-1]
            p_values += map(_sign_test, products)
    return _bonferroni(p_values)


def _test_once(
    simulate: Simulate, targets: Counts, n_rows: int, rng: np.random.Generator
) -> dict[str, float]:
    """Return a p-value for each fault, from five requests."""
    target = (np.arange(n_rows // 2) * len(targets) // (n_rows // 2)).repeat(2)
    alone, scored = targets[target], rng.random(n_rows) < 0.5
    seeds = rng.integers(2**63, size=3)

    def respond(trials: Counts, seed: int) -> list[Column]:
        # A simulator may return the same buffer each time.
        return [column.copy() for column in simulate(trials, np.random.default_rng(seed))]

    reference, repeated = respond(alone, int(seeds[0])), respond(alone, int(seeds[1]))
    # Under the same seed most differences are exactly zero, which lets a weak effect of the company stand
    # out. The reversed request has its own seed, to expose noise that all rows share.
    others = [
        respond(np.where(scored, alone, filler), int(seeds[0])) for filler in rng.permutation(targets)[:2]
    ]
    others.append([column[::-1] for column in respond(alone[::-1], int(seeds[2]))])
    shifts = [
        _sign_test(_rank_differences(before[scored], after[scored]), target[scored])
        for other in others
        for before, after in zip(reference, other, strict=True)
    ]
    return {
        FROZEN: _test_freshness(reference, repeated),
        OTHER_ROWS: _bonferroni(shifts),
        OWN_HISTORY: _test_memory(reference, repeated),
    }


def find_fault(simulate: Simulate, candidates: Counts, rng: np.random.Generator) -> str | None:
    """Return what is surely wrong with the responses to some of the ``candidates`` trials, if anything."""
    targets = rng.choice(candidates, min(len(candidates), _N_TARGETS), replace=False)
    suspected = [FROZEN, OTHER_ROWS, OWN_HISTORY]
    for n_rows, level in _STAGES:
        p_values = _test_once(simulate, targets, n_rows, rng)
        if not (suspected := [fault for fault in suspected if p_values[fault] < level]):
            return None
        if p_values[suspected[0]] < _CERTAIN:
            break
    return suspected[0]
