"""Runs and studies go on after a limit or a failure, and trust no value that the target contradicts."""

import errno
import inspect
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import pybads
from gpcore.blackbox import journal
from pybads import BADS, CheckpointError, Param
from pybads.tuning import minimize

pytestmark = pytest.mark.filterwarnings("ignore::pybads.StudyWarning")
PARAMS = {"a": Param(-3, 3), "b": Param(-3, 3)}
SPACE = [{"name": "x", "category": "uniform", "search_space": {"low": -5, "high": 5}}]
KNOWN = np.random.default_rng(0).uniform(-2, 2, (30, 2))


class Valley:
    """A loss with its minimum of 0 at (2, 2). It raises at the calls for which ``fails`` is true."""

    def __init__(self, fails=lambda n, x: False):
        self.fails, self.calls = fails, []

    def __call__(self, x):
        self.calls.append(tuple(x))
        if self.fails(len(self.calls), x):
            raise OSError("The file server is down.")
        return (x[0] - 2) ** 2 + 20 * (x[1] - x[0] ** 2 / 2) ** 2

    def fit(self, folder, **options):
        def log_likelihood(p, data):
            return -self([p["a"], p["b"]])

        return pybads.fit(log_likelihood, PARAMS, n_starts=1, seed=0, checkpoint=folder, options=options)

    def repeats_of(self, other):
        return sum(x in other.calls for x in self.calls)


def make(fun, known=None, **options):
    options = {"display": "off", "random_seed": 0, **options}
    return BADS(fun, [0, 0], -5, 5, -2, 2, options=options, precomputed_evaluations=known)


@pytest.fixture(scope="module")
def n_checks(tmp_path_factory):
    """The calls that it takes to resume a finished study, and to check a journal."""
    folder = tmp_path_factory.mktemp("finished")
    Valley().fit(folder)
    (idle := Valley()).fit(folder)
    return len(idle.calls) + 3


def test_a_study_goes_on_when_its_budget_is_raised(tmp_path, n_checks):
    short = (first := Valley()).fit(tmp_path, max_fun_evals=25)
    assert Valley().fit(tmp_path, max_fun_evals=25).func_count == short.func_count
    longer = (second := Valley()).fit(tmp_path, max_fun_evals=500)
    assert longer.x == pytest.approx([2, 2], abs=0.1)
    assert second.repeats_of(first) <= n_checks
    assert {*map(tuple, short.starts[0].evaluations.X)} < {*map(tuple, longer.starts[0].evaluations.X)}


def test_a_run_goes_on_when_its_budget_is_raised(tmp_path):
    make(first := Valley(), max_fun_evals=20).optimize(checkpoint=tmp_path / "run")
    result = make(second := Valley()).optimize(checkpoint=tmp_path / "run")
    assert result.fval < 0.01
    assert (second.repeats_of(first), result.func_count) == (3, 20 + len(second.calls) - 3)


def test_a_study_goes_on_after_max_time(tmp_path, monkeypatch):
    model = Valley()
    monkeypatch.setattr(time, "time", lambda: len(model.calls))  # Each call takes a second.
    counts = [model.fit(tmp_path, max_time=10).func_count for _ in range(3)]
    assert counts == [11, 19, 27]


def test_an_exception_loses_nothing(tmp_path, n_checks):
    expected = (whole := Valley()).fit(None, on_failure="raise")
    with pytest.raises(RuntimeError, match="file server"):
        Valley(lambda n, x: n == 25).fit(tmp_path, on_failure="raise")
    assert (second := Valley()).fit(tmp_path, on_failure="raise").x.tolist() == expected.x.tolist()
    assert len(second.calls) <= len(whole.calls) - 18 + n_checks  # The stamp took 6 of the first 24 calls.


def test_an_outage_is_forgotten_by_studies_runs_and_searches(tmp_path):
    def outage():
        return Valley(lambda n, x: n > 20)

    with pytest.raises(RuntimeError):
        outage().fit(tmp_path / "study")
    fit = Valley().fit(tmp_path / "study")
    assert (fit.x, fit.warnings) == (pytest.approx([2, 2], abs=0.1), ())

    assert make(outage(), on_failure="skip").optimize(checkpoint=tmp_path / "run").failure_count
    result = make(Valley(), on_failure="skip").optimize(checkpoint=tmp_path / "run")
    assert (result.fval, result.failure_count) == (pytest.approx(0, abs=0.01), 0)

    for loss in (Valley(lambda n, x: n > 4), Valley()):
        how = {"seed": 0, "on_failure": "skip", "checkpoint": tmp_path / "search"}
        best = minimize(lambda x, loss=loss: loss([x, x**2 / 2]), SPACE, "gp", 18, **how)
    assert best["x"] == pytest.approx(2, abs=0.1)


def test_points_that_always_raise_are_retried_once_and_change_nothing(tmp_path, n_checks):
    models = [Valley(lambda n, x: x[0] < -0.5) for _ in range(3)]
    fits = [model.fit(tmp_path) for model in models]
    assert fits[0].starts[0].n_faults
    assert all(fit.to_frame().equals(fits[0].to_frame()) for fit in fits)
    assert len(models[2].calls) < len(models[1].calls) <= len(models[2].calls) + 6


