"""Studies that the first release left unfinished go on. Its journals held sums with the log prior."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import pybads
import pyvbmc

PARAMS = {"a": pybads.Param(-5, 5, prior=stats.norm(0, 1)), "b": pybads.Param(-5, 5)}


@pytest.mark.parametrize("name", ["fit", "infer", "short"])
def test_a_study_of_the_first_release_goes_on_from_its_evaluations(tmp_path, name):
    shutil.unpack_archive(Path(__file__).parent / "saved" / "cut-studies-2.0.zip", tmp_path)
    finished, calls = json.loads((tmp_path / "points.json").read_text())[name], []

    def log_likelihood(p, data):
        calls.append([p["a"], p["b"]])
        return -((p["a"] - 2) ** 2) / 2 - (p["b"] - 1) ** 2 / 2

    how = {"seed": 0, "checkpoint": tmp_path / ("short" if name == "short" else "killed")}
    if name == "infer":
        posterior = pyvbmc.infer(log_likelihood, PARAMS, n_runs=1, **how)
        evidence = np.log(2 * np.pi / 10) + stats.norm.logpdf(2, 0, np.sqrt(2))
        assert posterior.log_evidence == pytest.approx(evidence, abs=0.05)
        known = posterior.runs[0].vp.evaluated
    else:
        fit = pybads.fit(log_likelihood, PARAMS, method="map", n_starts=1, **how)
        assert (*fit.x, fit.log_likelihood) == pytest.approx((1, 1, -0.5), abs=0.03)
        known = fit.starts[0].evaluations.X
    assert all(x in known.tolist() for x in finished)
    assert sum(x in finished for x in calls) <= 4  # The checks, of which one is at the centre.
