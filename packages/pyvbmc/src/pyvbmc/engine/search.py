"""The search for mass that a run has missed: first its mirror images, then other modes.

It runs once for each mode, when that is nearly known. The surrogate is not trained meanwhile.
"""

from dataclasses import dataclass, field

import numpy as np

from gpcore.blackbox.bounds import latin_hypercube
from gpcore.blackbox.log import Evaluations
from gpcore.metric import squared_distances
from gpcore.records import record
from gpcore.types import Array
from pyvbmc.engine import symmetries
from pyvbmc.engine.climb import Climb, Goal
from pyvbmc.engine.surrogate import Surrogate
from pyvbmc.engine.symmetries import SymmetryGuess
from pyvbmc.engine.territory import MAX_IMAGES, Mode, Symmetry, generated
from pyvbmc.engine.training_set import bulk_depth
from pyvbmc.mixture import GaussianMixture

FAR = 3.0  # In bulk depths. A point that every known mode puts deeper than this lies apart from them.
_LEAST_LOG_ODDS = -1.5  # A less likely guess is tested only once another has held.
_GOOD_LOG_ODDS = 3.0  # A likelier one is tested however few climbs are allowed.
_MAX_GOOD_GUESSES = 12
_REFUTING_SDS = 8.0  # Far from its points the surrogate is overconfident, but not by this much.
_N_CHECKS = {False: 2, True: 10}  # Further images that must agree, for an exact and for a noisy target.
_MAX_SCORE, _MAX_MEAN_SCORE = 4, 3.5  # Standard errors by which each image, and their mean, may differ.
_ROUNDING = 0.02  # Images whose values differ by less count as equal.
_LEAST_EXCESS = 1.3  # A point that the known mode puts less than this many times too deep is explained.


@dataclass(frozen=True, eq=False)
class Known:
    """What the search starts from."""

    surrogate: Surrogate
    """That of the last mode."""
    modes: tuple[Mode, ...]
    """The last comes first."""
    log: Evaluations
    """All evaluations."""

    @property
    def top(self) -> float:
        """The height of the highest mode."""
        return max(
            mode.log_mass + float(mode.mixture.log_pdf(mode.mixture.means).max()) for mode in self.modes
        )

    def depths(self, points: Array, group: tuple[Symmetry, ...]) -> Array:
        """Return how far below its peak the nearest mode or image puts each point, in bulk depths."""
        depths = [
            mode.log_joint(mode.mixture.means, ()).max() - mode.log_joint(points, group).max(axis=0)
            for mode in self.modes
        ]
        return np.min(depths, axis=0) / bulk_depth(points.shape[1])


