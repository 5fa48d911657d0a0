"""Parameters, and priors that are cut to their bounds."""

import math

import numpy as np
import pytest
from scipy import stats

from gpcore.study import Param
from gpcore.study.params import Space, named


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"lower": 1, "upper": 0}, "lower must be below upper"),
        ({"lower": 1, "upper": 1}, "fixed=value"),
        ({"lower": (0, 1)}, "lower must be a number"),
        ({"lower": "0", "upper": 1}, "lower must be a number"),
        ({"lower": 0, "upper": math.nan}, "upper must be a number"),
        ({"lower": 0, "upper": 1, "plausible": (0.5, 2)}, "plausible must be finite"),
        ({"plausible": (0, math.inf)}, "plausible must be finite"),
        ({"plausible": 3}, "must be a pair"),
        ({"lower": 0, "upper": 1, "fixed": 2}, "within the bounds"),
        ({"lower": 0, "periodic": True}, "needs both bounds"),
        ({"lower": 0.5, "upper": 4, "integer": True}, "whole numbers"),
        ({"lower": -2, "upper": -1, "prior": stats.gamma(2)}, "no mass"),
        ({"lower": 0, "upper": 9, "prior": stats.poisson(3)}, "integer=True"),
        ({"prior": stats.gamma}, "valid distribution"),
        ({"prior": stats.norm([0, 1])}, "one variable"),
        ({"prior": stats.norm(0, -1)}, "valid distribution"),
        ({"prior": lambda x: -(x**2)}, "valid distribution"),
    ],
)
def test_a_bad_param_is_refused_with_the_way_out(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Param(**arguments)


@pytest.mark.parametrize(("lower", "upper"), [(-1, 0.5), (0, math.inf), (12, 13), (-13, -12)])
def test_a_cut_normal_prior_is_the_truncated_normal(lower, upper):
    prior, truncated = Param(lower, upper, prior=stats.norm()).cut_prior(), stats.truncnorm(lower, upper)
    x = truncated.median()
    assert prior.log_density(x) == pytest.approx(truncated.logpdf(x), abs=1e-9)
    assert prior.central == pytest.approx(truncated.ppf([0.1, 0.9]))


def test_newer_scipy_distributions_are_cut_alike():
    prior = Param(3, 4, prior=stats.Normal(mu=1, sigma=2)).cut_prior()
    assert prior.log_density(3.5) == pytest.approx(stats.truncnorm(1, 1.5, 1, 2).logpdf(3.5))


@pytest.mark.parametrize("prior", [None, stats.poisson(3), stats.norm(4, 2)])
def test_an_integer_prior_sums_to_one_over_its_values(prior):
    space = Space({"k": Param(2, 7, integer=True, prior=prior)}, use_priors=True)
    assert np.exp(space.log_prior(np.arange(2.0, 8)[:, None])).sum() == pytest.approx(1)


def test_only_a_prior_in_use_confines_the_bounds():
    params = {"a": Param(-5, 5, prior=stats.gamma(2))}
    assert Space(params, use_priors=True).box.lb == 0
    assert Space(params, use_priors=False).box.lb == -5
    assert Space(params, use_priors=False).log_prior(np.array([-1.0])) == 0


def test_an_unbounded_parameter_needs_a_plausible_range_or_a_prior():
    with pytest.raises(ValueError, match="'rate'.*plausible"):
        Space({"rate": Param(0, None)}, use_priors=False)
    box = Space({"rate": Param(0, None, prior=stats.expon())}, use_priors=False).box
    assert [*box.plb, *box.pub] == pytest.approx([-math.log(0.9), -math.log(0.1)])


def test_values_reach_the_likelihood_by_name_and_in_their_own_types():
    params = {
        "n": Param(fixed=np.int64(3)),
        "angle": Param(0, 360, periodic=True),
        "lapse": Param(fixed=0.0),
        "k": Param(0, 5, integer=True),
    }
    values = named(params, np.array([370.0, 2.4]))
    assert list(values.items()) == [("n", 3), ("angle", 10.0), ("lapse", 0.0), ("k", 2)]
    assert list(map(type, values.values())) == [int, float, float, int]


def test_a_small_value_on_a_logarithmic_scale_is_not_on_its_bound():
    space = Space(
        {"a": Param(1e-6, 1e3), "b": Param(0, 1), "c": Param(0, 1, periodic=True)}, use_priors=False
    )
    assert space.near_bounds(np.array([1e-3, 1.0, 0.0]), 1e-4).tolist() == [False, True, False]


@pytest.mark.parametrize("params", [{}, [Param(0, 1)], {"a": (0, 1)}, {"a": 0.5}, {3: Param(0, 1)}])
def test_params_must_be_a_dict_of_param(params):
    with pytest.raises(TypeError, match="params must"):
        Space(params, use_priors=False)
