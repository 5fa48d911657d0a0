"""Which part of the space a surrogate answers for.

One surrogate serves one mode. Each point belongs to the mode whose mixture, times its mass, is highest there.
If the posterior has symmetries, each point is first folded to its image that lies best in the mode, so that
only one of the mirror modes is ever modelled. The parts then tile the space, and their masses add up.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpcore.blackbox.log import Evaluations
from gpcore.metric import squared_distances
from gpcore.records import record
from gpcore.types import Array
from pyvbmc.engine.training_set import bulk_depth, depths
from pyvbmc.mixture import GaussianMixture

MAX_IMAGES = 128  # Five components of a mixture model have 120 orders.
_GAP_IN_WIDTHS = 1.5  # High points this many of a cluster's widths away from it form another cluster.
_MAX_CLUSTERED = 500  # Only this many of the highest points are clustered, since the cost is quadratic.


@record("pyvbmc.Symmetry")
@dataclass(frozen=True, eq=False)
class Symmetry:
    """A map that swaps and reflects variables. In internal coordinates it is affine, and keeps volumes."""

    order: Array
    slopes: Array
    shifts: Array

    def __call__(self, points: Array) -> Array:
        """Return the images of points, (D,) or (N, D)."""
        return points[..., self.order] * self.slopes + self.shifts

    @property
    def key(self) -> tuple[int, ...]:
        """Equal for equal maps."""
        return tuple(np.copysign(self.order + 1, self.slopes).astype(int))

    @property
    def swaps(self) -> bool:
        """Whether any variable changes its place."""
        return bool(np.any(np.diff(self.order) < 0))

    def after(self, first: Symmetry) -> Symmetry:
        """Return the map that applies ``first`` and then this one."""
        return Symmetry(first.order[self.order], first.slopes[self.order] * self.slopes, self(first.shifts))

    def image(self, mixture: GaussianMixture) -> GaussianMixture:
        """Return the distribution of the images of the mixture's draws."""
        roots = mixture.chols[:, self.order] * self.slopes[:, None]
        upper = np.linalg.qr(roots.transpose(0, 2, 1))[1]  # Squaring would lose a thin ridge's digits.
        signs = np.sign(np.diagonal(upper, axis1=1, axis2=2))
        return GaussianMixture(
            mixture.weights, self(mixture.means), upper.transpose(0, 2, 1) * signs[:, None]
        )


def generated(generators: Sequence[Symmetry]) -> tuple[Symmetry, ...]:
    """Return all compositions of the generators but the identity. Stop at ``MAX_IMAGES`` of them."""
    identity = tuple(range(1, len(generators[0].order) + 1))
    found = {symmetry.key: symmetry for symmetry in generators}
    fresh = list(found.values())
    while fresh and len(found) <= MAX_IMAGES:
        products = {
            product.key: product for product in (new.after(old) for old in fresh for new in generators)
        }
        fresh = [product for key, product in products.items() if key not in found]
        found = products | found
    return tuple(symmetry for key, symmetry in found.items() if key != identity)


@record("pyvbmc.Mode")
@dataclass(frozen=True, eq=False)
class Mode:
    """A rough description of one mode."""

    mixture: GaussianMixture
    log_mass: float

    def log_joint(self, points: Array, symmetries: Sequence[Symmetry]) -> Array:
        """Return its estimate of the log joint at the points and at each of their images, (1 + G, N)."""
        images = np.vstack([points, *(symmetry(points) for symmetry in symmetries)])
        return self.log_mass + self.mixture.log_pdf(images).reshape(1 + len(symmetries), len(points))


def in_other_clusters(log: Evaluations) -> Array:
    """Return which evaluations lie nearer to high points that a wide gap parts from the best one.

    One surrogate fits two distant modes badly, so these wait until the first mode is done.
    """
    n_dims, depth = log.U.shape[1], depths(log.y)
    high = np.argsort(depth)[: min(np.sum(depth < bulk_depth(n_dims)), _MAX_CLUSTERED)]
    distances = np.sqrt(squared_distances(log.U[high], log.U[high]))
    is_inside, gaps, width = np.arange(len(high)) == 0, distances[0], 0.0
    while not is_inside.all():  # The cluster grows by its nearest outsider, as in single linkage.
        nearest = int(np.where(is_inside, np.inf, gaps).argmin())
        # An optimiser's last points crowd at the very top, and show nothing of the mode's width.
        shows_width = is_inside.sum() > 2 * n_dims and depth[high[is_inside]].max() > bulk_depth(n_dims) / 4
        if shows_width and gaps[nearest] > _GAP_IN_WIDTHS * width:
            return ~is_inside[squared_distances(log.U, log.U[high]).argmin(axis=1)]
        width = max(width, distances[nearest, is_inside].max())
        is_inside[nearest], gaps = True, np.minimum(gaps, distances[nearest])
    return np.zeros(len(log), dtype=bool)


def one_side(mode: Mode, best: Array, symmetries: Sequence[Symmetry]) -> Mode:
    """Return the mode without any components that lie in mirror images of its ``best`` point."""
    mixture = mode.mixture
    own, *mirrored = (
        np.linalg.norm(mixture.means - point, axis=1) for point in (best, *(g(best) for g in symmetries))
    )
    keep = (own <= np.min(mirrored, axis=0)) | (own == own.min())
    share = mixture.weights[keep].sum()
    kept = GaussianMixture(mixture.weights[keep] / share, mixture.means[keep], mixture.chols[keep])
    return Mode(kept, mode.log_mass + float(np.log(share)))


@record("pyvbmc.Territory")
@dataclass(frozen=True, eq=False)
class Territory:
    """The points that belong to one mode, and neither to its mirror images nor to other modes."""

    own: Mode
    others: tuple[Mode, ...] = ()
    symmetries: tuple[Symmetry, ...] = ()
    """All of the group but the identity."""

    def fold(self, points: Array) -> Array:
        """Return the image of each point (N, D) that lies best in this mode."""
        if not self.symmetries:
            return points
        images = np.array([points, *(symmetry(points) for symmetry in self.symmetries)])
        return images[self.own.log_joint(points, self.symmetries).argmax(axis=0), np.arange(len(points))]

    def contains(self, points: Array) -> Array:
        """Return which points (N, D) belong to this mode."""
        if not (self.symmetries or self.others):
            return np.ones(len(points), dtype=bool)
        scores = np.vstack([mode.log_joint(points, self.symmetries) for mode in (self.own, *self.others)])
        return scores[0] >= scores.max(axis=0) - 1e-9  # Folding a point may round it.
