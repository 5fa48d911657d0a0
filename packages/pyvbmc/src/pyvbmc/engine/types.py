"""What goes into the engine and what comes out.

Points are in internal coordinates, which are unbounded and where the plausible box is [-1, 1]^D.
Values are the log joint with the Jacobian of that change of variables already added.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpcore.blackbox.log import Evaluations
from gpcore.records import record
from gpcore.types import Array
from pyvbmc.engine.frame import Frame
from pyvbmc.engine.hyperparameters import Hyperparameters
from pyvbmc.engine.stopping import Diagnostics
from pyvbmc.engine.surrogate import Surrogate
from pyvbmc.engine.territory import Mode, Territory
from pyvbmc.mixture import GaussianMixture
from pyvbmc.parameter_transformer import ParameterTransformer

NoiseMode = Literal["exact", "inferred", "supplied"]
StopReason = Literal["stable", "budget", "max_iter"]


@record("pyvbmc.EngineSettings")
@dataclass(frozen=True, eq=False, kw_only=True)
class EngineSettings:
    """The problem and the user's choices. ``None`` leaves a choice to the engine."""

    starts: Array
    """(n0, D): the first points of the initial design. Those evaluated already are not asked again.
    Each but the first is also climbed from, unless it lies in a known mode."""
    transformer: ParameterTransformer
    """The map to internal coordinates, whose Jacobian is a known part of the log joint."""
    noise: NoiseMode = "exact"
    noise_size: float | None = None
    """The expected SD of noise that is inferred."""
    fun_eval_start: int | None = None
    """Size of the initial design."""
    fun_evals_per_iter: int | None = None
    """New points in an iteration, rounded up to a multiple of the number of workers."""
    tol_stable_count: int | None = None
    """Fresh evaluations that must confirm the solution."""
    min_fun_evals: int | None = None
    min_iter: int | None = None
    max_iter: int | None = None
    min_final_components: int | None = None
    integers: tuple[int, ...] = ()
    """The user's variables that are rounded before the target sees them."""
    n_climbs: int = 1
    """Climbs in search of other modes, after each that is found. With 0, symmetries are not tested either."""


@record("pyvbmc.Fit")
@dataclass(frozen=True, eq=False)
class SurrogateFit:
    """With the evaluations, all that it takes to build a surrogate again."""

    frame: Frame
    hyper: Hyperparameters
    temperature: float
    noise_size: float
    """The expected SD of noise that is to be inferred, or 0."""
    territory: Territory | None = None
    """``None`` if the surrogate answers for the whole space."""
    unused: tuple[int, ...] = ()
    """Rows of the log that the surrogate does not see, since they lie far away or in other modes."""
    blocked: tuple[int, ...] = ()
    """Rows that lie behind a wall."""
    guess: Array | None = None
    """The estimate of ``r`` at each row of the view, from which Gauss-Newton starts."""

    def view(self, log: Evaluations, start: int = 0) -> Evaluations:
        """Return the rows from ``start`` on as the surrogate sees them: folded, and NaN behind a wall."""
        rows = np.setdiff1d(np.arange(start, len(log)), self.unused)
        points = self.territory.fold(log.U[rows]) if self.territory else log.U[rows]
        return Evaluations(points, np.where(np.isin(rows, self.blocked), np.nan, log.y[rows]), log.sd[rows])


@record("pyvbmc.Iteration")
@dataclass(frozen=True, eq=False, kw_only=True)
class VBMCIteration:
    """The solution after one batch of evaluations."""

    func_count: int
    """Evaluations so far, without the precomputed ones."""
    n_rows: int
    """Rows of the evaluation log so far, with the precomputed ones."""
    n_train: int
    """Rows that the surrogate was trained on."""
    elbo: float
    elbo_sd: float
    log_evidence: float
    """A rough estimate, from the draws that tracked the posterior."""
    skl: float
    """Symmetrised KL divergence from the previous iteration's posterior."""
    r_index: float
    """The worst of the convergence criteria over its tolerance: below 1 is good."""
    stable: bool
    warmup: bool
    action: str
    """A few words for the display, often none."""
    mixture: GaussianMixture
    """A rough fit with few components."""
    fit: SurrogateFit
    diagnostics: Diagnostics
    n_confirmed: int = 0
    """Fresh draws from the posterior that have agreed with it, since it last changed much."""

    @property
    def mode(self) -> Mode:
        """A rough description of the mode that the iteration worked on."""
        return Mode(self.mixture, self.log_evidence)


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """The refined solution at the last iteration."""

    mixture: GaussianMixture
    elbo: float
    elbo_sd: float
    log_evidence: float
    log_evidence_sd: float
    component_log_joints: Array
    """(K,): the expected log joint under each component."""
    component_log_joint_cov: Array
    """(K, K): the covariance of those estimates."""
    converged: bool
    reason: StopReason | None
    """``None`` if the run was interrupted."""
    warnings: tuple[str, ...]
    """Sentences for the user, such as that a target declared exact looks noisy."""
    surrogate: Surrogate
    """That of the last mode. It has ``X``, ``y`` and ``predict``."""
    untested: GaussianMixture | None
    """The refined mixture of the last mode, if it holds mass that the iterations had overlooked."""
