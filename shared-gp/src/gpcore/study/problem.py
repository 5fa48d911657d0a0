"""A log-likelihood of named parameters on one group's data, and the function that a solver gets for it."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gpcore.blackbox.bounds import unmasked
from gpcore.blackbox.log import Evaluations
from gpcore.blackbox.replicates import Change, differ, find_change
from gpcore.blackbox.seeds import reseed, spawned
from gpcore.blackbox.target import is_fatal
from gpcore.study.fingerprints import Fingerprint
from gpcore.study.groups import Label, count_observations, listing, of_group
from gpcore.study.params import Space, named
from gpcore.study.tables import is_frame, row_order
from gpcore.types import Array

LogLikelihood = Callable[[dict[str, Any], Any], object]
Noise = Literal["exact", "inferred", "supplied"]

NEGLIGIBLE = 1e-6
"""A difference of log-likelihoods that is far too small to matter."""


class ReturnValueError(TypeError, ValueError):
    """The log-likelihood returned something of the wrong type or length."""

    is_fatal = True


class OutageError(RuntimeError):
    """The log-likelihood fails at a point where it worked before."""

    is_fatal = True


@dataclass(frozen=True, eq=False)
class Problem:
    """One group's share of a study. The fields with defaults are found out by probing."""

    log_likelihood: LogLikelihood
    space: Space
    data: Any
    label: Label
    fingerprint: Fingerprint
    noise: Noise = "inferred"
    edits_data: bool = False
    """Whether the log-likelihood changes its data, and so needs a copy for every call."""
    x0: Array | None = None
    """A point where the log-likelihood is finite."""
    error: str | None = None
    """Why no such point was found."""
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0
    """How long one call takes, roughly."""
    scored_rows: Array | None = None
    """If set, a mask of the rows whose terms count. The model still sees every row."""
    control: tuple[dict[str, Any], Any] | None = None
    """If set, arguments that are known to work. They tell an outage from a fault of one point."""

    @property
    def other_data(self) -> object:
        """The data unless they are a table, which holds no random generator and is slow to search for one."""
        return None if is_frame(self.data) else self.data

    @cached_property
    def n_rows(self) -> int | None:
        """The number of rows of the data, or ``None`` if they are not a table or an array."""
        return count_observations(self.data, None, grouped=True)

    def solver_options(self) -> dict[str, object]:
        """Return the options, common to both solvers, that follow from the problem."""
        return {
            "names": self.space.names,
            "integer_vars": self.space.integer if self.space.integer.any() else None,
            "specify_target_noise": self.noise == "supplied",
            "uncertainty_handling": self.noise != "exact",
        }


@dataclass(eq=False)
class Faults:
    """Calls that raised, or gave NaN or +inf. A value of -inf is no fault: it means impossible."""

    count: int = 0
    last: Exception | None = None

    def describe(self) -> str | None:
        """Return the last fault as text."""
        return describe(self.last)


