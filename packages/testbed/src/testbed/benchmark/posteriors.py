"""Whether posteriors can be trusted: generated traps, the chance to find a second mode, and calibration."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats
lazy import pandas as pd

from testbed.benchmark import inferring
from testbed.benchmark.meter import Meter
from testbed.benchmark.protocol import Attempt, Kind, Run, Suite, mean, median
from testbed.problems import traps
from testbed.problems.types import Array, Inference, Noise

HELD_OUT = 1000
"""The first instance of those that nothing was tuned on."""
EXACT = Noise()
LEVEL = 0.9
N_DRAWS = 4000

Family = Callable[[int, int], Inference]
Values = dict[str, float]


@dataclass(frozen=True)
class Generated:
    """A family of posteriors, of which each seed gets its own instance."""

    family: Family
    d: int
    noise: Noise

    def instance(self, seed: int) -> Inference:
        return replace(self.family(self.d, HELD_OUT + seed), noise=self.noise)


def _by_vbmc(generated: Generated, attempt: Attempt) -> Run:
    return inferring.measure(generated.instance(attempt.seed), attempt)


def _by_infer(generated: Generated, attempt: Attempt) -> Run:
    """The prior is uniform between the hard bounds, so the likelihood is the joint times their volume."""
    import pyvbmc

    problem = generated.instance(attempt.seed)
    meter, (lb, ub, plb, pub) = (
        Meter(problem.log_joint, problem.box, problem.noise, attempt.seed),
        problem.box,
    )
    params = {f"x{i}": pyvbmc.Param(lb[i], ub[i], plausible=(plb[i], pub[i])) for i in range(len(lb))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pyvbmc.StudyWarning)
        posterior = pyvbmc.infer(
            lambda p, _: meter(np.array(list(p.values()))), params, seed=attempt.seed, **attempt.options
        )
    return {
        "evals": len(meter.values),
        "cpu": meter.solver_seconds(),
        "lnz_error": float(abs(posterior.log_evidence + np.log(ub - lb).sum() - problem.log_evidence)),
        "lnz_sd": posterior.log_evidence_sd,
        "converged": posterior.converged,
        **inferring.score_draws(problem, posterior.sample(inferring.N_DRAWS).to_numpy()),
    }


def _found_both(run: Run) -> bool:
    """The lighter mode has at least 0.3 of the mass, so missing it costs 0.36."""
    return bool(run["lnz_error"] < 0.2)


@dataclass(frozen=True)
class GenerativeModel:
    """A model that can draw its own truth from its priors, and data given that."""

    priors: dict[str, Any]
    simulate: Callable[[Values, np.random.Generator], dict[str, Array]]
    log_likelihood: Callable[..., Any]


def _psychometric() -> GenerativeModel:
    """Few trials, so that the posterior is skewed and presses against its bounds."""
    stimulus = np.linspace(-3, 3, 40)

    def p_right(p: Values) -> Array:
        return p["lapse"] / 2 + (1 - p["lapse"]) * special.ndtr((stimulus - p["bias"]) / p["sigma"])

    def log_likelihood(p: Values, data: pd.DataFrame) -> float:
        return float(np.log(np.where(data["right"].to_numpy(), p_right(p), 1 - p_right(p)) + 1e-300).sum())

    priors = {"sigma": stats.loguniform(0.2, 5), "bias": stats.norm(0, 1), "lapse": stats.beta(1, 9)}
    return GenerativeModel(priors, lambda p, rng: {"right": rng.random(40) < p_right(p)}, log_likelihood)


def _two_clusters() -> GenerativeModel:
    """The labels can be swapped, and the two modes range from merged to far apart."""

    def simulate(p: Values, rng: np.random.Generator) -> dict[str, Array]:
        return {"y": rng.normal(rng.choice([p["mean_1"], p["mean_2"]], 30))}

    def log_likelihood(p: Values, data: pd.DataFrame) -> float:
        y = data["y"].to_numpy()
        return float(np.logaddexp(-((y - p["mean_1"]) ** 2) / 2, -((y - p["mean_2"]) ** 2) / 2).sum())

    return GenerativeModel(
        {"mean_1": stats.uniform(-4, 8), "mean_2": stats.uniform(-4, 8)}, simulate, log_likelihood
    )


def _observer(p: Values, rows: pd.DataFrame, rng: np.random.Generator) -> Array:
    seen = np.asarray(rows["stimulus"]) + p["sigma"] * rng.standard_normal(len(rows)) > p["bias"]
    return np.where(rng.random(len(rows)) < 0.1, rng.random(len(rows)) < 0.5, seen)


def _simulator() -> GenerativeModel:
    """The likelihood is estimated by inverse binomial sampling."""
    import pandas as pd

    import pyibs

    def simulate(p: Values, rng: np.random.Generator) -> dict[str, Array]:
        stimulus = np.repeat(np.linspace(-2, 2, 5), 20)
        return {"stimulus": stimulus, "right": _observer(p, pd.DataFrame({"stimulus": stimulus}), rng)}

    priors = {"sigma": stats.uniform(0.3, 2.7), "bias": stats.norm(0, 0.7)}
    return GenerativeModel(priors, simulate, pyibs.Likelihood(_observer, "right"))


def _calibrate(study: GenerativeModel, attempt: Attempt) -> Run:
    """Draw a truth from the prior and data from it, and find the truth's rank in each marginal."""
    import pandas as pd

    import pyvbmc

    rng = np.random.default_rng([attempt.seed, 21])
    truth = {name: float(prior.rvs(random_state=rng)) for name, prior in study.priors.items()}
    params = {name: pyvbmc.Param(prior=prior) for name, prior in study.priors.items()}
    data = pd.DataFrame(study.simulate(truth, rng))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pyvbmc.StudyWarning)
        posterior = pyvbmc.infer(study.log_likelihood, params, data, seed=attempt.seed, **attempt.options)
    ranks = (posterior.sample(N_DRAWS) < pd.Series(truth)).mean().to_numpy()
    return {
        "evals": sum(run.func_count for run in posterior.runs),
        "converged": posterior.converged,
        "covered": float(np.mean(np.abs(ranks - 0.5) < LEVEL / 2)),
        "covered_by_half": float(np.mean(np.abs(ranks - 0.5) < 0.25)),
    }


