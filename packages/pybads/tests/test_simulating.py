"""``predict``, ``recover`` and ``recover_models``, on models whose simulations have closed forms."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import pybads
from pybads import Param

QUICK = {"n_starts": 1, "seed": 0}
LINE = {"slope": Param(-3, 3)}
LEARNER = {"rate": Param(0.05, 0.95), "gain": Param(0.5, 10)}


def line(p, data):
    return -0.5 * (np.asarray(data["y"]) - p["slope"] * np.asarray(data["x"])) ** 2


def draw_line(p, data, rng):
    return rng.normal(p["slope"] * np.asarray(data["x"]))


@pytest.fixture(scope="module")
def trials():
    x, slope = np.tile([0.0, 1.0, 2.0], 32), np.repeat([0.5, 1.5], 48)
    y = np.random.default_rng(0).normal(slope * x)
    return pd.DataFrame({"subject": np.repeat(["a", "b"], 48), "side": ["$l$", "r"] * 48, "x": x, "y": y})


@pytest.fixture(scope="module")
def fits(trials):
    return pybads.fit(line, LINE, trials, by="subject", **QUICK)


@pytest.fixture(scope="module")
def prediction(fits):
    return fits.predict(draw_line, "y", n_draws=400)


def test_bands_are_the_sampling_distribution_of_the_statistic(trials, fits, prediction):
    table = prediction.summary("y", by="x").loc["Mean of y"]
    slope, error = np.mean([fit.params["slope"] for fit in fits.values()]), 1 / np.sqrt(32)
    assert table["data"].tolist() == pytest.approx(trials.groupby("x")["y"].mean().tolist())
    for column, z in {"lower": -1.96, "predicted": 0, "upper": 1.96}.items():
        assert table[column].tolist() == pytest.approx(slope * table.index + z * error, abs=0.45 * error)
    expected_p = 2 * stats.norm.sf(np.abs(table["data"] - slope * table.index) / error)
    assert table["p"].tolist() == pytest.approx(expected_p, abs=0.12)


def test_statistics_are_averaged_over_groups(trials, prediction):
    table = prediction.summary("y", by="x", statistic=[0.25, 0.75])
    by_subject = trials.groupby(["x", "subject"])["y"].quantile(0.75)
    assert table.loc["75% quantile of y", "data"].tolist() == pytest.approx(
        by_subject.groupby("x").mean().tolist()
    )
    table = prediction.summary(by="subject", statistic=lambda rows: np.corrcoef(rows["x"], rows["y"])[0, 1])
    assert table["data"].tolist() == pytest.approx(
        [g["x"].corr(g["y"]) for _, g in trials.groupby("subject")]
    )
    assert prediction.summary("side")["data"].to_dict() == {
        "Share of side = $l$": 0.5,
        "Share of side = r": 0.5,
    }
    binned = prediction.summary("x", by="y", bins=4)
    assert np.all(np.diff(binned["predicted"]) > 0)


def test_the_tidy_table_survives_saving(trials, prediction, tmp_path):
    prediction.save(tmp_path / "prediction.zip")
    table = pybads.Prediction.load(tmp_path / "prediction.zip").to_frame()
    assert table.equals(prediction.to_frame())
    last = table[table["draw"] == 399]
    assert last[["subject", "side", "x"]].to_numpy().tolist() == trials.drop(columns="y").to_numpy().tolist()
    assert table["y"].nunique() == 400 * 96


def test_figures_show_the_summary(prediction):
    (ax,) = prediction.plot("y", by=["x", "side"]).axes
    expected = prediction.summary("y", by=["x", "side"]).xs("$l$", level="side")["data"]
    assert ax.lines[1].get_ydata() == pytest.approx(expected.to_numpy())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"\$l\$", "r"]
    panels = prediction.plot(by=["side", "subject"], statistic=[0.1, 0.9]).axes
    assert [panel.get_title() for panel in panels] == ["subject = a", "subject = b"]
    assert len(prediction.plot().axes) == 1


def test_other_trials_are_predicted_in_any_container(fits):
    design = pl.DataFrame({"x": [10.0] * 50})
    table = fits.predict(draw_line, "y", data=design, n_draws=20).summary("y", by="subject")
    assert table["predicted"].tolist() == pytest.approx(
        [10 * fit.params["slope"] for fit in fits.values()], abs=0.15
    )
    assert table["data"].isna().all()


def test_a_checkpoint_never_gives_another_simulators_data(fits, tmp_path):
    calls = []

    def run(shift):
        def simulate(p, data, rng):
            calls.append(p)
            return draw_line(p, data, rng) + shift

        return fits["a"].predict(simulate, "y", n_draws=100, checkpoint=tmp_path).to_frame()["y"]

    first = run(0)
    calls.clear()
    assert run(0).equals(first)
    assert len(calls) < 40
    assert (run(1) - first).to_numpy() == pytest.approx(1)


def learner(p, data):
    values, terms = np.zeros(2), []
    for choice, reward in zip(np.asarray(data["choice"]), np.asarray(data["reward"]), strict=True):
        terms.append(special.log_expit(p["gain"] * (values[choice] - values[1 - choice])))
        values[choice] += p["rate"] * (reward - values[choice])
    return terms


def play(p, data, rng):
    values, choices, rewards = np.zeros(2), [], []
    for good in np.asarray(data["good"]):
        choice = int(rng.random() < special.expit(p["gain"] * (values[1] - values[0])))
        reward = float(rng.random() < (0.8 if choice == good else 0.2))
        values[choice] += p["rate"] * (reward - values[choice])
        choices.append(choice)
        rewards.append(reward)
    return {"choice": choices, "reward": rewards}


@pytest.fixture(scope="module")
def task():
    design = pd.DataFrame({"good": np.arange(120) // 20 % 2})
    return design.assign(**play({"rate": 0.4, "gain": 5}, design, np.random.default_rng(0)))


@pytest.mark.parametrize(
    "how",
    [
        {"simulate": lambda *args: play(*args)["choice"], "response": "choice"},
        {"simulate": lambda p, data, rng: data.assign(choice=play(p, data, rng)["choice"])},
    ],
)
def test_new_choices_are_never_paired_with_old_rewards(task, how):
    with pytest.raises(ValueError, match="reads 'reward', which simulate neither reads nor returns"):
        pybads.recover(learner, LEARNER, task, n_datasets=2, **how, **QUICK)
    with pytest.raises(ValueError, match="reads 'reward'"):
        pybads.fit(learner, LEARNER, task, **QUICK).predict(**how)


def test_several_responses_in_any_form_give_the_same_study(task):
    both = ["choice", "reward"]
    forms = [
        {"simulate": play},
        {"simulate": play, "response": "choice"},
        {"simulate": lambda *args: tuple(play(*args).values()), "response": both},
        {"simulate": lambda *args: np.column_stack([*play(*args).values()]).astype(int), "response": both},
    ]
    fitted = []

    def watched(p, data):
        fitted[-1] = data
        return learner(p, data)

    for form in forms:
        fitted.append(None)
        pybads.recover(watched, LEARNER, task, truths={"rate": 0.5, "gain": 6}, **form, **QUICK)
    assert all(np.array_equal(data, fitted[0]) for data in fitted)
    rewards = fitted[0]["reward"].groupby(fitted[0]["choice"] == fitted[0]["good"]).mean()
    assert rewards.tolist() == pytest.approx([0.2, 0.8], abs=0.15)
    assert not fitted[0]["choice"].equals(task["choice"])


@pytest.mark.parametrize(
    "container", [pl.DataFrame, dict, lambda columns: pd.DataFrame(columns).to_records()]
)
@pytest.mark.filterwarnings("ignore:simulate gives the same data set")
def test_returned_columns_join_the_design_in_any_container(container):
    design = container({"x": [1.0, 2.0], "y": [0.0, 0.0]})
    how = {"simulate": lambda p, data, rng: {"y": p["slope"] * np.asarray(data["x"])}, "truths": {"slope": 2}}
    assert pybads.recover(line, LINE, design, **how, **QUICK).estimates[0, 0] == pytest.approx(2, abs=0.02)


def test_a_mask_of_valid_trials_is_no_stale_outcome(trials):
    masked = trials.assign(valid=np.arange(96) % 5 > 0)
    how = {"simulate": draw_line, "response": "y", "truths": {"slope": 1}, **QUICK}
    recovery = pybads.recover(lambda p, d: line(p, d) * d["valid"].to_numpy(), LINE, masked, **how)
    assert recovery.estimates[0, 0] == pytest.approx(1, abs=0.3)


def test_coverage_and_rank_correlation(trials):
    """The slope's standard error is known, so each interval can be judged by hand."""
    params = {"slope": Param(-3, 3, plausible=(-0.3, 0.3))}
    recovery = pybads.recover(line, params, trials, simulate=draw_line, response="y", n_datasets=16, **QUICK)
    errors = (recovery.estimates - recovery.truths)[:, 0] * np.linalg.norm(trials["x"])
    row = recovery.summary(level=0.5).loc["slope"]
    assert row["coverage"] == np.mean(np.abs(errors) < stats.norm.ppf(0.75))
    assert row["rank_correlation"] == pytest.approx(stats.spearmanr(recovery.truths, recovery.estimates)[0])


