"""Local minimisation of an expensive function by a GP in a learned metric, inside a trust region.

This is the search step of BADS. Hyperparameter search converges with it too::

    region, domain = TrustRegion.start(D), Domain(lower, upper)
    while ...:
        proposal = region.propose(region.fit(U, y, domain), rng)
        region.tell(evaluate(proposal.points))  # And append them to U and y.

Points are in coordinates where the plausible box is about [-1, 1]^D.
"""

from pybads.search.domain import Domain
from pybads.search.local_model import LocalModel
from pybads.search.shape import LocalShape
from pybads.search.trust_region import Neighbourhood, Proposal, TrustRegion

__all__ = ["Domain", "LocalModel", "LocalShape", "Neighbourhood", "Proposal", "TrustRegion"]
