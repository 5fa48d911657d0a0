"""The engine's state in the forms that users read: the surrogate, the history and the results."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import RunState
from gpcore.blackbox.log import history_column
from gpcore.types import Array
from pyvbmc._version import __version__
from pyvbmc.arguments import as_points
from pyvbmc.draws import component_draws
from pyvbmc.engine import VBMCEngine
from pyvbmc.engine.surrogate import Surrogate
from pyvbmc.engine.types import NoiseMode, Solution, VBMCIteration
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.variational_posterior import VariationalPosterior

N_ENTROPY_DRAWS = 2000
NOISE_LEVELS = {"exact": 0, "inferred": 1, "supplied": 2}
MESSAGES = {
    "stable": "variational solution stable.",
    "budget": "reached maximum number of function evaluations options.max_fun_evals.",
    "max_iter": "reached maximum number of iterations options.max_iter.",
    "time": "reached maximum time options.max_time.",
    "callback": "stopped by options.output_fcn.",
    None: "the run has not finished. Call optimize() to go on.",
}


@dataclass(frozen=True)
class SurrogateView:
    """The Gaussian process that stands in for the log joint, in internal coordinates."""

    _model: Surrogate

    @property
    def X(self) -> Array:
        """The training points, ``(n, D)``."""
        return self._model.X

    @property
    def y(self) -> Array:
        """The log joint there, with the log Jacobian added, ``(n, 1)``."""
        return self._model.y[:, None]

    def predict(self, X: ArrayLike) -> tuple[Array, Array]:
        """Return the mean and the variance at the rows of ``X``, each ``(N, 1)``."""
        mean, variance = self._model.predict(as_points(X, self.X.shape[1], "X"))
        return mean[:, None], variance[:, None]


class History(Mapping[str, Array]):
    """For each key, an object array with an item for each iteration. It is built when it is read."""

    def __init__(self, engine: VBMCEngine, posterior_at: Callable[[int], VariationalPosterior]) -> None:
        history = engine.history
        same = ("func_count", "elbo", "elbo_sd", "r_index", "stable", "warmup")
        fields = {key: key for key in same} | {"sKL": "skl", "N": "n_rows", "n_eff": "n_train"}
        self._length = len(history)
        self._readers: dict[str, Callable[..., object]] = {
            "iter": int,
            **{key: lambda i, name=name: getattr(history[i], name) for key, name in fields.items()},
            "logging_action": lambda i: history[i].action.split(", ") if history[i].action else [],
            "vp": posterior_at,
            "gp": lambda i: SurrogateView(engine.surrogate_at(i)),
        }

    def __getitem__(self, key: str) -> Array:
        return history_column([*map(self._readers[key], range(self._length))])

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def iteration_stats(
    solution: VBMCIteration | Solution, transformer: ParameterTransformer, noise: NoiseMode
) -> dict[str, object]:
    """Return the ``stats`` that every posterior has. ``elbo`` is ``e_log_joint`` plus ``entropy``.

    How the ELBO splits into the two depends on the coordinates. They are those of release 1.5, so that the
    numbers compare with its: each variable is warped by its bounds, and the plausible box has sides of 1.
    """
    mixture, pt = solution.mixture, transformer
    by_bounds = ParameterTransformer(pt.D, pt.lb_orig, pt.ub_orig, pt.plb_orig, pt.pub_orig)
    draws = component_draws(mixture, N_ENTROPY_DRAWS // mixture.n_components, np.random.default_rng(0))
    u = draws.reshape(-1, mixture.n_dims)
    x = pt.inverse(u)
    log_slopes = pt.log_abs_det_jacobian(pt(x)) - by_bounds.log_abs_det_jacobian(by_bounds(x))
    terms = (log_slopes - mixture.log_pdf(u)).reshape(draws.shape[:2])
    entropy = mixture.weights @ terms.mean(axis=1) - mixture.n_dims * math.log(2)  # Our box has sides of 2.
    return {
        "elbo": float(solution.elbo),
        "elbo_sd": float(solution.elbo_sd),
        "e_log_joint": float(solution.elbo - entropy),
        "e_log_joint_sd": float(solution.elbo_sd),
        "entropy": float(entropy),
        "entropy_sd": math.sqrt(mixture.weights**2 @ terms.var(axis=1) / terms.shape[1]),
        "stable": bool(solution.stable if isinstance(solution, VBMCIteration) else solution.converged),
        "uncertainty_handling_level": NOISE_LEVELS[noise],
    }


def final_stats(outcome: Solution, transformer: ParameterTransformer, noise: NoiseMode) -> dict[str, object]:
    """Return the ``stats`` of the final posterior, which add the evidence and what stacking needs."""
    return iteration_stats(outcome, transformer, noise) | {
        "log_evidence": float(outcome.log_evidence),
        "log_evidence_sd": float(outcome.log_evidence_sd),
        "I_sk": outcome.component_log_joints[None],
        "J_sjk": outcome.component_log_joint_cov[None],
    }


def run_results(run: RunState[VBMCEngine], outcome: Solution, pause: str | None) -> dict[str, object]:
    """Return the entries of ``results`` that come from the run. ``pause`` says what stopped it early."""
    history, log = run.engine.history, run.log
    return {
        **{k: float(getattr(outcome, k)) for k in ("elbo", "elbo_sd", "log_evidence", "log_evidence_sd")},
        "success_flag": bool(outcome.converged),
        "convergence_status": "probable" if outcome.converged else "no",
        "message": f"Inference terminated: {MESSAGES[outcome.reason or pause]}",
        "warnings": tuple(outcome.warnings),
        "r_index": float(history[-1].r_index) if history else math.inf,
        "func_count": log.func_count,
        "n_failures": log.n_failures,
        "iterations": len(history),
        "best_iter": max(len(history) - 1, 0),
        "train_set_size": len(outcome.surrogate.X),
        "components": outcome.mixture.n_components,
        "overhead": run.seconds / log.seconds - 1 if run.seconds and log.seconds else np.nan,
        "algorithm": "Variational Bayesian Monte Carlo",
        "version": __version__,
        "performance_calibration": {},
        **log.precomputed_counts(),
    }


def budget_report(limit: float, initialization: int, new_calls: int) -> dict[str, object]:
    """Return the entry of ``results`` that accounts for an initialization cost, if there was one."""
    report = {"unit": "function_equivalent_evaluations", "limit": limit, "initialization": initialization}
    report |= {"new_calls": new_calls, "used": initialization + new_calls}
    return {"evaluation_budget": report} if initialization else {}
