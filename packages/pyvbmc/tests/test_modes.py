"""Mirror modes, other modes and cliffs, on densities whose masses are known."""

import numpy as np
import pytest
from scipy import special, stats

import pyvbmc
from gpcore.blackbox import Evaluations
from pyvbmc import VBMC, Param
from pyvbmc.engine.symmetries import guesses
from pyvbmc.engine.territory import generated, in_other_clusters
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer

QUIET = {"display": "off"}


def modes(means, sd=0.1, weights=None):
    """Return a normalised sum of round Gaussians."""
    means = np.array(means, dtype=float)
    weights = np.full(len(means), 1 / len(means)) if weights is None else weights
    return lambda x: special.logsumexp(stats.norm.logpdf(x, means, sd).sum(axis=1), b=weights)


def solver(fun, x0, seed=0, **options):
    return VBMC(fun, x0, -8, 8, -2, 2, QUIET | options, seed=seed)


def test_the_guesses_include_the_label_swap_of_a_mixture_model():
    bounds = np.array([(-8, 8, -4, 4)] * 2 + [(0.2, 6, 0.5, 3)] * 2 + [(0, 1, 0.1, 0.9)]).T
    transformer, x = ParameterTransformer(5, *bounds), np.array([[-1, 2, 0.5, 3, 0.2]])
    first = guesses(transformer)[0]
    for image in (first.image(transformer(x), transformer), first.symmetry(transformer)(transformer(x))):
        assert transformer.inverse(image)[0] == pytest.approx([2, -1, 3, 0.5, 0.8])


def test_swaps_generate_all_orders_and_carry_a_mixture_along():
    transformer = ParameterTransformer(3, 0, 9, [1, 2, 3], [4, 8, 5])
    group = generated([guess.symmetry(transformer) for guess in guesses(transformer)])
    u = transformer(np.array([[1.0, 2, 3]]))
    assert len({tuple(transformer.inverse(g(u))[0].round(9)) for g in group} - {(1, 2, 3)}) == len(group) == 5
    q = GaussianMixture.single(np.zeros(3), np.eye(3) + 0.7)
    assert [g.image(q).log_pdf(g(u))[0] for g in group] == pytest.approx([q.log_pdf(u)[0]] * 5)


def test_only_a_distant_cluster_is_set_aside():
    near = 0.03 * np.random.default_rng(0).standard_normal((30, 2))
    values, sd = -0.5 * (near**2).sum(axis=1) / 0.03**2, np.full(60, np.nan)
    for offset, expected in ((1.0, 30), (0.1, 0)):
        log = Evaluations(np.vstack([near, near + offset]), np.r_[values, values - 1], sd)
        assert in_other_clusters(log).sum() == expected


def test_three_labels_give_six_modes():
    means = np.array([-1.2, 0.1, 1.4])[[(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]]
    vp, results = solver(modes(means, 0.05), [-1, 0, 1]).optimize()
    assert results["success_flag"]
    assert (results["log_evidence"], results["elbo"]) == pytest.approx((0, 0), abs=0.1)
    counts = np.unique(vp.sample(6000)[0].argsort(axis=1), axis=0, return_counts=True)[1]
    assert counts == pytest.approx([1000] * 6, abs=120)


def test_a_mirror_mode_of_another_mass_gets_its_own():
    vp, results = solver(modes([[1.5, 0.5], [-1.5, 0.5]], weights=[0.8, 0.2]), [1, 0]).optimize()
    assert results["log_evidence"] == pytest.approx(0, abs=0.05)
    assert np.mean(vp.sample(5000)[0][:, 0] < 0) == pytest.approx(0.2, abs=0.03)


def test_a_mirror_mode_with_noise():
    rng, exact = np.random.default_rng(0), modes([[1.5, 0.5], [-1.5, 0.5]])
    vp, results = solver(
        lambda x: (exact(x) + rng.normal(), 1.0), [1, 0], specify_target_noise=True
    ).optimize()
    assert abs(results["log_evidence"]) < 3 * results["log_evidence_sd"] < 0.7
    assert np.mean(vp.sample(5000)[0][:, 0] < 0) == pytest.approx(0.5, abs=0.15)


UNLIKE = modes([[1.5, 0.4, -1], [-0.7, -1.3, 0.9]], 0.03, [0.6, 0.4])


def test_each_start_is_followed_up_and_a_saved_run_keeps_its_modes(tmp_path):
    vbmc = solver(UNLIKE, [[1.4, 0.4, -1], [-0.5, -1.1, 0.8]])
    vp, results = vbmc.optimize()
    assert results["success_flag"]
    assert abs(results["log_evidence"]) < 3 * results["log_evidence_sd"] + 0.02 < 0.15
    assert np.mean(vp.sample(5000)[0][:, 0] < 0) == pytest.approx(0.4, abs=0.03)
    vbmc.save(tmp_path / "run")
    assert VBMC.load(tmp_path / "run").optimize()[1]["log_evidence"] == pytest.approx(0, abs=0.05)


def test_a_run_saved_at_any_step_of_the_search_goes_on_the_same(tmp_path):
    fun = modes([[1.5, 0.5], [-1.5, 0.5]])
    whole, stepwise = solver(fun, [1, 0]), solver(fun, [1, 0])
    while len(X := stepwise.ask()):
        stepwise.tell(X, [fun(X[0])])
        stepwise.save(tmp_path / "run", overwrite=True)
        stepwise = VBMC.load(tmp_path / "run", log_density=fun)
    assert stepwise.result()[1]["log_evidence"] == pytest.approx(
        whole.optimize()[1]["log_evidence"], abs=1e-9
    )


def test_infer_finds_a_second_mode_without_symmetry():
    params = dict.fromkeys("abc", Param(-8, 8, plausible=(-2, 2)))
    posterior = pyvbmc.infer(lambda p, _: UNLIKE(np.array(list(p.values()))), params, seed=0)
    assert posterior.log_evidence == pytest.approx(-3 * np.log(16), abs=0.05)
    assert len(posterior.runs) == 1


@pytest.mark.parametrize("drop", [25, 700])
def test_no_mass_lies_beyond_a_finite_cliff(drop):
    vp, results = solver(lambda x: modes([[0, 0]], 0.5)(x) - drop * (x.sum() > 0), [-1, 0]).optimize()
    assert results["success_flag"]
    assert results["log_evidence"] == pytest.approx(np.log(0.5), abs=0.1)
    assert np.mean(vp.sample(5000)[0].sum(axis=1) > 0) < 0.08


def test_an_integer_that_the_data_pin_down_keeps_its_mass():
    def log_joint(x):
        return stats.norm.logpdf(x[0], 4.3, 0.1) + stats.norm.logpdf(x[1])

    options = QUIET | {"integer_vars": [0]}
    vp, results = VBMC(log_joint, [5, 0], [-0.5, -9], [20.5, 9], [2, -2], [9, 2], options, seed=0).optimize()
    assert results["log_evidence"] == pytest.approx(stats.norm.logpdf(4, 4.3, 0.1), abs=0.05)
    assert np.mean(np.rint(vp.sample(5000)[0][:, 0]) == 4) > 0.95


def test_three_signs_give_eight_modes():
    corners = 1.3 * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
    vp, results = solver(modes(corners), [0.5, 0.5, 0.5]).optimize()
    assert results["log_evidence"] == pytest.approx(0, abs=0.05)
    assert len(np.unique(np.sign(vp.sample(500)[0]), axis=0)) == 8
