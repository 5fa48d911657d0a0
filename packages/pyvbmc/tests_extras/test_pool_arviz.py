"""A population in ArviZ."""

from pathlib import Path

import arviz as az
import numpy as np

import pyvbmc


def test_a_population_has_chains_that_arviz_finds_converged():
    population = pyvbmc.Population.load(Path(__file__).parents[1] / "tests" / "saved" / "population-2.0.zip")
    tree, draws = population.to_arviz(), population.sample(4096, seed=0)
    posterior = tree["posterior"]
    assert set(posterior.data_vars) == {"mu", "sigma", "effect", "correlation", "typical", "spread"}
    assert posterior["mu"].shape == (4, 1024, 2)
    effect = posterior["effect"].sel(effect_of="group=patient, rate")
    np.testing.assert_allclose(effect.mean(), draws["effect[group=patient, rate]"].mean())
    np.testing.assert_allclose(
        posterior["typical"].sel(typical_of="rate").mean(), population.summary().loc["typical[rate]", "mean"]
    )
    assert az.rhat(tree)["sigma"].max() < 1.01
    assert az.ess(tree)["sigma"].min() > 500
    assert population.subjects.to_arviz()["posterior"]["rate"].shape == (1, 1000, 4)
