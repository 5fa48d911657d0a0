"""``loo`` against ArviZ, on the terms that it exports."""

import arviz
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pyvbmc
from pyvbmc import Param


def test_arviz_gets_the_same_scores_from_the_exported_terms():
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(1, 2, 30)})
    params = {"mu": Param(-5, 5), "sigma": Param(0.2, 10, log=True)}
    posterior = pyvbmc.infer(
        lambda p, d: stats.norm.logpdf(d["y"], p["mu"], p["sigma"]), params, data, seed=0
    )
    ours = posterior.loo(10_000)
    theirs = arviz.loo(ours.to_arviz(), pointwise=True)
    their_terms = theirs.elpd_i if hasattr(theirs, "elpd_i") else theirs.loo_i
    assert ours.terms == pytest.approx(np.asarray(their_terms), abs=0.03)
    assert ours.se == pytest.approx(theirs.se, rel=0.03)
