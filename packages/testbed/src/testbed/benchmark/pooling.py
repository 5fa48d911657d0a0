"""Hierarchical models by `pyvbmc.pool`: coverage, evidence, cost beside NUTS, and growth."""

import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from scipy.special import log_expit, logsumexp, ndtr
lazy import pandas as pd

from testbed.benchmark.experiments import resident_megabytes
from testbed.benchmark.meter import Counted
from testbed.benchmark.protocol import Attempt, Kind, Run, Suite, experiment, mean
from testbed.problems.types import Array
lazy from gpcore.study.problem import LogLikelihood
lazy from pyvbmc import Param, Population

Values = Mapping[str, float]
LEVELS = np.linspace(-3, 3, 7)
LAPSE = 0.1
KINDS = {"mean": "mu", "spread": "sigma", "difference": "effect"}


def _pooled(
    fun: LogLikelihood,
    params: Mapping[str, Param],
    trials: pd.DataFrame,
    seed: int,
    covariates: pd.DataFrame | None = None,
) -> Population:
    import pyvbmc

    posteriors = pyvbmc.infer(fun, params, trials, by="subject", seed=seed, progress=False)
    return pyvbmc.pool(posteriors, covariates=covariates, seed=seed, progress=False)


def _p_right(p: Mapping[str, Array | float], stimulus: Array) -> Array:
    lapse = p.get("lapse", LAPSE)
    return lapse / 2 + (1 - lapse) * ndtr((stimulus - p["bias"]) / p["noise"])


def _log_likelihood(p: Values, data: pd.DataFrame) -> float:
    right = _p_right(p, data["stimulus"].to_numpy())
    return float(np.log(np.where(data["choice"].to_numpy(), right, 1 - right)).sum())


def _simulate(p: Values, rows: pd.DataFrame, rng: np.random.Generator) -> Array:
    return rng.random(len(rows)) < _p_right(p, rows["stimulus"].to_numpy())


def _observers(
    bounds: Mapping[str, tuple[float, float]], Z: Array, n_repeats: int, seed: int
) -> pd.DataFrame:
    """Return the trials of a subject for each row of ``Z``, whose parameters have uniform priors."""
    import pandas as pd

    lower, upper = np.transpose(list(bounds.values()))
    p = dict(zip(bounds, (lower + (upper - lower) * ndtr(Z)).T[:, :, None], strict=True))
    stimulus = np.tile(LEVELS, (len(Z), n_repeats))
    choice = np.random.default_rng([seed, 1]).random(stimulus.shape) < _p_right(p, stimulus)
    subject = np.repeat(np.arange(len(Z)), stimulus.shape[1])
    return pd.DataFrame({"subject": subject, "stimulus": stimulus.ravel(), "choice": choice.ravel()})


def coverage(simulated: bool, attempt: Attempt) -> Run:
    """One study of 5 patients and 5 controls, whose population is drawn from the default hyperpriors.

    An exact method's 90% intervals then cover 90% of the time. Each figure is a mean over two parameters.
    """
    import pandas as pd

    from pyibs import Likelihood
    from pyvbmc import Param

    rng, bounds = np.random.default_rng(attempt.seed), {"bias": (-2.0, 2.0), "noise": (0.4, 3.0)}
    truth = {"mu": rng.normal(size=2), "sigma": np.abs(rng.normal(size=2)), "effect": rng.normal(size=2)}
    patient = np.arange(10) % 2
    Z = rng.normal(truth["mu"] + np.outer(patient - 0.5, truth["effect"]), truth["sigma"])
    population = _pooled(
        Likelihood(_simulate, response="choice") if simulated else _log_likelihood,
        {name: Param(*ends) for name, ends in bounds.items()},
        _observers(bounds, Z, 15, attempt.seed),
        attempt.seed,
        covariates=pd.DataFrame({"subject": range(10), "patient": patient}),
    )
    draws, run = population.sample(4096, seed=0), Run(converged=int(population.converged))
    for figure, kind in KINDS.items():
        ranks = (draws.filter(like=f"{kind}[") < truth[kind]).mean().to_numpy()
        run |= {
            figure: float(np.mean(np.abs(ranks - 0.5) < 0.45)),
            f"{figure}_ranks": ranks.round(3).tolist(),
        }
    return run


