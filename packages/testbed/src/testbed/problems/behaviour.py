"""Models of choices and response times, with generated data."""

import numpy as np
from scipy.special import expit

from testbed.problems.types import Array, ProblemBox, ReferenceModel, columns

LAPSE = (0, 0.005, 0.1, 0.3)


def _log_choices(evidence_for_chosen: Array, lapse: Array) -> Array:
    return np.log(lapse / 2 + (1 - lapse) * expit(evidence_for_chosen) + 1e-300).sum(-1)


def q_learning() -> ReferenceModel:
    """A two-armed bandit learner. The rates trade off against the inverse temperature."""
    truth = np.array([0.3, 0.12, 0.08, 7.0, 0.5, 0.03])
    rate = (0, 0.05, 0.7, 1)
    # Rates after a win, after a loss and for the unchosen arm; inverse temperature; stickiness; lapses.
    box = ProblemBox.of(rate, rate, rate, (0.1, 1, 20, 50), (-3, -1, 1, 3), LAPSE)
    n_trials, n_blocks, rng = 20, 20, np.random.RandomState(1)
    targets = np.array([1, 0, 0.5])  # Where each of the three rates moves a value.
    payoffs = rng.uniform(0.15, 0.85, (2, n_blocks))

    events = np.empty((n_trials, 2, n_blocks), dtype=int)
    choices = np.zeros((n_trials + 1, n_blocks))  # +1 or -1, after a first row of zeros.
    values = np.full((2, n_blocks), 0.5)
    for t in range(n_trials):
        p_first = expit(truth[3] * (values[0] - values[1]) + truth[4] * choices[t])
        first = rng.rand(n_blocks) < truth[5] / 2 + (1 - truth[5]) * p_first
        choices[t + 1] = 2 * first - 1
        events[t] = np.where([first, ~first], rng.rand(2, n_blocks) > payoffs, 2)
        values += truth[events[t]] * (targets[events[t]] - values)

    def log_likelihood(x: Array) -> Array:
        *_, inverse_temperature, stickiness, lapse = columns(x)
        values, advantages = np.full((*x.shape[:-1], 2, n_blocks), 0.5), []
        for event in events:
            advantages.append(values[..., 0, :] - values[..., 1, :])
            values += x[..., event] * (targets[event] - values)
        evidence = inverse_temperature * np.concatenate(advantages, -1) + stickiness * choices[:-1].ravel()
        return _log_choices(evidence * choices[1:].ravel(), lapse)

    return ReferenceModel(log_likelihood, box, truth)


def prospect() -> ReferenceModel:
    """Accepting or refusing mixed gambles. Curvature and temperature form a curved ridge."""
    truth = np.array([0.8, 1.8, 0.65, 0.9, 0.3, 0.04])
    # Curvature of utility, loss aversion, probability weighting, inverse temperature, bias, lapses.
    box = ProblemBox.of(
        (0.1, 0.4, 1.3, 2), (0.2, 0.7, 4, 8), (0.2, 0.4, 1.4, 2), (0.01, 0.1, 3, 6), (-4, -1, 1, 4), LAPSE
    )
    rng = np.random.RandomState(2)
    log_gain, log_loss = np.log(rng.uniform(5, 60, 300)), np.log(rng.uniform(2, 30, 300))
    chance = rng.uniform(0.1, 0.9, 300)

    def evidence(x: Array) -> Array:
        curvature, aversion, weighting, inverse_temperature, bias, _ = columns(x)
        gain = np.exp(curvature * log_gain - (-np.log(chance)) ** weighting)
        loss = np.exp(curvature * log_loss - (-np.log1p(-chance)) ** weighting)
        return inverse_temperature * (gain - aversion * loss) + bias

    accepted = rng.rand(300) < truth[5] / 2 + (1 - truth[5]) * expit(evidence(truth))
    return ReferenceModel(lambda x: _log_choices(evidence(x) * (2 * accepted - 1), columns(x)[5]), box, truth)


def first_passage_density(t: Array, drift: Array, separation: Array, start: Array) -> Array:
    """Return the density of a diffusion's arrival at its lower boundary, to about five digits.

    `start` is a share of the `separation`. One series converges at short times, the other at long ones.
    """
    u = np.maximum(t, 1e-4) / separation**2
    short = sum((start + k) * np.exp(-((start + k) ** 2) / (2 * u)) for k in (-2, 0, 2))
    long = sum(k * np.pi * np.sin(k * np.pi * start) * np.exp(-((k * np.pi) ** 2) * u / 2) for k in (1, 2))
    standard = np.where(u < 0.35, short / (u * np.sqrt(2 * np.pi * u)), long)
    return (t > 0) * standard * np.exp(-drift * separation * start - drift**2 * np.abs(t) / 2) / separation**2


def drift_diffusion() -> ReferenceModel:
    """Choices and times with contaminants. A long delay turns trials into outliers, one by one."""
    truth = np.array([5.0, 0.8, 1.5, 0.56, 0.32, 0.04])
    # Gain and exponent of the drift, boundary separation, starting point, delay, contaminants.
    box = ProblemBox.of(
        (0, 1, 10, 20),
        (0.2, 0.5, 1.5, 2.5),
        (0.4, 0.8, 2.5, 4),
        (0.1, 0.3, 0.7, 0.9),
        (0, 0.1, 0.6, 1),
        (0.001, 0.01, 0.1, 0.3),
    )
    n_trials, deadline, dt, rng = 240, 4.0, 0.002, np.random.RandomState(3)
    coherence = np.resize([0.04, 0.08, 0.16, 0.32, 0.64], n_trials)
    direction = np.resize([-1, 1], n_trials)

    drift = truth[0] * direction * coherence ** truth[1]
    steps = drift * dt + np.sqrt(dt) * rng.randn(int(deadline / dt), n_trials)
    paths = truth[3] + np.cumsum(steps, 0) / truth[2]
    arrival = np.argmax(np.abs(paths - 0.5) > 0.5, axis=0)
    upper = paths[arrival, np.arange(n_trials)] > 0.5
    times = np.where(rng.rand(n_trials) < truth[5], deadline * rng.rand(n_trials), truth[4] + arrival * dt)

    def log_likelihood(x: Array) -> Array:
        gain, exponent, separation, start, delay, contaminants = columns(x)
        drift = gain * np.where(upper, -direction, direction) * coherence**exponent
        density = first_passage_density(times - delay, drift, separation, np.where(upper, 1 - start, start))
        return np.log((1 - contaminants) * density + contaminants / (2 * deadline)).sum(-1)

    return ReferenceModel(log_likelihood, box, truth)
