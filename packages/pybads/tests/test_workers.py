"""Other processes compute what the caller would, with noise of their own, and end with it."""

import importlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import joblib
import numpy as np
import pytest

import pybads
from gpcore.blackbox.seeds import preserving_streams, with_fresh_noise
from pybads import BADS, Param
from pybads.tuning import minimize

HELPER = """
class Refusal(Exception):
    pass

class Settings:
    offset = 0

def centre():
    return {} + Settings.offset
"""
MODEL = """
import edited_helper

def loss(x):
    return (x - edited_helper.centre()) ** 2

def importing_loss(x):
    import edited_helper
    return (x - edited_helper.centre()) ** 2
"""


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Yield a model and its helper, in a folder whose name suggests installed packages."""
    folder = tmp_path / "my-packages"
    folder.mkdir()
    (folder / "edited_helper.py").write_text(HELPER.format(1))
    (folder / "edited_model.py").write_text(MODEL)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("edited_model"), sys.modules["edited_helper"]
    del sys.modules["edited_model"], sys.modules["edited_helper"]


def edit(helper, centre):
    with open(helper.__file__, "w") as file:
        file.write(HELPER.format(f"{centre:.3f}"))
    importlib.reload(helper)


def by_fit(loss, **workers):
    params = {"a": Param(-5, 5)}
    return pybads.fit(lambda p, data: -loss(p["a"]), params, n_starts=1, seed=0, **workers).x[0]


def by_bads(loss, **workers):
    options = {"display": "off", "random_seed": 0}
    return BADS(lambda x: loss(x[0]), [0], -5, 5, -4, 4, options=options).optimize(**workers).x[0]


def by_search(loss, **workers):
    space = [{"name": "x", "category": "uniform", "search_space": {"low": -5, "high": 5}}]
    return minimize(loss, space, "gp", 16, seed=0, **workers)["x"]


@pytest.mark.parametrize("solve", [by_fit, by_bads, by_search])
def test_workers_have_the_callers_present_code_and_state(modules, solve):
    model, helper = modules
    assert solve(model.loss, n_jobs=2) == pytest.approx(1, abs=0.1)
    edit(helper, 3)
    assert solve(model.loss, n_jobs=2) == pytest.approx(3, abs=0.1)
    helper.Settings.offset = -5
    assert solve(model.loss, n_jobs=2) == pytest.approx(-2, abs=0.1)


def test_what_cannot_be_sent_gets_fresh_workers_or_a_refusal(modules, monkeypatch):
    model, helper = modules
    with ProcessPoolExecutor(1, get_context("spawn")) as own:
        assert by_fit(model.importing_loss, executor=own) == pytest.approx(1, abs=0.1)
        edit(helper, 3)
        with pytest.raises(RuntimeError, match="on a worker"):
            by_fit(model.importing_loss, executor=own)
        with pytest.raises(helper.Refusal):
            by_bads(lambda x: (_ for _ in ()).throw(helper.Refusal()), executor=own)
    by_bads(abs, n_jobs=2)
    monkeypatch.setenv("CENTRE", "2")
    assert by_bads(lambda x: (x - int(os.getenv("CENTRE", "0"))) ** 2, n_jobs=2) == pytest.approx(2, abs=0.1)


def test_joblibs_backend_and_a_column_that_nothing_reads_do_not_matter():
    data = {"y": [1.0, 2.0], "lock": [threading.Lock()] * 2}
    with joblib.parallel_config(backend="multiprocessing"):
        fit = pybads.fit(
            lambda p, d: -((np.array(d["y"]) - p["a"]) ** 2), {"a": Param(-5, 5)}, data, seed=0, n_jobs=2
        )
    assert fit.x == pytest.approx([1.5], abs=0.05)


class Holder:
    def __init__(self, rng):
        self.lock, self.streams = threading.Lock(), {"noise": [rng]}

    def __call__(self):
        return self.streams["noise"][0].normal()


class Spawnable:
    def __init__(self, value=0):
        self.value = value

    def spawn(self, seed):
        return Spawnable(seed.generate_state(1)[0])

    def __call__(self):
        return self.value


@pytest.mark.parametrize(
    "hide",
    [
        lambda rng: lambda: rng.spawn(1)[0].normal(),
        lambda rng: (
            lambda seeds=rng.bit_generator.seed_seq: np.random.default_rng(seeds.spawn(1)[0]).normal()
        ),
        lambda rng: lambda bits=rng.bit_generator: np.random.Generator(bits).normal(),
        lambda rng: lambda draw=rng.normal: draw(),
        lambda rng: lambda inner=Spawnable(): inner(),  # noqa: B008
        Holder,
    ],
)
def test_noise_is_fresh_wherever_its_source_hides_and_is_put_back(hide):
    def draw(seed):
        target = hide(np.random.default_rng(0))
        with preserving_streams(target):
            value = with_fresh_noise(target, np.random.SeedSequence(seed))()
        assert target() == hide(np.random.default_rng(0))()
        return value

    assert draw(1) == draw(1) != draw(2)


PARENT = """
import os, pathlib, time
from concurrent.futures import ProcessPoolExecutor
from pybads import BADS
parent = os.getpid()

def target(x):
    if os.getpid() != parent:
        print(os.getpid(), flush=True)
        time.sleep(100)
    return x @ x

BADS(target, [1, 1], -5, 5, -2, 2, options={"display": "off"}).optimize(n_jobs=2, executor=EXECUTOR)
"""


@pytest.mark.skipif(os.name == "nt", reason="An orphan on Windows keeps its parent's number.")
@pytest.mark.parametrize("executor", ["None", "ProcessPoolExecutor(1)"])
def test_workers_end_when_their_parent_is_killed(executor):
    parent = subprocess.Popen(
        [sys.executable, "-c", PARENT.replace("EXECUTOR", executor)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    assert int(parent.stdout.readline()) != parent.pid
    parent.kill()
    parent.communicate(timeout=60)  # The pipe stays open for as long as any worker lives.
    assert parent.returncode < 0


LAZY_SCRIPT = """
lazy import json
lazy from lazy_model import noise
import numpy as np
from gpcore.blackbox.seeds import reseed
from pybads import BADS

def target(x):
    return json.loads("0") if x[0] > 100 else x @ x + noise()

draws = []
for _ in range(2):  # The first time, the import has not been made.
    reseed(target, np.random.SeedSequence(0), global_stream=False)
    draws.append(target(np.zeros(2)))
assert draws[0] == draws[1]

options = {"display": "off", "max_fun_evals": 30, "uncertainty_handling": True, "random_seed": 0}
bads = BADS(target, [1, 1], -5, 5, -2, 2, options=options)
assert bads.optimize(n_jobs=2).func_count == 30
"""


def test_a_function_may_name_lazy_imports(tmp_path):
    (tmp_path / "lazy_model.py").write_text("import numpy as np\nnoise = np.random.default_rng(1).normal\n")
    run = subprocess.run([sys.executable, "-c", LAZY_SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
