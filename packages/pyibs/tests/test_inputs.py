"""Data, parameters and simulators as people write them."""

import collections
import dataclasses
import functools
import io
import random
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from pyibs import IBS, IBSSamplingError

ONES = np.resize([1, 0, 0, 1, 0, 0, 0, 1, 0, 0], 40)
WORDS = np.array(["no", "yes"])
EXACT = -12 * np.log(0.3) - 28 * np.log(0.7)
METHODS = [{}, {"design_matrix": np.arange(40) % 3}, {"neg_logl_threshold": 1e9}]


def coin(theta, rows, rng):
    return (rng.random(len(rows)) < theta[0]).astype(int)


def assert_right(ibs, theta=(0.3,), num_reps=100):
    value, sd = ibs(theta, num_reps, additional_output="std")
    assert abs(value - EXACT) < 4 * sd < 4 * 0.55 * np.sqrt(100 / num_reps)


def mixed(x):
    return np.array([[int(v), str(WORDS[v])] for v in (0, 1)], dtype=object)[x]


def objects(*values):
    return np.fromiter(values, dtype=object).__getitem__


RESPONSES = {  # How the data hold a response, and how the simulator returns it.
    "list": (list, list),
    "column against flat": (lambda x: x[:, None], np.asarray),
    "flat against column": (np.asarray, lambda x: x[:, None]),
    "booleans against floats": (lambda x: x == 1, lambda x: 1.0 * x),
    "small integers": (lambda x: x.astype(np.int8), lambda x: x.astype(np.uint8)),
    "huge integers": (lambda x: 2**62 + x, lambda x: 2**62 + x),
    "text": (WORDS.take, WORDS.take),
    "bytes": (WORDS.astype("S").take, WORDS.astype("S8").take),
    "dates": (lambda x: x.astype("M8[D]"), lambda x: x.astype("M8[D]")),
    "text Series": (lambda x: pd.Series(WORDS[x], index=range(40, 0, -1)), WORDS.take),
    "text against Series": (WORDS.take, lambda x: pd.Series(WORDS[x])),
    "categorical": (lambda x: pd.Categorical(WORDS[x]), lambda x: pd.Categorical(WORDS[x])),
    "Int64": (lambda x: pd.Series(x, dtype="Int64"), np.asarray),
    "two columns": (lambda x: np.c_[x, 5 * x], lambda x: np.c_[x, 5 * x]),
    "mixed DataFrame": (lambda x: pd.DataFrame({"n": x, "word": WORDS[x]}), mixed),
    "numbers and text": (objects(0, "yes"), objects(0, "yes")),
    "tuples": (objects((0, 1), (1, 0)), objects((0, 1), (1, 0))),
    "objects without a hash": (objects({"a": 0}, {"a": 1}), objects({"a": 0}, {"a": 1})),
}


@pytest.mark.parametrize("kind", RESPONSES)
@pytest.mark.parametrize("settings", METHODS)
def test_any_kind_of_response(kind, settings):
    stored, returned = RESPONSES[kind]
    assert_right(
        IBS(
            lambda theta, rows, rng: returned(coin(theta, rows, rng)), stored(ONES), random_seed=0, **settings
        )
    )


@pytest.mark.parametrize("nothing", [None, np.nan, pd.NA])
@pytest.mark.parametrize("settings", METHODS)
def test_a_simulated_missing_value_is_a_miss(nothing, settings):
    def simulate(theta, rows, rng):
        return rng.choice(np.array(["no", "yes", nothing], dtype=object), len(rows), p=[0.35, 0.15, 0.5])

    value, sd = IBS(simulate, WORDS[ONES], random_seed=0, **settings)(None, 50, additional_output="std")
    assert abs(value - EXACT - 40 * np.log(2)) < 4 * sd


def test_many_conditions_with_many_responses(monkeypatch):
    monkeypatch.setattr("pyibs._streams._DENSE_KEYS", 10)
    observed = np.random.default_rng(0).integers(30, size=300) / 2
    ibs = IBS(
        lambda _, s, rng: rng.integers(40, size=len(s)) / 2, observed, np.arange(300) % 50, random_seed=0
    )
    value, sd = ibs(None, additional_output="std")
    assert abs(value - 300 * np.log(40)) < 4 * sd


LEVELS = np.arange(40) % 2
DESIGNS = {  # A design, and whether equal rows share their draws.
    "floats with NaN": (np.where(LEVELS, np.nan, 1.0), True),
    "text": (WORDS[LEVELS], True),
    "no columns": (np.empty((40, 0)), True),
    "images": (np.ones((40, 4, 5)) * LEVELS[:, None, None], True),
    "structured": (np.rec.fromarrays([LEVELS, WORDS[LEVELS]]), True),
    "mixed DataFrame": (pd.DataFrame({"level": LEVELS, "word": WORDS[LEVELS]}), True),
    "dictionaries": ([{"level": level} for level in LEVELS], False),
    "ragged lists": ([[0] * (1 + level) for level in LEVELS], False),
    "distinct in the last column": (np.c_[LEVELS, np.arange(40)], False),
}


