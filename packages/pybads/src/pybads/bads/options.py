"""The options of BADS, with their defaults and checks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from gpcore.blackbox import Limits
from gpcore.blackbox.options import (
    OptionMapping,
    boolean,
    one_of,
    positive,
    refuse,
    split_options,
    variable_indices,
    variable_names,
    whole_number,
)
from gpcore.types import Seed
from pybads.engine import Settings
from pybads.engine.state import DEFAULT_TOL_FUN

_WITHOUT_EFFECT = """
    accelerate_mesh_steps acq_hedge adaptive_incumbent_shift alternative_incumbent buffer_ntrain cache_size
    chol_attempts consecutive_skipping double_refit es_beta es_start f_vals final_quantile fit_lik
    fitness_shaping force_poll_mesh forcing_exponent fun_eval_start fun_evals_per_iter fun_values gp_cluster
    gp_cov_prior gp_def_fcn gp_fixed_mean gp_hyp_sampler gp_mean_fun gp_mean_percentile gp_mean_range_fun
    gp_method gp_quadratic_mean_bound gp_radius gp_rescale_poll gp_samples gp_svd_iters gp_tol_opt
    gp_train_init_method gp_train_n_init gp_train_n_init_final gp_warnings hedge_beta hedge_decay hedge_gamma
    hessian_method hessian_update hpd_frac hyp_run_weight improvement_quantile incumbent_sigma_multiplier
    init_fun init_mesh_size_integer max_poll_grid_number mesh_noise_multiplier min_failed_poll_steps
    min_refit_time n_basis n_search n_search_iter n_train_max n_train_min noise_nudge noise_shaping
    normalpha_level opp_stobads poll_acq_fcn poll_mesh_multiplier poll_method poll_training
    remove_points_after_tries rotate_gp search_acq_fcn search_factor_min search_grid_multiplier
    search_grid_number search_improve_frac search_mesh_expand search_mesh_increment search_method
    search_optimize search_scale_failure search_scale_incremental search_scale_success search_size_locked
    skip_poll skip_poll_after_search sloppy_improvement stobads stobads_frame_size_scaling_power
    tol_improvement tol_noise tol_poi tol_sd uncertain_incumbent use_effective_radius use_slice_sampler
    warp_func
"""

FREE_TO_CHANGE = frozenset(
    ["display", "show_tips", "output_fcn", "max_time", "on_failure", "mesh_overflow_warning", "names", "plot"]
)
"""Options that do not bear on which points are evaluated."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Options(OptionMapping):
    """The keys of ``options``. ``None`` selects the default. ``D`` counts the free variables."""

    max_fun_evals: float
    """Most calls of the target, final samples included. Default ``500 * D``."""
    max_iter: float
    """Most iterations. Default ``200 * D``."""
    max_time: float = math.inf
    """Seconds after which ``optimize`` starts no more evaluations. Calling it again goes on."""
    on_failure: str = "raise"
    """On NaN, infinity or an exception from the target: ``"raise"``, or ``"skip"`` and avoid the region."""
    random_seed: Seed = None
    """An int, a ``SeedSequence`` or a ``Generator``. By default it is drawn from NumPy's global stream."""
    uncertainty_handling: bool | None = None
    """Whether the target is noisy. By default this is tested."""
    specify_target_noise: bool = False
    """Whether the target returns ``(value, sd)``."""
    noise_size: float | tuple[float, ...] | None = None
    """A first guess at the noise SD, or that and the SD of a prior on its log. By default it is measured."""
    noise_final_samples: int = 10
    """Evaluations at the solution of a noisy target, which give ``fval`` and ``fsd``."""
    periodic_vars: tuple[int, ...] = ()
    """Indices of the variables whose hard bounds are one and the same point."""
    integer_vars: tuple[int, ...] = ()
    """Indices, or a boolean mask, of the variables that take whole values only."""
    names: tuple[str, ...] | None = None
    """A name for each variable, for messages."""
    nonlinear_scaling: bool = True
    """Search a positive variable in its logarithm if its plausible bounds differ by a factor of 10."""
    tol_fun: float = DEFAULT_TOL_FUN
    """The least gain that counts. The default shrinks if the first values differ by less than 1."""
    tol_mesh: float = 1e-6
    """Stop once the mesh is finer than this, in coordinates where the plausible box is [-1, 1]."""
    tol_stall_iters: float
    """Stop after this many iterations without a gain. Setting it turns off the earlier stop on evidence."""
    search_n_try: int
    """Search steps in an iteration. If they gain nothing, a poll follows. Default ``max(D, 3 + D // 2)``."""
    complete_poll: bool = False
    """Try every direction of a poll, even after a gain."""
    accelerate_mesh: bool = True
    """Let the mesh shrink faster when the search does."""
    mesh_overflow_warning: float
    """Warn after this many gains at the coarsest mesh, far from the plausible box. Default ``2 + D / 2``."""
    output_fcn: Callable[..., object] | None = None
    """Called as ``output_fcn(x, optim_state, state)`` after each iteration. A true result stops the run."""
    display: str = "iter"
    """``"off"``, ``"notify"``, ``"final"``, ``"iter"`` or ``"full"``."""
    show_tips: bool = True
    """Accepted, without effect."""
    plot: object = False
    """Accepted, without effect. :func:`pybads.fit` has plots."""
    restarts: object = 0
    """Accepted, without effect. A run restarts if its minimum may be local, and :func:`pybads.fit` always."""

    @property
    def plain_seed(self) -> int | None:
        """The seed, if it is a number."""
        return int(self.random_seed) if isinstance(self.random_seed, int | float | np.number) else None

    @property
    def limits(self) -> Limits:
        """The options that the run loop enforces."""
        return Limits(max_fun_evals=self.max_fun_evals, max_time=self.max_time, on_failure=self.on_failure)


