"""The part of ``VBMC`` that the shared run loop talks to, and the state that users can read."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpcore.blackbox import Evaluations, FunctionLogger, RunState, Solver, Target
from gpcore.blackbox.lazy_pickle import describe
from gpcore.blackbox.target import show
from gpcore.linalg import single_blas_thread
from gpcore.types import Array
from pyvbmc.engine import VBMCEngine
from pyvbmc.mixture import GaussianMixture
from pyvbmc.variational_posterior import VariationalPosterior
from pyvbmc.vbmc import views
from pyvbmc.vbmc.display import Display, RunLogger
from pyvbmc.vbmc.joint import LogJoint, LogPrior, UserCode
from pyvbmc.vbmc.options import ACTIVE, Options
from pyvbmc.vbmc.problem import Setup

Result = tuple[VariationalPosterior, dict[str, Any]]

SET_ASIDE = (
    "The precomputed evaluations were set aside, since the target gave other values at their points. "
    "Check their sign, whether they include the prior, and whether the target is noisy."
)


class Session(Solver[VBMCEngine]):
    """One run of the engine on one problem.

    The log holds what the target returned. The engine sees that plus the log prior and log Jacobian.
    """

    _kind = "VBMC"

    def _assemble(
        self,
        fun: Any,
        log_prior: LogPrior,
        problem: Setup,
        options: Options,
        run: RunState[VBMCEngine],
        *,
        loaded: bool = False,
    ) -> None:
        target = Target(fun, options.specify_target_noise, options.vectorized_target)
        limits, logger = problem.limits(options, run.log), RunLogger.of("VBMC", options)
        super().__init__(target, run, limits, logger, loaded=loaded)
        self._log_prior, self._setup, self._options = log_prior, problem, options
        self._display = Display(logger, options)
        self._n_shown, self._n_rows_shown = len(run.engine.history), run.log.n_rows
        self._result: Result | None = None
        self._pause: str | None = None

        self.D, self.parameter_transformer = len(problem.box.lb), problem.transformer
        self.x0_orig, self.x0 = problem.starts.copy(), problem.transformer(problem.starts)
        box = problem.box
        self.lower_bounds, self.upper_bounds = np.array([[box.lb], [box.ub]])
        self.plausible_lower_bounds, self.plausible_upper_bounds = np.array([[box.plb], [box.pub]])

    rng: np.random.Generator
    """The generator that posteriors draw from. The run has its own, so sampling never disturbs it."""

    @property
    def options(self) -> Options:
        """All options, as a read-only mapping."""
        return self._options

    @property
    def prior(self) -> Any:
        """The separate prior, if there is one."""
        return self._log_prior.prior

    @property
    def log_likelihood(self) -> UserCode | None:
        """The target if there is a separate prior, and otherwise ``None``."""
        return None if self.prior is None else self._target.fun

    @property
    def log_joint(self) -> UserCode | None:
        """The target, plus the separate prior if there is one."""
        return self._target.fun if self.prior is None else LogJoint(self._target, self._log_prior)

    @property
    def vp(self) -> VariationalPosterior:
        """The posterior from the evaluations so far. Before there are any, a narrow one at ``x0``."""
        return self.result()[0] if self._has_values() else self._posterior(None, None, 0)

    @property
    def gp(self) -> views.SurrogateView | None:
        """The latest surrogate, if there is one."""
        n_iterations = len(self._run.engine.history)
        return self.get_gp(n_iterations - 1) if n_iterations else None

    @property
    def function_logger(self) -> FunctionLogger:
        """The distinct evaluated points (``X_orig``) and the log joint there (``y_orig``)."""
        log = self._run.log
        log_joint = self._log_joint_at(np.arange(log.n_rows))
        log_jacobian = self.parameter_transformer.log_abs_det_jacobian(log.U)
        return FunctionLogger(log, log_joint, log_joint + log_jacobian)

    @property
    def iteration_history(self) -> Mapping[str, Array]:
        """For ``"elbo"``, ``"vp"`` and other keys, an array with an item for each iteration."""
        return views.History(self._run.engine, self._posterior_at)

    @property
    def optim_state(self) -> dict[str, Any]:
        """Where the run stands."""
        history, log, box = self._run.engine.history, self._run.log, self._setup.box
        return {
            "iter": len(history) - 1,
            "func_count": log.func_count,
            "N": log.n_rows - len(log.pending),
            "warmup": history[-1].warmup if history else True,
            "uncertainty_handling_level": views.NOISE_LEVELS[self.options.noise],
            **{f"{name}_orig": np.array(bound, ndmin=2) for name, bound in vars(box).items()},
        }

    def get_gp(self, iteration: int) -> views.SurrogateView:
        """Return the surrogate of an iteration.

        Parameters
        ----------
        iteration : int
            Counted from 0.

        Returns
        -------
        SurrogateView
            Its points ``X`` and its ``predict`` are in internal coordinates.
        """
        return views.SurrogateView(self._run.engine.surrogate_at(self._checked_iteration(iteration)))

    def result(self) -> Result:
        """Return ``(vp, results)`` as ``optimize`` does, from the evaluations so far.

        Use it after ``ask`` and ``tell``, after loading, or after an interruption.
        """
        if self._result is None or self._result[1]["func_count"] != self._run.log.func_count:
            self._result = self._compute_result()
        return self._result[0], dict(self._result[1])

    def _compute_result(self) -> Result:
        run, log, setup = self._run, self._run.log, self._setup
        if not self._has_values():
            raise RuntimeError("There is no posterior yet, since the target has not returned any value.")
        engine = run.engine
        with single_blas_thread():
            if log.n_rows - len(log.pending) > run.n_told:  # A copy learns them, so the run is undisturbed.
                engine = copy.deepcopy(engine)
                engine.tell(self._finished_evaluations())
            outcome = engine.outcome()
            if run.n_set_aside:
                outcome = replace(outcome, warnings=(*outcome.warnings, SET_ASIDE))
        vp = self._posterior(
            outcome.mixture,
            views.final_stats(outcome, self.parameter_transformer, self.options.noise),
            log.n_rows,
        )
        return vp, {
            **views.run_results(run, outcome, self._pause),
            **views.budget_report(self.options.max_fun_evals, setup.initialization_cost, log.func_count),
            "function": describe(self._target.fun),
            "problem_type": "bounded" if setup.is_bounded else "unconstrained",
            "rng_state": {"generator": self.rng.bit_generator.state},
        }

    def _has_values(self) -> bool:
        return not np.isnan(self._run.log.y).all()

    def _checked_iteration(self, iteration: int) -> int:
        n_iterations = len(self._run.engine.history)
        if iteration not in range(n_iterations):
            raise ValueError(
                f"iteration must be at least 0 and below {n_iterations}, the number of iterations so far, "
                f"got {iteration!r}."
            )
        return int(iteration)

    def _posterior(
        self, mixture: GaussianMixture | None, stats: dict[str, object] | None, n_rows: int
    ) -> VariationalPosterior:
        log = self._run.log
        return VariationalPosterior(
            self.D,
            x0=self.x0,
            parameter_transformer=self.parameter_transformer,
            rng=self.rng,
            mixture=mixture,
            stats=stats,
            names=self.options.names,
            evaluated=log.X[:n_rows][~np.isnan(log.y[:n_rows])],
        )

    def _posterior_at(self, index: int) -> VariationalPosterior:
        it = self._run.engine.history[index]
        stats = views.iteration_stats(it, self.parameter_transformer, self.options.noise)
        return self._posterior(it.mixture, stats, it.n_rows)

    def _log_joint_at(self, rows: Array) -> Array:
        values = self._run.log.y[rows]
        known = ~np.isnan(values)
        values[known] += self._log_prior.at(self._run.log.X[rows[known]])
        return values

    def _finished_evaluations(self) -> Evaluations:
        log = self._run.log
        rows = np.delete(np.arange(log.n_rows), log.pending)
        log_jacobian = self.parameter_transformer.log_abs_det_jacobian(log.U[rows])
        return Evaluations(log.U[rows], self._log_joint_at(rows) + log_jacobian, log.sd[rows])

    def _notify(self, vp: VariationalPosterior, state: str) -> bool:
        callback = self.options.output_fcn
        return callback is not None and bool(callback(vp, self.optim_state, state))

    # What the run loop asks of a solver.

    def _to_user(self, U: Array) -> Array:
        return self._setup.rounded(self.parameter_transformer.inverse(U), self.options)

    def _to_internal(self, X: Array) -> Array:
        return self.parameter_transformer(X)

    def _evaluations(self) -> Evaluations:
        log = self._run.log
        if self.options.on_failure == "raise":
            self._log_prior.check_finite(log.X[~np.isnan(log.y)])
        return self._finished_evaluations()

    def _new_engine(self) -> VBMCEngine:
        return new_engine(self._setup, self.options)

    def _problem(self) -> Mapping[str, object]:
        setup, log = self._setup, self._run.log
        probes = np.array([setup.box.plb, setup.starts[0], setup.box.pub])
        return {
            "D": self.D,
            "lower_bounds": setup.box.lb,
            "upper_bounds": setup.box.ub,
            "plausible_lower_bounds": setup.box.plb,
            "plausible_upper_bounds": setup.box.pub,
            "x0": setup.starts,
            "seed": setup.seed,
            "initialization_cost": setup.initialization_cost,
            "precomputed_evaluations": np.column_stack([log.X, log.y, log.sd])[: log.n_precomputed],
            "the log prior at x0 and the plausible bounds": [f"{v:.9g}" for v in self._log_prior.at(probes)],
            **{name: self.options[name] for name in ACTIVE},
        }

    def _is_noisy(self) -> bool:
        return self.options.noise != "exact"

    def _report(self) -> bool:
        history, log, stop = self._run.engine.history, self._run.log, False
        self._result = self._pause = None
        for row in range(self._n_rows_shown, self._run.n_told):
            self.logger.debug("The target returned %s at %s.", log.y[row], show(log.X[row]))
        self._n_rows_shown = self._run.n_told
        for index in range(self._n_shown, len(history)):
            self._n_shown = index + 1
            self._display.iteration(index, history[index])
            if self.options.plot:
                n_old = history[index - 1].n_rows if index else 0
                self._display.plot(self._posterior_at(index), f"VBMC iteration {index}", n_old)
            if self.options.output_fcn:
                stop |= self._notify(self._posterior_at(index), "iter")
        return stop

    def _adopt(self, engine: VBMCEngine) -> None:
        transformer, log = self.parameter_transformer, self._run.log
        if engine.settings.transformer.axes != transformer.axes:  # Its points are in other coordinates.
            log.U[:] = transformer(log.X)
            self._run.restart(self._new_engine())

    def _restored(self) -> None:
        self._n_shown, self._n_rows_shown = len(self._run.engine.history), self._run.n_told
        self._display.resume()


def new_engine(problem: Setup, options: Options) -> VBMCEngine:
    """Return an engine that has seen nothing."""
    return VBMCEngine(problem.settings(options), np.random.default_rng(problem.engine_seed))
