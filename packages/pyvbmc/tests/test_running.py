"""Running VBMC: results, views of the run, kinds of target, and the ways to drive it."""

import logging
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import special, stats

from pyvbmc import SVBMC, VBMC

matplotlib.use("agg")
MEAN = np.array([0.3, -0.5])


def normal(x):
    """Normalised, with SD 0.5. It takes one point or several."""
    return -2 * np.sum((x - MEAN) ** 2, axis=-1) - np.log(np.pi / 2)


def make(fun=normal, keywords=None, **options):
    return VBMC(fun, [0, 0], -5, 5, -2, 2, {"display": "off"} | options, seed=0, **(keywords or {}))


@pytest.fixture(scope="module")
def finished():
    vbmc = make(names=["a", "b"])
    return vbmc, *vbmc.optimize()


def test_results(finished):
    vbmc, vp, results = finished
    assert (results["elbo"], results["log_evidence"]) == pytest.approx((0, 0), abs=0.05)
    assert results["message"] == "Inference terminated: variational solution stable."
    assert (results["success_flag"], results["convergence_status"]) == (True, "probable")
    assert (results["problem_type"], results["components"], results["n_failures"]) == ("bounded", vp.K, 0)
    assert results["overhead"] > 0
    assert not {"evaluation_budget", "precomputed_observations"} & set(results)
    assert (vbmc.vp, vp.rng, vp.names, vp.stats["elbo"]) == (vp, vbmc.rng, ("a", "b"), results["elbo"])
    assert vp.moments()[0] == pytest.approx(MEAN, abs=0.05)


def test_views_of_the_run(finished):
    vbmc, _, results = finished
    logger, history = vbmc.function_logger, vbmc.iteration_history
    X = logger.X_orig[logger.X_flag]
    assert len(X) == logger.func_count == results["func_count"] == history["func_count"][-1]
    assert logger.y_orig[:, 0] == pytest.approx(normal(X))
    assert {history[key].shape for key in history} == {(results["iterations"],)}
    assert history["vp"][-1].moments()[0] == pytest.approx(MEAN, abs=0.2)
    assert vbmc.optim_state["iter"] == results["iterations"] - 1

    gp, u = vbmc.gp, vbmc.parameter_transformer([[0.4, -0.4]])
    expected = normal(np.array([0.4, -0.4])) + vbmc.parameter_transformer.log_abs_det_jacobian(u)
    assert gp.predict(u)[0] == pytest.approx(expected[:, None], abs=0.05)
    assert gp.y.shape == (len(gp.X), 1)
    assert len(vbmc.get_gp(0).X) <= history["N"][0]
    for iteration in (-1, results["iterations"], 0.5):
        with pytest.raises(ValueError, match="iteration"):
            vbmc.get_gp(iteration)


def test_stacking_real_runs(finished):
    other = VBMC(normal, [1, 1], -5, 5, [-1, -3], [3, 2], {"display": "off"}, seed=1).optimize()[0]
    stacked = SVBMC([finished[1], other], seed=0, display=False)
    stacked.optimize()
    assert (stacked.elbo, stacked.log_evidence) == pytest.approx((0, 0), abs=0.05)


def test_ask_and_tell_repeat_optimize(finished):
    vbmc = make(None)
    while len(X := vbmc.ask()):
        vbmc.tell(X, normal(X))
    assert vbmc.result()[1]["elbo"] == finished[2]["elbo"]
    with pytest.raises(TypeError, match="ask"):
        vbmc.optimize()


def test_vectorized_target_repeats_the_run(finished):
    shapes = []
    vbmc = make(lambda X: shapes.append(X.shape) or normal(X)[:, None], vectorized_target=True)
    assert vbmc.optimize()[1]["elbo"] == finished[2]["elbo"]
    assert shapes[0][0] > 1
    assert sum(n for n, _ in shapes) == finished[2]["func_count"]


def test_output_function_can_watch_and_pause_without_changing_the_run(finished):
    states = []

    def watch(vp, optim_state, state):
        states.append(state)
        vp.sample(10)
        return state == "iter" and optim_state["iter"] == 0

    vbmc = make(output_fcn=watch)
    assert "output_fcn" in vbmc.optimize()[1]["message"]
    assert states == ["init", "iter", "done"]
    assert vbmc.optimize()[1]["elbo"] == finished[2]["elbo"]
    assert vbmc.optimize()[1]["func_count"] > finished[2]["func_count"]


def test_max_time_pauses_with_a_result():
    _, results = make(max_time=1e-9).optimize()
    assert (results["func_count"], results["success_flag"]) == (1, False)
    assert "maximum time" in results["message"]


def test_options_for_effort():
    vbmc = make(
        fun_eval_start=12, fun_evals_per_iter=4, max_iter=3, min_iter=9, min_final_components=40, n_climbs=0
    )
    vp, results = vbmc.optimize()
    assert vbmc.iteration_history["func_count"].tolist() == [12, 16, 20]
    assert "maximum number of iterations" in results["message"]
    assert vp.K >= 40
    assert make(min_fun_evals=45).optimize()[1]["func_count"] >= 45


def test_executor():
    with ThreadPoolExecutor(4) as pool:
        assert make().optimize(executor=pool)[1]["log_evidence"] == pytest.approx(0, abs=0.05)