def test_no_evaluation_starts_on_an_executor_after_max_time(monkeypatch):
    model = Valley()
    monkeypatch.setattr(time, "time", lambda: len(model.calls))
    with ThreadPoolExecutor(1) as one:
        assert make(model, max_time=1.5).optimize(executor=one, n_jobs=4).func_count == 2


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("wrong", [slice(None), [7]])
def test_precomputed_values_that_the_target_contradicts_are_set_aside(wrong, by_hand, caplog, tmp_path):
    model, y = Valley(), np.array([Valley()(x) for x in KNOWN])
    y[wrong] -= 500
    bads = make(model, (KNOWN, y))
    while by_hand and len(X := bads.ask(2)):
        bads.tell(X, [model(x) for x in X])
    result = bads.result() if by_hand else bads.optimize(checkpoint=tmp_path / "run")
    assert (result.fval, result.func_count) == (pytest.approx(0, abs=0.01), len(model.calls))
    assert [r.levelno for r in caplog.records if "set aside" in r.message] == [logging.WARNING]
    if not by_hand:
        assert make(Valley(), (KNOWN, y)).optimize(checkpoint=tmp_path / "run").fval == result.fval


@pytest.mark.parametrize("limit", [{"max_time": 1e-9}, {"max_fun_evals": 1}, {"max_fun_evals": 4}])
def test_a_run_that_is_cut_short_returns_no_contradicted_value(limit):
    result = make(Valley(), (KNOWN, -np.arange(1, 31)), **limit).optimize()
    assert result.fval == Valley()(result.x)


@pytest.mark.parametrize("start", [2, 9, 15])
def test_an_outage_during_the_first_checks_does_not_spoil_a_study(tmp_path, start):
    with pytest.raises((OSError, RuntimeError)):
        Valley(lambda n, x: n >= start).fit(tmp_path)
    assert Valley().fit(tmp_path).x == pytest.approx([2, 2], abs=0.1)


def test_precomputed_values_that_were_rounded_are_kept_for_three_calls():
    y = np.array([Valley()(x) for x in KNOWN]).round(3)
    result = make(model := Valley(), (KNOWN, y)).optimize()
    assert result.precomputed_observations == 30
    assert sum(x in set(map(tuple, KNOWN)) for x in model.calls) == 3


@pytest.mark.parametrize(("shift", "kept"), [(0, True), (-4, False)])
def test_noisy_precomputed_values_are_checked_within_their_noise(shift, kept):
    rng = np.random.default_rng(0)
    known = KNOWN, np.sum(KNOWN**2, axis=1) + shift + rng.normal(size=30)
    bads = make(lambda x: x @ x + rng.normal(), known, uncertainty_handling=True, max_fun_evals=130)
    assert ("precomputed_observations" in bads.optimize()) == kept


def test_a_noisy_search_resumes_and_refuses_an_edit(tmp_path):
    rng = np.random.default_rng(0)

    def search(centre, n):
        how = {"seed": 0, "checkpoint": tmp_path / "search", "debug": True}
        return minimize(lambda x: (x - centre) ** 2 + rng.normal(), SPACE, "random", n, **how)

    assert search(1, 20) == search(1, 25)[:20]
    with pytest.raises(CheckpointError, match="has changed"):
        search(2, 30)


def test_frozen_noise_does_not_average_out():
    def frozen(p, data):
        return -(p["a"] ** 2) + np.random.default_rng(0).normal(), 1.0

    with pytest.warns(pybads.StudyWarning, match="frozen"):
        fit = pybads.fit(frozen, {"a": Param(-3, 3)}, n_starts=1, seed=0, options={"max_fun_evals": 30})
    assert fit.log_likelihood_sd == pytest.approx(1)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no flock to lose.")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_live_run_is_respected_and_a_dead_one_is_not(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(journal, "LEASE_SECONDS", 0.5)
    path, lease = tmp_path / "run", tmp_path / "run.lease"
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("socket.gethostname", lambda: "another-node")
        with journal.exclusive(path):
            left_by_a_kill = lease.read_bytes()
            with pytest.raises(CheckpointError, match="in use"):
                make(Valley()).optimize(checkpoint=path)
    lease.write_bytes(left_by_a_kill)
    assert make(Valley(), max_fun_evals=5).optimize(checkpoint=path).func_count == 5


def test_a_threaded_study_leaves_the_blas_threads_alone():
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as threads:
        before = threadpoolctl.threadpool_info()
        pybads.fit(lambda p, data: -(p["a"] ** 2), {"a": Param(-1, 2)}, n_starts=4, seed=0, executor=threads)
        assert threadpoolctl.threadpool_info() == before


def test_a_fit_is_at_most_twelve_frames_from_the_users_function(tmp_path):
    depths, here = set(), len(inspect.stack(0))

    def log_likelihood(p, data):
        depths.add(len(inspect.stack(0)) - here - 1)
        return -(p["a"] ** 2)

    pybads.fit(log_likelihood, {"a": Param(-1, 2)}, n_starts=1, seed=0, checkpoint=tmp_path)
    assert max(depths) <= 12
