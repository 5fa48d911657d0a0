"""The file format and the journal."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from gpcore import Matern
from gpcore.blackbox import CheckpointError, FileFormatError, storage
from gpcore.blackbox.journal import open_journal

quick = settings(derandomize=True, deadline=None, max_examples=100)
arrays = hnp.arrays(
    st.sampled_from([bool, np.int64, np.uint8, np.float32, float]), hnp.array_shapes(min_dims=0, min_side=0)
)
leaves = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | arrays
    | arrays.map(np.transpose)
)
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner, max_size=3)
    ),
    max_leaves=8,
)
SAMPLE = storage.dumps("thing", {"a": np.arange(5.0), "kernel": Matern(1.5)})


def rewritten(**changes):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(SAMPLE)) as old, zipfile.ZipFile(buffer, "w") as new:
        new.writestr("manifest.json", json.dumps(json.loads(old.read("manifest.json")) | changes))
    return buffer.getvalue()


@quick
@given(values)
def test_any_plain_value_comes_back(value):
    restored = storage.loads(storage.dumps("thing", {"value": value}), "thing")["value"]
    np.testing.assert_equal(restored, value)
    assert type(restored) is type(value) or isinstance(value, np.generic)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_generator_goes_on_where_it_was_and_stays_shared(bits):
    rng = np.random.Generator(bits(0))
    restored = storage.loads(storage.dumps("thing", {"a": rng, "b": rng}), "thing")
    assert restored["a"] is restored["b"]
    assert restored["a"].random() == rng.random()


@quick
@given(st.integers(0, len(SAMPLE) - 1), st.integers(1, 255))
def test_a_cut_file_is_refused_and_a_damaged_one_is_never_misread(position, flip):
    with pytest.raises(FileFormatError):
        storage.loads(SAMPLE[:position], "thing")
    damaged = bytearray(SAMPLE)
    damaged[position] ^= flip
    try:
        content = storage.loads(bytes(damaged), "thing")
    except FileFormatError:
        return
    np.testing.assert_equal(content, {"a": np.arange(5.0), "kernel": Matern(1.5)})


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (pickle.dumps(print), "is a pickle, not a saved thing"),
        (b"x,y\n1,2\n", "not a saved thing"),
        (b'00000000 {"format":"gpcore checkpoint","version":1}\n', "is a checkpoint"),
        (rewritten(version=2), "newer release"),
        (rewritten(kind="posterior"), "holds a posterior, not a thing"),
        (rewritten(content={"record": ["builtins.print", {}]}), "not a saved thing"),
    ],
    ids=["pickle", "text", "checkpoint", "newer", "other kind", "unknown record"],
)
def test_other_files_get_a_clear_refusal(data, words):
    with pytest.raises(FileFormatError, match=words):
        storage.loads(data, "thing")


def test_a_file_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(storage, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(FileFormatError, match="The limit is 100"):
        storage.loads(SAMPLE, "thing")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "thing"
    storage.save(path, "thing", {"a": 1})
    with pytest.raises(FileExistsError, match="overwrite=True"):
        storage.save(path, "thing", {"a": 2})
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        storage.save(path, "thing", {"a": 2}, overwrite=True)
    assert (storage.load(path, "thing"), list(tmp_path.iterdir())) == ({"a": 1}, [path])


def test_a_journal_cut_at_any_byte_keeps_its_whole_lines(tmp_path):
    path, entries = tmp_path / "journal", [[1, 2.5], [3]]
    with open_journal(path) as journal:
        for entry in entries:
            journal.append(entry)
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        with open_journal(path) as journal:
            journal.append([9])
        with open_journal(path) as journal:
            assert journal.entries == [*entries[: max(whole[:size].count(b"\n") - 1, 0)], [9]]


def test_a_journal_never_overwrites_another_file_or_joins_a_live_run(tmp_path):
    (tmp_path / "data.csv").write_text("x,y")
    with pytest.raises(FileFormatError, match="not a checkpoint"), open_journal(tmp_path / "data.csv"):
        pass
    assert (tmp_path / "data.csv").read_text() == "x,y"
    with (
        open_journal(tmp_path / "run"),
        pytest.raises(CheckpointError, match="in use"),
        open_journal(tmp_path / "run"),
    ):
        pass
