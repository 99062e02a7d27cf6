"""Weights that are zero, tiny or huge, and the other things that are given with the rows."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, VotingClassifier

from fastlr import SGDClassifier, SGDRegressor
from tests.reference import make_data

OPTIONS = [
    {},
    {"standardize": True, "penalty": "elasticnet", "alpha": 0.05},
    {"learning_rate": "ftrl", "average": True},
    {"eta0": 1e-4, "tol": None, "max_iter": 5},
    {"warm_start": True},
    {"early_stopping": True},
]


def make(loss, **options):
    return SGDRegressor(**options) if loss == "squared" else SGDClassifier("log_loss", **options)


def learn(model, X, y, **rows):
    classes = {"classes": [0, 1]} if isinstance(model, SGDClassifier) else {}
    return model.partial_fit(X, y, **classes, **rows)


def trained(model, X, y, **rows):
    """Return the numbers of a fit, of a second one, and of a stream of two batches."""
    models = [clone(model).fit(X, y, **rows), clone(model).fit(X, y, **rows).fit(X, y, **rows)]
    if not model.early_stopping:
        models.append(learn(learn(clone(model), X, y, **rows), X, y, **rows))
    return np.hstack([[*m.coef_.ravel(), *m.intercept_, m.n_iter_, m.t_] for m in models])


@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("fill", [999999999, -1e100])
def test_rows_of_zero_weight_affect_nothing(loss, options, fill):
    X, y = make_data(loss)
    X = X.toarray()
    X[:, 0] += 20
    X[:, 1] = 3
    offset = np.sin(np.arange(120))
    kept = np.arange(120) % 3 > 0
    weights = kept * np.linspace(1, 2, 120)
    model = make(loss, **options)
    expected = trained(model, X[kept], y[kept], sample_weight=weights[kept], offset=offset[kept])
    X[~kept] = offset[~kept] = fill
    if loss == "squared":
        y[~kept] = fill
    for rows in X, sp.csr_array(X):
        found = trained(model, rows, y, sample_weight=weights, offset=offset)
        assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_scale_of_the_weights_does_not_matter(loss, options):
    X, y = make_data(loss)
    weights = np.linspace(1, 5, 120)
    model = make(loss, **options)
    expected = trained(model, X, y, sample_weight=weights)
    for scale in 1e-305, 1e-170, 1e90:
        assert_allclose(trained(model, X, y, sample_weight=scale * weights), expected, atol=1e-8)


@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("coef", [None, np.ones(8)], ids=["cold", "warm"])
def test_a_batch_without_weight_changes_nothing(loss, coef):
    X, y = make_data(loss)
    model = make(loss, random_state=np.random.RandomState(0))
    expected = learn(learn(clone(model), X, y, coef_init=coef), X, y)

    learn(model, X * 1e9, y, sample_weight=np.zeros(120), coef_init=coef)
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(model.coef_.ravel(), np.zeros(8) if coef is None else coef)
    model.partial_fit(X, y)
    before = pickle.dumps(model)
    assert pickle.dumps(model.partial_fit(X * 1e9, y, sample_weight=0)) == before
    model.partial_fit(X, y)
    assert_array_equal(model.coef_, expected.coef_)
    assert_array_equal(model.intercept_, expected.intercept_)
    assert model.t_ == 241


@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("scales", [(1e-170, 1e90), (1e90, 1e-170)], ids=str)
def test_a_stream_may_change_the_scale_of_its_weights(loss, scales):
    X, y = make_data(loss, n=1000)
    model = make(loss)
    for scale in scales:
        learn(model, X, y, sample_weight=scale)
    assert_allclose(model.coef_, make(loss).fit(X, y).coef_, atol=0.25)


def test_class_weights_can_leave_a_batch_without_weight():
    X, y = make_data("softmax")
    model = SGDClassifier(class_weight={0: 1, 1: 1, 2: 0}).partial_fit(X, y, [0, 1, 2])
    before = model.coef_.copy()
    assert_array_equal(model.partial_fit(X[y == 2], y[y == 2]).coef_, before)


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_weights_are_still_checked(loss):
    X, y = make_data(loss)
    with pytest.raises(ValueError, match="zero"):
        make(loss).fit(X, y, sample_weight=np.zeros(120))
    with pytest.raises(ValueError, match="NaN"):
        learn(make(loss), X * np.nan, y, sample_weight=np.zeros(120))


@pytest.mark.parametrize("seed", range(10))
def test_a_constant_target_with_weights(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(50, 3))
    y = np.full(50, rng.uniform(1, 100))
    weights = rng.uniform(0.5, 2, 50)
    assert_allclose(SGDRegressor().fit(X, y, sample_weight=weights).predict(X), y)
    stream = SGDRegressor()
    for _ in range(3):
        assert_allclose(stream.partial_fit(X, y, weights).predict(X), y)
    offset = X[:, 0]
    warm = SGDRegressor().fit(X, y + offset, np.ones(3), y[0], weights, offset)
    assert_allclose(warm.predict(X, offset=offset), y + offset, atol=0.2)


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("absent", [0, 2])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"warm_start": True}], ids=str)
def test_a_class_without_weight_is_kept_and_never_predicted(n_classes, absent, options):
    X, y = make_data("softmax", n_classes=n_classes)
    kept = y != absent
    model = SGDClassifier("log_loss", **options)
    without = clone(model)
    for _ in range(2):
        model.fit(X, y, sample_weight=kept)
        without.fit(X[kept], y[kept])
    assert model.classes_.tolist() == list(range(n_classes))
    assert_array_equal(model.predict(X * 100), without.predict(X * 100))
    expected = np.insert(without.predict_proba(X), absent, 0, axis=1)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), expected, atol=1e-12)
    for _ in range(5):
        model.partial_fit(X, y)
    assert absent in model.predict(X)


def test_a_class_without_weight_beside_offsets():
    X, y = make_data("softmax")
    offset = np.cos(np.arange(360)).reshape(120, 3)
    model = SGDClassifier("log_loss", alpha=0.1, tol=None, class_weight={0: 1, 1: 0, 2: 1})
    model.fit(X, y, offset=offset)
    kept = y != 1
    for c in 0, 2:
        alone = SGDClassifier("log_loss", alpha=0.1, tol=None)
        alone.fit(X[kept], y[kept] == c, offset=offset[kept, c])
        assert_allclose(model.coef_[c], alone.coef_[0], atol=0.01)
    assert 1 not in model.predict(X, offset=offset)


@pytest.mark.parametrize("present", [0, 1])
def test_the_only_class_with_weight_is_always_predicted(present):
    X, y = make_data()
    model = SGDClassifier("log_loss").fit(X, y).fit(X, y, sample_weight=y == present)
    assert set(model.predict(X * 100)) == {present}
    assert_allclose(model.predict_proba(X)[:, present], 1)
    assert model.partial_fit(X, y).score(X, y) > 0.6


@np.errstate(divide="ignore")  # AdaBoost takes the logarithm of the weights.
def test_ensembles_take_a_class_without_weight():
    X, y = make_data("softmax")
    model = SGDClassifier("log_loss")
    for ensemble in VotingClassifier([("sgd", model)], voting="soft"), AdaBoostClassifier(model):
        assert set(ensemble.fit(X, y, sample_weight=1.0 * (y != 1)).predict(X)) == {0, 2}
    bag = BaggingClassifier(model, n_estimators=20, random_state=0).fit(X, np.arange(120) < 2)
    assert bag.predict_proba(X)[:, 1].mean() < 0.1


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_a_model_with_an_offset_does_not_predict_without_it(loss):
    X, y = make_data(loss)
    offset = np.sin(np.arange(120))
    stream = learn(make(loss), X, y, offset=offset)
    mixed = learn(pickle.loads(pickle.dumps(stream)), X, y)
    for model in make(loss).fit(X, y, offset=offset), stream, mixed:
        with pytest.raises(ValueError, match="offset=0"):
            model.predict(X)
        assert_array_equal(model.predict(X, offset=0), model.predict(X, offset=np.zeros(120)))
        assert model.score(X, y, offset=offset) != model.score(X, y, offset=0)
        assert len(model.fit(X, y).predict(X)) == 120


@pytest.mark.parametrize("named", [dict, "Series"])
def test_penalty_factors_follow_their_names(named):
    pd = pytest.importorskip("pandas")
    X, y = make_data("squared")
    frame = pd.DataFrame(X.toarray(), columns=list("abcdefgh"))
    factors = dict(zip("hgfedcba", range(8), strict=True))
    model = SGDRegressor(alpha=0.1, penalty_factor=np.arange(8)[::-1])
    expected = trained(model, frame, y)
    model.set_params(penalty_factor=factors if named is dict else pd.Series(factors))
    assert_array_equal(trained(model, frame, y), expected)
    with pytest.raises(ValueError, match="no column names"):
        model.fit(X, y)
