"""Mixed search spaces in the format of `pybads.tuning`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class TuningProblem:
    """A loss whose minimum is 0, its parameters, and the evaluations allowed."""

    loss: Callable[..., float]
    parameters: list[dict[str, Any]]
    budget: int


def parameter(name: str, category: str, **space: Any) -> dict[str, Any]:
    return {"name": name, "category": category, "search_space": space}


def cosines() -> TuningProblem:
    """Two parameters, with one local minimum beside the global one."""
    grid = np.linspace(0, 2 * np.pi, 1_000_001)
    lowest = (np.cos(grid) + np.cos(2 * grid + 1)).min() - 1
    space = [parameter(name, "uniform", low=0, high=2 * np.pi) for name in "xy"]
    return TuningProblem(lambda x, y: float(np.cos(x) + np.cos(2 * x + 1) + np.cos(y) - lowest), space, 50)


def wells() -> TuningProblem:
    """Five parameters, four Gaussian wells of different depths."""
    rng = np.random.default_rng(4)
    centres, rates = rng.uniform(0.1, 0.9, (4, 5)), rng.uniform(1, 8, (4, 5))

    def loss(**x: float) -> float:
        gaps = np.array([x[name] for name in "abcde"]) - centres
        return float(3 - np.max(np.array([3, 2.5, 2, 1.5]) * np.exp(-(rates * gaps**2).sum(1))))

    return TuningProblem(loss, [parameter(name, "uniform", low=0, high=1) for name in "abcde"], 100)


def network() -> TuningProblem:
    """Shaped like tuning a network: the best rate depends on the method and on the batch size."""
    best = {"sgd": (-1.0, 0.3), "adam": (-3.0, 0.0), "rmsprop": (-3.5, 0.15)}

    def loss(rate: float, decay: float, layers: float, batch: float, method: str, unit: str) -> float:
        log_rate, floor = best[method]
        miss = np.log10(rate) - log_rate - 0.5 * np.log10(batch / 64)
        rest = 0.05 * (np.log10(decay) + 4) ** 2 + 0.03 * (layers - 4) ** 2 + 0.1 * np.log10(batch / 64) ** 2
        return float(floor + np.log1p(miss**2) + rest + 0.2 * (unit != "gelu"))

    space = [
        parameter("rate", "loguniform", low=1e-6, high=1.0),
        parameter("decay", "loguniform", low=1e-8, high=0.1),
        parameter("layers", "uniform", low=1, high=10, step=1),
        parameter("batch", "uniform", low=16, high=528, step=16),
        parameter("method", "categorical", values=list(best)),
        parameter("unit", "categorical", values=["tanh", "relu", "gelu", "elu"]),
    ]
    return TuningProblem(loss, space, 80)
