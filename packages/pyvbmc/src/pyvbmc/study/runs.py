"""One VBMC run on one group: its bounds, and what it inherits from a fit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from gpcore.blackbox import Box, Evaluations
from gpcore.records import record
from gpcore.study.params import Space, nearest_turn
from gpcore.study.runner import Job, SolverRun
from gpcore.types import Array
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer
from pyvbmc.study.latent import PriorScale, prior_warps
from pyvbmc.variational_posterior import VariationalPosterior
from pyvbmc.vbmc import VBMC
from pyvbmc.vbmc.joint import WarpedPrior

LogPrior = Callable[[Array], Array]
"""Of one point, or of the rows of an array, on the user's scale."""

INSET = 0.01
"""How far a plausible bound is moved off a hard one, in plausible widths."""
INHERITED_PER_PARAMETER = 25
"""A fit's evaluations crowd around its optimum, so more would mostly slow the surrogate down."""
BESIDE_BOUND = 0.02
"""How far an optimum is moved off a hard bound, as a share of the way to the plausible one."""
SAME_OPTIMUM = 0.1
"""Optima that differ by less in every variable count as one. The plausible box has width 2."""
PLAUSIBLE_SDS = 1.3
"""The central 80% of a Gaussian prior."""


@record("pyvbmc.study.Run")
@dataclass(frozen=True, eq=False, kw_only=True)
class Run(SolverRun):
    """One run of VBMC."""

    vp: VariationalPosterior | None = None
    """Its posterior over the free parameters, with ``stats``; ``None`` if it failed."""
    warm: bool
    """Whether it had a head start."""
    log_evidence: float = math.nan
    """As VBMC reported it, before any correction for integers or impossible points."""
    log_evidence_sd: float = math.nan
    warnings: tuple[str, ...] = ()
    n_impossible: int = 0
    """Calls without a finite value, the faults included."""
    evaluations: Evaluations | None = None
    """The log-likelihood, without the prior, at the points that it inherited and at its own."""


@dataclass(frozen=True, eq=False)
class Head:
    """A head start: an optimum, and values of the log-likelihood that are known already."""

    optimum: Array
    evaluations: Evaluations
    others: Array | None = None
    """(m, D): further optima, each of which is followed up."""
    complete: bool = False
    """Whether to use all of them. Those of an optimiser are thinned."""


def inference_box(space: Space, optimum: Array | None) -> Box:
    """Return VBMC's bounds. An integer owns a unit interval, and a circle is cut opposite the optimum."""
    lb, ub, plb, pub = (bound.copy() for bound in vars(space.box).values())
    lb, ub = lb - space.integer / 2, ub + space.integer / 2
    if optimum is not None:
        for i in np.flatnonzero(space.periodic):
            half_widths = np.array([lb[i] - ub[i], ub[i] - lb[i], plb[i] - pub[i], pub[i] - plb[i]]) / 2
            lb[i], ub[i], plb[i], pub[i] = optimum[i] + half_widths
    inset = INSET * (pub - plb)
    inner = np.array([plb + inset, pub - inset])
    for column, warp in enumerate(prior_warps(space)):
        if warp is not None:  # A share of the width may span many decades of the prior.
            low, high = warp.inverse(ndtri([INSET, 1 - INSET]))
            inner[:, column] = min(inner[0, column], low), max(inner[1, column], high)
    return Box(lb, ub, np.where(plb > lb, plb, inner[0]), np.where(pub < ub, pub, inner[1]))


