"""Awkward but ordinary input. ``q`` has its minimum, 0, at (0.3, -0.7)."""

import logging
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import rosen

from pybads import BADS
from pybads.search.walls import behind_wall

pytestmark = pytest.mark.filterwarnings("error")


def q(x):
    return (x[0] - 0.3) ** 2 + (x[1] + 0.7) ** 2


def make(fun=q, x0=(1, 1), box=(-5, 5, -2, 2), seed=0, cons=None, known=None, **options):
    options = {"display": "off", "random_seed": seed, "max_fun_evals": 100, **options}
    return BADS(fun, x0, *box, cons, options, precomputed_evaluations=known)


def recorded(fun):
    def wrapped(x):
        wrapped.calls.append(tuple(x))
        return fun(x)

    wrapped.calls = []
    return wrapped


def edits_its_argument(x):
    x -= [0.3, -0.7]
    return x[0] ** 2 + x[1] ** 2


@pytest.mark.parametrize("wrap", [list, tuple, pd.Series, np.atleast_2d, np.float32, np.int64])
def test_containers_give_the_same_run(wrap):
    x0, *box = (wrap([value, value]) for value in (1, -5, 5, -2, 2))
    np.testing.assert_array_equal(make(q, x0, box).optimize().x, make().optimize().x)


@pytest.mark.parametrize(
    "fun",
    [
        *(lambda x, wrap=wrap: wrap(q(x)) for wrap in (np.array, np.atleast_2d, pd.Series, lambda y: [y])),
        edits_its_argument,
    ],
)
def test_forms_of_the_target_give_the_same_run(fun):
    result = make(fun).optimize()
    assert type(result.fval) is float
    np.testing.assert_array_equal(result.x, make().optimize().x)


def test_one_variable_from_a_start_that_float32_rounds_past_its_bound():
    result = make(lambda x: 100 * (x[0] + 0.4) ** 2, np.float32(0.1), (-1, 0.1, -1, 0.1)).optimize()
    assert result.x == pytest.approx([-0.4], abs=5e-3)
    assert result.x0 == 0.1


@pytest.mark.parametrize(
    ("fun", "x0", "box", "minimum"),
    [
        (lambda x: q(x) + 1e9, (1, 1), (-5, 5, -2, 2), 1e9),
        (lambda x: 7.0, (1, 1), (-5, 5, -2, 2), 7),
        (lambda x: np.floor(4 * np.sqrt(q(x))), (1, 1), (-5, 5, -2, 2), 0),
        (lambda x: x[0] + (x[1] - 0.2) ** 2, (0.5, 0.5), (0, 1, 0, 1), 0),
        (lambda x: np.log(x[0] / 0.003) + np.log(x[1]) ** 2, (2, 2), (0.003, 70, 0.1, 10), 0),
        (lambda x: -np.log(x[0] / 70) + np.log(x[1]) ** 2, (2, 2), (0.003, 70, 0.1, 10), 0),
        (q, (5, -5), (-5, 5, -2, 2), 0),
        (lambda x: q(x - 1.7e9), np.ones(2) + 1.7e9, np.array([-5, 5, -2, 2]) + 1.7e9, 0),
        (lambda x: q(x * 1e12), (1e-12, 1e-12), np.array([-5, 5, -2, 2]) * 1e-12, 0),
        (lambda x: q(x - 40), (1, 1), (-np.inf, np.inf, -2, 2), 0),
    ],
)
def test_offsets_plateaus_and_bounds(fun, x0, box, minimum):
    fun = recorded(fun)
    assert make(fun, x0, box, uncertainty_handling=False).optimize().fval - minimum < 1e-3
    assert np.min(fun.calls) >= box[0]
    assert np.max(fun.calls) <= box[1]
    assert len(set(fun.calls)) == len(fun.calls)


@pytest.mark.parametrize(
    ("scale", "tol_fun"),
    [(1e-9, None), (1e-9, 1e-12), (1e-5, None), (1e-200, None), (1e12, None), (1e250, None)],
)
@pytest.mark.parametrize("seed", range(2))
def test_units_of_the_values_do_not_matter(scale, tol_fun, seed):
    result = make(
        lambda x: scale * rosen(x), (-1.5, 1.5), seed=seed, max_fun_evals=300, tol_fun=tol_fun
    ).optimize()
    assert rosen(result.x) < 1e-2


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
def test_the_scale_of_the_noise_is_learned(scale):
    rng, options = np.random.default_rng(0), {"uncertainty_handling": True, "max_fun_evals": 120}
    results = [
        make(lambda x: scale * (q(x) + 0.3 * rng.normal()), seed=s, **options).optimize() for s in range(3)
    ]
    assert np.median([q(result.x) for result in results]) < 0.05


