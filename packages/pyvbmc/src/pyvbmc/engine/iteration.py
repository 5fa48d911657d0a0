"""One iteration: from the evaluations to a surrogate, its posterior, and a verdict on both."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpcore.blackbox.log import Evaluations
from gpcore.types import Array
from gpcore.walls import behind_wall
from pyvbmc.engine import replicates, stopping, warmup
from pyvbmc.engine.confirmation import confirms
from pyvbmc.engine.density import SurrogateDensity
from pyvbmc.engine.evidence import rough_elbo
from pyvbmc.engine.frame import Frame
from pyvbmc.engine.hyperparameters import Hyperparameters
from pyvbmc.engine.particles import Tracked, defensive, track, with_anchors
from pyvbmc.engine.surrogate import Surrogate
from pyvbmc.engine.territory import Territory, in_other_clusters
from pyvbmc.engine.training import train
from pyvbmc.engine.training_set import bulk_depth, depths, select
from pyvbmc.engine.types import EngineSettings, SurrogateFit, VBMCIteration

_FRAME_DRAWS = 1000
_N_TO_CONFIRM = 4  # Fresh evaluations that must confirm the posterior, by default.
NEARLY_STABLE = 3.0  # Below this ``r_index`` they are drawn, and go on counting.
_HARMLESS_GAP = 0.1  # Of a linearisation, in log density.
_TRAINING_SHARES = (1.0, 0.4)  # Of the change in the hyperparameters: the second if the first fails.
_MISFIT_SLACK = 2.0  # Training also serves the prior, so it may lose a little of the likelihood.
_HARD_AFTER = 12  # Evaluations a variable. From then on, Gauss-Newton also starts from its last solution.
_CLIFF_SDS = 6.0  # A value this many SDs below its prediction, and a bulk depth besides, is over a cliff.


class Observed(NamedTuple):
    """The evaluations that an iteration works from."""

    log: Evaluations
    first_new: int
    """The first row of the batch that the last iteration asked for."""
    n_draws: int
    """How many of its first points were drawn to confirm the posterior."""
    func_count: int
    territory: Territory | None
    unused: tuple[int, ...]
    """Rows to leave out, besides those outside the territory."""


def n_to_confirm(settings: EngineSettings) -> int:
    """Return the number of fresh evaluations that must confirm the posterior."""
    return settings.tol_stable_count or _N_TO_CONFIRM


def iterate(
    settings: EngineSettings,
    history: list[VBMCIteration],
    old: SurrogateDensity | None,
    observed: Observed,
    rng: np.random.Generator,
) -> tuple[VBMCIteration, SurrogateDensity]:
    """Return the next iteration and its density. ``history`` and ``old`` are those of the same mode."""
    last = history[-1] if history else None
    fit, density, tracked = _follow(settings, history, old, observed, rng)
    surrogate, warming = density.surrogate, fit.temperature > 1
    batch = fit.view(observed.log, observed.first_new)
    diagnostics = stopping.diagnose(old.surrogate if old else None, density, batch, tracked.particles)
    earlier = [iteration.diagnostics for iteration in history]
    factor = stopping.overconfidence([*earlier, diagnostics])
    n_own = observed.func_count - len(fit.unused)
    tolerance = stopping.tolerance(tracked.mixture.n_dims, n_own, surrogate.noise_sd)
    r_index = stopping.reliability(diagnostics, factor, tolerance)

    n_confirmed = 0
    if last and old and r_index < NEARLY_STABLE:
        n_confirmed = last.n_confirmed
        draws = fit.view(observed.log[: observed.first_new + observed.n_draws], observed.first_new)
        if len(draws):
            agrees = confirms(draws, old, stopping.overconfidence(earlier))
            n_confirmed = n_confirmed + len(draws) if agrees else 0
    iteration = VBMCIteration(
        func_count=observed.func_count,
        n_rows=len(observed.log),
        n_train=len(surrogate.X),
        elbo=surrogate.data.top + rough_elbo(tracked.mixture, tracked.draws),
        elbo_sd=fit.temperature * stopping.evidence_sd(diagnostics, factor),
        log_evidence=surrogate.data.top + tracked.draws.log_mass,
        skl=diagnostics.change / 2,
        r_index=r_index,
        stable=r_index < 1 and n_confirmed >= n_to_confirm(settings),
        warmup=warming,
        action=_action(last, fit),
        mixture=tracked.mixture,
        fit=fit,
        diagnostics=diagnostics,
        n_confirmed=n_confirmed,
    )
    return iteration, density


def surrogate_of(fit: SurrogateFit, log: Evaluations) -> Surrogate:
    """Return the surrogate that a fit describes, given the log as it then was."""
    data = select(fit.view(log), fit.frame, fit.hyper.power, fit.temperature, fit.noise_size)
    return Surrogate(data, fit.frame, fit.hyper, None if fit.guess is None else fit.guess[data.rows])


def _action(last: VBMCIteration | None, fit: SurrogateFit) -> str:
    if last is None:
        return "new mode" if fit.territory else ""
    n_images = [1 + len(each.territory.symmetries) if each.territory else 1 for each in (last.fit, fit)]
    if n_images[0] < n_images[1]:
        return f"{n_images[1]} mirror modes"
    return "end warm-up" if last.warmup and fit.temperature == 1 else ""


def _follow(
    settings: EngineSettings,
    history: list[VBMCIteration],
    old: SurrogateDensity | None,
    observed: Observed,
    rng: np.random.Generator,
) -> tuple[SurrogateFit, SurrogateDensity, Tracked]:
    """Train a surrogate in the frame of the last posterior, and track its own."""
    log, territory, rows = observed.log, observed.territory, np.arange(len(observed.log))
    if territory:
        log = replace(log, X=territory.fold(log.U))
        rows = rows[territory.contains(log.U)]
    rows = np.setdiff1d(rows, observed.unused)
    rows = rows[~in_other_clusters(log[rows])]
    own, unused = log[rows], tuple(np.setdiff1d(np.arange(len(log)), rows).tolist())

    temperature, noise_size = warmup.choose_temperature(own), _noise_size(settings, observed.log)
    if history:
        last, best = history[-1], own.U[np.nanargmax(own.y)]
        previous, hyper = territory.own.mixture if territory else last.mixture, last.fit.hyper
        mixture = warmup.cooled(previous, temperature / last.fit.temperature, best)
    else:
        mixture, hyper = warmup.first_guess(own, temperature), Hyperparameters.default(log.U.shape[1])
    for _ in range(1 if history else 2):  # The first frame is only a guess.
        frame = Frame.around(mixture.sample(_FRAME_DRAWS, rng)[0], settings.transformer, hyper.power)
        is_blocked = _blocked(own, frame.whiten(own.U, hyper.power), noise_size, old, history)
        blocked = tuple(rows[is_blocked].tolist())
        untrained = SurrogateFit(frame, hyper, temperature, noise_size, territory, unused, blocked)
        starts = [untrained]
        if old and not history[-1].warmup and len(own) > _HARD_AFTER * (log.U.shape[1] + 1):
            starts.append(replace(untrained, guess=old.surrogate.residuals(own.U)))
        fit, surrogate = _retrained(starts, observed.log)
        density = SurrogateDensity(surrogate, fit.view(observed.log), territory, settings.integers)
        tracked = track(density, with_anchors(defensive(mixture), surrogate.X, surrogate.data.values), rng)
        mixture, hyper = tracked.mixture, fit.hyper
    return fit, density, tracked


def _blocked(
    log: Evaluations, z: Array, noise_size: float, old: SurrogateDensity | None, history: list[VBMCIteration]
) -> Array:
    """Return which points lie behind a wall: those that the values show, and those that the surrogate does.

    In many variables the points are too far apart to show a low cliff by themselves.
    """
    noise_sd, bulk = np.fmax(log.sd, noise_size), bulk_depth(z.shape[1])
    blocked = behind_wall(z, -log.y, noise_sd)
    if old and not history[-1].warmup:
        mean, variance = old.surrogate.predict(log.U)
        factor = stopping.overconfidence([iteration.diagnostics for iteration in history])
        blocked |= log.y < mean - bulk - _CLIFF_SDS * np.sqrt(factor * variance + noise_sd**2)
    return blocked & (depths(log.y) > bulk)


def _noise_size(settings: EngineSettings, log: Evaluations) -> float:
    """Return the expected SD of the noise that is to be inferred, or 0."""
    if settings.noise == "inferred":
        return settings.noise_size or 1.0
    return replicates.noise_sd(log) if settings.noise == "exact" else 0.0


def _retrained(starts: list[SurrogateFit], log: Evaluations) -> tuple[SurrogateFit, Surrogate]:
    """Return the best of the starts with trained hyperparameters, unless Gauss-Newton fails under them."""
    pairs = [(fit, surrogate_of(fit, log)) for fit in starts]
    fit, before = min(pairs, key=lambda pair: pair[1].misfit) if len(pairs) > 1 else pairs[0]
    guess = before.residuals(fit.view(log).U) if len(pairs) > 1 else None
    step = train(before).offsets - fit.hyper.offsets
    for share in _TRAINING_SHARES:
        trained = replace(
            fit, hyper=replace(fit.hyper, offsets=fit.hyper.offsets + share * step), guess=guess
        )
        after = surrogate_of(trained, log)
        if len(pairs) > 1:
            is_sound = after.misfit < before.misfit + _MISFIT_SLACK
        else:
            is_sound = after.gap <= max(_HARMLESS_GAP, 3 * before.gap)
        if is_sound:
            return trained, after
    return fit, before