def check_options(given: Mapping[str, object] | None, n_variables: int) -> tuple[dict[str, Any], list[str]]:
    """Return the options that the user has set, checked, and the warnings that they call for."""
    working, ignored = split_options(given, [f.name for f in fields(Options)], _WITHOUT_EFFECT.split())
    checks = _checks(n_variables)
    chosen = {k: checks[k](k, v) if k in checks else v for k, v in working.items() if v is not None}
    warnings = [f"These options have no effect: {', '.join(ignored)}."] if ignored else []
    warnings += [
        f"The option {name} has no effect. For several starts and for plots, use pybads.fit."
        for name in ("plot", "restarts")
        if chosen.get(name)
    ]
    if chosen.get("specify_target_noise"):
        if chosen.get("uncertainty_handling") is False:
            raise refuse(
                "uncertainty_handling", False, "True or None when options['specify_target_noise'] is on"
            )
        if chosen.pop("noise_size", None) is not None:
            warnings.append("The option noise_size is ignored, since the target supplies its noise SD.")
    return chosen, warnings


def with_defaults(chosen: Mapping[str, Any], D: int) -> Options:
    """Return all options for ``D`` free variables."""
    options = Options(
        max_fun_evals=500 * D,
        max_iter=200 * D,
        tol_stall_iters=4 + D // 2,
        search_n_try=max(D, 3 + D // 2),
        mesh_overflow_warning=2 + D / 2,
        uncertainty_handling=chosen.get("specify_target_noise") or None,
    )
    return replace(options, **chosen)


def engine_settings(options: Options, chosen: Mapping[str, Any]) -> Settings:
    """Return what the engine needs, which includes knowing whether a tolerance was set or left to it."""
    noise_size, log_sd = [*np.asarray(options.noise_size).ravel().tolist(), None][:2]
    return Settings(
        max_iter=options.max_iter,
        search_n_try=options.search_n_try,
        complete_poll=options.complete_poll,
        accelerate_mesh=options.accelerate_mesh,
        tol_mesh=options.tol_mesh,
        tol_fun=chosen.get("tol_fun"),
        tol_stall_iters=chosen.get("tol_stall_iters"),
        noisy=options.uncertainty_handling,
        noise_size=noise_size,
        noise_size_log_sd=log_sd,
        noise_final_samples=options.noise_final_samples,
    )


def _checks(n_variables: int) -> dict[str, Callable[[str, object], object]]:
    switches = (
        "uncertainty_handling specify_target_noise nonlinear_scaling complete_poll accelerate_mesh show_tips"
    )
    return {
        **dict.fromkeys(switches.split(), boolean),
        **dict.fromkeys(
            ["max_fun_evals", "max_iter", "tol_stall_iters"], partial(whole_number, allow_inf=True)
        ),
        **dict.fromkeys(["noise_final_samples", "search_n_try"], partial(whole_number, minimum=0)),
        **dict.fromkeys(["max_time", "mesh_overflow_warning"], partial(positive, allow_inf=True)),
        "tol_mesh": positive,
        "tol_fun": _tolerance,
        "noise_size": _noise_size,
        "on_failure": partial(one_of, choices=("raise", "skip")),
        "periodic_vars": partial(variable_indices, D=n_variables, allow_mask=False),
        "integer_vars": partial(variable_indices, D=n_variables, allow_mask=True),
        "names": partial(variable_names, D=n_variables),
        "output_fcn": _function,
    }


def _tolerance(name: str, value: object) -> float:
    tolerance = positive(name, value)
    if tolerance > math.e**6:
        raise refuse(name, value, "at most e**6. Rescale the target instead")
    return float(tolerance)


def _noise_size(name: str, value: object) -> float | tuple[float, ...]:
    sds = [positive(name, item) for item in np.asarray(value).ravel().tolist()]
    if len(sds) not in (1, 2):
        raise refuse(name, value, "a noise SD, or that and the SD of a prior on its log")
    return sds[0] if len(sds) == 1 else tuple(sds)


def _function(name: str, value: object) -> object:
    if not callable(value):
        raise refuse(name, value, "a function")
    return value
