import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pyibs import IBSSamplingError, Likelihood

P = {"noise": 1.0}
X = np.resize([-1.0, -0.3, 0.4, 1.2], 60)
YES = X + np.random.default_rng(0).standard_normal(60) > 0
EXACT = stats.norm.logcdf(np.where(YES, X, -X)).sum()
CONTAINERS = {
    "frame": lambda columns: pd.DataFrame(columns, index=np.arange(60)[::-1] // 2),
    "dict": lambda columns: {name: list(column) for name, column in columns.items()},
    "structured": lambda columns: np.rec.fromarrays(list(columns.values()), names=list(columns)),
}


def decide(p, rows, rng):
    return rows["x"] + p["noise"] * rng.standard_normal(len(rows["x"])) > 0


def assert_right(likelihood, data, exact=EXACT, p=P):
    value, sd = likelihood.spawn(0)(p, data)
    assert abs(value - exact) < 4 * sd < 6 * likelihood.sd


@pytest.mark.parametrize("levels", [0, 1, 9])
@pytest.mark.parametrize("theta", [(1.0, 0.2), (1.0, -0.8)])
def test_the_sd_is_held_and_calibrated(observer, assert_calibrated, levels, theta):
    model = observer(80, levels)
    likelihood = Likelihood(
        lambda p, rows, rng: model.simulate(p, rows["x"], rng), "r", sd=0.7, random_seed=0
    )
    pairs = [likelihood(theta, {"x": model.stimuli, "r": model.responses}) for _ in range(250)]
    assert_calibrated(pairs, -model.neg_logl(theta))
    assert 0.3 < np.median(pairs, axis=0)[1] < 0.74


def test_a_search_copy_is_precise_only_near_its_best_value(observer, assert_calibrated):
    model, far = observer(300, 9), (0.5, -2.0)
    data = {"x": model.stimuli, "r": model.responses}
    search = Likelihood(lambda p, rows, rng: model.simulate(p, rows["x"], rng), "r").for_search(0)
    assert search(model.truth, data)[1] > 1.5 > search(model.truth, data)[1]
    pairs = [search(far, data) for _ in range(250)]
    assert_calibrated(pairs, -model.neg_logl(far))
    assert 3 < np.median(pairs, axis=0)[1] < (model.neg_logl(far) - model.neg_logl()) / 18
    assert search.spawn(1)(far, data)[1] < 1.2


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize(("design", "given"), [(None, ["x", "trial"]), ("x", ["x"])])
def test_the_simulator_gets_its_columns_in_the_data_s_container(kind, design, given):
    data = CONTAINERS[kind]({"x": X, "yes": YES, "trial": np.arange(60)})

    def simulate(p, rows, rng):
        assert type(rows) is type(data)
        assert list(rows.dtype.names if kind == "structured" else rows) == given
        assert kind != "frame" or rows.index.equals(pd.RangeIndex(len(rows)))
        rows["x"] *= 2
        p["noise"] *= 2
        return decide(p, rows, rng)

    assert_right(Likelihood(simulate, "yes", design=design), data)
    assert (list(data["x"]), P) == (list(X), {"noise": 1.0})


def test_naming_the_design_saves_draws(observer):
    model, draws = observer(600, levels=5), []
    data = {"x": model.stimuli, "r": model.responses, "trial": np.arange(600)}

    def simulate(p, rows, rng):
        draws[-1] += len(rows["x"])
        return model.simulate(p, rows["x"], rng)

    for design in (None, "x"):
        draws.append(0)
        assert_right(Likelihood(simulate, "r", sd=0.3, design=design), data, -model.neg_logl(), model.truth)
    assert draws[0] > 8 * draws[1]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_data_edited_between_calls_are_noticed(kind):
    data, likelihood = CONTAINERS[kind]({"x": X, "yes": YES}), Likelihood(decide, "yes", random_seed=0)
    likelihood(P, data)
    data["yes"] = ~YES
    value, sd = likelihood(P, data)
    assert abs(value - stats.norm.logcdf(np.where(YES, -X, X)).sum()) < 4 * sd


@pytest.mark.parametrize(
    "pack",
    [
        lambda a, b: (a, b),
        lambda a, b: {"side": b, "yes": a},
        lambda a, b: pd.DataFrame({"side": b, "yes": a}),
    ],
)
def test_several_responses(pack):
    def simulate(p, rows, generator):
        return pack(decide(p, rows, generator), generator.choice(["left", "right"], len(rows)))

    data = pd.DataFrame({"x": X, "yes": YES, "side": np.resize(["left", "right", "right"], 60)})
    assert_right(Likelihood(simulate, ["yes", "side"]), data, EXACT + 60 * np.log(0.5))


@pytest.mark.parametrize("container", [list, tuple])
def test_rows_of_responses_are_not_taken_for_columns(container):
    likelihood = Likelihood(lambda p, rows, rng: container((x, -x) for x in rows["x"]), ["a", "b"])
    assert likelihood.simulate_data({}, {"x": [1, 2]}, 0)["a"].tolist() == [1, 2]


@pytest.mark.parametrize("x", [np.zeros(5), np.arange(5)])
def test_a_few_likely_responses_do_not_pass_for_exact(assert_calibrated, x):
    likelihood = Likelihood(lambda p, rows, rng: rng.random(len(rows["x"])) < 0.95, "y", random_seed=0)
    assert_calibrated([likelihood({}, {"x": x, "y": np.ones(5)}) for _ in range(300)], 5 * np.log(0.95))


def test_an_sd_out_of_reach_is_refused_at_once():
    likelihood = Likelihood(lambda p, rows, rng: rng.random(len(rows["x"])) < 0.5, "y", sd=1e-9)
    with pytest.raises(ValueError, match="Raise sd"):
        likelihood({}, {"x": [1, 2], "y": [True, False]})


def test_a_tolerance_gives_the_smoothed_density():
    def simulate(p, rows, rng):
        return decide(p, rows, rng), rows["x"] + rng.standard_normal(len(rows["x"]))

    y = X + np.random.default_rng(1).standard_normal(60)
    density = np.log((stats.norm.cdf(y + 0.2 - X) - stats.norm.cdf(y - 0.2 - X)) / 0.4).sum()
    assert_right(Likelihood(lambda *a: simulate(*a)[1], "y", tolerance=0.2), {"x": X, "y": y}, density)
    both = Likelihood(simulate, ["yes", "y"], tolerance={"y": 0.2})
    assert_right(both, pd.DataFrame({"x": X, "y": y, "yes": YES}), density + EXACT)


def test_a_model_without_inputs():
    likelihood = Likelihood(lambda p, rows, rng: rng.random(len(rows)) < 0.5, "yes")
    assert_right(likelihood, pd.DataFrame({"yes": YES}), 60 * np.log(0.5))
    with pytest.raises(ValueError, match="would get no column"):
        likelihood(P, {"yes": YES})


@pytest.mark.parametrize(
    "evidence",
    [
        lambda x, rng: x + 0.5 * x.shift(fill_value=0),
        lambda x, rng: x - 0.5 * x.shift(-3, fill_value=0),
        lambda x, rng: x - x.mean(),
        lambda x, rng: x.ewm(alpha=0.3).mean(),
        lambda x, rng: x + 2 * np.arange(len(x)) / len(x),
        lambda x, rng: x + 3 * rng.standard_normal(),
    ],
)
def test_a_simulator_that_looks_at_other_rows_is_refused(evidence):
    likelihood = Likelihood(
        lambda p, rows, rng: decide(p, {"x": evidence(rows["x"], rng)}, rng), "yes", random_seed=0
    )
    with pytest.raises(ValueError, match="depends on the order"):
        likelihood(P, pd.DataFrame({"x": X, "yes": YES}))


def test_a_dependence_that_the_first_parameters_hide_is_still_caught():
    def simulate(p, rows, rng):
        return decide(P, {"x": rows["x"] + p["pull"] * np.roll(rows["x"], 1)}, rng)

    likelihood, data = Likelihood(simulate, "yes", random_seed=0), {"x": X, "yes": YES}
    likelihood({"pull": 0}, data)
    with pytest.raises(ValueError, match="depends on the order"):
        likelihood({"pull": 1}, data)


def test_valid_simulators_pass_however_they_use_the_generator():
    def by_rejection(p, rows, rng):
        value, pending = np.zeros(len(rows["x"])), np.arange(len(rows["x"]))
        while len(pending):
            value[pending] = rows["x"][pending] + rng.standard_normal(len(pending))
            pending = pending[np.abs(value[pending]) < 0.5]
        return value > 0

    likelihood = Likelihood(by_rejection, "yes", sd=5)
    values = [likelihood.spawn(seed)(P, {"x": X, "yes": YES})[0] for seed in range(100)]
    up, down = stats.norm.cdf(X - 0.5), stats.norm.cdf(-X - 0.5)
    assert np.mean(values) == pytest.approx(np.log(np.where(YES, up, down) / (up + down)).sum(), abs=2)


def test_seeds_and_copies():
    likelihood, data = Likelihood(decide, "yes", random_seed=0), {"x": X, "yes": YES}
    before, stored = likelihood.spawn(np.random.SeedSequence(3))(P, data), pickle.dumps(likelihood)
    own = likelihood(P, data)
    assert likelihood.spawn(3)(P, data) == pickle.loads(stored).spawn(3)(P, data) == before
    assert pickle.dumps(likelihood) == stored
    assert len({own, before, pickle.loads(stored)(P, data), pickle.loads(stored)(P, data)}) == 4


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("responses", [{}, {"yes": YES}])
def test_simulated_data_are_a_copy_with_new_responses(kind, responses):
    data = CONTAINERS[kind]({"x": X, "trial": np.arange(60), **responses})
    likelihood = Likelihood(lambda *a: pd.Series(decide(*a)), "yes", design="x")
    simulated = likelihood.simulate_data({"noise": 0}, data, np.random.default_rng(0))
    assert type(simulated) is type(data)
    assert (list(simulated["yes"]), list(simulated["trial"])) == (list(X > 0), list(range(60)))
    assert not responses or list(data["yes"]) == list(YES)


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, pd.DataFrame({"x": [0, 1], "yes": [1, None]}, index=["a", "b"]), "missing in rows 'b'"),
        ({}, {"x": [0, 1], "yes": ["y", np.nan]}, "missing in rows 1"),
        ({}, {"x": X, "Yes": YES}, "no column 'yes'; it has 'x', 'Yes'"),
        ({}, {"x": X[1:], "yes": YES}, "one value a trial"),
        ({}, pd.DataFrame({"x": [], "yes": []}), "no rows"),
        ({}, pd.DataFrame([[0, 1, 1]], columns=["x", "yes", "yes"]), "several columns named 'yes'"),
        ({"design": "z"}, {"x": X, "z": X, "yes": YES}, "looked for 'x'"),
        ({"design": ["x", "yes"]}, None, "design names the response"),
        ({"response": ["yes", "y"], "tolerance": 1}, None, "does not say which"),
        ({"response": ["yes", "y"]}, {"x": X, "yes": YES, "y": X}, "was asked for"),
        ({"tolerance": {"x": 1}}, None, "tolerance names 'x'"),
        ({"tolerance": 1}, {"x": [0], "yes": ["a"]}, "needs finite numbers"),
        ({"sd": 0}, None, "sd must be"),
    ],
)
def test_bad_settings_and_data(settings, data, message):
    with pytest.raises(ValueError, match=message):
        Likelihood(decide, **{"response": "yes", **settings})(P, data)


def test_wrong_types():
    with pytest.raises(TypeError, match=r"must take \(p, rows, rng\)"):
        Likelihood(lambda p, rows: None, "yes")
    with pytest.raises(TypeError, match="data must be a DataFrame"):
        Likelihood(decide, "yes")(P, np.ones((3, 2)))


def test_an_impossible_response_names_the_parameters():
    with pytest.raises(IBSSamplingError, match=r"At \{'noise': 0\}"):
        Likelihood(decide, "yes", max_iter=100)({"noise": 0}, {"x": X, "yes": YES})


def test_weighing_estimates_by_their_sds_does_not_bias_their_mean(observer):
    model = observer(600, levels=15)
    likelihood = Likelihood(lambda p, rows, rng: model.simulate(p, rows["x"], rng), "r", random_seed=0)
    data = {"x": model.stimuli, "r": model.responses}
    values, sds = np.array([likelihood(model.truth, data) for _ in range(500)]).T
    assert abs(np.average(values, weights=sds**-2) - values.mean()) < 0.04
