"""The check that a function still gives its stored values."""

import numpy as np
import pytest

from gpcore.blackbox import Evaluations
from gpcore.blackbox.replicates import _SequentialTest, differ, find_change

X = np.random.default_rng(0).uniform(-1, 1, (40, 2))


def bowl(x):
    return x @ x


def check(before, now, noisy=None, points=X):
    """Return the change that is found, and the calls that it took."""
    calls = []

    def evaluate(fun, X):
        return Evaluations(X, np.array([fun(x) for x in X]), np.full(len(X), np.nan))

    def draw(x):
        calls.append(x)
        return evaluate(now, x[None])

    return find_change(draw, evaluate(before, points), noisy, atol=1e-9), len(calls)


@pytest.mark.parametrize("noisy", [False, None])
def test_an_exact_function_takes_three_calls_and_must_agree_to_rounding(noisy):
    assert check(bowl, lambda x: bowl(x) * (1 + 1e-14), noisy) == (None, 3)
    lowest, highest = np.sort(np.sum(X**2, axis=1))[[0, -1]]
    for edited in (
        lambda x: bowl(x) + 1e-7,
        lambda x: min(bowl(x), highest - 0.01),
        lambda x: max(bowl(x), lowest + 0.01),
        lambda x: np.nan,
    ):
        assert check(bowl, edited, noisy)[0]


def test_a_call_that_fails_now_and_then_is_no_change():
    values = iter([np.nan, 0, np.nan, np.nan, 0, 0])
    assert check(bowl, lambda x: bowl(x) + next(values), False) == (None, 6)


@pytest.mark.parametrize("sds", [np.nan, [1, 2, 0.5, 3]])
def test_the_ratio_averages_one_over_which_value_is_the_stored_one(sds):
    """This identity bounds the false alarms, whatever the noise."""
    y, sd, ratios = np.array([0.3, -1.0, 40.0, 0.3]), np.broadcast_to(sds, 4), []
    for first in range(4):
        test = _SequentialTest(scatters=[0.7])
        test.add(Evaluations(np.zeros((4, 1)), np.roll(y, first), np.roll(sd, first)), 0.0)
        ratios.append(np.exp(test.evidence))
    assert np.mean(ratios) == pytest.approx(1)


@pytest.mark.parametrize("noisy", [True, None])
@pytest.mark.parametrize("law", ["standard_normal", "standard_exponential"])
def test_noise_passes_cheaply_and_a_shift_of_three_sds_does_not(law, noisy):
    noise = getattr(np.random.default_rng(1), law)

    def shifted(by):
        return lambda x: bowl(x) + by + noise()

    changes, calls = zip(*(check(shifted(0), shifted(0), noisy) for _ in range(30)), strict=True)
    assert not any(changes)
    assert np.mean(calls) < 25
    assert all(check(shifted(0), shifted(by), noisy)[0] for by in [3, -3] * 5)


def test_one_noisy_value_is_judged_alone():
    noise = np.random.default_rng(2).standard_normal
    assert not check(lambda x: noise(), lambda x: noise(), True, X[:1])[0]
    assert check(lambda x: noise(), lambda x: 15 + noise(), True, X[:1])[0]


def test_replicates_differ_beyond_rounding_at_any_scale():
    assert not differ(np.array([0.1 + 0.2, 0.3, np.nan]))
    assert differ(np.array([1e-20, 1.1e-20]))
    assert differ(np.array([-1e308, 1e308]))
    assert not differ(np.array([1, 1.001]), negligible=0.01)
