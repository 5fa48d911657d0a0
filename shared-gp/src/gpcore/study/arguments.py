"""From the arguments that ``fit``, ``infer`` and ``recover`` share to what a study works with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpcore.blackbox.bounds import MAX_VARIABLES
from gpcore.study.fingerprints import Fingerprint
from gpcore.study.groups import Label, by_columns, group_rows, listing, of_group, split
from gpcore.study.levels import levels_in
from gpcore.study.params import Space, expanded, free_names
from gpcore.study.problem import LogLikelihood, Problem

OWN_OPTIONS = (
    *("names", "integer_vars", "periodic_vars", "random_seed"),
    *("specify_target_noise", "uncertainty_handling", "vectorized_target", "f_vals"),
)
_HARMLESS_OPTIONS = ("display", "output_fcn", "show_tips")


def groups_of(log_likelihood: LogLikelihood, data: object, by: tuple[Label, ...]) -> dict[Label, Any]:
    """Return each group's data as this log-likelihood should get it."""
    if not callable(log_likelihood):
        raise TypeError(f"log_likelihood must be a function of (p, data), got {log_likelihood!r:.200}.")
    return split(data, by, hide=getattr(log_likelihood, "hides_group_column", False))


def make_problems(
    log_likelihood: LogLikelihood, space: Space, data: object, by: tuple[Label, ...]
) -> list[Problem]:
    """Return a problem, not yet probed, for each group."""
    groups, spaces = groups_of(log_likelihood, data, by), spaces_of(space, data, by)
    return [
        Problem(log_likelihood, spaces[label], rows, label, Fingerprint.of(rows, by))
        for label, rows in groups.items()
    ]


def spaces_of(space: Space, data: object, by: tuple[Label, ...]) -> dict[Label, Space]:
    """Return each group's space, in which a ``Param`` with ``by`` is one for each of the group's levels."""
    columns = {name: by_columns(param.by) for name, param in space.params.items() if param.by is not None}
    if not columns:
        return dict.fromkeys(group_rows(data, by) if by else [None], space)
    levels = {name: levels_in(data, own) for name, own in columns.items()}
    spaces = {}
    for label, rows in split(data, by, hide=False).items():
        params = expanded(space.params, levels, {name: levels_in(rows, own) for name, own in columns.items()})
        if (n_free := len(free_names(params))) > MAX_VARIABLES:
            raise ValueError(
                f"With a value for each level of {listing(list(columns))}, there are {n_free} free parameters"
                f"{of_group(label)}, and the limit is {MAX_VARIABLES}. A Param's by must name a column of a "
                "few conditions."
            )
        spaces[label] = Space(params, space.use_priors)
    return spaces


def solver_options(options: Mapping[str, object] | None) -> dict[str, object]:
    """Return the user's options for a solver, over a study's defaults."""
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict, got {options!r:.200}.")
    if own := [name for name in options or {} if name in OWN_OPTIONS]:
        raise ValueError(
            f"options must not set {listing(own)}: in a study these follow from params, seed and noisy."
        )
    return {"display": "off", "on_failure": "skip", **(options or {})}


def settings_of(space: Space, options: Mapping[str, object]) -> dict[str, object]:
    """Return what a checkpoint must share with this study, besides the data and the model."""
    return {
        "the order of params": list(space.params),
        **{f"params[{name!r}]": param for name, param in space.without_priors().items()},
        "the use of priors": space.use_priors,
        "options": {k: np.asarray(v).tolist() for k, v in options.items() if k not in _HARMLESS_OPTIONS},
    }


def check_level(level: float) -> None:
    """Require the level of an interval to be a probability."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, got {level!r}.")
