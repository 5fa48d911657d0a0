"""The files in saved/ stand for users' files, and every later release must open them. Never remake them.

The studies are of a normal mean with unit variance, for the values 0, 1, 1, 2 of "a" and 2, 3, 3, 4 of "b".
The single posterior is of the likelihood exp(-x) under the prior Gamma(2), which gives Gamma(2, scale=1/2).
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import pybads
import pyvbmc

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(params=["load", "pickle"])
def read(request):
    def read(cls, name):
        path = SAVED / f"{name}-2.0.pkl"
        return cls.load(path) if request.param == "load" else pickle.loads(path.read_bytes())

    return read


def test_scores_and_comparisons(read):
    assert read(pybads.Comparison, "comparison").to_frame()["aic"].tolist() == pytest.approx(
        [8, 44], abs=0.01
    )
    held_out = read(pybads.CrossValidations, "cross-validation")["a"].log_likelihood
    assert held_out == pytest.approx(-(1.5**2) - 0.5**2, abs=0.02)
    assert read(pyvbmc.LeaveOneOuts, "loo")["b"].elpd == pytest.approx(-2 * np.log(4 / 3) - 4 / 3, abs=0.1)


def test_simulations(read):
    assert read(pybads.ModelRecovery, "model-recovery").confusion().to_numpy().tolist() == [[1, 0], [0, 1]]
    means = read(pybads.Prediction, "prediction").to_frame().groupby("who", observed=True)["y"].mean()
    assert means.to_dict() == pytest.approx({"a": 1, "b": 3}, abs=0.25)


def test_posteriors_in_the_coordinates_of_their_priors(read):
    vp, x = read(pyvbmc.VariationalPosterior, "warped-posterior"), [0.3, 1, 2]
    assert vp.log_pdf(x)[:, 0] == pytest.approx(stats.gamma.logpdf(x, 2, scale=0.5), abs=0.05)
    draws = read(pyvbmc.Posteriors, "warped-posteriors")["b"].sample(4000, seed=0)["mean"]
    assert (draws.mean(), draws.std()) == pytest.approx((3, 0.5), abs=0.05)


def test_results_that_a_program_pickled():
    kept = pickle.loads((SAVED / "pickled-2.0.pickle").read_bytes())
    assert (kept["vp"].moments().item(), kept["fits"]["b"].params["mean"]) == pytest.approx((1, 3), abs=0.02)
