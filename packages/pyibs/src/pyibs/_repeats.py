"""Classic IBS: the mean of independent repeats (van Opheusden, Acerbi & Ma, 2020, sections 2.4 and 4.4).

It serves where a promise is about repeats: the likelihood threshold (their appendix C.1), the time limit,
and sampling without surplus. Repeats run in *waves*, whose table ``K`` of draws to a match has a row for each
trial and a column for each repeat. A *lane* is a sequence of draws that fills a run of slots in one row.
"""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyibs._checks import listing
from pyibs._result import Exit, LikelihoodEstimate
from pyibs._simulator import IBSSamplingError, Sampler
from pyibs._special import repeat_value, repeat_variance
from pyibs._types import Array, Counts, Mask

_WAVE_SLOTS = 2**21  # Bounds the memory, whatever the number of repeats.


class Schedule(NamedTuple):
    """The arguments of `IBS` of the same names."""

    vectorized: bool
    acceleration: float
    num_samples_per_call: int
    acceleration_threshold: float | None
    max_time: float
    neg_logl_threshold: float


@dataclass(eq=False)
class _Lanes:
    """The lanes that are still drawing. Slots are flat positions in ``K``."""

    trial: Counts
    slot: Counts  # The slot being filled,
    end: Counts  # the one after the lane's last,
    waited: Counts  # and the draws spent on the current slot.

    def keep(self, kept: Counts) -> _Lanes:
        return _Lanes(
            self.trial.take(kept), self.slot.take(kept), self.end.take(kept), self.waited.take(kept)
        )

    def advance(self, matched: Mask, batch: int) -> tuple[Counts, Counts]:
        """Take ``batch`` draws for each lane. Return the slots that they complete, with their ``K``."""
        positions = matched.nonzero()[0]
        if batch == 1:
            self.waited += 1
            slots, waits = self.slot.take(positions), self.waited.take(positions)
            self.slot += matched
            self.waited[positions] = 0
            return slots, waits
        lane = positions // batch
        found = np.bincount(lane, minlength=len(self.slot))
        first, lucky = found.cumsum() - found, found.nonzero()[0]
        previous = np.empty_like(positions)
        previous[1:] = positions[:-1]
        previous[first[lucky]] = lucky * batch - 1 - self.waited[lucky]
        slots = np.arange(len(positions)) + (self.slot - first).take(lane)
        needed = slots < self.end.take(lane)
        self.slot += found
        self.waited += batch
        self.waited[lucky] = (lucky + 1) * batch - 1 - positions[(first + found - 1)[lucky]]
        return slots[needed], (positions - previous)[needed]


class _Wave:
    """Some repeats of every trial: ``reps[i]`` of trial ``i``."""

    def __init__(self, reps: Counts, weights: Array, threshold: float, abreast: bool) -> None:
        self.weights, self.threshold, self.width = weights, threshold, int(reps.max())
        self.K = np.zeros(len(reps) * self.width, dtype=np.intp)  # 0 until a slot is complete.
        self.completed = np.zeros(self.width)  # The weighted total of each repeat's complete slots.
        self.ended = np.zeros(self.width, dtype=bool)  # By the threshold.
        if abreast:  # A lane for each slot lets the threshold end all repeats at once.
            slot = np.arange(len(self.K))
            trial, end = slot // self.width, slot + 1
        else:
            trial = reps.nonzero()[0]
            slot = trial * self.width
            end = slot + reps[trial]
        self.lanes = _Lanes(trial, slot, end, np.zeros_like(slot))

    def advance(self, matched: Mask, batch: int) -> None:
        """Take ``batch`` draws for each lane."""
        slots, waits = self.lanes.advance(matched, batch)
        self.K[slots] = waits
        self._drop_finished_lanes()
        if self.threshold < math.inf:
            self._apply_threshold(slots, waits)

    def _drop_finished_lanes(self) -> None:
        kept = (self.lanes.slot < self.lanes.end).nonzero()[0]
        if len(kept) < len(self.lanes.slot):
            self.lanes = self.lanes.keep(kept)

    def _totals(self, trials: Counts, repeats: Counts, n_draws: Counts) -> Array:
        values = self.weights.take(trials) * repeat_value(n_draws)
        return np.bincount(repeats, values, self.width).astype(float)

    def _apply_threshold(self, slots: Counts, waits: Counts) -> None:
        """End the repeats whose total is sure to pass the threshold, and move their lanes on."""
        costly = (waits > 1).nonzero()[0]
        self.completed += self._totals(*np.divmod(slots.take(costly), self.width), waits.take(costly))
        lanes = self.lanes
        repeat = lanes.slot - lanes.trial * self.width
        self.ended |= self.completed + self._totals(lanes.trial, repeat, lanes.waited + 1) > self.threshold
        if len(stuck := self.ended.take(repeat).nonzero()[0]):
            live = np.append(np.flatnonzero(~self.ended), self.width)
            self.K[lanes.slot[stuck]] = lanes.waited[stuck] + 1  # The variance uses the counts reached.
            lanes.slot[stuck] += live[live.searchsorted(repeat[stuck])] - repeat[stuck]
            lanes.waited[stuck] = 0
            self._drop_finished_lanes()


