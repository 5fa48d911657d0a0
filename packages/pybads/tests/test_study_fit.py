"""``fit``, ``profile``, ``compare`` and ``recover`` on models with closed forms."""

import math
import pickle
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import pybads
from pybads import Fit, Fits, Param, Recovery, StudyWarning

matplotlib.use("Agg")
PARAMS = {"mu": Param(-10, 10, plausible=(-2, 2)), "sigma": Param(0.05, 20, plausible=(0.3, 3))}
ONE = {"a": Param(-5, 5)}
Z = 1.959964


def gaussian(p, data):
    y = data["y"].to_numpy()
    return -0.5 * np.sum(((y - p["mu"]) / p["sigma"]) ** 2) - len(y) * np.log(p["sigma"] * np.sqrt(2 * np.pi))


def peak(y):
    return -len(y) / 2 * (np.log(2 * np.pi * np.var(y)) + 1)


def fit_once(log_likelihood, params=ONE, data=None, **arguments):
    return pybads.fit(log_likelihood, params, data, **{"n_starts": 1, "seed": 0} | arguments)


@pytest.fixture(scope="module")
def trials():
    y = np.r_[1 + np.sin(np.arange(20)), 2 * np.cos(np.arange(12)) - 1.5]
    return pd.DataFrame({"who": ["s1"] * 20 + ["s2"] * 12, "y": y, "unused": np.nan}, np.arange(32) % 5)


@pytest.fixture(scope="module")
def fits(trials):
    return pybads.fit(gaussian, PARAMS, trials, by="who", n_starts=2, seed=0)


def test_estimates_and_criteria_are_the_closed_forms(trials, fits):
    for row, (label, rows) in zip(fits.to_frame().itertuples(), trials.groupby("who"), strict=True):
        y = rows["y"].to_numpy()
        assert (row.who, row.n_agree, row.on_bound) == (label, 2, "")
        assert (row.mu, row.sigma) == pytest.approx((y.mean(), y.std()), abs=0.02)
        assert row.log_likelihood == pytest.approx(peak(y), abs=2e-3)
        assert (row.aic, row.bic) == pytest.approx(np.array([4, 2 * np.log(len(y))]) - 2 * peak(y), abs=4e-3)
    assert "2 of 2 starts agree" in repr(fits["s1"])
    with pytest.raises(KeyError, match="nearest labels are 's1'"):
        fits["S1"]


def test_a_group_does_not_depend_on_the_others(trials, fits):
    alone = pybads.fit(gaussian, PARAMS, trials[20:], by="who", n_starts=2, seed=0)
    assert alone["s2"].params == fits["s2"].params


def test_priors_count_only_in_a_map_fit_and_never_in_its_log_likelihood():
    params = {"a": Param(-5, 5, prior=stats.norm(0, 1))}
    ml, best = (fit_once(lambda p, _: -2 * (p["a"] - 1) ** 2, params, method=m) for m in ("ml", "map"))
    assert (ml.params["a"], best.params["a"]) == pytest.approx((1, 0.8), abs=0.03)
    assert best.log_likelihood == pytest.approx(-2 * (best.params["a"] - 1) ** 2)
    assert tuple(best.profile("a")) == pytest.approx(0.8 + np.array([-Z, Z]) / math.sqrt(5), abs=0.005)


def test_integer_periodic_fixed_and_bounded_parameters():
    def log_likelihood(p, _):
        return 20 * np.cos(p["angle"] - 6.2) - len(range(p["k"])) * (p["k"] - 6.6) / 2 - 30 * p["lapse"] - 40

    params = {
        "angle": Param(0, 2 * np.pi, periodic=True),
        "k": Param(0, 9, integer=True),
        "lapse": Param(0, 1),
        "n": Param(fixed=2),
    }
    fit = fit_once(log_likelihood, params)
    assert fit.params == pytest.approx({"angle": 6.2, "k": 3, "lapse": 0, "n": 2}, abs=0.03)
    assert (fit.on_bound, fit.n_params) == (("lapse",), 3)
    assert "On a bound: lapse." in repr(fit)