@record("pyvbmc.Search")
@dataclass(eq=False)
class Search:
    """The progress of a search, and what it has found."""

    first_row: int
    """Of the log: the search's own evaluations start here."""
    n_climbs: int
    scattered: Array
    """Points still to evaluate before the climbs, as further places to start from."""
    start_rows: list[int]
    """Rows to climb from in any case, besides the ``n_climbs`` of its own choice."""
    guesses: list[SymmetryGuess]
    """Those still untested, the likeliest first."""
    n_tests: int
    """How many of them will be tested, unless one holds."""
    symmetries: tuple[Symmetry, ...]
    generators: list[Symmetry]
    """The symmetries that were seen to hold."""
    too_symmetric: bool = False
    """Whether a symmetry held that would give more than ``MAX_IMAGES`` images."""
    originals: Array | None = None
    """The points whose images are being evaluated."""
    is_checking: bool = False
    """Whether the first guess has passed its first test."""
    climb: Climb | None = None
    n_climbed: int = 0
    spent_rows: list[int] = field(default_factory=list)
    """Those that a climb has started from or evaluated."""
    led_home: list[int] = field(default_factory=list)
    """Those of them whose climb ended in a known mode."""
    n_seen: int = 0
    is_over: bool = False

    @property
    def has_lead(self) -> bool:
        """Whether a guess awaits its test, or a climb is under way beyond its first step."""
        return self.originals is not None or (self.climb is not None and self.climb.n_steps > 1)

    def ask(self, known: Known, rng: np.random.Generator) -> Array:
        """Take in the values at the points asked for last, and return the next points, or none at the end."""
        seen, first = known.log[self.n_seen :], self.n_seen
        self.n_seen = len(known.log)
        if self.originals is not None:
            self._judge_guess(self.originals, seen, known)
        if self.climb is not None:
            self.spent_rows += range(first, self.n_seen)
            self.climb = self.climb.tell(seen, self._goal(known))
            if self.climb.stage == "home":
                self.led_home += self.spent_rows[self.spent_rows.index(self.climb.first_row) :]

        if self.guesses and self.n_tests > 0:
            return self._images_to_test(known, rng)
        if len(self.scattered):
            points, self.scattered = self.scattered, self.scattered[:0]
            return points
        if self.climb is None or not len(self.climb.asked):
            self.climb = self._next_climb(known)
        self.is_over = self.climb is None
        return self.scattered if self.climb is None else self.climb.asked

    def _images_to_test(self, known: Known, rng: np.random.Generator) -> Array:
        surrogate, guess = known.surrogate, self.guesses[0]
        if not self.is_checking:
            self.originals = surrogate.X[:1]
            return guess.image(self.originals, surrogate.frame.transformer)
        in_bulk = surrogate.X[1:][surrogate.data.values[1:] > -bulk_depth(surrogate.X.shape[1])]
        self.originals = rng.permutation(in_bulk)[: _N_CHECKS[surrogate.is_noisy]]
        return guess.symmetry(surrogate.frame.transformer)(self.originals)

    def _judge_guess(self, originals: Array, images: Evaluations, known: Known) -> None:
        holds, self.originals = _agree(known.surrogate, originals, images), None
        if holds and not self.is_checking:
            self.is_checking = True
            return
        guess, self.is_checking, self.n_tests = self.guesses.pop(0), False, self.n_tests - 1
        if holds:
            self._accept(guess, known)

    def _accept(self, guess: SymmetryGuess, known: Known) -> None:
        """Add a symmetry to the group, and go on to look for others, which it makes likelier."""
        transformer, best = known.surrogate.frame.transformer, known.surrogate.X[:1]
        self.generators.append(guess.symmetry(transformer))
        group: tuple[Symmetry, ...] = ()
        # Flips come first, since swaps often add no mode to theirs, and would only enlarge the group.
        for symmetry in sorted(self.generators, key=lambda symmetry: symmetry.swaps):
            if not group or known.depths(symmetry(best), group)[0] > 1 or len(known.modes) > 1:
                group = generated([*group, symmetry])
            if len(group) >= MAX_IMAGES:
                self.too_symmetric, self.guesses = True, []
                return
        rest = [
            other
            for other in self.guesses
            if other.log_odds >= symmetries.FLIP
            and known.depths(other.image(best, transformer), group)[0] > 1
        ]
        self.guesses = sorted(rest, key=lambda other: other.symmetry(transformer).swaps)
        self.symmetries, self.n_tests = group, 3 * len(guess.order)

    def _goal(self, known: Known) -> Goal:
        centres = np.array([mode.mixture.moments()[0] for mode in known.modes])
        homes = np.vstack([centres, *(symmetry(centres) for symmetry in self.symmetries)])
        noise_sd = known.surrogate.noise_sd if known.surrogate.is_noisy else 0.0
        return Goal(
            known.top, homes, local_covariance(known.modes[0]), noise_sd, 2 if self.n_climbs > 1 else 1
        )

    def _next_climb(self, known: Known) -> Climb | None:
        row = None
        if self.start_rows:
            row = self.start_rows.pop(0)
        elif self.n_climbed < self.n_climbs:
            row, self.n_climbed = self._most_promising(known), self.n_climbed + 1
        if row is None:
            return None
        self.spent_rows.append(row)
        return Climb.start(known.log, row, self._goal(known))

    def _most_promising(self, known: Known) -> int | None:
        """Return the row that is highest for its distance from all higher points and their images."""
        log, goal, bulk = known.log, self._goal(known), bulk_depth(known.log.U.shape[1])
        expected = known.depths(log.U, self.symmetries)
        actual = 1 + np.maximum(known.top / bulk - log.y / bulk, 0)
        promising = (expected > FAR) & (expected > _LEAST_EXCESS * (actual - 1))
        promising[self.spent_rows] = False
        if not len(rows := np.flatnonzero(promising)):
            return None
        whitener = np.linalg.inv(np.linalg.cholesky(goal.covariance))
        isolation = np.full(len(rows), np.inf)
        for images in (log.U, *(symmetry(log.U) for symmetry in self.symmetries)):
            distances = squared_distances(log.U[rows] @ whitener.T, images @ whitener.T)
            is_higher = (log.y > log.y[rows, None]) | (expected < 1)
            isolation = np.minimum(isolation, np.where(is_higher, distances, np.inf).min(axis=1))
        return int(rows[np.argmax(isolation / actual[rows])])


