"""The stored minima still belong to the model families as they are now written."""

import pytest

from testbed.problems import families, generated


@pytest.mark.parametrize("family", families.TUNING + families.HELD_OUT, ids=lambda family: family.__name__)
def test_a_fresh_search_finds_the_stored_minimum(family):
    number = 0 if family in families.TUNING else generated.FIRST_HELD_OUT
    stored = generated.stored_minima()[f"{family.__name__}_{number}"]
    assert generated.find_minimum(generated.instance(family, number), seed=9) == pytest.approx(
        stored, abs=0.05
    )
