"""Priors made of SciPy's distributions, of other priors, or of the user's functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox.seeds import make_rng
from gpcore.checks import whole_number
from gpcore.study.priors import Distribution
from gpcore.types import Array, Seed
from pyvbmc.priors.base import Prior

# SciPy does not export the classes of its distribution objects, so they are known by name.
MULTIVARIATE = {"multivariate_normal_frozen", "multivariate_t_frozen"}
UNIVARIATE = {"rv_continuous_frozen", "ContinuousDistribution", "Mixture"}


class SciPy(Prior):
    """A continuous SciPy distribution as a prior.

    Parameters
    ----------
    distribution
        A frozen distribution such as ``scipy.stats.norm(0, 1)``, one of the newer kind such as
        ``scipy.stats.Normal()``, a ``multivariate_normal`` or a ``multivariate_t``. A univariate
        distribution with arrays for parameters stands for that many independent variables.
    """

    def __init__(self, distribution: Distribution) -> None:
        if not _is_scipy(distribution, MULTIVARIATE | UNIVARIATE):
            raise TypeError(
                "distribution must be a continuous SciPy distribution with its parameters set, such as "
                f"scipy.stats.norm(0, 1), got {distribution!r}."
            )
        self.distribution = distribution
        self._joint = _is_scipy(distribution, MULTIVARIATE)
        self._shape = (distribution.dim,) if self._joint else np.shape(distribution.support()[0])
        self.D = math.prod(self._shape)
        if np.isnan(np.stack(self.support())).any():
            raise ValueError(
                f"The parameters of the distribution {distribution} are not valid: SciPy gives it the "
                "support NaN. Is a scale zero or negative?"
            )

    def sample(self, n: int, rng: Seed = None) -> Array:
        n, rng = whole_number("n", n, least=0), make_rng(rng, "rng")
        if not hasattr(self.distribution, "rvs"):
            return np.reshape(self.distribution.sample(n, rng=rng), (n, self.D))
        draws = self.distribution.rvs(size=n if self._joint else (n, *self._shape), random_state=rng)
        return np.reshape(draws, (n, self.D))

    def _log_pdf(self, x: Array) -> Array:
        with np.errstate(divide="ignore"):
            values = self.distribution.logpdf(x.reshape(len(x), *self._shape))
        return values if self._joint else values.reshape(x.shape).sum(axis=1)

    def _support(self) -> tuple[ArrayLike, ArrayLike]:
        return super()._support() if self._joint else self.distribution.support()


class Product(Prior):
    """Independent variables, each with a prior of its own.

    Parameters
    ----------
    marginals : list
        A one-dimensional ``Prior`` or SciPy distribution for each variable.

    Examples
    --------
    >>> from scipy import stats
    >>> Product([stats.norm(0, 1), stats.gamma(2)]).sample(100, rng=0).shape
    (100, 2)
    """

    def __init__(self, marginals: list[Distribution]) -> None:
        if not isinstance(marginals, list) or not marginals:
            raise TypeError(f"marginals must be a list with a prior for each variable, got {marginals!r}.")
        self.marginals = [item if isinstance(item, Prior) else SciPy(item) for item in marginals]
        self.D = len(marginals)
        for i, marginal in enumerate(self.marginals):
            if marginal.D not in (1, None):
                raise ValueError(f"marginals[{i}] must be one-dimensional, but it has D={marginal.D}.")

    def sample(self, n: int, rng: Seed = None) -> Array:
        rng = make_rng(rng, "rng")
        columns = [m.sample(n) if isinstance(m, UserFunction) else m.sample(n, rng) for m in self.marginals]
        return np.column_stack(columns)

    def _log_pdf(self, x: Array) -> Array:
        terms = [np.ravel(marginal._log_pdf(x[:, [i]])) for i, marginal in enumerate(self.marginals)]
        return np.sum(terms, axis=0)

    def _support(self) -> tuple[Array, Array]:
        lower, upper = np.hstack([marginal.support() for marginal in self.marginals])
        return lower, upper


class UserFunction(Prior):
    """A prior given by functions, which become its ``log_pdf`` and ``sample``.

    Parameters
    ----------
    log_prior : callable
        The log density at one point.
    sample_prior : callable, optional
        Takes ``n`` and returns that many draws.
    D : int, optional
        The number of variables.
    """

    sample: Any = None

    def __init__(
        self,
        log_prior: Callable[..., ArrayLike] | None,
        sample_prior: Callable[..., ArrayLike] | None = None,
        D: int | None = None,
    ) -> None:
        for name, function in (("log_prior", log_prior), ("sample_prior", sample_prior)):
            if not (function is None or callable(function)):
                raise TypeError(f"Optional keyword `{name}` must be a function, got {function!r}.")
        vars(self).update(log_pdf=log_prior, sample=sample_prior, D=D)

    def pdf(self, x: ArrayLike, keepdims: bool = True) -> Array:
        """Return the exponential of what ``log_prior`` gives.

        Parameters
        ----------
        x : array_like
            Passed on as it is.
        keepdims : bool
            Accepted and ignored.

        Returns
        -------
        ndarray
        """
        return np.exp(self.log_pdf(x))

    def _log_pdf(self, x: Array) -> Array:
        return np.array([np.asarray(self.log_pdf(point)).item() for point in x])


def convert_to_prior(
    prior: Distribution = None,
    log_prior: Callable[..., ArrayLike] | None = None,
    sample_prior: Callable[..., ArrayLike] | None = None,
    D: int | None = None,
) -> Prior:
    """Return a ``Prior`` for anything that ``VBMC`` accepts as one.

    Parameters
    ----------
    prior : Prior, SciPy distribution or list, optional
        A list holds a one-dimensional prior for each variable.
    log_prior, sample_prior : callable, optional
        The arguments of ``UserFunction``, in place of ``prior``.
    D : int, optional
        The number of variables that the prior must have.

    Returns
    -------
    Prior
    """
    if prior is None:
        return UserFunction(log_prior, sample_prior, D)
    if isinstance(prior, list):
        prior = Product(prior)
    elif _is_scipy(prior, MULTIVARIATE | UNIVARIATE):
        prior = SciPy(prior)
    elif not isinstance(prior, Prior):
        raise TypeError(
            "Optional keyword `prior` must be a pyvbmc.priors.Prior, a continuous SciPy distribution with "
            f"its parameters set, or a list with one for each variable, got {prior!r}. "
            "Pass a function as `log_prior`."
        )
    if log_prior is not None and log_prior != prior.log_pdf:
        raise ValueError("Both `prior` and `log_prior` were given. Pass only one of them.")
    if None not in (D, prior.D) and prior.D != D:
        raise ValueError(
            f"Dimension of `prior` ({prior.D}) does not match dimension of model ({D}). "
            "For independent variables, pass a list with a prior for each."
        )
    return prior


def _is_scipy(distribution: object, class_names: set[str]) -> bool:
    classes = type(distribution).__mro__
    return any(cls.__module__.startswith("scipy.") and cls.__name__ in class_names for cls in classes)