def begin_search(
    known: Known, group: tuple[Symmetry, ...], n_climbs: int, starts: Array, rng: np.random.Generator
) -> Search:
    """Return a search that has evaluated nothing. It also climbs from ``starts``, which are logged."""
    n_dims = known.log.U.shape[1]
    ranked = _ranked_guesses(known, group) if n_climbs else []
    log_odds = np.array([odds for odds, _ in ranked])
    n_likely = min(int(np.sum(log_odds > _LEAST_LOG_ODDS)), 2 * n_climbs)
    n_good = min(int(np.sum(log_odds > _GOOD_LOG_ODDS)), _MAX_GOOD_GUESSES)

    # An initial design serves the first climb, but precomputed points may have taken its place.
    n_in_box = np.sum((np.abs(known.log.U).max(axis=1) < 1) & (known.depths(known.log.U, group) > FAR))
    n_half_designs = n_climbs + 1 if n_in_box < 2 else n_climbs - 1
    n_scattered = (n_dims + 2) * n_half_designs // 2 if n_climbs else 0
    scattered = latin_hypercube(int(n_scattered), n_dims, rng)
    start_rows = squared_distances(starts, known.log.U).argmin(axis=1)[known.depths(starts, group) > FAR]
    start_rows = start_rows[known.log.y[start_rows] < known.top - bulk_depth(n_dims)]  # Others are peaks.
    return Search(
        first_row=len(known.log),
        n_climbs=n_climbs,
        scattered=scattered[known.depths(scattered, group) > FAR],
        start_rows=start_rows.tolist() if n_climbs else [],
        guesses=[guess for _, guess in ranked],
        n_tests=max(n_likely, n_good),
        symmetries=group,
        generators=list(group),
        n_seen=len(known.log),
    )


def new_peak(known: Known, group: tuple[Symmetry, ...], rows: Array) -> int | None:
    """Return the highest of these rows that lies apart from all known modes, if it may hold mass."""
    log = known.log
    matters = (known.depths(log.U, group) > FAR) & (log.y > known.top - bulk_depth(log.U.shape[1]))
    matters &= np.isin(np.arange(len(log)), rows)
    return int(np.where(matters, log.y, -np.inf).argmax()) if matters.any() else None


def mode_at(peak: Evaluations, like: Mode) -> Mode:
    """Return a first guess at the mode around one evaluation."""
    mixture = GaussianMixture.single(peak.U[0], local_covariance(like))
    return Mode(mixture, float(peak.y[0] - mixture.log_normalisers[0]))


def local_covariance(mode: Mode) -> Array:
    """Return the shape to expect of another mode: that of the components, without the spread between them."""
    return 2 * np.tensordot(mode.mixture.weights, mode.mixture.covariances, 1)


def _ranked_guesses(known: Known, group: tuple[Symmetry, ...]) -> list[tuple[float, SymmetryGuess]]:
    """Return the guesses that would add a mode, with their log odds, the best first."""
    surrogate, log = known.surrogate, known.log[np.isfinite(known.log.y)]
    transformer, best, ranked = surrogate.frame.transformer, surrogate.X[:1], []
    for guess in symmetries.guesses(transformer):
        image = guess.image(best, transformer)
        is_outside = np.any((image <= transformer.limits[0]) | (image >= transformer.limits[1]))
        # An image that a valley parts from the best point is tested even if the surrogate spans both.
        at_image, halfway = known.depths(np.vstack([image, (best + image) / 2]), group)
        is_alone = len(known.modes) == 1 and not group
        if is_outside or (at_image < 1 and (halfway < 1 or not is_alone)):
            continue
        means, variances = surrogate.marginals(np.vstack([best, image]))
        is_refuted = means[0] - means[1] > _REFUTING_SDS * np.sqrt(variances[1]) + 1
        log_odds = -np.inf if is_refuted else guess.log_odds + symmetries.support(guess, surrogate, log)
        ranked.append((log_odds, guess))
    return sorted(ranked, key=lambda pair: -pair[0])


def _agree(surrogate: Surrogate, originals: Array, images: Evaluations) -> bool:
    """Return whether the values at the images are those at the originals, each and on average."""
    mean, variance = surrogate.predict(originals)
    noise_var = np.nan_to_num(images.sd) ** 2 + surrogate.data.common_var(surrogate.hyper)
    scores = (np.maximum(images.y, -1e100) - mean) / np.sqrt(variance + noise_var + (_ROUNDING / 4) ** 2)
    if not len(scores):
        return False
    return bool(
        np.abs(scores).max() < _MAX_SCORE and abs(scores.sum()) < _MAX_MEAN_SCORE * np.sqrt(len(scores))
    )
