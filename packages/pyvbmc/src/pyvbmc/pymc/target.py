"""A PyMC model as a function of one flat vector, with a start and bounds."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox.bounds import BOUND_NAMES, as_vector
from gpcore.blackbox.messages import SolverLogger
from gpcore.blackbox.seeds import make_rng
from gpcore.checks import whole_number
from gpcore.types import Array, Seed
from pyvbmc.arguments import as_points
from pyvbmc.arviz_export import split_columns, to_data_tree
from pyvbmc.formatting import format_summary
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.pymc.graph import Compiled, Graph
from pyvbmc.pymc.laplace import LaplaceFit
lazy from pyvbmc.svbmc import SVBMC
lazy from pyvbmc.variational_posterior import VariationalPosterior

if TYPE_CHECKING:
    from pymc import Model
    from xarray import DataTree


class PyMCTarget:
    """A PyMC model in the form that ``VBMC`` takes: ``VBMC(PyMCTarget(model))``.

    The model's data are frozen, and its free variables are laid end to end in C order. A variable with
    one bound is replaced by the log of its distance from it, as in PyMC, with the Jacobian included.
    One with two bounds stays as it is, and they become hard bounds.

    Parameters
    ----------
    model : pymc.Model
        Its free variables must be continuous, with fixed limits if any.
    plausible_bounds : dict, optional
        ``(lower, upper)`` for each variable, in the model's coordinates. The default comes from the
        curvature at the start, or from the prior if that is no peak or the model has no gradient.
    start : dict, optional
        A value for each variable, in the model's coordinates. The default comes from a mode search.
    seed : int, SeedSequence or Generator, optional
        By default, one is drawn from NumPy's global stream.
    setup_budget : int, optional
        The most evaluations that those defaults may cost. The default is ``20 + 5 * D``.

    Attributes
    ----------
    x0, lb, ub, plb, pub : ndarray
        The start, hard bounds and plausible bounds of the flat vector, each ``(1, D)``.
    setup_cost : int
        The evaluations that were spent. ``VBMC`` charges them to its budget, and uses their values.

    Examples
    --------
    >>> target = PyMCTarget(model, seed=0)  # doctest: +SKIP
    >>> vp, results = VBMC(target).optimize()  # doctest: +SKIP
    >>> draws = target.to_arviz(vp)  # doctest: +SKIP
    """

    def __init__(
        self,
        model: Model,
        *,
        plausible_bounds: Mapping[str, Sequence[ArrayLike]] | None = None,
        start: Mapping[str, ArrayLike] | None = None,
        seed: Seed = None,
        setup_budget: int | None = None,
    ) -> None:
        rng = make_rng(seed)
        graph = Graph(model, rng)
        self.model = model
        self._lay_out(graph)
        self._log_density = graph.compile_log_density()
        budget = 20 + 5 * self.D if setup_budget is None else whole_number("setup_budget", setup_budget)

        initial = {variable.name: variable.initial for variable in graph.variables}
        x0 = self.from_model_variables(initial if start is None else start)
        box = (
            self._prior_box(graph, x0, rng) if plausible_bounds is None else self._given_box(plausible_bounds)
        )
        self.plausible_info = {
            "start": "initial point" if start is None else "given",
            "plausible_bounds": "prior" if plausible_bounds is None else "given",
        }
        x0, box = self._refine(graph, x0, box, budget)
        self.x0, self.plb, self.pub = x0[None], box[:1], box[1:]

    def __call__(self, x: ArrayLike) -> float:
        """Return the log joint, which may not be finite. This is what ``VBMC`` calls.

        Parameters
        ----------
        x : array_like, shape (D,)
            The flat vector.

        Returns
        -------
        float
        """
        x = self._one_point(x)
        return self._without_jacobian(x) + float(x[self._logged].sum())

    def log_joint(self, x: ArrayLike) -> float:
        """Return the log density of the flat vector, which includes the Jacobian.

        Parameters
        ----------
        x : array_like, shape (D,)

        Returns
        -------
        float
            ``-inf`` on or outside the hard bounds.
        """
        x = self._one_point(x)
        return self.log_joint_no_jacobian(x) + float(x[self._logged].sum())

    def log_joint_no_jacobian(self, x: ArrayLike) -> float:
        """Return the log density of the model's own variables.

        Parameters
        ----------
        x : array_like, shape (D,)
            The flat vector.

        Returns
        -------
        float
        """
        x = self._one_point(x)
        if np.any((x <= self.lb) | (x >= self.ub)):
            return -math.inf
        if not math.isfinite(value := self._without_jacobian(x)):
            raise ValueError(
                f"The model's log density is {value} at {split_columns(self._to_model(x), self._shapes)}. It "
                "must be finite wherever the variables' limits allow: check it with model.debug()."
            )
        return value

    def flatten(self, values: Mapping[str, ArrayLike]) -> Array:
        """Lay arrays end to end as the flat vector.

        Parameters
        ----------
        values : dict
            An array for each of ``value_names``.

        Returns
        -------
        ndarray, shape (D,)
        """
        return self._join(values, self.value_names)

    def unflatten(self, x: ArrayLike) -> dict[str, Array]:
        """Undo :meth:`flatten`.

        Parameters
        ----------
        x : array_like, shape (D,)
            The flat vector.

        Returns
        -------
        dict
            An array for each of ``value_names``.
        """
        return split_columns(self._one_point(x), dict(zip(self.value_names, self.shapes, strict=True)))

    def to_model_variables(self, X: ArrayLike) -> dict[str, Array]:
        """Turn flat vectors into values of the model's variables.

        Parameters
        ----------
        X : array_like, shape (n, D)

        Returns
        -------
        dict
            An ``(n, *shape)`` array for each of ``names``.
        """
        return split_columns(self._to_model(as_points(X, self.D, "X")), self._shapes)

    def from_model_variables(self, point: Mapping[str, ArrayLike]) -> Array:
        """Turn values of the model's variables into a flat vector.

        Parameters
        ----------
        point : dict
            A value for each of ``names``, strictly within its limits.

        Returns
        -------
        ndarray, shape (D,)
        """
        values = self._join(point, self.names)
        if not (inside := (self._lower < values) & (values < self._upper)).all():
            i = inside.argmin()
            name = np.repeat(self.names, self.sizes)[i]
            raise ValueError(
                f"{name} must lie strictly between {self._lower[i]} and {self._upper[i]}, got {values[i]}."
            )
        return self._from_model(values)

    def to_arviz(self, vp: VariationalPosterior | SVBMC, n_samples: int = 1000) -> DataTree:
        """Return draws for ArviZ, with the model's names, shapes and labels.

        Parameters
        ----------
        vp : VariationalPosterior or SVBMC
            A posterior of this target.
        n_samples : int
            The number of draws.

        Returns
        -------
        xarray.DataTree
            Or ``InferenceData``, with ArviZ 0.
        """
        draws = vp.sample(whole_number("n_samples", n_samples))
        X = as_points(draws[0] if isinstance(draws, tuple) else draws, self.D, "The draws of vp")
        return to_data_tree(self._to_model(X), None, self._shapes, self._dims, self._coords)

    def domain(
        self, x0: ArrayLike | None, bounds: Sequence[ArrayLike | None]
    ) -> tuple[ArrayLike, list[ArrayLike | None]]:
        """Fill in the start and the bounds that were not given to ``VBMC``.

        Parameters
        ----------
        x0 : array_like or None
        bounds : sequence
            The hard lower and upper bounds, and the plausible ones. Each may be ``None``.

        Returns
        -------
        x0, bounds
            The same, with the target's own in place of ``None``.
        """
        own = [self.lb, self.ub, self.plb, self.pub]
        for name, given, hard in zip(BOUND_NAMES[:2], bounds, own, strict=False):
            if given is not None and np.any(as_vector(name, given, self.D, allow_column=True) != hard):
                raise ValueError(f"{name} must be the PyMCTarget's own, {hard}, got {given}. Leave it out.")
        pairs = zip(own, bounds, strict=True)
        filled: list[ArrayLike | None] = [default if given is None else given for default, given in pairs]
        return self.x0 if x0 is None else x0, filled

    def __str__(self) -> str:
        entries = {"dimension": self.D, "setup evaluations": self.setup_cost}
        entries |= {f"source of {name}": source for name, source in self.plausible_info.items()}  # type: ignore[misc]
        table = zip(self.coordinate_names, self.x0[0], self.plb[0], self.pub[0], strict=True)
        rows = {name: f"start {x:.4g}, plausible from {a:.4g} to {b:.4g}" for name, x, a, b in table}
        return format_summary("PyMCTarget", entries | rows)

    def _lay_out(self, graph: Graph) -> None:
        variables = graph.variables
        self._shapes = {v.name: v.initial.shape for v in variables}
        self.names, self.shapes = list(self._shapes), list(self._shapes.values())
        self.sizes = [v.initial.size for v in variables]
        self.D = sum(self.sizes)
        self.support = {v.name: (v.lower.copy(), v.upper.copy()) for v in variables}
        self.kept = {v.name: v.transform for v in variables if np.any(np.isinf(v.lower) != np.isinf(v.upper))}
        self.value_names = [f"{n}_{self.kept[n].name}__" if n in self.kept else n for n in self.names]
        self.coordinate_names = [
            f"{name}{list(index) or ''}"
            for name, shape in zip(self.value_names, self.shapes, strict=True)
            for index in np.ndindex(shape)
        ]
        self._lower, self._upper = np.hstack([np.reshape(ends, (2, -1)) for ends in self.support.values()])
        self._logged = np.isinf(self._lower) != np.isinf(self._upper)
        self._side = np.where(np.isfinite(self._lower), 1, -1)[self._logged]
        self._origin = np.where(np.isfinite(self._lower), self._lower, self._upper)[self._logged]
        self.lb = np.where(self._logged, -np.inf, self._lower)[None]
        self.ub = np.where(self._logged, np.inf, self._upper)[None]

        dims, coords = self.model.named_vars_to_dims, self.model.coords
        self._dims = {
            name: [dim or f"{name}_dim_{i}" for i, dim in enumerate(dims[name])]
            for name in self.names
            if len(dims.get(name) or ()) == len(self._shapes[name]) > 0
        }
        self._coords = {dim: list(labels) for dim, labels in coords.items() if labels is not None}

    def _prior_box(self, graph: Graph, x0: Array, rng: np.random.Generator) -> Array:
        """Return the central 68% of the prior, or where that is unknown a box about ``x0``."""
        standard = ParameterTransformer(self.D, self.lb, self.ub)
        box = standard.inverse(standard(x0) + np.array([[-1], [1]]))
        if draws := graph.draw_prior(rng):
            flat = np.hstack([values.reshape(len(values), -1) for values in draws.values()])
            with np.errstate(all="ignore"):
                low, high = np.quantile(self._from_model(flat), [0.16, 0.84], axis=0)
            box = np.where((self.lb < low) & (low < high) & (high < self.ub), [low, high], box)
        return box

    def _given_box(self, bounds: Mapping[str, Sequence[ArrayLike]]) -> Array:
        low, high = ({name: pair[i] for name, pair in bounds.items()} for i in (0, 1))
        if np.any(self._join(low, self.names) >= self._join(high, self.names)):
            raise ValueError(f"plausible_bounds must hold pairs (lower, upper) in order, got {bounds}.")
        return np.sort([self.from_model_variables(low), self.from_model_variables(high)], axis=0)

    def _refine(self, graph: Graph, x0: Array, box: Array, budget: int) -> tuple[Array, Array]:
        """Improve whichever of the start and the box the user did not give, and record the cost."""
        info = self.plausible_info
        search, measure = info["start"] != "given", info["plausible_bounds"] != "given"
        hessian_cost = self.D if measure else 0
        gradient = graph.compile_gradient() if (search or measure) and budget > hessian_cost else None
        X, y = [x0], [self.log_joint(x0)] if gradient is None else []
        if gradient is not None:
            transformer = ParameterTransformer(self.D, self.lb, self.ub, *box)
            laplace = LaplaceFit(partial(self._value_and_gradient, gradient), transformer)
            u = laplace.climb(transformer(x0), budget - hessian_cost if search else 1)
            if not math.isfinite(laplace.y[0]):
                self.log_joint(x0)  # It raises, and names the point.
            peak = laplace.box_around(u) if measure else box
            if peak is not None and search:
                x0, info["start"] = transformer.inverse(u), "mode search"
            if peak is not None and measure:
                box, info["plausible_bounds"] = peak, "curvature"
            X, y = laplace.X, laplace.y
        if info["plausible_bounds"] == "prior":
            SolverLogger("pyvbmc.pymc", logging.INFO).info(
                "No peak was measured, so the plausible box is the prior's."
            )
        rows = [i for i in np.sort(np.unique(X, axis=0, return_index=True)[1]) if math.isfinite(y[i])]
        self.setup_cost, self.setup_evaluations = len(y), (np.array(X)[rows], np.array(y)[rows])
        return x0, box

    def _value_and_gradient(self, compiled: Compiled, x: Array) -> tuple[float, Array]:
        value, *parts = compiled(*split_columns(self._to_model(x), self._shapes).values())
        gradient, logs = np.concatenate([np.ravel(part) for part in parts]), x[self._logged]
        gradient[self._logged] = gradient[self._logged] * self._side * np.exp(logs) + 1
        return float(value + logs.sum()), gradient

    def _without_jacobian(self, x: Array) -> float:
        return float(self._log_density(*split_columns(self._to_model(x), self._shapes).values()))

    def _to_model(self, x: Array) -> Array:
        values = x.copy()
        with np.errstate(over="ignore"):
            values[..., self._logged] = self._origin + self._side * np.exp(x[..., self._logged])
        return values

    def _from_model(self, values: Array) -> Array:
        x = values.copy()
        x[..., self._logged] = np.log(self._side * (values[..., self._logged] - self._origin))
        return x

    def _join(self, values: Mapping[str, ArrayLike], names: Sequence[str]) -> Array:
        if set(values) != set(names):
            raise ValueError(f"There must be a value for each of {names} and no other, got {list(values)}.")
        parts = [np.broadcast_to(values[name], shape) for name, shape in zip(names, self.shapes, strict=True)]
        return np.concatenate([part.ravel() for part in parts], dtype=float)

    def _one_point(self, x: ArrayLike) -> Array:
        if np.size(x) != self.D:
            raise ValueError(f"x must be one point of {self.D} numbers, got shape {np.shape(x)}.")
        return np.array(x, dtype=float).ravel()