def evidence(attempt: Attempt) -> Run:
    """The evidence of 24 subjects with Gaussian likelihoods, one of whose three parameters hardly varies."""
    import pandas as pd
    from scipy import stats

    from pyvbmc import Param

    noise, names = np.array([0.1, 0.3, 0.6]), ["a", "b", "c"]
    y = np.random.default_rng(attempt.seed).normal([0.5, -1, 0.3], np.hypot([0.5, 0.02, 0.4], noise), (24, 3))

    def log_likelihood(p: Values, data: pd.DataFrame) -> float:
        errors = (data["y"].to_numpy() - list(p.values())) / noise
        return float(-errors @ errors / 2 - np.log(noise * np.sqrt(2 * np.pi)).sum())

    trials = pd.DataFrame({"subject": np.repeat(range(24), 3), "y": y.ravel()})
    population = _pooled(
        log_likelihood, dict.fromkeys(names, Param(prior=stats.norm())), trials, attempt.seed
    )
    step, exact = 0.005, 0.0
    sigmas = np.arange(step / 2, 3, step)
    for column, sd in zip(y.T, noise, strict=True):  # Given sigma, a column of y is Gaussian.
        covs = (1 + np.eye(24) * (sigma**2 + sd**2) for sigma in sigmas)
        terms = [stats.multivariate_normal.logpdf(column, cov=cov) for cov in covs]
        exact += logsumexp(terms + stats.halfnorm.logpdf(sigmas), b=step)
    return {"lnz_error": abs(population.log_evidence - exact), "lnz_sd": population.log_evidence_sd}


def beside_nuts(attempt: Attempt) -> Run:
    """Calls of a subject's likelihood, and wall time, for 20 observers. It needs PyMC.

    NUTS runs with PyMC's defaults, and is the reference. ``error`` is the RMS error of our means, of the
    population and of the subjects, in posterior SDs. NUTS is charged only for the share of its draws that
    would give that error, with none of its warm-up, and its gradients are free.
    """
    import arviz as az
    import pymc as pm

    from pyvbmc import Param

    bounds, n = {"bias": (-3.0, 3.0), "noise": (0.1, 5.0), "lapse": (0.0, 0.3)}, 20
    Z = np.random.default_rng(attempt.seed).normal([0.1, -0.6, -0.8], [0.2, 0.25, 0.3], (n, 3))
    trials, counted, start = (
        _observers(bounds, Z, 30, attempt.seed),
        Counted(_log_likelihood),
        time.perf_counter(),
    )
    population = _pooled(counted, {name: Param(*ends) for name, ends in bounds.items()}, trials, attempt.seed)
    seconds, start = time.perf_counter() - start, time.perf_counter()

    lower, upper = np.transpose(list(bounds.values()))
    with pm.Model():
        mu, sigma = pm.Normal("mu", shape=3), pm.HalfNormal("sigma", shape=3)
        z = mu + sigma * pm.Normal("deviations", shape=(n, 3))
        x = pm.Deterministic("subjects", lower + (upper - lower) * pm.math.invprobit(z))
        bias, noise, lapse = (x[:, [d]] for d in range(3))
        right = lapse / 2 + (1 - lapse) * pm.math.invprobit((LEVELS - bias) / noise)
        counts = trials.groupby(["subject", "stimulus"])["choice"].sum().unstack().to_numpy()
        pm.Binomial("choices", 30, right, observed=counts)
        tree = pm.sample(chains=4, cores=1, random_seed=attempt.seed, progressbar=False, nuts_sampler="pymc")
    nuts_seconds, kinds = time.perf_counter() - start, ["mu", "sigma", "subjects"]

    draws = np.hstack([tree["posterior"][kind].to_numpy().reshape(4000, -1) for kind in kinds])
    ess = np.hstack([az.ess(tree, var_names=kinds, method="mean")[kind].to_numpy().ravel() for kind in kinds])
    ours = np.r_[
        population.sample(4096, seed=0).mean(), population.to_frame()[list(bounds)].to_numpy().ravel()
    ]
    errors = (ours - draws.mean(axis=0)) / draws.std(axis=0)
    steps = float(tree["sample_stats"]["n_steps"].sum())
    nuts_calls = steps * np.mean(1 / ess) / np.mean(errors**2)
    return {
        "error": float(np.sqrt(np.mean(errors**2))),
        "worst_error": float(np.abs(errors).max()),
        "calls": counted.n_calls / n,
        "nuts_calls": nuts_calls,
        "nuts_calls_in_all_draws": steps,
        "saving": nuts_calls * n / counted.n_calls,
        "seconds": seconds,
        "nuts_seconds": nuts_seconds,
    }


