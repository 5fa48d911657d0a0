"""Fit a psychometric model from its simulator alone, and set the estimates beside the exact answers."""

import argparse
from pathlib import Path

import numpy as np

from testbed.pipeline import Analysis, analyse
from testbed.problems.psychometric import NAMES, experiment
from testbed.problems.types import QUANTILES, Array, Inference


def _print_table(analysis: Analysis, best: Array, minimum: float, exact: Inference) -> None:
    fit, results = analysis.fit, analysis.results
    mean, cov = analysis.posterior.moments(cov_flag=True)
    print(f"\n{'':12}{'Best fit (BADS)':>20}{'Posterior mean (VBMC)':>26}{'Posterior SD':>22}")
    print(f"{'':12}" + "".join(f"{'estimate':>{width}}{'exact':>9}" for width in (11, 17, 13)))
    for i, name in enumerate(NAMES):
        print(
            f"{name:12}{fit['x'][i]:11.3f}{best[i]:9.3f}{mean[0, i]:17.3f}{exact.mean[i]:9.3f}"
            f"{cov[i, i] ** 0.5:13.3f}{exact.cov[i, i] ** 0.5:9.3f}"
        )
    print(f"\nBest log-likelihood  {-fit['fval']:.2f} +/- {fit['fsd']:.2f}   exact {-minimum:.2f}")
    print(
        f"Log evidence         {results['log_evidence']:.2f} +/- {results['log_evidence_sd']:.2f}"
        f"   exact {exact.log_evidence:.2f}"
    )
    print(
        f"\nBADS took {fit['func_count']} likelihood estimates and VBMC {results['func_count']}, "
        f"for which IBS simulated {analysis.n_simulated:,} trials."
    )


def _plot(analysis: Analysis, exact: Inference, path: Path) -> None:
    """Draw VBMC's posterior, with the exact marginal densities on the diagonal."""
    style = {
        "labels": NAMES,
        "bins": 40,
        "hist_kwargs": {"density": True, "label": "VBMC, from the simulator"},
    }
    figure = analysis.posterior.plot(plot_style={"corner": style})
    for axes, quantiles in zip(figure.axes[:: len(NAMES) + 1], exact.quantiles, strict=True):
        density = np.diff(QUANTILES) / np.diff(quantiles)
        axes.plot((quantiles[1:] + quantiles[:-1]) / 2, density, color="C1", label="Exact (central 95%)")
        axes.set_ylim(0, max(axes.get_ylim()[1], 1.05 * density.max()))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="upper right", frameon=False)
    figure.savefig(path, dpi=120, bbox_inches="tight")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m testbed.demo", description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("posterior.png"), help="where to save the plot")
    parser.add_argument("--seed", type=int, default=0, help="of the solvers and the simulator")
    args = parser.parse_args(argv)

    data = experiment()
    print(f"Fitting {len(data.stimuli)} trials of a psychometric task, given only a simulator...", flush=True)
    analysis = analyse(data, args.seed)
    (best, problem), exact = data.exact_fit(), data.exact_posterior()
    _print_table(analysis, best, problem.minimum, exact)
    _plot(analysis, exact, args.plot)
    print(f"Saved the posterior plot as {args.plot}")


if __name__ == "__main__":
    main()
