"""Every kind of table gives the same groups, guards and fingerprints."""

import threading
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

from gpcore.study import tables
from gpcore.study.fingerprints import Fingerprint, digest, watch
from gpcore.study.groups import count_observations, split
from gpcore.study.missing import incomplete_columns, missing_rows

KINDS = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "structured": lambda columns: np.asarray(pd.DataFrame(columns).to_records(index=False)),
    "records": lambda columns: pd.DataFrame(columns).to_records(index=False),
    "lists": dict,
    "arrays": lambda columns: {name: pd.Series(values).to_numpy() for name, values in columns.items()},
    "series": lambda columns: dict(pd.DataFrame(columns).rename(index=lambda row: 9 - row).items()),
}
TRIALS = {"who": list("babab"), "x": [1, 2, 3, 4, 5], "hit": [True, False, True, True, False]}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


def test_groups_are_of_the_same_kind_and_keep_their_order(make):
    table = make(TRIALS)
    groups = split(table, ("who",), hide=True)
    assert [(label, tables.column(rows, "x").tolist()) for label, rows in groups.items()] == [
        ("a", [2, 4]),
        ("b", [1, 3, 5]),
    ]
    assert type(groups["a"]) is type(table)
    assert tables.column_names(groups["a"]) == ["x", "hit"]
    assert [count_observations(groups["b"], n_obs, grouped=True) for n_obs in (None, "x")] == [3, 9]
    assert list(split(table, ("who", "hit"), False)) == [("a", False), ("a", True), ("b", False), ("b", True)]


def test_columns_are_replaced_by_position_and_on_a_copy(make):
    table = tables.take_rows(make(TRIALS), [4, 0])
    new = tables.with_columns(table, {"x": pd.Series([0.5, 1.5], [0, 4]), "said": ["y", "n"]})
    assert type(new) is type(table)
    expected = {"who": ["b", "b"], "x": [0.5, 1.5], "hit": [False, True], "said": ["y", "n"]}
    assert tables.to_pandas(new).to_dict("list") == expected
    assert tables.column(table, "x").tolist() == [5, 1]
    assert tables.n_rows(tables.take_rows(table, [False, False])) == 0
    with pytest.raises(ValueError, match="2 rows"):
        tables.with_columns(table, {"x": [1]})


def test_pandas_columns_may_be_numbered():
    table = pd.DataFrame([[1, 5.0], [2, 6.0]], index=["p", "q"])
    rows = tables.with_columns(split(table, (0,), hide=True)[2], {1: [7.0]})
    assert rows.to_dict() == {1: {"q": 7.0}}


@pytest.mark.parametrize(
    "values", [[1.0, None, 2.0], [1.0, np.nan, 2.0], [1, None, 2], ["y", None, "n"], [True, None, False]]
)
def test_missing_cells_and_labels_are_found(make, values):
    table = make({"y": values, "x": [1, 2, 3]})
    assert incomplete_columns(table, None) == ["y"]
    assert missing_rows(table["y"]) in ([1], [8])
    assert incomplete_columns(table, ["y"]) == []
    with pytest.raises(ValueError, match="no group label in the rows 1\\."):
        split(table, ("y",), hide=False)


@pytest.mark.parametrize(
    "data",
    [
        [1, None],
        ["y", np.nan],
        [[1, 2], [3, np.nan]],
        pl.Series([1, None]),
        pa.array(["y", None]),
        np.array(["2020-01-02", "NaT"], "M8[D]"),
        (np.zeros(2), [0, np.nan]),
        (pl.DataFrame({"y": [1, None]}), np.zeros(2), None),
    ],
)
def test_missing_values_are_found_without_a_table(data):
    assert missing_rows(data) == [1]


def test_a_dict_carries_its_constants_but_not_columns_of_another_length():
    assert split({"who": [1, 2], "dt": 0.1, "unit": "ms"}, ("who",), True)[2] == {"dt": 0.1, "unit": "ms"}
    assert not Fingerprint.of({"x": [1], "dt": 0.1}).matches(Fingerprint.of({"x": [1], "dt": 0.2}))
    with pytest.raises(ValueError, match="'who': 2, 'y': 3"):
        split({"who": [1, 2], "y": [1, 2, 3]}, ("who",), False)
    with pytest.raises(TypeError, match="collect"):
        split(pl.LazyFrame(TRIALS), ("who",), False)


def test_labels_are_plain_data_in_every_library():
    def labels(table):
        return list(split(table, ("g",), False))

    assert labels(np.array([(b"s2",), (b"s1",)], [("g", "S2")])) == ["s1", "s2"]
    assert labels(np.array([(2,), (1,)], [("g", ">i4")])) == [1, 2]
    assert labels(pl.DataFrame({"g": [date(2020, 1, 2)]})) == ["2020-01-02"]
    assert labels(pl.DataFrame({"g": ["hard", "easy"]}, {"g": pl.Enum(["hard", "easy"])})) == ["hard", "easy"]
    assert labels(pa.table({"g": pa.array(["b", "a"]).dictionary_encode()})) == ["a", "b"]


@pytest.mark.parametrize(
    "labels",
    [
        ("s1", "S1"),
        ("Stra\u00dfe", "STRASSE"),
        ("Jos\u00e9", "Jose\u0301"),
        ("s1", "\ufeffs1"),
        ("s1", "s\u200b1"),
        ("s 1", "s\u00a01"),
        ("s1", "s\uff11"),
        (1, "01"),
        ("1", "1.0"),
        ("0.5", ".50"),
        ("0.5", "0,5"),
        (1000, "1e3"),
        ("sub-1", "sub-001"),
        (0.3, 0.1 + 0.2),
        (("a", 1), ("A", "1")),
    ],
)
def test_labels_that_may_be_one_group_are_named(labels):
    with pytest.raises(ValueError, match="has both .* may be one group"):
        split(
            {"g": list(labels)}
            if isinstance(labels[0], str)
            else pd.DataFrame({"g": pd.Series(labels, dtype=object)}),
            ("g",),
            False,
        )


