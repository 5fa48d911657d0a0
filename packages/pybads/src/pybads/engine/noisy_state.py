"""What the phases for a noisy target remember."""

from dataclasses import dataclass, field

import numpy as np

from gpcore.records import record
from gpcore.types import Array
from pybads.engine.smoother import Smoother
from pybads.engine.state import Context

_DESCENT_GAIN = 2.0  # The least gain that a descent counts, in noise SDs.


@record("pybads.NoisyState")
@dataclass(eq=False)
class NoisyState:
    """It stays as it is made while the target is taken to be deterministic."""

    noise_sd: float | None = None
    smoother: Smoother | None = None
    first_value: float = np.inf
    """The lowest value when the smoothing began."""
    n_uncounted: int = 0
    """Evaluations long before the smoothing, which do not count as its effort."""
    n_calm: int = 0
    """Successive batches after which the run could have stopped."""
    strides: Array = field(default_factory=lambda: np.empty(0))
    """The offsets (m, D) from the estimate along which the target has yet to be seen to rise."""
    n_strides: int = 0
    """How often they have been lengthened."""
    has_bracketed: bool = False

    def least_gain(self, context: Context) -> float:
        """Return the least gain that a descent can tell from noise, or 0 if there is no noise."""
        if self.noise_sd is None:
            return 0.0
        return max(_DESCENT_GAIN * (context.supplied_sd or self.noise_sd), 2 * context.tol_fun)
