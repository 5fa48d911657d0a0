"""Studies across the three packages, and across processes."""

import importlib
import inspect
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pybads
import pyibs
import pyvbmc
from pybads import Param

PARAMS = {"rate": Param(0.01, 0.99)}
TRIALS = pd.DataFrame({"who": np.repeat(["a", "b"], 30), "hit": np.r_[np.arange(30) < 9, np.arange(30) < 20]})


def make_exact():
    """A local function travels to other processes by value, as one from a notebook does."""
    return lambda p, data: float(np.log(np.where(data["hit"], p["rate"], 1 - p["rate"])).sum())


def make_simulated():
    def simulate(p, rows, rng):
        assert "who" not in rows
        return rng.random(len(rows)) < p["rate"]

    return pyibs.Likelihood(simulate, response="hit", sd=0.3)


def make_wrapped():
    simulated = make_simulated()
    return lambda p, data: simulated(p, data[["hit"]])


def make_seeded():
    exact, rng = make_exact(), np.random.default_rng(5)
    return lambda p, data: exact(p, data) + 0.1 * (rng.standard_normal() + np.random.randn())


def study(log_likelihood, **how):
    fits = pybads.fit(log_likelihood, PARAMS, TRIALS, by="who", n_starts=1, seed=0, **how)
    posteriors = pyvbmc.infer(log_likelihood, PARAMS, TRIALS, by="who", start=fits, n_runs=2, seed=0, **how)
    return fits.to_frame().merge(posteriors.to_frame(), on="who")


@pytest.fixture(scope="module")
def expected():
    return study(make_exact())


@pytest.mark.parametrize("make", [make_exact, make_simulated, make_wrapped, make_seeded])
def test_results_are_right_and_do_not_depend_on_the_workers(make):
    alone = study(make())
    assert alone["rate_x"].tolist() == pytest.approx([0.3, 2 / 3], abs=0.06)
    assert alone["log_evidence"].tolist() == pytest.approx(special.betaln([10, 21], [22, 11]) + 0.02, abs=0.4)
    pd.testing.assert_frame_equal(study(make(), n_jobs=2), alone, check_exact=True)


def test_any_executor_serves(expected):
    with ThreadPoolExecutor(2) as threads:
        assert study(make_exact(), executor=threads).equals(expected)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        assert study(make_exact(), executor=processes).equals(expected)


def test_a_dask_worker_dies_in_the_middle_of_a_run(expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    exact, death, parent = make_exact(), tmp_path / "died", os.getpid()

    def fatal(p, data):
        journals = tmp_path.glob("runs/fit/*/start-0.log")
        if not death.exists() and any(len(path.read_bytes().splitlines()) > 8 for path in journals):
            death.touch()
            assert os.getpid() != parent
            os._exit(1)
        return exact(p, data)

    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        found = study(fatal, executor=client, checkpoint=tmp_path / "runs")
    assert death.exists()
    assert found.equals(expected)


def test_a_start_hands_over_raw_values_to_all_runs_but_one():
    exact, params = make_exact(), {"rate": Param(0.01, 0.99, prior=stats.beta(20, 5))}
    fit = pybads.fit(exact, params, TRIALS, method="map", n_starts=2, seed=0)
    posterior = pyvbmc.infer(exact, params, TRIALS, start=fit, n_runs=3, seed=0)
    assert [run.warm for run in posterior.runs] == [True, False, True]
    assert [len(run.vp.evaluated) > run.func_count for run in posterior.runs] == [True, False, True]
    evidence = special.betaln(49, 36) - special.betaln(20, 5)
    assert [run.log_evidence for run in posterior.runs] == pytest.approx([evidence] * 3, abs=0.05)


def test_a_start_from_anything_else_is_refused():
    exact = make_exact()
    fits = pybads.fit(exact, PARAMS, TRIALS, by="who", n_starts=1, seed=0)
    cases = {
        "another log-likelihood": {"log_likelihood": lambda p, data: -exact(p, data)},
        "other data for 'a'": {"data": TRIALS[1:]},
        "other parameters": {"params": PARAMS | {"lapse": Param(fixed=0.1)}},
        "same by": {"by": None},
        "what pybads.fit returned": {"start": fits["a"].params},
    }
    for words, change in cases.items():
        with pytest.raises((ValueError, TypeError), match=words):
            pyvbmc.infer(
                **{"log_likelihood": exact, "params": PARAMS, "data": TRIALS, "by": "who", "start": fits}
                | change
            )
    with pytest.raises(TypeError, match="pybads.compare takes fits"):
        pyvbmc.compare({"a": fits, "b": fits})


def test_a_simulator_brings_its_own_recovery_and_names_missing_responses():
    design = pd.DataFrame({"who": ["a"] * 400})
    truths = [{"rate": 0.2}, {"rate": 0.7}]
    recovery = pybads.recover(make_simulated(), PARAMS, design, by="who", truths=truths, n_starts=1, seed=0)
    assert recovery.estimates.ravel() == pytest.approx([0.2, 0.7], abs=0.1)
    with pytest.raises(ValueError, match="column 'hit'.*rows 41 "):
        pybads.fit(make_simulated(), PARAMS, TRIALS.assign(hit=TRIALS["hit"].drop(41)), by="who")


SIMULATED_MODEL = """
import logging
import numpy as np
import pyibs

logger, rng = logging.getLogger(__name__), np.random.default_rng(0)
simulated = pyibs.Likelihood(lambda p, rows, rng: rng.random(len(rows)) < p["rate"], response="hit", sd=0.3)

def log_likelihood(p, data):
    logger.debug("Called with %s.", p)
    value, sd = simulated(p, data[["hit"]])
    return value + 0.01 * rng.normal(), sd
"""


def test_a_simulator_that_is_a_global_of_a_module_does_not_depend_on_the_workers(tmp_path, monkeypatch):
    (tmp_path / "simulated_model.py").write_text(SIMULATED_MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module("simulated_model").log_likelihood
    model({"rate": 0.5}, TRIALS)  # The caller's simulator then has a history.
    alone, spread = (pybads.fit(model, PARAMS, TRIALS, n_starts=1, seed=0, n_jobs=n) for n in (1, 2))
    assert alone.to_frame().equals(spread.to_frame())


def test_infer_is_at_most_twelve_frames_from_the_users_function(tmp_path):
    depths, here = set(), len(inspect.stack(0))

    def log_likelihood(p, data):
        depths.add(len(inspect.stack(0)) - here - 1)
        return -50 * (p["rate"] - 0.5) ** 2

    pyvbmc.infer(log_likelihood, PARAMS, n_runs=1, seed=0, checkpoint=tmp_path)
    assert max(depths) <= 12
