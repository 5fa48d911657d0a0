"""Parameters with a value for each level of a condition, and on a logarithmic scale."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest

from gpcore.study import Param
from gpcore.study.arguments import make_problems
from gpcore.study.params import Space, flattened, named, study_names

TRIALS = pd.DataFrame(
    {"who": [1, 1, 1, 2, 2], "condition": ["hard", "easy", "hard", "hard", "hard"], "block": [1, 1, 2, 1, 2]}
)
PARAMS = {"drift": Param(-4, 4, by="condition"), "bound": Param(0, 3)}


def spaces(params=PARAMS, data=TRIALS, by=()):
    problems = make_problems(lambda p, data: 0.0, Space(params, use_priors=False), data, by)
    return [problem.space for problem in problems]


def numbered(space):
    return named(space.params, np.arange(1.0, 1 + len(space.names)))


def test_a_group_has_a_parameter_for_each_level_that_it_has():
    first, second = spaces(by=("who",))
    assert (first.names, second.names) == (["drift[easy]", "drift[hard]", "bound"], ["drift[hard]", "bound"])
    assert study_names(second.params) == first.names
    p = numbered(second)
    assert flattened(p) == {"drift[hard]": 1, "bound": 2}
    assert named(second.params, flattened(p)) == p
    assert math.isnan(p["drift"]["easy"])
    for unknown in ("Hard", ["hard", "easy"]):
        with pytest.raises(KeyError, match="'drift' has no value for the level .*only for 'hard'"):
            p["drift"][unknown]


@pytest.mark.parametrize(
    "container",
    [list, np.array, pd.Series, pd.Index, pd.Categorical, lambda x: pd.Series(x, [7, 7, 0], "category")],
)
@pytest.mark.parametrize(
    "levels", [("a", "b"), (0, 1), (0.5, 2.0), (False, True), tuple(pd.date_range("2020-01-01", periods=2))]
)
def test_any_column_of_levels_gives_an_array(container, levels):
    column = container([levels[1], levels[0], levels[1]])
    drift = numbered(spaces(data={"condition": column})[0])["drift"]
    for same in (drift, copy.copy(drift), pickle.loads(pickle.dumps(drift))):
        assert same[column].tolist() == [2, 1, 2]
        assert [same[level] for level in column] == [2, 1, 2]


@pytest.mark.parametrize("kind", ["polars", "pyarrow", "records"])
def test_levels_are_read_from_any_kind_of_table(kind):
    columns = TRIALS.to_dict("list")
    if kind == "records":
        table = np.rec.fromarrays(
            [columns["who"], np.array(columns["condition"], "S")], names="who,condition"
        )
    else:
        library = pytest.importorskip(kind)
        table = library.DataFrame(columns) if kind == "polars" else library.table(columns)
    first, second = spaces(data=table, by=("who",))
    assert second.names == ["drift[hard]", "bound"]
    assert numbered(first)["drift"][table["condition"]].tolist() == [2, 1, 2, 2, 2]


def test_levels_may_be_cells_of_several_columns_or_all_one():
    space = spaces({"a": Param(0, 9, by=["condition", "block"]), "b": Param(0, 9, by=[])})[0]
    assert space.names == ["a[easy, 1]", "a[hard, 1]", "a[hard, 2]", "b"]
    p = numbered(space)
    assert p["a"][TRIALS[["condition", "block"]]].tolist() == [2, 1, 3, 2, 3]
    assert p["a"]["hard", TRIALS["block"]].tolist() == [2, 2, 3, 2, 3]
    assert (p["a"]["hard", 2], p["b"]["easy"], p["b"][TRIALS["block"]].tolist()) == (3, 4, [4] * 5)


def test_one_level_may_be_described_apart_and_held():
    space = spaces(PARAMS | {"drift[easy]": Param(fixed=0)})[0]
    assert space.names == ["drift[hard]", "bound"]
    assert numbered(space.holding(np.array([3.0, np.nan]))) == {"drift": {"easy": 0, "hard": 3}, "bound": 1}


@pytest.mark.parametrize(
    ("params", "data", "words"),
    [
        (PARAMS | {"drift[Easy]": Param(fixed=0)}, TRIALS, "the levels of 'drift' are 'easy', 'hard'"),
        (PARAMS, TRIALS[["who"]], "'condition'.* not a column"),
        (PARAMS, None, "needs data with a level for each row"),
        (PARAMS, pd.DataFrame({"condition": ["a", None]}), "'condition' has no .*label"),
        (PARAMS, pd.DataFrame({"condition": np.arange(200) / 7}), "201 free parameters"),
    ],
)
def test_levels_that_cannot_be_meant_are_refused(params, data, words):
    with pytest.raises(ValueError, match=words):
        spaces(params, data)


def test_a_logarithmic_parameter_is_log_uniform():
    space = Space({"rate": Param(1e-5, 1e3, plausible=(1, 4), log=True)}, use_priors=True)
    assert space.log_prior(np.array([0.01])) == pytest.approx(-math.log(0.01 * math.log(1e8)))
    assert space.from_unit(np.array([0.5])) == pytest.approx(2)
    with pytest.raises(ValueError, match="positive lower bound"):
        Param(0, 1, log=True)