def test_labels_that_differ_are_kept_apart():
    labels = [
        "s1",
        "s10",
        "s100",
        "1_1",
        "11",
        "1.1",
        "1.01",
        "-1",
        "1",
        "Jose",
        "Jos\u00e9",
        "nan",
        "1 11",
        "11 1",
    ]
    labels += [str(10**20), str(10**20 + 1)]
    assert set(split({"g": labels}, ("g",), False)) == set(labels)


def test_fingerprints_are_the_same_in_every_kind_of_table(make):
    columns = TRIALS | {"rt": [0.5, None, 0.7, 0.8, 0.9], "n": [1, None, 2, 3, 4]}
    ours, reference = Fingerprint.of(make(columns)), Fingerprint.of(pd.DataFrame(columns))
    assert ours == reference
    assert Fingerprint.of(make(columns | {"more": [0] * 5})).matches(reference)
    edited = Fingerprint.of(make(columns | {"x": [1, 2, 3, 4, 6]}))
    assert edited.contradicts(reference)
    assert not edited.matches(reference)


# As files held them before every kind of table was digested by column.
STORED = {
    "pandas": (
        {
            "who": "217f5039174eeea63ecb3e123513c310",
            "x": "3ce17e4fafe4963fa6ab6851789ff9f3",
            "hit": "fc7687343701e4d5e66c03e00b4576f1",
        },
        "09909975e121038d79c1e27e7d394d04",
    ),
    "polars": ({"": "c11c21b5262fb7e87afbc94907f22d99"}, ""),
    "arrow": ({"": "c11c21b5262fb7e87afbc94907f22d99"}, ""),
    "structured": ({"": "92ecd4f62a0d71b70bd0dc52f73c964b"}, ""),
    "records": ({"": "92ecd4f62a0d71b70bd0dc52f73c964b"}, ""),
    "lists": ({"": "9a793169a8d2d834f47f3d7da2c4a456"}, ""),
    "arrays": ({"": "d2413233f55f8d1252a5aa7ede0c737d"}, ""),
    "series": ({"": "d2413233f55f8d1252a5aa7ede0c737d"}, ""),
}


@pytest.mark.parametrize("kind", STORED)
def test_fingerprints_in_older_files_still_tell_the_same_data_from_other_data(kind):
    stored = Fingerprint(*STORED[kind])
    same, other = (Fingerprint.of(KINDS[kind](TRIALS | {"x": [1, 2, 3, 4, last]})) for last in (5, 6))
    assert (stored.matches(same), same.matches(stored), stored.contradicts(same)) == (True, True, False)
    assert (stored.matches(other), other.matches(stored), stored.contradicts(other)) == (False, False, True)


class Touchy:
    def __eq__(self, other):
        raise RuntimeError

    def __reduce_ex__(self, protocol):
        raise NotImplementedError


def circle():
    parent = {"children": []}
    parent["children"] += [{"parent": parent}, {"parent": parent}]
    return parent


def odd_tables():
    cells = [
        threading.Lock(),
        Touchy(),
        circle(),
        Figure(),
        pd.DataFrame({"a": [np.nan]}),
        np.array([1, np.nan]),
    ]
    cells += [(x for x in ()), {1}, 1j, Decimal("NaN"), b"\xff", "\ud800", 10**400, None]
    for cell in cells:
        note = np.fromiter([cell, cell], object)
        yield pd.DataFrame({"g": [1, 2], "note": pd.Series(note, dtype=object)})
        yield {"g": [1, 2], "note": list(note)}
    nested = pa.table(
        {"g": [1, 2], "a": [[1], None], "b": [{"k": 1}, {"k": 2}], "c": [None, None], "d": [b"x", b""]}
    )
    yield from (nested, pl.from_arrow(nested), nested.to_pandas(types_mapper=pd.ArrowDtype))
    yield pl.DataFrame({"g": [1, 2], "o": pl.Series([Touchy(), threading.Lock()], dtype=pl.Object)})
    yield pd.DataFrame({"g": [1, 2], "p": pd.period_range("2020", periods=2), "i": pd.interval_range(0, 2)})
    yield pd.DataFrame({"g": [1, 2], "t": np.array(["9999-12-31", "0001-01-01"], "M8[s]")})
    yield np.array(
        [(1, (1, 2), (1, b"a")), (2, (3, 4), (2, b"b"))], [("g", int), ("v", float, 2), ("r", "i4,S1")]
    )


@pytest.mark.parametrize("table", list(odd_tables()))
def test_a_column_that_nothing_reads_can_hold_anything(table):
    for rows in (table, *split(table, ("g",), hide=False).values()):
        changed = watch(rows)
        assert "g" in Fingerprint.of(rows).columns
        assert "g" not in incomplete_columns(rows, None)
        assert not changed()


@pytest.mark.parametrize("kind", ["polars", "structured", "lists"])
def test_an_edit_is_seen(kind):
    table = KINDS[kind]({"x": [1, 2]})
    changed = watch(table)
    if kind == "polars":
        table[0, "x"] = 3
    else:
        table["x"][0] = 3
    assert changed()


def test_objects_that_refer_to_one_another_have_a_digest():
    assert digest(circle()) == digest(circle()) != digest(circle() | {"more": 1})
