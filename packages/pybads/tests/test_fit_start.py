"""``fit(start=...)``, on a narrow peak that no start finds by itself."""

import numpy as np
import pandas as pd
import pytest

import pybads
from pybads import Param

pytestmark = pytest.mark.filterwarnings("error::pybads.StudyWarning")
PEAKS = {"s1": 3.21, "s2": -4.32}
TRIALS = pd.DataFrame({"subject": ["s1", "s1", "s2", "s2"], "cue": ["a", "b"] * 2})
TRIALS["peak"] = TRIALS["subject"].map(PEAKS)
WIDE = Param(-5, 5, plausible=(-1, 1))


def needle(*offsets):
    """It is 50 where all offsets are 0, and next to nothing unless they all are within 0.01 of that."""
    return 50 * np.exp(-np.sum(np.square(offsets)) / 2e-5)


def simple(p, data):
    return needle(p["a"] - data["peak"].iloc[0]) - 0.1 * p["a"] ** 2


def with_gain(p, data):
    return needle(p["a"] - data["peak"].iloc[0], p["gain"] - 1, p["bias"]) - 0.1 * p["a"] ** 2


def split(p, data):
    return needle(*(p[name] - data["peak"].iloc[0] for name in ("win", "loss"))) - 0.1 * p["win"] ** 2


def by_cue(p, data):
    return needle(*(p["a"][data["cue"]] - data["peak"].to_numpy())) - 0.1 * p["a"]["a"] ** 2


def fit(model, params, start, **keywords):
    return pybads.fit(
        model, params, TRIALS, by="subject", start=start, **{"n_starts": 1, "seed": 0} | keywords
    )


@pytest.fixture(scope="module")
def simpler():
    return fit(simple, {"a": WIDE}, {subject: {"a": peak} for subject, peak in PEAKS.items()})


def test_values_for_each_group_are_where_it_starts(simpler):
    for subject, peak in PEAKS.items():
        assert simpler[subject].log_likelihood >= 50 - 0.1 * peak**2 - 1e-9
        assert len(simpler[subject].starts) == 1


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (with_gain, {"a": WIDE, "gain": Param(0.1, 3), "bias": Param(-1, 2)}),
        (split, {"win": WIDE, "loss": WIDE}),
        (by_cue, {"a": Param(-5, 5, plausible=(-1, 1), by="cue")}),
    ],
)
def test_a_larger_model_never_scores_below_the_nested_one(simpler, model, params):
    larger = fit(model, params, simpler)
    assert all(larger[s].log_likelihood >= simpler[s].log_likelihood - 1e-9 for s in PEAKS)


def test_a_table_or_a_list_gives_starts_too(simpler):
    for start in (simpler.to_frame(), simpler.to_frame().set_index("subject"), [{"a": 3.21}, {"a": -4.32}]):
        assert all(one.log_likelihood > 45 for one in fit(simple, {"a": WIDE}, start).values())


def test_a_model_that_is_not_nested_gets_a_warning(simpler):
    with pytest.warns(pybads.StudyWarning, match="below that of the fit given as start"):
        fit(lambda p, _: -(p["a"] ** 2) - p["b"] ** 2, {"a": WIDE, "b": WIDE}, simpler)


@pytest.mark.parametrize(
    ("start", "error", "words"),
    [
        ({"A": 1}, ValueError, "names 'A', but the parameters are 'a'"),
        ({"a": 6}, ValueError, "outside its bounds"),
        ({"a": np.nan}, ValueError, "finite number"),
        ({"s1": {"a": 1}}, ValueError, "no values for 's2'"),
        (pd.DataFrame({"subject": ["s1", "s2"], "b": 1}), ValueError, "No column"),
        (np.ones(1), TypeError, "dict of values by name"),
    ],
)
def test_bad_starts_are_named(start, error, words):
    with pytest.raises(error, match=words):
        fit(simple, {"a": WIDE}, start)
