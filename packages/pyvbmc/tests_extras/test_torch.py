"""The export to Torch."""

import numpy as np
import pytest
from scipy import stats

from pyvbmc import VBMC, VariationalPosterior
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("orig_flag", [True, False])
def test_density_and_draws_match_the_posterior(vp, orig_flag):
    distribution = vp.to_torch(orig_flag)
    torch.manual_seed(0)
    x = distribution.sample((200, 250))
    assert isinstance(distribution, torch.distributions.Distribution)
    assert (x.shape[2:], x.dtype) == (distribution.event_shape, torch.float64)
    assert distribution.support.check(x).all()
    assert distribution.log_prob(x[0]).numpy() == pytest.approx(vp.log_pdf(x[0].numpy(), orig_flag)[:, 0])
    mean, cov = vp.moments(orig_flag=orig_flag, cov_flag=True)
    assert x.mean(dim=(0, 1)).numpy() == pytest.approx(mean[0], abs=0.03)
    assert x.flatten(0, 1).T.cov().numpy() == pytest.approx(cov, rel=0.06, abs=0.01)
    assert distribution.log_prob(distribution.sample()).shape == ()


@pytest.mark.parametrize("first", [2.2, 3.5, 4.9])
def test_gradient_matches_finite_differences(vp, first):
    x = np.array([first, 0.1, 0.2, 4.0, -0.3])
    point = torch.tensor(x, requires_grad=True)
    (gradient,) = torch.autograd.grad(vp.to_torch().log_prob(point), point)
    steps = 1e-6 * np.eye(5)[[0, 2, 3, 4]]
    expected = (vp.log_pdf(x + steps) - vp.log_pdf(x - steps))[:, 0] / 2e-6
    assert gradient.numpy()[[0, 2, 3, 4]] == pytest.approx(expected, rel=1e-5)


def test_density_is_zero_outside_the_bounds(vp):
    x = [[2, 0.1, 0, 4, 0], [3, 0.2, 0, 4, 0], [3, 0.1, 2, 4, 0]]
    assert vp.to_torch().log_prob(x).tolist() == [-np.inf] * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_draws_stay_strictly_inside(dtype):
    mixture = GaussianMixture.single(np.zeros(1), np.array([[100.0]]))
    vp = VariationalPosterior(1, parameter_transformer=ParameterTransformer(1, 0, 1), mixture=mixture)
    distribution = vp.to_torch(dtype=dtype)
    torch.manual_seed(0)
    x = distribution.sample((2000,))
    assert x.dtype == dtype
    assert 0 < x.min() < 1e-30 < x.max() < 1
    assert distribution.log_prob(x).isfinite().all()
    with pytest.raises(ValueError, match="dtype"):
        vp.to_torch(dtype=torch.int64)


def test_a_variable_that_is_warped_by_its_prior():
    options = {"display": "off", "max_fun_evals": 15}
    vp = VBMC(lambda x: -x[0], [1], 0, None, 0.3, 3, options, prior=[stats.gamma(2)], seed=0).optimize()[0]
    x = np.array([[0.1], [1.0], [3.0]])
    points, distribution = torch.tensor(x, requires_grad=True), vp.to_torch()
    values = distribution.log_prob(points)
    assert values.detach().numpy() == pytest.approx(vp.log_pdf(x)[:, 0])
    expected = (vp.log_pdf(x + 1e-6) - vp.log_pdf(x - 1e-6)) / 2e-6
    assert torch.autograd.grad(values.sum(), points)[0].numpy() == pytest.approx(expected, abs=1e-5)
    torch.manual_seed(0)
    assert distribution.sample((20000,)).mean().item() == pytest.approx(vp.moments().item(), abs=0.02)
