"""Stacking, on runs made by hand for targets whose answers are known."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from pyvbmc import SVBMC, VariationalPosterior
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.svbmc.utils import find_init_bounds, overlay_corner_plot

matplotlib.use("agg")
LOG_EVIDENCE = -7.0


def two_modes(x):
    return LOG_EVIDENCE + np.logaddexp(
        np.log(0.2) + stats.norm.logpdf(x, -4, 0.5), np.log(0.8) + stats.norm.logpdf(x, 3, 0.5)
    )


def run(centres, weights=None, *, plausible=5.0, error=0.0, sd=0.0, stable=True, bound=20.0):
    """A posterior with components of SD about 0.5, and the statistics that an honest run would report."""
    pt = ParameterTransformer(1, -bound, bound, -plausible, plausible)
    means = pt(np.array(centres)[:, None])
    scales = 0.5 * np.exp(-pt.log_abs_det_jacobian(means))
    weights = np.full(len(means), 1 / len(means)) if weights is None else np.array(weights)
    mixture = GaussianMixture(weights, means, scales[:, None, None])
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(30)
    u = (means + scales[:, None] * nodes).reshape(-1, 1)
    values = two_modes(pt.inverse(u)[:, 0]) + pt.log_abs_det_jacobian(u) + error
    log_joints, log_q = (
        np.reshape([values, mixture.log_pdf(u)], (2, -1, 30)) @ node_weights / node_weights.sum()
    )
    elbo = weights @ (log_joints - log_q)
    report = {"elbo": elbo, "log_evidence": elbo, "log_evidence_sd": sd, "stable": stable}
    report |= {"I_sk": log_joints[None], "J_sjk": np.full((1, len(means), len(means)), sd**2)}
    report["uncertainty_handling_level"] = 2 * (sd > 0)
    return VariationalPosterior(
        1, parameter_transformer=pt, mixture=mixture, stats=report, names=["a"], rng=0
    )


def stack(runs, version="all-weights", **keywords):
    stacked = SVBMC(runs, seed=0, display=False, **keywords)
    stacked.optimize(version=version)
    return stacked


@pytest.mark.parametrize("version", ["all-weights", "posterior-only"])
def test_runs_on_separate_modes_recover_the_target(version):
    runs = [run([-4.0]), run([3.0], plausible=0.1), run([3.0], plausible=12)]
    stacked = stack(runs, version)
    assert (stacked.M, stacked.K, stacked.D, stacked.w.shape) == (3, [1, 1, 1], 1, (1, 3))
    assert stacked.w[0, 0] == pytest.approx(0.2, abs=0.005)
    assert (stacked.elbo, stacked.log_evidence) == pytest.approx([LOG_EVIDENCE] * 2, abs=0.005)
    assert stacked.entropy == pytest.approx(
        stats.norm(0, 0.5).entropy() + stats.entropy([0.2, 0.8]), abs=0.01
    )
    assert stacked.elbo_details["headline_method"] == "raw"

    posterior, x = stacked.posterior, np.array([[-4.2], [3.4]])
    assert posterior.log_pdf(x) == pytest.approx(two_modes(x[:, 0]) - LOG_EVIDENCE, abs=0.03)
    mean, cov = posterior.moments()
    assert (mean.item(), cov.item()) == pytest.approx((1.6, 0.25 + 0.16 * 49), rel=0.02)
    assert np.mean(stacked.sample(20_000) < 0) == pytest.approx(0.2, abs=0.015)
    assert np.mean(stacked.sample(1000, balance_flag=True) < 0) == pytest.approx(stacked.w[0, 0], abs=1e-3)
    assert all(vp.w.tolist() == [[1]] for vp in runs)


def test_versions_differ_in_what_they_may_reweight():
    runs = [run([-4.0, 3.0, 4.5])] * 2
    assert stack(runs).w.reshape(2, 3).sum(axis=0) == pytest.approx([0.2, 0.8, 0], abs=0.01)
    for version in ("posterior-only", "ns"):
        stacked = stack(runs, version)
        assert stacked.w.reshape(2, 3).sum(axis=0) == pytest.approx([1 / 3] * 3)
        assert stacked.elbo == pytest.approx(runs[0].stats["elbo"], abs=0.03)


def test_evidence_counts_a_shared_mode_once():
    stacked = stack([run([-4.0, 3.0], [0.2, 0.8]), run([3.0]), run([-4.0])])
    assert (stacked.log_evidence, stacked.log_evidence_sd) == pytest.approx((LOG_EVIDENCE, 0), abs=0.01)


@pytest.mark.parametrize("gap", [0.4, 20.0])
def test_runs_that_overlap_and_disagree_widen_the_error(gap, capsys, monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])
    assert stack([run([3.0]), run([3.0], error=gap)]).log_evidence_sd == pytest.approx(gap / 2)
    assert ("disagree on the evidence" in capsys.readouterr().out) == (gap > 1)


def test_evidence_of_runs_that_differ_slightly_is_their_mean():
    runs = [run([centre]) for centre in (2.8, 3.0, 3.2)]
    for vp in runs:
        vp.stats["log_evidence"] = LOG_EVIDENCE
    assert stack(runs).log_evidence == pytest.approx(LOG_EVIDENCE, abs=0.005)


def test_vague_run_hardly_moves_the_evidence():
    stacked = stack([run([-4.0, 3.0], [0.2, 0.8], error=error, sd=error) for error in (0.0, 1.5)])
    assert stacked.log_evidence == pytest.approx(LOG_EVIDENCE, abs=0.02)


def test_noisy_runs_do_not_favour_the_luckiest():
    errors = 0.3 * stats.norm.ppf((np.arange(12) + 0.5) / 12)
    runs = [run([-4.0, 3.0], [0.2, 0.8], error=error, sd=0.3) for error in errors]
    assert stack(runs, noisy=False).elbo > LOG_EVIDENCE + 0.45
    stacked = stack(runs)
    assert (stacked.elbo, stacked.log_evidence) == pytest.approx([LOG_EVIDENCE] * 2, abs=0.12)
    assert stacked.elbo_details["headline_method"] == "shrunk_two_level"
    assert stacked.noise_status_source == ("recorded",) * 12


def test_shrinkage_keeps_real_differences_between_modes():
    stacked = stack([run([-4.0], sd=1.0), run([3.0], sd=1.0)])
    assert stacked.w[0] == pytest.approx([0.2, 0.8], abs=0.01)
    assert stacked.elbo_sd == pytest.approx(np.hypot(0.2, 0.8), abs=0.02)


def test_unusable_runs_are_dropped_or_refused():
    good, unstable, vague = run([3.0]), run([3.0], stable=False), run([3.0], sd=3.0)
    assert SVBMC([good, unstable, good], display=False).vp_list == [good, good]
    assert SVBMC([good, unstable], keep_unstable=True, display=False).M == 2
    for runs, keywords, message in [
        ([good, unstable, vague], {}, "Expected at least 2"),
        ([good, good], {"M_min": 3}, "Expected at least 3"),
        ([good, run([3.0], bound=30.0)], {}, "same hard bounds"),
        ([good, (good, {})], {}, r"vp_list\[1\]"),
        ([], {}, "Expected at least"),
    ]:
        with pytest.raises(ValueError, match=message):
            SVBMC(runs, **keywords)
    with pytest.raises(ValueError, match="limit"):
        stack([good] * 6000)


def test_saved_stack_goes_on_with_the_same_draws(tmp_path):
    stacked = stack([run([-4.0]), run([3.0])])
    stacked.save(tmp_path / "stack")
    loaded = SVBMC.load(tmp_path / "stack")
    assert (loaded.elbo, loaded.elbo_details) == (stacked.elbo, stacked.elbo_details)
    assert np.array_equal(loaded.sample(9), stacked.sample(9))


def test_plots_and_starting_box():
    assert stack([run([3.0])]).plot(500, bins=10).axes[0].get_xlabel() == "a"
    rng = np.random.default_rng(0)
    figure = overlay_corner_plot([rng.normal(0, 0.2, (500, 2)), rng.normal(5, 1, (900, 2))], ["_a", "$b$"])
    assert [text.get_text() for text in figure.legends[0].texts] == ["_a", r"\$b\$"]
    assert figure.axes[0].get_xlim()[0] < 0 < 6 < figure.axes[0].get_xlim()[1]
    tallest = max(patch.get_xy()[:, 1].max() for patch in figure.axes[0].patches)
    assert 0.3 < tallest < figure.axes[0].get_ylim()[1] < 1
    plt.close("all")
    assert np.array(find_init_bounds(np.zeros((1, 2)), 9, PUB=[3, 4])).tolist() == [[0, 0], [3, 4]]
    with pytest.raises(ValueError, match="as an array"):
        find_init_bounds(0, 1)
