"""``pool`` on Gaussian likelihoods, for which the hierarchy has a closed form given ``sigma``."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import pyvbmc
from pyvbmc import Param, StudyWarning

pytestmark = pytest.mark.filterwarnings("error::pyvbmc.StudyWarning")

SAVED = Path(__file__).parent / "saved"
PARAMS = {"x": Param(prior=stats.norm(10, 2))}  # So x = 10 + 2 z.
NOISE = 0.6


def log_likelihood(p, data):
    return -(((data["y"].to_numpy() - p["x"]) / NOISE) ** 2) / 2 - np.log(NOISE * np.sqrt(2 * np.pi))


def table_of(y):
    return pd.DataFrame({"subject": [f"s{i:02}" for i in range(len(y))], "y": y})


def inferred(trials, fun=log_likelihood, params=PARAMS):
    return pyvbmc.infer(fun, params, trials, by="subject", seed=0)


def exact(y, design=None, prior_sds=(1.0,), sigmas=None, sigma_prior=stats.halfnorm):
    """Return the log evidence, and the mean and SD of the coefficients, of sigma and of each subject's z."""
    z, tau = (np.asarray(y) - 10) / 2, NOISE / 2
    design = np.ones((len(z), 1)) if design is None else design
    sigmas = np.linspace(0.002, 3.998, 1000) if sigmas is None else np.array(sigmas)
    log_weights = sigma_prior.logpdf(sigmas) + np.log(0.004) if len(sigmas) > 1 else np.zeros(1)
    loading, moments = design * prior_sds, []
    for i, sigma in enumerate(sigmas):
        between = loading @ loading.T + sigma**2 * np.eye(len(z))
        total = between + tau**2 * np.eye(len(z))
        precision, cross = np.linalg.inv(total), np.vstack([(loading * prior_sds).T, 0 * z, between])
        log_weights[i] -= (z @ precision @ z + np.linalg.slogdet(8 * np.pi * total)[1]) / 2
        mean = cross @ precision @ z + sigma * (np.arange(len(cross)) == len(prior_sds))
        variance = np.r_[np.square(prior_sds), 0, between.diagonal()] - (cross @ precision * cross).sum(
            axis=1
        )
        moments.append([mean, variance + mean**2])
    mean, square = np.tensordot(softmax(log_weights), moments, 1)
    return logsumexp(log_weights), mean, np.sqrt(np.maximum(square - mean**2, 0))


def assert_matches(population, answer):
    log_evidence, mean, sd = answer
    subjects = [(one.sample(4000, seed=0)["x"] - 10) / 2 for one in population.subjects.values()]
    draws, free = np.column_stack([population.sample(4000, seed=0), *subjects]), sd > 0
    assert population.converged
    np.testing.assert_allclose((draws.mean(axis=0) - mean[free]) / sd[free], 0, atol=0.15)
    np.testing.assert_allclose(draws.std(axis=0) / sd[free], 1, atol=0.12)
    assert abs(population.log_evidence - log_evidence) < min(0.3, 0.05 + 4 * population.log_evidence_sd)


@pytest.fixture(scope="module")
def subjects():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"group": ["control", "patient"] * 12, "age": rng.uniform(20, 70, 24).round()})
    y = 10.5 + 1.2 * (table["group"] == "patient") - 0.02 * (table["age"] - 45) + rng.normal(0, 0.9, 24)
    return table.join(table_of(y)).set_index("subject")


@pytest.fixture(scope="module")
def posteriors(subjects):
    return inferred(subjects[["y"]].reset_index())


@pytest.fixture(scope="module")
def population(posteriors, subjects):
    return pyvbmc.pool(posteriors, covariates=subjects[["group", "age"]], seed=0)


def test_population_subjects_and_evidence(posteriors, subjects):
    assert_matches(pyvbmc.pool(posteriors, seed=0), exact(subjects["y"]))


