"""False alarms, power and cost of the check that a noisy function still gives its stored values.

Run ``python -m testbed.benchmark.checking [N_TRIALS] [SEED]``.
"""

import sys
from collections.abc import Callable

import numpy as np

from gpcore.blackbox import Evaluations
from gpcore.blackbox.replicates import find_change
from gpcore.types import Array

Noise = Callable[[np.random.Generator, int], Array]

NOISES: dict[str, Noise] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.uniform(-1, 1, n) * np.sqrt(3),
    "Student's t, 3 df": lambda rng, n: rng.standard_t(3, n) / np.sqrt(3),
    "log-normal": lambda rng, n: rng.lognormal(size=n) / np.sqrt(np.exp(2) - np.exp(1)),
    "Poisson, mean 1": lambda rng, n: rng.poisson(1, n).astype(float),
    "5% outliers of 10 SDs": lambda rng, n: rng.normal(size=n) * (1 + 9 * (rng.random(n) < 0.05)) / 5.95**0.5,
}
"""Each has an SD of 1."""


def trial(
    noise: Noise, shift: float, rng: np.random.Generator, n_stored: int = 30, noisy: bool | None = True
) -> tuple[bool, int]:
    """Return whether a function shifted by so many noise SDs is refused, and the calls that this took.

    The function is a bowl, and the SD of its noise triples from the centre to the corners.
    """
    n_calls = 0

    def evaluate(X: Array, shift: float) -> Evaluations:
        heights = np.sum(X**2, axis=1)
        return Evaluations(X, heights + (1 + heights) * (shift + noise(rng, len(X))), np.full(len(X), np.nan))

    def draw(x: Array) -> Evaluations:
        nonlocal n_calls
        n_calls += 1
        return evaluate(x[None], shift)

    stored = evaluate(rng.uniform(-1, 1, (n_stored, 2)), 0.0)
    return find_change(draw, stored, noisy, atol=1e-9) is not None, n_calls


def main(n_trials: int = 10_000, seed: int = 0) -> None:
    """Print a table. The power is measured on a fifth as many trials."""
    rng = np.random.default_rng(seed)
    print("| Noise | False alarms | Caught at 3 SDs | Calls if unchanged |\n| --- | --- | --- | --- |")
    for name, noise in NOISES.items():
        alarms, calls = np.transpose([trial(noise, 0, rng) for _ in range(n_trials)])
        caught = np.mean([trial(noise, (-1) ** i * 3, rng)[0] for i in range(n_trials // 5)])
        print(f"| {name} | {alarms.sum()} of {n_trials} | {caught:.1%} | {calls.mean():.0f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
