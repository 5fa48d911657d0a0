"""A study gives the same answers from every kind of table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pybads
import pyvbmc
from pybads import Param

TRIALS = {"who": list("baba"), "y": [1.0, 0.0, 2.0, -1.0], "note": [None, "late", None, None]}
KINDS = [pl.DataFrame, pa.table, dict, lambda columns: pd.DataFrame(columns).to_records(index=False)]
MEAN = {"mean": Param(-5, 5)}


def log_likelihood(p, data):
    return -0.5 * (np.asarray(data["y"], float) - p["mean"]) ** 2


def fit(data, **how):
    return pybads.fit(log_likelihood, MEAN, data, by="who", n_starts=1, seed=0, **how)


@pytest.fixture(scope="module")
def reference():
    return fit(pd.DataFrame(TRIALS))


@pytest.mark.parametrize("make", KINDS)
def test_fits_are_those_of_pandas_and_compare_with_them(make, reference):
    fits = fit(make(TRIALS))
    assert [fits[who].params["mean"] for who in "ab"] == pytest.approx([-0.5, 1.5], abs=0.02)
    pd.testing.assert_frame_equal(fits.to_frame(), reference.to_frame())
    pybads.compare({"this": fits, "that": reference})
    with pytest.raises(ValueError, match="column 'y'.*groups 'a'"):
        fit(make(TRIALS | {"y": [1.0, None, 2.0, -1.0]}))


def test_a_checkpoint_follows_the_data_into_another_kind_of_table(tmp_path):
    first = fit(pl.DataFrame(TRIALS), checkpoint=tmp_path)
    assert fit(TRIALS, checkpoint=tmp_path)["a"].params == first["a"].params
    with pytest.raises(pybads.CheckpointError, match="data for 'b'"):
        fit(TRIALS | {"y": [2.0, 0.0, 1.0, -1.0]}, checkpoint=tmp_path)


def test_posteriors_by_group_from_polars():
    posteriors = pyvbmc.infer(log_likelihood, MEAN, pl.DataFrame(TRIALS), by="who", n_runs=1, seed=0)
    assert posteriors["b"].sample(4000, seed=0)["mean"].mean() == pytest.approx(1.5, abs=0.06)
