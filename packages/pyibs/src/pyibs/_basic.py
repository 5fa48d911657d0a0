"""IBS as the paper states it (van Opheusden, Acerbi & Ma, 2020, section 4.1), for reading and teaching."""

import numpy as np
from numpy.typing import ArrayLike

from pyibs import _checks
from pyibs._copies import fresh
from pyibs._designs import as_design
from pyibs._noise import make_generator
from pyibs._responses import Responses, as_responses, split_output
from pyibs._simulator import IBSSamplingError, takes_rng
from pyibs._types import Design, Parameters, Seed, Simulator


def ibs_basic(
    sample_from_model: Simulator,
    theta: Parameters,
    R: ArrayLike,
    S: Design = None,
    *,
    random_seed: Seed = None,
    max_iter: int = 10**6,
) -> float:
    """Estimate the log-likelihood (not its negative) by one repeat of IBS, one draw at a time.

    Use `IBS` for analyses: it is far faster and also estimates the variance.

    Parameters
    ----------
    sample_from_model : callable
        ``sample_from_model(theta, S[i])`` returns one response. It is given ``rng`` as in `IBS`.
    theta : object
        The model's parameters.
    R : array_like, shape (N,) or (N, C)
        The observed responses.
    S : array_like, shape (N, ...), optional
        The input of each trial. Without it the simulator is given the trial's 0-based index.
    random_seed : int, numpy.random.SeedSequence or numpy.random.Generator, optional
        As in `IBS`.
    max_iter : int
        A trial with no match in this many draws raises `IBSSamplingError`.

    Returns
    -------
    float
        An unbiased estimate of the log-likelihood.

    Examples
    --------
    >>> def always_right(theta, stimulus):
    ...     return 1
    >>> ibs_basic(always_right, None, R=[1, 1, 1])
    0.0
    """
    _checks.function("sample_from_model", sample_from_model)
    observed, max_iter = as_responses(R, "R"), _checks.count("max_iter", max_iter)
    responses, design = Responses.from_matrix(observed), as_design(S, len(observed), "S")
    rng = make_generator(random_seed)
    keywords = {"rng": rng} if takes_rng(sample_from_model) else {}

    def draw_matches(trial: int, response: list[object]) -> bool:
        row = trial if design is None else fresh(design[trial])
        output = np.array(sample_from_model(fresh(theta), row, **keywords), ndmin=2)
        if output.shape == (1, len(response)) and output[0].tolist() == response:
            return True
        responses.check_types(split_output(output, 1, len(response)))
        return False

    log_likelihood = 0.0
    for trial, response in enumerate(observed.reshape(len(observed), -1).tolist()):
        n_misses = 0
        while not draw_matches(trial, response):
            n_misses += 1
            log_likelihood -= 1 / n_misses
            if n_misses == max_iter:
                raise IBSSamplingError(
                    f"Trial {trial} found no match for {_checks.listing(response)} in max_iter = {max_iter} "
                    "draws. Make sure that the simulator can give this response, or raise max_iter."
                )
    return log_likelihood