@dataclass(frozen=True, eq=False)
class Objective:
    """The log-likelihood of one problem, as a function of the vector of its free parameters."""

    problem: Problem
    fun: LogLikelihood
    searching: bool = False
    """Whether a solver is calling, for which poor points need little precision."""
    faults: Faults = field(default_factory=Faults)

    @classmethod
    def seeded(cls, problem: Problem, seed: np.random.SeedSequence, searching: bool = False) -> Objective:
        """Return an objective whose noise depends on ``seed`` alone, in whichever process it runs."""
        objective = cls(problem, problem.log_likelihood, searching)
        return objective if problem.noise == "exact" else objective.spawn(seed)

    def spawn(self, seed: np.random.SeedSequence) -> Objective:
        """Return the objective with every random stream that it may use set from ``seed``."""
        fun = spawned(self.fun, seed, self.searching)
        reseed(
            [fun, self.problem.other_data], np.random.SeedSequence(seed.generate_state(4)), global_stream=True
        )
        return replace(self, fun=fun)

    def __call__(self, x: Array) -> float | tuple[float, float]:
        """Return the log-likelihood as a solver's target does, with its SD if supplied. A fault raises."""
        y, sd = -math.inf, 0.0
        if math.isfinite(self.problem.space.log_prior(x)):  # Elsewhere the model need not be defined.
            with self._arguments(x) as (p, data):
                y, sd = _total(self.fun(p, data), self.problem)
        return (y, sd if math.isfinite(y + sd) else 0.0) if self.problem.noise == "supplied" else y

    def evaluate(self, x: Array) -> tuple[float, float]:
        """Return the log-likelihood and its SD, which is NaN unless supplied. A fault gives NaN."""
        try:
            with self._arguments(x) as (p, data):
                return _total(self.fun(p, data), self.problem)
        except Exception as error:
            if is_fatal(error):
                raise
            return math.nan, math.nan

    def terms(self, x: Array) -> Array:
        """Return the log-likelihood of each row of the data, shape (n_rows,). A fault raises."""
        with self._arguments(x) as (p, data):
            value, _ = _split(self.fun(p, data), self.problem)
            return _by_row(value, self.problem)

    @contextmanager
    def _arguments(self, x: Array) -> Iterator[tuple[dict[str, object], object]]:
        """Yield the arguments of one call, and take note of any fault in it."""
        problem, p = self.problem, named(self.problem.space.params, x)
        try:
            yield dict(p), copy.deepcopy(problem.data) if problem.edits_data else problem.data
        except Exception as error:
            group = "" if problem.label is None else f" and the data of group {problem.label!r}"
            error.add_note(f"The call was log_likelihood(p, data), with p = {p}{group}.")
            space, self.faults.last = problem.space, error
            # A model is often undefined at the very end of a range, as at an SD of 0, which does no harm.
            if not np.any(((x == space.box.lb) | (x == space.box.ub)) & ~space.integer):
                self.faults.count += 1
            if problem.control and not is_fatal(error):
                self._require_working(*problem.control)
            raise

    def _require_working(self, p: dict[str, Any], data: object) -> None:
        """Raise in an outage. Its failed points would pass for impossible, and narrow an interval."""
        try:
            returned = self.fun(dict(p), copy.deepcopy(data) if self.problem.edits_data else data)
            _total(returned, replace(self.problem, data=data))
        except Exception as error:
            raise OutageError(
                f"The log-likelihood now fails even at the best point{of_group(self.problem.label)}, with "
                f"{describe(error)}. Repeat the call once it works again."
            ) from error

    def evaluate_all(self, X: Array) -> Evaluations:
        """Evaluate each row of ``X``."""
        y, sd = np.reshape([self.evaluate(x) for x in X], (-1, 2)).T
        return Evaluations(np.array(X), y, sd)

    def estimate(self, x: Array, n_repeats: int) -> Evaluations:
        """Return one row: the mean of fresh values at ``x``, and its standard error. One call if exact."""
        n = 1 if self.problem.noise == "exact" else n_repeats
        values = self.evaluate_all(np.tile(x, (n, 1)))
        values = values[~np.isnan(values.y)]
        y, variance = (values.y.mean() if len(values) else math.nan), 0.0
        if len(values) > 1 and math.isfinite(y):
            n_independent = len(values) if differ(values.y) else 1  # Frozen noise does not average out.
            variance = np.fmax(values.y.var(ddof=1), np.mean(values.sd**2)) / n_independent
        return Evaluations(np.array([x]), np.array([y]), np.sqrt([variance]))

    def find_change(self, known: Evaluations) -> Change | None:
        """Return a point that shows that the log-likelihood no longer gives these values, if there is one."""
        noisy, known = self.problem.noise != "exact", known[np.isfinite(known.y)]
        return find_change(lambda x: self.evaluate_all(x[None]), known, noisy, atol=NEGLIGIBLE)


def describe(error: BaseException | None) -> str | None:
    """Return an exception, if there is one, as text."""
    return None if error is None else f"{type(error).__name__}: {error}"


