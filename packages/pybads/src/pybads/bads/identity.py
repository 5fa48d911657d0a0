"""What makes a run the run that it is, and so must not change when a file is resumed."""

from dataclasses import dataclass

import numpy as np

from gpcore.blackbox import Box, EvaluationLog
from gpcore.records import record
from gpcore.types import Array
from pybads.bads.options import FREE_TO_CHANGE, Options

_FIXED_AT_SETUP = (
    "specify_target_noise",
    "uncertainty_handling",
    "periodic_vars",
    "integer_vars",
    "nonlinear_scaling",
)
NOT_OF_THE_SEARCH = frozenset(["max_fun_evals", "max_iter", "noise_final_samples", "random_seed"])
"""Options that a search can take new values of without beginning afresh."""


@record("pybads.Setup")
@dataclass(frozen=True, eq=False)
class BADSSetup:
    """The bounds and the start."""

    box: Box
    x0: Array
    is_drawn: bool


def identify(setup: BADSSetup, options: Options, log: EvaluationLog, constrained: bool) -> dict[str, object]:
    """Return, by name and as plain data, what must be equal for a checkpoint to be this run's."""
    box, plain = setup.box, {**options, "random_seed": options.plain_seed}
    return {
        "the number of variables": len(setup.x0),
        "the box (lb, ub, plb, pub)": np.array([box.lb, box.ub, box.plb, box.pub]),
        "x0": None if setup.is_drawn else setup.x0,
        "the use of non_box_cons": constrained,
        "precomputed_evaluations": log.table[: log.n_precomputed],
        **{f"options[{name!r}]": value for name, value in plain.items() if name not in FREE_TO_CHANGE},
    }


def changed_options(old: Options, new: Options) -> set[str]:
    """Return the changes that bear on which points are evaluated. Refuse those that no run can take."""
    changed = {name for name in old if name not in FREE_TO_CHANGE and new[name] != old[name]}
    if fixed := [name for name in _FIXED_AT_SETUP if name in changed]:
        raise ValueError(f"options[{fixed[0]!r}] cannot change during a run. Make a new BADS instead.")
    return changed
