"""The BADS class."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import Box, CheckpointError, FunctionLogger, RunState, Solver, Target, new_run, storage
from gpcore.blackbox.bounds import make_box
from gpcore.blackbox.lazy_pickle import lazily_pickled
from gpcore.blackbox.parallel import Executor
from gpcore.blackbox.run import pack_run, unpack_run
from gpcore.blackbox.seeds import make_rng
from gpcore.types import Array
from pybads._version import __version__
from pybads.bads import display, scipy_method
from pybads.bads.coordinates import Constraint, Coordinates, allowed
from pybads.bads.history import OptimState, RunView
from pybads.bads.identity import NOT_OF_THE_SEARCH, BADSSetup, changed_options, identify
from pybads.bads.optimize_result import OptimizeResult, final_estimate, verdict
from pybads.bads.options import check_options, engine_settings, with_defaults
from pybads.bads.reporting import Reporter
from pybads.bads.start import count_variables, first_log, given_start, random_start
from pybads.bads.visited import Visited
from pybads.engine import Ending, Engine, Iteration

Function = Callable[[Array], object]


class BADS(Solver[Engine]):
    """Bayesian Adaptive Direct Search: minimise an expensive function that may be noisy.

    It also serves as ``scipy.optimize.minimize(fun, x0, method=BADS, bounds=...)``.

    Parameters
    ----------
    fun
        Takes a point of shape (D,) and returns a number, or ``(value, sd)`` with the option
        ``specify_target_noise``. It may be ``None`` if you use :meth:`ask` and :meth:`tell`.
    x0
        The start. By default it is drawn from the plausible box.
    lower_bounds, upper_bounds
        Never crossed. They may be infinite; equal ones fix a variable.
    plausible_lower_bounds, plausible_upper_bounds
        Finite, and where you expect the solution. They default to the hard bounds.
    non_box_cons
        Takes points of shape (N, D) and returns N values, true or positive where a point is forbidden.
    options
        A dict with any of the keys of :class:`pybads.bads.options.Options`.
    gamma_uncertain_interval
        Accepted, without effect.
    precomputed_evaluations
        ``(X, y)`` or ``(X, y, y_sd)``: evaluations already made, which cost no budget.

    Examples
    --------
    >>> bads = BADS(lambda x: sum((x - 1) ** 2), [0, 0], -5, 5, -2, 2, options={"display": "off"})
    >>> bads.optimize().x.round(1)
    array([1., 1.])
    """

    _kind = "BADS run"
    _log_vars: Sequence[int] = ()
    """Variables that a subclass wants searched in their logarithm, however narrow their range."""
    _earlier: Sequence[Ending] | None = None
    """Set by a subclass that arranges the restarts itself: how its other descents have ended."""

    def __init__(
        self,
        fun: Function | None,
        x0: ArrayLike | None = None,
        lower_bounds: ArrayLike | None = None,
        upper_bounds: ArrayLike | None = None,
        plausible_lower_bounds: ArrayLike | None = None,
        plausible_upper_bounds: ArrayLike | None = None,
        non_box_cons: Constraint | None = None,
        options: Mapping[str, object] | None = None,
        *,
        gamma_uncertain_interval: float | None = None,
        precomputed_evaluations: Sequence[ArrayLike] | None = None,
    ) -> None:
        if fun is not None and not callable(fun):
            raise TypeError(f"fun must be a function, got {fun!r:.200}.")
        bounds = (lower_bounds, upper_bounds, plausible_lower_bounds, plausible_upper_bounds)
        box = make_box(count_variables(x0, *bounds), *bounds, x0=x0)
        self._configure(box, options, non_box_cons)
        if plausible_lower_bounds is None or plausible_upper_bounds is None:
            self.logger.warning("Plausible lower/upper bounds not specified. Using the hard bounds instead.")
        self.rng = make_rng(self.options.random_seed, "options['random_seed']")
        start = given_start(x0, self._coordinates, non_box_cons)
        x = random_start(self._coordinates, non_box_cons, self.rng) if start is None else start
        self._setup = BADSSetup(box, x, is_drawn=start is None)
        log = first_log(precomputed_evaluations, self._coordinates, non_box_cons, self.options)
        self._attach(fun, new_run(self._new_engine(), log, self.rng), loaded=False)
        display.show_setup(self.logger, self._coordinates, self.options.names, start is None)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        called_by_scipy = "hessp" in kwargs
        return scipy_method.minimize(cls, *args, **kwargs) if called_by_scipy else super().__new__(cls)

    functools.update_wrapper(__new__, __init__, assigned=())  # So that help() shows the real signature.

    def _configure(
        self, box: Box, options: Mapping[str, object] | None, non_box_cons: Constraint | None
    ) -> None:
        self._chosen, warnings = check_options(options, len(box.lb))
        self.D, self.non_box_cons = int(box.free.sum()), non_box_cons
        self.options = resolved = with_defaults(self._chosen, self.D)
        self._coordinates = Coordinates(
            box, resolved.periodic_vars, resolved.integer_vars, resolved.nonlinear_scaling, self._log_vars
        )
        self.logger = display.make_logger(resolved.display)
        for warning in warnings:
            self.logger.warning(warning)

    def _attach(self, fun: Function | None, run: RunState[Engine], *, loaded: bool) -> None:
        target = Target(cast(Function, fun), returns_sd=self.options.specify_target_noise)
        super().__init__(target, run, self.options.limits, self.logger, loaded=loaded)
        self.fun, self._may_optimize, self._pause = fun, True, "interrupted"
        self._stored_result: dict[str, Any] | None = None
        self._visited = Visited(self._coordinates, None if self._setup.is_drawn else self._setup.x0)
        self._adopt(run.engine)
        self._restored()

    def optimize(
        self,
        *,
        checkpoint: storage.PathLike | None = None,
        verify: bool = True,
        n_jobs: int | None = None,
        executor: Executor = None,
    ) -> OptimizeResult:
        """Run to the end. After an exception, Ctrl-C or ``max_time``, calling it again carries on.

        Parameters
        ----------
        checkpoint
            A file that gets each evaluation as it finishes. If it exists, the run resumes from it.
        verify
            On resuming a checkpoint or a loaded run, evaluate a few logged points again, and refuse a
            target that has changed. Check workers too.
        n_jobs
            Evaluate batches on this many processes; -1 for one a core.
        executor
            Evaluate batches on a ``concurrent.futures`` executor or a Dask client.

        Returns
        -------
        OptimizeResult
        """
        if not self._may_optimize:
            raise RuntimeError(
                "optimize() has already been called. Read result(), or make a new BADS to run again."
            )
        if self.fun is None:
            raise TypeError(
                "fun is None, so there is nothing to call. Pass a function, or use ask() and tell()."
            )
        self._pause = "interrupted"
        self._pause = self._drive(checkpoint, verify, n_jobs, executor)
        self._may_optimize = self._pause == "time"
        result = self.result()
        self._reporter.notify("done", self.optim_state)
        display.show_closing(self.logger, result)
        return result

    def result(self) -> OptimizeResult:
        """Return the result so far. It can be read at any time once an evaluation has finished."""
        run, log, engine = self._run, self._run.log, self._run.engine
        if self._stored_result is not None and self._stored_result["func_count"] == log.func_count:
            return OptimizeResult(self._stored_result, fun=self.fun, non_box_cons=self.non_box_cons)
        if np.isnan(log.y).all():
            raise RuntimeError("There is no result yet, since no evaluation has finished. Call optimize().")
        stop = (engine.stop or "callback") if run.finished else self._pause
        box, data = self._setup.box, self._evaluations()
        has_bound = np.isfinite(box.lb) | np.isfinite(box.ub)
        bounded = "bound constraints" if has_bound[box.free].any() else "unconstrained"
        noise = " (specified noise)" if self.options.specify_target_noise else ""
        best = engine.estimate(data)
        estimate = final_estimate(best, data, engine.n_final, engine.noise_sd)
        if stop == "callback" and engine.noisy and estimate["yval_vec"] is None and len(engine.history) == 1:
            estimate["yval_vec"] = np.array([best.fval])  # As in 1.5, after a stop at "init".
        return OptimizeResult(
            x=self._to_user(best.u[None])[0],
            **estimate,
            x0=self.x0,
            **verdict(stop, log, engine.n_final, bool(engine.noisy)),
            func_count=log.func_count,
            failure_count=log.n_failures,
            iterations=max(len(engine.history) - 1, 0),
            mesh_size=engine.history[-1].mesh_size if engine.history else 1.0,
            total_time=run.seconds,
            overhead=max(run.seconds / log.seconds - 1, 0.0) if log.seconds else np.nan,
            target_type=f"stochastic{noise}" if engine.noisy else "deterministic",
            problem_type=bounded if self.non_box_cons is None else "non-box constraints",
            random_seed=self.options.plain_seed,
            fun=self.fun,
            non_box_cons=self.non_box_cons,
            algorithm="Bayesian adaptive direct search",
            version=__version__,
            **log.precomputed_counts(),
        )

    @property
    def x0(self) -> Array:
        """The start, shape (1, D)."""
        return self._to_user(self._run.engine.u0[None])

    @property
    def x(self) -> Array:
        """The best point so far."""
        return self.result().x

    @property
    def fval(self) -> float:
        """The value at ``x``."""
        return self.result().fval

    @property
    def fsd(self) -> float:
        """The standard error of ``fval``."""
        return self.result().fsd

    @property
    def function_logger(self) -> FunctionLogger:
        """The points evaluated, ``X_orig``, and their values, ``Y_orig``."""
        return FunctionLogger(self._run.log)

    @property
    def iteration_history(self) -> dict[str, Array]:
        """Columns ``x``, ``u``, ``fval``, ``fsd``, ``yval``, ``mesh_size``, ``func_count``, ``gp``."""
        return self._view().table(self._run.engine.history)

    @property
    def optim_state(self) -> OptimState:
        """The same quantities now, without ``gp``."""
        log, history = self._run.log, self._run.engine.history
        if np.isnan(log.y).all():
            return {"iter": -1, "fval": np.nan, "fsd": np.nan, "mesh_size": 1.0}
        result = self.result()
        now = Iteration(self._run.engine.estimate(self._evaluations()), log.n_rows, result.mesh_size, "")
        state = self._view().describe(max(len(history) - 2, -1), now)
        return state | {key: result[key] for key in ("x", "fval", "fsd", "func_count")}

    def save(self, file: storage.PathLike, overwrite: bool = False) -> None:
        """Write the run as it stands, to be read or continued.

        Parameters
        ----------
        file : str or path
            A name without an extension gets ``.pkl``.
        overwrite : bool
            Whether an existing file may be replaced.
        """
        has_result = not np.isnan(self._run.log.y).all()
        options = {name: value for name, value in self._chosen.items() if name not in ("plot", "restarts")}
        options |= {
            "random_seed": self.options.plain_seed,
            "output_fcn": lazily_pickled(self.options.output_fcn),
        }
        content = {
            "setup": self._setup,
            "options": options,
            "fun": lazily_pickled(self.fun),
            "non_box_cons": lazily_pickled(self.non_box_cons),
            "run": pack_run(self._run),
            "history": [replace(step, surrogate=None) for step in self._run.engine.history],
            "result": self.result().as_data() if has_result else None,
        }
        storage.save(storage.with_default_suffix(file), self._kind, content, overwrite=overwrite)

    @classmethod
    def load(
        cls,
        file: storage.PathLike,
        new_options: Mapping[str, object] | None = None,
        *,
        fun: Function | None = None,
        non_box_cons: Constraint | None = None,
    ) -> BADS:
        """Read a saved run. This runs no code from the file.

        The file also carries the pickled ``fun``, ``non_box_cons`` and ``output_fcn``, which are unpickled
        when the run goes on.

        Parameters
        ----------
        file
            What :meth:`save` wrote.
        new_options
            Options to change, such as a larger ``max_fun_evals``.
        fun, non_box_cons
            The same functions as before. Pass them to go on with a file that you do not trust: then nothing
            in it is ever unpickled.

        Returns
        -------
        BADS
        """
        saved, self = storage.load(storage.with_default_suffix(file), cls._kind), cls.__new__(cls)
        if fun is not None and non_box_cons is None and saved["non_box_cons"] is not None:
            raise ValueError("This run has non_box_cons. Pass it to load() along with fun.")
        if fun is not None or getattr(saved["options"]["output_fcn"], "payload", None) is None:
            del saved["options"]["output_fcn"]
        self._setup = saved["setup"]
        self._configure(
            self._setup.box, saved["options"] | dict(new_options or {}), non_box_cons or saved["non_box_cons"]
        )
        changed = changed_options(with_defaults(saved["options"], self.D), self.options)
        self.rng = np.random.default_rng(saved["run"].entropy)
        run = unpack_run(saved["run"], self._new_engine)
        run.engine.reload(engine_settings(self.options, self._chosen), saved["history"])
        self._attach(saved["fun"] if fun is None else fun, run, loaded=True)
        self._stored_result = saved["result"]
        self._adapt_to(changed)
        return self

    def _adapt_to(self, changed: set[str]) -> None:
        """Make a loaded run heed the options that have changed."""
        run, log = self._run, self._run.log
        if changed:
            run.finished = False
        if log.pending and log.func_count + len(log.pending) > self.options.max_fun_evals:
            run.restart(self._new_engine())
        elif changed - NOT_OF_THE_SEARCH:
            run.engine.search_afresh()

    def _view(self) -> RunView:
        return RunView(self._run.log, self._evaluations(), self._coordinates)

    def _allows(self, U: Array) -> Array:
        assert self.non_box_cons is not None
        return allowed(self.non_box_cons, self._coordinates.to_user(U))

    def _is_known(self, u: Array) -> bool:
        return self._visited.follow(self._run.log).holds(self._coordinates.to_user(u))

    # What the run loop asks of a solver.

    def _new_engine(self) -> Engine:
        settings = engine_settings(self.options, self._chosen)
        engine = Engine.start(self._to_internal(self._setup.x0), settings, self.rng, self._earlier)
        self._adopt(engine)
        return engine

    def _adopt(self, engine: Engine) -> None:
        allows = None if self.non_box_cons is None else self._allows
        engine.confine_to(self._coordinates.domain(allows, self._is_known))

    def _to_internal(self, X: Array) -> Array:
        return self._coordinates.to_internal(X)

    def _to_user(self, U: Array) -> Array:
        return self._visited.follow(self._run.log).to_user(U)

    def _problem(self) -> Mapping[str, object]:
        return identify(self._setup, self.options, self._run.log, self.non_box_cons is not None)

    def _is_noisy(self) -> bool | None:
        return self._run.engine.noisy

    def _verify_target(self, since: str) -> None:
        X = self._run.log.X
        if self.non_box_cons is not None and len(X) and not (valid := allowed(self.non_box_cons, X)).all():
            raise CheckpointError(
                f"non_box_cons has changed since {since}: it now forbids {X[valid.argmin()].tolist()}. "
                "Start a new run, with the feasible evaluations as precomputed_evaluations."
            )
        super()._verify_target(since)

    def _restored(self) -> None:
        run = self._run
        if run.finished and run.engine.stop == "callback":  # That stop held for one session only.
            run.engine.search_afresh()
            run.finished = False
        self.rng = run.engine.rng
        self._reporter = Reporter(self.logger, self.options, n_reported=len(run.engine.history))

    def _report(self) -> bool:
        run, engine = self._run, self._run.engine
        self._stored_result = None  # The engine has taken a step since the run was loaded.
        while self._reporter.n_reported < len(engine.history):
            is_under_way = self._reporter.n_reported > 0
            if not self._reporter.report_next(engine, self._view()):
                continue
            if not (is_under_way and engine.noisy):
                return True
            if engine.stop is None:  # A noisy run still takes its final samples.
                engine.stop_early()
                run.log.drop_pending()
                self._step(run.n_workers)
        return False