def test_profile_intervals_are_the_closed_forms(trials, fits):
    y = trials["y"].to_numpy()[:20]
    half = y.std() * math.sqrt(math.expm1(Z**2 / 20))
    assert fits["s1"].profile("mu").interval == pytest.approx((y.mean() - half, y.mean() + half), abs=2e-3)

    def excess(ratio):
        return 20 * (2 * math.log(ratio) + ratio**-2 - 1) - stats.chi2(1).ppf(0.8)

    ends = [y.std() * optimize.brentq(excess, *bracket) for bracket in ((0.1, 1), (1, 10))]
    assert fits["s1"].profile("sigma", level=0.8).interval == pytest.approx(ends, abs=2e-3)


def test_a_profile_refits_a_correlated_parameter():
    precision = np.linalg.inv([[1, 0.95], [0.95, 1]])
    params = dict.fromkeys("ab", Param(-10, 10, plausible=(-2, 2)))
    fit = fit_once(lambda p, _: -0.5 * np.array([*p.values()]) @ precision @ [*p.values()], params)
    assert fit.profile("a").interval == pytest.approx((-Z, Z), abs=0.01)


@pytest.mark.parametrize(
    ("log_likelihood", "param", "interval", "open_ends"),
    [
        (lambda a: 20 * np.log1p(-a), Param(0, 0.9), (0, -math.expm1(-(Z**2) / 40)), (True, False)),
        (lambda a: 0.0, Param(plausible=(0, 1)), (-math.inf, math.inf), (True, True)),
        (lambda a: -((a - 4.2) ** 2) / 4, Param(0, 20, integer=True), (2, 6), (False, False)),
        (lambda a: -(a**2) / 2 if a < 1 else -1e10, Param(-5, 5), (-Z, 1), (False, False)),
        (lambda a: -0.5e8 * (a - 1) ** 2, Param(-5, 5), (1 - Z / 1e4, 1 + Z / 1e4), (False, False)),
        (
            lambda a: Z**2 * np.cos(a - 0.2),
            Param(0, 2 * np.pi, periodic=True),
            0.2 + np.pi / 3 * np.array([-1, 1]),
            (False, False),
        ),
    ],
    ids=["on a bound", "flat", "integer", "cliff", "sharp", "periodic"],
)
@pytest.mark.filterwarnings("ignore:At the estimate, the log-likelihood does not change")
def test_awkward_profiles(log_likelihood, param, interval, open_ends):
    profile = fit_once(lambda p, _: log_likelihood(p["a"]), {"a": param}).profile("a")
    assert profile.interval == pytest.approx(interval, abs=2e-3 * min(1, interval[1] - interval[0]))
    assert profile.open_ends == open_ends


def test_a_profile_that_levels_off_just_past_the_threshold_ends_on_it():
    fit = fit_once(lambda p, _: -2 * p["a"] ** 2 / (1 + p["a"] ** 2), {"a": Param(plausible=(-1, 1))})
    assert [2 * a / math.hypot(1, a) for a in fit.profile("a")] == pytest.approx([-Z, Z], abs=2e-3)


def test_a_profile_says_when_an_end_is_only_where_the_likelihood_fails():
    fit = fit_once(lambda p, _: -(p["a"] ** 2) / 2 if p["a"] < 1 else -math.inf)
    with pytest.warns(StudyWarning, match="may be wider"):
        assert fit.profile("a").interval == pytest.approx((-Z, 1), abs=2e-3)


def test_a_profile_spans_a_second_optimum_that_a_start_found():
    fit = fit_once(
        lambda p, _: -50 * (abs(p["a"]) - 3) ** 2 - 0.5 * (p["a"] < 0),
        n_starts=12,
        options={"max_fun_evals": 25},
    )
    assert fit.profile("a").interval == pytest.approx((-3 - math.sqrt(Z**2 - 1) / 10, 3 + Z / 10), abs=0.01)


def test_a_profile_refuses_a_likelihood_that_has_changed():
    centre = [0.0]
    fit = fit_once(lambda p, _: -((p["a"] - centre[0]) ** 2))
    centre[0] = 1
    with pytest.raises(ValueError, match="has changed"):
        fit.profile("a")


@pytest.mark.parametrize("declared", [True, False])
def test_noise_is_recognised_and_the_winner_is_valued_without_bias(declared):
    """The likelihood is flat, so the best of the starts' own values would be well above 0."""
    rng = np.random.default_rng(1)
    state = rng.bit_generator.state

    def noisy(p, _):
        return (rng.standard_normal(), 1.0) if declared else rng.standard_normal()

    with pytest.warns(StudyWarning):
        fit = fit_once(noisy, n_starts=4, n_repeats=1600, options={"max_fun_evals": 15})
    assert fit.noise == ("supplied" if declared else "inferred")
    assert fit.log_likelihood_sd == pytest.approx(1 / 40, rel=0.1)
    assert abs(fit.log_likelihood) < 0.1
    assert rng.bit_generator.state == state


