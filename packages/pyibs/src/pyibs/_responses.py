"""The observed responses, and how simulated ones are compared with them."""

from functools import cached_property
from itertools import repeat
from numbers import Number

import numpy as np
from numpy.typing import ArrayLike

from pyibs._checks import listing
from pyibs._columns import first_positions, missing, number_values
from pyibs._types import Column, Counts, Mask

FEW_VALUES = 4
"""Up to this many values, comparing with each is faster than looking one up."""
_TABLE_SPAN = 10_000  # Integer responses up to this size are coded by a lookup table.
_FAMILY_OF_KIND = {**dict.fromkeys("biufc", "numbers"), "U": "text", "T": "text", "S": "bytes"}
_FAMILY_OF_TYPE = {Number: "numbers", np.bool_: "numbers", str: "text", bytes: "bytes"}


def as_given(values: ArrayLike, array: Column) -> Column:
    """Return ``array = np.array(values)`` with the missing values that the conversion hid."""
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.array(None), array)
    if isinstance(values, list | tuple) and array.dtype.kind in "US":  # NaN has become the word "nan".
        return np.array(values, dtype=object)
    return array


def as_responses(responses: ArrayLike, name: str) -> np.ndarray:
    """Return a read-only copy of shape (N,) or (N, C), refusing missing values."""
    try:
        array = np.array(responses, ndmin=1)
    except ValueError as error:
        raise ValueError(f"{name} must have the same number of columns in every trial: {error}") from None
    if array.ndim > 2 or array.size == 0:
        raise ValueError(f"{name} must have shape (N,) or (N, C) and not be empty, got shape {array.shape}.")
    absent = missing(as_given(responses, array).ravel())
    if absent.any():
        trials = np.flatnonzero(absent.reshape(len(array), -1).any(axis=1))
        noun = "trials" if len(trials) > 1 else "trial"
        raise ValueError(
            f"{name} holds a NaN or another missing value, which no simulated response can match, in "
            f"{noun} {listing(trials)} (counting from 0). Remove such trials, or "
            "code the missing response as a value that the simulator can return."
        )
    array.flags.writeable = False
    return array


def split_output(output: ArrayLike, n_rows: int, width: int) -> list[Column]:
    """Return the ``width`` columns of a simulator's output, checking its shape."""
    array = np.asarray(output)
    if type(output) is not np.ndarray and np.ma.is_masked(output):  # A masked draw matches nothing.
        array = as_given(output, array)
    if width == 1 and array.shape == (n_rows,):
        return [array]
    if array.shape == (n_rows, width):
        return list(array.T)
    expected = f"({n_rows},) or ({n_rows}, 1)" if width == 1 else f"({n_rows}, {width})"
    raise ValueError(
        f"The simulator was asked for {n_rows} responses and returned an array of shape {array.shape}. "
        f"Return one response for each row that it is given, in shape {expected}."
    )


def _equal(simulated: Column, observed: Column) -> Mask:
    try:
        return simulated == observed
    except TypeError:
        if simulated.dtype != object:
            raise
        return np.where(missing(simulated), np.nan, simulated) == observed  # pandas.NA matches nothing.


