"""Whatever can be saved is also a pickle, and pickles as what it saves."""

import copy
import pickle
import pickletools
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import rosen

import pybads
import pyvbmc
from gpcore.blackbox.storage import Saveable


def log_likelihood(p, data):
    return -((data["y"] - p["m"]) ** 2).sum()


@pytest.fixture(scope="module")
def results():
    """Objects of each kind, with a function that reads a number from each."""
    bads = pybads.BADS(rosen, [0, 0], -5, 5, -2, 2, options={"display": "off", "max_fun_evals": 12})
    vbmc = pyvbmc.VBMC(lambda x: -x @ x, [0], -9, 9, -1, 1, {"display": "off", "max_fun_evals": 10}, seed=0)
    result, vp = bads.optimize(), vbmc.optimize()[0]
    trials = pd.DataFrame({"s": [1, 2], "y": [0.0, 1.0]})
    study = log_likelihood, {"m": pybads.Param(-5, 5)}, trials
    fits = pybads.fit(*study, by="s", n_starts=1, seed=0)
    return [
        (result, lambda r: r.fval),
        (bads, lambda r: r.result().fval),
        (vp, lambda r: r.log_pdf([0.1]).item()),
        (vbmc, lambda r: r.vp.stats["elbo"] + r.log_joint(np.ones(1))),
        (pyvbmc.SVBMC([vp], keep_unstable=True), lambda r: r.individual_elbos),
        (fits, lambda r: r[2].params["m"]),
        (fits[1], lambda r: r.log_likelihood),
        (pyvbmc.infer(*study, n_runs=1, seed=0), lambda r: r.log_evidence),
    ]


def test_a_saved_file_is_a_sound_archive_and_a_pickle(results, tmp_path):
    for i, (original, read) in enumerate(results):
        original.save(path := tmp_path / f"{i}.pkl")
        with zipfile.ZipFile(path) as archive:
            assert archive.testzip() is None
        with path.open("rb") as file:
            unpickled = pickle.load(file)
            assert not file.read()
        assert type(unpickled) is type(original)
        assert read(unpickled) == read(type(original).load(path)) == read(original)
    program = "import pickle, sys; print(*(type(pickle.load(open(f, 'rb'))).__name__ for f in sys.argv[1:]))"
    names = subprocess.check_output([sys.executable, "-c", program, *sorted(tmp_path.iterdir())], text=True)
    assert names.split() == [type(original).__name__ for original, _ in results]


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_names_none_of_our_classes(results, protocol):
    for original, read in results:
        data = pickle.dumps(original, protocol)
        assert read(pickle.loads(data)) == read(original)
        texts = [text for _, text, _ in pickletools.genops(data) if isinstance(text, str)]
        modules = {text.split()[0] for text in texts if text.startswith(("gpcore", "pybads", "pyvbmc"))}
        assert modules == {"gpcore.blackbox.storage"}


def test_a_pickle_keeps_what_the_user_added(results):
    result, vp = copy.copy(results[0][0]), copy.deepcopy(results[2][0])
    result.trials = vp.stats["trials"] = vp.trials = pd.Series([1, 2])
    result, vp = pickle.loads(pickle.dumps([result, vp]))
    assert result.fun is rosen
    assert result.trials.tolist() == vp.stats["trials"].tolist() == vp.trials.tolist() == [1, 2]


class Labelled(pyvbmc.VariationalPosterior):
    pass


def test_copies_and_subclasses_are_as_for_any_class(results):
    vbmc = results[3][0]
    assert copy.deepcopy(vbmc).log_joint is vbmc.log_joint
    assert copy.copy(vbmc.vp).mixture is vbmc.vp.mixture
    assert not np.shares_memory(copy.deepcopy(results[0][0]).x, results[0][0].x)
    assert type(pickle.loads(pickle.dumps(Labelled(1)))) is Labelled


@pytest.mark.parametrize("package", [pybads, pyvbmc])
def test_every_public_class_that_saves_itself_is_pickled_so(package):
    classes = [getattr(package, name) for name in package.__all__]
    assert all(issubclass(cls, Saveable) for cls in classes if hasattr(cls, "save"))