def _generated(*sized: tuple[Family, int], noise: Noise = EXACT) -> dict[str, Callable[[], Generated]]:
    return {f"{family.__name__}_{d}": partial(Generated, family, d, noise) for family, d in sized}


_TRAPS: Sequence[tuple[Family, int]] = (
    (traps.separate_modes, 2),
    (traps.separate_modes, 4),
    (traps.swapped_labels, 5),
    (traps.swapped_labels, 6),
    (traps.flipped_signs, 4),
    (traps.cliff, 2),
    (traps.cliff, 5),
    (traps.thin_ridge, 3),
    (traps.thin_ridge, 5),
)
_TWO_MODES = _generated(*((traps.separate_modes, d) for d in (1, 2, 4, 6, 10)))
_BY_VBMC, _BY_INFER = (replace(inferring.POSTERIOR, measure=measure) for measure in (_by_vbmc, _by_infer))
_EVALS = {"evals": median("evals")}

SUITES = {
    "vbmc_traps": Suite("VBMC: held-out modes, cliffs and ridges", _BY_VBMC, _generated(*_TRAPS), 5),
    "infer_traps": Suite("infer: held-out modes, cliffs and ridges", _BY_INFER, _generated(*_TRAPS), 5, ()),
    "vbmc_second_mode": Suite(
        "VBMC: finding both modes", Kind(_by_vbmc, _EVALS, _found_both), _TWO_MODES, 20, ()
    ),
    "infer_second_mode": Suite(
        "infer: finding both modes", Kind(_by_infer, _EVALS, _found_both), _TWO_MODES, 20, ()
    ),
    "infer_calibration": Suite(
        "infer: the share of truths inside 90% and 50% intervals",
        Kind(
            _calibrate,
            _EVALS | {key: mean(key) for key in ("covered", "covered_by_half")},
            lambda run: run["converged"],
        ),
        {"psychometric": _psychometric, "two_clusters": _two_clusters, "simulator": _simulator},
        200,
        (),
    ),
}
