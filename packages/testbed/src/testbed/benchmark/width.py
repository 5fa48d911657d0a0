"""The time of each finished feature of PyVBMC and PyIBS, on small and large inputs, by calls that 1.5 has."""

import copy
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from testbed.benchmark.protocol import Attempt, Run, Suite, experiment
from testbed.problems.observers import TRUTH, observer
from testbed.problems.types import Array

Action = Callable[[], Any]
Prepare = Callable[[int], Action]
"""Given a seed, sets up what is to be timed."""

MOST_TRIES, ENOUGH_SECONDS = 7, 0.5
WORDS = np.array(["left", "right"])


def _measure(prepare: Prepare, attempt: Attempt) -> Run:
    """Return the best of a few tries. Each is prepared afresh, so that no cached answer is timed."""
    tries: list[tuple[float, float]] = []
    while len(tries) < 2 or (len(tries) < MOST_TRIES and sum(cpu for cpu, _ in tries) < ENOUGH_SECONDS):
        action = prepare(attempt.seed)
        cpu, wall = time.process_time(), time.perf_counter()
        action()
        tries.append((time.process_time() - cpu, time.perf_counter() - wall))
    cpu_ms, wall_ms = 1000 * np.min(tries, axis=0)
    return {"cpu_ms": cpu_ms, "wall_ms": wall_ms}


def _log_joint(x: Array) -> float:
    return float(-0.5 * (x[0] ** 2 + 4 * (x[1] - x[0] / 2) ** 2 + x[2] ** 2 + (x[3] - x[2] ** 2 / 8) ** 2))


@cache
def _finished_run(seed: int) -> tuple[Any, Any]:
    """Return a run and its posterior, with two bounded variables of four, and 1.5's 50 components."""
    from pyvbmc import VBMC

    bound, options = np.array([8, 8, np.inf, np.inf]), {"display": "off", "min_final_components": 50}
    vbmc = VBMC(_log_joint, np.zeros(4), -bound, bound, np.full(4, -2), np.full(4, 2), options, seed=seed)
    return vbmc, vbmc.optimize()[0]


def _on_posterior(use: Callable[[Any], Any]) -> Prepare:
    return lambda seed: partial(use, copy.deepcopy(_finished_run(seed)[1]))


def _on_two_posteriors(use: Callable[[Any, Any], Any]) -> Prepare:
    return lambda seed: partial(use, *(copy.deepcopy(_finished_run(seed + i)[1]) for i in range(2)))


def _density(n_points: int, n_calls: int, seed: int) -> Action:
    vp, points = copy.deepcopy(_finished_run(seed)[1]), np.random.default_rng(seed).normal(size=(n_points, 4))
    return lambda: [vp.pdf(points) for _ in range(n_calls)]


def _plot(vp: Any) -> None:
    import matplotlib.pyplot as plt

    figure = vp.plot()
    figure.canvas.draw()
    plt.close(figure)


def _stack(*posteriors: Any) -> Any:
    from pyvbmc import SVBMC

    stack = SVBMC(list(posteriors), seed=0, show_tips=False)
    stack.optimize()
    return stack.sample(10_000)


def _save_and_load(saved: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        saved.save(Path(folder, "saved.pkl"))
        type(saved).load(Path(folder, "saved.pkl"))


def _estimates(
    seed: int,
    *,
    trials: int = 600,
    levels: int = 0,
    calls: int = 20,
    num_reps: int = 10,
    theta: Any = TRUTH,
    code: Callable[[Array], Any] = np.asarray,
    hold: Callable[[Array], Any] = np.asarray,
    **options: Any,
) -> Action:
    """Construct `IBS` and call it, on responses put through `code` and data put through `hold`."""
    from pyibs import IBS

    model = observer(2, trials, num_reps, levels)
    responses = hold(code(model.simulate(TRUTH, model.stimuli, np.random.default_rng([seed, 1]))))
    design = hold(model.stimuli)

    def simulate(theta: Array, rows: Array, rng: np.random.Generator) -> Any:
        stimuli = np.array([row["x"] for row in rows]) if isinstance(rows[0], dict) else rows.ravel()
        return code(model.simulate(theta, stimuli, rng))

    def estimate() -> None:
        ibs = IBS(simulate, responses, design, random_seed=seed, **{"vectorized": True, **options})
        for _ in range(calls):
            ibs(np.asarray(theta), num_reps, additional_output="std")

    return estimate


def _as_frame(column: Array) -> Any:
    import pandas as pd

    return pd.DataFrame({"column": column})


def _stimuli_as_dicts(column: Array) -> Any:
    return [{"x": x} for x in column] if column.dtype == float else column


def _suite(title: str, cases: dict[str, Prepare]) -> Suite:
    problems = {name: partial(partial, _measure, prepare) for name, prepare in cases.items()}
    return Suite(title, experiment("cpu_ms", "wall_ms", succeeded=lambda run: True), problems, 1)


_CHANCE = 600 * np.log(2)
SUITES = {
    "vbmc_width": _suite(
        "PyVBMC: using a finished run",
        {
            "sample_10_x_100": _on_posterior(lambda vp: [vp.sample(10) for _ in range(100)]),
            "sample_million": _on_posterior(lambda vp: vp.sample(10**6)),
            "pdf_1_x_100": partial(_density, 1, 100),
            "pdf_100000": partial(_density, 10**5, 1),
            "moments": _on_posterior(lambda vp: vp.moments(cov_flag=True)),
            "mode": _on_posterior(lambda vp: vp.mode()),
            "kl_div": _on_two_posteriors(lambda p, q: p.kl_div(q)),
            "mtv": _on_two_posteriors(lambda p, q: p.mtv(q)),
            "plot": _on_posterior(_plot),
            "stack_2_runs": _on_two_posteriors(_stack),
            "save_load_posterior": _on_posterior(_save_and_load),
            "save_load_run": lambda seed: partial(_save_and_load, _finished_run(seed)[0]),
        },
    ),
    "ibs_width": _suite(
        "PyIBS: constructing and calling it, the simulator's time included",
        {
            "one_call": partial(_estimates, calls=1),
            "text": partial(_estimates, code=WORDS.take),
            "text_11_levels": partial(_estimates, code=WORDS.take, levels=11),
            "data_frames": partial(_estimates, code=WORDS.take, hold=_as_frame),
            "dict_design": partial(_estimates, hold=_stimuli_as_dicts),
            "threshold_idle": partial(_estimates, neg_logl_threshold=_CHANCE),
            "threshold_acting": partial(_estimates, neg_logl_threshold=_CHANCE, theta=[-1, 4, 0.01]),
            "max_time": partial(_estimates, max_time=60),
            "not_vectorized": partial(_estimates, vectorized=False, calls=3),
            "one_repeat": partial(_estimates, vectorized=False, num_reps=1),
            "million_trials": partial(_estimates, trials=10**6, calls=1),
            "million_trials_11_levels": partial(_estimates, trials=10**6, levels=11, calls=1),
        },
    ),
}
