"""Simulators that would give a wrong likelihood are refused with the cause, and valid ones are not."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit

from pyibs import IBSSamplingError, Likelihood, _probe

X = np.resize([-1.0, -0.3, 0.4, 1.2], 60)
DATA = {"x": X, "y": X > 0}
STORED = np.random.default_rng(0).standard_normal(200_000)


def seeds_the_global_stream(x, rng):
    np.random.seed(1)
    return np.random.normal(x) > 0


def learns_from_its_own_choices(x, rng):
    value, choices = 0.0, []
    for chance, luck in rng.random((len(x), 2)):
        choices.append(chance < expit(3 * value))
        value += 0.05 * ((luck < 0.5) * (2 * choices[-1] - 1) - value)
    return np.array(choices)


@pytest.mark.parametrize(
    ("respond", "cause"),
    [
        (lambda x, rng: np.random.default_rng(42).normal(x) > 0, "repeats its noise"),
        (seeds_the_global_stream, "repeats its noise"),
        (lambda x, rng: rng.normal(x) + 0.7 * STORED[: len(x)] > 0, "repeats its noise"),
        (lambda x, rng: np.cumsum(rng.random(len(x)) > 0.85) % 2 == 0, "own earlier responses"),
        (lambda x, rng: np.cumsum(rng.random(len(x)) > 0.4) % 2 == 0, "own earlier responses"),
        (lambda x, rng: x + lfilter([1], [1, -0.3], rng.normal(0 * x)) > 0, "own earlier responses"),
        (learns_from_its_own_choices, "own earlier responses"),
    ],
)
def test_the_cause_is_named(respond, cause):
    with pytest.raises(ValueError, match=cause):
        Likelihood(lambda p, rows, rng: respond(rows["x"], rng), "y", random_seed=0)({}, DATA)


def test_a_fault_stands_at_parameters_that_hide_it():
    likelihood = Likelihood(lambda p, rows, rng: np.cumsum(rng.random(len(rows["x"])) > p) % 2, "y")
    for stay in (0.9, 0.5):
        with pytest.raises(ValueError, match="own earlier responses"):
            likelihood(stay, DATA)


OWN_GENERATOR = np.random.default_rng(0)
VALID = {
    "rare events": lambda x, rng: [rng.random(len(x)) < 0.002],
    "no noise": lambda x, rng: [x > 0],
    "a generator of its own": lambda x, rng: [OWN_GENERATOR.normal(x) > 0],
    "tied responses": lambda x, rng: [(y := rng.normal(x)) > 0, np.where(y > 1, np.nan, y)],
}


@pytest.mark.parametrize("kind", VALID)
def test_p_values_of_valid_simulators_are_no_smaller_than_chance(kind):
    rng = np.random.default_rng(0)
    tests = [
        _probe._test_once(lambda trials, rng: VALID[kind](X[trials], rng), np.arange(4), 1000, rng)
        for _ in range(100)
    ]
    assert all(sum(test[fault] < 0.04 for test in tests) <= 10 for fault in tests[0])


def test_noise_that_is_stored_for_each_trial_is_named():
    likelihood = Likelihood(lambda p, rows, rng: rows["x"] + STORED[rows["trial"]] > 0, "y", max_iter=1000)
    with pytest.raises(IBSSamplingError, match="stored or seeded trial by trial"):
        likelihood.spawn(0)({}, DATA | {"trial": np.arange(60)})
