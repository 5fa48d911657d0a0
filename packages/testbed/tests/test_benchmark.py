"""The harness runs, resumes and does its sums right."""

import json

import numpy as np
import pytest

from testbed.benchmark import report, runs
from testbed.benchmark.cli import main
from testbed.benchmark.meter import Meter
from testbed.benchmark.suites import SUITES
from testbed.problems.types import Noise, ProblemBox


def write_runs(folder, solver, rows):
    lines = [json.dumps({"seed": seed, **row}) + "\n" for seed, row in enumerate(rows)]
    (folder / f"bads_shapes.{solver}.jsonl").write_text("".join(lines))


def fit(problem, evals, error=0.0):
    return {"problem": problem, "evals": evals, "error": error, "hits": {"0.1": None}, "cpu": 1.0}


@pytest.mark.parametrize(
    ("suite", "problem"),
    [
        ("bads_shapes", "mild_3"),
        ("vbmc_shapes", "banana_2"),
        ("ibs_hard", "binary_one_level"),
        ("tuning", "cosines"),
        ("ibs_memory", "10_reps"),
    ],
)
def test_each_kind_runs_and_is_reported(suite, problem, tmp_path, capsys):
    main(["run", suite, "--only", problem, "--seeds", "1", "--out", str(tmp_path)])
    (run,) = runs.load(tmp_path, suite, "ours")[problem]
    assert "crash" not in run
    assert all(np.isfinite(cost([run])) for cost in SUITES[suite].kind.costs.values())
    assert f"| {problem} " in report.tables(suite, tmp_path, tmp_path)


def test_held_runs_are_skipped_and_a_crash_is_a_result(tmp_path):
    write_runs(tmp_path, "ours", [fit("mild_3", 123456)])
    command = ["run", "bads_shapes", "--only", "mild_3", "--seeds", "2", "--out", str(tmp_path)]
    main([*command, "--options", '{"no_such_option": 1}'])
    held, crashed = runs.load(tmp_path, "bads_shapes", "ours")["mild_3"]
    assert held["evals"] == 123456
    assert "no_such_option" in crashed["crash"]


def test_our_packages_are_not_filed_as_the_old_release(tmp_path):
    with pytest.raises(SystemExit, match="cannot run the solver"):
        main(["run", "ibs", "--solver", "1.5", "--out", str(tmp_path)])


def test_gain_is_a_geometric_mean_that_charges_for_failures(tmp_path):
    write_runs(tmp_path, "ours", [fit("a", 100), fit("b", 100), fit("b", 100, error=5), fit("only_ours", 1)])
    write_runs(tmp_path, "1.5", [fit("a", 900), fit("b", 200)])
    comparison = report.compare("bads_shapes", tmp_path, tmp_path)["1.5"]
    assert comparison.gains("evals_paid") == [9, 1]
    assert comparison.mean_gain("evals_paid") == pytest.approx(3)

    main(["report", "--out", str(tmp_path)])
    assert "0.75 / 1" in (tmp_path / "tables.md").read_text()
    assert (tmp_path / "gains.png").read_bytes().startswith(b"\x89PNG")


def test_meter_adds_the_noise_that_it_reports():
    noise = Noise(2.0, reported=True, growth=0.03, tilt=9)
    meter = Meter(lambda x: 100.0, ProblemBox.cube(1, 2, 1), noise, seed=0, minimum=0.0)
    values, sds = np.array([meter(np.ones(1)) for _ in range(2000)]).T
    assert sds == pytest.approx(2 * 2 * 3)
    assert values.std() == pytest.approx(12, rel=0.07)
    with pytest.raises(ValueError, match="outside the hard bounds"):
        meter(np.array([3.0]))
