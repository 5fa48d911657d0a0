"""Standard errors, intervals for all groups, diagnostics and tables, against independent values."""

import math
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import pybads
from pybads import Fit, Fits, Param, StudyWarning
from pybads.study import uncertainty

matplotlib.use("Agg")
Z = 1.959964
WIDE = Param(-10, 10, plausible=(-2, 2))
COV = np.array([[0.04, 0.054, 0], [0.054, 0.09, 0], [0, 0, 0.01]])


def fit_once(log_likelihood, params, data=None, **arguments):
    return pybads.fit(log_likelihood, params, data, **{"n_starts": 1, "seed": 0} | arguments)


def errors_of(fit):
    return list(fit.standard_errors.values())


def correlated(p, _):
    x = np.array([*p.values()]) - 0.5
    return -0.5 * x @ np.linalg.solve(COV, x)


def test_errors_are_nists_certified_ones():
    """DanWood of NIST's Statistical Reference Datasets (Daniel & Wood, 1980), at its residual SD."""
    x = np.array([1.309, 1.471, 1.490, 1.565, 1.611, 1.680])
    y = np.array([2.138, 3.421, 3.597, 4.340, 4.882, 5.660])
    fit = fit_once(
        lambda p, _: stats.norm.logpdf(y, p["b1"] * x ** p["b2"], 3.2853114039e-2).sum(),
        {"b1": Param(0.01, 10), "b2": Param(0, 10)},
    )
    assert fit.x == pytest.approx([7.6886226176e-1, 3.8604055871], rel=2e-3)
    assert errors_of(fit) == pytest.approx([1.8281973860e-2, 5.1726610913e-2], rel=0.02)


def test_the_covariance_of_a_collinear_regression_is_that_of_statsmodels():
    api = pytest.importorskip("statsmodels.api")
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(300), 20 + rng.normal(size=300), rng.normal(size=300)])
    y = rng.random(300) < special.expit(X @ [-10, 0.5, 1])
    fit = fit_once(
        lambda p, _: special.log_expit(np.where(y, 1, -1) * (X @ [*p.values()])).sum(),
        {"a": Param(-40, 40), "b": Param(-2, 2), "c": Param(0.01, 10, log=True)},
    )
    assert fit.cov.to_numpy() == pytest.approx(api.Logit(y, X).fit(disp=False).cov_params(), rel=0.01)
    assert fit.curvature.func_count < 50


def test_a_prior_adds_its_precision_to_a_map_fit():
    fit = fit_once(lambda p, _: -2 * (p["a"] - 1) ** 2, {"a": Param(-5, 5, prior=stats.norm())}, method="map")
    assert errors_of(fit) == pytest.approx([5**-0.5], rel=1e-3)


@pytest.mark.parametrize(
    ("log_likelihood", "tolerance"),
    [
        (lambda p, d: float(np.float32(correlated(p, d) - 5000)), 0.05),
        (lambda p, d: math.floor(4 * correlated(p, d)) / 4, 0.1),
        (lambda p, d: (correlated(p, d) + np.random.randn(), 1.0), 0.15),
    ],
    ids=["few digits", "steps", "noise"],
)
def test_errors_of_rough_and_noisy_functions(log_likelihood, tolerance):
    fit = fit_once(log_likelihood, dict.fromkeys("abc", WIDE))
    assert errors_of(fit) == pytest.approx(np.sqrt(COV.diagonal()), rel=tolerance)
    assert fit.cov.loc["a", "b"] / math.prod(errors_of(fit)[:2]) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("combine", [np.add, np.multiply])
@pytest.mark.parametrize("sd", [0, 1])
def test_parameters_that_trade_off_have_no_error(combine, sd):
    def log_likelihood(p, _):
        return -0.5 * ((combine(p["a"], p["b"]) - 3) / 0.1) ** 2 - 2 * p["c"] ** 2 + sd * np.random.randn()

    fit = fit_once(log_likelihood, {"a": Param(0.8, 4), "b": Param(0.8, 4), "c": WIDE}, n_starts=2)
    assert np.isnan(errors_of(fit)[:2]).all()
    if not sd:
        assert fit.standard_errors["c"] == pytest.approx(0.5, rel=0.01)
        assert "a and b trade off" in repr(fit)