def test_a_noisy_fit_and_its_profile_are_near_the_exact_ones():
    fit = fit_once(lambda p, _: (-2 * (p["a"] - 1) ** 2 + 0.3 * np.random.randn(), 0.3))
    assert fit.params["a"] == pytest.approx(1, abs=0.25)
    assert fit.profile("a").interval == pytest.approx((1 - Z / 2, 1 + Z / 2), abs=0.12)


def test_impossible_points_are_avoided_and_faults_are_reported():
    assert fit_once(lambda p, _: -((p["a"] - 3) ** 2) if p["a"] > 2 else -math.inf).x == pytest.approx(
        3, abs=0.05
    )
    with pytest.warns(StudyWarning, match="calls of the log-likelihood failed.*math domain|expected a"):
        fit = fit_once(lambda p, _: math.log(p["a"]) - p["a"] / 2)
    assert fit.x == pytest.approx(2, abs=0.1)


def test_a_failed_start_is_recorded_and_the_rest_go_on():
    finished = []

    def log_likelihood(p, _):
        if len(finished) == 1:
            finished.append("crash")
            raise OSError("the licence server is down")
        return -(p["a"] ** 2)

    options = {
        "on_failure": "raise",
        "output_fcn": lambda x, state, stage: stage == "done" and finished.append(1),
    }
    with pytest.warns(StudyWarning, match="1 of 3 starts failed.*licence server"):
        fit = fit_once(log_likelihood, n_starts=3, options=options)
    assert (fit.n_agree, fit.to_frame()["n_failed"].item()) == (2, 1)


def test_a_failed_group_is_recorded_and_cannot_be_compared(trials, fits):
    with pytest.warns(StudyWarning, match="'s2': No result. ZeroDivisionError"):
        partly = fit_once(lambda p, d: gaussian(p, d) + 0 / (len(d) - 12), PARAMS, trials, by="who")
    assert partly.to_frame()["aic"].isna().tolist() == [False, True]
    with pytest.raises(ValueError, match="'partly' has no result for 's2'"):
        pybads.compare({"whole": fits, "partly": partly})


@pytest.mark.parametrize(
    ("log_likelihood", "error", "words"),
    [
        (lambda p, _: p["b"], KeyError, "'b'"),
        (lambda p: 0.0, TypeError, "positional argument"),
        (lambda p, _: np.zeros(2), TypeError, "return their sum"),
        (lambda p, _: None, TypeError, "must return one number"),
        (lambda p, _: -math.inf, ValueError, "was -inf at"),
        (lambda p, _: math.nan, ValueError, "returned nan"),
        (lambda p, _: (0.0, -1.0), ValueError, r"returned \(0.0, -1.0\)"),
    ],
)
def test_a_likelihood_that_never_works_raises(log_likelihood, error, words):
    with pytest.raises(error, match=words):
        fit_once(log_likelihood)


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_starts": 0},
        {"method": "mle2"},
        {"options": {"random_seed": 1}},
        {"options": {"max_fun_eval": 9}},
        {"by": "x"},
        {"data": iter([1, 2])},
    ],
)
def test_a_bad_argument_raises(arguments):
    with pytest.raises(
        (ValueError, TypeError), match="n_starts|method|random_seed|max_fun_evals|DataFrame|use up"
    ):
        fit_once(lambda p, _: 0.0, **arguments)


def test_a_negative_log_likelihood_draws_a_warning(trials):
    with pytest.warns(StudyWarning, match="change its sign"):
        fit_once(lambda p, d: -gaussian(p, d), PARAMS, trials)


def test_missing_responses_are_named_rather_than_skipped():
    def skipping(p, data):
        return -((data["y"] - p["a"]) ** 2).sum()

    data = pd.DataFrame({"who": [1, 1, 2, 2], "y": [1, np.nan, 3, np.nan], "note": None}, list("pqrs"))
    with pytest.raises(ValueError, match="column 'y'.*rows 'q', 's' \\(groups 1, 2\\)"):
        fit_once(skipping, data=data, by="who")
    with pytest.raises(ValueError, match="rows 'q', 's'"):
        fit_once(lambda p, y: skipping(p, {"y": y}), data=data["y"])
    assert fit_once(skipping, data=data, allow_missing=["y"]).x == pytest.approx(2, abs=0.05)


