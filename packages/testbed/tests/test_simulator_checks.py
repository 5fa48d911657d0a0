"""Cross-validation, comparison and predictions for a model that is given only as a simulator."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pybads
import pyibs
import pyvbmc
from pybads import Param

PARAMS = {"q": Param(0.05, 0.95)}
QUICK = {"n_starts": 1, "seed": 0}


def flip(p, rows, rng):
    return rng.random(len(rows)) < p["q"]


@pytest.fixture(scope="module")
def trials():
    """The blocks differ, so that held-out scores fall well below fitted ones."""
    heads = np.r_[np.arange(60) < 48, np.arange(60) < 24]
    return pd.DataFrame({"block": np.repeat([1, 2], 60), "heads": heads})


def test_each_block_is_scored_at_the_estimate_from_the_other(trials):
    likelihood = pyibs.Likelihood(flip, "heads", design=[])
    score = pybads.cross_validate(likelihood, PARAMS, trials, folds="block", **QUICK)
    estimates = [fit.params["q"] for fit in score.fits.values()]
    assert estimates == pytest.approx([0.4, 0.8], abs=0.05)
    exact = stats.bernoulli.logpmf(trials["heads"], np.repeat(estimates, 60)).sum()
    assert abs(score.log_likelihood - exact) < 3 * score.log_likelihood_sd < 1


def test_likelihoods_of_different_responses_are_not_compared():
    rt = np.random.default_rng(0).exponential(1, 30)
    trials, fixed = pd.DataFrame({"rt": rt, "slow": rt > 1}), {"mean": Param(fixed=1.0)}

    def draw(p, rows, rng):
        return rng.exponential(p["mean"], len(rows))

    likelihoods = {
        "binned": pyibs.Likelihood(lambda *args: draw(*args) > 1, "slow", design=["one"]),
        "narrow": pyibs.Likelihood(draw, "rt", tolerance=0.1, design=["one"]),
        "wide": pyibs.Likelihood(draw, "rt", tolerance=0.3, design=["one"]),
    }
    fits = {name: pybads.fit(one, fixed, trials.assign(one=1), seed=0) for name, one in likelihoods.items()}
    for other in ("binned", "wide"):
        with pytest.raises(ValueError, match="different responses, bins or tolerances"):
            pybads.compare({"narrow": fits["narrow"], other: fits[other]})


def test_a_simulator_predicts_alike_on_workers_and_has_no_loo(trials):
    posteriors = pyvbmc.infer(pyibs.Likelihood(flip, "heads", design=[]), PARAMS, trials, by="block", seed=0)
    prediction = posteriors.predict()
    assert prediction.summary(by="block")["predicted"].tolist() == pytest.approx([0.79, 0.4], abs=0.04)
    assert posteriors.predict(n_jobs=2).to_frame().equals(prediction.to_frame())
    with pytest.raises(ValueError, match="use pybads.cross_validate"):
        posteriors.loo()
