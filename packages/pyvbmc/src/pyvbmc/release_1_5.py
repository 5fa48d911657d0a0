"""Posteriors from the files of PyVBMC 1.5, which are pickles. Nothing in them is run.

There, component k is normal in coordinates ``u``, with mean ``mu[:, k]`` and SDs ``sigma[k] * lambd``. Then::

    w = (u * scale) @ R_mat.T * delta + mu          (the attributes of the transformer)
    x = w  without bounds,  or  lb + (ub - lb) * F(w)  with both, where F is a distribution function

Our coordinates are ``z = w`` and ``z = Phi^-1(F(w))``. With the default ``F = Phi`` the map is linear,
and so the posterior carries over exactly.
"""

import warnings
from typing import Any

import numpy as np
from scipy.special import ndtri
lazy from scipy import stats

from gpcore.types import Array
from pyvbmc.draws import component_draws
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.pickles import Trace, plain, read_traces

_UNBOUNDED, _LOGIT, _PROBIT, _STUDENT = 0, 3, 12, 13  # The file's codes for F.
_N_DRAWS = 400  # From each component.


def read_object(data: bytes, name: str) -> Trace:
    """Return the trace of the object in a pickle, which must be of the class ``name``."""
    found = read_traces(data)
    if isinstance(found, Trace) and found.name == "restore":
        raise ValueError("pickle.dump wrote it, so open it with pickle.load")
    if not isinstance(found, Trace) or found.name != name:
        raise ValueError(f"it holds a {found.name if isinstance(found, Trace) else type(found).__name__}")
    return found


def posterior_arguments(posterior: Trace) -> dict[str, Any]:
    """Return the arguments of our ``VariationalPosterior`` for the trace of one from release 1.5."""
    old, transform = plain(posterior.state), plain(posterior.state["parameter_transformer"].state)
    D = old["D"]
    sds = np.outer(old["sigma"], old["lambd"])
    mixture = GaussianMixture(old["w"].ravel() / old["w"].sum(), old["mu"].T, sds[:, :, None] * np.eye(D))
    z, log_slopes = _to_our_coordinates(
        component_draws(mixture, _N_DRAWS, np.random.default_rng(0)), transform
    )
    means = z.mean(axis=1)
    offsets = z - means[:, None]
    chols = np.linalg.cholesky(offsets.transpose(0, 2, 1) @ offsets / z.shape[1])

    if stats := old["stats"]:
        # That release estimated the evidence by the ELBO alone.
        stats |= {"log_evidence": stats["elbo"], "log_evidence_sd": stats["elbo_sd"]}
        stats["I_sk"] = stats["I_sk"] - log_slopes.mean(axis=1)  # It includes the log Jacobian.
        stats.setdefault("uncertainty_handling_level", 0)
    return {
        "D": D,
        "parameter_transformer": ParameterTransformer(D, transform["lb_orig"], transform["ub_orig"]),
        "mixture": GaussianMixture(mixture.weights, means, chols),
        "stats": stats,
    }


def _to_our_coordinates(u: Array, transform: dict[str, Any]) -> tuple[Array, Array]:
    """Return ``z`` for points ``u`` (K, n, D), and ``log |dz/du|`` (K, n)."""
    D, codes = u.shape[-1], transform["type"]
    if not set(codes) <= {_UNBOUNDED, _LOGIT, _PROBIT, _STUDENT}:
        raise ValueError(f"its transforms are of the unknown types {codes}")
    scale = np.ones(D) if transform["scale"] is None else transform["scale"]
    rotation = np.eye(D) if transform["R_mat"] is None else transform["R_mat"]
    matrix = (rotation * scale).T * transform["delta"]
    z = u @ matrix + transform["mu"]
    log_slopes = np.full(u.shape[:-1], np.linalg.slogdet(matrix)[1])
    for code, F in {_LOGIT: stats.logistic(), _STUDENT: stats.t(4)}.items():
        if (columns := codes == code).any():
            warnings.warn(
                "This posterior was fitted with a bounded_transform other than 'probit'. Each component was "
                "replaced by the normal with its mean and covariance in probit coordinates.",
                stacklevel=1,
            )
            w = z[..., columns]
            z[..., columns] = np.copysign(ndtri(F.cdf(-np.abs(w))), w)  # The lower tail keeps its digits.
            log_slopes += np.sum(F.logpdf(w) - stats.norm.logpdf(z[..., columns]), axis=-1)
    return z, log_slopes
