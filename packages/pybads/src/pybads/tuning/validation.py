"""Checks of a problem's description, with messages that name the key at fault."""

import difflib
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from gpcore.checks import is_number, is_whole

Json = Mapping[str, Any]
"""A parameter, an observation or a problem as plain data."""


class ValidationError(Exception):
    """A parameter, an observation or an optimizer's setting is invalid."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put ``place`` before the message of a ValidationError raised inside."""
    try:
        yield
    except ValidationError as error:
        raise ValidationError(f"{place}: {error}") from None


def advise(wrong: object, known: Sequence[str]) -> str:
    """The nearest of the known names, or else all of them."""
    near = difflib.get_close_matches(str(wrong).lower(), known, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from {list(known)}."


def check_keys(data: object, required: Sequence[str], optional: Sequence[str] = ()) -> None:
    if not isinstance(data, Mapping):
        raise ValidationError(f"expected a dict with the keys {list(required)}, got {data!r:.80}.")
    for key in data:
        if key not in required and key not in optional:
            raise ValidationError(f"unknown key {key!r}. {advise(key, [*required, *optional])}")
    for key in required:
        if key not in data:
            raise ValidationError(f"key {key!r} is mandatory.")


def composed(value: Any) -> Any:
    """Text with each accented letter as one character, however it was typed. Anything else as it is."""
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def check_number(key: str, value: Any, *, positive: bool = False) -> Any:
    """Return a finite number as a Python int or float."""
    if not (is_number(value) and math.isfinite(value)):
        hint = " Write it without quotes, with a point for decimals." if isinstance(value, str) else ""
        raise ValidationError(f"{key!r} must be a finite number, got {value!r}.{hint}")
    if positive and value <= 0:
        raise ValidationError(f"{key!r} must be above 0, got {value!r}.")
    if isinstance(value, np.floating):
        return float(str(value))  # float32(0.1) stands for 0.1.
    return int(value) if isinstance(value, Integral) else float(value)


def check_count(key: str, value: object, least: int = 0) -> int:
    if not (is_whole(value) and value >= least):
        raise ValidationError(f"{key!r} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def check_list(key: str, value: Any) -> list[Any]:
    """Return an ordered collection as a list. Text and sets, whose order varies, are refused."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        raise ValidationError(f"{key!r} must be a list, got {value!r:.80}.")
    return list(value)
