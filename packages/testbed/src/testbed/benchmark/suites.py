"""The named suites. To add one, add an entry to `SUITES`; a new sort of measurement needs a `Kind` too."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from testbed.benchmark import (
    experiments,
    model_checks,
    pooling,
    posteriors,
    response_times,
    studies,
    tuning,
    wide,
    width,
)
from testbed.benchmark.estimating import ESTIMATOR
from testbed.benchmark.inferring import POSTERIOR
from testbed.benchmark.minimizing import EXACT, NOISY, OPTIMIZERS
from testbed.benchmark.protocol import Attempt, Run, Suite, experiment
from testbed.problems import densities, models, shapes
from testbed.problems.observers import Observer, observer
from testbed.problems.types import Function, Noise

Problems = dict[str, Callable[[], Any]]


def _shapes(*sized: tuple[Function, int]) -> Problems:
    return {f"{shape.__name__}_{d}": partial(shapes.placed, shape, d) for shape, d in sized}


def _densities(*sized: tuple[Callable[[int], Any], int]) -> Problems:
    return {f"{density.__name__}_{d}": partial(density, d) for density, d in sized}


def _models(pose: Callable[[models.Builder], Any], builders: Iterable[models.Builder]) -> Problems:
    return {build.__name__: partial(pose, build) for build in builders}


def _noisy(problems: Problems, **noises: Noise) -> Problems:
    def build(name: str) -> Any:
        return replace(problems[name](), noise=noises[name])

    return {f"{name}_sd{noise.sd:g}": partial(build, name) for name, noise in noises.items()}


def _programs(**programs: Callable[[Attempt], Run]) -> Problems:
    return {name: partial(programs.__getitem__, name) for name in programs}


_SHAPES = _shapes(
    (shapes.mild, 3),
    (shapes.mild, 10),
    (shapes.mild, 20),
    (shapes.ellipsoid, 6),
    (shapes.rosenbrock, 2),
    (shapes.rosenbrock, 6),
    (shapes.kinked, 4),
    (shapes.rippled, 5),
    (shapes.stepped, 5),
    (shapes.ackley, 4),
)
_FITS = _models(models.minimization, models.FITTED) | _shapes((shapes.rough, 4))
_FITS_HELD_OUT = _models(models.minimization, models.FITTED_HELD_OUT) | _shapes((shapes.terraced, 6))
_DENSITIES = _densities(
    (densities.banana, 2),
    (densities.two_modes, 2),
    (densities.lumpy, 4),
    (densities.piled, 4),
    (densities.student, 4),
    (densities.banana, 4),
    (densities.cigar, 6),
    (densities.lumpy, 10),
)
_POSTERIORS = _models(models.inference, models.INFERRED) | _densities((densities.funnel, 4))
_POSTERIORS_HELD_OUT = _models(models.inference, models.INFERRED_HELD_OUT)

SUITES = {
    "bads_shapes": Suite("BADS: synthetic shapes", EXACT, _SHAPES, 10, OPTIMIZERS),
    "bads_models": Suite("BADS: models", EXACT, _FITS, 10, OPTIMIZERS),
    "bads_held_out": Suite("BADS: held-out models", EXACT, _FITS_HELD_OUT, 10, OPTIMIZERS),
    "bads_noisy_shapes": Suite(
        "Noisy BADS: synthetic shapes",
        NOISY,
        _noisy(
            _SHAPES | _shapes((shapes.mild, 6)),
            mild_3=Noise(1),
            mild_6=Noise(3, reported=True),
            rosenbrock_2=Noise(1),
            kinked_4=Noise(1),
        ),
        10,
    ),
    "bads_noisy_models": Suite(
        "Noisy BADS: models",
        NOISY,
        _noisy(
            _FITS,
            q_learning=Noise(1, reported=True),
            drift_diffusion=Noise(1.5, reported=True, growth=0.02),
            ringing=Noise(1),
            unmixing=Noise(1, tilt=5),
        ),
        10,
    ),
    "bads_noisy_held_out": Suite(
        "Noisy BADS: held-out models",
        NOISY,
        _noisy(
            _FITS_HELD_OUT,
            prospect=Noise(1, reported=True, growth=0.02),
            spectral_lines=Noise(2, tilt=3),
        ),
        10,
    ),
    "vbmc_shapes": Suite("VBMC: synthetic densities", POSTERIOR, _DENSITIES, 5),
    "vbmc_models": Suite("VBMC: models", POSTERIOR, _POSTERIORS, 5),
    "vbmc_held_out": Suite("VBMC: held-out models", POSTERIOR, _POSTERIORS_HELD_OUT, 5),
    "vbmc_noisy_models": Suite(
        "Noisy VBMC: models",
        POSTERIOR,
        _noisy(
            _POSTERIORS,
            drift_diffusion=Noise(2, reported=True),
            epidemic=Noise(1, reported=True, tilt=3),
        ),
        5,
    ),
    "vbmc_noisy_held_out": Suite(
        "Noisy VBMC: held-out models",
        POSTERIOR,
        _noisy(_POSTERIORS_HELD_OUT, prospect=Noise(1.5, reported=True)),
        5,
    ),
    "ibs": Suite(
        "IBS: a stimulus a trial",
        ESTIMATOR,
        {
            "binary": partial(observer, 2, 600, 10),
            "binary_100_reps": partial(observer, 2, 600, 100),
            "binary_by_index": partial(observer, 2, 3000, 10, by_index=True),
            "twenty_bins": partial(observer, 20, 600, 10),
            "binary_30_trials": partial(observer, 2, 30, 10),
        },
        3,
    ),
    "ibs_repeated": Suite(
        "IBS: repeated stimuli",
        ESTIMATOR,
        {
            "binary_11_levels": partial(observer, 2, 600, 10, levels=11),
            "binary_60_levels": partial(observer, 2, 600, 20, levels=60),
            "twenty_bins_11_levels": partial(observer, 20, 600, 10, levels=11),
        },
        3,
    ),
    "ibs_hard": Suite(
        "IBS: jumping parameters, or one condition",
        ESTIMATOR,
        {
            "binary_jumping": partial(observer, 2, 600, 10, jumps=0.15),
            "binary_11_levels_jumping": partial(observer, 2, 600, 10, levels=11, jumps=0.15),
            "twenty_bins_one_level": partial(observer, 20, 200, 3, levels=1),
            "binary_one_level": partial(Observer, np.zeros(1), np.full(40, -0.5), num_reps=2),
        },
        3,
    ),
    **wide.SUITES,
    **tuning.SUITES,
    **width.SUITES,
    **posteriors.SUITES,
    **response_times.SUITES,
    **{name: replace(suite, on_request=True) for name, suite in pooling.SUITES.items()},
    "pipeline": Suite(
        "IBS, BADS and VBMC together",
        experiment(
            *("simulated_trials", "evals", "fit_error", "lnz_error", "mmtv", "cpu"),
            succeeded=lambda run: run["fit_error"] < 1 and run["lnz_error"] < 1 and run["mmtv"] < 0.2,
        ),
        _programs(
            repeated_stimuli=partial(experiments.pipeline, 15),
            distinct_stimuli=partial(experiments.pipeline, 600),
        ),
        3,
    ),
    "checkpoints": Suite(
        "The time that a checkpoint adds to an evaluation",
        experiment(
            "evals", "ms_early", "ms_late", succeeded=lambda run: max(run["ms_early"], run["ms_late"]) < 2
        ),
        _programs(
            bads=partial(experiments.checkpoint_cost, partial(shapes.placed, shapes.canyon, 6), 2000),
            vbmc=partial(experiments.checkpoint_cost, _DENSITIES["banana_2"], 300),
        ),
        1,
        peers=(),
    ),
    "workers": Suite(
        f"{experiments.N_WORKERS} workers on a target that sleeps {experiments.SLEEP} s",
        experiment(
            *("speedup", "seconds_serial", "seconds_parallel", "error_serial", "error_parallel"),
            succeeded=lambda run: run["speedup"] >= 2.5 and run["error_parallel"] < 0.1,
        ),
        _programs(
            bads=partial(experiments.workers, _FITS["drift_diffusion"]),
            vbmc=partial(experiments.workers, _POSTERIORS["drift_diffusion"]),
        ),
        3,
        peers=(),
    ),
    "study_workers": Suite(
        f"A study of {studies.N_SUBJECTS_FOR_WORKERS} subjects on 1 and 2 workers",
        experiment(
            *("speedup", "seconds_1", "seconds_2", "identical"),
            succeeded=lambda run: run["speedup"] >= 1.8 and run["identical"],
        ),
        _programs(psychometric=studies.workers),
        3,
        peers=(),
    ),
    "study_subjects": Suite(
        f"A study of {studies.FEW_SUBJECTS} subjects, and of ten times as many",
        experiment(
            *("time_ratio", "work_ratio", "memory_ratio"),
            *("seconds_few", "seconds_many", "megabytes_few", "megabytes_many"),
            succeeded=lambda run: run["time_ratio"] <= 10 and run["memory_ratio"] <= 10,
        ),
        _programs(psychometric=studies.subjects),
        1,
        peers=(),
    ),
    "model_checks": Suite(
        "Scoring and simulating a fitted model, on a small and a large study",
        experiment(
            *(f"{call}_{cost}" for call in ("fit", *model_checks.CALLS) for cost in ("seconds", "evals")),
            succeeded=lambda run: run["predict_evals"] < 50,
        ),
        _programs(**{size: partial(model_checks.costs, size) for size in model_checks.SIZES}),
        1,
        peers=(),
    ),
    "bads_growth": Suite(
        "BADS: the time an evaluation in a long run",
        experiment(
            "evals",
            "ms_early",
            "ms_late",
            succeeded=lambda run: run["evals"] > 9000 and run["ms_late"] < 1.2 * run["ms_early"],
        ),
        _programs(canyon_20=experiments.bads_growth),
        1,
        peers=(),
    ),
    "vbmc_growth": Suite(
        "VBMC: time and memory in a long run",
        experiment(
            *("evals", "cpu", "megabytes", "lnz_error"),
            succeeded=lambda run: run["cpu"] < 30 and run["megabytes"] < 500 and run["lnz_error"] < 1,
        ),
        _programs(lumpy_10=experiments.vbmc_growth),
        1,
        peers=(),
    ),
    "ibs_memory": Suite(
        "IBS: memory as the repeats grow",
        experiment("megabytes", succeeded=lambda run: run["megabytes"] < 200),
        _programs(**{f"{n}_reps": partial(experiments.ibs_memory, n) for n in (10, 1000, 100_000)}),
        1,
        peers=(),
    ),
    "imports": Suite(
        "Import time beyond NumPy and SciPy",
        experiment("seconds", succeeded=lambda run: run["seconds"] < 0.1),
        _programs(**{name: partial(experiments.import_time, name) for name in ("pybads", "pyvbmc", "pyibs")}),
        5,
    ),
}
