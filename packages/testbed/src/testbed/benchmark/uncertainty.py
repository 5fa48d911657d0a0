"""What standard errors and profile intervals cost, and how often they cover the truth.

Run ``python -m testbed.benchmark.uncertainty cost`` or ``... coverage [N_DATASETS]``.
"""

import sys

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.special import expit

import pybads
from gpcore.study.problem import LogLikelihood
from gpcore.types import Array
from pybads import Param
from testbed.benchmark.meter import Counted

OBSERVER = {"slope": Param(0.05, 50, log=True, by="condition"), "bias": Param(-3, 3)}
OBSERVER_TRUTH = {"slope[easy]": 3.0, "slope[hard]": 1.0, "bias": 0.3}
CASCADE_TRUTH = {"k12": 0.9, "k21": 0.3, "k23": 0.5, "k32": 0.15, "k30": 0.25, "dose": 10.0, "sd": 0.1}
CASCADE_TRUTH |= {"gain2": 1.5, "gain3": 0.7}
CASCADE = {name: Param(1e-3, 100, plausible=(0.05, 20)) for name in CASCADE_TRUTH}
TIMES = 0.5 * np.arange(1, 21)


def observer_trials(n_subjects: int, n_trials: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return yes-or-no responses to stimuli in an easy and a hard condition."""
    n = n_subjects * n_trials
    easy, stimulus = np.arange(n) % 2 == 0, rng.normal(size=n)
    drive = np.where(easy, OBSERVER_TRUTH["slope[easy]"], OBSERVER_TRUTH["slope[hard]"]) * stimulus
    return pd.DataFrame(
        {
            "subject": np.arange(n) // n_trials,
            "condition": np.where(easy, "easy", "hard"),
            "stimulus": stimulus,
            "yes": rng.random(n) < expit(drive + OBSERVER_TRUTH["bias"]),
        }
    )


def observer(p: dict, trials: pd.DataFrame) -> Array:
    """Return the terms of a logistic observer."""
    drive = p["slope"][trials["condition"]] * trials["stimulus"].to_numpy() + p["bias"]
    return -np.logaddexp(0, np.where(trials["yes"], -drive, drive))


def noisy_observer(p: dict, trials: pd.DataFrame) -> tuple[float, float]:
    """Return the observer's log-likelihood with noise of SD 1."""
    return observer(p, trials).sum() + np.random.randn(), 1.0  # A study seeds this stream.


def cascade_path(p: dict) -> Array:
    """Return the readings of three compartments in a row, by solving their linear ODE exactly."""
    rates = [
        [-p["k12"], p["k21"], 0],
        [p["k12"], -p["k21"] - p["k23"], p["k32"]],
        [0, p["k23"], -p["k32"] - p["k30"]],
    ]
    step, path = expm(TIMES[0] * np.array(rates)), [np.array([p["dose"], 0, 0])]
    for _ in TIMES:
        path.append(step @ path[-1])
    return np.array(path[1:]) * [1, p["gain2"], p["gain3"]]


def cascade(p: dict, readings: Array) -> float:
    """Return the log-likelihood of the readings, up to a constant."""
    return float(
        -0.5 * np.sum((readings - cascade_path(p)) ** 2) / p["sd"] ** 2 - readings.size * np.log(p["sd"])
    )


def cost() -> None:
    """Print the evaluations and times of a fit, of its errors, and of all its profiles."""
    rng = np.random.default_rng(0)
    readings = rng.normal(cascade_path(CASCADE_TRUTH), CASCADE_TRUTH["sd"])
    print("| Study | `fit` | `compute_errors` | `intervals` |\n| --- | --- | --- | --- |")
    _cost_row("3 parameters, 200 trials", observer, OBSERVER, observer_trials(1, 200, rng), None)
    _cost_row(
        "The same, 20 subjects of 2,000 trials", observer, OBSERVER, observer_trials(20, 2000, rng), "subject"
    )
    _cost_row("An ODE of 9 parameters", cascade, CASCADE, readings, None)


def _cost_row(name: str, fun: LogLikelihood, params: dict[str, Param], data: object, by: str | None) -> None:
    counted, fits = Counted(fun), []
    cells = [counted.cost_of(lambda: fits.append(pybads.fit(counted, params, data, by=by, seed=0)))]
    cells += [counted.cost_of(fits[0].compute_errors), counted.cost_of(fits[0].intervals)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def coverage(n_datasets: int = 100) -> None:
    """Print how many 95% Wald intervals hold the truth, and how noise changes the standard errors."""
    trials, errors = observer_trials(n_datasets, 400, np.random.default_rng(1)), {}
    for name, fun in (("exact", observer), ("noisy", noisy_observer)):
        fits = pybads.fit(fun, OBSERVER, trials, by="subject", n_starts=1, seed=0)
        errors[name] = fits.standard_errors.to_numpy()
        ends = np.array([list(fit.wald_intervals().values()) for fit in fits.values()])
        truth = [OBSERVER_TRUTH[name] for name in fits.names]
        n_covering, n_sound = (
            np.sum((ends[..., 0] < truth) & (truth < ends[..., 1])),
            np.isfinite(errors[name]).sum(),
        )
        calls = np.mean([fit.curvature.func_count for fit in fits.values() if fit.curvature])
        print(f"{name}: {n_sound} of {errors[name].size} have errors, {n_covering} cover; {calls:.0f} calls")
    quantiles = np.nanquantile(errors["noisy"] / errors["exact"], [0.05, 0.5, 0.95])
    print(f"Noisy over exact errors, at 5%, 50% and 95%: {quantiles.round(2)}")


if __name__ == "__main__":
    coverage(*map(int, sys.argv[2:])) if sys.argv[1:2] == ["coverage"] else cost()
