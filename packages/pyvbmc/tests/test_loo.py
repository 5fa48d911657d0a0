"""``loo`` and ``predict`` on a Gaussian mean, whose refits and predictions have closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pyvbmc
from pyvbmc import Param

PARAMS = {"mu": Param(prior=stats.norm(0, 1))}
QUICK = {"n_runs": 1, "seed": 0}


def terms(p, data):
    return -0.5 * (np.asarray(data["y"]) - p["mu"]) ** 2 - 0.5 * np.log(2 * np.pi)


def exact_refits(y):
    """Without one of n rows, the mean's posterior is N(sum of the others / n, 1 / n)."""
    return stats.norm.logpdf(y, (y.sum() - y) / len(y), np.sqrt(1 + 1 / len(y)))


@pytest.fixture(scope="module")
def trials():
    return pd.DataFrame(
        {"subject": np.repeat(["a", "b"], 15), "y": np.random.default_rng(0).normal(1, 1, 30)}
    )


@pytest.fixture(scope="module")
def posteriors(trials):
    return pyvbmc.infer(terms, PARAMS, trials, by="subject", **QUICK)


@pytest.fixture(scope="module")
def scores(posteriors):
    return posteriors.loo()


def test_scores_match_exact_refits(trials, scores):
    for label, rows in trials.groupby("subject"):
        y, score = rows["y"].to_numpy(), scores[label]
        assert score.terms == pytest.approx(exact_refits(y), abs=0.04)
        assert abs(score.elpd - exact_refits(y).sum()) < 3 * score.elpd_sd < 0.3
        in_sample = stats.norm.logpdf(y, y.sum() / 16, np.sqrt(1 + 1 / 16))
        assert score.p_loo == pytest.approx(np.sum(in_sample - exact_refits(y)), abs=0.1)
        assert not score.warnings


@pytest.mark.filterwarnings("ignore:.*Pareto k")  # So few draws leave k itself noisy.
def test_the_monte_carlo_error_is_the_scatter_over_seeds(posteriors):
    runs = [posteriors["a"].loo(100, seed=seed) for seed in range(30)]
    assert np.std([run.elpd for run in runs]) == pytest.approx(
        np.mean([run.elpd_sd for run in runs]), rel=0.35
    )


def test_a_row_that_sways_the_posterior_is_named():
    rows = pd.DataFrame({"y": [0.1, -0.2, 0.3, 15.0]})
    with pytest.warns(pyvbmc.StudyWarning, match="rows at positions .*3,"):
        score = pyvbmc.infer(terms, PARAMS, rows, **QUICK).loo()
    assert score.pareto_k.argmax() == 3


def test_compare_takes_the_larger_error_of_rows_and_groups(trials, scores, tmp_path):
    centred = pyvbmc.infer(terms, {"mu": Param(fixed=0)}, trials, by="subject").loo()
    scores.save(tmp_path / "scores.zip")
    table = pyvbmc.compare(
        {"centred": centred, "free": type(scores).load(tmp_path / "scores.zip")}
    ).to_frame()
    y = trials["y"].to_numpy().reshape(2, 15)
    differences = stats.norm.logpdf(y) - [exact_refits(own) for own in y]
    errors = [30 * stats.sem(differences.ravel()), 2 * stats.sem(differences.sum(axis=1))]
    assert table.loc["centred", "difference"] == pytest.approx(differences.sum(), abs=0.2)
    assert table.loc["centred", "difference_se"] == pytest.approx(max(errors), rel=0.03)


def test_a_sum_is_refused(trials):
    posterior = pyvbmc.infer(lambda p, data: terms(p, data).sum(), PARAMS, trials, **QUICK)
    with pytest.raises(TypeError, match="term for each row"):
        posterior.loo()


def test_predictions_carry_the_uncertainty_of_the_posterior(trials, posteriors):
    prediction = posteriors.predict(lambda p, data, rng: rng.normal(p["mu"], 1, len(data)), "y", n_draws=600)
    row = prediction.summary("y", by="subject").loc["Mean of y", "a"]
    expected = stats.norm(trials["y"][:15].sum() / 16, np.sqrt(1 / 16 + 1 / 15)).ppf([0.025, 0.5, 0.975])
    assert row[["lower", "predicted", "upper"]].tolist() == pytest.approx(expected, abs=0.1)
