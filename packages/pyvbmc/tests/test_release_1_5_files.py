"""Files that PyVBMC 1.5.0 saved, and what it answered about them.

``run`` and ``posterior`` are of a correlated normal, in coordinates that the run rotated. ``noisy-run`` is of
N(x; 0.3, 0.5) under the prior N(0, 2), in logit coordinates. The runs were saved without their functions.
"""

import json
import pickle
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from scipy import stats

from gpcore.blackbox import FileFormatError
from pyvbmc import SVBMC, VBMC, VariationalPosterior
from pyvbmc.pickles import plain, read_traces

SAVED = Path(__file__).parent / "saved"
ANSWERS = json.loads((SAVED / "answers-1.5.json").read_text())
NORMAL = stats.multivariate_normal([1, 0.5], [[1, 0.45], [0.45, 0.25]])


def log_joint(x):
    return NORMAL.logpdf(x) - NORMAL.logpdf(NORMAL.mean)


def test_a_posterior_has_the_density_that_it_had_and_can_be_stacked(tmp_path):
    VariationalPosterior.load(SAVED / "posterior-1.5.pkl").save(tmp_path / "again")
    vp, then = VariationalPosterior.load(tmp_path / "again"), ANSWERS["run"]
    np.testing.assert_allclose(vp.log_pdf(then["x"])[:, 0], then["log_pdf"], atol=1e-9)
    assert vp.stats["elbo"] == then["elbo"]
    stack = SVBMC([vp], keep_unstable=True, seed=0, display=False)
    stack.optimize(version="ns")
    assert stack.elbo == pytest.approx(then["elbo"], abs=0.02)


def test_a_run_keeps_its_evaluations_and_goes_on_from_them():
    vbmc, then = VBMC.load(SAVED / "run-1.5.pkl"), ANSWERS["run"]
    log = vbmc.function_logger
    np.testing.assert_allclose(log.y_orig[:, 0], log_joint(log.X_orig), atol=1e-9)
    np.testing.assert_allclose(vbmc.vp.log_pdf(then["x"])[:, 0], then["log_pdf"], atol=1e-9)
    assert (log.func_count, vbmc.result()[1]["elbo"]) == (then["func_count"], then["elbo"])
    with pytest.raises(RuntimeError, match="Pass it to load"):
        vbmc.optimize()

    more = VBMC.load(SAVED / "run-1.5.pkl", {"max_fun_evals": 70}, log_density=log_joint)
    results = more.optimize()[1]
    assert 60 <= results["func_count"] <= 70
    assert results["log_evidence"] == pytest.approx(-NORMAL.logpdf(NORMAL.mean), abs=0.05)


def test_a_noisy_run_with_a_prior_and_another_transform():
    rng, then = np.random.default_rng(1), ANSWERS["noisy-run"]

    def log_likelihood(x):
        return -2 * (x[0] - 0.3) ** 2 + 0.2 * rng.normal(), 0.2

    with pytest.warns(UserWarning, match="bounded_transform"):
        vbmc = VBMC.load(
            SAVED / "noisy-run-1.5.pkl",
            {"max_fun_evals": 35},
            log_density=log_likelihood,
            prior=stats.norm(0, 2),
        )
    np.testing.assert_allclose(vbmc.vp.log_pdf(then["x"])[:, 0], then["log_pdf"], atol=0.02)
    assert vbmc.function_logger.y_orig.sum() == pytest.approx(then["sum_y"])
    stack = SVBMC([vbmc.vp], keep_unstable=True, seed=0, display=False)
    stack.optimize(version="ns")
    assert stack.elbo_details["raw"] == pytest.approx(then["elbo"], abs=0.03)
    exact = np.log(0.5 * np.sqrt(2 * np.pi)) + stats.norm.logpdf(0.3, 0, np.hypot(2, 0.5))
    assert vbmc.optimize()[1]["log_evidence"] == pytest.approx(exact, abs=0.15)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_any_pickle_gives_its_numbers_and_runs_nothing(protocol, tmp_path):
    class Model(list):
        def __call__(self, x):
            return x

    class Writer:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    numbers = [np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">i4"), np.empty((0, 2)), np.float32(0.5)]
    others = [Model([1]), Writer(), lambda x: x, stats.norm(), np.array([None]), np.random.default_rng(0)]
    read = plain(read_traces(cloudpickle.dumps({"numbers": numbers, "others": others}, protocol)))
    np.testing.assert_equal(read, {"numbers": numbers, "others": [None] * len(others)})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ((SAVED / "run-1.5.pkl").read_bytes(), "it holds a VBMC"),
        ((SAVED / "posterior-1.5.pkl").read_bytes()[:5000], "truncated"),
        (pickle.dumps({"vp": 1}), "it holds a dict"),
        (pickle.dumps(VariationalPosterior(1)), "pickle.load"),
    ],
    ids=["another class", "cut short", "a dict", "one of ours"],
)
def test_a_pickle_that_cannot_be_read_gets_a_clear_error(data, words, tmp_path):
    (tmp_path / "file.pkl").write_bytes(data)
    with pytest.raises(FileFormatError, match=words):
        VariationalPosterior.load(tmp_path / "file.pkl")


@pytest.mark.parametrize("prior", [None, [stats.t(3, scale=1e4)] * 2])
def test_every_posterior_splits_its_elbo_as_release_1_5_does(prior):
    """There, the plausible box has sides of 1: here that divides each variable by 6."""
    vbmc = VBMC(lambda x: -x @ x, [0, 0], None, None, -3, 3, {"display": "off"}, prior=prior, seed=0)
    for vp in (vbmc.optimize()[0], vbmc.iteration_history["vp"][-1]):
        assert vp.stats["entropy"] == pytest.approx(2 * stats.norm(0, 0.5**0.5 / 6).entropy(), abs=0.2)
        assert vp.stats["entropy"] + vp.stats["e_log_joint"] == pytest.approx(vp.stats["elbo"], abs=1e-12)