@pytest.mark.parametrize("penalty", [1e3, 1e10, 1e160, np.finfo(float).max])
@pytest.mark.parametrize("x0", [(-1, -1), (1.5, 1.5)])
def test_any_finite_penalty_is_survived(penalty, x0):
    result = make(lambda x: penalty if x.sum() > 0.5 else q(x), x0).optimize()
    assert result.fval == q(result.x) < 1e-3


def test_the_result_is_never_worse_than_the_start_or_a_supplied_point():
    centre = np.array([0.123456789, -0.7654321])
    assert make(lambda x: np.abs(x - centre).sum(), centre).optimize().fval == 0
    result = make(known=([[2, 2], [0.3, -0.7]], [q([2, 2]), 0]), max_fun_evals=10).optimize()
    assert (result.fval, *result.x, result.precomputed_observations) == (0, 0.3, -0.7, 2)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ZeroDivisionError, None])
def test_a_run_carries_on_after_a_failure_as_if_unbroken(fault):
    def flaky(x):
        if len(fun.calls) != 25:
            return rosen(x)
        if fault:
            raise fault
        return np.nan

    bads = make(fun := recorded(flaky))
    with pytest.raises(fault or ValueError, match=None if fault else r"finite real-valued scalar. At x = \["):
        bads.optimize()
    assert (bads.result().fval, bads.result().success) == (min(map(rosen, fun.calls[:24])), False)
    result, unbroken = bads.optimize(), make(expected := recorded(rosen)).optimize()
    assert fun.calls[:24] + fun.calls[25:] == expected.calls
    assert (result.fval, result.func_count) == (unbroken.fval, unbroken.func_count)


def test_a_point_that_fails_again_does_not_block_the_run():
    bads = make(lambda x: np.nan if x[0] == 1 else q(x), uncertainty_handling=False)
    with pytest.raises(ValueError, match="on_failure='skip'"):
        bads.optimize()
    assert bads.optimize().fval < 1e-3


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("failure", [lambda: np.nan, lambda: -np.inf, lambda: 1 / 0])
def test_failures_can_be_skipped_and_counted(failure, noise):
    rng = np.random.default_rng(0)
    fun = recorded(lambda x: failure() if x[0] > 0.6 else q(x) + noise * rng.normal())
    result = make(fun, on_failure="skip").optimize()
    assert q(result.x) < 1e-3 + noise
    assert 0 < result.failure_count == sum(x[0] > 0.6 for x in fun.calls) < result.func_count / 2


def test_a_target_that_always_fails_is_reported():
    with pytest.raises(RuntimeError, match=r"All 100 evaluations .* ZeroDivisionError"):
        make(lambda x: 1 / 0, on_failure="skip").optimize()


@pytest.mark.parametrize("declared", [None, True])
@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("budget", [1, 2, 3, 5, 10, 15, 25, 40])
def test_the_budget_is_never_exceeded(budget, noise, declared):
    rng = np.random.default_rng(0)
    fun = recorded(lambda x: q(x) + noise * rng.normal())
    result = make(fun, max_fun_evals=budget, uncertainty_handling=declared).optimize()
    assert len(fun.calls) == result.func_count <= budget
    if noise and budget >= 10:
        assert set(fun.calls[-len(result.yval_vec) :]) == {tuple(result.x)}
        assert result.fval == pytest.approx(np.mean(result.yval_vec))


@pytest.mark.parametrize("seed", range(3))
def test_a_thin_feasible_region_is_followed(seed):
    fun = recorded(q)
    result = make(fun, (0.1, 0.1), seed=seed, cons=lambda X: np.abs(X[:, 0] - X[:, 1]) > 1e-3).optimize()
    assert result.fval < 0.502
    assert np.abs(np.diff(fun.calls)).max() <= 1e-3


def test_want_of_feasible_points_is_not_a_success():
    result = make(q, (0.1, 0.1), cons=lambda X: X[:, 0] != X[:, 1]).optimize()
    assert not result.success
    assert "no feasible point" in result.message


@pytest.mark.parametrize("seed", range(3))
def test_a_minimum_on_the_edge_of_a_cliff_is_found(seed):
    assert make(lambda x: 1e10 if x.sum() > -1 else q(x), (-1, -1), seed=seed).optimize().fval < 0.19


@pytest.mark.parametrize("seed", range(8))
def test_flat_values_are_explored(seed):
    def steps(x):
        return 2 if x[0] <= 1 else 0 if x[0] < 1.8 else 2.2

    assert make(steps, (3, 0), (None, None, -5, 5), seed).optimize().fval == 0


