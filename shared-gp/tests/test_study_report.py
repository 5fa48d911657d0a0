"""How summaries show their numbers."""

import numpy as np
import pytest

from gpcore.study.report import number_text
from gpcore.study.results import report


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1.332e-15, 0.21, "0.00"),
        (-1e-9, 0.21, "0.00"),
        (451.541218, 0.0468, "451.541"),
        (123456.0, 2345.0, "123500"),
        (5.00123e-12, 5e-14, "5.001e-12"),
        (0.123456, 0, "0.1235"),
        (-1234.567, np.nan, "-1234.57"),
        (np.nan, 1, ""),
    ],
)
def test_a_number_has_the_digits_that_its_error_warrants(value, error, text):
    assert number_text(value, error) == text


def test_a_table_hides_what_says_nothing_and_keeps_its_numbers():
    columns = {"aic": [10.123, 12.0], "aic_sd": 0.0, "risk": [1.332e-15, 0.25], "note": "", "bic": np.nan}
    table = report(columns, "Title", [], ["a", "b"], probabilities=["risk"])
    assert table.as_text().to_dict("list") == {"aic": ["10.12", "12.00"], "risk": ["<0.001", "0.250"]}
    assert table.loc["a", "risk"] == 1.332e-15
    assert "&lt;0.001" in table._repr_html_()
