"""`Likelihood`: a simulator as a log-likelihood of named parameters and a table of trials."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pyibs import _arguments, _checks, _tables
from pyibs._copies import fresh
from pyibs._cost import Cost, forecast
from pyibs._data_set import Names, Roles, ScoredTrials, Tolerance, scored_rows
from pyibs._designs import take_rows
from pyibs._fixed_sd import FixedSD, flatten
from pyibs._noise import NoiseSource, make_generator
from pyibs._probe import SimulatorError, find_fault
from pyibs._simulator import DrawLimits, Sampler, takes_rng
from pyibs._types import Array, Column, Counts, Parameters, Seed, Simulator, Table

_REQUEST_ROWS = 200_000  # The most that the simulator is asked for at once.
_RELAXED_SHARE = 0.05  # Of the distance from the best value: the SD of `Likelihood.for_search`.
# The parameters of any one call may hide a dependence between rows, so the probe recurs, ever more rarely.
_PROBED_CALLS = frozenset({1, 2, *(8**power for power in range(1, 8))})


class Likelihood(NoiseSource):
    """A log-likelihood estimated from a simulator, for ``pybads.fit`` and ``pyvbmc.infer``.

    ``likelihood(p, data)`` returns an unbiased estimate of the log-likelihood and its SD. It chooses
    the effort so that the SD is about ``sd`` at any parameters.

    Parameters
    ----------
    simulate : callable
        ``simulate(p, rows, rng)`` returns an independent response for each row. ``rows`` holds some trials
        of the data, repeated and reindexed, in the data's kind of container. A response may depend on its
        own row alone, so give history as lagged columns. For several responses, return a tuple of arrays,
        a table with their names, or an array with a column for each.
    response : str or sequence of str
        The columns that hold the observed responses. The simulator never sees them.
    sd : float
        The standard deviation to hold. Halving it takes four times the draws.
    design : str or sequence of str, optional
        The columns that the simulator gets; by default, all the others. Trials that are equal in these share
        their draws, which can save most of the work.
    tolerance : "auto", float or dict, optional
        For continuous responses, the distance within which a draw matches. ``"auto"`` finds those responses
        and their distances from the data alone; a dictionary gives a number or ``"auto"`` for each. The
        estimate is then a log density, of the model smoothed over that distance. Such a response may be
        absent (NaN), as after a time-out, and then matches the draws in which it is absent.
    max_iter : int
        A response much rarer than one in this many draws raises `IBSSamplingError`.
    random_seed : int, numpy.random.SeedSequence or numpy.random.Generator, optional
        For direct calls. A study ignores it and calls `spawn` with seeds of its own.

    Examples
    --------
    >>> def simulate(p, rows, rng):
    ...     return rows["x"] + p["noise"] * rng.standard_normal(len(rows["x"])) > 0
    >>> likelihood = Likelihood(simulate, response="said_yes", sd=0.1, random_seed=0)
    >>> value, sd = likelihood({"noise": 1.0}, {"x": [0.0, 0.0], "said_yes": [True, False]})
    >>> abs(value - 2 * math.log(0.5)) < 4 * sd
    True
    """

    hides_group_column = True
    """Asks a study to remove its ``by`` column from the data."""

    def __init__(
        self,
        simulate: Simulator,
        response: str | Sequence[str],
        sd: float = 1.0,
        *,
        design: str | Sequence[str] | None = None,
        tolerance: Tolerance | Mapping[str, Tolerance] | None = None,
        max_iter: int = 10**5,
        random_seed: Seed = None,
    ) -> None:
        self.simulate = _checks.function("simulate", simulate)
        self._takes_rng = takes_rng(simulate)
        if not self._takes_rng:
            _arguments.require_three_arguments(simulate)
        self.sd = _checks.positive("sd", sd, finite=True)
        self.max_iter = _checks.count("max_iter", max_iter)
        names = _arguments.column_names("response", response)
        inputs = None if design is None else _arguments.column_names("design", design)
        self._roles = Roles(names, inputs, _arguments.tolerances(tolerance, names))
        if not names:
            raise ValueError("response must name at least one column, got none.")
        if both := [name for name in inputs or () if name in names]:
            raise ValueError(
                f"design names the response {_checks.listing(both)}, which the simulator must not see. For "
                "the response of an earlier trial, add a lagged column to the data."
            )
        self._weights: Array | None = None
        self._data_set: ScoredTrials | None = None
        self._restart(make_generator(random_seed))

    @property
    def response(self) -> Names:
        """The names of the columns that hold the responses."""
        return self._roles.response

    def _restart(self, rng: np.random.Generator) -> None:
        super()._restart(rng)
        self._n_calls, self._relaxed = 0, False
        self._best: float | None = None
        self._fault: str | None = None
        self._estimator: FixedSD | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Return the constructor's arguments and any weights: neither the random stream nor any data."""
        state = {"simulate": self.simulate, "sd": self.sd, **vars(self._roles), "max_iter": self.max_iter}
        return state if self._weights is None else state | {"weights": self._weights}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = {name: value for name, value in state.items() if name != "weights"}
        Likelihood.__init__(self, **arguments, random_seed=np.random.default_rng())
        self._weights = state.get("weights")

    def __repr__(self) -> str:
        settings = self.__getstate__()
        name = getattr(settings.pop("simulate"), "__name__", type(self.simulate).__name__)
        return f"Likelihood({name}, {', '.join(f'{key}={value!r}' for key, value in settings.items())})"

    def for_search(self, seed: Seed) -> Likelihood:
        """Like `spawn`, but the copy holds ``sd`` only near the best value that it has returned.

        Elsewhere, and in its first call, the SD grows to a twentieth of the distance from that value. This is
        all that an optimiser needs, and poor parameters are by far the costliest to estimate precisely. The
        estimates stay unbiased, and each comes with its true SD.

        Parameters
        ----------
        seed : int, numpy.random.SeedSequence or numpy.random.Generator
            Fixes all the estimates of the copy.

        Returns
        -------
        Likelihood
        """
        child = self.spawn(seed)
        child._relaxed = True
        return child

    def weighted(self, weights: ArrayLike) -> Likelihood:
        """Return the likelihood of the same data with a weight for each row, as for held-out scores.

        Parameters
        ----------
        weights : array_like, shape (N,)
            Numbers of at least 0, or booleans, by position. They multiply any earlier weights. A row of
            weight 0 is neither scored nor simulated, though it stays in the history of later rows.

        Returns
        -------
        Likelihood
            A copy, with its own random stream.
        """
        given = np.asarray(weights)
        if given.ndim != 1:
            raise ValueError(f"weights must hold one number for each row, got shape {given.shape}.")
        numbers = given.astype(float) if given.dtype == bool else given
        earlier = np.ones(len(given)) if self._weights is None else self._weights
        child = self.spawn(int(self._own_generator().integers(2**63)))
        child._weights = earlier * _checks.weights(numbers, len(earlier), "weights")
        child._data_set, child._relaxed = None, self._relaxed
        return child

    def __call__(self, p: Parameters, data: Table) -> tuple[float, float]:
        """Estimate the log-likelihood.

        Parameters
        ----------
        p : dict
            The parameters, by name. The simulator gets a copy.
        data : DataFrame, dict of columns or structured array
            A row for each trial. A frame may be of pandas, polars or Arrow.

        Returns
        -------
        value, sd : float
            The estimate and its standard deviation.

        Raises
        ------
        ValueError
            If the simulator is found to repeat its noise, or to let one row depend on others.
        IBSSamplingError
            If a response is too rare at these parameters.
        """
        if self._weights is not None and not self.n_scored(data):
            return 0.0, 0.0
        rng, data_set = self._own_generator(), self._prepare(data)
        self._check_simulator(p, data_set, rng)
        self._estimator = self._estimator or FixedSD(data_set.streams, data_set.weights)
        estimate = self._estimator.estimate(p, self._sampler(p, data_set, rng), self._sd_at)
        sd = math.sqrt(estimate.variance)
        self._best = min(estimate.value + 2 * sd, math.inf if self._best is None else self._best)
        return 0.0 - estimate.value - data_set.log_volume, sd

    def cost(self, p: Parameters, data: Table) -> Cost:
        """Forecast what an evaluation and a fit will cost. This takes about a second, and changes nothing.

        Parameters
        ----------
        p : dict
            Parameters that fit the data roughly. Poor ones cost more. Give one that has a value for each
            condition as a ``pandas.Series``, which a column of conditions can index.
        data : DataFrame, dict of columns or structured array
            The trials of one fit, such as one subject's.

        Returns
        -------
        Cost
            Simulated trials and seconds for an evaluation, and a range for a fit.
        """
        data_set, rng = ScoredTrials(data, self._roles, self._weights), np.random.default_rng(0)

        def evaluate(sd: float) -> tuple[int, float]:
            sampler = self._sampler(p, data_set, rng)
            estimate = FixedSD(data_set.streams, data_set.weights).estimate(p, sampler, lambda _: sd)
            return sampler.n_samples, estimate.variance

        return forecast(evaluate, self.sd, len(flatten(p)))

    def half_widths(self, data: Table) -> dict[Hashable, Array]:
        """Return the distance within which a draw matches, for each trial.

        Parameters
        ----------
        data : DataFrame, dict of columns or structured array
            The trials.

        Returns
        -------
        dict
            For each continuous response, an array of shape (N,).
        """
        self._roles.split(data, needed=self.response)
        return self._roles.half_widths(data)

    def scored(self, data: Table) -> dict[str, str]:
        """Say what is scored. Log-likelihoods can be compared only if this is equal for both.

        Parameters
        ----------
        data : DataFrame, dict of columns or structured array
            The trials.

        Returns
        -------
        dict
            How each response is matched, such as ``{"choice": "exact", "rt": "within 0.05"}``.
        """
        how = dict.fromkeys(self.response, "exact")
        for name, widths in self.half_widths(data).items():
            typical = f"{math.exp(math.fsum(np.log(widths)) / len(widths)):.6g}"
            how[name] = f"within {typical}" if np.ptp(widths) == 0 else f"within {typical} on average (auto)"
        return {str(name): how[name] for name in sorted(how, key=str)}

    def n_scored(self, data: Table) -> int:
        """Count the trials that are scored: all but those of weight 0.

        Parameters
        ----------
        data : DataFrame, dict of columns or structured array
            The trials.

        Returns
        -------
        int
        """
        return len(scored_rows(data, self._weights))

    def simulate_responses(self, p: Parameters, data: Table, rng: Seed = None) -> dict[Hashable, Column]:
        """Simulate one response for each trial.

        Parameters
        ----------
        p : dict
            The parameters, by name.
        data : DataFrame, dict of columns or structured array
            The trials, which need not have responses. Lagged responses are used as they stand.
        rng : int, numpy.random.SeedSequence or numpy.random.Generator, optional
            The source of the noise.

        Returns
        -------
        dict
            An array for each name in `response`.
        """
        design, hidden = self._roles.split(data)
        n_trials = _tables.count_rows(data)
        rows = take_rows(design, np.arange(n_trials), 1)
        columns = self._respond(p, hidden, make_generator(rng, "rng"), rows, n_trials)
        return dict(zip(self.response, map(np.array, columns), strict=True))

    def simulate_data(self, p: Parameters, data: Table, rng: Seed = None) -> Table:
        """Simulate a data set.

        Parameters
        ----------
        p, data, rng
            As in `simulate_responses`.

        Returns
        -------
        DataFrame, dict of columns or structured array
            A copy of ``data``, of its kind, with the new responses.
        """
        return _tables.with_columns(data, self.simulate_responses(p, data, rng))

    def _sd_at(self, neg_logl: float) -> float:
        if not self._relaxed:
            return self.sd
        return max(self.sd, _RELAXED_SHARE * abs(neg_logl - (self._best or 0)))

    def _prepare(self, data: Table) -> ScoredTrials:
        if self._data_set is None or not self._data_set.snapshot.shows(data):
            self._data_set = ScoredTrials(data, self._roles, self._weights)
            self._n_calls, self._best, self._estimator = 0, None, None
        return self._data_set

    def _respond(
        self, p: Parameters, hidden: list[Hashable], rng: np.random.Generator, rows: Table, n_rows: int
    ) -> list[Column]:
        """Call the simulator, and return a column for each response."""
        try:
            output = (
                self.simulate(fresh(p), rows, rng=rng)
                if self._takes_rng
                else self.simulate(fresh(p), rows, rng)
            )
        except KeyError as error:
            if not error.args or error.args[0] not in hidden:
                raise
            raise ValueError(
                f"The simulator looked for {error}, a column that it is not given. Add it to design= or, "
                "if it is the response, give its earlier values as a lagged column."
            ) from error
        return _tables.read_columns(output, self.response, n_rows)

    def _sampler(self, p: Parameters, data_set: ScoredTrials, rng: np.random.Generator) -> Sampler:
        simulate = partial(self._respond, p, data_set.hidden, rng)
        limits = DrawLimits(self.max_iter, max_samples=_REQUEST_ROWS, max_mem=_REQUEST_ROWS)
        return Sampler(simulate, data_set.design, data_set.streams.responses, limits, data_set.rows)

    def _check_simulator(self, p: Parameters, data_set: ScoredTrials, rng: np.random.Generator) -> None:
        """Probe the simulator, if this call is due. A fault stands even at parameters that would hide it."""

        def respond(trials: Counts, stream: np.random.Generator) -> list[Column]:
            return self._respond(
                p, data_set.hidden, stream, take_rows(data_set.design, trials, 1), len(trials)
            )

        if self._fault is None and self._n_calls + 1 in _PROBED_CALLS:
            self._fault = find_fault(respond, np.unique(data_set.streams.trial), rng)
        if self._fault is not None:
            raise SimulatorError(self._fault)
        self._n_calls += 1
