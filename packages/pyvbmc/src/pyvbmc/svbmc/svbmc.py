"""The ``SVBMC`` class: which runs are stacked, and what is reported of the stack."""

import logging
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure
lazy from matplotlib.typing import ColorType

from gpcore.blackbox import storage
from gpcore.blackbox.messages import SolverLogger
from gpcore.blackbox.seeds import make_rng
from gpcore.checks import whole_number
from gpcore.linalg import single_blas_thread
from gpcore.types import Array, Seed
from pyvbmc.formatting import format_summary
from pyvbmc.svbmc.posterior import StackedPosterior
from pyvbmc.svbmc.stacking import Pool, maximise_elbo, pooled_evidence, shrink
from pyvbmc.variational_posterior import VariationalPosterior

type Estimate = float | Any
"""``None`` until ``optimize`` has run. With ``Any``, callers need not check for that at each use."""

VERSIONS = ("all-weights", "posterior-only", "ns")
ESTIMATES = ("elbo", "elbo_sd", "entropy", "log_evidence", "log_evidence_sd", "elbo_details")
SAVED = ("vp_list", "w", "rng", "noisy", "noise_status_source", "display", *ESTIMATES)
N_FINAL_BLOCKS = 4  # Independent sets of draws, whose spread gives the Monte Carlo error.
MAX_DISAGREEMENT = 0.5  # Runs whose log evidences scatter by this more than their own SD get a warning.
DEFAULT_S_MAX = math.sqrt(5)