def test_display_and_log_file(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    path = tmp_path / "run.log"
    path.write_text("old")
    loud = make(display="iter", max_fun_evals=6)
    quiet = make(max_fun_evals=6, log_file_name=path, log_file_mode="w", log_file_level="full")
    quiet.optimize()
    assert capsys.readouterr().out.splitlines()[-1].startswith("Caution: Returned variational solution")
    loud.optimize()
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("Beginning variational optimization assuming EXACT observations")
    assert lines[1].split()[:3] == ["Iteration", "f-count", "Mean[ELBO]"]
    assert (lines[2].split()[:2], lines[3].split()[::7]) == (["0", "6"], ["inf", "finalize"])
    logged = path.read_text().splitlines()
    assert [line for line in logged if not line.startswith("The target returned")] == lines
    assert len(logged) == len(lines) + 6
    assert logging.root.handlers == []


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_plot_option_keeps_one_figure():
    plt.close("all")
    VBMC(lambda x: -(x**2), 0, -5, 5, -2, 2, {"plot": True, "max_fun_evals": 5}, seed=0).optimize()
    assert len(plt.get_fignums()) == 1
    assert plt.gcf().get_suptitle() == "VBMC final posterior"
    plt.close("all")


def test_precomputed_values_get_the_prior_and_cost_nothing():
    X = np.random.default_rng(0).normal(MEAN, 0.7, (40, 2))[[*range(40), 0]]
    keywords = {"precomputed_evaluations": (X, normal(X)), "initialization_cost": 10}
    vbmc = make(keywords=keywords | {"prior": [stats.uniform(-5, 10)] * 2}, max_fun_evals=13)
    _, results = vbmc.optimize()
    assert results["log_evidence"] == pytest.approx(-np.log(100), abs=0.05)
    assert (results["precomputed_observations"], results["precomputed_locations"]) == (41, 40)
    assert results["evaluation_budget"]["used"] == 10 + results["func_count"] <= 13
    assert vbmc.function_logger.y_orig[:40, 0] == pytest.approx(normal(X[:40]) - np.log(100))


def test_f_vals_include_the_prior_and_take_the_place_of_design_points():
    options = {"f_vals": [-7, np.nan]}
    vbmc = VBMC(None, [[0, 0], [1, 1]], -5, 5, -2, 2, options, log_prior=lambda x: -3.0, seed=0)
    assert vbmc.function_logger.y_orig.tolist() == [[-7]]
    assert vbmc.ask(50).tolist() == [[0, 0]]  # The known value is checked.
    vbmc.tell([[0, 0]], [-4])
    design = vbmc.ask(50)
    assert design[0] == pytest.approx([1, 1])
    assert np.abs(design).sum(axis=1).min() > 1e-6


def test_fixed_and_one_sided_variables():
    def log_likelihood(x):
        assert x[1] == 7
        return stats.norm.logpdf(x[2], -3, 0.3) + 2 * np.log(x[0]) - x[0]

    bounds = [0, 7, -np.inf], [np.inf, 7, 0], [0.5, 0, -4], [3, 9, -1]
    prior = [stats.expon(), stats.norm(), stats.weibull_max(1)]
    vp, results = VBMC(log_likelihood, None, *bounds, {"display": "off"}, prior=prior, seed=0).optimize()
    assert results["log_evidence"] == pytest.approx(np.log(2 / 8) - 3 + 0.045, abs=0.05)
    assert vp.moments()[0] == pytest.approx([1.5, 7, -2.91], abs=0.1)


def test_integer_variables_reach_the_target_whole():
    def log_joint(x):
        assert x[0] in range(21)
        return stats.binom.logpmf(x[0], 20, 0.4) + stats.norm.logpdf(x[1])

    options = {"display": "off", "integer_vars": [True, False]}
    vp, results = VBMC(
        log_joint, [5.3, 0], [-0.5, -9], [20.5, 9], [3, -2], [14, 2], options, seed=0
    ).optimize()
    assert results["log_evidence"] == pytest.approx(0, abs=0.1)
    assert vp.moments()[0] == pytest.approx([8, 0], abs=0.3)


def test_evidence_is_a_sum_over_the_values_of_an_integer():
    def log_joint(x):
        return 3 * x[0] + stats.norm.logpdf(x[1], x[0])

    options = {"display": "off", "integer_vars": [0]}
    vp, results = VBMC(log_joint, [0.4, 0], [-0.5, -9], [1.5, 9], [0, -2], [1, 3], options, seed=0).optimize()
    assert results["log_evidence"] == pytest.approx(np.logaddexp(0, 3), abs=0.1)
    misplaced = abs(np.mean(vp.sample(10_000)[0][:, 0] > 0.5) - special.expit(3))
    assert misplaced < 0.12 or "misplaces" in results["warnings"][-1]


@pytest.mark.parametrize("supplied", [True, False])
def test_noisy_targets(supplied):
    rng = np.random.default_rng(0)

    def noisy(x):
        value = -special.xlogy(0.5, 2 * np.pi) - x**2 / 2 + 0.3 * rng.standard_normal()
        return [value, np.array([0.3])] if supplied else value

    options = {"specify_target_noise" if supplied else "uncertainty_handling": True, "max_fun_evals": 60}
    vbmc = VBMC(noisy, 0, -9, 9, -2, 2, options | {"display": "off"}, seed=0)
    vp, results = vbmc.optimize()
    assert results["log_evidence"] == pytest.approx(0, abs=0.3)
    assert vp.stats["uncertainty_handling_level"] == 1 + supplied
    assert (vbmc.function_logger.S is not None) == supplied


def test_prior_that_is_not_finite_names_the_point_and_loses_nothing():
    vbmc = make(keywords={"log_prior": lambda x: 0.0 if x.any() else -np.inf})
    with pytest.raises(ValueError, match=r"At x = \[0.0, 0.0\] the log prior is -inf"):
        vbmc.optimize()
    n_kept = vbmc.function_logger.func_count
    assert vbmc.optimize()[1]["func_count"] > n_kept > 0
