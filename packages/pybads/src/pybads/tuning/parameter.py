"""A named parameter and its search space, checked in full before anything is evaluated."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpcore.checks import is_number
from gpcore.types import Array, Seed
from pybads.tuning.axes import ChoiceAxis, NumberAxis
from pybads.tuning.validation import (
    Json,
    ValidationError,
    advise,
    check_keys,
    check_list,
    check_number,
    located,
)

# For each category: the mandatory keys, and the others with their defaults.
CATEGORIES: dict[str, tuple[tuple[str, ...], dict[str, object]]] = {
    "uniform": (("low", "high"), {"step": None}),
    "loguniform": (("low", "high"), {"step": None, "base": 10}),
    "normal": (("mu", "sigma"), {"low": -math.inf, "high": math.inf, "step": None}),
    "lognormal": (("mu", "sigma"), {"low": 0, "high": math.inf, "step": None, "base": 10}),
    "categorical": (("values",), {"probabilities": None}),
}


class Parameter:
    """One argument of the function to minimize.

    Parameters
    ----------
    name : str
        The keyword under which the function receives it.
    category : {"uniform", "loguniform", "normal", "lognormal", "categorical"}
        The family of its initial distribution.
    search_space : dict
        ``low`` and ``high`` (excluded) for the uniform kinds; ``mu`` and ``sigma``, and optionally
        bounds, for the normal kinds; an optional ``step`` for all four. For ``"lognormal"``, ``mu`` is
        the median and ``sigma`` a factor above 1. A ``"categorical"`` one has ``values``, and
        optionally ``probabilities``.

    Examples
    --------
    >>> Parameter("rate", "loguniform", {"low": 1e-4, "high": 1}).check_value(0.01)
    True
    """

    def __init__(self, name: str, category: str, search_space: Json) -> None:
        if not isinstance(name, str) or not name:
            raise ValidationError(f"'name' must be text, got {name!r}.")
        self.name, self.category = name, category
        self.rng = np.random.default_rng()
        with located(f"parameter {name!r}"):
            if not isinstance(category, str) or category not in CATEGORIES:
                raise ValidationError(
                    f"unknown 'category' {category!r}. {advise(category, list(CATEGORIES))}"
                )
            required, defaults = CATEGORIES[category]
            with located("search_space"):
                check_keys(search_space, required, list(defaults))
                given = {key: x for key, x in search_space.items() if x is not None or key in required}
                self.search_space = {**given, **{key: x for key, x in defaults.items() if key not in given}}
                self.axis = self._choice_axis() if category == "categorical" else self._number_axis()

    def _choice_axis(self) -> ChoiceAxis:
        space = self.search_space
        values = space["values"] = check_list("values", space["values"])
        if not values:
            raise ValidationError("'values' is empty. List at least one.")
        if space["probabilities"] is None:
            space["probabilities"] = [1 / len(values)] * len(values)
        chances = [
            check_number("probabilities", p) for p in check_list("probabilities", space["probabilities"])
        ]
        if len(chances) != len(values):
            raise ValidationError(
                f"{len(chances)} 'probabilities' for {len(values)} 'values'. Give one each."
            )
        if min(chances) < 0 or abs(sum(chances) - 1) > 1e-6:
            raise ValidationError(f"'probabilities' must be at least 0 and sum to 1, got {chances}.")
        space["probabilities"] = chances
        return ChoiceAxis(values, chances)

    def _number_axis(self) -> NumberAxis:
        space, log = self.search_space, self.category.startswith("log")
        _check_numbers(space, self.category)
        low, high, step = space["low"], space["high"], space["step"]
        if not low < high:
            raise ValidationError(f"'high' must be above 'low', got low={low} and high={high}.")
        if step is not None and step >= max(abs(low), abs(high)):
            raise ValidationError(f"'step' of {step} leaves nothing to choose: 'high' ({high}) is excluded.")
        normal = (space["mu"], space["sigma"]) if "mu" in space else None
        if normal and log:
            if space["sigma"] == 1:
                raise ValidationError(
                    "'sigma' is a factor above 1, such as 10 for a decade; 1 has no spread."
                )
            normal = math.log(space["mu"]), abs(math.log(space["sigma"]))
        axis = NumberAxis(low, high, step, log, normal)
        if step is None and not 0 < float(axis.last) - float(axis.first) < math.inf:
            raise ValidationError(
                f"the range is too narrow or too wide for floats: {space}. Change its units."
            )
        return axis

    @classmethod
    def from_dict(cls, data: Json) -> Parameter:
        """Build a parameter from plain data.

        Parameters
        ----------
        data : dict
            With the keys ``name``, ``category`` and ``search_space``.

        Returns
        -------
        Parameter
        """
        check_keys(data, ("name", "category", "search_space"))
        return cls(**data)

    def to_dict(self) -> dict[str, Any]:
        """Return what :meth:`from_dict` takes, without the keys that are at their defaults."""
        defaults = CATEGORIES[self.category][1]
        space = {key: x for key, x in self.search_space.items() if key not in defaults or x != defaults[key]}
        return {"name": self.name, "category": self.category, "search_space": space}

    def draw(self, size: int = 1, seed: Seed = None) -> Array:
        """Return independent values from the initial distribution.

        Parameters
        ----------
        size : int
            Their number.
        seed : int or Generator, optional
            The default is the parameter's own generator.

        Returns
        -------
        ndarray, shape (size,)
        """
        rng = self.rng if seed is None else np.random.default_rng(seed)
        values = [self.axis.value(code) for code in self.axis.quantiles(rng.random(size))]
        return np.fromiter(values, object) if self.category == "categorical" else np.array(values)

    def pdf(self, samples: Sequence[object]) -> Array:
        """Return the initial density (before rounding to a step), or each category's probability.

        Parameters
        ----------
        samples : sequence
            Values of this parameter.

        Returns
        -------
        ndarray
            One number for each.
        """
        return self.axis.pdf(samples)

    def check_value(self, value: object) -> bool:
        """Tell whether a value is in range, or among the categories.

        Parameters
        ----------
        value : object
            It may be off the grid.

        Returns
        -------
        bool
        """
        try:
            self.axis.code(value)
        except ValidationError:
            return False
        return True

    def __repr__(self) -> str:
        return f"Parameter({self.name!r}, {self.category!r}, {self.to_dict()['search_space']!r})"


def _check_numbers(space: dict[str, Any], category: str) -> None:
    """Replace each entry by a Python number. Only the normal kinds may be unbounded."""
    log, defaults = category.startswith("log"), CATEGORIES[category][1]
    for key, value in space.items():
        unbounded = {"low": (-math.inf, defaults.get("low")), "high": (math.inf,)}.get(key, ())
        if key in defaults and (value is None or (is_number(value) and value in unbounded)):
            space[key] = defaults[key]
        else:
            space[key] = check_number(key, value, positive=log or key in ("sigma", "step"))
