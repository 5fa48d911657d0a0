"""Families of models. Each call draws a design, true parameters and a data set: a fresh fitting problem.

A range is (lb, plb, pub, ub). As in real studies, the plausible box is only a guess, and the best fit may
lie outside it or on a hard bound. Draws come from ``RandomState``, whose streams NumPy never changes.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import RandomState
from scipy.special import expit, ndtr

from testbed.problems.frozen import histogram_model
from testbed.problems.types import Array, ProblemBox, ReferenceModel, columns, log_normal

Range = tuple[float, float, float, float]
Family = Callable[[RandomState], ReferenceModel]
LAPSE: Range = (0.001, 0.01, 0.15, 0.5)
RATE: Range = (0.001, 0.05, 0.7, 0.999)
SHARE: Range = (0.01, 0.1, 0.9, 0.99)


def _draw_truth(box: ProblemBox, rng: RandomState) -> Array:
    """Draw from the plausible box, on a log scale where it spans a decade."""
    logged = (box.plb > 0) & (box.pub >= 10 * box.plb)
    position = rng.rand(len(logged))
    ratio = np.divide(box.pub, box.plb, out=np.ones(len(logged)), where=logged)
    return np.where(logged, box.plb * ratio**position, box.plb + position * (box.pub - box.plb))


def _curve_fit(
    curve: Callable[..., Array], ranges: list[Range], sd: float, rng: RandomState, truth: Array | None = None
) -> ReferenceModel:
    """Fit a curve under Gaussian errors. Their SD, about `sd`, is the last parameter."""
    box = ProblemBox.of(*ranges, (sd / 10, sd / 2, 5 * sd, 30 * sd))
    truth = _draw_truth(ProblemBox.of(*ranges), rng) if truth is None else truth
    observed = rng.normal(curve(*truth), sd)

    def log_likelihood(x: Array) -> Array:
        *parameters, fitted_sd = columns(x)
        return log_normal(observed, curve(*parameters), fitted_sd).sum(-1)

    return ReferenceModel(log_likelihood, box, np.r_[truth, sd])


def _choice_fit(
    chance: Callable[..., Array], box: ProblemBox, truth: Array, rng: RandomState
) -> ReferenceModel:
    """Fit the chances of independent binary choices. The last parameter is a lapse rate."""

    def with_lapses(x: Array) -> Array:
        *parameters, lapse = columns(x)
        return lapse / 2 + (1 - lapse) * chance(*parameters)

    chose = rng.binomial(1, with_lapses(truth)) == 1

    def log_likelihood(x: Array) -> Array:
        p = with_lapses(x)
        return np.log(np.where(chose, p, 1 - p)).sum(-1)

    return ReferenceModel(log_likelihood, box, truth)


def peaks(rng: RandomState) -> ReferenceModel:
    """One or two Gaussian or Lorentzian peaks on a baseline."""
    n_peaks, is_gaussian, t = rng.randint(1, 3), rng.rand() < 0.5, np.linspace(0, 10, 80)

    def curve(baseline: Array, *shapes: Array) -> Array:
        for height, centre, width in zip(shapes[::3], shapes[1::3], shapes[2::3], strict=True):
            squares = ((t - centre) / width) ** 2
            baseline = baseline + height * (np.exp(-squares / 2) if is_gaussian else 1 / (1 + squares))
        return baseline

    peak: list[Range] = [(0, 1, 5, 20), (0, 2, 8, 10), (0.15, 0.4, 1.5, 5)]
    return _curve_fit(curve, [(-5, -1, 1, 5), *peak * n_peaks], rng.uniform(0.1, 0.4), rng)


def mixtures(rng: RandomState) -> ReferenceModel:
    """Two or three overlapping Gaussian clusters."""
    n = rng.randint(2, 4)
    means = np.cumsum(rng.uniform(1.5, 4, n))
    means, sds = means - means.mean(), rng.uniform(0.5, 1.3, n)
    labels = rng.randint(n, size=150)
    observed = rng.normal(means[labels], sds[labels])

    def log_likelihood(x: Array) -> Array:
        parameters, density, left = columns(x), np.array(1e-300), np.array(1.0)
        for k in range(n):
            share = left * parameters[2 * n + k] if k < n - 1 else left
            density = density + share * np.exp(log_normal(observed, parameters[k], parameters[n + k]))
            left = left - share
        return np.log(density).sum(-1)

    box = ProblemBox.of(*[(-10, -4, 4, 10)] * n, *[(0.4, 0.6, 2.5, 6)] * n, *[SHARE] * (n - 1))
    return ReferenceModel(log_likelihood, box, np.r_[means, sds, 1 / np.arange(n, 1, -1)])


def _bandit_fit(box: ProblemBox, truth: Array, rng: RandomState) -> ReferenceModel:
    """Q-learning on two arms, in 20 blocks of 12 trials. The trials of all blocks advance together."""
    payoffs = rng.rand(12, 20, 2) < rng.uniform(0.1, 0.9, (20, 2))
    signs = np.zeros((12, 20))  # +1 for the first arm, and -1 for the second.

    def log_likelihood(x: Array, simulates: bool = False) -> Array:
        win_rate, gain, lapse, *extras = columns(x)
        defaults = [win_rate, np.zeros(1), np.zeros(1)]
        loss_rate, stickiness, forgetting = extras + defaults[len(extras) :]
        first = second = total = last = np.zeros(20)
        for sign, payoff in zip(signs, payoffs, strict=True):
            drive = gain * (first - second) + stickiness * last
            if simulates:
                sign[:] = 2 * rng.binomial(1, lapse / 2 + (1 - lapse) * expit(drive)) - 1
            total = total + np.log(lapse / 2 + (1 - lapse) * expit(sign * drive))
            chose_first = sign > 0
            won = np.where(chose_first, *payoff.T)
            rate, reward = np.where(won, win_rate, loss_rate), 2.0 * won - 1
            first = first + np.where(chose_first, rate * (reward - first), -forgetting * first)
            second = second + np.where(chose_first, -forgetting * second, rate * (reward - second))
            last = sign
        return np.asarray(total.sum(-1))

    log_likelihood(truth, simulates=True)
    return ReferenceModel(log_likelihood, box, truth)


def learning(rng: RandomState) -> ReferenceModel:
    """Q-learning, with up to three of: a rate for losses, sticky choices, and forgetting."""
    ranges: list[Range] = [RATE, (0.05, 1, 8, 50), LAPSE, RATE, (-4, -0.5, 1, 4), (0, 0.05, 0.5, 1)]
    box = ProblemBox.of(*ranges[: rng.randint(4, 7)])
    return _bandit_fit(box, _draw_truth(box, rng), rng)


def corners(rng: RandomState) -> ReferenceModel:
    """Q-learning with a tiny rate and a huge gain, at the end of a ridge far outside the plausible box."""
    ranges: list[Range] = [RATE, (0.05, 1, 10, 200), LAPSE, RATE, (-4, -0.5, 1, 4)]
    box = ProblemBox.of(*ranges[: rng.randint(3, 6)])
    truth, rate = _draw_truth(box, rng), 10 ** rng.uniform(-2.3, -1.5)
    truth[:2], truth[3:4] = (rate, rng.uniform(0.4, 0.9) / rate), rate
    return _bandit_fit(box, truth, rng)


def kinetics(rng: RandomState) -> ReferenceModel:
    """Log concentrations of a dose that is absorbed, and cleared from one or two compartments."""
    t = np.geomspace(0.1, 24, rng.randint(15, 40))

    def curve(dose: Array, absorption: Array, slow: Array, *second: Array) -> Array:
        fast, share = second or (slow, 0.0)
        left = share * np.exp(-fast * t) + (1 - share) * np.exp(-slow * t)
        return np.log(dose * -np.expm1(-absorption * t) * left + 1e-3)

    ranges: list[Range] = [(0.1, 2, 30, 300), (0.05, 0.5, 5, 30), (0.001, 0.02, 0.2, 2)]
    ranges += [(0.02, 0.3, 3, 20), SHARE] * (rng.rand() < 0.7)
    return _curve_fit(curve, ranges, rng.uniform(0.05, 0.25), rng)


def saturation(rng: RandomState) -> ReferenceModel:
    """A Hill curve, at doses that may stop short of its plateau."""
    doses = np.repeat(np.geomspace(0.05, 10 ** rng.uniform(0.5, 2), 10), 3)

    def curve(bottom: Array, span: Array, midpoint: Array, steepness: Array) -> Array:
        return bottom + span * expit(steepness * np.log(doses / midpoint))

    ranges: list[Range] = [(-10, -1, 2, 10), (0, 3, 12, 60), (0.01, 0.5, 20, 1000), (0.1, 0.6, 3, 10)]
    return _curve_fit(curve, ranges, rng.uniform(0.15, 0.6), rng)


def _predictors(n_rows: int, n: int, own_sd: float, rng: RandomState) -> Array:
    """Return a constant and `n - 1` uncentred predictors that differ from a common factor by `own_sd`."""
    common = rng.randn(n_rows) + rng.uniform(0, 3)
    return np.vstack([np.ones(n_rows), common + own_sd * rng.randn(n - 1, n_rows)])


def _weighted_sum(weights: tuple[Array, ...], predictors: Array) -> Array:
    return np.hstack(weights) @ predictors


def collinear(rng: RandomState) -> ReferenceModel:
    """A linear regression on nearly collinear predictors."""
    n = rng.randint(3, 10)
    predictors = _predictors(60, n, 10 ** rng.uniform(-1.7, -0.5), rng)
    return _curve_fit(lambda *w: _weighted_sum(w, predictors), [(-20, -2, 2, 20)] * n, 0.5, rng)


def logistic(rng: RandomState) -> ReferenceModel:
    """A logistic regression with lapses, on correlated predictors."""
    n = rng.randint(3, 9)
    predictors = _predictors(300, n, rng.uniform(0.3, 1), rng)
    weights = rng.randn(n)
    weights[1:] -= weights[1:].mean()  # Otherwise the common factor decides every choice.
    box = ProblemBox.of(*[(-8, -2, 2, 8)] * n, LAPSE)
    return _choice_fit(lambda *w: expit(_weighted_sum(w, predictors)), box, np.r_[weights, 0.03], rng)


def on_bounds(rng: RandomState) -> ReferenceModel:
    """Non-negative amounts of overlapping spectra, about half of which are absent."""
    n = rng.randint(3, 9)
    spectra = np.exp(-(((np.linspace(0, 1, 60) - rng.rand(n, 1)) / rng.uniform(0.1, 0.3, (n, 1))) ** 2))
    truth = rng.uniform(0.5, 4, n) * (rng.rand(n) < 0.5)
    return _curve_fit(lambda *w: _weighted_sum(w, spectra), [(0, 0.3, 3, 10)] * n, 0.2, rng, truth)


def gambles(rng: RandomState) -> ReferenceModel:
    """Prospect theory, where the utility's curvature trades off against the choices' sensitivity."""
    wins, losses, sure = rng.uniform(1, 30, 200), rng.uniform(0.1, 15, 200), rng.uniform(0.1, 6, 200)
    log_odds = rng.randn(200)

    def chance(curvature: Array, aversion: Array, distortion: Array, sensitivity: Array) -> Array:
        weight = expit(distortion * log_odds)
        worth = weight * wins**curvature - (1 - weight) * aversion * losses**curvature
        return expit(sensitivity * (worth - sure**curvature))

    box = ProblemBox.of(
        (0.1, 0.4, 1.1, 2), (0.05, 0.5, 3, 10), (0.05, 0.4, 1.2, 3), (0.01, 0.2, 3, 30), LAPSE
    )
    return _choice_fit(chance, box, _draw_truth(box, rng), rng)


def time_series(rng: RandomState) -> ReferenceModel:
    """Whittle's likelihood of a sum of autoregressions of order one, seen through white noise."""
    cosines, n = np.cos(np.linspace(0.02, np.pi, 150)), rng.randint(1, 3)

    def spectrum(x: Array) -> Array:
        white_sd, *parts = columns(x)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return white_sd**2 + sum(sd**2 / (1 - 2 * memory * cosines + memory**2) for sd, memory in pairs)

    sd = (0.01, 0.2, 2, 10)
    box = ProblemBox.of(sd, *[sd, (-0.999, -0.5, 0.95, 0.999)] * n)
    truth = _draw_truth(box, rng)
    periodogram = rng.exponential(spectrum(truth))

    def log_likelihood(x: Array) -> Array:
        power = spectrum(x)
        return -(np.log(power) + periodogram / power).sum(-1)

    return ReferenceModel(log_likelihood, box, truth)


