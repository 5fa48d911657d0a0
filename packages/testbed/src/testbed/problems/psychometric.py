"""An experiment on the observer of `pyibs.examples`, with exact answers from its closed-form likelihood.

The parameters are the log of the sensory noise, the bias and the lapse rate. Their prior is uniform.
"""

from dataclasses import dataclass

import numpy as np
from scipy import interpolate, optimize, special

from testbed.problems.types import QUANTILES, Array, Inference, Minimization, ProblemBox, columns

NAMES = ("log_sigma", "bias", "lapse")
TRUTH = np.array([0.0, 0.2, 0.08])
BOX = ProblemBox.of((-2, -1, 1, 2), (-2, -1, 1, 2), (0.005, 0.02, 0.2, 0.4))
LOG_PRIOR = -float(np.log(BOX.ub - BOX.lb).sum())
N_NODES = 64  # On each axis. A posterior SD then spans about two nodes, ample for the midpoint rule.


@dataclass(frozen=True)
class Experiment:
    stimuli: Array
    responses: Array  # 1 or -1

    def log_likelihood(self, theta: Array) -> Array:
        """Map (3,) to a scalar and (n, 3) to (n,)."""
        trials, counts = np.unique([self.stimuli, self.responses], axis=1, return_counts=True)
        (stimuli, responses), (log_sigma, bias, lapse) = trials, columns(theta)
        p_seen = special.ndtr(responses * (stimuli - bias) / np.exp(log_sigma))
        return np.log(lapse / 2 + (1 - lapse) * p_seen) @ counts

    def exact_fit(self) -> tuple[Array, Minimization]:
        """Return the maximum-likelihood parameters, and the problem that they solve."""

        def loss(theta: Array) -> Array:
            return -self.log_likelihood(theta)

        fit = optimize.minimize(loss, TRUTH, bounds=np.c_[BOX.lb, BOX.ub])
        return fit.x, Minimization(loss, BOX, fit.fun)

    def exact_posterior(self) -> Inference:
        """Integrate on a grid over the whole prior."""
        edges = np.linspace(BOX.lb, BOX.ub, N_NODES + 1).T
        nodes = np.stack(np.meshgrid(*(edges[:, 1:] + edges[:, :-1]) / 2, indexing="ij"), -1).reshape(-1, 3)
        values = np.concatenate([self.log_likelihood(chunk) for chunk in np.split(nodes, N_NODES)])
        mass = special.softmax(values)
        marginals = [mass.reshape([N_NODES] * 3).sum(others) for others in [(1, 2), (0, 2), (0, 1)]]
        return Inference(
            lambda theta: self.log_likelihood(theta) + LOG_PRIOR,
            BOX,
            log_evidence=special.logsumexp(values) - np.log(len(nodes)),
            mean=mass @ nodes,
            cov=np.cov(nodes.T, aweights=mass, ddof=0),
            quantiles=np.array(list(map(_quantiles, edges, marginals, strict=True))),
        )


def _quantiles(edges: Array, mass: Array) -> Array:
    fine = np.linspace(edges[0], edges[-1], 5000)
    cdf = interpolate.CubicSpline(edges, np.r_[0, mass.cumsum()])(fine)
    return np.interp(QUANTILES, np.maximum.accumulate(cdf), fine)


def experiment(n_levels: int = 15, n_trials: int = 600) -> Experiment:
    """Generate responses to `n_levels` stimuli, each shown equally often."""
    rng = np.random.RandomState(0)
    stimuli = np.resize(np.linspace(-5, 5, n_levels), n_trials)
    seen = np.sign(stimuli + np.exp(TRUTH[0]) * rng.randn(n_trials) - TRUTH[1])
    return Experiment(stimuli, np.where(rng.rand(n_trials) < TRUTH[2], rng.choice([-1, 1], n_trials), seen))