def test_covariates(population, subjects):
    design = np.c_[
        np.ones(24), (subjects["group"] == "patient") - 0.5, subjects["age"] - subjects["age"].mean()
    ]
    answer = exact(subjects["y"], design, (1, 1, 1 / subjects["age"].std(ddof=0)))
    assert_matches(population, answer)
    assert list(population.sample(1)) == ["mu[x]", "effect[group=patient, x]", "effect[age, x]", "sigma[x]"]
    mu, group, age, sigma = answer[1][:4]
    expected = {
        "typical[x]": 10 + 2 * mu,
        "spread[x]": 2 * sigma,
        "typical[group=control, x]": 10 + 2 * mu - group,
        "typical[group=patient, x]": 10 + 2 * mu + group,
        "effect[group=patient, x]": 2 * group,
        "effect[age, x]": 2 * age,
    }
    summary = population.summary()
    assert list(summary.index) == list(expected)
    np.testing.assert_allclose((summary["mean"] - pd.Series(expected)) / summary["sd"], 0, atol=0.15)
    positive = stats.norm.cdf(age / answer[2][2])
    assert summary.loc["effect[age, x]", "p_positive"] == pytest.approx(positive, abs=0.04)


def test_new_subjects_follow_their_covariates(population):
    mu, group, age, sigma = population.sample(4096, seed=0).to_numpy().T
    z = mu + group / 2 + age * (70 - population.model.covariates[1].centre)
    new = population.sample_subjects(20_000, seed=0, covariates={"group": ["patient"], "age": [70]})["x"]
    assert new.mean() == pytest.approx(10 + 2 * z.mean(), abs=0.03)
    assert new.var() == pytest.approx(4 * (z.var() + np.mean(sigma**2)), rel=0.05)
    with pytest.raises(ValueError, match="has the levels 'control', 'patient', got 'sibling'"):
        population.sample_subjects(covariates={"group": ["sibling"], "age": [70]})


def test_own_hyperpriors(posteriors, subjects):
    hyperpriors = {"mu": stats.norm(0, 0.1), "sigma[x]": stats.gamma(20, scale=0.04)}
    answer = exact(subjects["y"], prior_sds=(0.1,), sigma_prior=hyperpriors["sigma[x]"])
    assert_matches(pyvbmc.pool(posteriors, hyperpriors=hyperpriors, seed=0), answer)


def test_a_shared_parameter(posteriors, subjects):
    few = {label: posteriors[label] for label in subjects.index[:8]}
    assert_matches(pyvbmc.pool(few, shared="x", seed=0), exact(subjects["y"][:8], sigmas=[0.0]))


def test_a_spread_near_zero():
    y = 11 + np.linspace(-0.5, 0.5, 10)
    assert_matches(pyvbmc.pool(inferred(table_of(y)), seed=0), exact(y))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop("s03"), "no row for 's03'"),
        (lambda t: pd.concat([t, t.loc[["s05"]]]), "more than one row for 's05'"),
        (lambda t: t.reset_index(drop=True), "which row is which subject"),
        (lambda t: t.assign(age=t["age"].mask(t.index == "s07")), "'age' has no value for 's07'"),
        (lambda t: t.assign(age=["n/a", *t["age"][1:]]), "mixes numbers with text: {'s00': 'n/a'}"),
        (lambda t: t.assign(group=["Control", *t["group"][1:]]), "both 'Control' and 'control'"),
        (lambda t: t.reset_index()[["subject"]], "only the subjects' labels"),
        (lambda t: t.assign(site="A"), "'site' is the same for all"),
        (lambda t: t.assign(months=12 * t["age"]), "'months' follows from those before it"),
        (lambda t: t.assign(name=t.index), "'name' is a category with 24 levels"),
    ],
)
def test_faulty_covariates_are_named(posteriors, subjects, change, message):
    with pytest.raises(ValueError, match=message):
        pyvbmc.pool(posteriors, covariates=change(subjects[["group", "age"]]))


def test_row_numbers_are_not_taken_for_subjects(posteriors, subjects):
    from_one = {i: posteriors[label] for i, label in enumerate(subjects.index[:5], start=1)}
    with pytest.raises(ValueError, match="which row is which subject"):
        pyvbmc.pool(from_one, covariates=subjects[["age"]].reset_index(drop=True))