def test_missing_values_are_found_in_arrays_and_dicts_too():
    said = np.array([1, np.nan, 0])
    with pytest.raises(ValueError, match="rows 1\\."):
        fit_once(lambda p, d: -np.sum(((d == 1) - p["a"]) ** 2), data=said)
    with pytest.raises(ValueError, match="column 'said'.*rows 1\\."):
        fit_once(lambda p, d: -np.sum(((d["said"] == 1) - p["a"]) ** 2), data={"rt": said, "said": said})
    unread = {"rt": said, "y": 2}
    assert fit_once(lambda p, d: -((d["y"] - p["a"]) ** 2), data=unread).x == pytest.approx(2, abs=0.05)


def test_reading_a_global_table_in_place_of_the_group_draws_a_warning(trials):
    with pytest.warns(StudyWarning, match="'s1', 's2': .*global variable"):
        fit_once(lambda p, _: gaussian(p, trials), PARAMS, trials, by="who")


@pytest.mark.parametrize("sd", [0, 0.3])
def test_a_parameter_without_effect_draws_a_warning(sd):
    def log_likelihood(p, _):
        return -20 * (p["a"] - 1) ** 2 - p.get("lapse", 0) + sd * np.random.randn()

    with pytest.warns(StudyWarning, match="does not change with 'laspe',"):
        fit_once(log_likelihood, ONE | {"laspe": Param(0, 1)}, options={"max_fun_evals": 60})


def test_a_likelihood_without_its_logarithm_draws_a_warning():
    with pytest.warns(StudyWarning, match="return its logarithm"):
        fit_once(lambda p, _: stats.norm.pdf(p["a"], 1, 0.5))


def test_a_likelihood_may_edit_its_arguments():
    def editing(p, data):
        data -= p.pop("a")
        return -np.sum(data**2)

    data = np.array([1.0, 2.0, 6.0])
    assert fit_once(editing, data=data).x == pytest.approx(3, abs=0.03)
    assert data.tolist() == [1, 2, 6]
    with pytest.raises(ValueError, match="changed its data"):  # Too seldom to be seen beforehand.
        fit_once(lambda p, d: editing(p, d if abs(p["a"] - 3) < 0.05 else d.copy()), data=data)


def test_compare_counts_free_parameters_only(trials, fits):
    centred = fit_once(gaussian, PARAMS | {"mu": Param(fixed=0)}, trials.iloc[::-1], by="who")
    ys = [rows["y"].to_numpy() for _, rows in trials.groupby("who")]
    deviance = sum(len(y) * np.log(np.mean(y**2) / np.var(y)) for y in ys)
    for criterion, penalty in (("aic", 4), ("BIC", np.log(20 * 12))):
        table = pybads.compare({"centred": centred, "free": fits}, criterion).to_frame()
        assert table["difference"].to_dict() == pytest.approx(
            {"free": 0, "centred": deviance - penalty}, abs=0.01
        )


def test_compare_carries_monte_carlo_errors():
    def model(value, sd):
        return fit_once(
            lambda p, _: (value + sd * np.random.randn(), sd), {"a": Param(fixed=0)}, n_repeats=2500
        )

    table = pybads.compare({"a": model(-12, 3), "b": model(-10, 4)}).to_frame()
    assert table.loc["a", "difference_sd"] == pytest.approx(2 * 5 / 50, rel=0.05)
    assert table.loc["a", "difference"] == pytest.approx(4, abs=0.8)


def test_compare_refuses_unlike_fits(trials, fits):
    fixed = {"mu": Param(fixed=0), "sigma": Param(fixed=1)}
    cases = {
        "different data for 's1'": fit_once(gaussian, fixed, trials[1:], by="who"),
        "different groups: only one has 's2'": fit_once(gaussian, fixed, trials[:20], by="who"),
        "same, known number of observations": fit_once(gaussian, fixed, trials, by="who", n_obs=7),
        "must be a Fit": fits.to_frame(),
    }
    for words, other in cases.items():
        with pytest.raises((ValueError, TypeError), match=words):
            pybads.compare({"one": fits, "other": other}, "bic")
    with pytest.raises(ValueError, match="dict of two or more"):
        pybads.compare(fits)


