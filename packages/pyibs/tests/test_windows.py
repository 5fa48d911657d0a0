"""Continuous responses: shared draws, absent responses and windows chosen from the data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from pyibs import IBSSamplingError, Likelihood
from pyibs._block_and_tail import DrawPlan, Tally
from pyibs._simulator import DrawLimits, Sampler
from pyibs._windows import Windows, WindowStreams

P = {"scale": 0.15}
DEADLINE = 1.2


def timed(p, rows, rng):
    """A choice, and a gamma-distributed time that is longer for level 1."""
    level = np.asarray(rows["level"])
    return rng.random(len(level)) < 0.7, rng.gamma(3 + level, p["scale"])


def trials(n, simulate=timed):
    data = {"level": np.arange(n) % 2}
    data["choice"], data["rt"] = simulate(P, data, np.random.default_rng(0))
    return data


def exact_terms(p, data, half_width):
    time = stats.gamma(3 + data["level"], scale=p["scale"])
    mass = time.cdf(data["rt"] + half_width) - time.cdf(data["rt"] - half_width)
    return np.log(np.where(data["choice"] == 1, 0.7, 0.3) * mass / (2 * half_width))


def counting(simulate):
    """Return the simulator, and a list that receives the levels of each request."""
    requests = []

    def counted(p, rows, rng):
        requests.append(np.asarray(rows["level"]))
        return simulate(p, rows, rng)

    return counted, requests


@settings(derandomize=True, deadline=None, max_examples=40)
@given(seed=st.integers(0, 10**6), n_continuous=st.integers(1, 2), max_mem=st.sampled_from([7, 10**4]))
def test_shared_windows_equal_drawing_and_comparing_one_at_a_time(seed, n_continuous, max_mem):
    rng = np.random.default_rng(seed)

    def responses(*shape):  # On a grid, so that many draws fall right on an edge.
        return np.stack([rng.integers(2, size=shape), *rng.integers(6, size=(n_continuous, *shape))], -1)

    design, observed, tape = rng.integers(3, size=9), responses(9), responses(3, 20_000)
    widths = np.c_[np.zeros(9), rng.choice([0.5, 1, 2], (9, n_continuous))]
    windows = Windows(list(observed.T), {j: widths[:, j] for j in range(1, n_continuous + 1)})
    streams, played = WindowStreams(design, windows), np.zeros(3, dtype=int)

    def simulate(rows, n_rows):
        out = np.empty((n_rows, n_continuous + 1), dtype=int)
        for row, n in zip(*np.unique(rows, return_counts=True), strict=True):
            out[rows == row] = tape[row, played[row] : played[row] + n]
            played[row] += n
        return list(out.T)

    plan = DrawPlan(rng.integers(1, 40, len(streams.trial)), rng.integers(1, 4, 9), np.full(9, 0.3))
    sampler, weight = Sampler(simulate, design, windows, DrawLimits(10**5, 10**4, max_mem)), rng.random(9)
    statistic = Tally(streams, sampler, weight, np.ones(9, int)).complete(plan)
    for stream, trial in enumerate(streams.trial):
        cells = np.flatnonzero(streams.stream == stream)
        own = streams.cell_trial[cells]
        inside = (np.abs(tape[design[trial], :, None] - observed[own]) <= widths[own]).all(axis=2)
        stop = np.argmax((inside.cumsum(axis=0) >= plan.matches[cells]).all(axis=1)) + 1
        kept, drawn = inside[: max(plan.block[stream], stop - 1)], inside[: max(plan.block[stream], stop)]
        assert statistic.b[stream] == len(kept) + 1
        assert statistic.a[cells].tolist() == (kept.sum(axis=0) + 1).tolist()
        influence = weight[cells] * np.sqrt(special.polygamma(1, kept.sum(axis=0) + 1) / drawn.sum(axis=0))
        variance = ((drawn @ influence) ** 2).sum() - weight[cells].sum() ** 2 * special.polygamma(
            1, len(kept) + 1
        )
        assert statistic.stream_variances()[stream] == pytest.approx(variance)


@pytest.mark.parametrize(("n", "half_width", "sd"), [(3, 0.05, 3), (80, 0.05, 3), (300, 0.2, 1)])
@pytest.mark.parametrize("p", [P, {"scale": 0.2}])
@pytest.mark.parametrize("first_calls", [False, True])
def test_the_estimate_is_unbiased_and_its_sd_held(
    assert_calibrated, monkeypatch, n, half_width, sd, p, first_calls
):
    monkeypatch.setattr("pyibs.likelihood._PROBED_CALLS", ())
    data = trials(n)
    likelihood = Likelihood(timed, ["choice", "rt"], sd, tolerance={"rt": half_width}, random_seed=0)
    pairs = [(likelihood.spawn(i) if first_calls else likelihood)(p, data) for i in range(200)]
    assert_calibrated(pairs, exact_terms(p, data, half_width).sum())
    assert np.median(pairs, axis=0)[1] < 1.1 * sd


def test_sharing_saves_most_draws_and_a_settled_fit_needs_no_pilots():
    (simulate, requests), data = counting(timed), trials(300)
    likelihood = Likelihood(simulate, ["choice", "rt"], 2, tolerance={"rt": 0.05}, random_seed=0)
    for scale in np.random.default_rng(0).normal(0.15, 0.002, 60):
        requests.clear()
        _, sd = likelihood({"scale": scale}, data)
    p_match = 0.1 * np.exp(exact_terms(P, data, 0.05))
    assert len(requests) <= 2
    assert 30 * sum(map(len, requests)) * sd**2 < np.sqrt(1 / p_match - 1).sum() ** 2
    assert likelihood({"scale": 0.3}, data)[1] < 2.4


def test_a_slow_trial_does_not_set_the_cost_of_other_conditions():
    costs = []
    for slowest in (1.0, 2.2):
        (simulate, requests), data = counting(timed), trials(200)
        data["rt"][0] = slowest
        likelihood = Likelihood(simulate, ["choice", "rt"], 3, tolerance={"rt": 0.05}, random_seed=0)
        for _ in range(9):
            likelihood(P, data)
        requests.clear()
        errors = [likelihood(P, data)[0] - exact_terms(P, data, 0.05).sum() for _ in range(50)]
        assert abs(np.mean(errors)) < 4 * 3 / np.sqrt(50)
        costs.append(np.bincount(np.concatenate(requests)))
    assert costs[1][0] > 5 * costs[0][0]
    assert costs[1][1] < 1.5 * costs[0][1]


@pytest.mark.parametrize("own_stimuli", [False, True])
def test_two_continuous_responses_beside_text(assert_calibrated, own_stimuli):
    def reach(p, rows, rng):
        x, y = rng.normal(rows["level"], 1, (2, len(rows["level"])))
        return x, np.where(rng.random(len(x)) < 0.5, "left", "right"), y

    data = {"level": np.linspace(0, 1, 12) if own_stimuli else np.arange(60) % 2}
    data["x"], data["hand"], data["y"] = reach(P, data, np.random.default_rng(0))
    errors = np.array([data["x"], data["y"]]) - data["level"]
    density = (stats.norm.cdf(errors + 0.5) - stats.norm.cdf(errors - 0.5)).prod(axis=0) / 2
    likelihood = Likelihood(reach, ["x", "hand", "y"], 2, tolerance={"x": 0.5, "y": 0.5}, random_seed=0)
    assert_calibrated([likelihood(P, data) for _ in range(200)], np.log(density).sum())


@pytest.mark.parametrize("absent", [np.nan, np.inf, None])
@pytest.mark.parametrize("choice", [np.nan, None, -1])
@pytest.mark.parametrize("design", ["level", ["level", "trial"]])
def test_a_time_out_is_scored_by_its_probability(absent, choice, design):
    def with_deadline(p, rows, rng):
        chosen, rt = timed(p, rows, rng)
        return np.where(rt > DEADLINE, choice, chosen), np.where(rt > DEADLINE, absent, rt)

    whole = trials(150)
    late, clear = whole["rt"] > DEADLINE, np.abs(whole["rt"] - DEADLINE) > 0.1
    survival = stats.gamma.logsf(DEADLINE, 3 + whole["level"], scale=P["scale"])
    exact = np.where(late, survival, exact_terms(P, whole, 0.1))
    data = pd.DataFrame(trials(150, with_deadline) | {"trial": np.arange(150)})
    likelihood = Likelihood(
        with_deadline, ["choice", "rt"], 2, design=design, tolerance={"rt": 0.1}, random_seed=0
    )
    value, sd = likelihood.weighted(late | clear)(P, data)
    assert late.sum() >= 2
    assert abs(value - exact[late | clear].sum()) < 4 * sd


def test_a_missing_choice_needs_an_absent_time():
    data = {"level": [0, 0], "choice": [1, np.nan], "rt": [0.5, 0.6]}
    with pytest.raises(ValueError, match="'choice' is missing in rows 1"):
        Likelihood(timed, ["choice", "rt"], tolerance={"rt": 0.1})(P, data)


@pytest.mark.parametrize(("rt", "need"), [(np.nan, r"be absent \(NaN\)"), (-1, "lie from -1.1 to -0.9")])
def test_an_impossible_time_is_explained(rt, need):
    (simulate, requests), data = counting(timed), trials(20)
    data["rt"][7] = rt
    with pytest.raises(IBSSamplingError, match=f"trial 7 drew .* must {need}"):
        Likelihood(simulate, ["choice", "rt"], 0.1, tolerance={"rt": 0.1}, max_iter=1000)(P, data)
    assert sum(map(len, requests)) < 200_000


def test_an_unmatched_continuous_response_suggests_windows_and_nothing_about_precision():
    with pytest.raises(IBSSamplingError, match='tolerance="auto"') as error:
        Likelihood(timed, ["choice", "rt"], max_iter=1000, random_seed=0)(P, trials(300))
    assert "float32" not in str(error.value)


def test_responses_of_very_different_sizes_are_still_matched_exactly():
    def simulate(p, rows, rng):
        return np.where(rng.random(len(rows["x"])) < 0.5, -1e15, rng.random(len(rows["x"])))

    data = {"x": np.zeros(3), "y": [-1e15, 0.3, 0.6]}
    value, sd = Likelihood(simulate, "y", 0.1, tolerance=0.01, random_seed=0)({}, data)
    assert abs(value - np.log(0.5**3 / 0.02)) < 4 * sd


def test_automatic_windows_give_nearly_the_exact_density():
    data = trials(300)
    value, sd = Likelihood(timed, ["choice", "rt"], 0.3, tolerance="auto", random_seed=0)(P, data)
    assert abs(value - exact_terms(P, data, 1e-6).sum()) < 1 + 3 * sd


def test_automatic_windows_depend_on_the_data_alone():
    data = pd.DataFrame(trials(300)).astype({"choice": float})
    scored = Likelihood(timed, ["choice", "rt"], tolerance="auto").scored(data)
    other = Likelihood(lambda p, rows, rng: None, ["rt", "choice"], design=[], tolerance={"rt": "auto"})
    reordered = data.sort_values("rt").assign(
        log_rt=lambda d: np.log(d["rt"]), rounded=lambda d: d["rt"].round(2), note="x", empty=np.nan
    )
    assert scored == other.weighted(np.arange(300) < 9).scored(reordered)
    assert scored["choice"] == "exact"


@pytest.mark.parametrize("step", [1, 20, 100])
def test_automatic_windows_suit_rounded_responses(step):
    def uniform(p, rows, rng):
        return step * rng.integers(30, size=len(rows["x"]))

    data = {"x": np.zeros(200), "ms": step * np.resize(np.arange(3, 27), 200)}
    value, sd = Likelihood(uniform, "ms", tolerance="auto", random_seed=0)({}, data)
    assert abs(value + 200 * np.log(30 * step)) < 4 * sd


def test_automatic_windows_resolve_the_noise_around_a_wide_range_of_stimuli():
    rng = np.random.default_rng(0)
    data = {"angle": rng.choice(np.arange(0, 360, 3), 300)}
    data["report"] = rng.normal(data["angle"], 3)
    likelihood = Likelihood(lambda p, rows, rng: rng.normal(rows["angle"], 3), "report", tolerance="auto")
    assert float(likelihood.scored(data)["report"].split()[1]) < 3 / 3
