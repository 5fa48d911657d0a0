"""A search problem: its parameters, the observations so far, and its JSON form."""

import json
import logging
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes

from gpcore.types import Array
from pybads.tuning.parameter import Parameter
from pybads.tuning.space import Sample, SearchSpace
from pybads.tuning.validation import (
    Json,
    ValidationError,
    check_keys,
    check_list,
    check_number,
    composed,
    located,
)

logger = logging.getLogger("pybads.tuning")


class Observation:
    """A sample and the loss that it gave.

    Parameters
    ----------
    sample : dict
        A value for each parameter.
    loss : float or None
        NaN, an infinity or None marks a failed evaluation. It is kept, and is never the best.
    weight : float
        How many ordinary observations this one is worth, such as the number of runs averaged in it.
    """

    def __init__(self, sample: Mapping[str, object], loss: float | None, weight: float = 1) -> None:
        if not isinstance(sample, Mapping):
            raise ValidationError(f"'sample' must be a dict from name to value, got {sample!r:.80}.")
        self.sample = dict(sample)
        self.loss = read_loss(loss)
        self.weight = check_number("weight", weight, positive=True)

    @classmethod
    def from_dict(cls, data: Json) -> Observation:
        """Build an observation from plain data.

        Parameters
        ----------
        data : dict
            With the keys ``sample``, ``loss`` and, optionally, ``weight``.

        Returns
        -------
        Observation
        """
        check_keys(data, ("sample", "loss"), ("weight",))
        return cls(**data)

    def to_dict(self) -> dict[str, Any]:
        """Return what :meth:`from_dict` takes. A failed evaluation has the loss None."""
        data = {"sample": dict(self.sample), "loss": None if self.failed else self.loss}
        return data if self.weight == 1 else {**data, "weight": self.weight}

    @property
    def parameters_name(self) -> set[str]:
        """The parameters' names."""
        return set(self.sample)

    @property
    def failed(self) -> bool:
        """Whether the loss is not a finite number."""
        return not math.isfinite(self.loss)

    def __repr__(self) -> str:
        return f"Observation({self.sample!r}, loss={self.loss!r}, weight={self.weight!r})"


def read_loss(loss: Any) -> float:
    """Return a number, or a container of one number, as a float. None reads as NaN."""
    if loss is None:
        return math.nan
    value = loss.tolist() if hasattr(loss, "tolist") else loss
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not hasattr(value, "__float__"):
        raise ValidationError(f"'loss' must be one number, got {loss!r:.80}.")
    return float(value)