def run_vbmc(
    options: Mapping[str, object], box: Box, head: Head | None, job: Job, *, prior: LogPrior | None = None
) -> Run:
    """Run from a head start, or cold. Faults in the options raise; others are recorded.

    ``prior`` takes the place of the parameters' own.
    """
    problem, target, space = job.problem, job.target(), job.problem.space
    rng, log_prior, warps = np.random.default_rng(job.stream(1)), prior or space.log_prior, prior_warps(space)
    transformer = ParameterTransformer(len(box.lb), box.lb, box.ub, box.plb, box.pub, warps)
    u0, inherited = rng.uniform(-0.5, 0.5, len(box.lb)), None
    others = np.empty((0, len(u0)))
    if head is not None:
        u0 = transformer(_unwrapped(space, box, head.optimum))
        if head.others is not None:
            others = _distinct_inside(transformer, u0, transformer(_unwrapped(space, box, head.others)))
        known = _inherited(space, box, head, rng)
        inherited = (known.X, known.y, known.sd)[: 2 + (problem.noise == "supplied")] if len(known) else None
    starts = np.vstack([np.clip(u0, 2 * INSET - 1, 1 - 2 * INSET), others])
    reach = np.array([starts.min(axis=0) - 2 * INSET, starts.max(axis=0) + 2 * INSET])
    plb, pub = np.where(np.abs(reach) > 1, transformer.inverse(reach), [box.plb, box.pub])
    vbmc = VBMC(
        target,
        transformer.inverse(starts),
        box.lb,
        box.ub,
        plb,
        pub,
        options={**options, **problem.solver_options()},
        prior=WarpedPrior(log_prior, warps),
        seed=job.seed,
        precomputed_evaluations=inherited,
    )
    outcome, error = job.optimize(vbmc, target, quiet=options["display"] == "off")
    if error:
        return Run(landmark=Evaluations.unknown(len(u0)), warm=head is not None, error=error)
    (vp, results), seen = outcome, vbmc.evaluations
    # The roughest values are often the highest, so each counts for the least that it could be.
    surely = seen.y + log_prior(seen.X) - 3 * np.nan_to_num(seen.sd)
    return Run(
        vp=vp,
        landmark=seen[[int(np.where(np.isfinite(surely), surely, -np.inf).argmax())]],
        evaluations=seen,
        warm=head is not None,
        converged=bool(results["success_flag"]),
        log_evidence=results["log_evidence"],
        log_evidence_sd=results["log_evidence_sd"],
        func_count=results["func_count"],
        warnings=tuple(results["warnings"]),
        n_impossible=results["n_failures"],
        n_faults=target.faults.count,
        fault=target.faults.describe(),
    )


def run_under(prior: GaussianMixture, known: Evaluations, options: Mapping[str, object], job: Job) -> Run:
    """Run under another prior, given in ``z``, with all ``known`` values of the log-likelihood.

    The evidence is that under the new prior. No further modes are looked for.
    """
    space = job.problem.space
    scale, (mean, cov) = PriorScale.of(space), prior.moments()
    plb, pub = scale.from_z(mean + PLAUSIBLE_SDS * np.outer([-1, 1], np.sqrt(cov.diagonal())))
    log_prior = partial(_log_prior_from_z, scale, prior)
    known = known[np.isfinite(known.y)]
    best = known.X[np.argmax(known.y + log_prior(known.X))] if len(known) else scale.from_z(mean)
    box, head = Box(space.box.lb, space.box.ub, plb, pub), Head(best, known, complete=True)
    return run_vbmc({**options, "n_climbs": 0}, box, head, job, prior=log_prior)


def _log_prior_from_z(scale: PriorScale, prior: GaussianMixture, X: Array) -> Array:
    Z = scale.to_z(np.atleast_2d(X))
    return np.reshape(prior.log_pdf(Z) - scale.transformer.log_abs_det_jacobian(Z), np.shape(X)[:-1])


def _distinct_inside(transformer: ParameterTransformer, best: Array, optima: Array) -> Array:
    """Return the internal optima that differ from the best and from each other, moved off the bounds.

    A posterior that is pressed against a bound has its mass beside it, in these coordinates.
    """
    lb, ub, plb, pub = transformer.free_bounds
    margin = BESIDE_BOUND * np.minimum(pub - plb, [plb - lb, ub - pub])
    best, *beside = np.clip(np.vstack([best, optima]), *transformer([lb + margin[0], ub - margin[1]]))
    kept = [best]
    for point in beside:
        if np.abs(point - kept).max(axis=1).min() > SAME_OPTIMUM:
            kept.append(point)
    return np.array(kept)[1:]


def _unwrapped(space: Space, box: Box, X: Array) -> Array:
    """Move periodic values to the turn of the circle that lies within ``box``."""
    return nearest_turn(space.params, X, (box.plb + box.pub) / 2)


def _inherited(space: Space, box: Box, head: Head, rng: np.random.Generator) -> Evaluations:
    """Return a well-spread share of the evaluations that lie strictly inside the bounds."""
    known = replace(head.evaluations, X=_unwrapped(space, box, head.evaluations.X))
    known = known[np.all((box.lb < known.X) & (box.ub > known.X), axis=1)]
    known = known[np.isfinite(space.log_prior(known.X))]
    known = known[np.unique(known.X, axis=0, return_index=True)[1]]
    count = len(known) if head.complete else INHERITED_PER_PARAMETER * (len(box.lb) + 1)
    return known[rng.permutation(len(known))[:count]]
