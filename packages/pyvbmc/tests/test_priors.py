"""Priors: their densities, draws and checks."""

import numpy as np
import pytest
from scipy import integrate, stats

from pyvbmc.priors import (
    Prior,
    Product,
    SciPy,
    SmoothBox,
    SplineTrapezoidal,
    Trapezoidal,
    UniformBox,
    UserFunction,
    convert_to_prior,
)

BOXES = [UniformBox(-3, 4), Trapezoidal(-3, -2, 1, 4), SplineTrapezoidal(-3, -2, 1, 4), SmoothBox(-2, 1, 0.8)]


@pytest.mark.parametrize("prior", BOXES, ids=repr)
def test_density_is_normalised_and_draws_follow_it(prior):
    x = np.linspace(-8, 8, 64_001)
    cdf = integrate.cumulative_trapezoid(prior.pdf(x, keepdims=False), x, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-4)
    draws = prior.sample(50_000, rng=0)
    assert draws.shape == (50_000, 1)
    assert stats.kstest(draws[:, 0], lambda v: np.interp(v, x, cdf)).pvalue > 1e-3


def test_densities_match_their_formulas():
    x = np.linspace(-4, 5, 37)
    assert BOXES[0].pdf(x)[:, 0] == pytest.approx(stats.uniform(-3, 7).pdf(x))
    assert BOXES[1].pdf(x)[:, 0] == pytest.approx(stats.trapezoid(1 / 7, 4 / 7, -3, 7).pdf(x))
    assert BOXES[2].pdf(-2.75).item() == pytest.approx((3 / 16 - 2 / 64) / 5)
    assert BOXES[3].pdf(1.8).item() == pytest.approx(np.exp(-0.5) / (3 + 0.8 * np.sqrt(2 * np.pi)))


def test_parameters_broadcast_and_shapes_follow_the_points():
    prior = Trapezoidal(0, [1, 2], np.array([[3, 4]]), 5)
    assert (prior.D, prior.a.shape, UniformBox(0, 1, D=3).D) == (2, (2,), 3)
    assert prior.pdf([2, 3]).item() == pytest.approx(1 / 3.5**2)
    assert prior.log_pdf([2, 3]).shape == (1, 1)
    assert prior.log_pdf(np.ones((4, 2)), keepdims=False).shape == (4,)
    assert prior.log_pdf([2, 7]).item() == -np.inf
    assert np.array(prior.support()).tolist() == [[0, 0], [5, 5]]
    with pytest.raises(ValueError, match=r"x must have shape \(2,\)"):
        prior.pdf([1, 2, 3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: UniformBox(1, 1), "a < b"),
        (lambda: UniformBox(0, np.inf), "b must be finite"),
        (lambda: UniformBox([0, 0], [1, 1, 1]), "one length"),
        (lambda: UniformBox([0, 0], 1, D=3), "one length"),
        (lambda: SplineTrapezoidal(0, 2, 1, 3), "a < u < v < b"),
        (lambda: SmoothBox(0, 1, scale=0), "scale must be positive"),
        (lambda: Product([UniformBox(0, 1, D=2)]), "one-dimensional"),
        (lambda: convert_to_prior(stats.norm(), D=2), "does not match dimension of model"),
        (lambda: convert_to_prior(stats.norm(), log_prior=abs), "only one"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("given", [abs, (stats.norm(),), stats.norm, stats.poisson(3), "normal"])
def test_unsupported_priors_are_refused(given):
    with pytest.raises(TypeError, match="Optional keyword"):
        convert_to_prior(given)


@pytest.mark.parametrize(
    "given",
    [
        [stats.norm(1, 2), SciPy(stats.norm(-1, 3))],
        stats.norm([1, -1], [2, 3]),
        stats.multivariate_normal([1, -1], [4, 9]),
        stats.multivariate_t([1, -1], np.diag([4, 9]), df=1e7),
    ],
)
def test_scipy_distributions_in_every_form(given):
    prior = convert_to_prior(given, D=2)
    assert prior.log_pdf([[1, 2], [3, -1]])[:, 0] == pytest.approx([-0.5 - np.log(12 * np.pi)] * 2)
    assert prior.sample(1, rng=0).shape == (1, 2)
    assert prior.sample(5000, rng=0).std(axis=0) == pytest.approx([2, 3], rel=0.05)
    assert np.array_equal(prior.sample(3, rng=1), prior.sample(3, rng=1))


@pytest.mark.parametrize("shape", [(1, 2), (2, 1)])
def test_scipy_parameters_as_a_row_or_a_column(shape):
    prior = convert_to_prior(stats.norm(np.reshape([0, 9], shape), 1), D=2)
    assert prior.log_pdf([[0, 9], [1, 9]])[:, 0] == pytest.approx(-np.log(2 * np.pi) - np.array([0, 0.5]))
    assert prior.sample(2000, rng=0).mean(axis=0) == pytest.approx([0, 9], abs=0.1)


def test_newer_scipy_distributions():
    half = stats.truncate(stats.Normal(), lb=0)
    mixture = stats.Mixture([stats.Normal(mu=-1, sigma=1), stats.Normal(mu=1, sigma=1)])
    prior = convert_to_prior([stats.Uniform(a=0, b=4), half, mixture])
    assert prior.pdf([1, 1, 0]).item() == pytest.approx(0.25 * 2 * stats.norm.pdf(1) ** 2)
    assert prior.support()[0].tolist() == [0, 0, -np.inf]
    assert prior.sample(4000, rng=0).mean(axis=0) == pytest.approx([2, np.sqrt(2 / np.pi), 0], abs=0.1)
    assert convert_to_prior(stats.Normal(mu=[0, 1], sigma=1)).sample(3, rng=0).shape == (3, 2)


def test_functions_and_subclasses():
    class Exponential(Prior):
        D = 1

        def _log_pdf(self, x):
            return -x

        def sample(self, n, rng=None):
            return np.ones((n, 1))

        def _support(self):
            return 0, np.inf

    def log_prior(x):
        return -x @ x

    function = convert_to_prior(log_prior=log_prior, sample_prior=np.zeros)
    assert isinstance(function, UserFunction)
    assert (function.log_pdf, function.sample) == (log_prior, np.zeros)
    product = Product([Exponential(), function])
    assert product.log_pdf([[2, 3], [1, 0]]).tolist() == [[-11], [-1]]
    assert product.sample(2).tolist() == [[1, 0], [1, 0]]
