"""A saved run carries its target as bytecode, which only the Python that compiled it can run.

The files hold 8 evaluations of a closure, the squared distance from 0.3. Those named for a Python were saved
by 0ac97dc, which did not note the Python.
"""

import sys
from pathlib import Path

import pytest

from gpcore.blackbox.lazy_pickle import LazyPickle, lazily_pickled
from pybads import BADS

SAVED = Path(__file__).parent / "saved"
MORE = {"max_fun_evals": 200}


@pytest.mark.parametrize(
    ("name", "python"), [("python-3.11", (3, 11)), ("python-3.15", (3, 15)), ("tagged-3.15", (3, 15))]
)
def test_a_run_goes_on_with_its_own_target_or_asks_for_it(name, python):
    file = SAVED / f"run-with-lambda-{name}.zip"
    if sys.version_info[:2] == python:
        bads = BADS.load(file, MORE)
    else:
        with pytest.raises(RuntimeError, match="another release of Python.*Pass it to load"):
            BADS.load(file, MORE).optimize()
        bads = BADS.load(file, MORE, fun=lambda x: float(((x - 0.3) ** 2).sum()))
    assert len(bads.evaluations.y) == 8
    assert bads.optimize().x == pytest.approx([0.3, 0.3], abs=0.03)


def test_only_code_is_tied_to_a_python():
    def from_a_later_python(value):
        return LazyPickle("it", lazily_pickled(value).payload, "cpython-399").content

    assert from_a_later_python([abs, 2]) == [abs, 2]
    with pytest.raises(RuntimeError, match="another release of Python"):
        from_a_later_python(lambda: 1)