def test_a_ridge_that_ends_on_a_bound_is_no_peak():
    def log_likelihood(p, _):
        return -0.5 * ((p["a"] * p["b"] - 3) / 0.1) ** 2 - 0.1 * p["a"] - 2 * p["c"] ** 2

    params = {"a": Param(1, 4), "b": Param(0.1, 4), "c": WIDE}
    fit = fit_once(log_likelihood, params, start={"a": 1, "b": 3, "c": 0})
    assert fit.summary()["note"].tolist() == ["on a bound", "trades off", ""]
    assert "a and b trade off" in repr(fit)


def test_each_kind_of_unsound_error_is_marked():
    def log_likelihood(p, _):
        plateau = p["plateau"] ** 2 / (1 + p["plateau"] ** 2)
        return (
            -30 * p["bound"] - (p["k"] - 3) ** 2 - plateau - 1e-3 * p["flat"] ** 2 - 2 * p["sound"] ** 2 - 1
        )

    params = {"bound": Param(0, 1), "k": Param(0, 9, integer=True)} | dict.fromkeys(
        ["plateau", "flat", "sound"], WIDE
    )
    summary = fit_once(log_likelihood, params).summary()
    assert summary["note"].tolist() == ["on a bound", "integer", "not quadratic", "not fixed", ""]
    assert summary["standard_error"].tolist() == pytest.approx([np.nan] * 4 + [0.5], rel=0.01, nan_ok=True)


def by_condition(p, data):
    return -0.5 * ((data["y"].to_numpy() - p["mean"][data["condition"]]) / 0.6) ** 2


@pytest.fixture
def trials():
    conditions = ["hard"] * 4 + ["easy"] * 9 + ["hard"] * 4
    return pd.DataFrame(
        {"who": ["s1"] * 4 + ["s2"] * 13, "condition": conditions, "y": np.sin(np.arange(17))}
    )


PARAMS = {"mean": Param(-5, 5, by="condition")}


def test_groups_with_different_levels_get_errors_intervals_and_figures(trials, tmp_path):
    fits = fit_once(by_condition, PARAMS, trials, by="who")
    cells = trials.groupby(["who", "condition"])["y"].agg(["mean", "size"])
    assert fits.to_frame()["n_params"].tolist() == [1, 2]
    assert fits["s2"].params["mean"]["easy"] == pytest.approx(cells["mean"].iloc[1], abs=0.01)
    assert fits.standard_errors.loc["s1"].to_dict() == pytest.approx(
        {"mean[easy]": np.nan, "mean[hard]": 0.3}, rel=1e-3, nan_ok=True
    )
    intervals = fits.intervals("mean", checkpoint=tmp_path / "study")
    table = intervals.to_frame()
    assert table["parameter"].tolist() == ["mean[hard]", "mean[easy]", "mean[hard]"]
    assert table["upper"].to_numpy() == pytest.approx(
        cells["mean"] + Z * 0.6 / cells["size"] ** 0.5, abs=5e-3
    )
    assert fits["s2"].wald_intervals()["mean[easy]"] == pytest.approx(
        intervals["s2", "mean[easy]"].interval, abs=0.01
    )
    assert fits.intervals("mean", checkpoint=tmp_path / "study").to_frame().equals(table)
    intervals.save(tmp_path / "intervals")
    assert type(intervals).load(tmp_path / "intervals").to_frame().equals(table)
    for shown in (fits, intervals):
        mean = next(line for line in shown.plot().axes[1].lines if line.get_marker() == "D")
        assert mean.get_xdata() == pytest.approx([cells["mean"].iloc[[0, 2]].mean()], abs=0.01)
    plt.close("all")
    with pytest.raises(ValueError, match="free parameters"):
        fits.intervals("men")


def test_errors_are_saved_and_a_slow_model_is_called_only_on_request(trials, tmp_path, monkeypatch):
    fit_once(by_condition, PARAMS, trials, by="who").save(tmp_path / "quick")
    assert Fits.load(tmp_path / "quick")["s2"].standard_errors["mean[easy]"] == pytest.approx(0.2, rel=1e-3)

    monkeypatch.setattr(uncertainty, "QUICK_SECONDS", 0)
    fit = fit_once(by_condition, PARAMS, trials[:4])
    fit.save(tmp_path / "slow")
    assert "call compute_errors()" in repr(fit)
    with pytest.raises(RuntimeError, match="attach"):
        Fit.load(tmp_path / "slow").standard_errors  # noqa: B018
    loaded = Fit.load(tmp_path / "slow").attach(by_condition, PARAMS, trials[:4])
    assert errors_of(loaded.compute_errors()) == pytest.approx([0.3], rel=1e-3)


