"""What a suite is: problems, a way to measure one run, and the figures that summarise runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

OURS, RELEASE = "ours", "1.5"  # The same calls, made in two environments.

Run = dict[str, Any]
Figure = Callable[[Sequence[Run]], float]


@dataclass(frozen=True)
class Attempt:
    """Who runs a problem, and how."""

    solver: str
    seed: int
    options: Mapping[str, Any] = field(default_factory=dict)
    """For experiments. Published figures use the defaults."""


@dataclass(frozen=True)
class Kind:
    """How to measure and judge one sort of problem."""

    measure: Callable[[Any, Attempt], Run]
    costs: Mapping[str, Figure]
    """Figures of one problem's runs, for which lower is better."""
    succeeded: Callable[[Run], bool]
    """Judges a run that did not crash."""
    checks: Mapping[str, Figure] = field(default_factory=dict)
    """Figures of all of a suite's runs, reported as they are and not as gains."""


@dataclass(frozen=True)
class Suite:
    """Named problems of one kind. Each is built only when it is run."""

    title: str
    kind: Kind
    problems: Mapping[str, Callable[[], Any]]
    seeds: int
    peers: tuple[str, ...] = (RELEASE,)
    on_request: bool = False
    """Whether it runs only when named, since it is long or needs a further package."""


def median(key: str, floor: float = 0.0) -> Figure:
    """Errors below `floor` matter to nobody, so it is added for all solvers. A crash costs infinity."""
    return lambda runs: float(np.median([run.get(key, np.inf) for run in runs])) + floor


def mean(key: str) -> Figure:
    return lambda runs: float(np.mean([run.get(key, np.inf) for run in runs]))


def experiment(*figures: str, succeeded: Callable[[Run], bool]) -> Kind:
    """The kind whose problems are functions from an `Attempt` to a run. Reports the medians of `figures`."""
    return Kind(lambda program, attempt: program(attempt), {key: median(key) for key in figures}, succeeded)
