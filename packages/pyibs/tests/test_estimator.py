"""The mathematics of the block-and-tail estimator, and the sampler that feeds it."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from pyibs import _special
from pyibs._block_and_tail import DrawPlan, Tally
from pyibs._responses import Responses
from pyibs._simulator import DrawLimits, Sampler
from pyibs._statistic import Statistic
from pyibs._streams import Streams


@pytest.fixture(autouse=True)
def one_copy(monkeypatch):
    monkeypatch.setattr("pyibs._streams.MIN_ERROR_TERMS", 1)


def outcomes(p, block, matches):
    """Yield the probability, a and b of every way in which one stream can stop."""
    paths, n = {(0,) * len(p): 1.0}, 0
    while sum(paths.values()) > 1e-14:
        n, going = n + 1, defaultdict(float)
        for hits, mass in paths.items():
            for cell, chance in enumerate([*p, 1 - sum(p)]):
                after = tuple(h + (c == cell) for c, h in enumerate(hits))
                if n >= block and all(h >= m for h, m in zip(after, matches, strict=True)):
                    yield mass * chance, np.add(after if n == block else hits, 1), n + (n == block)
                elif mass * chance > 1e-20:
                    going[after] += mass * chance
        paths = going


@pytest.mark.parametrize(
    ("p", "weights", "block", "matches"),
    [
        ([0.3], [1], 1, [1]),
        ([0.2], [2], 12, [3]),
        ([0.95], [1], 4, [4]),
        ([0.4, 0.6], [3, 5], 6, [1, 1]),
        ([0.4, 0.35], [1, 4], 3, [2, 1]),
    ],
)
def test_estimate_and_variance_are_unbiased_over_all_outcomes(p, weights, block, matches):
    streams, weight = Streams(np.zeros(len(p)), Responses([np.arange(len(p))])), np.array(weights, float)
    rows = []
    for mass, a, b in outcomes(p, block, matches):
        statistic = Statistic(streams, weight, a - 1, np.array([b - 1]), a, np.array([b]))
        rows.append((mass, weight @ statistic.neg_log_p(), statistic.stream_variances()[0]))
    mass, value, variance = np.array(rows).T
    exact = -weight @ np.log(p)
    assert mass @ value == pytest.approx(exact, abs=1e-9)
    assert mass @ variance == pytest.approx(mass @ (value - exact) ** 2, abs=1e-9)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    seed=st.integers(0, 10**6),
    n_values=st.sampled_from([1, 2, 7]),
    n_columns=st.integers(1, 2),
    dtype=st.sampled_from([int, float, str, object]),
    max_mem=st.sampled_from([3, 40, 10**4]),
    max_samples=st.sampled_from([2, 10**4]),
)
def test_batched_sampling_equals_drawing_one_at_a_time(
    seed, n_values, n_columns, dtype, max_mem, max_samples
):
    rng = np.random.default_rng(seed)
    design, observed = rng.integers(4, size=9), rng.integers(n_values, size=(9, n_columns)).astype(dtype)
    responses = Responses.from_matrix(observed)
    streams = Streams(design, responses)
    tape = rng.integers(n_values + 1, size=(4, 8_000, n_columns)).astype(dtype)
    played = np.zeros(4, dtype=int)

    def simulate(rows, n_rows):
        assert n_rows == len(rows) <= max_mem
        out = np.empty((n_rows, n_columns), tape.dtype)
        for row in set(rows):
            n = np.sum(rows == row)
            out[rows == row] = tape[row, played[row] : played[row] + n]
            played[row] += n
        return list(out.T)

    n_cells, n_streams = len(streams.stream), len(streams.trial)
    plan = DrawPlan(rng.integers(1, 30, n_streams), rng.integers(1, 4, n_cells), np.full(n_cells, 0.3))
    sampler = Sampler(simulate, design, responses, DrawLimits(10**5, max_samples, max_mem))
    statistic = Tally(streams, sampler, np.ones(n_cells), np.ones(n_cells, int)).complete(plan)
    for stream, trial in enumerate(streams.trial):
        cells = np.flatnonzero(streams.stream == stream)
        hits = (
            (tape[design[trial], :, None] == observed[streams.cell_trial[cells]]).all(axis=2).cumsum(axis=0)
        )
        stop = np.argmax((hits >= plan.matches[cells]).all(axis=1)) + 1
        kept = max(plan.block[stream], stop - 1)
        assert statistic.b[stream] == kept + 1
        assert statistic.a[cells].tolist() == (hits[kept - 1] + 1).tolist()


def test_special_functions_agree_with_scipy_across_the_table_s_end():
    n = np.array([1, 2, 50, 2047, 2048, 2049, 10**9])
    assert _special.digamma(n) == pytest.approx(special.digamma(n), rel=1e-14)
    assert _special.trigamma(n) == pytest.approx(special.polygamma(1, n), rel=1e-13)
