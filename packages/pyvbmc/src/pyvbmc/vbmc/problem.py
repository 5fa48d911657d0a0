"""The inference problem as plain data, and what the engine and the run loop need of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import Box, EvaluationLog, Limits
from gpcore.blackbox.bounds import check_precomputed
from gpcore.records import record
from gpcore.types import Array
from pyvbmc.engine.types import EngineSettings
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.vbmc.joint import LogPrior
from pyvbmc.vbmc.options import Options
from pyvbmc.warps import Quantile

Precomputed = Sequence[ArrayLike]
"""``(X, y)`` or ``(X, y, y_sd)``."""


@record("pyvbmc.Problem")
@dataclass(frozen=True, eq=False, kw_only=True)
class Setup:
    """What no later option can change."""

    starts: Array
    """(n0, D), in the user's coordinates."""
    box: Box
    initialization_cost: int
    seed: int | None
    """The user's seed, if it was a number."""
    engine_seed: int
    prior_warps: Sequence[Quantile | None] = ()

    @cached_property
    def transformer(self) -> ParameterTransformer:
        """The map to internal coordinates."""
        box = self.box
        return ParameterTransformer(len(box.lb), box.lb, box.ub, box.plb, box.pub, self.prior_warps)

    @property
    def is_bounded(self) -> bool:
        """Whether any free variable has a bound."""
        return bool((np.isfinite(self.box.lb) | np.isfinite(self.box.ub))[self.box.free].any())

    def rounded(self, X: Array, options: Options) -> Array:
        """Return ``X`` with whole numbers for the integer variables."""
        is_integer = np.isin(np.arange(len(self.box.lb)), options.integer_vars)
        return np.where(is_integer, np.rint(X) + 0.0, X)  # Adding 0 turns -0 into 0.

    def settings(self, options: Options) -> EngineSettings:
        """Return the engine's settings."""
        same = ("noise_size", "fun_eval_start", "fun_evals_per_iter", "tol_stable_count", "min_fun_evals")
        return EngineSettings(
            starts=self.transformer(self.rounded(self.starts, options)),
            transformer=self.transformer,
            noise=options.noise,
            integers=options.integer_vars,
            max_iter=int(options.max_iter) if options.max_iter < math.inf else None,
            **{name: options[name] for name in (*same, "min_iter", "min_final_components", "n_climbs")},
        )

    def limits(self, options: Options, log: EvaluationLog) -> Limits:
        """Return the run loop's limits, or refuse a budget that is too small for any posterior."""
        budget = options.max_fun_evals - self.initialization_cost
        least = max(len(self.transformer.free) + 2 - log.n_precomputed, 1)
        if budget < least:
            raise ValueError(
                f"max_fun_evals={options.max_fun_evals} and initialization_cost={self.initialization_cost} "
                f"leave a function-equivalent budget of {budget}, and at least {least} is needed. "
                "Raise max_fun_evals."
            )
        return Limits(max_fun_evals=budget, max_time=options.max_time, on_failure=options.on_failure)

    def first_log(
        self, precomputed: Precomputed | None, x0: ArrayLike | None, log_prior: LogPrior, options: Options
    ) -> EvaluationLog:
        """Return a log of the evaluations that the user brings, as values of the target alone."""
        if options.f_vals:
            if precomputed is not None or options.specify_target_noise:
                raise ValueError(
                    "options['f_vals'] cannot be combined with precomputed_evaluations or "
                    "specify_target_noise. Pass all known values as precomputed_evaluations."
                )
            precomputed = self._known_starts(x0, np.array(options.f_vals), log_prior)
        X, y, sd = check_precomputed(
            precomputed, self.box, with_sd=options.specify_target_noise, noisy=options.noise != "exact"
        )
        if (on_bound := self.transformer.excludes(X)).any():
            raise ValueError(
                f"X of precomputed_evaluations must lie strictly inside the hard bounds, but row "
                f"{on_bound.argmax()} is {X[on_bound.argmax()]}. Drop that row."
            )
        return EvaluationLog.starting_with(X, self.transformer(X), y, sd)

    def _known_starts(self, x0: ArrayLike | None, f_vals: Array, log_prior: LogPrior) -> tuple[Array, Array]:
        """The values belong to the starts as they were given, before any was moved off a bound."""
        X = np.empty((0, len(self.box.lb))) if x0 is None else np.atleast_2d(np.array(x0, dtype=float))
        if len(f_vals) != len(X):
            raise ValueError(
                f"options['f_vals'] must have a value for each of the {len(X)} rows of x0, got {f_vals}."
            )
        usable = ~np.isnan(f_vals) & ~np.isnan(X).any(axis=1) & ~self.transformer.excludes(X)
        return X[usable], f_vals[usable] - log_prior.at(X[usable])
