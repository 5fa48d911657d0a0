"""A log-likelihood may return a term for each row."""

import numpy as np
import pandas as pd
import pytest

import pybads
from gpcore.study.arguments import make_problems
from gpcore.study.params import Space
from gpcore.study.problem import Objective
from pybads import Param

PARAMS = {"m": Param(-5, 5)}
TRIALS = pd.DataFrame({"y": [3.0, 0.0, 1.0, 2.0]}, index=[7, 5, 6, 9])
EXPECTED = [-4.0, -1.0, 0.0, -1.0]  # At m = 1.


def squares(p, data):
    return -((data["y"] - p["m"]) ** 2)


def objective_of(log_likelihood, data=TRIALS):
    (problem,) = make_problems(log_likelihood, Space(PARAMS, use_priors=False), data, ())
    return Objective(problem, log_likelihood)


@pytest.mark.parametrize(
    "form", [pd.Series, np.array, list, pd.DataFrame, pd.Series.sort_values, lambda terms: (terms, 0.5)]
)
def test_terms_are_summed_and_keep_the_order_of_the_rows(form):
    objective = objective_of(lambda p, data: form(squares(p, data)))
    assert objective.evaluate(np.ones(1))[0] == -6
    assert objective.terms(np.ones(1)).tolist() == EXPECTED


def test_terms_are_fitted():
    assert pybads.fit(squares, PARAMS, TRIALS, n_starts=1, seed=0).params["m"] == pytest.approx(1.5, abs=0.02)


def test_for_two_rows_a_list_is_terms_and_a_tuple_is_a_value_with_its_sd():
    assert objective_of(lambda p, data: [-3, 1], TRIALS[:2]).evaluate(np.ones(1))[0] == -2
    assert objective_of(lambda p, data: (-3, 1), TRIALS[:2]).evaluate(np.ones(1)) == (-3, 1)


@pytest.mark.parametrize(
    ("form", "message"),
    [(lambda t: t[1:], "3 terms.* 4 rows"), (lambda t: t[:, None] + t, r"shape \(4, 4\).* 4 rows")],
)
def test_a_wrong_length_is_an_error_even_at_some_points_only(form, message):
    def log_likelihood(p, data):
        terms = squares(p, data).to_numpy()
        return form(terms) if abs(p["m"] - 1.5) < 0.1 else terms

    with pytest.raises(ValueError, match=message):
        pybads.fit(log_likelihood, PARAMS, TRIALS, n_starts=1, seed=0)


def test_a_dict_of_columns_has_rows_too():
    with pytest.raises(ValueError, match="3 terms.* 4 rows"):
        objective_of(lambda p, data: data["y"][1:], TRIALS.to_dict("list")).evaluate(np.ones(1))


def test_a_missing_term_is_never_skipped():
    with pytest.raises(ValueError, match="nan for the rows at positions 1"):
        pybads.fit(lambda p, data: squares(p, data).where(data["y"] > 0), PARAMS, TRIALS, seed=0)


def test_a_sum_has_no_terms():
    with pytest.raises(ValueError, match="only their sum"):
        objective_of(lambda p, data: squares(p, data).sum()).terms(np.ones(1))
