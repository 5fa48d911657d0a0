"""Error bars hold where trials are few and nearly every draw matches."""

import numpy as np
import pytest

from pyibs import IBS, Likelihood

CASES = [(1, 0.999), (3, 0.98), (1, 0.75), (40, 0.99), (2, 0.994)]


def coin(p, rows, rng):
    return rng.random(len(rows)) < p


def assert_covered(pairs, exact):
    values, sds = np.array(pairs).T
    assert sds.min() > 0
    assert np.mean(np.abs(values - exact) < 2 * sds) > 0.88
    assert np.mean(np.abs(values - exact) < 3 * sds) > 0.94
    assert abs(values.mean() - exact) < 4 * np.sqrt(np.mean(sds**2) / len(sds))


@pytest.mark.parametrize(("n", "p"), CASES)
@pytest.mark.parametrize("shared", [False, True])
def test_first_calls_of_ibs(n, p, shared):
    ibs = IBS(coin, np.ones(n, bool), np.zeros(n) if shared else None)
    assert_covered([ibs.spawn(seed)(p, additional_output="std") for seed in range(200)], -n * np.log(p))


@pytest.mark.parametrize(("n", "p"), CASES)
def test_likelihood(n, p):
    likelihood = Likelihood(lambda p, rows, rng: coin(p, rows["x"], rng), "y", random_seed=0)
    assert_covered([likelihood(p, {"x": np.arange(n), "y": np.ones(n)}) for _ in range(200)], n * np.log(p))
