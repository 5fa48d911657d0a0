"""What the phases for a noisy target remember."""

from dataclasses import dataclass

import numpy as np

from gpcore.records import record
from pybads.engine.outlook import Outlook
from pybads.engine.smoother import Smoother
from pybads.engine.state import Context

_DESCENT_GAIN = 4.0  # The least gain that a descent counts, in noise SDs.


@record("pybads.NoisyState")
@dataclass(eq=False)
class NoisyState:
    """It stays as it is made while the target is taken to be deterministic."""

    noise_sd: float | None = None
    has_repeated: bool = False
    smoother: Smoother | None = None
    outlook: Outlook | None = None
    has_resumed: bool = False
    """Whether the smoothing has gone on after an outlook."""
    first_value: float = np.inf
    """The lowest value when the smoothing began."""
    n_uncounted: int = 0
    """Evaluations long before the present smoothing, which do not count as effort."""
    n_calm: int = 0

    def least_gain(self, context: Context) -> float:
        """Return the least gain that a descent can tell from noise, or 0 if there is no noise."""
        if self.noise_sd is None:
            return 0.0
        return max(_DESCENT_GAIN * (context.supplied_sd or self.noise_sd), 2 * context.tol_fun)
