"""``pool`` where the subjects' first runs are not enough, and on designs, files, workers and checkpoints."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import pyvbmc
from pyvbmc import Param, StudyWarning

pytestmark = pytest.mark.filterwarnings("error::pyvbmc.StudyWarning")

SAVED = Path(__file__).parent / "saved"
PARAMS = {"x": Param(prior=stats.norm())}
TRIALS = pd.DataFrame({"subject": range(8), "y": [1.5, *np.linspace(-0.6, -0.4, 7)], "sd": [0.5, *[0.1] * 7]})
NARROW = {"sigma": stats.halfnorm(0, 0.1)}  # So the population lies far in the tail of subject 0.


def heavy_tailed(x, y, sd):
    return -2 * np.sqrt(1 + ((y - x) / sd) ** 2)


class Model:
    def __init__(self):
        self.calls = []

    def __call__(self, p, data):
        self.calls.append(p["x"])
        return float(heavy_tailed(p["x"], data["y"].iloc[0], data["sd"].iloc[0]))


@pytest.fixture(scope="module")
def posteriors():
    return pyvbmc.infer(Model(), PARAMS, TRIALS, by="subject", seed=0)


@pytest.fixture
def loaded(posteriors, tmp_path):
    posteriors.save(tmp_path / "posteriors.zip")
    return pyvbmc.Posteriors.load(tmp_path / "posteriors.zip")


def test_an_outlier_is_run_again_where_the_population_lies(posteriors):
    population = pyvbmc.pool(posteriors, hyperpriors=NARROW, seed=0)
    assert population.converged
    assert population[0].n_reruns >= 1

    grids = np.linspace(-0.8, -0.2, 61), np.linspace(0.002, 0.4, 100), np.linspace(-5, 5, 41)
    mu, sigma, deviation = np.meshgrid(*grids, indexing="ij", sparse=True)
    x, weights = mu + sigma * deviation, softmax(-(deviation**2) / 2)
    joint = [weights * np.exp(heavy_tailed(x, y, sd)) for y, sd in TRIALS[["y", "sd"]].to_numpy()]
    others = np.prod([one.sum(axis=2, keepdims=True) for one in joint[1:]], axis=0)
    density = joint[0] * others * stats.norm.pdf(mu) * NARROW["sigma"].pdf(sigma)
    found = [*population.sample(4096, seed=0).T.to_numpy(), population[0].sample(4096, seed=0)["x"]]
    for draws, values in zip(found, (mu, sigma, x), strict=True):
        mean = np.sum(density * values) / density.sum()
        sd = np.sqrt(np.sum(density * (values - mean) ** 2) / density.sum())
        assert draws.mean() == pytest.approx(mean, abs=0.2 * sd)
        assert draws.std() == pytest.approx(sd, rel=0.15)
    assert population.log_evidence == pytest.approx(np.log(density.sum() * 0.01 * 0.00402), abs=0.3)


def test_loaded_posteriors_need_their_model_only_for_reruns(loaded):
    assert pyvbmc.pool({i: loaded[i] for i in (1, 4, 7)}, seed=0).converged
    with pytest.raises(RuntimeError, match="runs of 0.* First call posteriors.attach"):
        pyvbmc.pool(loaded, hyperpriors=NARROW, seed=0)
    with pytest.warns(StudyWarning, match="not stable: the runs of 0"):
        assert not pyvbmc.pool(loaded, hyperpriors=NARROW, max_reruns=0, seed=0).converged
    with pytest.raises(ValueError, match="log-likelihood or a prior has changed"):
        pyvbmc.pool(loaded.attach(lambda p, data: 1 + Model()(p, data), PARAMS, TRIALS), seed=0)


def test_a_checkpoint_repeats_no_work_and_workers_change_nothing(loaded, tmp_path):
    model, how = Model(), {"hyperpriors": NARROW, "seed": 0}
    first = pyvbmc.pool(loaded.attach(model, PARAMS, TRIALS), checkpoint=tmp_path, **how)
    n_first, model.calls = len(model.calls), []
    resumed = pyvbmc.pool(loaded, checkpoint=tmp_path, **how)
    assert len(model.calls) <= n_first - sum(one.func_count for one in first.values()) + 5 * len(loaded)
    with ThreadPoolExecutor(2) as executor:
        parallel = pyvbmc.pool(loaded, executor=executor, **how)
    np.testing.assert_array_equal(resumed.draws, first.draws)
    np.testing.assert_array_equal(parallel.draws, first.draws)


def test_a_failed_rerun_is_reported(loaded):
    def failing(p, data):
        return np.nan if data["y"].iloc[0] > 1 and p["x"] != best else Model()(p, data)

    best = loaded[0].landmark.X[0, 0]
    with pytest.warns(StudyWarning, match="0: .*failed"):
        pyvbmc.pool(loaded.attach(failing, PARAMS, TRIALS), hyperpriors=NARROW, seed=0, max_reruns=1)


def test_levels_logarithms_and_correlations():
    """Precise subjects: in z, the levels have the correlation 0.96 and the rate is shared."""
    z = np.array([[-1.0, -0.9], [-0.5, -0.2], [0.0, -0.1], [0.4, 0.6], [1.1, 0.9], [0.9, np.nan]])
    trials = pd.DataFrame({"subject": np.repeat(range(6), 2), "level": ["easy", "hard"] * 6, "y": z.ravel()})
    params = {
        "drift": Param(prior=stats.norm(), by="level"),
        "rate": Param(1e-4, 1e4, log=True),
        "gain": Param(fixed=2),
    }

    def log_likelihood(p, data):
        errors = data["y"].to_numpy() - p["drift"][data["level"]]
        return -(errors @ errors) / 0.005 - (np.log(p["rate"]) + 2) ** 2 / 2

    posteriors = pyvbmc.infer(log_likelihood, params, trials.dropna(), by="subject", seed=0)
    population = pyvbmc.pool(
        posteriors, shared="rate", correlated=True, hyperpriors={"correlation": 1}, seed=0
    )
    summary, table = population.summary(), population.to_frame()
    assert summary.loc["correlation[drift[easy], drift[hard]]", "p_positive"] > 0.95
    assert "spread[rate]" not in summary.index
    expected = -2 + stats.norm.ppf([0.5, 0.025, 0.975]) / np.sqrt(6)
    np.testing.assert_allclose(np.log(summary.loc["typical[rate]"][2:5]), expected, atol=0.12)
    np.testing.assert_allclose(table[["drift[easy]", "drift[hard]"]], z, atol=0.04)
    assert list(population.sample_subjects(2)) == ["drift[easy]", "drift[hard]", "rate", "gain"]
    corner = population[0].plot(500, truths={"drift": {"easy": -1.0, "hard": -0.9}})
    assert corner.axes[0].lines[0].get_xdata()[0] == -1.0
    assert corner.axes[-1].get_xscale() == "log"
    plt.close(corner)
    assert population.subjects.sample(2).loc[5, "drift[hard]"].isna().all()


def test_mirror_modes_are_kept_and_reported():
    def log_likelihood(p, data):
        return -(((data["y"].iloc[0] - abs(p["x"])) / 0.15) ** 2) / 2

    trials = pd.DataFrame({"subject": range(6), "y": np.linspace(0.8, 1.2, 6)})
    posteriors = pyvbmc.infer(log_likelihood, PARAMS, trials, by="subject", seed=0)
    with pytest.warns(StudyWarning, match="separate modes"):
        mu = pyvbmc.pool(posteriors, seed=0).sample(4096, seed=0)["mu[x]"]
    assert np.mean(mu > 0) == pytest.approx(0.5, abs=0.1)
    assert np.median(np.abs(mu)) == pytest.approx(0.99, abs=0.04)


def test_posteriors_of_the_first_release_pool_once_they_have_their_priors():
    def line(p, data):
        return stats.norm.logpdf(data["y"], p["a"] + p["b"] * data["x"], p["sd"]).sum()

    params = {"a": Param(prior=stats.norm(0, 2)), "sd": Param(fixed=1), "b": Param(prior=stats.norm(0, 2))}
    x = np.tile(np.linspace(-1, 2, 12), 2)
    y = 0.5 + x + np.sin(7 * np.arange(24))
    trials = pd.DataFrame({"who": np.repeat(["s1", "s2"], 12), "x": x, "y": y})
    posteriors = pyvbmc.Posteriors.load(SAVED / "two-posteriors-2.0.zip")
    with pytest.raises(RuntimeError, match="saved without their priors"):
        pyvbmc.pool(posteriors)
    population = pyvbmc.pool(posteriors.attach(line, params, trials), shared=["a", "b"], seed=0)
    one_line = stats.multivariate_normal(cov=np.eye(24) + 4 + 4 * np.outer(x, x))
    assert population.log_evidence == pytest.approx(one_line.logpdf(y), abs=0.1)
