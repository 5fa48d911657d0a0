"""Choices and response times from a diffusion model that is given only as an Euler simulator.

The model has a drift for each of three conditions, a bound, a non-decision time and a few lapses. Its exact
density is the yardstick. PyDDM, the peer, fits the same trials by solving the Fokker-Planck equation.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from scipy import optimize, special

from testbed.benchmark.protocol import OURS, Attempt, Run, Suite, experiment
from testbed.problems.behaviour import first_passage_density
from testbed.problems.types import Array
lazy from pyibs import Likelihood

Trials = Mapping[str, Array]
LogLikelihood = Callable[[Array], float]

RANGES = {"hard": (-1, 3), "medium": (-1, 3), "easy": (-1, 3), "bound": (0.4, 1.5), "delay": (0.1, 0.5)}
TRUTH = np.array([0.4, 1.0, 1.8, 0.8, 0.3])
LAPSE, LONGEST = 0.03, 4.0
STEP = 0.005
# A path that is seen only at steps passes a bound by this many step SDs on average (Siegmund's correction).
OVERSHOOT = 0.5826
STEPS_BETWEEN_SWEEPS = 8  # To remove the finished paths costs more than a step.
SD = 1.5
N_NODES = 8  # Of the quadrature over a window.
N_IMPORTANCE = 4000


def simulate(p: Mapping[str, float], rows: Trials, rng: np.random.Generator) -> tuple[Array, Array]:
    """Step each path until it passes a bound. Return whether that is the upper one, and the time."""
    drift = np.array([p["hard"], p["medium"], p["easy"]])[rows["condition"]] * STEP
    bound, n_rows = p["bound"] - OVERSHOOT * np.sqrt(STEP), len(drift)
    upper, n_steps = np.zeros(n_rows, dtype=bool), np.zeros(n_rows)
    running, position, step = np.arange(n_rows), np.zeros(n_rows), 0
    while len(running):
        for _ in range(STEPS_BETWEEN_SWEEPS):
            step += 1
            position += rng.normal(0, np.sqrt(STEP), len(running))
            position += drift
            ended = np.flatnonzero(np.abs(position) > bound)
            upper[running[ended]], n_steps[running[ended]] = position[ended] > 0, step
            position[ended] = np.nan
        kept = np.flatnonzero(~np.isnan(position))
        running, position, drift = running[kept], position[kept], drift[kept]
    rt = p["delay"] + (n_steps + rng.uniform(-0.5, 0.5, n_rows)) * STEP
    lapsed = rng.random(n_rows) < LAPSE
    return np.where(lapsed, rng.random(n_rows) < 0.5, upper), np.where(
        lapsed, rng.uniform(0, LONGEST, n_rows), rt
    )


def named(x: Array) -> dict[str, float]:
    return dict(zip(RANGES, x, strict=True))


def make_trials(n_trials: int, seed: int) -> dict[str, Array]:
    """Simulate one subject, whose times are recorded to a millisecond."""
    design = {"condition": np.arange(n_trials) % 3}
    choice, rt = simulate(named(TRUTH), design, np.random.default_rng([seed, n_trials]))
    return design | {"choice": choice, "rt": rt.round(3)}


def make_likelihood(seed: int = 0) -> Likelihood:
    from pyibs import Likelihood

    return Likelihood(simulate, ["choice", "rt"], SD, tolerance="auto", random_seed=seed)


def exact_log_likelihood(trials: Trials, half_widths: Array | float) -> LogLikelihood:
    """Return the log-likelihood of the mean density in each trial's window."""
    nodes, weights = np.polynomial.legendre.leggauss(N_NODES)
    times = trials["rt"] + nodes[:, None] * half_widths
    lapses = LAPSE / 2 / LONGEST * ((times >= 0) & (times <= LONGEST))

    def log_likelihood(x: Array) -> float:
        towards_lower = x[trials["condition"]] * np.where(trials["choice"], -1, 1)
        density = first_passage_density(times - x[4], towards_lower, 2 * x[3], np.array(0.5))
        return np.log(weights / 2 @ ((1 - LAPSE) * density + lapses)).sum()

    return log_likelihood


def maximum_and_covariance(log_likelihood: LogLikelihood, start: Array = TRUTH) -> tuple[Array, Array]:
    """Return the maximum-likelihood estimate, and the inverse of the curvature there."""
    best = optimize.minimize(lambda x: -log_likelihood(x), start, bounds=list(RANGES.values())).x
    steps = 2e-3 * np.eye(len(best))

    def second_difference(a: Array, b: Array) -> float:
        return sum(i * j * log_likelihood(best + i * a + j * b) for i in (-1, 1) for j in (-1, 1))

    curvature = np.array([[second_difference(a, b) for a in steps] for b in steps]) / (2 * steps[0, 0]) ** 2
    return best, np.linalg.inv(-curvature)


def exact_posterior(log_likelihood: LogLikelihood) -> tuple[Array, Array, float]:
    """Return the means, SDs and log evidence under uniform priors, by importance sampling."""
    from scipy import stats

    best, covariance = maximum_and_covariance(log_likelihood)
    proposal = stats.multivariate_t(best, 1.2 * covariance, df=8, seed=0)
    low, high = np.array(list(RANGES.values())).T
    X = proposal.rvs(N_IMPORTANCE)
    X = X[((low < X) & (high > X)).all(axis=1)]
    log_weights = np.array([log_likelihood(x) for x in X]) - proposal.logpdf(X) - np.log(high - low).sum()
    weights = special.softmax(log_weights)
    mean = weights @ X
    return mean, np.sqrt(weights @ (X - mean) ** 2), special.logsumexp(log_weights) - np.log(N_IMPORTANCE)


