"""The options of ``VBMC``: their meaning, defaults and checks."""

import logging
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox import options as checks
from gpcore.blackbox.bounds import Box, as_floats
from pyvbmc.engine.types import NoiseMode
from pyvbmc.vbmc.retired_options import RETIRED

LEVELS = {"off": logging.WARNING, "iter": logging.INFO, "full": logging.DEBUG}
QUIET_WORDS = ("none", "false", "final", "notify")  # Other tools' words for a display without iterations.
ACCEPTED = {"show_tips", "performance_calibration"}

# These say what the logged evaluations mean, so a saved run cannot change them.
SETUP = ("specify_target_noise", "uncertainty_handling", "integer_vars", "f_vals")
RETIRED_SETUP = ("gp_mean_fun", "warmup", "bounded_transform")
# These, and those above, decide which points are evaluated: a checkpoint belongs to their values.
EFFORT = ("max_fun_evals", "max_iter", "min_fun_evals", "min_iter", "tol_stable_count", "fun_eval_start")
ACTIVE = (*SETUP, *EFFORT, "fun_evals_per_iter", "noise_size")


@dataclass(frozen=True, kw_only=True, eq=False)
class Options(checks.OptionMapping):
    """What ``VBMC`` takes as ``options``, by name. A value of ``None`` is left to the algorithm."""

    max_fun_evals: float
    """The budget, never exceeded. The default is ``50 * (D + 2)``, or ``75 * (D + 2)`` if noisy."""
    max_iter: float = math.inf
    """The most iterations."""
    max_time: float = math.inf
    """Seconds after which a call of ``optimize`` starts no more evaluations."""
    min_fun_evals: int | None = None
    """The fewest evaluations after which the solution can count as stable."""
    min_iter: int | None = None
    """The fewest iterations after which it can."""
    tol_stable_count: int | None = None
    """The number of fresh evaluations that must confirm it."""
    fun_eval_start: int | None = None
    """The size of the initial design."""
    fun_evals_per_iter: int | None = None
    """New points in each iteration."""
    n_climbs: int = 1
    """Short climbs in search of other modes, after each mode found. 0 also skips the tests for symmetry."""
    min_final_components: int | None = None
    """The fewest components of the returned mixture."""

    specify_target_noise: bool = False
    """The target is noisy, and returns ``(value, sd)``."""
    uncertainty_handling: bool = False
    """The target is noisy. Unless it returns its SD, the level of noise is inferred."""
    noise_size: float | None = None
    """The expected SD of noise that is inferred."""
    vectorized_target: bool = False
    """The target takes ``(N, D)`` points and returns ``N`` values."""
    on_failure: str = "raise"
    """``"skip"`` avoids points where the target raises or is not finite, and counts them."""
    integer_vars: tuple[int, ...] = ()
    """Indices or a mask of the variables that the target gets as whole numbers."""
    f_vals: tuple[float, ...] = ()
    """The log joint at the rows of ``x0``, with NaN where it is not known."""
    names: tuple[str, ...] | None = None
    """The variables' names, which the posterior carries into plots, files and ArviZ."""

    display: str = "iter"
    """``"off"`` for warnings only, ``"iter"`` for a line each iteration, ``"full"`` for each point too."""
    plot: bool = False
    """Draw the posterior at each iteration."""
    print_iteration_header: bool | None = None
    """Repeat the header above each line. By default it is repeated if ``plot`` is on."""
    log_file_name: str | None = None
    """A file that also gets the display."""
    log_file_level: str | int = "iter"
    """How much of it: a value of ``display``, or a ``logging`` level."""
    log_file_mode: str = "a"
    """``"a"`` appends to that file, and ``"w"`` replaces it."""
    output_fcn: Callable[..., object] | None = None
    """Called as ``output_fcn(vp, optim_state, state)``, with ``state`` ``"init"``, then ``"iter"`` at
    each iteration, then ``"done"``. Returning ``True`` from an iteration pauses the run."""

    @property
    def noise(self) -> NoiseMode:
        """Where the level of noise comes from."""
        if self.specify_target_noise:
            return "supplied"
        return "inferred" if self.uncertainty_handling else "exact"

    def __setitem__(self, name: str, value: object) -> None:
        raise AttributeError(
            f"The option {name} cannot be set after construction. Pass it to VBMC, or to VBMC.load in "
            "new_options."
        )


