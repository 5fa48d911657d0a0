"""Compare runs, as Markdown tables and a plot. A gain is the peer's cost over ours."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from testbed.benchmark import runs
from testbed.benchmark.protocol import OURS, RELEASE, Kind, Run
from testbed.benchmark.runs import Results
from testbed.benchmark.suites import SUITES


def _success(kind: Kind, made: Sequence[Run]) -> float:
    return sum("crash" not in run and bool(kind.succeeded(run)) for run in made) / len(made)


def _figures(kind: Kind, made: Sequence[Run]) -> list[float]:
    return [*(cost(made) for cost in kind.costs.values()), _success(kind, made)]


@dataclass(frozen=True)
class HeadToHead:
    """Our runs and a peer's, on the problems that both have run."""

    kind: Kind
    ours: Results
    theirs: Results

    @property
    def problems(self) -> list[str]:
        return [name for name in self.ours if name in self.theirs]

    def gains(self, cost: str) -> list[float]:
        figure = self.kind.costs[cost]
        return [figure(self.theirs[name]) / figure(self.ours[name]) for name in self.problems]

    def mean_gain(self, cost: str) -> float:
        """Return the geometric mean over the problems."""
        with np.errstate(divide="ignore", invalid="ignore"):  # A crash makes a gain 0 or infinite.
            return float(np.exp(np.mean(np.log(self.gains(cost)))))

    def totals(self, side: Results) -> list[float]:
        """Return the share of successes, the kind's checks, the crashes and the number of runs."""
        made = [run for name in self.problems for run in side[name]]
        success = float(np.mean([_success(self.kind, side[name]) for name in self.problems]))
        checks = [check(made) for check in self.kind.checks.values()]
        return [success, *checks, sum("crash" in run for run in made), len(made)]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:.3g}"


def _cells(*sides: Sequence[float]) -> list[str]:
    return [" / ".join(map(_number, values)) for values in zip(*sides, strict=True)]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines)


def _gains_table(kind: Kind, comparisons: Mapping[str, HeadToHead]) -> str:
    rows = [
        [
            peer,
            *(_number(c.mean_gain(cost)) for cost in kind.costs),
            *_cells(c.totals(c.ours), c.totals(c.theirs)),
        ]
        for peer, c in comparisons.items()
    ]
    return _table(["Gain over", *kind.costs, "success", *kind.checks, "crashes", "runs"], rows)


def _problems_table(kind: Kind, sides: Mapping[str, Results]) -> str:
    names = [name for name in sides[OURS] if all(name in side for side in sides.values())]
    rows = [[name, *_cells(*(_figures(kind, side[name]) for side in sides.values()))] for name in names]
    return _table([" / ".join(sides), *kind.costs, "success"], rows)


def compare(suite: str, folder: Path, peer_folder: Path) -> dict[str, HeadToHead]:
    """Return a comparison for each peer that has run some of the problems that we have."""
    ours = runs.load(folder, suite, OURS)
    comparisons = {
        peer: HeadToHead(SUITES[suite].kind, ours, runs.load(peer_folder, suite, peer))
        for peer in SUITES[suite].peers
    }
    return {peer: comparison for peer, comparison in comparisons.items() if comparison.problems}


def tables(suite: str, folder: Path, peer_folder: Path) -> str:
    """Return a suite's gains over each peer, then each problem's figures beside the first peer's."""
    kind, comparisons = SUITES[suite].kind, compare(suite, folder, peer_folder)
    sides = {OURS: runs.load(folder, suite, OURS)}
    parts = [f"### {SUITES[suite].title} (`{suite}`)"]
    if comparisons:
        parts.append(_gains_table(kind, comparisons))
        first = next(iter(comparisons))
        sides[first] = comparisons[first].theirs
    return "\n\n".join([*parts, _problems_table(kind, sides)]) + "\n"


def plot(suites: Iterable[str], folder: Path, peer_folder: Path, path: Path) -> None:
    """Draw each problem's gain over release 1.5, in the suite's first cost and in CPU time."""
    from matplotlib.figure import Figure

    compared = {name: compare(name, folder, peer_folder).get(RELEASE) for name in suites}
    shown = {name: c for name, c in compared.items() if c and any("cpu" in cost for cost in c.kind.costs)}
    figure = Figure(figsize=(9, 1.3 + 0.3 * len(shown)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for row, comparison in enumerate(shown.values()):
        costs = list(comparison.kind.costs)
        for axes, cost in zip(panels, (costs[0], next(c for c in costs if "cpu" in c)), strict=True):
            gains = comparison.gains(cost)
            axes.plot(gains, [row] * len(gains), "o", color="C0", alpha=0.45, markeredgewidth=0)
            axes.plot(comparison.mean_gain(cost), row, "|", color="black", markersize=14, markeredgewidth=2)
    for axes, title in zip(panels, ("Evaluations or simulated trials", "CPU time"), strict=True):
        axes.axvline(1, color="C3", linewidth=1)
        axes.set(xscale="log", title=title)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid(axis="x", which="both", alpha=0.2)
    panels[0].set_yticks(range(len(shown)), [SUITES[name].title for name in shown])
    panels[0].invert_yaxis()
    figure.supxlabel(
        "Cost in release 1.5 over ours. Dots: problems. Bars: geometric means.", fontsize="medium"
    )
    figure.savefig(path, dpi=130)
