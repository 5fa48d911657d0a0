"""The population model, and the priors of its parameters.

Subject ``s`` has ``z_s ~ Normal(mu + design_s @ effects, diag(sigma) R diag(sigma))``, in the D coordinates
where each parameter's own prior is standard normal. A shared parameter has ``sigma = 0``.

A row of *values* holds ``mu``, the effects, ``sigma`` and the correlations in ``R``. The sampler moves in
*coordinates*, where their posterior is nearly Gaussian and their prior is always the same: ``mu`` and the
effects are standard normal, ``sigma`` is the square of its coordinate and half-normal, and ``R`` is made
from partial correlations (Lewandowski, Kurowicka & Joe, 2009). A user's prior is met by matching quantiles.
"""

import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import betaln, erf, erfinv, ndtr, ndtri

from gpcore.records import record
from gpcore.study.groups import listing
from gpcore.study.params import Param, Space
from gpcore.types import Array
from pyvbmc.pooling.covariates import Covariate
from pyvbmc.study.latent import PriorScale

LKJ_SHAPE = 2.0
"""The default prior of the correlations leans mildly towards 0."""

Names = str | Collection[str]


@record("pyvbmc.pooling.Model")
@dataclass(frozen=True, eq=False)
class PopulationModel:
    """Which parameters a population has."""

    names: list[str]
    """The subjects' free parameters."""
    covariates: list[Covariate]
    varying: Array
    """(D,): which of ``names`` differ between subjects who have the same covariates."""
    affected: Array
    """(terms, D): which of them each term of the covariates moves."""
    correlated: bool

    @property
    def terms(self) -> list[str]:
        """The names of the design's columns, after the first."""
        return [term for covariate in self.covariates for term in covariate.terms]

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """The names of the values, by their kind."""
        varying = [name for name, varies in zip(self.names, self.varying, strict=True) if varies]
        return {
            "mu": [f"mu[{name}]" for name in self.names],
            "effect": [f"effect[{self.terms[c]}, {self.names[d]}]" for c, d in np.argwhere(self.affected)],
            "sigma": [f"sigma[{name}]" for name in varying],
            "correlation": [f"correlation[{a}, {b}]" for a, b in combinations(varying, 2) if self.correlated],
        }

    @property
    def column_names(self) -> list[str]:
        """The names of the values, in order."""
        return [name for names in self.columns.values() for name in names]

    @cached_property
    def parts(self) -> dict[str, slice]:
        """Where each kind lies in a row of values or of coordinates."""
        ends = np.cumsum([len(names) for names in self.columns.values()])
        return dict(zip(self.columns, map(slice, [0, *ends], ends, strict=False), strict=False))

    def unpack(self, values: Array) -> tuple[Array, Array, Array]:
        """Return the coefficients (n, 1 + terms, D) of the design, ``sigma`` (n, D) and ``R`` (n, D, D)."""
        mu, effects, varying_sigma, pairs = (values[:, part] for part in self.parts.values())
        coefficients = np.zeros((len(mu), 1 + len(self.affected), len(self.names)))
        coefficients[:, 0], coefficients[:, 1:][:, self.affected] = mu, effects
        sigma, correlations = np.zeros_like(mu), np.tile(np.eye(len(self.names)), (len(mu), 1, 1))
        sigma[:, self.varying] = varying_sigma
        if self.correlated:
            i, j = np.nonzero(np.triu(np.outer(self.varying, self.varying), 1))
            correlations[:, i, j] = correlations[:, j, i] = pairs
        return coefficients, sigma, correlations

    def gaussians(self, values: Array) -> tuple[Array, Array]:
        """Return the coefficients, and Cholesky factors (n, D, D) of the covariance between subjects."""
        coefficients, sigma, correlations = self.unpack(values)
        return coefficients, sigma[:, :, None] * np.linalg.cholesky(correlations)


def make_model(
    names: list[str],
    covariates: list[Covariate],
    effects: Names | Mapping[str, Names] | None,
    shared: Names,
    correlated: bool,
) -> PopulationModel:
    """Return the model that ``pool``'s arguments describe."""
    if not isinstance(correlated, bool | np.bool_):
        raise TypeError(f"correlated must be True or False, got {correlated!r:.200}.")
    varying, known = ~_chosen("shared", shared, names), [covariate.name for covariate in covariates]
    if effects is not None and not covariates:
        raise ValueError("effects says which parameters the covariates move, but there are no covariates.")
    wanted = effects if isinstance(effects, Mapping) else dict.fromkeys(known, effects)
    if {str(name) for name in wanted} != set(known):
        raise ValueError(
            f"effects must have an entry for each of {listing(known)}, got {listing([*wanted])}."
        )
    masks = {
        str(name): varying if own is None else _chosen("effects", own, names) for name, own in wanted.items()
    }
    affected = np.array([masks[one.name] for one in covariates for _ in one.terms], dtype=bool)
    return PopulationModel(names, covariates, varying, affected.reshape(-1, len(names)), bool(correlated))