def same_values(a: ArrayLike, b: ArrayLike) -> bool:
    """Return whether values agree up to rounding, or to far less than matters in a log-likelihood."""
    return bool(np.allclose(a, b, rtol=1e-12, atol=NEGLIGIBLE, equal_nan=True))


def _total(returned: object, problem: Problem) -> tuple[float, float]:
    """Return the log-likelihood that a call gave, and its SD or else NaN."""
    value, supplied = _split(returned, problem)
    scored = problem.scored_rows
    y = float(np.sum(_as_terms(value, problem) if scored is None else _by_row(value, problem)[scored]))
    if supplied is None:
        return y, math.nan
    sd = _as_numbers(supplied)
    if sd.size != 1:
        raise ReturnValueError(f"In a pair (value, sd), sd must be one number, got {supplied!r:.200}.")
    if y > -math.inf and not 0 <= sd.item() < math.inf:
        raise ValueError(
            f"log_likelihood returned {returned!r:.200}. A pair must be (value, sd), with sd >= 0."
        )
    return y, sd.item()


def _split(returned: object, problem: Problem) -> tuple[object, object]:
    """Return the value and its SD, if any. A list of two is such a pair unless the data have two rows."""
    if isinstance(returned, tuple) or (isinstance(returned, list) and problem.n_rows != 2):
        if len(returned) == 2:
            return returned[0], _as_numbers(returned[1])
        if isinstance(returned, tuple) and len(returned) != 1:
            raise _wrong_form(returned)
    return returned, None


def _by_row(value: object, problem: Problem) -> Array:
    """Return a term for each row, in the order of the rows."""
    terms = _as_terms(value, problem)
    if len(terms) > 1 or problem.n_rows == 1:
        return terms[row_order(value, problem.data)]
    if terms[0] == -math.inf:  # A model may rule a point out before it looks at any row.
        return np.full(
            (problem.n_rows or 1) if problem.scored_rows is None else len(problem.scored_rows), -math.inf
        )
    raise ReturnValueError(
        "This needs a term for each row of the data, but log_likelihood returns only their sum. "
        "Return the array of terms instead: it is summed wherever the total is needed."
    )


def _as_terms(value: object, problem: Problem) -> Array:
    """Return a flat array of one number, or of one for each row. NaN or +inf among them is a fault."""
    terms = _of_right_length(value, problem)
    if not (valid := terms < math.inf).all():
        rows = f" for the rows at positions {listing(np.flatnonzero(~valid).tolist())}"
        raise ValueError(f"log_likelihood returned {terms[valid.argmin()]}{rows if len(terms) > 1 else ''}.")
    return terms


def _of_right_length(value: object, problem: Problem) -> Array:
    terms = _as_numbers(value)
    if terms.size == 2 and problem.n_rows is None:
        raise ReturnValueError(
            f"log_likelihood returned {value!r}. If these are terms, return their sum; "
            "if they are a value and its SD, return a tuple."
        )
    if terms.size == 1 or (terms.size == max(terms.shape) > 0 and problem.n_rows in (None, terms.size)):
        return terms.ravel()
    got = f"{terms.size} terms" if terms.ndim == 1 else f"an array of shape {terms.shape}"
    rows = (
        ""
        if problem.n_rows is None
        else f", but the data{of_group(problem.label)} have {problem.n_rows} rows"
    )
    raise ReturnValueError(
        f"log_likelihood returned {got}{rows}. Return one term for each row, with 0 for a row that the "
        "model skips, or return the sum."
    )


def _as_numbers(value: object) -> Array:
    try:
        array = unmasked(value)
        if array.dtype.kind == "O":  # Unlike astype, this refuses None and text.
            return np.reshape([float(item + 0) for item in array.flat], array.shape)
        return array.astype(float, casting="same_kind", copy=False)
    except TypeError, ValueError:
        raise _wrong_form(value) from None


def _wrong_form(returned: object) -> ReturnValueError:
    return ReturnValueError(
        "log_likelihood must return one number, an array with a term for each row, or a tuple (value, sd), "
        f"but returned {returned!r:.200}."
    )
