"""Numbered instances of the model families, with minima found by brute force.

Run ``python -m testbed.problems.generated [FAMILY ...]`` after adding or changing a family. The minimum
of an instance that is not stored is found when it is asked for, by one search.
"""

import json
import sys
import zlib
from functools import cache

import numpy as np
from scipy import optimize

from testbed.problems import families
from testbed.problems.families import Family
from testbed.problems.models import ANSWERS
from testbed.problems.types import Array, Function, Minimization, ProblemBox, ReferenceModel

FIRST_HELD_OUT = 1000  # Instances from this number on are never used for tuning.
N_STORED, N_STORED_HELD_OUT = 20, 8
_PATH = ANSWERS / "generated.json"
_POPULATION, _N_GENERATIONS, _N_DESCENTS = 50, 120, 8
_N_SEARCHES = 3  # A stored minimum is the best of this many independent searches.


def instance(family: Family, number: int) -> ReferenceModel:
    return family(np.random.RandomState([zlib.crc32(family.__name__.encode()), number]))


def minimization(family: Family, number: int) -> Minimization:
    model = instance(family, number)
    minimum = stored_minima().get(f"{family.__name__}_{number}")
    if minimum is None:
        minimum = find_minimum(model)
    return Minimization(lambda x: -model.log_density(x), model.box, minimum)


@cache
def stored_minima() -> dict[str, float]:
    return json.loads(_PATH.read_text(encoding="utf-8"))


def find_minimum(model: ReferenceModel, seed: int = 0) -> float:
    """Take the best of descents from the truth, from random starts, and from two evolved populations."""
    rng, box = np.random.default_rng(seed), model.box
    ends = np.array([*box, model.truth])
    logged = box.lb > 0
    ends[:, logged] = np.log(ends[:, logged])
    low, width = ends[0], ends[1] - ends[0]
    unit = ProblemBox(*(ends[:4] - low) / width)

    def loss(U: Array) -> Array:
        X = low + width * U
        X[:, logged] = np.exp(X[:, logged])
        with np.errstate(all="ignore"):
            return np.nan_to_num(-model.log_density(X), nan=1e12, posinf=1e12)

    plausible = rng.uniform(unit.plb, unit.pub, (_POPULATION, len(low)))
    anywhere = rng.random(plausible.shape)
    starts = [(ends[4] - low) / width, *plausible[:_N_DESCENTS], *anywhere[:_N_DESCENTS]]
    starts += [_evolve(loss, population, rng) for population in (plausible, anywhere)]
    return min(_descend(loss, start) for start in starts)


def _evolve(loss: Function, U: Array, rng: np.random.Generator) -> Array:
    """Run differential evolution in the unit cube, a generation to a call."""
    values = loss(U)
    for _ in range(_N_GENERATIONS):
        leaders = U[rng.choice(np.argsort(values)[: len(U) // 5], len(U))]
        steps = leaders - U + rng.permutation(U) - rng.permutation(U)
        trials = np.clip(U + rng.uniform(0.4, 0.9, (len(U), 1)) * steps, U / 2, (U + 1) / 2)
        trial_values = loss(trials)
        U = np.where((trial_values < values)[:, None], trials, U)
        values = np.minimum(values, trial_values)
    return U[values.argmin()]


def _descend(loss: Function, start: Array) -> float:
    """Return the value at the end of a quasi-Newton descent in the unit cube."""
    D = len(start)
    offsets = 1e-7 * np.vstack([np.zeros(D), np.eye(D), -np.eye(D)])

    def value_and_gradient(u: Array) -> tuple[float, Array]:
        probes = np.clip(u + offsets, 0, 1)
        values = loss(probes)
        spans = np.diag(probes[1 : D + 1] - probes[D + 1 :])
        return values[0], (values[1 : D + 1] - values[D + 1 :]) / spans

    limits = {"ftol": 1e-11, "maxfun": 300, "maxcor": 20}
    end = optimize.minimize(value_and_gradient, start, jac=True, bounds=[(0, 1)] * D, options=limits)
    return float(loss(np.array([start, end.x])).min())


def main(names: list[str]) -> None:
    minima = stored_minima()
    for family in families.TUNING + families.HELD_OUT:
        if names and family.__name__ not in names:
            continue
        numbers = list(range(N_STORED)) if family in families.TUNING else []
        for number in [*numbers, *range(FIRST_HELD_OUT, FIRST_HELD_OUT + N_STORED_HELD_OUT)]:
            found = [find_minimum(instance(family, number), seed) for seed in range(_N_SEARCHES)]
            minima[f"{family.__name__}_{number}"] = round(min(found), 5)
        _PATH.write_text(json.dumps(minima, indent=0) + "\n", encoding="utf-8")
        print(family.__name__, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