class RepeatSampler:
    """One estimate by classic repeats."""

    def __init__(
        self, sampler: Sampler, schedule: Schedule, reps: int | Counts, weights: Array | None
    ) -> None:
        n = sampler.responses.n_trials
        self.sampler, self.schedule = sampler, schedule
        self.reps: Counts = np.full(n, reps)
        self.weights = np.ones(n) if weights is None else weights
        self.deadline = time.perf_counter() + schedule.max_time
        self.drawn = np.zeros(n)
        self.most_drawn = 0  # An upper bound on `drawn` that is cheap to keep.
        # Sums for each trial over its complete repeats that the threshold did not end.
        self.values, self.variances, self.n_complete = np.zeros(n), np.zeros(n), np.zeros(n, dtype=np.intp)
        self.n_ended, self.ended_variance = 0, 0.0

    def estimate(self) -> LikelihoodEstimate:
        """Run the repeats and average them."""
        width, n_reps = max(1, _WAVE_SLOTS // len(self.reps)), int(self.reps.max())
        abreast = self._can_run_abreast()
        if abreast:
            limits = self.sampler.limits
            width = min(width, limits.max_samples, -(-limits.max_mem // len(self.reps)))
        for done in range(0, n_reps, width):
            reps = np.clip(self.reps - done, 0, width)
            wave = _Wave(reps, self.weights, self.schedule.neg_logl_threshold, abreast)
            self._run(wave, first_batch=1 if abreast else self.schedule.num_samples_per_call or n_reps)
            self._collect(wave)
            if len(wave.lanes.slot) or (done + width < n_reps and time.perf_counter() > self.deadline):
                return self._average(Exit.TIME)
        return self._average(Exit.THRESHOLD if self.n_ended else Exit.COMPLETE)

    def _can_run_abreast(self) -> bool:
        """Under a time limit repeats run in turn, as the first to finish abreast would be the shortest."""
        schedule = self.schedule
        return schedule.vectorized and schedule.max_time == math.inf and not schedule.num_samples_per_call

    def _run(self, wave: _Wave, first_batch: float) -> None:
        """Draw until the wave is complete or the time is up."""
        schedule, limits, wanted = self.schedule, self.sampler.limits, first_batch
        lanes_a_trial = wave.width if self._can_run_abreast() else 1
        cap = limits.max_iter * int(self.reps.min())
        while n_lanes := len(trials := wave.lanes.trial):
            batch = self._batch(trials, wanted) if schedule.vectorized else 1
            started = time.perf_counter()
            simulated = self.sampler.draw(trials, batch, n_lanes * batch)
            now = time.perf_counter()
            wave.advance(self.sampler.responses.matches(simulated, trials, batch), batch)
            np.add.at(self.drawn, trials, float(batch))
            self.most_drawn += batch * lanes_a_trial
            if self.most_drawn > cap:
                self._check_cap(wave)
            if now > self.deadline:
                return
            if now - started < (schedule.acceleration_threshold or math.inf):
                wanted = min(wanted * schedule.acceleration, limits.max_samples)

    def _batch(self, trials: Counts, wanted: float) -> int:
        """Return the draws for each lane that keep a request within the limits."""
        limits = self.sampler.limits
        batch = min(round(wanted), max(1, limits.max_mem // len(trials)))
        if batch * len(trials) > limits.max_samples and batch > 1:
            batch = min(batch, limits.max_samples // int(np.bincount(trials).max()))
        return batch

    def _check_cap(self, wave: _Wave) -> None:
        self.most_drawn = int(self.drawn.max())
        trial = int((self.drawn / self.reps).argmax())
        drawn, reps = int(self.drawn[trial]), int(self.reps[trial])
        if drawn > self.sampler.limits.max_iter * reps:
            matched = (self.n_complete > 0) | wave.K.reshape(-1, wave.width)[:, ~wave.ended].any(axis=1)
            raise self.sampler.cap_error(
                trial, drawn, reps, len(np.union1d(wave.lanes.trial, trial)), matched
            )

    def _collect(self, wave: _Wave) -> None:
        K = wave.K.reshape(-1, wave.width)
        if wave.ended.any():
            self.n_ended += int(wave.ended.sum())
            reached = np.maximum(K[:, wave.ended], 1)
            self.ended_variance += float(self.weights**2 @ repeat_variance(reached).sum(axis=1))
            K = K[:, ~wave.ended]
        self.n_complete += np.count_nonzero(K, axis=1)
        K, each_repeat = np.maximum(K, 1), np.ones(K.shape[1])  # One draw adds nothing to either sum.
        self.values += repeat_value(K) @ each_repeat
        self.variances += repeat_variance(K) @ each_repeat

    def _average(self, exit: Exit) -> LikelihoodEstimate:
        n_reps = int(self.reps.max())
        if self.n_ended < n_reps and not self.n_complete.all():
            raise IBSSamplingError(
                f"The time limit max_time = {self.schedule.max_time:g} s passed before any repeat was "
                f"complete for trials {listing(np.flatnonzero(self.n_complete == 0))}. Raise max_time, and "
                "make sure that the simulator can give every observed response."
            )
        n_complete = np.maximum(self.n_complete, 1)
        values, variances = self.values / n_complete, self.variances / n_complete**2
        value, variance = float(self.weights @ values), float(self.weights**2 @ variances)
        if self.n_ended:
            ended = self.n_ended / n_reps
            value = (1 - ended) * value + ended * self.schedule.neg_logl_threshold
            variance = (1 - ended) ** 2 * variance + float(self.ended_variance) / n_reps**2
            values[:] = variances[:] = np.nan
        return LikelihoodEstimate(value, variance, values, variances, exit)