class OptimizationProblem:
    """Parameters to choose, and the history of observations that optimizers learn from.

    Parameters
    ----------
    parameters : list of Parameter
        At least one, with distinct names.
    """

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters: list[Parameter] = check_list("parameters", parameters)
        if not self.parameters or not all(isinstance(p, Parameter) for p in self.parameters):
            raise ValidationError(
                f"'parameters' must hold at least one Parameter, got {parameters!r:.80}. "
                "For dicts, use OptimizationProblem.from_list."
            )
        _refuse_repeats("parameter name", [p.name for p in self.parameters])
        self.space = SearchSpace(self.parameters)
        self.observations: list[Observation] = []

    @classmethod
    def from_list(cls, parameters_data: Sequence[Json]) -> OptimizationProblem:
        """Build a problem that has no observations.

        Parameters
        ----------
        parameters_data : list of dict
            Each as :meth:`Parameter.from_dict` takes it.

        Returns
        -------
        OptimizationProblem
        """
        parameters = []
        for i, data in enumerate(check_list("parameters", parameters_data)):
            with located(f"parameters[{i}]"):
                parameters.append(data if isinstance(data, Parameter) else Parameter.from_dict(data))
        return cls(parameters)

    @classmethod
    def from_json(cls, filename: str | os.PathLike[str] | Json) -> OptimizationProblem:
        """Build a problem from JSON.

        Parameters
        ----------
        filename : str, path or dict
            A file, or its content: a dict of ``parameters`` and, optionally, ``observations``.

        Returns
        -------
        OptimizationProblem
        """
        if not isinstance(filename, Mapping):
            with located(str(filename)):
                return cls.from_json(_read_json(Path(filename)))
        check_keys(filename, ("parameters",), ("observations",))
        problem = cls.from_list(filename["parameters"])
        if filename.get("observations") is not None:
            problem.add_observations_from_list(check_list("observations", filename["observations"]), True)
        return problem

    def to_dict(self) -> dict[str, Any]:
        """Return the parameters and the observations, as :meth:`from_json` takes them."""
        return {
            "parameters": [p.to_dict() for p in self.parameters],
            "observations": [o.to_dict() for o in self.observations],
        }

    def to_json(self, filename: str | os.PathLike[str]) -> None:
        """Write the parameters and the observations as JSON.

        Parameters
        ----------
        filename : str or path
            An existing file is replaced only by a complete new one.
        """
        for parameter in self.parameters:
            with located(f"parameter {parameter.name!r}"):
                _as_json(parameter.to_dict())
        path = Path(filename)
        draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
        draft.write_text(_as_json(self.to_dict()), encoding="utf-8")
        draft.replace(path)

    def add_observation(self, observation: Observation, raise_exception: bool = True) -> None:
        """Append an observation.

        Parameters
        ----------
        observation : Observation
        raise_exception : bool
            Whether an invalid one raises `ValidationError`, or is dropped with a logged warning.
        """
        self._add(observation, "observation", raise_exception)

    def add_observations_from_list(self, observations: Iterable[Json], raise_exception: bool = False) -> None:
        """Append several observations.

        Parameters
        ----------
        observations : iterable of dict
            Each as :meth:`Observation.from_dict` takes it.
        raise_exception : bool
            As in :meth:`add_observation`.
        """
        for i, data in enumerate(observations):
            self._add(data, f"observations[{i}]", raise_exception)

    def _add(self, given: Observation | Json, place: str, raise_exception: bool) -> None:
        try:
            with located(place):
                observation = given if isinstance(given, Observation) else Observation.from_dict(given)
                with located("sample"):
                    codes = self.space.encode(observation.sample)
        except ValidationError as error:
            if raise_exception:
                raise
            logger.warning("Dropped %s", error)
            return
        observation.sample = self.space.decode(codes)  # So that a 3.0 read from a file is the grid's 3.
        self.observations.append(observation)

    @property
    def samples(self) -> list[Sample]:
        """The sample of each observation, in order."""
        return [o.sample for o in self.observations]

    @property
    def parameters_name(self) -> set[str]:
        """The parameters' names."""
        return set(self.space.names)

    @property
    def sorted_parameters(self) -> list[Parameter]:
        """The parameters, by name."""
        return sorted(self.parameters, key=lambda p: p.name)

    @property
    def number_of_observations(self) -> int:
        """The number of observations, failures included."""
        return len(self.observations)

    @property
    def sorted_observations(self) -> list[Observation]:
        """The observations by rising loss, with the failures last."""
        return sorted(self.observations, key=lambda o: math.inf if o.failed else o.loss)

    @property
    def best_sample(self) -> Sample | None:
        """The sample of lowest finite loss, the earliest on a tie; None if there is none."""
        return next((dict(o.sample) for o in self.sorted_observations if not o.failed), None)

    def get_best_k_samples(self, k: int) -> list[Observation]:
        """Return the observations of lowest loss.

        Parameters
        ----------
        k : int
            The most to return.

        Returns
        -------
        list of Observation
            The first of :attr:`sorted_observations`.
        """
        return self.sorted_observations[:k]

    def find_observations(self, sample: Mapping[str, object]) -> list[Observation]:
        """Return the observations that were made at a sample.

        Parameters
        ----------
        sample : dict
            A value for each parameter.

        Returns
        -------
        list of Observation
        """
        try:
            codes = self.space.encode(sample)
        except ValidationError:
            return []
        return [o for o in self.observations if np.array_equal(self.space.encode(o.sample), codes)]

    @property
    def finite(self) -> bool:
        """Whether every parameter is categorical or has a step."""
        return not self.space.continuous.any()

    @property
    def dataset(self) -> dict[str, Array]:
        """``X``, ``y`` and ``sample_weight``. Columns are ordered by name, and categories are indices."""
        return {
            "X": self.space.encode_all(self.samples)[:, np.argsort(self.space.names)],
            "y": np.array([o.loss for o in self.observations]),
            "sample_weight": np.array([o.weight for o in self.observations], dtype=float),
        }

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each loss, and the best so far, against the evaluation count.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The default is a new figure's.

        Returns
        -------
        matplotlib.axes.Axes
        """
        ax = plt.subplots()[1] if ax is None else ax
        losses = np.array([math.nan if o.failed else o.loss for o in self.observations])
        count, failed = np.arange(1, len(losses) + 1), np.isnan(losses)
        ax.plot(count, losses, ".", color="0.6", label="Loss")
        ax.step(count, np.fmin.accumulate(losses), where="post", label="Best so far")
        if failed.any():
            top = np.full(failed.sum(), 0.98)
            ax.plot(count[failed], top, "x", color="C3", transform=ax.get_xaxis_transform(), label="Failed")
        ax.set(xlabel="Evaluation", ylabel="Loss")
        ax.legend()
        return ax


def _refuse_repeats(what: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValidationError(f"the {what} {name!r} occurs {count} times. Keep one.")


def _read_json(path: Path) -> dict[str, Any]:
    def read_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
        # Names become keywords, whose accents Python composes.
        pairs = [(composed(key), composed(value) if key == "name" else value) for key, value in pairs]
        _refuse_repeats("key", [key for key, _ in pairs])
        return dict(pairs)

    try:
        data = json.loads(path.read_bytes(), object_pairs_hook=read_object)
    except ValueError as error:
        raise ValidationError(f"not valid JSON in UTF-8 or UTF-16: {error}.") from None
    if not isinstance(data, dict):
        raise ValidationError('expected an object of the form {"parameters": [...], "observations": [...]}.')
    return data


def _as_json(data: object) -> str:
    def plain(value: object) -> object:
        if not hasattr(value, "tolist"):
            raise TypeError(f"{value!r} has no JSON form")
        return value.tolist()

    try:
        return json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False, default=plain) + "\n"
    except (TypeError, ValueError) as error:
        raise ValidationError(f"{error}. List names instead, and look the objects up by name.") from None