class ResponseColumn:
    """One column of observed responses."""

    def __init__(self, values: Column) -> None:
        self.values = values.astype(object) if values.dtype.kind == "T" else values
        self.families = {_FAMILY_OF_KIND.get(values.dtype.kind)} - {None}
        if values.dtype == object:
            types = set(map(type, values))
            self.families = {f for base, f in _FAMILY_OF_TYPE.items() for t in types if issubclass(t, base)}
            if types in ({str}, {int}, {float}, {bool}):  # Native arrays compare many times faster.
                self.values = np.array(values.tolist())

    @cached_property
    def _objects(self) -> Column:
        return self.values.astype(object)

    @cached_property
    def codes(self) -> Counts | None:
        """The number of each trial's value among the distinct ones, or None if they cannot be numbered."""
        try:
            return None if self.values.dtype.kind == "V" else number_values(self.values)
        except TypeError:  # Objects without a hash.
            return None

    @cached_property
    def examples(self) -> Counts:
        """A trial for each distinct value."""
        assert self.codes is not None
        return first_positions(self.codes)

    def _like(self, simulated: Column) -> Column:
        return self._objects if simulated.dtype == object else self.values

    def check_type(self, simulated: Column) -> None:
        """Refuse simulated values of a type that can never equal some observed one."""
        family = _FAMILY_OF_KIND.get(simulated.dtype.kind)
        if family and (unmatched := self.families - {family}):
            raise TypeError(
                f"The simulator returned responses of dtype {simulated.dtype}, which NumPy never finds equal "
                f"to the {' or '.join(sorted(map(str, unmatched)))} among the observed responses. Code both "
                "alike; responses that mix numbers and text need dtype=object on both sides."
            )

    def matches(self, simulated: Column, trials: Counts, counts: Counts | int) -> Mask:
        """Return which draws equal the response of their trial; ``trials`` drew ``counts`` each in turn."""
        return _equal(simulated, self._like(simulated).take(trials).repeat(counts))

    def equals_code(self, simulated: Column, code: int) -> Mask:
        """Return which draws equal one of the distinct values."""
        trial = self.examples[code]
        return _equal(simulated, self._like(simulated)[trial : trial + 1])

    def encode(self, simulated: Column) -> Counts:
        """Return the code of each draw. Values never observed get the code after the last."""
        distinct, n_codes = self._like(simulated).take(self.examples), len(self.examples)
        if simulated.dtype.kind == "i" and self._code_table is not None:
            below, table = self._code_table
            return table.take(simulated.astype(np.intp, copy=False) - below, mode="clip")
        if n_codes <= FEW_VALUES or simulated.dtype.kind == "T":
            codes = np.full(len(simulated), n_codes)
            for code in range(n_codes):
                codes -= (n_codes - code) * self.equals_code(simulated, code)
            return codes
        if distinct.dtype == object:
            lookup = {value: code for code, value in enumerate(distinct)}
            return np.fromiter(map(lookup.get, simulated.tolist(), repeat(n_codes)), np.intp, len(simulated))
        codes = distinct.searchsorted(simulated)
        return np.where(distinct.take(codes, mode="clip") == simulated, codes, n_codes)

    @cached_property
    def _code_table(self) -> tuple[int, Counts] | None:
        """For integers in a narrow range: the number below it, and the code of each number from there."""
        distinct = self.values.take(self.examples)
        if distinct.dtype.kind != "i" or np.abs(distinct.astype(float)).max() > _TABLE_SPAN:
            return None
        below = int(distinct[0]) - 1
        table = np.full(int(distinct[-1]) - below + 2, len(distinct))
        table[distinct.astype(np.intp) - below] = np.arange(len(distinct))
        return below, table


class Responses:
    """The observed responses of ``n_trials`` trials. A match needs every column to be equal."""

    continuous: tuple[int, ...] = ()
    """The columns that need only be near."""

    def __init__(self, columns: list[Column], n_trials: int | None = None) -> None:
        self.columns = [ResponseColumn(column) for column in columns]
        self.n_trials = n_trials or len(columns[0])

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Responses:
        """Take the columns of an array of shape (N,) or (N, C)."""
        return cls(list(matrix.reshape(len(matrix), -1).T))

    def can_be_numbered(self) -> bool:
        """Return whether equal responses can be found, which the sharing of draws needs."""
        return all(column.codes is not None for column in self.columns)

    def check_types(self, simulated: list[Column]) -> None:
        """Refuse simulated responses that can never match, for their type."""
        for column, values in zip(self.columns, simulated, strict=True):
            column.check_type(values)

    def matches(self, simulated: list[Column], trials: Counts, counts: Counts | int) -> Mask:
        """Return which draws equal the response of their trial; ``trials`` drew ``counts`` each in turn."""
        matched = self.columns[0].matches(simulated[0], trials, counts)
        for column, values in zip(self.columns[1:], simulated[1:], strict=True):
            matched &= column.matches(values, trials, counts)
        return matched

    def explain_window(self, simulated: list[Column], trial: int) -> list[str]:
        """Say how some draws missed the continuous responses of a trial."""
        return []
