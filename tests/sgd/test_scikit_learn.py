"""The SGD estimators as scikit-learn's own tools see them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from fastlr import SGDClassifier, SGDRegressor
from tests.reference import make_data

EXPECTED_FAILURES = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")],
    "A weight and repeated rows state one objective, but SGD approaches it by different steps.",
)


@pytest.mark.parametrize("estimator", [SGDClassifier("log_loss"), SGDRegressor()], ids=repr)
def test_passes_the_estimator_checks(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert failed.keys() == EXPECTED_FAILURES.keys(), failed


@pytest.mark.parametrize("estimator", [SGDClassifier, SGDRegressor])
def test_takes_the_parameters_of_scikit_learns_class(estimator):
    parameters = getattr(linear_model, estimator.__name__)().get_params()
    assert estimator(**parameters).fit(*make_data()).converged_


def test_works_inside_other_estimators():
    X, _ = make_data(n=400)
    y = X @ np.array([1, -1, 0, 0, 0, 0, 0, 0]) > 0
    select = SelectFromModel(SGDClassifier("log_loss", penalty="l1", alpha=0.03))
    pipeline = make_pipeline(select, SGDClassifier("log_loss"))
    search = GridSearchCV(pipeline, {"sgdclassifier__alpha": [100, 1e-3]}, cv=2).fit(X, y)
    assert search.best_params_ == {"sgdclassifier__alpha": 1e-3}
    assert search.best_estimator_[0].get_support(indices=True).tolist() == [0, 1]
    calibrated = CalibratedClassifierCV(SGDClassifier(), cv=2).fit(X, y)
    assert_allclose(calibrated.predict_proba(X).sum(axis=1), 1)
    assert calibrated.score(X, y) > 0.9
