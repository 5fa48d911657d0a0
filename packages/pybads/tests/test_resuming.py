"""Checkpoints, saved files, workers, and ask and tell: no evaluation is lost, and no noise is repeated."""

import importlib
import logging
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import rosen

from gpcore.blackbox.seeds import with_fresh_noise
from pybads import BADS, CheckpointError, FileFormatError, OptimizeResult

KILLED_SCRIPT = """
import os, signal, sys
from scipy.optimize import rosen
from gpcore.blackbox import journal
from pybads import BADS

moment, count, calls = sys.argv[1], int(sys.argv[2]), []

def die():
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

def fun(x):
    calls.append(x)
    if moment == "call" and len(calls) == count:
        die()
    print(x.tolist(), flush=True)
    return rosen(x)

def tearing_append(self, entry, append=journal.Journal.append):
    if moment == "write" and len(calls) == count:
        self._file.write(journal._line(entry)[:20])
        self._file.flush()
        die()
    append(self, entry)

journal.Journal.append = tearing_append
options = {"random_seed": 0, "display": "off"}
BADS(fun, [-1, 2], -5, 5, -2, 2, options=options).optimize(checkpoint="run", verify=False)
"""


def make(fun=rosen, x0=(-1, 2), ub=5, **options):
    return BADS(fun, x0, -5, ub, -2, 2, options={"display": "off", "random_seed": 0, **options})


class Interrupted:
    """Records its calls, and raises Ctrl-C at one of them."""

    def __init__(self, fun=rosen, at=None):
        self.fun, self.at, self.calls = fun, at, []

    def __call__(self, x):
        if len(self.calls) + 1 == self.at:
            self.at = None
            raise KeyboardInterrupt
        self.calls.append(x.tolist())
        return self.fun(x)


def interrupt(bads, **arguments):
    with pytest.raises(KeyboardInterrupt):
        bads.optimize(**arguments)
    return bads


def assert_same_run(a, b):
    np.testing.assert_array_equal(a.function_logger.X_orig, b.function_logger.X_orig)
    assert (a.fval, *a.x, a.result().func_count) == (b.fval, *b.x, b.result().func_count)


@pytest.fixture(scope="module")
def unbroken():
    bads = make(Interrupted())
    bads.optimize()
    return bads


def seeded_noise():
    """A target that its script seeds, whose noise can be read off its values."""
    rng = np.random.default_rng(0)
    return lambda x: np.sum(x**2) + rng.normal()


def noise_drawn(bads):
    log = bads._run.log  # function_logger would pool the repeats of a point.
    return np.round(log.y - np.sum(log.X**2, axis=1), 9)


