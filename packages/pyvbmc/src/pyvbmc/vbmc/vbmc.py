"""Variational Bayesian Monte Carlo (Acerbi, 2018, 2020): constructing, running, saving and loading."""

import numbers
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import new_run, storage
from gpcore.blackbox.lazy_pickle import describe, lazily_pickled
from gpcore.blackbox.parallel import Executor
from gpcore.blackbox.run import pack_run, unpack_run
from gpcore.blackbox.seeds import make_rng
from gpcore.blackbox.storage import PathLike
from gpcore.checks import whole_number
from gpcore.types import Seed
from pyvbmc.formatting import format_summary
from pyvbmc.pymc import PyMCTarget
from pyvbmc.vbmc.display import RunLogger
from pyvbmc.vbmc.domain import check_integer_bounds, count_variables, make_domain
from pyvbmc.vbmc.joint import LogPrior, UserCode, make_prior, warn_of_lost_mass, warps_for
from pyvbmc.vbmc.options import Choices, Options
from pyvbmc.vbmc.options_file import read_options_file
from pyvbmc.vbmc.problem import Precomputed, Setup
from pyvbmc.vbmc.saved_runs import read_run
from pyvbmc.vbmc.session import Result, Session, new_engine


class VBMC(Session):
    """Infer a posterior and the model evidence from few evaluations of a log density.

    Parameters
    ----------
    log_density : callable, PyMCTarget or None
        The log joint at a point ``(D,)``, or the log-likelihood if a prior is passed. It may be
        ``None`` if the values will come through ``ask`` and ``tell``.
    x0 : array_like, optional
        The start, ``(D,)``, or several, ``(n0, D)``. The default is the centre of the plausible box.
    lower_bounds, upper_bounds : array_like, optional
        Hard bounds, which the target is never called on or beyond. Either may be infinite. To fix a
        variable, make its two bounds equal.
    plausible_lower_bounds, plausible_upper_bounds : array_like, optional
        A finite box that is likely to hold much of the posterior.
    options : dict, optional
        See :class:`pyvbmc.vbmc.options.Options`.
    options_path : str or path, optional
        An ``.ini`` file of options, which ``options`` overrides.
    prior : Prior, SciPy distribution or list of them, optional
        The prior over the variables that are not fixed. Its support must cover the hard bounds.
    log_prior : callable, optional
        The log prior at a point, in place of ``prior``.
    sample_prior : callable, optional
        Stored in ``prior``, and not used.
    seed : int, SeedSequence or Generator, optional
        By default, one is drawn from NumPy's global stream.
    precomputed_evaluations : tuple, optional
        ``(X, y)``, or ``(X, y, y_sd)`` with ``specify_target_noise``: what the target returned at the
        rows of ``X``. They cost no budget.
    initialization_cost : int, optional
        Evaluations spent beforehand, which count against ``max_fun_evals``.

    Examples
    --------
    >>> vbmc = VBMC(lambda x: -0.5 * x @ x, [0, 0], -10, 10, -2, 2, {"display": "off"}, seed=0)
    >>> vp, results = vbmc.optimize()
    >>> round(results["log_evidence"], 1)  # log(2 pi)
    1.8
    """

    def __init__(
        self,
        log_density: UserCode | PyMCTarget | None,
        x0: ArrayLike | None = None,
        lower_bounds: ArrayLike | None = None,
        upper_bounds: ArrayLike | None = None,
        plausible_lower_bounds: ArrayLike | None = None,
        plausible_upper_bounds: ArrayLike | None = None,
        options: Mapping[str, object] | None = None,
        options_path: PathLike | None = None,
        prior: object = None,
        log_prior: UserCode | None = None,
        sample_prior: UserCode | None = None,
        seed: Seed = None,
        *,
        precomputed_evaluations: Precomputed | None = None,
        initialization_cost: int | None = None,
    ) -> None:
        bounds = [lower_bounds, upper_bounds, plausible_lower_bounds, plausible_upper_bounds]
        model = log_density if isinstance(log_density, PyMCTarget) else None
        if model:
            x0, bounds = model.domain(x0, bounds)
            if precomputed_evaluations is None:
                precomputed_evaluations = model.setup_evaluations
            if initialization_cost is None:
                initialization_cost = model.setup_cost
        D = count_variables(x0, bounds)
        self._choices = Choices.check(read_options_file(options_path, D), D) | Choices.check(options, D)
        if model:
            _check_model_use(prior, log_prior, self._choices.working)
            self._choices.working.setdefault("names", tuple(model.coordinate_names))

        warnings = self._choices.warnings()
        starts, box = make_domain(D, x0, bounds, warnings.append)
        resolved = self._choices.resolved(box)
        check_integer_bounds(box, resolved.integer_vars)
        separate_prior = LogPrior(make_prior(prior, log_prior, sample_prior, box), box.free)
        warn_of_lost_mass(separate_prior.prior, box, warnings.append)

        self.rng = make_rng(seed)
        problem = Setup(
            starts=starts,
            box=box,
            initialization_cost=whole_number("initialization_cost", initialization_cost or 0, least=0),
            seed=int(seed) if isinstance(seed, numbers.Integral) else None,
            engine_seed=int(self.rng.integers(2**63)),
            prior_warps=warps_for(separate_prior.prior, box, resolved.integer_vars),
        )
        log = problem.first_log(precomputed_evaluations, x0, separate_prior, resolved)
        run = new_run(new_engine(problem, resolved), log, self.rng)
        self._assemble(_checked_target(log_density), separate_prior, problem, resolved, run)
        _start_log(resolved, warnings, resolved.log_file_mode)

    @property
    def target(self) -> PyMCTarget | None:
        """The ``PyMCTarget``, if the run is on one."""
        return self._target.fun if isinstance(self._target.fun, PyMCTarget) else None

    def optimize(
        self,
        *,
        checkpoint: PathLike | None = None,
        verify: bool = True,
        n_jobs: int | None = None,
        executor: Executor = None,
    ) -> Result:
        """Run the inference, or go on with it.

        Parameters
        ----------
        checkpoint : str or path, optional
            A file that gets each evaluation as it finishes. If it exists, the run resumes from it.
        verify : bool
            On resuming, evaluate a few logged points again, and refuse a target that has changed.
        n_jobs : int, optional
            Evaluate each batch on this many processes; -1 means one for each core.
        executor : concurrent.futures.Executor or Dask client, optional
            Evaluate each batch there.

        Returns
        -------
        vp : VariationalPosterior
            The approximate posterior.
        results : dict
            ``log_evidence`` and ``log_evidence_sd``; the lower bound ``elbo`` and ``elbo_sd``;
            ``success_flag``, which says whether the solution was stable; ``message``, ``warnings``,
            ``func_count``, ``n_failures`` and other details of the run.
        """
        if self._target.fun is None:
            raise TypeError(
                "log_density is None, so there is nothing to call. Use ask(), tell() and result()."
            )
        self._log_prior.open()
        self._reopen()
        self._display.begin(continuing=self._run.log.func_count > 0)
        if self.options.output_fcn:
            self._notify(self.vp, "init")
        self._pause = self._drive(checkpoint, verify, n_jobs, executor)
        self._result = None
        vp, results = self.result()
        history = self._run.engine.history
        self._display.finish(results, history[-1].skl if history else np.nan)
        if self.options.plot:
            self._display.plot(vp, "VBMC final posterior", self._run.log.n_rows)
        self._notify(vp, "done")
        return vp, results

    def save(self, file: PathLike, overwrite: bool = False) -> None:
        """Write the run as it stands, to be read or continued.

        Parameters
        ----------
        file : str or path
            A name without an extension gets ``.pkl``.
        overwrite : bool
            Whether an existing file may be replaced.
        """
        log = self._run.log
        with suppress(Exception):  # A prior that fails must not cost the user their evaluations.
            self._log_prior.at(log.X[~np.isnan(log.y)])
        content = {
            "problem": self._setup,
            "options": self._choices.working | {"output_fcn": lazily_pickled(self.options.output_fcn)},
            "ignored_options": self._choices.ignored,
            "log_density": lazily_pickled(self._target.fun),
            "prior": lazily_pickled(self.prior),
            "log_prior": self._log_prior.recalled(log.X),
            "rng": self.rng,
            "result": self._result,
            "run": pack_run(self._run),
        }
        storage.save(storage.with_default_suffix(file), self._kind, content, overwrite=overwrite)

    @classmethod
    def load(
        cls,
        file: PathLike,
        new_options: Mapping[str, object] | None = None,
        iteration: int | None = None,
        set_random_state: bool = False,
        *,
        log_density: UserCode | PyMCTarget | None = None,
        prior: object = None,
        log_prior: UserCode | None = None,
    ) -> VBMC:
        """Read a saved run, or the posterior and evaluations of one from PyVBMC 1.5. No code in it is run.

        The file also carries the pickled target, prior and ``output_fcn``, which are unpickled when the
        run goes on. To go on with a file that you do not trust, pass ``log_density`` and any prior: then
        nothing in it is ever unpickled.

        Parameters
        ----------
        file : str or path
            What ``save`` wrote.
        new_options : dict, optional
            Options to change. ``max_fun_evals`` is the new total.
        iteration : int, optional
            Go back to this iteration, and forget later evaluations.
        set_random_state : bool
            Accepted and ignored: the run's own generator is always restored.
        log_density, prior, log_prior : optional
            The same target and prior as before, in place of the pickled ones.

        Returns
        -------
        VBMC
        """
        saved = read_run(file, prior, log_prior)
        problem, self = saved["problem"], cls.__new__(cls)
        handed_prior = make_prior(prior, log_prior, None, problem.box)
        _check_handed(saved["prior"], handed_prior, log_density)
        if log_density is not None or getattr(saved["options"]["output_fcn"], "payload", None) is None:
            del saved["options"]["output_fcn"]
        self._choices = Choices(saved["options"], saved["ignored_options"]).changed(new_options, problem.box)
        options = self._choices.resolved(problem.box)

        run = unpack_run(saved["run"], partial(new_engine, problem, options))
        run.engine.settings = problem.settings(options)
        separate_prior = LogPrior(handed_prior or saved["prior"], problem.box.free)
        evaluated = ~np.isnan(run.log.y)
        separate_prior.restore(run.log.X[evaluated], saved["log_prior"][evaluated])
        fun = saved["log_density"] if log_density is None else _checked_target(log_density)
        self.rng = saved["rng"]
        self._assemble(fun, separate_prior, problem, options, run, loaded=True)
        if saved["result"]:
            self._result = replace(saved["result"][0], names=options.names), saved["result"][1]
        if iteration is not None:
            self._rewind(self._checked_iteration(iteration))
        if len(run.log.pending) > self._limits.max_fun_evals - run.log.func_count:
            run.log.drop_pending()
        if new_options:
            self._reopen()
        _start_log(options, Choices.check(new_options, self.D).warnings(), None)
        return self

    def _reopen(self) -> None:
        if self._run.finished:
            self._run.engine.resume()
            self._run.finished = False

    def _rewind(self, iteration: int) -> None:
        run, n_rows = self._run, self._run.engine.history[iteration].n_rows
        run.engine.rewind(iteration)
        run.log = replace(run.log, table=run.log.table[:n_rows], n_rows=n_rows, pending=[])
        run.n_told, run.finished = n_rows, False
        self._result, self._n_shown, self._n_rows_shown = None, iteration + 1, n_rows

    def __repr__(self) -> str:
        return f"<VBMC: D={self.D}, {self._run.log.func_count} evaluations>"

    def __str__(self) -> str:
        box = self._setup.box
        entries = {
            "dimension": self.D,
            "x0": self.x0_orig,
            "hard bounds": f"{box.lb} to {box.ub}",
            "plausible bounds": f"{box.plb} to {box.pub}",
            "log density": describe(self._target.fun),
            "prior": self.prior,
            "evaluations": f"{self._run.log.func_count} of at most {self._limits.max_fun_evals}",
            "options set": self._choices.working,
        }
        return format_summary("VBMC", entries)


def _checked_target(log_density: UserCode | None) -> UserCode | None:
    if not (log_density is None or callable(log_density)):
        raise TypeError(f"log_density must be a function or a PyMCTarget, got {log_density!r:.200}.")
    return log_density


def _check_model_use(prior: object, log_prior: object, options: Mapping[str, object]) -> None:
    if prior is not None or log_prior is not None or options.get("vectorized_target"):
        raise ValueError(
            "A PyMCTarget includes its prior and takes one point at a time. "
            "Leave out prior, log_prior and vectorized_target."
        )


def _check_handed(saved_prior: object, handed_prior: object, log_density: object) -> None:
    if saved_prior is None and handed_prior is not None:
        raise ValueError("The saved run has no separate prior, so load() takes none.")
    if saved_prior is not None and handed_prior is None and log_density is not None:
        raise ValueError(
            "The saved run has a separate prior. Pass it beside log_density, as prior or log_prior."
        )


def _start_log(options: Options, warnings: list[str], mode: str | None) -> None:
    if options.log_file_name and mode:
        Path(options.log_file_name).open(mode).close()  # A bad path fails now, and not during the run.
    logger = RunLogger.of("VBMC_init", options)
    for warning in warnings:
        logger.warning(warning)
