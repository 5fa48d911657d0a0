"""Features of a study taken together: levels, failed groups, and tables with labels of their own."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import pybads
import pyvbmc
from gpcore.study.diagnostics import StudyWarning
from gpcore.study.problem import OutageError
from gpcore.study.report import number_text
from pybads import Param

QUICK = {"n_starts": 1, "seed": 0}
BY_LEVEL = {"mean": Param(-4, 4, by="level")}
COMMON = {"mean": Param(-4, 4)}


def by_level(p, data):
    return -0.5 * (np.asarray(data["y"]) - p["mean"][data["level"]]) ** 2


def common(p, data):
    return -0.5 * (np.asarray(data["y"]) - p["mean"]) ** 2


def fails_for_a(p, data):
    if "a" in set(data["subject"]):
        raise RuntimeError("No model.")
    return by_level(p, data)


def means(p, data, rng):
    return {"y": rng.normal(p["mean"][data["level"]], 1e-9)}


@pytest.fixture(scope="module")
def trials():
    """Subject b lacks the level "hard"."""
    level = ["easy", "hard"] * 6 + ["easy"] * 12
    y = np.random.default_rng(0).normal(np.where(np.array(level) == "easy", 1, -1))
    return pd.DataFrame({"subject": np.repeat(["a", "b"], 12), "level": level, "y": y})


@pytest.fixture(scope="module")
def fits(trials):
    return pybads.fit(by_level, BY_LEVEL, trials, by="subject", **QUICK)


@pytest.mark.parametrize(
    "wrap",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda columns: {"y": pd.Series(columns["y"])[::-1]},
        lambda columns: pd.DataFrame(columns).sample(frac=1, random_state=0),
    ],
)
def test_simulated_columns_join_their_own_rows(fits, wrap):
    prediction = fits["a"].predict(lambda *args: wrap(means(*args)), n_draws=2)
    predicted = prediction.summary("y", by="level").loc["Mean of y", "predicted"]
    assert predicted.to_dict() == pytest.approx(fits["a"].params["mean"])


def test_a_series_without_labels_of_its_own_goes_by_position(trials):
    shuffled = trials.sample(frac=1, random_state=0)
    fit = pybads.fit(by_level, BY_LEVEL, shuffled, **QUICK)
    prediction = fit.predict(lambda *args: pd.Series(means(*args)["y"]), "y", n_draws=2)
    predicted = prediction.summary("y", by="level").loc["Mean of y", "predicted"]
    assert predicted.to_dict() == pytest.approx(fit.params["mean"])


def test_truths_come_in_every_form_that_results_give(trials, fits):
    def recovered(truths):
        return pybads.recover(
            by_level, BY_LEVEL, trials, by="subject", simulate=means, truths=truths, **QUICK
        )

    own = fits.to_frame()[fits.names].to_numpy()
    assert recovered(fits["a"].params).estimates == pytest.approx(own[:1], abs=0.02)
    assert recovered({"mean": 1}).truths.tolist() == [[1, 1]]
    np.testing.assert_array_equal(recovered(fits.to_frame()[::-1]).truths, own[::-1])
    np.testing.assert_array_equal(recovered(fits.to_frame().set_index("subject")[::-1]).truths, own[::-1])
    with pytest.raises(ValueError, match=r"row 0 has none for 'mean\[hard\]'"):
        recovered(fits["b"])


def test_a_failed_group_is_named_and_stops_no_other(trials):
    with pytest.warns(StudyWarning, match="No model"):
        posteriors = pyvbmc.infer(fails_for_a, BY_LEVEL, trials, by="subject", seed=0)
    with pytest.warns(StudyWarning, match="'a' failed"):
        prediction = posteriors.predict(means, n_draws=5, data=trials)
    assert "'a' failed" in repr(pickle.loads(pickle.dumps(prediction)))
    assert prediction.summary("y")["data"].item() == pytest.approx(trials["y"][12:].mean())
    with pytest.warns(StudyWarning, match="'a': No result"):
        scores = pickle.loads(pickle.dumps(posteriors.loo(400)))
    assert np.isnan(scores.elpd)
    assert scores["b"].elpd == posteriors["b"].loo(400).elpd
    assert "No model" in repr(scores)
    scores.plot()
    recovery = pybads.recover(
        by_level, BY_LEVEL, trials, by="subject", simulate=means, truths=posteriors, **QUICK
    )
    assert recovery.truths == pytest.approx(np.array([[trials["y"][12:].mean()]]), abs=0.1)


def test_recovery_of_a_log_parameter_is_judged_on_its_log_scale():
    """The estimate of log(scale) is 1.9 errors too low: inside its interval, but not a symmetric one."""

    def log_likelihood(p, y):
        return -0.5 * (np.log(p["scale"]) - y) ** 2

    def simulate(p, _, rng):
        return rng.normal(np.log([p["scale"]]) - 1.9, 1e-9)

    params, truths = {"scale": Param(1e-6, 1e6, log=True)}, {"scale": [0.01, 1.0, 30.0]}
    recovery = pybads.recover(log_likelihood, params, simulate=simulate, truths=truths, **QUICK)
    assert recovery.summary()["coverage"].item() == 1
    assert recovery.summary(level=0.9)["coverage"].item() == 0
    assert recovery.plot().axes[0].get_xscale() == "log"


@pytest.mark.parametrize("kind", [pd.Series, dict])
def test_scores_are_matched_by_their_labels(kind):
    scores = {"m": kind({"x": 1.0, "y": 2.0, "z": 9.0}), "n": kind({"z": 9.5, "y": 2.5, "x": 1.5})}
    comparison = pybads.compare(scores, "aic")
    assert comparison.labels == ["x", "y", "z"]
    assert comparison.to_frame()["n_best"].tolist() == [3, 0]
    with pytest.raises(ValueError, match="has no finite score for '[wx]'"):
        pybads.compare(scores | {"n": kind({"z": 9.5, "y": 2.5, "w": 1.5})}, "aic")
    assert pybads.compare({"m": 12.0, "n": 10.0}, "aic").best == "n"


def test_unequal_folds_and_skipped_rows_are_named(trials):
    scores = {n: pybads.cross_validate(common, COMMON, trials, folds=n, **QUICK) for n in (2, 3)}
    assert "different folds" in repr(pybads.compare(scores))
    assert "different folds" not in repr(pybads.compare({"one": scores[2], "other": scores[2]}))
    assert scores[3].fits[0].n_obs == 16
    assert scores[3].fits[0].standard_errors["mean"] == pytest.approx(16**-0.5, rel=0.01)

    gappy = trials.assign(y=trials["y"].mask(trials.index < 3))
    models = {"skips": lambda p, d: np.nan_to_num(common(p, d)), "fills": lambda p, d: common(p, d.fillna(0))}
    fits = {name: pybads.fit(one, COMMON, gappy, allow_missing=True, **QUICK) for name, one in models.items()}
    assert "different numbers of rows" in repr(pybads.compare(fits))
    how = {"folds": 2, "allow_missing": True, **QUICK}
    scores = {name: pybads.cross_validate(one, COMMON, gappy, **how) for name, one in models.items()}
    assert "different numbers of rows" in repr(pybads.compare(scores))


@pytest.mark.filterwarnings("error")
def test_impossible_integers_end_an_interval_without_a_warning():
    def log_likelihood(p, counts):
        return stats.binom.logpmf(counts, p["n"], 0.5)

    params, counts = {"n": Param(1, 12, integer=True)}, np.array([6, 6, 2, 3, 3, 1])
    scores = np.array([log_likelihood({"n": n}, counts).sum() for n in range(1, 13)])
    inside = 1 + np.flatnonzero(scores > scores.max() - 1.92)
    assert pybads.fit(log_likelihood, params, counts, **QUICK).profile("n").interval == (6, inside[-1])
    assert np.isfinite(pybads.cross_validate(log_likelihood, params, counts, folds=6, **QUICK).log_likelihood)


def test_an_error_that_is_only_rounding_sets_no_digits():
    assert number_text(-0.61551953, 2.5e-17) == "-0.6155"


@pytest.mark.parametrize("stimuli", [np.tile([-2.0, -1, 1, 2], 25), np.linspace(-2, 2, 100)])
def test_a_column_made_from_the_real_response_is_no_condition(stimuli):
    def choose(p, rows, rng):
        return rng.normal(p["mean"] * np.asarray(rows["x"])) > 0

    def log_likelihood(p, rows):
        return stats.norm.logcdf(np.where(rows["right"], 1, -1) * p["mean"] * rows["x"])

    def with_correct(p, rows, rng):
        right = choose(p, rows, rng)
        return {"right": right, "correct": right == (rows["x"] > 0)}

    data = pd.DataFrame({"x": stimuli, "block": np.arange(100) // 50, "side": np.sign(stimuli)})
    data = data.assign(**with_correct({"mean": 0.5}, data, np.random.default_rng(0)))
    fit = pybads.fit(log_likelihood, COMMON, data, **QUICK)
    prediction = fit.predict(choose, "right", n_draws=3)
    assert list(prediction.to_frame()) == ["draw", "x", "block", "side", "right"]
    with pytest.raises(ValueError, match="'correct' follows from the responses"):
        prediction.plot("right", by="correct")
    table = fit.predict(with_correct, n_draws=3).summary("right", by=["side", "correct"])
    assert table["predicted"].tolist() == [1, 0, 0, 1]


def test_terms_with_a_fresh_index_go_by_position(trials):
    def renumbered(p, data):
        return -0.5 * (data.reset_index(drop=True)["y"] - p["mean"]) ** 2

    shuffled = trials.sample(frac=1, random_state=0)
    scores = pybads.cross_validate(renumbered, COMMON, shuffled, folds="subject", **QUICK)
    assert scores.fits["a"].params["mean"] == pytest.approx(trials["y"][12:].mean(), abs=0.01)


def test_pooled_subjects_have_no_evidence_to_compare(trials):
    population = pyvbmc.pool(pyvbmc.infer(common, COMMON, trials, by="subject", seed=0), seed=0)
    with pytest.raises(ValueError, match="compare whole populations"):
        pyvbmc.compare({"one": population.subjects, "other": population.subjects})


@pytest.mark.parametrize("n_calls", [3, 30])
def test_an_outage_never_narrows_an_interval(trials, tmp_path, n_calls):
    left = [np.inf]

    def log_likelihood(p, data):
        left[0] -= 1
        if left[0] < 0:
            raise OSError("The server is down.")
        return by_level(p, data)

    fit = pybads.fit(log_likelihood, BY_LEVEL, trials, **QUICK)
    left[0] = n_calls
    with pytest.raises(OutageError, match="The server is down"):
        fit.intervals(checkpoint=tmp_path)
    left[0] = np.inf
    lower, upper = fit.intervals(checkpoint=tmp_path)["mean[hard]"]
    assert upper - lower == pytest.approx(2 * 1.96 / np.sqrt(6), rel=0.01)
    assert fit.standard_errors["mean[hard]"] == pytest.approx(1 / np.sqrt(6), rel=0.01)


def test_a_simulator_that_seeds_itself_is_named(trials, fits):
    def frozen(p, data, rng):
        return {"y": np.random.default_rng(0).normal(p["mean"][data["level"]])}

    with pytest.warns(StudyWarning, match="same data set at every call"):
        assert "same data set" in repr(fits.predict(frozen, n_draws=2))
    with pytest.warns(StudyWarning, match="same data set at every call"):
        pybads.recover(by_level, BY_LEVEL, trials, simulate=frozen, n_datasets=1, **QUICK)


def test_attaching_goes_by_the_names_of_levels(trials):
    ordered = trials.assign(level=pd.Categorical(trials["level"], ["hard", "easy"]))
    fit = pickle.loads(pickle.dumps(pybads.fit(by_level, BY_LEVEL, ordered, **QUICK)))
    errors = fit.attach(by_level, BY_LEVEL, trials).standard_errors
    assert errors == pytest.approx({"mean[hard]": 6**-0.5, "mean[easy]": 18**-0.5}, rel=0.01)


def test_fits_of_separate_calls_keep_every_level(trials, fits):
    alone = pybads.fit(by_level, BY_LEVEL, trials[12:], by="subject", **QUICK)
    assert pybads.Fits({"b": alone["b"], "a": fits["a"]}).names == ["mean[easy]", "mean[hard]"]


def test_a_level_that_a_simulation_never_reaches_is_no_parameter(trials):
    def simulate(p, data, rng):
        level = data["level"].where(np.full(len(data), p["mean"]["hard"] > 0), "easy")
        return {"level": level, "y": rng.normal(p["mean"][level])}

    truths = [{"mean": -1}, {"mean": 1}]
    recovery = pybads.recover(by_level, BY_LEVEL, trials, simulate=simulate, truths=truths, **QUICK)
    assert [fit.n_params for fit in recovery.fits.values()] == [1, 2]
    assert recovery.summary()["n_intervals"].tolist() == [2, 1]
