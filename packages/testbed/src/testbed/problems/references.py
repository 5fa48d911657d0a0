"""Recompute the models' stored answers by brute force, with none of the solvers under test.

Run ``python -m testbed.problems.references [MODEL ...]`` after adding or changing a model.
"""

import json
import sys
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from testbed.problems import models
from testbed.problems.types import QUANTILES, Array, Function, ReferenceModel

N_EVOLUTIONS = 16
N_PARTICLES = 2000
N_MOVES = 12
TAIL_DEGREES = 6


def find_minimum(model: ReferenceModel) -> dict[str, Any]:
    """Take the best of several differential evolutions, one of them around the true parameters."""
    lb, ub, plb, pub = model.box
    bounds, rng = optimize.Bounds(lb, ub), np.random.default_rng(0)
    size = (15 * lb.size, lb.size)
    populations = [rng.uniform(plb, pub, size) for _ in range(N_EVOLUTIONS - 1)]
    populations.append(np.clip(model.truth * (1 + 0.2 * rng.standard_normal(size)), lb, ub))

    def loss(x: Array) -> Array:
        return -model.log_density(x.T)

    fits = []
    for seed, population in enumerate(populations):
        evolved = optimize.differential_evolution(
            loss,
            bounds,
            strategy="randtobest1bin",
            init=population,
            recombination=0.9,
            tol=0,
            atol=1e-4,
            seed=seed,
            polish=False,
            updating="deferred",
            vectorized=True,
        )
        fits.append(optimize.minimize(loss, evolved.x, method="Nelder-Mead", bounds=bounds))
    best = min(fits, key=lambda fit: fit.fun)
    return {"value": best.fun, "x": best.x, "values_found": sorted(fit.fun for fit in fits)}


class _Unbounded:
    """A model in coordinates ``u`` that range over all reals: the logit of each bounded variable."""

    def __init__(self, model: ReferenceModel) -> None:
        self.model, self.bounded = model, np.isfinite(model.box.lb)
        self.low = np.where(self.bounded, model.box.lb, 0)
        self.width = np.where(self.bounded, model.box.ub - model.box.lb, 1)

    def to_u(self, x: Array) -> Array:
        return np.where(self.bounded, special.logit((x - self.low) / self.width), x)

    def to_x(self, u: Array) -> Array:
        return np.where(self.bounded, self.low + self.width * special.expit(u), u)

    def log_density(self, u: Array) -> Array:
        jacobian = (np.log(self.width) + special.log_expit(u) + special.log_expit(-u)) @ self.bounded
        chunks = np.array_split(self.to_x(u), max(len(u) // 100, 1))  # Small enough to stay in cache.
        return np.concatenate([self.model.log_density(chunk) for chunk in chunks]) + jacobian


def _effective_size(log_weights: Array) -> float:
    return float(1 / np.sum(special.softmax(log_weights) ** 2))


def _temper(log_density: Function, base: Any, rng: np.random.Generator) -> tuple[Array, float]:
    """Carry particles from `base` to the posterior; return them and a rough log evidence."""
    u = base.rvs(N_PARTICLES, random_state=rng)
    ratio, power, log_evidence = log_density(u) - base.logpdf(u), 0.0, 0.0
    while power < 1:
        step = 1 - power
        while _effective_size(step * ratio) < N_PARTICLES / 2:
            step *= 0.8
        power += step
        log_evidence += special.logsumexp(step * ratio) - np.log(N_PARTICLES)
        kept = rng.choice(N_PARTICLES, N_PARTICLES, p=special.softmax(step * ratio))
        u, ratio = u[kept], ratio[kept]
        for scale in np.resize([0.15, 0.35, 0.6], N_MOVES):  # Metropolis, along differences of particles.
            trial = u + scale * (rng.permutation(u) - rng.permutation(u))
            trial_ratio = log_density(trial) - base.logpdf(trial)
            log_odds = power * (trial_ratio - ratio) + base.logpdf(trial) - base.logpdf(u)
            accepted = -rng.exponential(size=N_PARTICLES) < log_odds
            u[accepted], ratio[accepted] = trial[accepted], trial_ratio[accepted]
    return u, log_evidence


def _importance_sample(
    log_density: Function, particles: Array, n: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw from Student densities fitted to `particles`, one of them wide; return the log weights too."""
    from sklearn.mixture import GaussianMixture

    fitted = GaussianMixture(16, reg_covar=1e-5, tol=0.01, random_state=0).fit(particles)
    means, shapes = [*fitted.means_, particles.mean(0)], [*fitted.covariances_, 3 * np.cov(particles.T)]
    parts = [stats.multivariate_t(*part, df=TAIL_DEGREES) for part in zip(means, shapes, strict=True)]
    counts = 2 + (n * np.r_[0.9 * fitted.weights_, 0.1]).astype(int)
    u = np.vstack([part.rvs(count, random_state=rng) for part, count in zip(parts, counts, strict=True)])
    log_proposal = special.logsumexp([part.logpdf(u) for part in parts], axis=0, b=counts[:, None] / len(u))
    with np.errstate(over="ignore", divide="ignore"):  # The far tails have no mass.
        return u, log_density(u) - log_proposal


def find_posterior(model: ReferenceModel, n_draws: int = 300_000) -> dict[str, Any]:
    """Locate the mass by tempering, then measure it by importance sampling, refitted once."""
    space, rng = _Unbounded(model), np.random.default_rng(0)
    low, high = space.to_u(model.box.plb), space.to_u(model.box.pub)
    base = stats.multivariate_normal((low + high) / 2, np.diag((0.6 * (high - low)) ** 2))
    particles, tempered = _temper(space.log_density, base, rng)
    u, log_weights = _importance_sample(space.log_density, particles, n_draws // 4, rng)
    particles = rng.choice(u, n_draws // 20, p=special.softmax(log_weights))
    u, log_weights = _importance_sample(space.log_density, particles, n_draws, rng)

    x, weights, effective = space.to_x(u), special.softmax(log_weights), _effective_size(log_weights)
    orders = np.argsort(x.T)
    return {
        "log_evidence": special.logsumexp(log_weights) - np.log(len(u)),
        "log_evidence_sd": np.sqrt(1 / effective - 1 / len(u)),
        "log_evidence_by_tempering": tempered,
        "effective_draws": effective,
        "mean": weights @ x,
        "log_density_at_mean": model.log_density(weights @ x),  # Lets a test notice a changed model.
        "cov": np.cov(x.T, aweights=weights),
        "quantiles": [np.interp(QUANTILES, np.cumsum(weights[o]), x[o, i]) for i, o in enumerate(orders)],
    }


def main(names: list[str]) -> None:
    for question, solve, builders in (
        ("minimum", find_minimum, models.FITTED + models.FITTED_HELD_OUT),
        ("posterior", find_posterior, models.INFERRED + models.INFERRED_HELD_OUT),
    ):
        for build in builders:
            if build.__name__ in names or not names:
                text = json.dumps(solve(build()), default=np.ndarray.tolist)
                models.answer_path(build, question).write_text(text + "\n", encoding="utf-8")
                print(build.__name__, text[:160], flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
