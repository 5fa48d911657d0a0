import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, RandomizedSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from pybads.tuning import SearchCV

X, Y = make_classification(60, 5, random_state=0)


class Known(RegressorMixin, BaseEstimator):
    """Scores best, on the mean of a fold's first feature, at a = 0.01, b = 7 and c = "good"."""

    def __init__(self, a=0.01, b=7, c="good"):
        self.a, self.b, self.c = a, b, c

    def fit(self, X, y):
        if self.c == "broken":
            raise ValueError("cannot fit")
        return self

    def score(self, X, y):
        return X[:, 0].std() - np.log10(self.a / 0.01) ** 2 - 0.1 * (self.b - 7) ** 2 - (self.c != "good")


def test_finds_the_best_setting():
    space = {"a": stats.loguniform(1e-5, 1), "b": stats.randint(1, 20), "c": ["bad", None, "good"]}
    best = SearchCV(Known(), space, n_iter=45, cv=2, random_state=0).fit(X, Y).best_params_
    assert best == {"a": pytest.approx(0.01, rel=0.3), "b": 7, "c": "good"}
    assert type(best["b"]) is int


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (stats.binom(3, 0.5), [0, 1, 2, 3]),
        (stats.rv_discrete(values=([0.1, 2.5], [0.5, 0.5])), [0.1, 2.5]),
        ([3, 1, 1, 1.0, 3], [1, 1.0, 3]),
    ],
)
def test_each_discrete_value_is_tried_once_as_it_is(values, expected):
    tried = SearchCV(Known(), {"b": values}, cv=2, random_state=0).fit(X, Y).cv_results_["params"]
    assert sorted(repr(p["b"]) for p in tried) == list(map(repr, expected))


def test_has_the_attributes_of_a_randomized_search():
    settings = {
        "n_iter": 4,
        "cv": 2,
        "scoring": ["accuracy", "f1"],
        "refit": "f1",
        "return_train_score": True,
    }
    space = {"C": stats.expon(), "degree": stats.poisson(2)}
    ours, theirs = (search(SVC(), space, **settings).fit(X, Y) for search in (SearchCV, RandomizedSearchCV))
    assert set(vars(ours)) == {*vars(theirs), "batch_size", "space"}
    assert set(ours.cv_results_) == set(theirs.cv_results_)
    assert ours.best_score_ == cross_val_score(SVC(**ours.best_params_), X, Y, cv=2, scoring="f1").mean()
    assert np.array_equal(pickle.loads(pickle.dumps(ours)).predict(X), ours.best_estimator_.predict(X))


def test_works_with_pipelines_and_nested_cross_validation():
    space = {"svc__C": stats.loguniform(0.1, 10), "standardscaler": [StandardScaler(), "passthrough"]}
    search = SearchCV(make_pipeline(StandardScaler(), SVC()), space, n_iter=4, cv=2, random_state=0)
    assert cross_val_score(make_pipeline(StandardScaler(), search), X, Y, cv=2).mean() > 0.7


def test_the_random_state_fixes_the_candidates():
    search = SearchCV(Known(), {"a": stats.uniform(0, 1)}, n_iter=11, batch_size=3, cv=GroupKFold(2))
    runs = [
        clone(search).set_params(random_state=seed).fit(X, Y, groups=np.arange(60) % 4).cv_results_["params"]
        for seed in (0, 0, 1)
    ]
    assert runs[0] == runs[1] != runs[2]
    assert len(runs[0]) == 11


def test_all_candidates_get_the_same_folds():
    search = SearchCV(Known(), {"c": list("xyz")}, cv=KFold(3, shuffle=True)).fit(X, Y)
    assert len(set(search.cv_results_["split0_test_score"])) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_failed_candidate_is_recorded_and_the_search_goes_on(seed):
    search = SearchCV(Known(), {"c": ["broken", "good"], "b": [7, 8]}, cv=2, random_state=seed)
    with (
        pytest.warns(UserWarning, match="non-finite"),
        pytest.warns(FitFailedWarning, match="2 of 4.*cannot fit"),
    ):
        results = search.fit(X, Y).cv_results_
    assert np.isnan(results["mean_test_score"]).tolist() == [p["c"] == "broken" for p in results["params"]]
    assert search.best_params_ == {"b": 7, "c": "good"}


def test_failures_raise_when_asked_or_when_nothing_works():
    with pytest.raises(ValueError, match="^cannot fit"):
        SearchCV(Known(), {"c": ["broken", "good"]}, error_score="raise").fit(X, Y)
    with pytest.raises(ValueError, match="fits failed"):
        SearchCV(Known(), {"c": ["broken"]}).fit(X, Y)


def test_a_list_of_spaces_favours_the_best():
    class OnlySampled:
        def rvs(self, random_state):
            return random_state.uniform(0, 10)

    spaces = [{"c": ["bad"], "a": stats.uniform(0, 1)}, {"b": OnlySampled()}, {}]
    tried = SearchCV(Known(), spaces, n_iter=24, cv=2, random_state=0).fit(X, Y).cv_results_["params"]
    assert tried.count({}) == 1
    assert sum("b" in p for p in tried) > sum("a" in p for p in tried) > 3


@pytest.mark.parametrize("name", ["space", "param_distributions"])
def test_the_space_goes_by_either_name(name):
    search = clone(SearchCV(Known(), **{name: {"b": [5, 7, 9]}}, n_iter=3, cv=2, random_state=0))
    assert search.fit(X, Y).best_params_ == {"b": 7}
    with pytest.raises(TypeError, match="once"):
        SearchCV(Known(), {"b": [5]}, space={"b": [7]}).fit(X, Y)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_callbacks_hear_of_every_fit(batch_size):
    callbacks = pytest.importorskip("sklearn.callback")
    ended = []

    class Listener(callbacks.FitCallback):
        def setup(self, estimator, context):
            pass

        teardown = on_fit_task_begin = setup

        def on_fit_task_end(self, estimator, context):
            ended.append(context.task_name)

    X, y = np.arange(12.0)[:, None], np.arange(12.0)
    search = SearchCV(Ridge(), {"alpha": stats.loguniform(0.1, 10)}, n_iter=3, batch_size=batch_size, cv=2)
    search.set_callbacks(Listener()).fit(X, y)
    assert (ended.count("candidate-split-evaluation"), ended.count("search")) == (3 * 2, 1)