@dataclass(frozen=True)
class Choices:
    """The options that the user set."""

    working: dict[str, Any]
    """Checked, and as plain data."""
    ignored: dict[str, str]
    """The text of those that have no effect."""

    @classmethod
    def check(cls, given: Mapping[str, object] | None, D: int) -> Choices:
        """Sort and check what was passed as ``options``."""
        working, others = checks.split_options(given, [f.name for f in fields(Options)], RETIRED | ACCEPTED)
        rules = _RULES | {name: partial(rule, D=D) for name, rule in _RULES_WITH_D.items()}
        return cls(
            {name: rules[name](name, value) for name, value in working.items() if not _is_empty(value)},
            {name: repr((given or {})[name]) for name in others if name not in ACCEPTED},
        )

    def __or__(self, overriding: Choices) -> Choices:
        return Choices(self.working | overriding.working, self.ignored | overriding.ignored)

    def resolved(self, box: Box) -> Options:
        """Return all options, with defaults for those that were not set."""
        supplied, declared = map(self.working.get, ("specify_target_noise", "uncertainty_handling"))
        if supplied and declared is False:
            raise ValueError(
                "options['specify_target_noise'] is True, which options['uncertainty_handling'] = False "
                "contradicts. Leave uncertainty_handling out."
            )
        noisy = bool(supplied or declared)
        budget = default_budget(int(box.free.sum()), noisy)
        return Options(**{"max_fun_evals": budget, **self.working, "uncertainty_handling": noisy})

    def changed(self, new_options: Mapping[str, object] | None, box: Box) -> Choices:
        """Apply new options to a saved run's, unless they would give its evaluations another meaning."""
        update = Choices.check(new_options, len(box.lb))
        kept = {name: value for name, value in self.working.items() if name not in (new_options or {})}
        choices = Choices(kept, self.ignored) | update
        old, new = ({**each.resolved(box), **each.ignored} for each in (self, choices))
        for name in (*SETUP, *RETIRED_SETUP):
            if repr(old.get(name)) != repr(new.get(name)):
                raise ValueError(
                    f"new_options cannot change {name} from {old.get(name)} to {new.get(name)}. Start a new "
                    "VBMC, and pass it the evaluations so far as precomputed_evaluations."
                )
        return choices

    def warnings(self) -> list[str]:
        """Return the warning about options that have no effect, if there are any."""
        return [f"These options have no effect: {', '.join(self.ignored)}."] if self.ignored else []


def default_budget(n_free: int, noisy: bool) -> int:
    """Return the default of ``max_fun_evals``."""
    return (75 if noisy else 50) * (n_free + 2)


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, list | tuple | np.ndarray) and np.size(value) == 0)


def _switch(name: str, value: object) -> bool:
    is_bit = isinstance(value, int | np.integer) and value in (0, 1)
    return checks.boolean(name, bool(value) if is_bit else value)


def _display(name: str, value: object) -> str:
    word = str(value).lower()
    if word in LEVELS:
        return word
    return "off" if word in QUIET_WORDS else "iter"


def _noise_size(name: str, value: ArrayLike) -> float:
    return checks.positive(name, np.ravel(value)[0] if np.size(value) == 1 else value)


def _log_level(name: str, value: object) -> str | int:
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    return checks.one_of(name, value, tuple(LEVELS))


def _path(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise checks.refuse(name, value, "a path")
    return os.path.expanduser(value)


def _function(name: str, value: object) -> Callable[..., object]:
    if not callable(value):
        raise checks.refuse(name, value, "a function of (vp, optim_state, state)")
    return value


def _integer_vars(name: str, value: ArrayLike, D: int) -> tuple[int, ...]:
    array = np.ravel(value)
    if array.dtype.kind in "iuf" and array.size == D and set(array.tolist()) <= {0, 1}:
        raise checks.refuse(name, value, f"{D} booleans: these numbers could be a mask or indices")
    return checks.variable_indices(name, value, D, allow_mask=True)


_RULES: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("max_fun_evals", "max_iter"), partial(checks.whole_number, allow_inf=True)),
    **dict.fromkeys(("min_fun_evals", "min_iter", "n_climbs"), partial(checks.whole_number, minimum=0)),
    **dict.fromkeys(("tol_stable_count", "min_final_components"), checks.whole_number),
    **dict.fromkeys(("fun_eval_start", "fun_evals_per_iter"), checks.whole_number),
    **dict.fromkeys(("specify_target_noise", "uncertainty_handling", "vectorized_target"), _switch),
    **dict.fromkeys(("plot", "print_iteration_header"), _switch),
    "max_time": partial(checks.positive, allow_inf=True),
    "noise_size": _noise_size,
    "on_failure": partial(checks.one_of, choices=("raise", "skip")),
    "f_vals": lambda name, value: tuple(as_floats(name, value).ravel().tolist()),
    "display": _display,
    "log_file_name": _path,
    "log_file_level": _log_level,
    "log_file_mode": partial(checks.one_of, choices=("a", "w", "w+")),
    "output_fcn": _function,
}
_RULES_WITH_D: dict[str, Callable[..., object]] = {
    "integer_vars": _integer_vars,
    "names": checks.variable_names,
}