def test_covariates_in_any_order_or_form_give_the_same_result(posteriors, subjects, population):
    import polars as pl

    rows = subjects[["group", "age"]].astype({"age": str}).reset_index().iloc[::-1]
    again = pyvbmc.pool(posteriors, covariates=pl.DataFrame(rows.to_dict("list")), seed=0, max_reruns=0)
    np.testing.assert_array_equal(again.draws, population.draws)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shared": ["y"]}, "shared names 'y', but the free parameters are 'x'"),
        ({"effects": ["x"]}, "there are no covariates"),
        ({"hyperpriors": {"tau": stats.norm()}}, "keys are among 'mu'"),
        ({"hyperpriors": {"sigma": stats.uniform(-2, 1)}}, "hyperprior of sigma.x. cannot be used"),
    ],
)
def test_faulty_arguments(posteriors, arguments, message):
    with pytest.raises(ValueError, match=message):
        pyvbmc.pool(posteriors, **arguments)


def test_what_cannot_be_pooled(posteriors, population):
    for wrong in (posteriors["s00"], population, population.subjects):
        with pytest.raises(TypeError, match="must be what pyvbmc.infer"):
            pyvbmc.pool(wrong)
    with pytest.raises(ValueError, match="two or more subjects"):
        pyvbmc.pool({"s00": posteriors["s00"]})
    other = pyvbmc.infer(log_likelihood, {"x": Param(0, 20)}, table_of([10.0]), seed=0)
    with pytest.raises(ValueError, match="'s00' and 'new' have different bounds or priors for 'x'"):
        pyvbmc.pool({**posteriors, "new": other})
    for kind in ("integer", "periodic"):
        with pytest.raises(ValueError, match=f"'x' is (an )?{kind}"):
            pyvbmc.pool(inferred(table_of([10.0, 11.0]), params={"x": Param(8, 13, **{kind: True})}))
    with pytest.raises(ValueError, match="is pooled"):
        population["s00"].check()


def test_a_failed_subject_is_named():
    def failing(p, data):
        return np.nan if data["y"].iloc[0] > 50 else log_likelihood(p, data)

    with pytest.warns(StudyWarning):
        posteriors = inferred(table_of([9.0, 99.0, 10.0, 12.0]), failing)
    with pytest.warns(StudyWarning, match="'s01': No result"):
        assert list(posteriors.sample(1).index.get_level_values("subject")) == ["s00", "s02", "s03"]
    with pytest.warns(StudyWarning, match="leave out 's01'"):
        population = pyvbmc.pool(posteriors, seed=0)
    assert_matches(population, exact([9.0, 10.0, 12.0]))
    assert population["s01"].error
    assert "leave out 's01'" in repr(population)
    assert population.to_frame()["x"].isna().tolist() == [False, True, False, False]


def test_saving(population, tmp_path):
    population.save(tmp_path / "population.zip")
    loaded = pyvbmc.Population.load(tmp_path / "population.zip")
    assert repr(loaded) == repr(population)
    assert repr(loaded["s03"]) == repr(population["s03"])
    assert loaded.sample_subjects(5, seed=1).equals(population.sample_subjects(5, seed=1))


def test_the_first_saved_population_opens():
    population = pyvbmc.Population.load(SAVED / "population-2.0.zip")
    assert population.log_evidence == pytest.approx(-24.87, abs=0.01)
    np.testing.assert_allclose(np.log(population.to_frame()["rate"]), [-1, 1, -0.5, 2], atol=0.03)
    assert population.summary().loc["effect[group=patient, rate]", "p_positive"] == pytest.approx(
        0.928, abs=0.001
    )
    assert population.sample_subjects(3, covariates={"group": ["patient"]}).shape == (3, 2)


def test_figures_show_the_numbers(population, posteriors):
    alone, pooled = population.plot().axes[0].lines[1:]
    np.testing.assert_allclose(alone.get_xdata(), posteriors.to_frame()["x"], atol=0.05)
    np.testing.assert_allclose(pooled.get_xdata(), population.to_frame()["x"], atol=0.05)
    panels = population.plot_effects().axes
    assert [panel.get_xlabel() for panel in panels] == ["effect[group=patient, x]", "effect[age, x]"]
    np.testing.assert_allclose(
        panels[1].lines[0].get_xdata(), population.summary().iloc[-1][["lower", "upper"]]
    )
    plt.close("all")
