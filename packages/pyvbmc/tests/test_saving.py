"""Saved runs and checkpoints."""

import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from gpcore.blackbox import CheckpointError, FileFormatError, storage
from pyvbmc import SVBMC, VBMC, VariationalPosterior

SAVED = Path(__file__).parent / "saved"


def banana(x):
    return -0.5 * x[0] ** 2 - 2 * (x[1] - 0.3 * x[0] ** 2) ** 2


def make(fun=banana, prior=None, upper=9, **options):
    options = {"display": "off", "max_fun_evals": 16, "min_fun_evals": 99} | options
    return VBMC(fun, [0, 0], -9, upper, -2, 2, options, prior=prior, seed=0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A run on a closure with a prior and a callback, and its file."""
    scale = 1.0
    vbmc = make(lambda x: scale * banana(x), [stats.norm(0, 2)] * 2, output_fcn=lambda *_: False)
    vbmc.optimize()
    path = tmp_path_factory.mktemp("saved") / "run"
    vbmc.save(path)
    return vbmc, path


def test_loaded_run_reads_the_same_without_unpickling(saved, monkeypatch, tmp_path):
    vbmc, path = saved
    monkeypatch.delattr(pickle, "loads")
    VBMC.load(path).save(tmp_path / "again")
    loaded = VBMC.load(tmp_path / "again.pkl")
    assert loaded.result()[1] == vbmc.result()[1]
    assert np.array_equal(loaded.function_logger.y_orig, vbmc.function_logger.y_orig)
    assert np.array_equal(loaded.gp.predict([0, 0]), vbmc.gp.predict([0, 0]))
    assert loaded.vp.rng is loaded.rng
    assert "16 of at most 16" in str(loaded)
    assert VBMC.load(path, {"names": ["a", "b"]}).vp.names == ("a", "b")


def test_run_goes_on_with_its_own_target_or_a_handed_one(saved, monkeypatch):
    more = {"max_fun_evals": 22}
    own = VBMC.load(saved[1], more).optimize()[1]
    monkeypatch.delattr(pickle, "loads")
    handed = VBMC.load(saved[1], more, log_density=banana, prior=[stats.norm(0, 2)] * 2).optimize()[1]
    assert (own["func_count"], own["elbo"]) == (22, handed["elbo"])
    with pytest.raises(ValueError, match="separate prior"):
        VBMC.load(saved[1], log_density=banana)
    with pytest.raises(ValueError, match="not the saved run's"):
        VBMC.load(saved[1], log_density=banana, prior=[stats.norm(0, 3)] * 2)


def test_rewinding(saved):
    vbmc, path = saved
    early = VBMC.load(path, iteration=0)
    assert early.function_logger.func_count == vbmc.iteration_history["func_count"][0] < 16
    assert early.optimize()[1]["func_count"] == 16
    with pytest.raises(ValueError, match="iteration"):
        VBMC.load(path, iteration=99)


@pytest.mark.parametrize(
    "options", [{"uncertainty_handling": True}, {"integer_vars": [0]}, {"warmup": False}, {"max_iters": 3}]
)
def test_new_options_are_checked(saved, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        VBMC.load(saved[1], options)


def test_smaller_budget_drops_points_that_were_waiting(tmp_path):
    vbmc = make(fun_eval_start=12)
    X = vbmc.ask(3)
    vbmc.tell(X, [banana(x) for x in X])
    vbmc.save(tmp_path / "run")
    assert VBMC.load(tmp_path / "run", {"max_fun_evals": 6}).optimize()[1]["func_count"] == 6


def test_target_that_cannot_be_pickled_does_not_stop_saving(tmp_path):
    lock = threading.Lock()
    make(lambda x: banana(x) * bool(lock)).save(tmp_path / "run")
    with pytest.raises(RuntimeError, match="load"):
        VBMC.load(tmp_path / "run").optimize()


def test_run_whose_engine_cannot_be_read_goes_on_from_its_log(saved, tmp_path):
    content = storage.load(f"{saved[1]}.pkl", "VBMC")
    content["run"].engine = storage.dumps("engine of another release", {})
    storage.save(tmp_path / "other.pkl", "VBMC", content)
    loaded = VBMC.load(tmp_path / "other", {"max_fun_evals": 20})
    assert loaded.vp.stats["elbo"] == saved[0].vp.stats["elbo"]
    assert loaded.optimize()[1]["func_count"] == 20
    assert np.array_equal(loaded.function_logger.X_orig[:16], saved[0].function_logger.X_orig)


def test_wrong_kind_of_file(saved):
    with pytest.raises(FileFormatError, match="holds a VBMC"):
        VariationalPosterior.load(saved[1])


def test_files_of_release_2_0_open():
    """They are of the likelihood N(x; 0.3, 0.5) under the prior N(1, 1). Never write them again."""
    vp, stacked = VariationalPosterior.load(SAVED / "posterior-2.0.zip"), SVBMC.load(SAVED / "stack-2.0.zip")
    vbmc = VBMC.load(
        SAVED / "run-2.0.zip", log_density=lambda x: stats.norm.logpdf(x, 0.3, 0.5), prior=stats.norm(1, 1)
    )
    assert vp.names == stacked.posterior.names == vbmc.vp.names == ("rate",)
    assert (vp.moments().item(), stacked.sample(4000).mean()) == pytest.approx((0.44, 0.44), abs=0.03)
    evidences = [vp.stats["log_evidence"], stacked.log_evidence, vbmc.optimize()[1]["log_evidence"]]
    assert evidences == pytest.approx([-1.227] * 3, abs=0.03)


def test_checkpoint_of_another_problem_is_refused(tmp_path):
    path, prior = tmp_path / "run.checkpoint", [stats.norm(0, 2)] * 2
    make(prior=prior, max_fun_evals=6).optimize(checkpoint=path)
    for other, message in [
        (make(prior=prior, upper=8, max_fun_evals=6), "upper_bounds"),
        (make(prior=prior, max_fun_evals=6, fun_eval_start=5), "fun_eval_start"),
        (make(prior=[stats.norm(0, 1)] * 2, max_fun_evals=6), "log prior"),
        (make(lambda x: banana(x) + 0.01, prior, max_fun_evals=6), "target has changed"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            other.optimize(checkpoint=path)
    again = make(lambda x: 1 / 0, prior, max_fun_evals=6, display="iter")
    assert again.optimize(checkpoint=path, verify=False)[1]["func_count"] == 6


SCRIPT = """
import os, signal, sys
from gpcore.blackbox.journal import Journal
from pyvbmc import VBMC

where, count = sys.argv[1], int(sys.argv[2])

def reached(place):
    global count
    count -= place == where
    return count == 0

def die():
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

def target(x):
    if reached("target"):
        die()
    with open("calls", "a") as file:
        print(x.tolist(), file=file)
    return -0.5 * x[0] ** 2 - 2 * (x[1] - 0.3 * x[0] ** 2) ** 2

def append(journal, entry, write=Journal.append):
    write(journal, entry)
    if reached("write"):
        os.truncate(journal.path, journal.path.stat().st_size - 20)
        die()

Journal.append = append
options = {"display": "off", "max_fun_evals": 24, "min_fun_evals": 99}
options["output_fcn"] = lambda *_: reached("iteration") and die()
vbmc = VBMC(target, [0, 0], -9, 9, -2, 2, options, seed=0)
vbmc.optimize(checkpoint="run.checkpoint", verify=False)[0].save("vp")
"""


def test_killed_run_ends_as_the_unbroken_one(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    stops = [("target", "4"), ("write", "9"), ("iteration", "3"), ("never", "1")]
    codes = [subprocess.run([sys.executable, "script.py", *stop], cwd=tmp_path).returncode for stop in stops]
    assert [code == 0 for code in codes] == [False, False, False, True]

    unbroken = make(max_fun_evals=24)
    expected, resumed = unbroken.optimize()[0], VariationalPosterior.load(tmp_path / "vp")
    assert resumed.stats["elbo"] == expected.stats["elbo"]
    assert np.array_equal(resumed.sample(5)[0], expected.sample(5)[0])
    calls = (tmp_path / "calls").read_text().splitlines()
    assert list(dict.fromkeys(calls)) == [str(x) for x in unbroken.function_logger.X_orig.tolist()]
    assert len(calls) == 24 + 1  # Only the evaluation whose record was torn is made twice.
