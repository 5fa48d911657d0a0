"""Run the benchmark suites and report on them. Runs that a folder already holds are skipped."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from testbed.benchmark import report, runs
from testbed.benchmark.protocol import OURS, Attempt
from testbed.benchmark.suites import SUITES


def _run(args: argparse.Namespace) -> None:
    """Run one solver with this Python's packages."""
    runs.check_environment(args.solver)
    for suite in args.suites:
        problems = [name for name in SUITES[suite].problems if not args.only or name in args.only]
        for seed in range(args.seeds or SUITES[suite].seeds):
            runs.run_missing(args.out, suite, problems, Attempt(args.solver, seed, args.options))


def _report(args: argparse.Namespace) -> None:
    """Print the tables of our runs against the peers'; write them and a plot to the folder."""
    peer_folder = args.peer_runs or args.out
    suites = [suite for suite in args.suites if runs.load(args.out, suite, OURS)]
    if not suites:
        raise SystemExit(f"{args.out} holds none of our runs of these suites. Use the command 'run' first.")
    text = "\n".join(report.tables(suite, args.out, peer_folder) for suite in suites)
    (args.out / "tables.md").write_text(text, encoding="utf-8")
    report.plot(suites, args.out, peer_folder, args.out / "gains.png")
    print(text)


def _side_by_side(args: argparse.Namespace) -> None:
    """Run us and then each peer on each suite, one process at a time, and report."""
    for suite in args.suites:
        for solver in (OURS, *SUITES[suite].peers):
            python = sys.executable if solver == OURS else args.peer_python
            command = [python, "-m", "testbed.benchmark", "run", suite, "--solver", solver]
            seeds = str(args.seeds or SUITES[suite].seeds)
            subprocess.run([*command, "--out", args.out, "--seeds", seeds, "--only", *args.only], check=True)
    _report(args)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m testbed.benchmark", description=__doc__)
    commands = parser.add_subparsers(required=True)
    run, show, both = (
        commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        for name, action in (("run", _run), ("report", _report), ("side-by-side", _side_by_side))
    )
    usual = [name for name, suite in SUITES.items() if not suite.on_request]
    for command, action in ((run, _run), (show, _report), (both, _side_by_side)):
        command.set_defaults(action=action, only=[], peer_runs=None)
        command.add_argument("suites", nargs="*", default=usual, help=f"of: {', '.join(SUITES)}")
        command.add_argument("--out", type=Path, default=Path("build/benchmark"), help="the folder of runs")
    for command in (run, both):
        command.add_argument("--seeds", type=int, help="instead of each suite's own number")
        command.add_argument("--only", nargs="*", default=[], help="names of problems")
    run.add_argument("--solver", default=OURS, help="'ours', or one of the suite's peers")
    run.add_argument("--options", type=json.loads, default={}, help="JSON, passed to the solver")
    show.add_argument("--peer-runs", type=Path, help="the folder of the peers' runs, if it is another")
    both.add_argument("--peer-python", required=True, help="a Python with the peers and the testbed")
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"unknown suites {sorted(unknown)}; choose from {', '.join(SUITES)}")
    if unknown := set(args.only) - {name for suite in args.suites for name in SUITES[suite].problems}:
        parser.error(f"these suites have no problems named {sorted(unknown)}")
    args.action(args)