def growth(n_subjects: int, attempt: Attempt) -> Run:
    """The CPU time and peak memory of `pool` alone, on copies of 25 logistic regressions of 6 weights."""
    import pandas as pd
    from scipy import stats

    import pyvbmc

    rng, n_distinct, n_trials = np.random.default_rng(attempt.seed), 25, 200
    inputs = rng.normal(size=(n_trials, 6))
    drives = rng.normal(np.linspace(-0.5, 0.8, 6), 0.3, (n_distinct, 6)) @ inputs.T
    signs = np.sign(drives + rng.logistic(size=drives.shape))
    trials = pd.DataFrame({"subject": np.repeat(range(n_distinct), n_trials), "sign": signs.ravel()})

    def log_likelihood(p: Values, data: pd.DataFrame) -> float:
        return float(log_expit(data["sign"].to_numpy() * (inputs @ list(p.values()))).sum())

    params = {f"w{d}": pyvbmc.Param(prior=stats.norm()) for d in range(6)}
    distinct = pyvbmc.infer(log_likelihood, params, trials, by="subject", seed=attempt.seed, progress=False)
    copies, start = {i: distinct[i % n_distinct] for i in range(n_subjects)}, time.process_time()
    with resident_megabytes() as samples:
        population = pyvbmc.pool(copies, seed=attempt.seed, progress=False)
    seconds, n_rerun = time.process_time() - start, sum(one.n_reruns > 0 for one in population.values())
    return {
        "cpu": seconds,
        "cpu_per_100": 100 * seconds / n_subjects,
        "megabytes": max(samples),
        "rerun": n_rerun,
    }


def _programs(**programs: Callable[[Attempt], Run]) -> dict[str, Callable[[], Callable[[Attempt], Run]]]:
    return {name: partial(programs.__getitem__, name) for name in programs}


_COVERAGE = Kind(
    lambda program, attempt: program(attempt),
    costs={figure: mean(figure) for figure in KINDS},
    succeeded=lambda run: bool(run["converged"]),
)
SUITES = {
    "pool_coverage": Suite(
        "Coverage of a population's 90% intervals",
        _COVERAGE,
        _programs(exact=partial(coverage, False)),
        100,
        (),
    ),
    "pool_coverage_ibs": Suite(
        "The same through a simulator", _COVERAGE, _programs(simulator=partial(coverage, True)), 30, ()
    ),
    "pool_evidence": Suite(
        "A population's evidence against a closed form",
        experiment("lnz_error", "lnz_sd", succeeded=lambda run: run["lnz_error"] < 0.5),
        _programs(gaussian=evidence),
        5,
        peers=(),
    ),
    "pool_growth": Suite(
        "Pooling: time and memory as the subjects grow",
        experiment(
            *("cpu", "megabytes", "rerun"),
            succeeded=lambda run: run["cpu_per_100"] < 20 and run["megabytes"] < 1000,
        ),
        _programs(subjects_100=partial(growth, 100), subjects_1000=partial(growth, 1000)),
        1,
        peers=(),
    ),
    "pool_nuts": Suite(
        "Pooling beside PyMC's NUTS",
        experiment(
            *("saving", "calls", "nuts_calls", "error", "seconds", "nuts_seconds"),
            succeeded=lambda run: run["saving"] >= 20,
        ),
        _programs(psychometric=beside_nuts),
        3,
        peers=(),
    ),
}
