"""Hierarchical models with generated data. Their log densities include the priors."""

import numpy as np

from testbed.problems.types import Array, ProblemBox, ReferenceModel, columns, log_normal


def _free(low: float, high: float) -> tuple[float, float, float, float]:
    return -np.inf, low, high, np.inf


def success_rates() -> ReferenceModel:
    """Six groups' log odds, drawn around a mean. The centred form makes a funnel."""
    n_trials, rng = 20, np.random.RandomState(17)
    truth = np.r_[0.4, np.log(0.6), rng.normal(0.4, 0.6, 6)]
    successes = rng.binomial(n_trials, 1 / (1 + np.exp(-truth[2:])))

    def log_joint(x: Array) -> Array:
        (mean, log_spread), log_odds = columns(x)[:2], x[..., 2:]
        groups = successes * log_odds - n_trials * np.logaddexp(0, log_odds)
        prior = log_normal(mean, 0, 1.5) + log_normal(log_spread, -0.5, 0.7)
        return (groups + log_normal(log_odds, mean, np.exp(log_spread))).sum(-1) + prior[..., 0]

    return ReferenceModel(
        log_joint, ProblemBox.of(_free(-1.5, 1.5), _free(-1.5, 0.5), *[_free(-2, 2)] * 6), truth
    )


def site_counts() -> ReferenceModel:
    """Poisson counts at eight sites, in non-centred form: the effects shrink as their scale grows."""
    rng = np.random.RandomState(18)
    truth = np.r_[1.5, 0.5, rng.randn(8)]
    exposure = rng.uniform(0.5, 3, 8)
    counts = rng.poisson(exposure * np.exp(truth[0] + truth[1] * truth[2:]))

    def log_joint(x: Array) -> Array:
        (mean, spread), effects = columns(x)[:2], x[..., 2:]
        log_rate = mean + spread * effects
        sites = counts * log_rate - exposure * np.exp(np.minimum(log_rate, 50)) + log_normal(effects, 0, 1)
        return sites.sum(-1) + (log_normal(mean, 1, 1.5) + log_normal(spread, 0, 1))[..., 0]

    return ReferenceModel(
        log_joint, ProblemBox.of(_free(0, 2.5), (0, 0.1, 1.2, 4), *[_free(-1.5, 1.5)] * 8), truth
    )


def random_slopes() -> ReferenceModel:
    """Seven subjects' slopes, with their mean, their spread and the residual SD all unknown."""
    rng = np.random.RandomState(19)
    truth = np.r_[0.8, np.log(0.5), np.log(0.7), rng.normal(0.8, 0.5, 7)]
    subject, dose = np.repeat(np.arange(7), 5), rng.randn(35)
    observed = truth[3:][subject] * dose + 0.7 * rng.randn(35)

    def log_joint(x: Array) -> Array:
        (mean, log_spread, log_sd), slopes = columns(x)[:3], x[..., 3:]
        prior = log_normal(mean, 0, 2) + log_normal(log_spread, -0.7, 0.7) + log_normal(log_sd, 0, 1)
        fit = log_normal(observed, slopes[..., subject] * dose, np.exp(log_sd)).sum(-1)
        return fit + log_normal(slopes, mean, np.exp(log_spread)).sum(-1) + prior[..., 0]

    return ReferenceModel(
        log_joint, ProblemBox.of(_free(-2, 2), _free(-1.5, 0.5), _free(-1, 1), *[_free(-2, 2)] * 7), truth
    )