@pytest.mark.parametrize("seed", range(10))
def test_discrete_noise_is_not_taken_for_none(seed):
    rng = np.random.default_rng(seed)
    result = make(lambda x: rng.binomial(5, min(0.95, 0.3 + 0.2 * q(x))), seed=seed).optimize()
    assert result.target_type == "stochastic"
    assert result.fsd > 0


@pytest.mark.parametrize("sd", [0, 0.01])
def test_a_supplied_sd_may_be_zero_and_come_in_a_list(sd):
    rng = np.random.default_rng(0)
    assert q(make(lambda x: [q(x) + sd * rng.normal(), sd], specify_target_noise=True).optimize().x) < 5e-3


def test_global_state_is_left_alone():
    handlers, state = list(logging.root.handlers), pickle.dumps(np.random.get_state())
    make().optimize()
    assert (logging.root.handlers, pickle.dumps(np.random.get_state())) == (handlers, state)


def test_none_in_a_list_of_bounds_is_no_bound():
    result = make(lambda x: np.sum((x + 7) ** 2), box=([None, -5], None, -2, 2)).optimize()
    np.testing.assert_allclose(result.x, [-7, -5], atol=0.05)


def test_labelled_vectors_in_different_orders_are_refused():
    x0, lower = pd.Series({"a": 0, "b": 1}), pd.Series({"b": -3, "a": -4})
    with pytest.raises(ValueError, match="same order"):
        make(x0=x0, box=(lower, 5, -2, 2))
    assert make(x0=x0, box=(lower[["a", "b"]], 5, -2, 2)).x0.tolist() == [[0, 1]]


def test_repeats_of_the_best_point_do_not_make_the_rest_a_wall():
    assert not behind_wall(np.array([1, 1, 1, 1, 2, 3, 5]) * 1e20).any()


def test_a_masked_value_is_a_failure_and_not_the_number_beneath():
    def fun(x):
        return np.ma.log(x[:1]) ** 2 + (x[1] + 0.7) ** 2 + 1

    with pytest.raises(ValueError, match="returned nan"):
        make(fun).optimize()
    assert make(fun, on_failure="skip").optimize().fval == pytest.approx(1, abs=0.01)
    with pytest.raises(ValueError, match="row 1 is not"):
        make(known=([[0, 0], [1, 0]], np.ma.masked_less([1.0, -999.0], 0)))


def test_the_result_of_a_lambda_pickles():
    result = make(lambda x: q(x)).optimize()
    copied = pickle.loads(pickle.dumps(result))
    assert copied.fun(copied.x) == result.fval
    assert pickle.loads(pickle.dumps(copied)).fval == result.fval
    assert pickle.loads(pickle.dumps(make().optimize())).fun is q


def closed_with(values, scale=1.0):
    """Return the result of a noisy run whose final samples have these values."""
    rng, bads = np.random.default_rng(0), make(None, uncertainty_handling=True, on_failure="skip")
    while len(X := bads.ask(1)) and not bads._run.engine.n_final:
        bads.tell(X, scale * (q(X[0]) + 0.3 * rng.normal()))
    bads.tell(bads.ask(10), scale * np.resize(values, 10))
    return bads.result()


def test_final_samples_that_tie_do_not_claim_an_exact_value():
    assert closed_with([0.0]).fsd == pytest.approx(0.3 / np.sqrt(10), rel=0.4)


def test_the_standard_error_does_not_underflow():
    assert closed_with([1.0, -1.0], 1e-200).fsd / 1e-200 == pytest.approx(1 / 3)


def test_the_history_of_a_noisy_run_in_huge_units():
    rng = np.random.default_rng(0)
    bads = make(lambda x: 1e200 * (q(x) + 0.3 * rng.normal()))
    bads.optimize()
    assert 0 < bads.iteration_history["fsd"][-1] < 0.3e200


def test_final_samples_that_all_fail_are_reported():
    result = closed_with([np.nan])
    assert not result.success
    assert "failed at every final evaluation" in result.message


def test_a_noisy_value_without_final_samples_is_called_selected():
    rng = np.random.default_rng(0)
    for wanted in (0, 5):
        result = make(lambda x: q(x) + rng.normal(), noise_final_samples=wanted).optimize()
        assert ("selected minimum" in result.message) == (wanted == 0)


@pytest.mark.parametrize(("reported", "fsd", "warns"), [(0, 1, False), (0.01, 0.01, True), (1, 1, False)])
def test_understated_sds_do_not_pass_silently(reported, fsd, warns, caplog):
    rng = np.random.default_rng(0)
    result = make(lambda x: (q(x) + rng.normal(), reported), specify_target_noise=True).optimize()
    assert result.fsd == pytest.approx(fsd / np.sqrt(10), rel=0.6)
    assert ("fsd is too small" in caplog.text) == warns
