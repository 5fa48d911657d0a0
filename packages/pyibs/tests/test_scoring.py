"""What studies ask of a `Likelihood`: weights, a description, simulated responses, and any kind of frame."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pyibs import IBSSamplingError, Likelihood

P = {"noise": 1.0}
X = np.resize([-1.0, -0.3, 0.4, 1.2], 60)
YES = X + np.random.default_rng(0).standard_normal(60) > 0
TERMS = stats.norm.logcdf(np.where(YES, X, -X))
DATA = {"x": X, "yes": YES}


def decide(p, rows, rng):
    x = np.asarray(rows["x"])
    return x + p["noise"] * rng.standard_normal(len(x)) > 0


def test_weights_scale_each_row_s_term(assert_calibrated):
    weights = np.resize([0, 0.5, 3], 60)
    likelihood = Likelihood(decide, "yes", random_seed=0).weighted(weights)
    assert_calibrated([likelihood(P, DATA) for _ in range(200)], weights @ TERMS)
    assert likelihood.n_scored(DATA) == 40


def test_weights_multiply_and_survive_copies():
    first, second = np.arange(60) < 40, np.arange(60) >= 20
    whole = Likelihood(decide, "yes", sd=0.1, random_seed=0)
    whole(P, DATA)
    middle = whole.weighted(first).weighted(second)
    for copy in (middle.spawn(0), middle.for_search(0), pickle.loads(pickle.dumps(middle)).spawn(1)):
        value, sd = copy(P, DATA)
        assert abs(value - TERMS[20:40].sum()) < 4 * sd
    assert whole.n_scored(DATA) == 60
    assert middle.weighted(~second)(P, DATA) == (0, 0)


def test_a_row_of_weight_zero_is_not_simulated_and_may_lack_its_response():
    def simulate(p, rows, rng):
        assert 0 not in rows["x"]
        return rows["x"]

    likelihood = Likelihood(simulate, "y", max_iter=10).weighted([0, 1, 1])
    assert likelihood({}, {"x": [0, 1, 2], "y": [np.nan, 1, 2]})[0] == 0
    with pytest.raises(IBSSamplingError, match="trial 2 drew"):
        likelihood({}, {"x": [0, 1, 2], "y": [0, 1, 5]})


@pytest.mark.parametrize("weights", [np.ones(59), -np.ones(60), np.full(60, np.nan), 1.0, ["a"] * 60])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="weights"):
        Likelihood(decide, "yes").weighted(weights)(P, DATA)


def test_the_description_tells_what_is_scored_and_nothing_else():
    data = DATA | {"rt": np.linspace(0.2, 2, 60)}
    timed = Likelihood(decide, ["yes", "rt"], tolerance={"rt": 0.05})
    other = Likelihood(decide, ["rt", "yes"], 3, design="x", tolerance={"rt": 0.05}).weighted(X > 0)
    assert timed.scored(data) == other.scored(data) == {"rt": "within 0.05", "yes": "exact"}


def test_simulated_responses_come_by_name():
    likelihood = Likelihood(lambda p, rows, rng: (decide(p, rows, rng), 2 * rows["x"]), ["yes", "y"])
    simulated = likelihood.simulate_responses({"noise": 0}, {"x": X}, 0)
    assert tuple(simulated) == likelihood.response == ("yes", "y")
    assert (list(simulated["yes"]), list(simulated["y"])) == (list(X > 0), list(2 * X))


@pytest.fixture(params=["polars.DataFrame", "pyarrow.table"])
def frame(request):
    library, constructor = request.param.split(".")
    return getattr(pytest.importorskip(library), constructor)


def test_polars_and_arrow_frames_give_what_a_dictionary_gives(frame):
    columns = DATA | {"word": ["a", "b"] * 30, "unread": np.full(60, np.nan)}
    data = frame(columns)

    def simulate(p, rows, rng):
        assert type(rows) is type(data)
        return frame({"yes": decide(p, rows, rng)})

    ours, plain = (Likelihood(f, "yes").for_search(0) for f in (simulate, decide))
    assert [ours(P, data) for _ in range(3)] == [plain(P, columns) for _ in range(3)]
    simulated = ours.simulate_data({"noise": 0}, data, 0)
    assert type(simulated) is type(data)
    assert np.array_equal(simulated["yes"], X > 0)
    assert np.array_equal(data["yes"], YES)


@pytest.mark.parametrize("values", [[True, None], ["a", None], [1, None]])
def test_a_null_response_is_refused(frame, values):
    with pytest.raises(ValueError, match="missing in rows 1"):
        Likelihood(decide, "yes")(P, frame({"x": [0, 1], "yes": values}))


@pytest.mark.parametrize("seconds", [0, np.inf])
def test_the_cost_is_forecast_by_measuring_or_extrapolating(monkeypatch, seconds):
    monkeypatch.setattr("pyibs._cost._SECONDS", seconds)
    draws = []

    def simulate(p, rows, rng):
        draws.append(len(rows["x"]))
        return decide(p, rows, rng)

    data = {"x": X + np.arange(60) / 1e3, "yes": YES}
    likelihood = Likelihood(simulate, "yes", sd=0.1, random_seed=0)
    cost = likelihood.cost(P, data)
    assert likelihood(P, data) == Likelihood(decide, "yes", sd=0.1, random_seed=0)(P, data)
    least = (np.sqrt(np.exp(-TERMS) - 1).sum() / 0.1) ** 2
    assert least / 2 < cost.draws < 2.5 * least
    assert cost.fit_seconds == tuple(n * cost.seconds for n in cost.fit_evaluations)
    assert f"{cost.draws:,} simulated trials" in str(cost)


def test_a_polars_column_that_nothing_reads_can_hold_anything():
    pl = pytest.importorskip("polars")
    data = pl.DataFrame(DATA).with_columns(pl.Series("notes", [object() for _ in X], dtype=pl.Object))
    likelihood = Likelihood(decide, "yes", design="x")
    assert likelihood.spawn(0)(P, data) == likelihood.spawn(0)(P, DATA)


def test_a_forecast_counts_each_level_of_a_parameter():
    likelihood = Likelihood(lambda p, rows, rng: rng.random(len(rows)) < p["q"][rows["level"]], "yes")
    data = pd.DataFrame({"level": ["easy", "hard"] * 30, "yes": YES})
    two, three = (
        likelihood.cost({"q": pd.Series(0.5, ["easy", "hard", *more])}, data) for more in ([], ["x"])
    )
    assert 3 * two.fit_evaluations[0] == 2 * three.fit_evaluations[0]
