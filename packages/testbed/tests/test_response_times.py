"""The diffusion benchmark's simulator and its exact density describe the same model."""

from testbed.benchmark import response_times as diffusion


def test_the_euler_simulator_gives_the_exact_likelihood_over_the_same_windows():
    trials, likelihood = diffusion.make_trials(300, seed=0), diffusion.make_likelihood()
    likelihood.sd = 0.7
    value, sd = likelihood(diffusion.named(diffusion.TRUTH), trials)
    exact = diffusion.exact_log_likelihood(trials, likelihood.half_widths(trials)["rt"])(diffusion.TRUTH)
    assert abs(value - exact) < 4 * sd