def frozen(rng: RandomState) -> ReferenceModel:
    """Binned magnitude estimates, simulated with frozen noise, so that the likelihood is stepped."""
    magnitudes = np.linspace(0.5, 1.5, 3)[:, None]

    def simulate(x: Array, noise: Array) -> Array:
        gain, exponent, sd, _ = columns(x)[..., None]
        return gain * magnitudes**exponent * (1 + sd * noise[0])

    box = ProblemBox.of((0.2, 0.7, 1.3, 3), (0, 0.4, 1.2, 3), (0.02, 0.15, 0.4, 1), (0.005, 0.01, 0.08, 0.3))
    truth = _draw_truth(box, rng)
    return histogram_model(simulate, np.linspace(0.6, 1.4, 5), box, truth, seed=rng.randint(2**31))


def growth(rng: RandomState) -> ReferenceModel:
    """Richards' growth curve, whose shape trades off against its rate and its midpoint."""
    t = np.linspace(0, rng.uniform(10, 20), 40)

    def curve(limit: Array, rate: Array, midpoint: Array, shape: Array) -> Array:
        return limit * expit(rate * (t - midpoint)) ** (1 / shape)

    ranges: list[Range] = [(1, 5, 20, 100), (0.02, 0.3, 1.5, 6), (-10, 3, 10, 30), (0.05, 0.4, 3, 15)]
    return _curve_fit(curve, ranges, rng.uniform(0.1, 0.6), rng)