def _infer(trials: Trials, attempt: Attempt) -> Run:
    import pyvbmc

    likelihood, start = make_likelihood(), time.perf_counter()
    params = {name: pyvbmc.Param(*limits) for name, limits in RANGES.items()}
    posterior = pyvbmc.infer(likelihood, params, trials, seed=attempt.seed, progress=False, **attempt.options)
    seconds = time.perf_counter() - start
    mean, sd, log_evidence = exact_posterior(
        exact_log_likelihood(trials, likelihood.half_widths(trials)["rt"])
    )
    return {
        "seconds": seconds,
        "error_in_sds": np.abs((posterior.sample(20_000, seed=0).mean().to_numpy() - mean) / sd).max(),
        "lnz_error": abs(posterior.log_evidence - log_evidence),
    }


def _fit_with_pyddm(trials: Trials, attempt: Attempt) -> Run:
    import pandas as pd
    import pyddm

    model = pyddm.gddm(
        drift=lambda hard, medium, easy, condition: (hard, medium, easy)[int(condition)],
        bound="bound",
        nondecision="delay",
        mixture_coef=LAPSE,
        parameters=RANGES,
        conditions=["condition"],
        T_dur=max(LONGEST, float(np.ceil(trials["rt"].max()))),
    )
    sample = pyddm.Sample.from_pandas_dataframe(pd.DataFrame(trials).astype({"choice": int}), "rt", "choice")
    start = time.perf_counter()
    model.fit(sample, fitparams={"seed": attempt.seed, "disp": False}, verbose=False)
    seconds = time.perf_counter() - start
    fitted = {name: float(value) for part in model.parameters().values() for name, value in part.items()}
    fitted |= {"bound": fitted["B"], "delay": fitted["nondectime"]}
    best, covariance = maximum_and_covariance(exact_log_likelihood(trials, 0.0))
    errors = (np.array([fitted[name] for name in RANGES]) - best) / np.sqrt(np.diag(covariance))
    return {"seconds": seconds, "error_in_sds": np.abs(errors).max()}


def one_subject(attempt: Attempt) -> Run:
    """From 300 trials to our posterior, or to PyDDM's point estimate. Each is judged by its exact value."""
    return (_infer if attempt.solver == OURS else _fit_with_pyddm)(make_trials(300, attempt.seed), attempt)


def smoothing_error(n_trials: int, attempt: Attempt) -> Run:
    """How far the automatic windows move the estimates, in standard errors, and the maximum."""
    trials = make_trials(n_trials, attempt.seed)
    half_widths = make_likelihood().half_widths(trials)["rt"]
    sharp, smoothed = exact_log_likelihood(trials, 0.0), exact_log_likelihood(trials, half_widths)
    best, covariance = maximum_and_covariance(sharp)
    moved, _ = maximum_and_covariance(smoothed, best)
    return {
        "shift_in_sds": np.abs((moved - best) / np.sqrt(np.diag(covariance))).max(),
        "change_of_maximum": abs(smoothed(moved) - sharp(best)),
        "half_width": np.median(half_widths),
    }


def sharing(attempt: Attempt) -> Run:
    """The simulated trials for a variance of 1, with shared draws and with each trial drawing alone."""
    from pyibs import Likelihood

    trials, n_draws = make_trials(300, attempt.seed), []

    def counted(p: Mapping[str, float], rows: Trials, rng: np.random.Generator) -> tuple[Array, Array]:
        n_draws.append(len(rows["condition"]))
        return simulate(p, rows, rng)

    def cost(data: Trials, n_calls: int) -> float:
        likelihood = Likelihood(counted, ["choice", "rt"], 3, tolerance="auto", random_seed=attempt.seed)
        likelihood(named(TRUTH), data)
        n_draws.clear()
        sds = [likelihood(named(TRUTH), data)[1] for _ in range(n_calls)]
        return float(np.mean(np.square(sds)) * sum(n_draws) / n_calls)

    shared, alone = cost(trials, 40), cost({**trials, "trial": np.arange(300.0)}, 2)
    return {"gain": alone / shared, "shared": shared, "alone": alone}


SUITES = {
    "shared_windows": Suite(
        "IBS: sharing draws between response times",
        experiment("gain", "shared", "alone", succeeded=lambda run: run["gain"] > 20),
        {"diffusion": lambda: sharing},
        3,
        peers=(),
    ),
    "diffusion": Suite(
        "A diffusion model from its Euler simulator",
        experiment(
            "seconds",
            "error_in_sds",
            succeeded=lambda run: run["error_in_sds"] < 0.3 and run.get("lnz_error", 0) < 0.5,
        ),
        {"one_subject": lambda: one_subject},
        3,
        peers=("PyDDM",),
    ),
    "auto_tolerance": Suite(
        'The smoothing error of tolerance="auto"',
        experiment(
            "shift_in_sds", "change_of_maximum", "half_width", succeeded=lambda run: run["shift_in_sds"] < 0.3
        ),
        {f"{n}_trials": partial(partial, smoothing_error, n) for n in (100, 300, 3000)},
        20,
        peers=(),
    ),
}
