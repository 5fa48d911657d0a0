"""PyMC models as targets."""

import numpy as np
import pytest
from scipy import special, stats

from pyvbmc import VBMC, PyMCTarget
from pyvbmc.pymc import UnsupportedModel

pm = pytest.importorskip("pymc")
pmd = pytest.importorskip("pymc.dims")
az = pytest.importorskip("arviz")
pt = pytest.importorskip("pytensor.tensor")
QUIET = {"display": "off"}
READINGS = np.array([0.8, -0.4])


@pytest.fixture(scope="module")
def target():
    """Three conjugate pairs, so that the posterior and the evidence are known."""
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        level = pm.Normal("level", 0, 1, dims="site")
        rate = pm.Gamma("rate", 2, 1, initval=0.5)
        share = pm.Beta("share", 2, 2)
        pm.Deterministic("double", 2 * rate)
        pm.Normal("reading", level, 1, observed=pm.Data("readings", READINGS), dims="site")
        pm.Poisson("count", rate, observed=6)
        pm.Binomial("hits", 10, share, observed=7)
    return PyMCTarget(model, seed=0)


def test_layout(target):
    assert (target.D, target.names, target.shapes) == (4, ["level", "rate", "share"], [(2,), (), ()])
    assert target.coordinate_names == ["level[0]", "level[1]", "rate_log__", "share"]
    assert list(target.kept) == ["rate"]
    assert (target.lb.tolist(), target.ub.tolist()) == ([[-np.inf] * 3 + [0]], [[np.inf] * 3 + [1]])
    x = target.from_model_variables({"level": [1, 2], "rate": np.e, "share": 0.25})
    assert x == pytest.approx([1, 2, 1, 0.25])
    assert target.flatten(target.unflatten(x)).tolist() == x.tolist()
    assert target.to_model_variables([x, x])["rate"] == pytest.approx([np.e] * 2)
    assert "rate_log__" in str(target)
    assert target.model.rvs_to_initial_values[target.model["rate"]] == 0.5


def test_log_joint_has_the_jacobian_and_frozen_data(target):
    x = np.array([0.1, 0.2, np.log(3), 0.6])
    expected = stats.norm.logpdf([*x[:2], *(READINGS - x[:2])]).sum() + stats.gamma.logpdf(3, 2)
    expected += stats.poisson.logpmf(6, 3) + stats.beta.logpdf(0.6, 2, 2) + stats.binom.logpmf(7, 10, 0.6)
    pm.set_data({"readings": [9.0, 9.0]}, model=target.model)
    assert target.log_joint_no_jacobian(x) == pytest.approx(expected)
    assert target.log_joint(x) == pytest.approx(expected + np.log(3))
    pm.set_data({"readings": READINGS}, model=target.model)
    assert target.log_joint([0, 0, 0, 1]) == -np.inf


def test_setup_finds_the_peak_within_its_budget(target):
    assert target.x0[0, :3] == pytest.approx([0.4, -0.2, np.log(4)], abs=0.02)
    assert (target.pub - target.plb)[0, :3] == pytest.approx(4 / np.sqrt([2, 2, 8]), rel=0.05)
    X, y = target.setup_evaluations
    assert 0 < len(X) <= target.setup_cost <= 40
    assert y == pytest.approx([target.log_joint(x) for x in X])


def test_inference_and_the_way_back_to_pymc(target, tmp_path):
    vbmc = VBMC(target, options=QUIET, seed=0)
    vp, results = vbmc.optimize()
    evidence = stats.norm.logpdf(READINGS, 0, np.sqrt(2)).sum() + stats.nbinom.logpmf(6, 2, 0.5)
    assert results["log_evidence"] == pytest.approx(evidence + stats.betabinom.logpmf(7, 10, 2, 2), abs=0.1)
    assert results["evaluation_budget"]["used"] == target.setup_cost + results["func_count"]
    assert vbmc.target is target

    tree = target.to_arviz(vp, 2000)
    means = az.summary(tree, kind="stats", round_to=3)["mean"]
    assert means[["level[south]", "rate", "share"]].to_numpy() == pytest.approx([-0.2, 4, 9 / 14], abs=0.15)
    tree = pm.compute_deterministics(tree, model=target.model, extend_dataset=True, progressbar=False)
    assert np.array_equal(tree.posterior["double"], 2 * tree.posterior["rate"])
    predicted = pm.sample_posterior_predictive(tree, model=target.model, random_seed=0, progressbar=False)
    assert predicted.posterior_predictive["count"].mean().item() == pytest.approx(4, abs=0.3)

    vbmc.save(tmp_path / "run")
    assert VBMC.load(tmp_path / "run").optimize()[1]["func_count"] > results["func_count"]


@pytest.mark.parametrize(
    "keywords", [{"lower_bounds": -9}, {"log_prior": sum}, {"options": {"vectorized_target": True}}]
)
def test_arguments_that_contradict_the_model(target, keywords):
    with pytest.raises(ValueError, match="PyMCTarget"):
        VBMC(target, **keywords)


