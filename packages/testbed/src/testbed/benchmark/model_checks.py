"""The cost of each call that scores or simulates a fitted model, on a small and on a large study."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, log_expit
lazy import pandas as pd

from testbed.benchmark.protocol import Attempt, Run
from testbed.problems.types import Array

SIZES = {"small": (2, 100), "large": (30, 2000)}
"""The numbers of subjects, and of trials for each."""
CALLS = ("cross_validate", "loo", "predict", "predictive_summary", "recover", "recover_models", "compare")


def _simulate(p: dict[str, float], data: pd.DataFrame, rng: np.random.Generator) -> dict[str, Array]:
    return {"right": rng.random(len(data)) < expit(p["gain"] * data["stimulus"].to_numpy() + p["bias"])}


def costs(size: str, attempt: Attempt) -> Run:
    """Return each call's CPU seconds, the model's included, and its evaluations for each subject."""
    import pandas as pd

    import pybads
    import pyvbmc

    (n_subjects, n_trials), rng, figures = SIZES[size], np.random.default_rng(attempt.seed), Run()
    subjects = np.repeat(np.arange(n_subjects), n_trials)
    trials = pd.DataFrame({"subject": subjects, "stimulus": rng.integers(-3, 4, len(subjects))})
    trials = trials.assign(**_simulate({"gain": 1, "bias": 0.3}, trials, rng))
    n_calls = 0

    def terms(p: dict[str, float], data: pd.DataFrame) -> Array:
        nonlocal n_calls
        n_calls += 1
        drive = p["gain"] * data["stimulus"].to_numpy() + p["bias"]
        return log_expit(np.where(data["right"].to_numpy(), drive, -drive))

    def measured(name: str, call: Callable[[], Any]) -> Any:
        calls_before, start = n_calls, time.process_time()
        result = call()
        figures[f"{name}_seconds"] = time.process_time() - start
        figures[f"{name}_evals"] = (n_calls - calls_before) / n_subjects
        return result

    params = {"gain": pybads.Param(0, 5, plausible=(0.5, 2)), "bias": pybads.Param(-3, 3, plausible=(-1, 1))}
    unbiased = params | {"bias": pybads.Param(fixed=0)}
    how: dict[str, Any] = {"data": trials, "seed": attempt.seed, "progress": False}
    fits = measured("fit", lambda: pybads.fit(terms, params, by="subject", **how))
    posteriors = pyvbmc.infer(terms, params, by="subject", start=fits, **how)
    measured("cross_validate", lambda: pybads.cross_validate(terms, params, by="subject", **how))
    scores = measured("loo", posteriors.loo)
    measured("compare", lambda: pybads.compare({"one": scores, "other": scores}).summary())
    prediction = measured("predict", lambda: posteriors.predict(_simulate))
    measured("predictive_summary", lambda: prediction.summary("right", by="stimulus"))
    how |= {"by": "subject", "n_datasets": n_subjects}
    measured("recover", lambda: pybads.recover(terms, params, simulate=_simulate, **how))
    models = {"biased": (terms, params, _simulate), "unbiased": (terms, unbiased, _simulate)}
    measured("recover_models", lambda: pybads.recover_models(models, **how))
    return figures
