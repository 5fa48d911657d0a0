"""The result of a run."""

import copy
import math
import pickle
from typing import Any, SupportsIndex

import numpy as np

from gpcore.blackbox import EvaluationLog, Evaluations, storage
from gpcore.blackbox.lazy_pickle import LazyPickle, describe, lazily_pickled
from gpcore.floats import sample_sd
from pybads.engine import Estimate

_FUNCTIONS = ("fun", "non_box_cons")

STOPS = {
    "max_fun_evals": (0, "reached maximum number of function evaluations options['max_fun_evals']"),
    "max_iter": (0, "reached maximum number of iterations options['max_iter']"),
    "time": (0, "reached the time limit options['max_time']"),
    "callback": (0, "stopped by options['output_fcn']"),
    "interrupted": (0, "the run has not finished, and optimize() carries on"),
    "infeasible": (0, "no feasible point was found besides the start. Rewrite equalities as fewer variables"),
    "failed": (0, "the target failed at every final evaluation of x, so x is not a solution"),
    "tol_mesh": (1, "mesh size less than options['tol_mesh']"),
    "tol_fun": (2, "change in the function value less than options['tol_fun']"),
}
"""The status and the message for each way in which a run ends."""

_UNCONFIRMED = " fval is a selected minimum, so it is biased low: no fresh evaluation of x was made."


class OptimizeResult(dict[str, Any], storage.Saveable):
    """A dict whose keys also read as attributes.

    Attributes
    ----------
    x : array of shape (D,)
        The solution. For a noisy target it is the model's estimate of the minimum.
    fval, fsd : float
        The value at ``x`` and its standard error. For a noisy target they come from fresh evaluations.
    yval_vec, ysd_vec : array or None
        Those evaluations, and their SDs if the target supplies them.
    success : bool
        Whether the run converged.
    status : int
        0 if a limit or a callback ended the run, 1 for ``tol_mesh``, 2 for ``tol_fun``.
    message : str
        Why the run ended.
    func_count, failure_count, iterations : int
        Calls of the target, those of them that failed and were skipped, and iterations.
    total_time, overhead : float
        Seconds inside ``optimize``, and the solver's own time as a multiple of the target's.

    The other keys are ``x0``, ``mesh_size``, ``target_type``, ``problem_type``, ``random_seed``, ``fun``,
    ``non_box_cons``, ``algorithm`` and ``version``, and with precomputed evaluations
    ``precomputed_observations`` and ``precomputed_locations``.
    """

    _kind = "BADS result"

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{key:>{width}}: {value}" for key, value in self.items()) or "OptimizeResult()"

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """A file holds only the names of the user's functions, but a pickle holds the functions."""
        functions = {key: _picklable(self[key]) for key in _FUNCTIONS if key in self}
        if type(self) is not OptimizeResult:
            return type(self), (self | functions,)
        return *self._restoring_call(), None, None, iter(functions.items())

    def __copy__(self) -> OptimizeResult:
        return type(self)(self)

    def __deepcopy__(self, memo: dict[int, object]) -> OptimizeResult:
        return type(self)(copy.deepcopy(dict(self), memo))

    def as_data(self) -> dict[str, object]:
        """Return the entries, with the user's functions replaced by their names."""
        return self | {
            key: LazyPickle(describe(self[key])) for key in _FUNCTIONS if self.get(key) is not None
        }

    def save(self, file: storage.PathLike, overwrite: bool = False) -> None:
        """Write the result, whatever the target is.

        Parameters
        ----------
        file : str or path
            A name without an extension gets ``.pkl``.
        overwrite : bool
            Whether an existing file may be replaced.
        """
        storage.save(storage.with_default_suffix(file), self._kind, self.as_data(), overwrite=overwrite)

    @classmethod
    def load(cls, file: storage.PathLike) -> OptimizeResult:
        """Read a saved result. This runs no code from the file.

        Parameters
        ----------
        file : str or path

        Returns
        -------
        OptimizeResult
        """
        return cls(storage.load(storage.with_default_suffix(file), cls._kind))


def _picklable(value: object) -> object:
    """Return the value itself if plain ``pickle`` takes it, or else, as for a lambda, a stand-in."""
    try:
        pickle.dumps(value)
    except Exception:
        return lazily_pickled(value)
    return value


def verdict(stop: str, log: EvaluationLog, n_final: int, noisy: bool) -> dict[str, object]:
    """Return whether the run converged, and why it ended."""
    finals = np.setdiff1d(np.arange(log.n_rows - n_final, log.n_rows), log.pending)
    status, reason = STOPS["failed" if len(finals) and np.isnan(log.y[finals]).all() else stop]
    message = f"Optimization terminated: {reason}."
    if noisy and not len(finals):
        message += _UNCONFIRMED
    return {"success": status > 0, "status": status, "message": message}


def final_estimate(best: Estimate, data: Evaluations, n_final: int, noise_sd: float) -> dict[str, object]:
    """Return the value at the solution, from the last ``n_final`` rows if there are any.

    Their mean is not weighted, since an estimated SD is correlated with its value. If they all tie, as
    discrete values may, they say nothing of the noise, and the run's own ``noise_sd`` stands.
    """
    rows = np.arange(len(data) - n_final, len(data))
    rows = rows[~np.isnan(data.y[rows])]
    if not len(rows):
        return {"fval": best.fval, "fsd": best.fsd, "yval_vec": None, "ysd_vec": None}
    y, sd = data.y[rows], None if np.isnan(data.sd[rows]).all() else data.sd[rows]
    if sd is not None and np.any(sd):
        noise_sd = math.hypot(*sd) / math.sqrt(len(y))  # Squares would leave the range of floats.
    elif sd is not None or np.any(y != y[0]):
        noise_sd = sample_sd(y)
    return {"fval": float(y.mean()), "fsd": float(noise_sd / np.sqrt(len(y))), "yval_vec": y, "ysd_vec": sd}
