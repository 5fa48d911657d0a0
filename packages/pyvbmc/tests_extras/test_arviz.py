"""The export to ArviZ."""

import copy
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from scipy import stats

from pyvbmc.arviz_export import to_data_tree
from pyvbmc.svbmc import StackedPosterior

az = pytest.importorskip("arviz")
matplotlib.use("agg")


def test_scalars_take_their_names(vp):
    posterior = vp.to_arviz(4000).posterior
    assert dict(posterior.sizes) == {"chain": 1, "draw": 4000}
    assert list(posterior.data_vars) == [f"x_{i}" for i in range(5)]
    assert posterior.attrs["parameter_space"] == "original"
    named = replace(vp, names=["a", "b c", "$d$", "e", "f"])
    summary = az.summary(named.to_arviz(4000), kind="stats", round_to=3)
    assert list(summary.index) == list(named.names)
    assert summary["mean"].to_numpy() == pytest.approx(vp.moments()[0], abs=0.08)
    internal = named.to_arviz(10, orig_flag=False).posterior
    assert (list(internal.data_vars), internal.attrs["parameter_space"]) == (
        ["a", "$d$", "e", "f"],
        "internal",
    )
    stack = StackedPosterior.of([named], vp.w[0], vp.rng)
    assert tuple(stack.to_arviz(10).posterior.data_vars) == named.names


def test_arrays_are_cut_in_c_order(vp):
    expected = replace(vp, rng=copy.deepcopy(vp.rng)).sample(7)[0]
    tree = vp.to_arviz(7, variables={"s": (), "m": (2, 2)}, dims={"m": ["i", "j"]}, coords={"j": ["p", "q"]})
    assert np.array_equal(tree.posterior["s"][0], expected[:, 0])
    assert np.array_equal(tree.posterior["m"].sel(chain=0, i=1, j="p"), expected[:, 3])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"var_names": ["a"]}, "5 distinct strings"),
        ({"var_names": list("abcde"), "variables": {"a": 5}}, "only one"),
        ({"variables": {"a": (2, 2)}}, "add up to D=5"),
        ({"variables": {"a": 5}, "dims": {"b": ["i"]}}, r"dims\['b'\]"),
        ({"var_names": [*"abcd", "draw"]}, "'draw'"),
        ({"var_names": [*"abcd", "m/s"]}, "slash"),
    ],
)
def test_bad_layouts(vp, keywords, message):
    with pytest.raises(ValueError, match=message):
        vp.to_arviz(5, **keywords)


def test_corner_plot_works_beside_arviz(vp):
    """The corner library takes another path when ArviZ is installed."""
    figure = vp.plot(500, plot_style={"corner": {"labels": list("abcde"), "truths": vp.mode()}})
    assert [ax.get_xlabel() for ax in figure.axes[-4:]] == list("acde")


def test_terms_reach_the_cross_validation_of_arviz():
    """With a flat prior, leaving one of n normal values out predicts it with the variance n / (n - 1)."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=20)
    draws = rng.normal(y.mean(), 20**-0.5, (4000, 1))
    exported = to_data_tree(draws, ["mean"], log_likelihood=stats.norm.logpdf(y, draws))
    assert dict(exported.log_likelihood.sizes) == {"chain": 1, "draw": 4000, "row": 20}
    loo = az.loo(exported)
    exact = stats.norm.logpdf(y, (y.sum() - y) / 19, np.sqrt(20 / 19)).sum()
    assert (loo.elpd_loo if az.__version__.startswith("0.") else loo.elpd) == pytest.approx(exact, abs=0.1)
