"""Combining a group's runs into one posterior and evidence, and holding them against each other."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from gpcore.blackbox import Evaluations
from gpcore.records import record
from gpcore.study.diagnostics import fault_warnings, sign_warning
from gpcore.study.params import Space
from gpcore.study.runner import Job
from gpcore.types import Array
from pyvbmc.study.runs import Run
from pyvbmc.study.slices import Slice
from pyvbmc.svbmc import SVBMC, StackedPosterior
from pyvbmc.vbmc.options import default_budget

EVIDENCE_TOLERANCE = 0.3
"""Two runs disagree if their log evidences differ by this much and three of their errors besides,"""
DISTANCE_TOLERANCE = {True: 0.2, False: 0.35}
"""or if a marginal differs by this much in total variation, for an exact and a noisy log-likelihood."""
TRUSTED_SD = {True: 0.25, False: 0.45}
"""A run whose log evidence has a larger error needs a second, for an exact and a noisy log-likelihood."""
N_REPEATS_WITHOUT_PARAMETERS = 100
N_AUDITED = (40, 200)
"""Draws that are tested for being impossible: at first, and in all if any of those is."""
NEGLIGIBLE = 0.01
"""A share of the posterior whose troubles are not worth a warning."""


@record("pyvbmc.study.Stacked")
@dataclass(eq=False, repr=False, kw_only=True)
class Stacked:
    """The part of a ``Posterior`` that comes from its runs, which a checkpoint can keep by itself."""

    landmark: Evaluations
    runs: Sequence[Run] = ()
    """The runs of VBMC over all free parameters."""
    stack: StackedPosterior | None = None
    """The stacked runs, as a density over the free parameters before any rounding or wrapping."""
    slices: Sequence[Slice] = ()
    """If the data pin integers to a few values, the posterior at each. These then supersede ``stack``."""
    log_evidence: float = math.nan
    """The log marginal likelihood."""
    log_evidence_sd: float = math.nan
    """Its error: the runs' own, or the scatter of those that overlap if that is larger."""
    converged: bool = False
    """Whether any run converged. If so, only those that did are stacked."""
    runs_agree: bool = True
    """Whether all runs that finished found the same posterior and evidence."""
    warnings: tuple[str, ...] = ()
    error: str | None = None


def in_doubt(runs: Sequence[Run], exact: bool) -> bool:
    """Return whether another run is called for: unless the first came easily, or the last two agree."""
    # Runs without their evaluations come from a release that did not search for modes.
    sound = [run for run in runs if run.converged and run.evaluations is not None]
    if len(sound) >= 2:
        return bool(_disagreement(sound[-2:], exact))
    if len(runs) >= 2 and not any(run.converged for run in runs):
        return False  # A third would fail as well.
    if not sound or len(runs) > 1:
        return True
    # A posterior that takes more than the usual budget has bends or arms, and one run may miss some.
    was_hard = sound[0].func_count > default_budget(sound[0].landmark.X.shape[1], not exact)
    return was_hard or sound[0].log_evidence_sd > TRUSTED_SD[exact]


def stack_runs(runs: list[Run], job: Job) -> Stacked:
    """Stack the runs that converged, or all if none did."""
    problem, space = job.problem, job.problem.space
    if not space.names and not problem.error:  # The evidence is then the likelihood itself.
        value = job.objective().estimate(np.empty(0), N_REPEATS_WITHOUT_PARAMETERS)
        return Stacked(landmark=value, log_evidence=value.y[0], log_evidence_sd=value.sd[0], converged=True)
    if not (finished := [run for run in runs if not run.error]):
        nowhere = Evaluations.unknown(len(space.names))
        return Stacked(landmark=nowhere, runs=runs, error=problem.error or runs[0].error)
    used = [run for run in finished if run.converged] or finished
    svbmc = SVBMC(
        [run.vp for run in used if run.vp], math.inf, 1, job.seed, keep_unstable=True, display=False
    )
    svbmc.optimize()
    q, rng = svbmc.posterior, np.random.default_rng(job.stream(1))
    possible, possible_sd = (
        _possible_share(q, job, rng) if any(run.n_impossible for run in runs) else (1.0, 0.0)
    )

    landmark = max((run.landmark for run in finished), key=lambda end: end.y[0] + space.log_prior(end.X[0]))
    disagreement = _disagreement(finished, problem.noise == "exact")
    warnings = fault_warnings(runs, "runs") + sign_warning(job, landmark) + disagreement
    if not used[0].converged:
        warnings.append("No run converged. Raise options['max_fun_evals'], or any max_time.")
    if possible < 1:
        warnings.append(
            f"About {1 - possible:.0%} of the posterior's draws are impossible. The evidence allows for "
            "that, but the summary does not. Turn the constraint into bounds, say by fitting a difference."
        )
    return Stacked(
        landmark=landmark,
        runs=runs,
        stack=q,
        log_evidence=svbmc.log_evidence + math.log(possible),
        log_evidence_sd=math.hypot(svbmc.log_evidence_sd, possible_sd / possible),
        converged=used[0].converged,
        runs_agree=not disagreement,
        warnings=(*warnings, *dict.fromkeys(line for run in used for line in run.warnings)),
    )