def test_a_run_killed_in_calls_and_writes_ends_as_the_unbroken_one(tmp_path, unbroken):
    finished = []
    for moment, count in [("write", 0), ("call", 3), ("write", 9), ("call", 12)]:
        command = [sys.executable, "-c", KILLED_SCRIPT, moment, str(count)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (process.returncode != 0, process.stderr) == (True, "")
        finished += process.stdout.splitlines()[: count - 1]
    resumed = make(fun := Interrupted())
    resumed.optimize(checkpoint=tmp_path / "run")
    assert finished + list(map(str, fun.calls[3:])) == list(map(str, unbroken.fun.calls))
    assert all(str(x) in finished for x in fun.calls[:3])  # The check of the target.
    assert_same_run(resumed, unbroken)


def test_a_finished_checkpoint_gives_the_result_again(tmp_path, unbroken):
    make().optimize(checkpoint=tmp_path / "new folder" / "run")
    again = make(fun := Interrupted(), display="final", max_time=60)
    assert again.optimize(checkpoint=tmp_path / "new folder" / "run", verify=False).success
    assert not fun.calls
    assert_same_run(again, unbroken)


def test_a_checkpoint_can_begin_mid_run_and_serve_the_same_object(tmp_path, unbroken):
    bads = interrupt(make(fun := Interrupted(at=10)))
    fun.at = 20
    interrupt(bads, checkpoint=tmp_path / "run").optimize(checkpoint=tmp_path / "run")
    assert fun.calls == unbroken.fun.calls


def test_an_unseeded_run_with_a_random_start_resumes(tmp_path):
    def unseeded(fun):
        return BADS(fun, None, -5, 5, [-2, -2], 2, options={"display": "off"})

    np.random.seed(0)
    first = interrupt(unseeded(Interrupted(at=15)), checkpoint=tmp_path / "run")
    second = unseeded(rosen)
    np.testing.assert_array_equal(second.optimize(checkpoint=tmp_path / "run").x0, first.x0)
    first.optimize()
    assert_same_run(first, second)


def test_evaluations_are_kept_when_the_engine_no_longer_asks_for_the_same_points(tmp_path, monkeypatch):
    interrupt(make(first := Interrupted(at=20)), checkpoint=tmp_path / "run")
    monkeypatch.setattr("pybads.search.trust_region._GROW", 1.3)
    resumed = make(second := Interrupted())
    result = resumed.optimize(checkpoint=tmp_path / "run", verify=False)
    assert result.fval < 1e-2
    assert result.func_count == len(first.calls) + len(second.calls)
    assert not any(x in first.calls for x in second.calls)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ub": 6}, "the box"),
        ({"x0": (0, 0)}, "x0 was"),
        ({"x0": (0, 0, 0)}, "number of variables was 2 and is now 3"),
        ({"tol_fun": 0.1}, r"options\['tol_fun'\]"),
        ({"random_seed": 1}, r"options\['random_seed'\]"),
        ({"fun": lambda x: rosen(x) + 1e-4}, "target has changed"),
    ],
)
def test_a_checkpoint_of_another_problem_is_refused_and_kept(tmp_path, change, words):
    interrupt(make(Interrupted(at=15)), checkpoint=tmp_path / "run")
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(CheckpointError, match=words):
        make(**change).optimize(checkpoint=tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == before


def test_a_restarted_noisy_script_draws_new_noise_and_is_checked_within_it(tmp_path):
    interrupt(make(Interrupted(seeded_noise(), at=40), max_fun_evals=80), checkpoint=tmp_path / "run")
    with pytest.raises(CheckpointError, match="target has changed"):
        make(lambda x: seeded_noise()(x) + 50, max_fun_evals=80).optimize(checkpoint=tmp_path / "run")
    resumed = make(seeded_noise(), max_fun_evals=80)
    resumed.optimize(checkpoint=tmp_path / "run")
    assert len(set(noise_drawn(resumed))) == len(noise_drawn(resumed)) > 40


@pytest.mark.parametrize("declared", [None, True])
def test_workers_draw_independent_noise(declared):
    bads = make(seeded_noise(), max_fun_evals=40, uncertainty_handling=declared)
    assert bads.optimize(n_jobs=2).target_type == "stochastic"
    assert len(set(noise_drawn(bads))) == len(noise_drawn(bads)) > 15


@pytest.mark.parametrize("source", [lambda: random.seed(0) or random, lambda: random.Random(0)])
def test_a_restarted_script_does_not_replay_the_random_module(tmp_path, source):
    def script(at):
        stream = source()
        return make(Interrupted(lambda x: np.sum(x**2) + stream.gauss(0, 1), at), max_fun_evals=40)

    interrupt(script(20), checkpoint=tmp_path / "run")
    resumed = script(None)
    resumed.optimize(checkpoint=tmp_path / "run")
    assert len(set(noise_drawn(resumed))) == len(noise_drawn(resumed)) > 30


def test_frozen_noise_gets_a_warning(caplog):
    make(lambda x: seeded_noise()(x), max_fun_evals=30, uncertainty_handling=True).optimize()
    assert [record.levelno for record in caplog.records if "repeated" in record.message] == [logging.WARNING]


def test_processes_threads_and_ask_and_tell_give_the_same_run():
    on_processes, on_threads, by_hand = make(), make(), make(None)
    assert on_processes.optimize(n_jobs=2).fval < 1e-2
    with ThreadPoolExecutor(2) as executor:
        on_threads.optimize(executor=executor)
    while len(X := by_hand.ask(2)):
        np.testing.assert_array_equal(by_hand.ask(2), X)
        for x in X[::-1]:
            by_hand.tell(x, rosen(x))
    assert_same_run(on_processes, on_threads)
    assert_same_run(on_processes, by_hand)


def test_a_failure_in_a_worker_keeps_the_rest_of_the_batch():
    bads = make(
        lambda x: 1 / int(x[0] + 1) + rosen(x) if x[0] == -1 else rosen(x), uncertainty_handling=False
    )
    with pytest.raises(ZeroDivisionError) as caught:
        bads.optimize(n_jobs=2)
    assert "x = [-1.0, 2.0]" in caught.value.__notes__[0]
    assert bads.result().func_count >= 3


def test_tell_refuses_a_point_that_was_not_asked_for():
    bads = make(None)
    with pytest.raises(ValueError, match="not waiting for a value"):
        bads.tell(bads.ask() + 0.1, 1.0)


@pytest.mark.skipif(os.name == "nt", reason="The signal would reach the whole console.")
def test_ctrl_c_inside_the_solver_leaves_a_run_that_carries_on(request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    calls = []

    def allow_all(X):
        calls.append(X)
        if len(calls) == 60:
            signal.raise_signal(signal.SIGINT)
        return np.zeros(len(X))

    runs = [
        BADS(rosen, (-1, 2), -5, 5, -2, 2, allow_all, {"display": "off", "random_seed": 0}) for _ in range(2)
    ]
    interrupt(runs[0]).optimize()
    runs[1].optimize()
    assert_same_run(*runs)


@pytest.mark.parametrize("at", [1, 4, 12, 25])
@pytest.mark.parametrize("handed", [None, rosen])
def test_a_saved_run_goes_on_as_if_unbroken(tmp_path, unbroken, at, handed):
    interrupt(make(Interrupted(at=at))).save(tmp_path / "run")
    loaded = BADS.load(tmp_path / "run", fun=handed)
    loaded.optimize()
    assert_same_run(loaded, unbroken)


@pytest.mark.parametrize("fun", [rosen, seeded_noise()])
def test_a_saved_run_can_be_given_a_larger_budget(tmp_path, fun):
    bads = make(fun, max_fun_evals=20)
    bads.optimize()
    bads.save(tmp_path / "run")
    assert 20 < BADS.load(tmp_path / "run", {"max_fun_evals": 60}).optimize().func_count <= 60
    with pytest.raises(ValueError, match="cannot change"):
        BADS.load(tmp_path / "run", {"integer_vars": [0]})


def test_a_saved_run_refuses_another_target(tmp_path):
    interrupt(make(Interrupted(at=15))).save(tmp_path / "run")
    loaded = BADS.load(tmp_path / "run", fun=lambda x: rosen(x) + 1)
    with pytest.raises(CheckpointError, match="changed since the run was saved"):
        loaded.optimize()
    assert loaded.result().func_count == 14


class Trap:
    def __call__(self, x):
        return rosen(x)

    def __reduce__(self):
        return int, ("unpickled",)


def test_only_optimize_unpickles_the_target(tmp_path):
    bads = make(Trap(), max_fun_evals=10)
    bads.optimize().save(tmp_path / "result")
    bads.save(tmp_path / "run")
    loaded = BADS.load(tmp_path / "run", {"max_fun_evals": 20})
    assert loaded.fval == OptimizeResult.load(tmp_path / "result").fval == bads.fval
    with pytest.raises(RuntimeError, match="unpickled"):
        loaded.optimize()
    assert BADS.load(tmp_path / "run", {"max_fun_evals": 20}, fun=rosen).optimize().func_count == 20
    with pytest.raises(FileFormatError, match="holds a BADS result"):
        BADS.load(tmp_path / "result")


def reloaded(bads, folder, **new_options):
    bads.save(folder / "run", overwrite=True)
    return BADS.load(folder / "run", new_options)


def noisy_rosen():
    rng = np.random.default_rng(0)
    return lambda x: rosen(x) + 0.1 * rng.normal()


def test_a_loaded_run_heeds_a_smaller_tolerance(tmp_path):
    bads = make(tol_fun=0.1)
    rough = bads.optimize()
    assert reloaded(bads, tmp_path, display="final").result().message == rough.message
    assert reloaded(bads, tmp_path, tol_fun=1e-10).optimize().fval < 1e-8 < rough.fval


def test_a_loaded_run_takes_more_final_samples(tmp_path):
    bads = make(noisy_rosen())
    first = bads.optimize()
    second = reloaded(bads, tmp_path, noise_final_samples=40).optimize()
    assert (len(second.yval_vec), second.func_count) == (40, first.func_count + 40)
    assert rosen(second.x) < 0.1


def test_a_loaded_run_heeds_a_budget_below_its_unfinished_batch(tmp_path):
    bads = make(Interrupted(at=2))
    with pytest.raises(KeyboardInterrupt):
        bads.optimize()
    assert reloaded(bads, tmp_path, max_fun_evals=3).optimize().func_count == 3


@pytest.mark.parametrize("fun", [lambda: rosen, noisy_rosen], ids=["exact", "noisy"])
def test_a_run_stopped_by_the_output_function_says_so_when_loaded_and_can_resume(tmp_path, fun):
    bads = make(fun(), output_fcn=lambda x, state, moment: moment == "iter")
    stopped = bads.optimize(checkpoint=tmp_path / "checkpoint")
    assert reloaded(bads, tmp_path).result().message == stopped.message
    resumed = make(fun()).optimize(checkpoint=tmp_path / "checkpoint")
    assert resumed.success
    assert rosen(resumed.x) < 0.1


def test_a_checkpoint_refuses_a_constraint_that_forbids_its_points(tmp_path):
    def constrained(limit):
        options = {"display": "off", "random_seed": 0}
        return BADS(rosen, [0, 0], -5, 5, -2, 2, lambda X: X[:, 0] > limit, options)

    constrained(3).optimize(checkpoint=tmp_path / "run")
    with pytest.raises(CheckpointError, match="non_box_cons has changed"):
        constrained(0.5).optimize(checkpoint=tmp_path / "run")


def test_tell_forgives_rounding_by_a_variables_scale_and_not_its_offset():
    bads = make(None)
    while len(X := bads.ask(3).round(6)):
        bads.tell(X, [rosen(x) for x in X])
    assert bads.fval < 0.01
    bads = BADS(None, 1.7e9, 1.7e9 - 5, 1.7e9 + 5, 1.7e9 - 2, 1.7e9 + 2, options={"random_seed": 0})
    point = bads.ask(5)[-1]
    bads.tell(point, 1.0)
    with pytest.raises(ValueError, match="not waiting for a value"):
        bads.tell(point, 1.0)


SIMULATOR = """
import numpy as np

rng = np.random.default_rng(0)

def plain(x):
    return rng.normal()

def nested(x):
    return sum(rng.normal() for _ in range(3))

class Model:
    def __call__(self, x):
        return self.draw()

    @staticmethod
    def draw():
        return rng.normal()
"""


@pytest.mark.parametrize(
    "source",
    [
        "sim.nested",
        "sim.Model()",
        "lambda x: sim.plain(x)",
        "lambda x: sim.rng.normal()",
        "lambda x: plain(x)",
    ],
)
def test_a_generator_in_one_of_the_users_modules_gets_fresh_noise(source, tmp_path, monkeypatch):
    """Each worker, and each restart, imports the module anew, and so begins with the same seed."""
    (tmp_path / "simulator.py").write_text(SIMULATOR)
    monkeypatch.syspath_prepend(tmp_path)
    draws = []
    for seed in (1, 2, 1):
        sim = importlib.import_module("simulator")
        target = eval(source, {"sim": sim, "plain": sim.plain})
        draws.append(with_fresh_noise(target, np.random.SeedSequence(seed))(0))
        del sys.modules["simulator"]
    assert draws[0] == draws[2] != draws[1]
