"""Text forms of results."""

from collections.abc import Mapping
from textwrap import indent

import numpy as np

MAX_ARRAY_SIZE = 10  # Larger arrays are shown by their shape.


def format_dict[KeyT](d: Mapping[KeyT, object], **kwargs: int) -> str:
    """Return ``d`` as text: braces around one indented ``'key': value,`` line for each entry.

    Parameters
    ----------
    d : mapping
        It may hold further mappings.
    **kwargs
        ``arr_size_thresh`` is the largest array that is written out, and ``precision`` the number
        of digits in arrays. Others are ignored.
    """
    lines = "".join(f"{key!r}: {_format_value(value, kwargs)},\n" for key, value in d.items())
    return "{\n" + indent(lines, "    ") + "}"


def format_summary(title: str, entries: Mapping[str, object]) -> str:
    """Return a title above one indented ``label: value`` line for each entry."""
    lines = (
        f"{label}: {value if isinstance(value, str) else _format_value(value, {})}"
        for label, value in entries.items()
    )
    return f"{title}:\n" + indent("\n".join(lines), "    ")


def _format_value(value: object, style: dict[str, int]) -> str:
    if isinstance(value, Mapping):
        return format_dict(value, **style)
    if not isinstance(value, np.ndarray):
        return repr(value.item() if isinstance(value, np.generic) else value)
    if value.size > style.get("arr_size_thresh", MAX_ARRAY_SIZE):
        return f"{value.shape} array"
    return np.array2string(value, precision=style.get("precision", 4), separator=", ")