def sum_slices(smooth: Stacked, space: Space, held: Array, shares: Array, parts: list[Stacked]) -> Stacked:
    """Replace the smooth problem's evidence by a sum over ``parts``, which had ``shares`` of its mass."""
    log_priors = sum(space.priors[i].log_density(held[:, i]) for i in np.flatnonzero(np.isfinite(held[0])))
    terms = np.fmax(np.array([part.log_evidence for part in parts]) + log_priors, -np.inf)
    if np.isneginf(terms).all():
        error = parts[0].error or "The data are impossible at the integers' likeliest values."
        return Stacked(landmark=smooth.landmark, runs=smooth.runs, error=error)
    weights = np.exp(terms - logsumexp(terms))
    major = [part for part, weight in zip(parts, weights, strict=True) if weight > NEGLIGIBLE / len(parts)]
    warnings = fault_warnings(smooth.runs, "runs")
    if failed := [part.error or "The value was NaN." for part in parts if math.isnan(part.log_evidence)]:
        warnings.append(f"{len(failed)} values of the integers were taken as impossible. {failed[-1]}")
    if (missed := 1 - shares.sum()) > NEGLIGIBLE:
        warnings.append(
            f"The integers have too many combinations: the sum leaves out about {missed:.0%} of the mass."
        )
    return Stacked(
        landmark=smooth.landmark,
        runs=smooth.runs,
        stack=smooth.stack,
        slices=[Slice(x, w, p.stack, p.runs) for x, w, p in zip(held, weights, parts, strict=True) if w],
        log_evidence=float(logsumexp(terms)),
        log_evidence_sd=float(np.linalg.norm(weights * np.nan_to_num([p.log_evidence_sd for p in parts]))),
        converged=all(part.converged for part in major),
        runs_agree=all(part.runs_agree for part in major),
        warnings=tuple(dict.fromkeys(warnings + [line for part in major for line in part.warnings])),
    )


def _possible_share(q: StackedPosterior, job: Job, rng: np.random.Generator) -> tuple[float, float]:
    """Return the share of ``q`` where the likelihood is not 0, and its error. A smooth ``q`` spills over."""
    objective, X = job.objective(searching=True), q.sample(N_AUDITED[1], False, rng)
    finite = np.isfinite(objective.evaluate_all(X[: N_AUDITED[0]]).y)
    if finite.all():
        return 1.0, 0.0
    finite = np.r_[finite, np.isfinite(objective.evaluate_all(X[N_AUDITED[0] :]).y)]
    share = max(finite.mean(), 0.5 / len(finite))
    return share, math.sqrt(share * (1 - share) / len(finite))


def _disagreement(runs: Sequence[Run], exact: bool) -> list[str]:
    pairs = list(itertools.combinations(runs, 2))
    distance = max((a.vp.mtv(b.vp).max() for a, b in pairs if a.vp and b.vp), default=0.0)
    gaps = [
        abs(a.log_evidence - b.log_evidence) - 3 * math.hypot(a.log_evidence_sd, b.log_evidence_sd)
        for a, b in pairs
    ]
    if distance < DISTANCE_TOLERANCE[exact] and max(gaps, default=0.0) < EVIDENCE_TOLERANCE:
        return []
    evidences = [run.log_evidence for run in runs]
    return [
        f"The runs disagree: their log evidences span {min(evidences):.2f} to {max(evidences):.2f}, and "
        f"their marginals differ by up to {distance:.2f} in total variation. There may be more modes than "
        "they found. Raise n_runs, and call check()."
    ]
