"""CUTEst problems of up to 10 variables, from the S2MPJ collection that ``optiprofiler`` ships.

They are those without constraints, other than bounds, that evaluate quickly, less near duplicates. CUTEst
gives only a start, so the plausible box reaches as far from it as its size, and the hard box ten times as
far. Run ``python -m testbed.problems.cutest`` to find the minima in those boxes again.
"""

import json

import numpy as np
from scipy import optimize

from testbed.problems.models import ANSWERS
from testbed.problems.types import Array, Function, Minimization, ProblemBox

NAMES = """
    BEALE BIGGS6 BOX3 BOXBODLS BRANIN BRKMCC BROWNAL BROWNDEN BROYDN3DLS CAMEL6 CHENHARK CHNROSNB CLIFF
    CLUSTERLS COSINE CUBE DANWOODLS DENSCHNA DENSCHNB DENSCHNC DENSCHND DENSCHNE DENSCHNF DEVGLA2B DGOSPEC
    DIAGIQB DIAGPQE DIXON3DQ DQRTIC EG1 EGGCRATEB EIGENALS EIGENBLS ELATVIDU ENGVAL2 EXP2B EXPFIT FREUROTH
    GAUSSIAN GROWTHLS HAIRY HART6 HATFLDA HATFLDB HATFLDD HATFLDFL HELIX HILBERTA HIMMELBB HIMMELBCLS HIMMELBF
    HIMMELP1 HS1 HS2 HS38 HS3MOD HS4 HS45 HS5 JENSMP KOWOSB LEVYMONT5 LOGROS LSC1LS MDHOLE MEXHAT MISRA1DLS
    MOREBV NCVXBQP1 NONDQUAR OSLBQP PALMER5C PENTDI POWELLSQLS POWER PRICE4B PSPDOC QINGB QUDLIN RAT42LS
    RAT43LS ROSENBR S308 SCHMVETT SENSORS SIMBQP SINEVAL SISSER SNAIL SPARSQUR TOINTGSS TRIDIA WAYSEA1B
    WAYSEA2B WEEDS YFIT ZANGWIL2
""".split()  # noqa: SIM905
HELD_OUT = NAMES[2::3]  # Never tune a solver on these.
TUNING = [name for name in NAMES if name not in HELD_OUT]

_PATH = ANSWERS / "cutest.json"
_LEAST_RISE = 100.0  # A typical plausible point lies at least this far up, as with a log-likelihood.
_CEILING = 1e30  # Stands in for values that overflow, which not every solver takes.
_N_DESCENTS = 12


def _load(name: str) -> tuple[Function, Function, ProblemBox]:
    """Return the function, its gradient and its box."""
    from optiprofiler.problem_libs.s2mpj import s2mpj_load

    problem = s2mpj_load(name)
    start = np.clip(problem.x0, problem.xl, problem.xu)
    reach = np.maximum(np.abs(start), 1)
    lb, ub = np.maximum(problem.xl, start - 10 * reach), np.minimum(problem.xu, start + 10 * reach)
    margin = 0.01 * np.minimum(ub - lb, reach)
    box = ProblemBox(lb, ub, np.maximum(start - reach, lb + margin), np.minimum(start + reach, ub - margin))

    def fun(x: Array) -> float:
        with np.errstate(all="ignore"):
            return float(np.fmin(problem.fun(x), _CEILING))

    return fun, problem.grad, box


def minimization(name: str) -> Minimization:
    fun, _, box = _load(name)
    stored = json.loads(_PATH.read_text(encoding="utf-8"))[name]
    return Minimization(lambda x: stored["scale"] * (fun(x) - stored["minimum"]), box, 0.0)


def find_answer(name: str) -> dict[str, float]:
    """Descend along exact gradients from many starts, and choose the factor that scales the values."""
    fun, gradient, box = _load(name)
    rng, bounds = np.random.default_rng(0), optimize.Bounds(box.lb, box.ub)
    plausible = rng.uniform(box.plb, box.pub, (20 * _N_DESCENTS, len(box.lb)))
    values = np.array([fun(x) for x in plausible])
    starts = [*plausible[np.argsort(values)[:_N_DESCENTS]], *plausible[:_N_DESCENTS]]
    limits = {"ftol": 1e-13, "gtol": 1e-9, "maxfun": 400}
    ends = [optimize.minimize(fun, x, jac=gradient, bounds=bounds, options=limits) for x in starts]
    minimum = min(fun(end.x) for end in ends)
    return {"minimum": minimum, "scale": max(_LEAST_RISE / (float(np.median(values)) - minimum), 1.0)}


if __name__ == "__main__":
    lines = [f'"{name}": {json.dumps(find_answer(name))}' for name in NAMES]
    _PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
