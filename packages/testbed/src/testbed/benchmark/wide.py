"""The wide benchmark of BADS: generated families, with a fresh instance for each seed, and CUTEst."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from testbed.benchmark.minimizing import EXACT, NOISY, OPTIMIZERS, measure
from testbed.benchmark.protocol import RELEASE, Attempt, Run, Suite
from testbed.problems import cutest, families, generated
from testbed.problems.families import Family
from testbed.problems.types import Array, Minimization, Noise, ProblemBox

Draw = Callable[[int], Minimization]  # From a seed to an instance.
_CLIFF_HEIGHTS = (10.0, 30.0, 100.0, 1000.0)


def _measure_draw(draw: Draw, attempt: Attempt) -> Run:
    return measure(draw(attempt.seed), attempt)


def _exact(family: Family, first: int, seed: int) -> Minimization:
    return generated.minimization(family, first + seed)


def _noisy(family: Family, first: int, seed: int) -> Minimization:
    """Unit noise, whose SD the target reports for every other seed."""
    return replace(_exact(family, first, seed), noise=Noise(1, reported=seed % 2 == 0))


def _any_family(noise: Noise, first: int, seed: int) -> Minimization:
    number, index = divmod(seed, len(families.TUNING))
    return replace(_exact(families.TUNING[index], first, number), noise=noise)


def _cliff(first: int, seed: int) -> Minimization:
    """A quadratic that jumps up across a random plane, at or a little beyond its minimum."""
    rng = np.random.default_rng([first + seed, 5])
    D = int(rng.integers(2, 7))
    centre, normal = rng.uniform(-2, 2, D), rng.standard_normal(D)
    root = np.geomspace(1, 5, D)[:, None] * np.linalg.qr(rng.standard_normal((D, D)))[0]
    edge, height = rng.uniform(-2, 1), _CLIFF_HEIGHTS[seed % len(_CLIFF_HEIGHTS)]

    def fun(x: Array) -> float:
        z = root @ (x - centre)
        return float(z @ z + height * (z @ normal > edge * np.linalg.norm(normal)))

    # Where the cliff cuts the centre off, the minimum lies at its foot.
    return Minimization(fun, ProblemBox.cube(D, 10, 3), min(edge, 0) ** 2, Noise(1))


def _by_family(draw: Callable[..., Minimization], chosen: Iterable[Family], first: int) -> dict[str, Draw]:
    return {family.__name__: partial(draw, family, first) for family in chosen}


def _awkward_noise(first: int) -> dict[str, Draw]:
    return {
        "heavy_tails": partial(_any_family, Noise(1, degrees=2), first),
        "multiplicative": partial(_any_family, Noise(0.5, relative=0.2), first),
        "coupled_sds": partial(_any_family, Noise(1, reported=True, growth=0.02, sd_coupling=0.2), first),
        "cliffs": partial(_cliff, first),
    }


def _suite(title: str, draws: dict[str, Draw], seeds: int, noisy: bool = False) -> Suite:
    kind = replace(NOISY if noisy else EXACT, measure=_measure_draw)
    problems = {name: partial(draws.__getitem__, name) for name in draws}
    return Suite(title, kind, problems, seeds, (RELEASE,) if noisy else OPTIMIZERS)


def _cutest(title: str, names: list[str]) -> Suite:
    return Suite(
        title, EXACT, {name: partial(cutest.minimization, name) for name in names}, 2, on_request=True
    )


_ALL, _HELD_OUT = families.TUNING + families.HELD_OUT, generated.FIRST_HELD_OUT
SUITES = {
    "bads_generated": _suite(
        "BADS: generated models", _by_family(_exact, families.TUNING, 0), generated.N_STORED
    ),
    "bads_generated_held_out": _suite(
        "BADS: held-out generated models", _by_family(_exact, _ALL, _HELD_OUT), generated.N_STORED_HELD_OUT
    ),
    "bads_cutest": _cutest("BADS: CUTEst", cutest.TUNING),
    "bads_cutest_held_out": _cutest("BADS: held-out CUTEst", cutest.HELD_OUT),
    "bads_noisy_generated": _suite(
        "Noisy BADS: generated models", _by_family(_noisy, families.TUNING, 0), 8, noisy=True
    ),
    "bads_noisy_generated_held_out": _suite(
        "Noisy BADS: held-out generated models", _by_family(_noisy, _ALL, _HELD_OUT), 4, noisy=True
    ),
    "bads_awkward_noise": _suite("Noisy BADS: awkward noise", _awkward_noise(0), 24, noisy=True),
    "bads_awkward_noise_held_out": _suite(
        "Noisy BADS: held-out awkward noise", _awkward_noise(_HELD_OUT), 12, noisy=True
    ),
}
