"""How many starts ``fit`` makes by default."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pybads
from pybads import Param

PARAMS = {name: Param(-5, 5, plausible=(-2, 2)) for name in "ab"}


def one_peak(p, _):
    return -20 * ((p["a"] - 0.5) ** 2 + (p["b"] + p["a"]) ** 2)


def three_peaks(p, _):
    """The start is on the lowest peak, and the highest lies outside the plausible box."""
    peaks = {(0, 0): 0, (-2, 2): 1, (3, -3): 2}
    return max(height - 5 * ((p["a"] - a) ** 2 + (p["b"] - b) ** 2) for (a, b), height in peaks.items())


def test_starts_that_end_in_a_known_basin_halve_the_cost():
    adaptive, fixed = (pybads.fit(one_peak, PARAMS, n_starts=n, seed=0) for n in (None, 11))
    assert adaptive.log_likelihood == pytest.approx(0, abs=1e-3)
    assert adaptive.n_agree == len(adaptive.starts) == len(fixed.starts) == 11
    assert adaptive.func_count < fixed.func_count / 2
    assert not any(start.joined for start in fixed.starts)


def test_starts_go_on_while_new_peaks_turn_up_whatever_the_workers():
    fit = pybads.fit(three_peaks, PARAMS, seed=0)
    assert fit.log_likelihood == pytest.approx(2, abs=1e-3)
    assert {round(start.score) for start in fit.starts} == {0, 1, 2}
    assert len(fit.starts) > len(pybads.fit(one_peak, PARAMS, seed=0).starts)
    with ThreadPoolExecutor(3) as executor:
        parallel = pybads.fit(three_peaks, PARAMS, seed=0, executor=executor)
    for ours, theirs in zip(fit.starts, parallel.starts, strict=True):
        np.testing.assert_array_equal(ours.evaluations.X, theirs.evaluations.X)


def test_a_checkpoint_and_a_saved_fit_keep_the_starts(tmp_path):
    first, again = (pybads.fit(three_peaks, PARAMS, seed=0, checkpoint=tmp_path / "study") for _ in range(2))
    first.save(tmp_path / "fit.zip")
    for other in (again, pybads.Fit.load(tmp_path / "fit.zip")):
        assert [(s.score, s.joined) for s in other.starts] == [(s.score, s.joined) for s in first.starts]
