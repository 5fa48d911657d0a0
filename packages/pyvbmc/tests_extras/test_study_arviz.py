"""A study's names and labels reach ArviZ."""

import pandas as pd
import pytest

import pyvbmc
from pyvbmc import Param

pytest.importorskip("arviz")


def test_each_group_and_parameter_keeps_its_own_draws():
    def log_likelihood(p, data):
        centre = data["centre"].item()
        return -50 * ((p["up"] - centre) ** 2 + (p["down"] + centre) ** 2)

    params = {"up": Param(-5, 5), "held": Param(fixed=1), "down": Param(-5, 5)}
    data = pd.DataFrame({"subject": ["b", "a", "c"], "centre": [2, 1, 3]})
    posteriors = pyvbmc.infer(log_likelihood, params, data, by="subject", n_runs=1, seed=0)
    draws = posteriors.to_arviz(500, seed=0)["posterior"]
    assert draws["up"].mean(["chain", "draw"]).to_series().to_dict() == pytest.approx(
        {"a": 1, "b": 2, "c": 3}, abs=0.05
    )
    assert draws["down"].sel(subject="b").mean() == pytest.approx(-2, abs=0.05)
    assert set(posteriors["a"].to_arviz(10)["posterior"].data_vars) == {"up", "down"}