def oscillations(rng: RandomState) -> ReferenceModel:
    """A damped oscillation about a level."""
    t = np.linspace(0, 8, 70)

    def curve(level: Array, sine: Array, cosine: Array, frequency: Array, damping: Array) -> Array:
        return level + np.exp(-damping * t) * (sine * np.sin(frequency * t) + cosine * np.cos(frequency * t))

    ranges: list[Range] = [
        (-5, -1, 1, 5),
        (-10, 1, 3, 10),
        (-10, -3, 3, 10),
        (0.1, 1, 3, 8),
        (0, 0.1, 0.7, 3),
    ]
    return _curve_fit(curve, ranges, rng.uniform(0.1, 0.4), rng)


def psychometric(rng: RandomState) -> ReferenceModel:
    """Psychometric curves in two to four conditions, with a common lapse rate."""
    n = rng.randint(2, 5)
    stimuli, conditions = rng.uniform(-4, 4, 100 * n), np.repeat(np.eye(n), 100, axis=1)

    def chance(*parameters: Array) -> Array:
        bias, sd = _weighted_sum(parameters[:n], conditions), _weighted_sum(parameters[n:], conditions)
        return ndtr((stimuli - bias) / sd)

    box = ProblemBox.of(*[(-5, -1.5, 1.5, 5)] * n, *[(0.2, 0.6, 3, 15)] * n, LAPSE)
    return _choice_fit(chance, box, _draw_truth(box, rng), rng)


TUNING: list[Family] = [
    *(peaks, mixtures, learning, corners, kinetics, saturation),
    *(collinear, logistic, on_bounds, gambles, time_series, frozen),
]
HELD_OUT: list[Family] = [growth, oscillations, psychometric]  # Never tune a solver on these.
