"""What is read from a PyMC model: its free variables, its log density and draws from its prior.

All values here are in the model's own coordinates, without PyMC's transforms.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpcore.types import Array
from pyvbmc.extras import require
from pyvbmc.pymc.support import UnsupportedModel, support

if TYPE_CHECKING:
    from pymc import Model
    from pymc.logprob.transforms import Transform
    from pytensor.graph import Variable as Symbol

Compiled = Callable[..., Any]
"""A function of the values of all free variables."""

N_PRIOR_DRAWS = 200


@dataclass(frozen=True)
class Variable:
    """A free variable. The three arrays have its shape."""

    name: str
    initial: Array
    lower: Array
    upper: Array
    transform: Transform


class Graph:
    """A copy of a model, which later changes to its data do not reach."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        pm = require("pymc")
        from pymc.initial_point import make_initial_point_fn
        from pymc.model.transform.conditioning import remove_value_transforms
        from pymc.model.transform.optimization import freeze_dims_and_data

        if not isinstance(model, pm.Model):
            raise TypeError(f"model must be a pymc.Model, got {model!r:.200}.")
        if not model.free_RVs:
            raise UnsupportedModel("The model has no free variables, so there is nothing to infer.")
        initial = make_initial_point_fn(model=model, return_transformed=False)(int(rng.integers(2**31)))
        self.variables = [
            _variable(rv, model.rvs_to_transforms[rv], initial[rv.name]) for rv in model.free_RVs
        ]
        initial_values = model.rvs_to_initial_values
        model.rvs_to_initial_values = dict.fromkeys(initial_values)  # PyMC cannot copy a model that has any.
        try:
            self.model = remove_value_transforms(freeze_dims_and_data(model))
        finally:
            model.rvs_to_initial_values = initial_values
        self._rvs = [self.model[variable.name] for variable in self.variables]
        self._inputs = [self.model.rvs_to_values[rv] for rv in self._rvs]

    def compile_log_density(self) -> Compiled:
        """Return the log joint as a function of the variables' values."""
        return self._compile(self.model.logp())

    def compile_gradient(self) -> Compiled | None:
        """Return a function that gives the log joint and then its gradients, if the model has them."""
        from pytensor.gradient import NullTypeGradError, grad

        logp = self.model.logp()
        try:
            return self._compile([logp, *grad(logp, self._inputs, disconnected_inputs="ignore")])
        except NotImplementedError, NullTypeGradError:
            return None

    def draw_prior(self, rng: np.random.Generator) -> dict[str, Array] | None:
        """Return draws of each variable, or ``None`` if the prior is improper or has no sampler."""
        try:
            draws = require("pymc").draw(self._rvs, N_PRIOR_DRAWS, random_seed=rng, mode="FAST_COMPILE")
        except NotImplementedError, ValueError:
            return None
        return {variable.name: values for variable, values in zip(self.variables, draws, strict=True)}

    def _compile(self, outputs: Symbol | list[Symbol]) -> Compiled:
        return self.model.compile_fn(outputs, inputs=self._inputs, point_fn=False, on_unused_input="ignore")


def _variable(rv: Symbol, transform: Transform | None, initial: Array) -> Variable:
    from pymc.distributions.transforms import Interval, log

    lower, upper = support(rv, transform, initial.shape)
    if not np.all(lower < upper):
        raise UnsupportedModel(f"{rv.name} can take no value: its limits are {lower} and {upper}.")
    # PyMC's own start may lie outside limits that its transform does not know of.
    with np.errstate(invalid="ignore"):
        inside = np.where(
            np.isinf(upper), lower + 1, np.where(np.isinf(lower), upper - 1, (lower + upper) / 2)
        )
    initial = np.where((initial <= lower) | (upper <= initial), inside, initial)
    is_log = np.all(lower == 0) and np.isinf(upper).all()
    if transform is None or (transform.name == "log" and not is_log):
        transform = log if is_log else Interval(bounds_fn=lambda *_: (lower, upper))
    return Variable(rv.name, initial, lower, upper, transform)
