"""The largest reliable Pareto shape."""

import pytest

from pyvbmc.study.psis import k_limit


def test_few_draws_lower_the_limit():
    """The paper asks for 10 ** (1 / (1 - k)) draws, and for a shape below 0.7 with any number."""
    assert [k_limit(n) for n in (100, 1000, 10**6)] == pytest.approx([1 / 2, 2 / 3, 0.7])