class SVBMC(storage.Saveable):
    """Stack the posteriors of several VBMC runs on one problem, by refitting only their weights.

    Parameters
    ----------
    vp_list : list of VariationalPosterior
        What the runs returned. They must have the same hard bounds, and are not changed.
    s_max : float
        A run is dropped if the SD of the expected log joint reaches this for any of its components.
    M_min : float
        How many runs must remain: a fraction if it is at most 1, and otherwise a count.
    seed : int, SeedSequence or Generator, optional
        By default, one is drawn from NumPy's global stream.
    show_tips : bool
        Accepted and ignored.
    noisy : bool, optional
        Whether the target was noisy. By default each run's own record decides.
    keep_unstable : bool
        Also stack runs that did not converge.
    display : bool
        Whether to report progress.

    Attributes
    ----------
    vp_list : list of VariationalPosterior
        The runs that were kept.
    w : ndarray
        The weights of all their components, in order, ``(1, sum(K))``.
    elbo, elbo_sd : float
        The stack's ELBO, corrected for selection if the target is noisy, and the SD of the raw estimate.
    log_evidence, log_evidence_sd : float
        The runs' evidences, averaged where they overlap and added where they do not.
    entropy : float
        The stack's entropy in the user's coordinates.
    elbo_details : dict
        The raw ELBO, its corrected versions and the parts of its error.

    Examples
    --------
    >>> runs = [VBMC(log_joint, x0, lb, ub, plb, pub).optimize()[0] for x0 in starts]  # doctest: +SKIP
    >>> stack = SVBMC(runs)  # doctest: +SKIP
    >>> stack.optimize()  # doctest: +SKIP
    >>> draws = stack.sample(1000)  # doctest: +SKIP
    """

    _kind = "SVBMC"

    elbo: Estimate = None
    elbo_sd: Estimate = None
    entropy: Estimate = None
    log_evidence: Estimate = None
    log_evidence_sd: Estimate = None
    elbo_details: dict[str, Any] | None = None

    def __init__(
        self,
        vp_list: Iterable[VariationalPosterior],
        s_max: float = DEFAULT_S_MAX,
        M_min: float = 2 / 3,
        seed: Seed = None,
        *,
        show_tips: bool = True,
        noisy: bool | None = None,
        keep_unstable: bool = False,
        display: bool = True,
    ) -> None:
        given = _checked_runs(vp_list)
        if not (s_max > 0 and M_min > 0):
            raise ValueError(f"s_max and M_min must be positive, got {s_max!r} and {M_min!r}.")
        self.vp_list = [
            vp for vp in given if (keep_unstable or vp.stats["stable"]) and _largest_sd(vp) < s_max
        ]
        needed = math.ceil(M_min * len(given) - 1e-9 if M_min <= 1 else M_min)
        if max(needed, 1) > self.M:
            raise ValueError(
                f"Expected at least {needed} usable runs, but only {self.M} of {len(given)} converged with "
                f"errors below s_max={s_max:.3g}. Run the others for longer, or lower M_min."
            )
        self.rng, self.display = make_rng(seed), display
        recorded = any(vp.stats["uncertainty_handling_level"] for vp in self.vp_list)
        self.noisy = recorded if noisy is None else bool(noisy)
        self.noise_status_source = ("recorded" if noisy is None else "override",) * self.M
        self.w = np.hstack([vp.w for vp in self.vp_list]) / self.M
        level = logging.INFO if len(given) == self.M else logging.WARNING
        self._logger.log(level, "Stacking %d of %d runs.", self.M, len(given))

    @property
    def M(self) -> int:
        """The number of runs that were kept."""
        return len(self.vp_list)

    @property
    def K(self) -> list[int]:
        """The number of components of each."""
        return [vp.K for vp in self.vp_list]

    @property
    def D(self) -> int:
        """The number of variables."""
        return self.vp_list[0].D

    @property
    def individual_elbos(self) -> list[float]:
        """The ELBO of each kept run."""
        return [vp.stats["elbo"] for vp in self.vp_list]

    @property
    def posterior(self) -> StackedPosterior:
        """The stack as a distribution, with a density, moments and an export to ArviZ."""
        return StackedPosterior.of(self.vp_list, self.w[0], self.rng)

    def optimize(
        self,
        n_samples: int = 20,
        lr: float = 0.1,
        max_steps: int = 500,
        version: str = "all-weights",
        *,
        n_samples_final: int = 100,
    ) -> None:
        """Fit the weights and estimate the ELBO and the evidence.

        Parameters
        ----------
        n_samples, n_samples_final : int
            The least number of draws from each component, for fitting and for the final estimate.
        lr : float
            Accepted and ignored: the update has no step size.
        max_steps : int
            The most updates.
        version : str
            ``"all-weights"`` fits every weight, ``"posterior-only"`` one for each run, and ``"ns"``
            gives the runs equal weights.
        """
        if version not in VERSIONS:
            raise ValueError(f"version must be one of {VERSIONS}, got {version!r}.")
        n_final = whole_number("n_samples_final", n_samples_final)
        max_steps = whole_number("max_steps", max_steps, least=0)
        with single_blas_thread():
            pool = Pool.draw(self.vp_list, whole_number("n_samples", n_samples), self.rng)
            shares = pooled_evidence(pool.territories(), self._of_runs("elbo"))[1]
            consensus = pool.own_weights * shares[pool.run_of]
            correction, noise_share = shrink(pool, consensus)
            weights = pool.own_weights / self.M
            if version != "ns":
                log_joints = pool.log_joints + correction if self.noisy else pool.log_joints
                weights = maximise_elbo(pool, log_joints, consensus, max_steps, version == "posterior-only")
            self.w = weights[None]
            self._estimate_elbo(pool, correction, noise_share, n_final)
            self._estimate_evidence(pool)
        self._logger.info("Stacked ELBO: %.3f +/-%.3f.", self.elbo, self.elbo_sd)

    def sample(self, n_samples: int, balance_flag: bool = False) -> Array:
        """Return draws from the stack.

        Parameters
        ----------
        n_samples : int
            Their number.
        balance_flag : bool
            Whether each run and component gives its share of them, up to rounding.

        Returns
        -------
        ndarray, shape (n_samples, D)
        """
        return self.posterior.sample(n_samples, balance_flag)

    def plot(
        self,
        n_samples: int = 10_000,
        color: ColorType = "black",
        figsize: tuple[float, float] | None = None,
        smooth: float | None = None,
        **corner_kwargs: object,
    ) -> Figure:
        """Return a corner plot.

        Parameters
        ----------
        n_samples : int
            The number of draws to plot.
        figsize : tuple, optional
            In inches.
        color, smooth, **corner_kwargs
            Passed to ``corner.corner``.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return self.posterior.plot(n_samples, figsize, color=color, smooth=smooth, **corner_kwargs)

    def save(self, file: storage.PathLike, overwrite: bool = False) -> None:
        """Write the stack as plain data.

        Parameters
        ----------
        file : str or path
            A name without an extension gets ``.pkl``.
        overwrite : bool
            Whether an existing file may be replaced.
        """
        content = {name: getattr(self, name) for name in SAVED}
        storage.save(storage.with_default_suffix(file), self._kind, content, overwrite=overwrite)

    @classmethod
    def load(cls, file: storage.PathLike) -> SVBMC:
        """Read what ``save`` wrote. No code in the file is run.

        Parameters
        ----------
        file : str or path

        Returns
        -------
        SVBMC
        """
        self, content = cls.__new__(cls), storage.load(storage.with_default_suffix(file), cls._kind)
        vars(self).update({name: content[name] for name in SAVED})
        return self

    def __str__(self) -> str:
        entries = {"dimension": self.D, "components of each run": self.K, "noisy": self.noisy}
        return format_summary("SVBMC", entries | {name: getattr(self, name) for name in ESTIMATES[:-1]})

    @property
    def _logger(self) -> logging.Logger:
        return SolverLogger("SVBMC", logging.INFO if self.display else logging.WARNING)

    def _of_runs(self, stat: str) -> Array:
        return np.array([vp.stats[stat] for vp in self.vp_list])

    def _estimate_evidence(self, pool: Pool) -> None:
        log_evidences = self._of_runs("log_evidence")
        self.log_evidence, shares = pooled_evidence(pool.territories(), log_evidences)
        # The runs may share their errors, so these add up as they are and not in quadrature.
        claimed = float(shares @ self._of_runs("log_evidence_sd"))
        shown = math.sqrt(shares @ pool.disagreement(log_evidences))
        self.log_evidence_sd = max(claimed, shown)
        if shown > claimed + MAX_DISAGREEMENT:
            self._logger.warning(
                "Runs that cover the same region disagree on the evidence: %s. Are they all of the same "
                "model, data and prior?",
                np.round(log_evidences, 2),
            )

    def _estimate_elbo(self, fitted: Pool, correction: Array, noise_share: float, n_draws: int) -> None:
        """Use fresh draws, since the weights were fitted to the errors of the old ones too."""
        weights, naive = self.w[0], fitted.own_weights / self.M
        blocks = []
        for _ in range(N_FINAL_BLOCKS):
            pool = Pool.draw(self.vp_list, math.ceil(n_draws / N_FINAL_BLOCKS), self.rng)
            blocks.append([pool.log_joints, *map(pool.expected_log_density, (weights, naive))])
        log_joints, log_density, naive_log_density = np.mean(blocks, axis=0)
        block_elbos = [weights @ (block[0] - block[1]) for block in blocks]

        expected, self.entropy = float(weights @ log_joints), float(-weights @ log_density)
        gp_sd = math.sqrt(max(weights @ fitted.covariance @ weights, 0))
        entropy_sd = float(np.std(block_elbos, ddof=1)) / math.sqrt(N_FINAL_BLOCKS)
        capped = min(expected, float(np.median(log_joints)))
        self.elbo_sd = math.hypot(gp_sd, entropy_sd)
        self.elbo_details = {
            "raw": expected + self.entropy,
            "shrunk_two_level": expected + float(weights @ correction) + self.entropy,
            "capped_I_median": capped + self.entropy,
            "capped_E_median": min(expected, float(np.median(fitted.by_run(log_joints)))) + self.entropy,
            "naive": float(naive @ (log_joints - naive_log_density)),
            "headline_method": "shrunk_two_level" if self.noisy else "raw",
            "shrinkage_noise_share": noise_share,
            "cap_amount": expected - capped,
            "entropy_sd": entropy_sd,
            "gp_sd": gp_sd,
            "raw_sd": self.elbo_sd,
            "noisy": self.noisy,
            "noise_status_source": self.noise_status_source,
        }
        self.elbo = self.elbo_details[self.elbo_details["headline_method"]]


def _checked_runs(vp_list: Iterable[VariationalPosterior]) -> list[VariationalPosterior]:
    runs = list(vp_list) if isinstance(vp_list, Iterable) else []
    if not runs:
        raise ValueError(f"Expected at least one posterior in the list vp_list, got {vp_list!r}.")
    for i, vp in enumerate(runs):
        if not isinstance(vp, VariationalPosterior) or "I_sk" not in (vp.stats or {}):
            raise ValueError(
                f"vp_list[{i}] must be a posterior that VBMC.optimize returned, got {vp!r:.200}."
            )
        if _bounds(vp) != _bounds(runs[0]):
            raise ValueError(
                f"All runs must have the same hard bounds, but vp_list[0] has {_bounds(runs[0])} "
                f"and vp_list[{i}] has {_bounds(vp)}."
            )
    if len(names := {vp.names for vp in runs if vp.names}) > 1:
        raise ValueError(f"All runs must have the same variables in the same order, got {sorted(names)}.")
    return runs


def _bounds(vp: VariationalPosterior) -> list[list[float]]:
    return np.vstack([vp.parameter_transformer.lb_orig, vp.parameter_transformer.ub_orig]).tolist()


def _largest_sd(vp: VariationalPosterior) -> float:
    return math.sqrt(max(np.max(vp.stats["J_sjk"]), 0))
