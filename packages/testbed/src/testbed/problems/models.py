"""Turn a model into a problem, with the answer that `testbed.problems.references` stored for it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from testbed.problems import behaviour, curves, dynamics, frozen, hierarchies
from testbed.problems.types import Inference, Minimization, ReferenceModel

ANSWERS = Path(__file__).with_name("answers")
Builder = Callable[[], ReferenceModel]

# The held-out models check that gains carry over. Never tune a solver on them.
FITTED: list[Builder] = [
    behaviour.q_learning,
    behaviour.drift_diffusion,
    frozen.frozen_timing,
    dynamics.neuron,
    curves.three_clusters,
    curves.decays,
    curves.ringing,
    curves.change_points,
    curves.unmixing,
]
FITTED_HELD_OUT: list[Builder] = [
    behaviour.prospect,
    frozen.frozen_race,
    dynamics.van_der_pol,
    curves.spectral_lines,
]
INFERRED: list[Builder] = [
    behaviour.q_learning,
    behaviour.drift_diffusion,
    dynamics.epidemic,
    curves.two_clusters,
    hierarchies.success_rates,
    hierarchies.site_counts,
]
INFERRED_HELD_OUT: list[Builder] = [behaviour.prospect, dynamics.drug, hierarchies.random_slopes]


def answer_path(build: Builder, question: str) -> Path:
    return ANSWERS / f"{build.__name__}.{question}.json"


def answer(build: Builder, question: str) -> dict[str, Any]:
    """Read the stored "minimum" or "posterior" of a model."""
    return json.loads(answer_path(build, question).read_text(encoding="utf-8"))


def minimization(build: Builder) -> Minimization:
    model = build()
    return Minimization(lambda x: -model.log_density(x), model.box, answer(build, "minimum")["value"])


def inference(build: Builder) -> Inference:
    model, stored = build(), answer(build, "posterior")
    mean, cov, quantiles = (np.array(stored[key]) for key in ("mean", "cov", "quantiles"))
    return Inference(model.log_density, model.box, stored["log_evidence"], mean, cov, quantiles)