@pytest.mark.filterwarnings("ignore:simulate gives the same data set")
def test_recovery_of_a_level_that_some_designs_lack(trials):
    def simulate(p, data, rng):
        return p["slope"][data["side"]] * data["x"]

    def log_likelihood(p, data):
        return line({"slope": p["slope"][data["side"]]}, data)

    design = trials[(trials["subject"] == "a") | (trials["side"] == "r")]
    params, truth = {"slope": Param(-3, 3, by="side")}, {"slope": {"$l$": -1, "r": 2}}
    how = {"simulate": simulate, "response": "y", "by": "subject", "truths": truth, "n_datasets": 2, **QUICK}
    recovery = pybads.recover(log_likelihood, params, design, **how)
    assert recovery.estimates == pytest.approx(np.array([[-1, 2], [np.nan, 2]]), abs=0.02, nan_ok=True)


def test_model_recovery_counts_the_wins_by_each_criterion(trials, tmp_path):
    """The sloped line wins over the flat one where the squared z of its slope beats the penalty."""
    models = {"flat": (line, {"slope": Param(fixed=0)}, draw_line), "sloped": (line, LINE, draw_line)}
    how = {"response": "y", "truths": {"sloped": {"slope": 0.16}}, "n_datasets": 12, **QUICK}
    pybads.recover_models(models, trials, **how).save(tmp_path / "recovery.zip")
    recovery = pybads.ModelRecovery.load(tmp_path / "recovery.zip")
    fitted = recovery.to_frame().query("fitted == 'sloped'")
    z_squared = fitted["slope"] ** 2 * np.sum(trials["x"] ** 2)
    for criterion, penalty in {"aic": 2, "bic": np.log(96)}.items():
        wins = (z_squared > penalty).groupby(fitted["simulated"]).mean()
        assert recovery.confusion(criterion)["sloped"].tolist() == pytest.approx(wins.tolist())
        assert recovery.inversion(criterion)["sloped"].tolist() == pytest.approx((wins / wins.sum()).tolist())
    assert 0 < wins["sloped"] < 1
    assert recovery.plot().axes[1].images[0].get_array().tolist() == recovery.inversion().to_numpy().tolist()


def test_all_models_must_simulate_the_same_columns(task):
    def guess(p, data, rng):
        return {"choice": rng.integers(2, size=len(data))}

    guesser = (lambda p, data: np.full(len(data), np.log(0.5)), {"none": Param(fixed=0)}, guess)
    with pytest.raises(ValueError, match="'learner' replaces 'reward', but that of 'guesser' leaves"):
        pybads.recover_models({"learner": (learner, LEARNER, play), "guesser": guesser}, task, **QUICK)
