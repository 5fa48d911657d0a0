"""Cholesky algebra on LAPACK directly: at our sizes SciPy's wrappers cost as much as the work."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from threadpoolctl import ThreadpoolController

from gpcore.types import Array

_FIRST_JITTER = 1e-12  # Relative to the diagonal. It grows tenfold at each failure.


def cholesky(K: Array) -> Array:
    """Return the lower Cholesky factor of ``K``, inflating its diagonal as little as it takes."""
    factor, failed = dpotrf(K.T, lower=True)  # K is symmetric, and LAPACK reads K.T without reordering.
    jitter = _FIRST_JITTER
    while failed:
        if jitter > 1:
            raise ValueError("The covariance matrix holds NaN or is far from positive definite.")
        diagonal = K.diagonal() + 1e-16 * K.diagonal().mean() + 1e-300  # Zeros must be inflated too.
        factor, failed = dpotrf(K + np.diag(jitter * diagonal), lower=True)
        jitter *= 10
    return factor


def whitener(K: Array) -> Array:
    """Return the inverse ``W`` of the lower Cholesky factor, so that ``inv(K) = W.T @ W``."""
    return dtrtri(cholesky(K), lower=True, overwrite_c=True)[0]


def add_to_diagonal(K: Array, values: Array | float) -> None:
    """Add ``values`` to the diagonal of ``K``, in place."""
    K.flat[:: len(K) + 1] += values


_LIMIT_HOLDER = threading.RLock()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """Run BLAS on one thread: on small matrices, waking more takes longer than the work.

    The count is global, and only the thread that lowered it can restore it. So one thread at a time
    holds the limit, and the others work under that.
    """
    with ExitStack() as stack:
        if _LIMIT_HOLDER.acquire(blocking=False):
            stack.callback(_LIMIT_HOLDER.release)
            stack.enter_context(_blas().limit(limits=1))
        yield