@pytest.fixture(scope="module")
def recovery():
    design = pd.DataFrame({"y": np.zeros(4)})
    return pybads.recover(
        gaussian,
        PARAMS | {"sigma": Param(fixed=0.3)},
        design,
        simulate=lambda p, data, rng: p["mu"] + np.array([0, 0.1, 0.3, 0.6]),
        response="y",
        n_datasets=4,
        n_starts=1,
        seed=0,
    )


@pytest.mark.filterwarnings("ignore:simulate gives the same data set")
def test_recovery_finds_a_planted_bias(recovery):
    columns = ["bias", "bias_sd", "rmse", "correlation", "n_on_bound"]
    assert recovery.summary().loc["mu", columns].tolist() == pytest.approx([0.25, 0, 0.25, 1, 0], abs=0.01)
    assert np.floor(np.sort(recovery.to_frame()["true_mu"])).tolist() == [-2, -1, 0, 1]


def test_recovery_from_fits_gives_each_its_own_design_and_noise(trials, fits):
    seen = []

    def simulate(p, data, rng):
        seen.append((p, len(data), rng.random()))
        return data.assign(y=rng.normal(p["mu"], p["sigma"], len(data)))

    pybads.recover(
        gaussian, PARAMS, trials, by="who", simulate=simulate, truths=fits, n_datasets=3, n_starts=1
    )
    del seen[3:]  # Later calls test the simulator.
    assert [item[:2] for item in seen] == [
        (fits["s1"].params, 20),
        (fits["s2"].params, 12),
        (fits["s1"].params, 20),
    ]
    assert len({item[2] for item in seen}) == 3
    with pytest.raises(TypeError, match="response="):
        pybads.recover(gaussian, PARAMS, trials, simulate=lambda p, data, rng: data["y"])


def test_results_survive_saving_and_pickling(trials, fits, recovery, tmp_path):
    fits.save(tmp_path / "fits")
    recovery.save(tmp_path / "recovery")
    loaded = Fits.load(tmp_path / "fits")
    assert loaded.to_frame().equals(fits.to_frame())
    assert Recovery.load(tmp_path / "recovery").to_frame().equals(recovery.to_frame())
    assert pickle.loads(pickle.dumps(fit_once(lambda p, _: -abs(p["a"])))).x == pytest.approx(0, abs=0.01)
    with pytest.raises(FileExistsError):
        fits.save(tmp_path / "fits")
    with pytest.raises(ValueError, match="data is not what"):
        loaded.attach(gaussian, PARAMS, trials.assign(y=0.0))


def test_the_files_of_the_first_release_open(trials):
    saved = Path(__file__).parent / "saved"
    assert Fit.load(saved / "fits-2.0.zip")["s1"].log_likelihood == pytest.approx(
        peak(trials["y"][:20]), abs=0.01
    )
    assert Fit.load(saved / "fits-2.0.zip").attach(gaussian, PARAMS, trials)["s2"].n_obs == 12
    assert Recovery.load(saved / "recovery-2.0.zip").summary().loc["mu", "bias"] == pytest.approx(
        0.25, abs=0.01
    )


def test_names_stay_text_in_tables_and_plots(recovery):
    name, label = "$\\oops$ <b>", "<script>$\\x$"
    data = pd.DataFrame({"aic": [label, "z"]})
    fits = fit_once(lambda p, _: -(p[name] ** 2), {name: Param(-5, 5)}, data, by="aic")
    comparison, profile = pybads.compare({label: fits, name: fits}), fits[label].profile(name)
    assert fits.to_frame()[["aic", "aic_"]].iloc[0].tolist() == [label, fits[label].aic]
    for shown in (fits, fits[label], comparison, profile):
        html = shown._repr_html_()
        assert "&lt;" in html
        assert "<script>" not in html
        assert "<b>" not in html
        shown.plot().canvas.draw()  # Mathematics with an unknown command would raise.
    ax = plt.subplots()[1]
    assert recovery.plot(ax=ax) is ax.figure
    assert ax.lines[1].get_xydata() == pytest.approx(np.column_stack([recovery.truths, recovery.estimates]))
    plt.close("all")
