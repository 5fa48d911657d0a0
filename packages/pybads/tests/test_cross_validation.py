"""``cross_validate`` against loops by hand, and ``compare`` on held-out scores and plain tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import pybads
from gpcore.study import Comparison
from pybads import Param

MEAN = {"mu": Param(-3, 3)}
QUICK = {"n_starts": 1, "seed": 0}


def terms(p, data):
    return -0.5 * (np.asarray(data["y"]) - p["mu"]) ** 2


def autoregressive(p, data):
    y = np.asarray(data["y"])
    return -0.5 * (y - p["mu"] * np.r_[0, y[:-1]]) ** 2


@pytest.fixture(scope="module")
def trials():
    y = np.random.default_rng(0).normal(0.8, 1, 48)
    return pd.DataFrame({"subject": np.repeat(["a", "b"], 24), "block": np.tile([3, 1, 2], 16), "y": y})


@pytest.fixture(scope="module")
def scores(trials):
    return pybads.cross_validate(terms, MEAN, trials, by="subject", folds="block", **QUICK)


def by_hand(rows, fold_of_row):
    y, fold_of_row = np.asarray(rows["y"]), np.asarray(fold_of_row)
    return np.array(
        [-0.5 * (y[i] - y[fold_of_row != fold].mean()) ** 2 for i, fold in enumerate(fold_of_row)]
    )


def test_each_row_is_scored_under_the_fit_without_its_block(trials, scores):
    expected = {label: by_hand(rows, rows["block"]) for label, rows in trials.groupby("subject")}
    for label, own in expected.items():
        assert scores[label].terms == pytest.approx(own, abs=0.02)
        assert scores[label].se == pytest.approx(np.sqrt(24 * own.var(ddof=1)), rel=0.01)
    assert scores.log_likelihood == pytest.approx(sum(own.sum() for own in expected.values()), abs=0.05)
    folds = scores["a"].by_fold()
    assert folds.loc[3, "held_out"] == pytest.approx(expected["a"][::3].sum(), abs=0.05)
    assert folds["n_rows"].to_dict() == {1: 8, 2: 8, 3: 8}


def test_equal_folds_are_the_same_for_every_seed_and_for_a_sum(trials):
    rows = pl.DataFrame({"y": trials["y"].to_numpy()[:23]})
    one = pybads.cross_validate(terms, MEAN, rows, folds=4, n_starts=1, seed=1)
    summed = pybads.cross_validate(lambda p, d: terms(p, d).sum(), MEAN, rows, folds=4, n_starts=1, seed=2)
    assert sorted(np.bincount(one.fold_of_row)) == [5, 6, 6, 6]
    expected = by_hand(rows, one.fold_of_row).sum()
    assert [one.log_likelihood, summed.log_likelihood] == pytest.approx([expected] * 2, abs=0.05)


def test_a_model_with_history_sees_every_trial(trials):
    y, expected = trials["y"].to_numpy(), 0.0
    previous = np.r_[0, y[:-1]]
    for held_out in (trials["block"].to_numpy() == block for block in (1, 2, 3)):
        slope = previous[~held_out] @ y[~held_out] / (previous[~held_out] @ previous[~held_out])
        expected -= 0.5 * np.sum((y - slope * previous)[held_out] ** 2)
    score = pybads.cross_validate(autoregressive, MEAN, trials, folds="block", **QUICK)
    assert score.log_likelihood == pytest.approx(expected, abs=0.05)
    with pytest.raises(ValueError, match="term for each row"):
        pybads.cross_validate(lambda p, d: autoregressive(p, d).sum(), MEAN, trials, folds="block", **QUICK)


@pytest.mark.parametrize(
    ("params", "folds", "message"),
    [
        ({"mu": Param(-3, 3, by="block")}, "block", "every row of the level"),
        (MEAN, "blok", "lacks 'blok'"),
        (MEAN, "subject", "only one value for 'a'"),
        (MEAN, 25, "only 24 rows"),
        (MEAN, 1, "at least 2"),
    ],
)
def test_folds_that_leave_nothing_to_fit_are_refused(trials, params, folds, message):
    with pytest.raises(ValueError, match=message):
        pybads.cross_validate(terms, params, trials, by="subject", folds=folds)


def test_a_checkpoint_spares_the_fits(trials, scores, tmp_path):
    calls = []

    def counted(p, data):
        calls.append(p)
        return terms(p, data)

    how = {"by": "subject", "folds": "block", "checkpoint": tmp_path, **QUICK}
    pybads.cross_validate(counted, MEAN, trials, **how)
    n_first = len(calls)
    again = pybads.cross_validate(counted, MEAN, trials, **how)
    n_fitting = sum(fit.func_count for score in again.values() for fit in score.fits.values())
    assert again.log_likelihood == scores.log_likelihood
    assert len(calls) - n_first < n_first - n_fitting / 2


def test_the_error_of_a_difference_comes_from_paired_rows(trials, scores, tmp_path):
    rows = trials[:24]
    centred = pybads.cross_validate(terms, {"mu": Param(fixed=0)}, rows, folds=3)
    free = pybads.cross_validate(terms, MEAN, rows, folds="block", **QUICK)
    differences = -0.5 * rows["y"].to_numpy() ** 2 - by_hand(rows, rows["block"])
    pybads.compare({"centred": centred, "free": free}).save(tmp_path / "comparison.zip")
    table = Comparison.load(tmp_path / "comparison.zip").to_frame()
    assert table.loc["centred", "difference"] == pytest.approx(differences.sum(), abs=0.05)
    assert table.loc["centred", "difference_se"] == pytest.approx(24 * stats.sem(differences), rel=0.01)
    with pytest.raises(ValueError, match="has only 'aic', 'bic'"):
        pybads.compare({"held out": free, "fitted": pybads.fit(terms, MEAN, rows, **QUICK)})


def test_scores_are_saved_and_drawn(scores, tmp_path):
    scores.save(tmp_path / "scores.zip")
    loaded = pybads.CrossValidations.load(tmp_path / "scores.zip")
    assert loaded.to_frame().equals(scores.to_frame())
    held_out = loaded["b"].plot().axes[0].lines[0].get_ydata()
    assert held_out == pytest.approx(scores["b"].by_fold()["held_out"].to_numpy() / 8)
    assert loaded.plot().axes[0].get_xlabel() == "Held-out log-likelihood per row"


BICS = {"subject": ["s1", "s2", "s3"], "a": [10.0, 20.0, 30.0], "b": [9.0, 17.0, 22.0]}


@pytest.mark.parametrize("table", [BICS, pl.DataFrame(BICS), pd.DataFrame(BICS).set_index("subject")])
def test_a_plain_table_of_scores(table):
    comparison = pybads.compare(table, "BIC")
    assert (comparison.best, comparison.labels) == ("b", BICS["subject"])
    row = comparison.summary().loc["a"]
    assert [row["difference"], row["difference_se"]] == pytest.approx([12, 3 * stats.sem([1, 3, 8])])
    assert "bic_sd" not in repr(comparison)
    assert pybads.compare(table, "log_evidence").best == "a"


@pytest.mark.parametrize(
    ("change", "criterion", "message"),
    [
        ({}, None, "higher is better"),
        ({"subject": [1, 2, 3]}, "bic", "'subject' may hold labels or scores"),
        ({"a": ["10,5", "20,5", "30,5"]}, "bic", "'a' may hold labels or scores"),
        ({"subject": ["s1", "s1", "s3"]}, "bic", "more than one row for 's1'"),
        ({"a": [1.0, np.nan, 2.0]}, "bic", "'a' has no finite score for 's2'"),
    ],
)
def test_an_ambiguous_table_is_refused(change, criterion, message):
    with pytest.raises(ValueError, match=message):
        pybads.compare(pd.DataFrame(BICS | change), criterion)


def test_numbered_subjects_are_named_with_by():
    assert pybads.compare(BICS | {"subject": [1, 2, 3]}, "aic", by="subject").models == ["b", "a"]


@pytest.mark.parametrize("total", [np.sum, np.asarray], ids=["sum", "terms"])
def test_bic_leaves_out_the_rows_that_the_model_skips(trials, total):
    """The first row lacks its lagged column, but is scored all the same."""
    rows = trials.assign(previous=trials["y"].shift(), y=trials["y"].mask(trials["block"] == 2))

    def log_likelihood(p, data):
        errors = data["y"] - p["mu"] - 0.1 * data["previous"].fillna(0)
        return total((-0.5 * errors**2).fillna(0))

    assert pybads.fit(log_likelihood, MEAN, rows, allow_missing=["y", "previous"], **QUICK).n_obs == 32