@pytest.mark.parametrize("kind", DESIGNS)
def test_any_kind_of_design(kind):
    design, shared = DESIGNS[kind]
    ibs = IBS(coin, ONES, design, random_seed=0)
    assert_right(ibs)
    result = ibs([0.3], 100, additional_output="full")
    assert (len(set(result.neg_logl_trials)) <= 4) == shared


def test_rows_that_a_simulator_could_tell_apart_never_share():
    design = np.fromiter([1, 1.0, True, "1", 0.0, -0.0], dtype=object)
    ibs = IBS(lambda _, rows: [repr(row) for row in rows], [repr(row) for row in design], design)
    assert ibs(None) == 0


def test_a_frame_can_keep_its_columns_and_is_read_by_position():
    design = pd.DataFrame({"c": pd.Categorical(WORDS[ONES])}, index=np.arange(40)[::-1] // 2)

    def simulate(_, rows):
        assert rows.index.equals(pd.RangeIndex(len(rows)))
        return rows["c"].cat.codes

    assert IBS(simulate, ONES, design, keep_columns=True)(None) == 0


@pytest.mark.parametrize("settings", [{}, {"vectorized": False}])
def test_a_simulator_may_edit_its_rows(settings):
    def simulate(theta, rows, rng):
        rows *= 0.3
        return rng.random(len(rows)) < rows

    design = np.ones(40)
    assert_right(IBS(simulate, ONES, design, random_seed=0, **settings))
    assert (design == 1).all()


@pytest.mark.parametrize("beside", [None, "text"])
@pytest.mark.parametrize("wrap", [lambda: {0: 1.0}, lambda: [1.0], lambda: np.ones(1)])
def test_a_simulator_may_edit_the_containers_in_its_rows(wrap, beside):
    def simulate(theta, rows, rng):
        for entry in rows[:, 0]:
            entry[0] *= 0.3
        return rng.random(len(rows)) < [entry[0] for entry in rows[:, 0]]

    design = np.full((40, 2 if beside else 1), beside, dtype=object)
    for row in design:
        row[0] = wrap()
    assert_right(IBS(simulate, ONES, design, max_iter=100, random_seed=0))
    assert design[0, 0][0] == 1


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    values: list


class Plain:
    def __init__(self, values):
        self.values, self.owner = values, self


CONTAINERS = {
    "array": (np.array, lambda theta: theta),
    "list": (list, lambda theta: theta),
    "Series": (pd.Series, lambda theta: theta),
    "dict": (lambda values: collections.OrderedDict(enumerate(values)), lambda theta: theta),
    "array in a dict": (lambda values: {"p": np.array(values)}, lambda theta: theta["p"]),
    "array in a tuple": (lambda values: (np.array(values),), lambda theta: theta[0]),
    "array in a named tuple": (
        lambda v: collections.namedtuple("P", "p")(np.array(v)),
        lambda theta: theta.p,
    ),
    "dataclass": (Record, lambda theta: theta.values),
    "object without methods": (Plain, lambda theta: theta.values),
    "list in an array": (lambda values: np.array([values, None], dtype=object), lambda theta: theta[0]),
    "namespace": (lambda values: SimpleNamespace(values=values), lambda theta: theta.values),
}


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("vectorized", [True, False])
def test_a_simulator_may_edit_its_parameters(kind, vectorized):
    wrap, unwrap = CONTAINERS[kind]

    def simulate(theta, rows, rng):
        values = unwrap(theta)
        values[0] = expit(values[0])
        return coin(values, rows, rng)

    theta = wrap([logit(0.3)])
    assert_right(IBS(simulate, ONES, vectorized=vectorized, random_seed=0), theta)
    assert unwrap(theta)[0] == logit(0.3)


@pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
def test_a_generator_among_the_parameters_is_not_replayed(make):
    def simulate(theta, rows):
        return [theta.values.random() < 0.3 for _ in rows]

    assert_right(IBS(simulate, ONES, vectorized=False, max_iter=100), Record(make(0)))


def test_a_masked_draw_matches_nothing():
    def simulate(theta, rows, rng):
        return np.ma.array(np.ones(len(rows)), mask=rng.random(len(rows)) < 0.5)

    value, sd = IBS(simulate, np.ones(40), random_seed=0)(None, additional_output="std")
    assert abs(value - 40 * np.log(2)) < 4 * sd


@pytest.mark.parametrize("call", [{"num_reps": 1e30}, {"trial_weights": 1e200}])
def test_amounts_that_would_overflow_are_refused(call):
    with pytest.raises(ValueError, match=next(iter(call))):
        IBS(coin, ONES)([0.3], **call)


@pytest.mark.parametrize("theta", [object(), np, len, io.StringIO()])
def test_other_parameters_are_passed_as_they_are(theta):
    assert IBS(lambda params, rows: np.full(len(rows), params is theta), True)(theta) == 0


def test_only_a_parameter_named_rng_gets_the_generator():
    def named(theta, rows, extra, *, rng):
        return np.full(len(rows), rng is ibs.rng)

    ibs = IBS(functools.partial(named, extra=1), [True], max_iter=1)
    assert ibs(None) == 0
    assert IBS(lambda theta, rows, **keywords: np.full(len(rows), len(keywords)), [0], max_iter=1)(None) == 0


@pytest.mark.parametrize(
    "responses",
    [
        [1, 0, np.nan],
        [1, 0, None],
        ["a", "b", np.nan],
        [[1, 1], [0, 0], [0, np.nan]],
        pd.Series(["a", "b", pd.NA], dtype="string"),
        pd.Series([1, 0, pd.NA], dtype="Int64"),
        pd.Categorical(["a", "b", None]),
        np.ma.array([1, 0, 1], mask=[0, 0, 1]),
        np.array([1, 2, "NaT"], dtype="m8[s]"),
    ],
)
def test_missing_responses_are_refused_at_construction(responses):
    with pytest.raises(ValueError, match=r"^response_matrix holds a NaN.* trial 2 "):
        IBS(coin, responses)


@pytest.mark.parametrize(
    ("observed", "levels", "explanation"),
    [
        (2 * ONES - 1, [0, 1], r"never simulated: -1\. The last request returned [01], [01]\."),
        (np.float32([0.1, 0.2])[ONES], [0.1, 0.2], "differ only in precision"),
        (np.array([0.3, 0.5])[ONES], [0.1 + 0.2, 0.5], "differ only in precision"),
        (ONES, [np.nan, np.nan], "returned NaN or None in 100%"),
        (WORDS[ONES], ["No", "yes"], "never simulated: 'no'"),
        (np.c_[ONES, ONES], [[0, 0], [1, 2]], "never simulated in column 1: 1"),
    ],
)
@pytest.mark.parametrize("settings", METHODS)
def test_an_unmatched_response_is_explained(observed, levels, explanation, settings):
    ibs = IBS(
        lambda *a, rng: np.array(levels)[coin(*a, rng)], observed, max_iter=100, random_seed=0, **settings
    )
    with pytest.raises(IBSSamplingError, match=explanation):
        ibs([0.3])


def test_continuous_responses_are_recognised():
    with pytest.raises(IBSSamplingError, match="Continuous responses"):
        IBS(lambda _, rows, rng: rng.random(len(rows)), [0.25, 0.5], max_iter=1000, random_seed=0)(None)


def test_a_hopeless_data_set_does_not_take_every_trial_to_the_cap(recorder):
    with pytest.raises(IBSSamplingError):
        IBS(recorder, np.full(100, -1), max_iter=10**4)(0.5)
    assert sum(map(len, recorder.requests)) < 100 * 10**5 / 10


@pytest.mark.parametrize(
    ("observed", "returned"), [([1], "1"), (["1"], 1), (["1"], b"1"), (np.array([1, "a"], dtype=object), "a")]
)
def test_types_that_never_match_fail_at_once(observed, returned):
    with pytest.raises(
        TypeError, match=r"^The simulator returned responses of dtype .* never finds equal to the"
    ):
        IBS(lambda _, rows: np.full(len(rows), returned), observed)(None)


@pytest.mark.parametrize("shape", [lambda n: n + 1, lambda n: (n, 2), lambda n: (1, n), lambda n: ()])
def test_output_of_the_wrong_shape(shape):
    with pytest.raises(
        ValueError, match=r"^The simulator was asked for \d+ .*and returned an array of shape"
    ):
        IBS(lambda _, rows: np.ones(shape(len(rows))), ONES)(None)


def test_a_simulator_may_start_to_edit_its_dictionaries_at_some_parameters():
    def simulate(theta, rows, rng):
        for row in rows:
            row["p"] *= theta[0]
        return rng.random(len(rows)) < [row["p"] for row in rows]

    ibs = IBS(simulate, ONES, [{"p": 0.6} for _ in ONES], max_iter=100, random_seed=0)
    ibs([1.0])
    assert_right(ibs, [0.5])
    assert_right(ibs, [0.5])
