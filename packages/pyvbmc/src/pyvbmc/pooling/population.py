"""What ``pool`` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NoReturn

import numpy as np
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from gpcore.blackbox.seeds import make_rng
from gpcore.checks import whole_number
from gpcore.records import record
from gpcore.study import tables
from gpcore.study.arguments import check_level
from gpcore.study.diagnostics import diagnostics
from gpcore.study.groups import of_group
from gpcore.study.params import study_names
from gpcore.study.plots import Panels
from gpcore.study.prediction import Predicts
from gpcore.study.results import Results, report
from gpcore.types import Array, Seed
from pyvbmc.arviz_export import to_data_tree
from pyvbmc.pooling import figures
from pyvbmc.pooling.covariates import Covariate, design_for
from pyvbmc.pooling.model import PopulationModel
from pyvbmc.pooling.sampling import N_SUPERCHAINS
from pyvbmc.study.latent import PriorScale
from pyvbmc.study.results import Posterior, Posteriors, rounding

if TYPE_CHECKING:
    import xarray as xr


@record("pyvbmc.pooling.ShrunkPosterior")
@dataclass(eq=False, repr=False, kw_only=True)
class ShrunkPosterior(Posterior):
    """One subject's posterior given all subjects' data. Its own log evidence is NaN."""

    scale: PriorScale | None = None
    """The map between its parameters and ``z``."""
    unpooled: Array | None = None
    """Before pooling: the median and the ends of the central 95% interval, (D, 3)."""
    n_reruns: int = 0
    """How often ``pool`` ran it again,"""
    func_count: int = 0
    """and the evaluations that ``pool`` spent on it."""

    def _notes(self) -> list[str]:
        return ["Shrunk towards the population.", *self._fixed_note()]

    def density(self) -> NoReturn:
        """Refuse, since its callers would weigh the density against the prior in ``params``."""
        raise ValueError(
            f"The posterior{of_group(self.label)} is pooled, but check() and loo() need one under the prior "
            "in params. Call them on what infer returned."
        )


@record("pyvbmc.pooling.Population")
@dataclass(eq=False, repr=False, kw_only=True)
class Population(Predicts, Results[ShrunkPosterior]):
    """The posterior of a population, and a mapping from each subject's label to its shrunk posterior."""

    _kind: ClassVar[str] = "population"

    model: PopulationModel
    design: Array
    """A row for each subject that has a result: 1, and then its centred covariates."""
    draws: Array
    """Draws of the population's parameters, chain after chain, in the columns of ``sample()``."""
    log_evidence: float
    """The log marginal likelihood of all subjects' data under the hierarchical model."""
    log_evidence_sd: float
    """Its error, from the subjects' runs and from sampling."""
    ess: float
    """The least effective sample size among the population's parameters."""
    r_hat: float
    """Their greatest R-hat."""
    converged: bool
    """Whether the sampler converged, and no subject needed a further run."""
    warnings: tuple[str, ...]
    """Reasons to doubt the result, besides those of single subjects."""
    rng: np.random.Generator
    """The source of draws for which no seed is given."""

    @property
    def subjects(self) -> Posteriors:
        """The shrunk posteriors, with the tables, draws and figures of what ``infer`` returns."""
        return Posteriors({label: one for label, one in self.items() if not one.error})

    def sample(self, n: int = 1000, seed: Seed = None) -> pd.DataFrame:
        """Return draws of the population's parameters, on the ``z`` scale.

        Parameters
        ----------
        n : int
            The number of draws. Beyond the 4,096 that are stored, they repeat.
        seed : int, SeedSequence or Generator, optional

        Returns
        -------
        DataFrame
            The columns ``mu[NAME]``, ``effect[COVARIATE, NAME]``, ``sigma[NAME]`` and
            ``correlation[NAME, NAME]``. An effect is per unit of its covariate.
        """
        rng = self.rng if seed is None else make_rng(seed)
        return pd.DataFrame(self._some_draws(n, rng), columns=self.model.column_names)

    def sample_subjects(
        self, n: int = 1000, seed: Seed = None, covariates: tables.Table = None
    ) -> pd.DataFrame:
        """Return the parameters of new subjects, on the user's scale.

        Parameters
        ----------
        n : int
            The number of subjects. Each has its own draw of the population's parameters.
        seed : int, SeedSequence or Generator, optional
        covariates : table, optional
            One row for all new subjects, or a row for each. By default each has the covariates of a random
            subject of the study.

        Returns
        -------
        DataFrame
            A column for each parameter, the fixed ones too.
        """
        rng = self.rng if seed is None else make_rng(seed)
        coefficients, roots = self.model.gaussians(self._some_draws(n, rng))
        if covariates is None:
            design = rng.choice(self.design, len(roots))
        elif len(design := design_for(self.model.covariates, covariates)) not in (1, n):
            raise ValueError(f"covariates must have one row, or n = {n} rows, but has {len(design)}.")
        deviations = roots @ rng.standard_normal((*roots.shape[:2], 1))
        values = self._from_z((design[:, None] @ coefficients)[:, 0] + deviations[:, :, 0])
        columns = {name: p.fixed for one in self.values() for name, p in one.parameters.items()}
        columns |= dict(zip(self.model.names, values.T, strict=True))
        return pd.DataFrame(columns)[study_names(next(iter(self.values())).parameters)]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return the population on the user's scale.

        Parameters
        ----------
        level : float
            The probability of the central intervals.

        Returns
        -------
        DataFrame
            Each row's posterior mean, SD, median and interval, and for effects and correlations the
            probability that they are positive. ``typical`` is the median subject, at the average of the
            covariates or in one level. ``spread`` is half the range of the central 68% of subjects, like an
            SD. ``effect`` is the change in the typical subject from the first level, or per unit.
        """
        check_level(level)
        rows = self._quantities()
        draws, signed = np.array(list(rows.values())), [name.startswith(("effect", "corr")) for name in rows]
        median, lower, upper = np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=1)
        columns = {"mean": draws.mean(axis=1), "sd": draws.std(axis=1), "median": median}
        columns |= {"lower": lower, "upper": upper}
        if any(signed):
            columns["p_positive"] = np.where(signed, np.mean(draws > 0, axis=1), np.nan)
        n_rerun, n_evaluations = np.sum([(one.n_reruns > 0, one.func_count) for one in self.values()], axis=0)
        notes = [
            f"Log evidence {self.log_evidence:.2f} +/- {self.log_evidence_sd:.2g}.",
            f"R-hat is at most {self.r_hat:.3f}, and the effective sample size at least {self.ess:.0f}.",
            f"Pooling took {n_evaluations} evaluations, and ran {n_rerun} of the subjects again.",
            *self.warnings,
            *diagnostics(self.values()),
        ]
        title = f"Population of {len(self.design)} subjects, with {100 * level:g}% intervals"
        return report(
            columns, title, notes, list(rows), errors=rounding(columns), probabilities=["p_positive"]
        )

    def plot(self, ax: Panels = None) -> Figure:
        """Draw each subject before and after shrinkage, over the range of the population.

        Parameters
        ----------
        ax : array of Axes, optional
            One for each free parameter.

        Returns
        -------
        Figure
        """
        subjects, names = self.subjects, self.model.names
        before, after = np.full((2, len(subjects), len(names), 3), np.nan)
        for row, one in enumerate(self[label] for label in subjects):
            columns = [names.index(name) for name in one.names]
            before[row, columns], after[row, columns] = one.unpooled, one._statistics(0.95)[:, 2:]
        new = np.quantile(self.sample_subjects(20_000, seed=0)[names], [0.5, 0.025, 0.975], axis=0).T
        logarithmic = [self._holder(name).parameters[name].log for name in names]
        return figures.shrinkage(ax, list(subjects), names, logarithmic, before, after, new)

    def plot_effects(self, ax: Panels = None, level: float = 0.95) -> Figure:
        """Draw the posterior of each effect on the user's scale, with its interval.

        Parameters
        ----------
        ax : array of Axes, optional
            One for each effect.
        level : float
            The probability of the central intervals.

        Returns
        -------
        Figure
        """
        check_level(level)
        if not self.model.affected.any():
            raise ValueError("This population has no effects. Pass covariates to pool.")
        rows = self._quantities()
        return figures.effects(ax, {name: rows[name] for name in self.model.columns["effect"]}, level)

    def to_arviz(self) -> xr.DataTree:
        """Return the stored draws as four chains, for ArviZ.

        The variables are ``mu``, ``sigma``, ``effect`` and ``correlation`` on the ``z`` scale, and
        ``typical`` and ``spread`` on the user's. For the subjects, use ``subjects.to_arviz()``.
        """
        rows = self._quantities() | dict(zip(self.model.column_names, self.draws.T, strict=True))
        kinds: dict[str, dict[str, Array]] = {}
        for name, draws in rows.items():
            kind, _, label = name.removesuffix("]").partition("[")
            kinds.setdefault(kind, {})[label] = draws
        return to_data_tree(
            np.column_stack([draws for own in kinds.values() for draws in own.values()]),
            variables={kind: len(own) for kind, own in kinds.items()},
            dims={kind: f"{kind}_of" for kind in kinds},
            coords={f"{kind}_of": list(own) for kind, own in kinds.items()},
            n_chains=N_SUPERCHAINS,
        )

    def _some_draws(self, n: int, rng: np.random.Generator) -> Array:
        return self.draws[np.resize(rng.permutation(len(self.draws)), whole_number("n", n, least=0))]

    def _holder(self, name: str) -> ShrunkPosterior:
        return next(one for one in self.values() if one.scale and name in one.names)

    def _from_z(self, Z: Array) -> Array:
        """Return points (n, D) on the user's scale. No one subject need have all the parameters."""
        columns: dict[str, Array] = {}
        for name in self.model.names:
            if name not in columns and (one := self._holder(name)).scale:
                own = one.scale.from_z(Z[:, [self.model.names.index(other) for other in one.names]])
                columns |= dict(zip(one.names, own.T, strict=True))
        return np.column_stack([columns[name] for name in self.model.names])

    def _quantities(self) -> dict[str, Array]:
        """Return the draws of each row of the summary."""
        model, (coefficients, sigma, _) = self.model, self.model.unpack(self.draws)
        mu, everywhere = coefficients[:, 0], np.ones_like(model.varying)
        spread = (self._from_z(mu + sigma) - self._from_z(mu - sigma)) / 2
        rows = self._named("typical[", self._from_z(mu), everywhere)
        rows |= self._named("spread[", spread, model.varying)
        start = 0
        for covariate in model.covariates:
            slopes = coefficients[:, 1 + start :][:, : len(covariate.terms)]
            rows |= self._effects(covariate, mu, slopes, model.affected[start])
            start += len(covariate.terms)
        correlations = self.draws[:, model.parts["correlation"]].T
        return rows | dict(zip(model.columns["correlation"], correlations, strict=True))

    def _effects(self, covariate: Covariate, mu: Array, slopes: Array, shown: Array) -> dict[str, Array]:
        """Compare typical subjects in each level, or half an SD below and above a number's mean."""
        values = covariate.levels or covariate.centre[0] + covariate.unit * np.array([-0.5, 0.5])
        typical = [self._from_z(mu + terms @ slopes) for terms in covariate.encode(list(values))]
        rows: dict[str, Array] = {}
        for level, in_level in zip(covariate.level_names, typical, strict=False):
            rows |= self._named(f"typical[{level}, ", in_level, shown)
        for term, in_level in zip(covariate.terms, typical[1:], strict=True):
            rows |= self._named(f"effect[{term}, ", (in_level - typical[0]) / covariate.unit, shown)
        return rows

    def _named(self, prefix: str, draws: Array, shown: Array) -> dict[str, Array]:
        return {f"{prefix}{self.model.names[d]}]": draws[:, d] for d in np.flatnonzero(shown)}
