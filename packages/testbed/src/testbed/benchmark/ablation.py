"""What each rule of BADS's engine buys: ``python -m testbed.benchmark.ablation [instances of each family]``.

Each rule is switched off in turn, on the generated models and with the same seeds.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from unittest.mock import patch

import numpy as np

from pybads.engine import descent, restart
from pybads.engine.basins import Basin
from pybads.engine.progress import Descent, End
from pybads.engine.state import Context
from pybads.engine.stopping import descent_end
from pybads.search import Neighbourhood
from testbed.benchmark.minimizing import SOLVED, measure
from testbed.benchmark.protocol import OURS, Attempt
from testbed.problems import families, generated
from testbed.problems.types import Array


def _end_unconfirmed(one: Descent, context: Context) -> End | None:
    return "confirmed" if one.is_precise and one.n_quiet >= 2 else descent_end(one, context)


def _without_polls(of_screened: bool) -> AbstractContextManager[object]:
    axis_poll = descent.axis_poll

    def poll(around: Neighbourhood, mesh_size: float, *, screened: bool) -> Array:
        points = axis_poll(around, mesh_size, screened=screened)
        return points[:0] if screened == of_screened else points

    return patch.object(descent, "axis_poll", poll)


SWITCHES: dict[str, AbstractContextManager[object]] = {
    "Nothing": nullcontext(),
    "Confirmation": patch.object(descent, "descent_end", _end_unconfirmed),
    "Poll after a failed search": _without_polls(of_screened=True),
    "Coarse poll": _without_polls(of_screened=False),
    "Review": patch.object(restart, "needs_review", lambda *_: False),
    "Restarts": patch.object(restart, "n_restarts_due", lambda *_: 0),
    "Ending in a known basin": patch.object(Basin, "explains", lambda *_: False),
    "Sparing a minimum that is not in doubt": patch.object(restart, "_WIDE", 0.0),
}


def main(n_instances: int = generated.N_STORED) -> None:
    """Print the geometric mean of the evaluations, and the shares of runs that end near the minimum."""
    print(
        f"| Switched off | Evaluations | Within {SOLVED} | Within {SOLVED / 10} |\n| --- | --- | --- | --- |"
    )
    for name, switch in SWITCHES.items():
        with switch:
            runs = [
                measure(generated.minimization(family, seed), Attempt(OURS, seed))
                for family in families.TUNING
                for seed in range(n_instances)
            ]
        evals, errors = np.array([(run["evals"], run["error"]) for run in runs]).T
        shares = " | ".join(f"{np.mean(errors < limit):.2f}" for limit in (SOLVED, SOLVED / 10))
        print(f"| {name} | {np.exp(np.log(evals).mean()):.0f} | {shares} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
