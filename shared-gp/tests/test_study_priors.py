"""SciPy's newer distributions as priors."""

import numpy as np
import pytest
from scipy import stats

from gpcore.study.priors import cut_prior


@pytest.mark.parametrize(
    ("make", "classic"),
    [
        (lambda: stats.truncate(stats.Normal(), lb=0), stats.halfnorm()),
        (lambda: stats.abs(stats.Normal()), stats.halfnorm()),
        (lambda: stats.exp(stats.Normal()), stats.lognorm(1)),
        (lambda: 1 / stats.make_distribution(stats.gamma)(a=2), stats.invgamma(2)),
        (lambda: stats.order_statistic(stats.Uniform(a=0, b=1), r=1, n=3), stats.beta(1, 3)),
        (lambda: stats.Mixture([stats.exp(stats.Normal())] * 2), stats.lognorm(1)),
    ],
)
@pytest.mark.parametrize(("lower", "upper"), [(-np.inf, np.inf), (0.2, 0.9), (0.7, np.inf)])
def test_a_transformed_distribution_is_cut_like_the_classic_one(make, classic, lower, upper):
    cut, ends = cut_prior(make(), lower, upper, integer=False), classic.cdf([lower, upper])
    assert cut.log_density(0.8) == pytest.approx(classic.logpdf(0.8) - np.log(ends[1] - ends[0]))
    assert cut.central == pytest.approx(classic.ppf(np.quantile(ends, [0.1, 0.9])))


def test_a_newer_discrete_distribution_is_still_discrete():
    prior = stats.Binomial(n=5, p=0.3)
    assert cut_prior(prior, 0, 5, integer=True).log_density(2) == pytest.approx(stats.binom.logpmf(2, 5, 0.3))
    with pytest.raises(ValueError, match="discrete"):
        cut_prior(prior, 0, 5, integer=False)
