"""Reading a saved run, be it ours or one from PyVBMC 1.5."""

from collections.abc import Callable

import numpy as np

from gpcore.blackbox import Box, EvaluationLog, RunState, storage
from gpcore.blackbox.lazy_pickle import LazyPickle
from gpcore.types import Array
from pyvbmc.pickles import plain
from pyvbmc.release_1_5 import posterior_arguments, read_object
from pyvbmc.variational_posterior import VariationalPosterior
from pyvbmc.vbmc.joint import LogPrior, make_prior
from pyvbmc.vbmc.options import Choices
from pyvbmc.vbmc.problem import Setup

_BOUNDS = ("lower_bounds", "upper_bounds", "plausible_lower_bounds", "plausible_upper_bounds")
_OPTIONS = ("max_fun_evals", "display", "specify_target_noise", "noise_size", "vectorized_target")
_TARGET = "the target, which release 1.5 saved as code"


def read_run(
    file: storage.PathLike, prior: object, log_prior: Callable[[Array], float] | None
) -> storage.Content:
    """Return the content of a saved run. The prior is the one that the user hands to ``load``, if any."""
    saved = storage.load(storage.with_default_suffix(file), "VBMC", _from_release_1_5)
    if saved.pop("values_include_prior", False):
        box, log = saved["problem"].box, saved["run"].log
        # Without the prior, the run can still go on, with the log joint as its target.
        if handed := make_prior(prior, log_prior, None, box):
            saved["prior"], saved["log_prior"] = LazyPickle("the prior"), LogPrior(handed, box.free).at(log.X)
            log.y[:] -= saved["log_prior"]
    return saved


def _from_release_1_5(data: bytes) -> storage.Content:
    """Return the bounds, the evaluations and the posterior, as our own files hold them."""
    traces = read_object(data, "VBMC").state
    old, logged = plain(traces), plain(traces["function_logger"].state)
    box = Box(*(np.ravel(old[name]).astype(float) for name in _BOUNDS))
    starts = old.get("x0_orig", np.array([box.plb / 2 + box.pub / 2]))
    problem = Setup(
        starts=starts,
        box=box,
        initialization_cost=old.get("initialization_cost", 0),
        seed=None,
        engine_seed=0,
    )

    options = {name: value for name, value in plain(traces["options"].items).items() if name in _OPTIONS}
    options["uncertainty_handling"] = logged["uncertainty_handling_level"] > 0
    options["integer_vars"] = np.asarray(old["optim_state"]["integer_vars"], dtype=bool)
    choices = Choices.check(options, len(box.lb))

    rows = np.flatnonzero(np.isfinite(logged["y_orig"]))  # The rest of the table is unused.
    X, y = logged["X_orig"][rows], logged["y_orig"][rows, 0]
    sd = logged["S"][rows, 0] if options["specify_target_noise"] else np.full(len(rows), np.nan)
    log = EvaluationLog.starting_with(X, problem.transformer(X), y, sd)
    log.n_precomputed = max(len(rows) - logged["func_count"], 0)

    vp = VariationalPosterior(**posterior_arguments(traces["vp"]), evaluated=X)
    return {
        "problem": problem,
        "options": choices.working | {"output_fcn": None},
        "ignored_options": {},
        "log_density": LazyPickle(_TARGET),
        "prior": None,
        "log_prior": np.zeros(len(rows)),
        "values_include_prior": traces.get("log_likelihood") is not None,
        "rng": vp.rng,
        "result": (vp, _results(vp, old["iteration"] + 1, log)) if vp.stats else None,
        "run": RunState(
            engine=b"", log=log, entropy=0
        ),  # With no engine to read, a new one starts from the log.
    }


def _results(vp: VariationalPosterior, n_iterations: int, log: EvaluationLog) -> dict[str, object]:
    stats = vp.stats
    return {
        **{name: stats[name] for name in ("elbo", "elbo_sd", "log_evidence", "log_evidence_sd")},
        "success_flag": bool(stats["stable"]),
        "convergence_status": "probable" if stats["stable"] else "no",
        "message": "Read from a file of release 1.5.",
        "warnings": (),
        "func_count": log.func_count,
        "n_failures": 0,
        "iterations": n_iterations,
        "components": vp.K,
    }