def test_given_start_and_box_with_upper_limits_and_a_dropped_transform():
    with pm.Model() as model:
        pm.TruncatedNormal("debt", 0, 1, upper=2)
        pm.Uniform("pair", [0, 1], [1, 5])
        pm.HalfNormal("size", default_transform=None)
    start, bounds = {"debt": 1, "pair": [0.5, 2], "size": 1}, {"debt": (-1, 1.5), "size": (0.5, 2)}
    target = PyMCTarget(model, start=start, plausible_bounds=bounds | {"pair": ([0.1, 1.5], [0.9, 4])})
    assert target.setup_cost == 1
    assert target.x0[0] == pytest.approx([0, 0.5, 2, 0])
    assert (target.plb[0, 0], target.pub[0, 0]) == pytest.approx(np.log([0.5, 3]))
    expected = stats.norm.logpdf(1) - special.log_ndtr(2) - np.log(4) + stats.halfnorm.logpdf(1)
    assert target.log_joint(target.x0) == pytest.approx(expected)
    with pytest.raises(ValueError, match="debt must lie strictly between"):
        target.from_model_variables(start | {"debt": 2})


def test_model_without_a_gradient_uses_its_prior():
    import pytensor

    @pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def simulator(theta):
        return np.array(stats.norm.logpdf(1, theta, 1))

    with pm.Model() as model:
        pm.Potential("fit", simulator(pm.Normal("theta", 0, 3)))
    target = PyMCTarget(model, seed=0)
    assert (target.plb.item(), target.pub.item()) == pytest.approx((-3, 3), abs=0.8)
    results = VBMC(target, options=QUIET, seed=0).optimize()[1]
    assert results["log_evidence"] == pytest.approx(stats.norm.logpdf(1, 0, np.sqrt(10)), abs=0.05)


def test_improper_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), 0.1, observed=5.0)
    target = PyMCTarget(model, seed=0)
    assert [target.plb.item(), target.pub.item()] == pytest.approx([4.8, 5.2], abs=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Poisson("a", 3), "int64"),
        (lambda: pm.Dirichlet("a", np.ones(3)), "Simplex"),
        (lambda: pm.Uniform("a", 0, pm.HalfNormal("b")), r"depend on \['b'\]"),
        (lambda: pm.Wald("a", 1, 1, alpha=pm.HalfNormal("b")), r"depend on \['b'\]"),
        (lambda: pmd.Uniform("a", 0, pmd.HalfNormal("b"), default_transform=None), "depend on"),
        (lambda: pm.Censored("a", pm.Normal.dist(), 0, None), "mass on single values"),
        (lambda: pmd.Censored("a", pmd.Normal.dist(), lower=0), "mass on single values"),
        (lambda: pm.HurdleGamma("a", 0.5, 2, 1), "mass on single values"),
        (lambda: None, "no free variables"),
    ],
)
def test_unsupported_models(build, message):
    with pm.Model() as model:
        build()
    with pytest.raises(UnsupportedModel, match=message):
        PyMCTarget(model)


def sites(values):
    return pmd.as_xtensor(np.array(values, dtype=float), dims="site")


@pytest.mark.filterwarnings("ignore:No safe default transform")
def test_limits_come_from_the_distribution_and_not_only_from_its_transform():
    with pm.Model(coords={"site": ["north", "south"], "day": [1, 2, 3]}) as model:
        pm.Truncated("short", pm.Gamma.dist(10, 1), upper=0.5)
        pm.Truncated("share", pm.Beta.dist(2, 2), lower=[-1, 0.2])
        pm.Wald("time", 1, 2, alpha=3)
        pm.Mixture("either", [0.5, 0.5], [pm.Uniform.dist(-1, 1), pm.HalfNormal.dist()])
        pm.Mixture("steps", [0.5, 0.5], pm.Uniform.dist([0, 1], [2, 3]), default_transform=None)
        pm.Uniform("narrow", 2, 3, default_transform=pm.distributions.transforms.log)
        pmd.Normal("level", 0, 1, dims=("site", "day"))
        pmd.HalfNormal("scale", 1, dims="site")
        pmd.TruncatedNormal("floor", 0, 1, lower=sites([1, 2]), dims=("site", "day"))
    target = PyMCTarget(model, seed=0, setup_budget=1)
    expected = {
        "short": (0, 0.5),
        "share": ([0, 0.2], 1),
        "time": (3, np.inf),
        "either": (-1, np.inf),
        "steps": (0, 3),
        "narrow": (2, 3),
        "level": (-np.inf, np.inf),
        "scale": (0, np.inf),
        "floor": ([[1], [2]], np.inf),
    }
    for name, ends in expected.items():
        assert all(np.all(ours == end) for ours, end in zip(target.support[name], ends, strict=True)), name
    for x in (target.x0, target.plb, target.pub):
        assert np.isfinite(target.log_joint(x))


def test_a_model_written_with_dims_has_its_evidence_and_labels():
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        level = pmd.Normal("level", 0, 1, dims="site")
        pmd.Normal("reading", level, 1, observed=sites(READINGS))
        pm.Wald("time", 1, 2, alpha=3)
        pm.Truncated("short", pm.Gamma.dist(2, 1), upper=3)
    target = PyMCTarget(model, seed=0)
    vp, results = VBMC(target, options=QUIET, seed=0).optimize()
    assert results["log_evidence"] == pytest.approx(stats.norm.logpdf(READINGS, 0, np.sqrt(2)).sum(), abs=0.1)
    assert target.to_arviz(vp).posterior["level"].sel(site="north").mean() == pytest.approx(0.4, abs=0.1)