def test_stored_errors_and_intervals_open(trials):
    saved = Path(__file__).parent / "saved"
    fits = Fits.load(saved / "fits-by-level-2.0.zip")
    assert errors_of(fits["s2"]) == pytest.approx([0.2, 0.3], rel=1e-3)
    assert math.isnan(fits.attach(by_condition, PARAMS, trials)["s1"].params["mean"]["easy"])
    lower, upper = pybads.Intervals.load(saved / "intervals-2.0.zip")["s1", "mean[hard]"]
    assert upper - lower == pytest.approx(0.6 * Z, abs=0.01)


def test_a_changed_model_gives_no_errors_and_does_not_block_saving(tmp_path):
    centre = [0.0]
    fit = fit_once(lambda p, _: -((p["a"] - centre[0]) ** 2), {"a": WIDE})
    centre[0] = 1
    fit.save(tmp_path / "fit")
    assert Fit.load(tmp_path / "fit").curvature is None
    with pytest.raises(ValueError, match="has changed"):
        fit.standard_errors  # noqa: B018


@pytest.mark.parametrize("lowest", [1e-3, 0])
def test_an_interval_that_spans_decades(lowest):
    """The data limit K only from below. V is linear, and so is profiled out in closed form."""
    dose = np.linspace(0.1, 2, 12)
    rate = 50 * dose / (100 + dose) + np.random.default_rng(3).normal(0, 0.03, 12)

    def log_likelihood(p, _=None):
        return -0.5 * np.sum(((rate - p["V"] * dose / (p["K"] + dose)) / 0.03) ** 2)

    def exact(K):
        shape = dose / (K + dose)
        return log_likelihood({"V": shape @ rate / (shape @ shape), "K": K})

    profile = fit_once(log_likelihood, dict.fromkeys("VK", Param(lowest, 1e6)), n_starts=2).profile("K")
    lower = optimize.brentq(lambda K: exact(K) - exact(1e6) + Z**2 / 2, 1, 1e3)
    assert profile.interval == pytest.approx((lower, 1e6), rel=0.02)
    ax = profile.plot().axes[0]
    assert "1e+06 (open)" in ax.get_title()
    assert [len(line.get_xdata()) for line in ax.lines if line.get_marker() in ("<", ">")] == [0, 1]
    plt.close("all")


def test_a_noisy_interval_spans_the_optima_that_the_starts_found():
    def log_likelihood(p, _):
        return -0.5 * ((abs(p["a"]) - 2) / 0.2) ** 2 + np.random.randn(), 1.0

    profile = fit_once(log_likelihood, {"a": Param(-5, 5)}, n_starts=6).profile("a")
    assert profile.interval == pytest.approx((-2 - 0.2 * Z, 2 + 0.2 * Z), abs=0.15)
    assert "spans separate optima" in repr(profile)


@pytest.mark.filterwarnings("error")
def test_an_estimate_that_is_close_to_its_bound_but_precise_draws_no_suspicion():
    fit = fit_once(lambda p, _: 9 - 0.5 * ((p["farads"] - 5e-12) / 5e-14) ** 2, {"farads": Param(0, 1e-6)})
    assert fit.on_bound == ()
    assert fit.summary().as_text().loc["farads", "standard_error"] == "5.0e-14"


def test_only_a_loss_is_told_to_change_its_sign():
    """The true log-likelihood is positive too, and highest in a corner of the bounds."""
    sample, params = (
        np.random.default_rng(0).normal(0, 0.01, 100),
        {"mu": Param(0.02, 1), "sd": Param(0.05, 1)},
    )
    fit = fit_once(lambda p, x: stats.norm.logpdf(x, p["mu"], p["sd"]), params, sample)
    assert (fit.on_bound, fit.warnings) == (("mu", "sd"), ())
    with pytest.warns(StudyWarning, match="change its sign"):
        fit_once(lambda p, x: -stats.norm.logpdf(x, p["mu"], p["sd"]), params, sample + 0.4)


def test_a_weight_of_zero_does_not_make_a_parameter_look_misspelt():
    params = {"weight": Param(0, 1), "rate": Param(0, 1)}
    assert fit_once(lambda p, _: -1 - 9 * p["weight"] * (1 + p["rate"]), params).warnings == ()
