"""Why a response is never matched: the explanation that goes with the sample cap."""

from numbers import Real

import numpy as np

from pyibs._checks import listing
from pyibs._columns import missing, number_rows
from pyibs._responses import Responses
from pyibs._types import Column, Counts, Mask

_SAMPLE = 10_000  # About the most simulated responses that an explanation looks at.
_MANY_VALUES = 100  # More distinct numbers than this, in one request, are taken for continuous.
_ROUNDING = 1e-6  # Above the relative rounding error of float32.


def _distinct(column: Column) -> dict[object, object]:
    """Map a key of each distinct value to that value, which need not have a hash."""
    return {value if value.__hash__ else repr(value): value for value in column.tolist()}


def _rounding_note(absent: list[object], seen: list[object]) -> list[str]:
    numbers = np.array([value for value in seen if isinstance(value, Real)], dtype=float)
    for value in absent[:100]:
        if isinstance(value, Real) and len(
            close := numbers[np.isclose(numbers, float(value), _ROUNDING, 1e-15)]
        ):
            return [
                f"The observed {value!r} and the simulated {float(close[0])!r} differ only in precision "
                "(float32 against float64, or rounding): give both the same dtype, or use integer codes."
            ]
    return []


def _explain_column(observed: Column, simulated: Column, matched: Mask, where: str) -> list[str]:
    simulated = simulated[:: 1 + len(simulated) // _SAMPLE]
    invalid = missing(simulated)
    seen, ever_matched = _distinct(simulated[~invalid]), _distinct(observed[matched])
    absent = [v for key, v in _distinct(observed).items() if key not in seen and key not in ever_matched]
    notes = []
    if absent:
        notes.append(f"Observed but never simulated{where}: {listing(absent)}.")
    if absent and seen:
        notes.append(f"The last request returned {listing(list(seen.values()))}.")
    if invalid.any():
        notes.append(
            f"The simulator returned NaN or None{where} in {invalid.mean():.0%} of its last request."
        )
    if absent and simulated.dtype.kind == "f" and len(seen) > _MANY_VALUES:
        return [*notes, 'Continuous responses never match exactly: use Likelihood with tolerance="auto".']
    return notes + _rounding_note(absent, list(seen.values()))


def explain(responses: Responses, simulated: list[Column], matched: Mask, trial: int) -> str:
    """Compare the last simulated responses with the observed ones, of which ``matched`` were ever met."""
    notes = []
    for index, (column, values) in enumerate(zip(responses.columns, simulated, strict=True)):
        where = f" in column {index}" if len(simulated) > 1 else ""
        if index not in responses.continuous:
            notes += _explain_column(column.values, values, matched, where)
    return "".join(f" {note}" for note in [*notes, *responses.explain_window(simulated, trial)])


def explain_sameness(simulated: list[Column], trials: Counts) -> str:
    """Say so if the many draws of a request, which were for ``trials``, never varied within a trial."""
    repeated = trials[1:] == trials[:-1]
    if repeated.sum() < _MANY_VALUES or any(
        np.diff(number_rows([x], len(x)))[repeated].any() for x in simulated
    ):
        return ""
    return (
        " In the last request all draws for a trial were the same. If the simulator's noise is stored or "
        "seeded trial by trial, draw it afresh from rng."
    )
