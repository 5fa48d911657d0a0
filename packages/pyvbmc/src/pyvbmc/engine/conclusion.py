"""The result of a run, and what the user should know before trusting it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from gpcore.types import Array
from pyvbmc.engine.density import SurrogateDensity
from pyvbmc.engine.evidence import elbo_terms, refine
from pyvbmc.engine.particles import blend, effective_size
from pyvbmc.engine.surrogate import NOISY
from pyvbmc.engine.territory import MAX_IMAGES, Symmetry, Territory
from pyvbmc.engine.types import EngineSettings, Solution, StopReason, VBMCIteration
from pyvbmc.mixture import GaussianMixture, log_sum_exp

_N_COMPONENTS = 24  # For one mode. More hardly raise the ELBO.
_ALL_COMPONENTS = 96  # Many modes and images share this number, but each keeps those of its rough mixture.
_NEGLIGIBLE = 1e-3  # A share of the mass whose mode need not have converged.
_SAMPLING_ERROR = 0.3  # The most by which sampling alone moves an iteration's estimate of the evidence.

_WARM = (
    "The run ended before it had found the posterior, so the result is too wide and its evidence means "
    "little. Raise max_fun_evals, or start from a maximum found by an optimiser."
)
_UNTESTED = (
    "The final, finer look at the surrogate moved the evidence by {:.2g}, through mass that no evaluation "
    "has tested. Call optimize() again to go on."
)
_NOISE = (
    "The target is noisy: its values at one point differed, with an SD of about {:.2g}. From then on it was "
    "treated as noisy. Set options['uncertainty_handling'] = True to do so from the start."
)
_UNEXPLORED = "The run ended before it had followed up a sign of another mode. Raise max_fun_evals."
_TOO_SYMMETRIC = (
    f"The posterior has more than {MAX_IMAGES} mirror modes, and the result holds only some of them. "
    "Remove the symmetry, say by bounding a sign or by fitting differences between ordered means."
)


@dataclass(frozen=True, eq=False)
class RefinedMode:
    """One mode within its territory, without its mirror images."""

    last: VBMCIteration
    density: SurrogateDensity
    mixture: GaussianMixture
    log_mass: float
    sampling_var: float

    @classmethod
    def of(
        cls, last: VBMCIteration, density: SurrogateDensity, n_components: int, rng: np.random.Generator
    ) -> RefinedMode:
        """Return the mode after a finer look at its density than an iteration takes."""
        mixture, draws = refine(density, last.mixture, n_components, rng)
        sampling_var = max(1 / effective_size(draws.weights) - 1 / len(draws.weights), 0)
        return cls(last, density, mixture, density.surrogate.data.top + draws.log_mass, sampling_var)

    @property
    def shift(self) -> float:
        """The mass that the finer look has added, if that is more than errors explain, and otherwise 0."""
        shift = self.log_mass - self.last.log_evidence
        return shift if shift > _SAMPLING_ERROR + self.last.elbo_sd else 0.0

    @property
    def sd(self) -> float:
        """The error of ``log_mass``."""
        return float(np.sqrt(self.last.elbo_sd**2 + self.sampling_var + self.shift**2))


def conclude(
    settings: EngineSettings,
    found: Sequence[tuple[VBMCIteration, SurrogateDensity]],
    symmetries: tuple[Symmetry, ...],
    is_complete: bool,
    too_symmetric: bool,
    reason: StopReason | None,
    rng: np.random.Generator,
) -> Solution:
    """Return the refined solution, given the last iteration of each mode and its density.

    ``is_complete`` says that no evaluation points to a further mode.
    """
    last, n_images = found[-1][0], 1 + len(symmetries)
    n_components = min(_N_COMPONENTS, _ALL_COMPONENTS // (n_images * len(found)))
    n_components = max(n_components, settings.min_final_components or 0)
    modes = []
    for iteration, density in found:
        others = tuple(other.mode for other, _ in found if other is not iteration)
        confined = _within(density, Territory(iteration.mode, others, symmetries))
        modes.append(RefinedMode.of(iteration, confined, n_components, rng))

    log_masses = np.array([mode.log_mass for mode in modes])
    shares, log_evidence = softmax(log_masses), float(log_sum_exp(log_masses) + np.log(n_images))
    sd = float(np.linalg.norm(shares * [mode.sd for mode in modes]))
    folded = blend(*((max(share, 1e-100), mode.mixture) for share, mode in zip(shares, modes, strict=True)))
    mixture = blend((1.0, folded), *((1.0, symmetry.image(folded)) for symmetry in symmetries))
    log_joints, covariance, log_qs = _component_terms(modes, mixture, log_evidence, rng)

    major = [mode for mode, share in zip(modes, shares, strict=True) if share > _NEGLIGIBLE]
    shift = max(mode.shift for mode in major)
    checks = {
        _WARM: last.warmup,
        _UNTESTED.format(shift): last.stable and shift > 0,
        _NOISE.format(last.fit.noise_size): settings.noise == "exact" and last.fit.noise_size > NOISY / 2,
        _UNEXPLORED: last.stable and not is_complete,
        _TOO_SYMMETRIC: too_symmetric,
    }
    is_stable = all(mode.last.stable for mode in major) and not last.warmup
    return Solution(
        mixture=mixture,
        elbo=min(float(folded.weights @ (log_joints - log_qs)), log_evidence),
        elbo_sd=sd,
        log_evidence=log_evidence,
        log_evidence_sd=sd,
        component_log_joints=np.tile(log_joints, n_images),
        component_log_joint_cov=np.tile(covariance, (n_images, n_images)),
        converged=is_stable and is_complete and not shift and not too_symmetric,
        reason=reason,
        warnings=tuple(sentence for sentence, applies in checks.items() if applies),
        surrogate=modes[-1].density.surrogate,
        untested=modes[-1].mixture if modes[-1].shift else None,
    )


def _within(density: SurrogateDensity, territory: Territory | None) -> SurrogateDensity:
    confined = copy(density)
    confined.territory = territory
    return confined


def _component_terms(
    modes: Sequence[RefinedMode], whole: GaussianMixture, log_evidence: float, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return the expected log joints of all modes' components, their covariance, and ``E[log q]``."""
    log_joints, covariances, log_qs = [], [], []
    for mode in modes:
        data = mode.density.surrogate.data
        # The joint is smooth across the edge of a territory, over which a component may reach.
        terms = elbo_terms(_within(mode.density, None), mode.mixture, whole, log_evidence - data.top, rng)
        log_joints.append(data.top + data.temperature * terms.log_joints)
        covariances.append(data.temperature**2 * terms.covariance)
        log_qs.append(terms.log_qs)
    return np.concatenate(log_joints), block_diag(*covariances), np.concatenate(log_qs)