def _chosen(argument: str, wanted: Names, names: Sequence[str]) -> Array:
    """Return which of ``names`` are meant. A parameter with ``by`` stands for all its levels."""
    mask = np.zeros(len(names), dtype=bool)
    for choice in [wanted] if isinstance(wanted, str) else wanted:
        meant = [name == choice or name.startswith(f"{choice}[") for name in names]
        if not any(meant):
            raise ValueError(f"{argument} names {choice!r}, but the free parameters are {listing(names)}.")
        mask |= meant
    return mask


class Hyperprior:
    """The prior of a population's values, and the map from the sampler's coordinates to them."""

    def __init__(self, model: PopulationModel, given: Mapping[str, object]) -> None:
        columns, self._parts = model.columns, model.parts
        known = [*columns, *columns["mu"], *columns["effect"], *columns["sigma"]]
        if not isinstance(given, Mapping) or any(key not in known for key in given):
            raise ValueError(
                f"hyperpriors must be a dict whose keys are among {listing(known, 40)}, got {given!r:.200}."
            )
        shape = given.get("correlation", LKJ_SHAPE)
        if not isinstance(shape, numbers.Real) or not 0 < float(shape) < math.inf:
            raise ValueError(f"hyperpriors['correlation'] must be a positive LKJ shape, got {shape!r:.200}.")
        self._n_correlated = model.varying.sum() if model.correlated else 0
        self._pairs = np.triu_indices(self._n_correlated, 1)
        self._beta_shapes = float(shape) + (self._n_correlated - 2 - self._pairs[0]) / 2
        units = np.array([one.unit for one in model.covariates for _ in one.terms])
        self._units = np.ones(len(model.column_names))
        self._units[self._parts["effect"]] = units[np.nonzero(model.affected)[0]]
        self.lower = np.full(len(self._units), -np.inf)
        self.lower[self._parts["sigma"]] = 0
        self._scales = {
            model.column_names.index(name): _scale_of(name, prior, 0 if kind == "sigma" else -math.inf)
            for kind in ("mu", "effect", "sigma")
            for name in columns[kind]
            if (prior := given.get(name, given.get(kind))) is not None
        }

    def log_density(self, coordinates: Array) -> Array:
        """Return the normalised log density (n,) of the coordinates (n, d)."""
        mu, effects, roots, partials = (coordinates[:, part] for part in self._parts.values())
        normal = np.hstack([mu, effects, roots**2])
        with np.errstate(divide="ignore"):
            log_jacobians = np.log(4 * np.maximum(roots, 0))  # It includes the half-normal's factor of 2.
        shapes = self._beta_shapes
        log_betas = math.log(2) - 2 * shapes * np.logaddexp(partials, -partials) - betaln(shapes, shapes)
        return np.hstack([-(normal**2 + math.log(2 * math.pi)) / 2, log_jacobians, log_betas]).sum(axis=1)

    def values(self, coordinates: Array) -> Array:
        """Return the values (n, d) at these coordinates."""
        values = coordinates / self._units
        values[:, self._parts["sigma"]] **= 2
        for i, scale in self._scales.items():
            z = coordinates[:, i] if np.isinf(self.lower[i]) else _probit(erf(values[:, i] / math.sqrt(2)))
            values[:, i] = scale.from_z(z[:, None])[:, 0]
        if self._n_correlated:
            values[:, self._parts["correlation"]] = self._correlations(values[:, self._parts["correlation"]])
        return values

    def coordinates(self, values: Array) -> Array:
        """Return the coordinates of values without correlation, moved into the bulk of a user's prior."""
        coordinates = values * self._units
        for i, scale in self._scales.items():
            ends = scale.from_z(np.array([[-4.0], [4.0]]))
            z = scale.to_z(values[:, [i]].clip(*ends))[:, 0]
            coordinates[:, i] = z if np.isinf(self.lower[i]) else math.sqrt(2) * erfinv(ndtr(z))
        coordinates[:, self._parts["sigma"]] **= 0.5
        return coordinates

    def _correlations(self, coordinates: Array) -> Array:
        """Each row of the Cholesky factor spends shares of its unit length, as the partials dictate."""
        i, j = self._pairs
        partials = np.tile(np.eye(self._n_correlated), (len(coordinates), 1, 1))
        partials[:, j, i] = np.tanh(coordinates.clip(-6, 6))  # Beyond that, rounding could make R singular.
        chols = partials.copy()
        chols[:, :, 1:] *= np.sqrt(np.cumprod(1 - partials[:, :, :-1] ** 2, axis=2))
        return (chols @ chols.transpose(0, 2, 1))[:, i, j]


def _probit(probabilities: Array) -> Array:
    return ndtri(probabilities.clip(1e-15, 1 - 1e-15))


def _scale_of(name: str, prior: object, lower: float) -> PriorScale:
    try:
        return PriorScale.of(Space({name: Param(lower, prior=prior)}, use_priors=True))
    except (TypeError, ValueError) as error:
        raise type(error)(f"The hyperprior of {name} cannot be used: {error}") from None
