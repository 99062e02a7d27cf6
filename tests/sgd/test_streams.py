"""`partial_fit`: its cost, its state, and what survives a pickle, a refusal or Ctrl-C."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastlr import LogisticRegression, SGDClassifier, SGDRegressor
from fastlr.solvers.sgd import epoch
from tests.reference import Reference, make_data

RULES = [
    {},
    {"penalty": "elasticnet", "alpha": 0.01, "average": 30},
    {"learning_rate": "ftrl", "penalty": "l1", "standardize": True},
    {"learning_rate": "adagrad", "batch_size": 4},
    {"learning_rate": "optimal", "random_state": np.random.RandomState(0)},
]


def batches(X, y, size):
    return [(X[start : start + size], y[start : start + size]) for start in range(0, len(y), size)]


def feed(model, parts):
    for X, y in parts:
        model.partial_fit(X, y, **({"classes": [0, 1]} if isinstance(model, SGDClassifier) else {}))
    return model


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("rate", ["auto", "adagrad", "ftrl"])
@pytest.mark.parametrize(("loss", "size"), [("logistic", 200), ("squared", 200), ("squared", 2)])
def test_one_pass_comes_close_on_unscaled_data(rate, loss, size):
    X, y = make_data(loss, n=2000)
    X = sp.csr_array(X.toarray() * np.logspace(6, -1, 8) + [1.7e9, *[0] * 7])
    model = SGDClassifier("log_loss") if loss == "logistic" else SGDRegressor()
    feed(model.set_params(learning_rate=rate), batches(X, y, size))
    assert Reference(X, y, loss, l2=0.2).error(model.coef_, model.intercept_) < 0.05
    assert (model.t_, model.n_iter_, model.converged_) == (2001, 1, False)


@pytest.mark.parametrize("average", [False, True])
def test_batches_in_order_equal_one_epoch(average):
    X, y = make_data(density=1)
    model = SGDClassifier("log_loss", penalty="elasticnet", alpha=0.01, average=average)
    model.set_params(learning_rate="invscaling", eta0=0.1, shuffle=False, max_iter=1, tol=None)
    streamed = feed(clone(model), batches(X, y, 7))
    assert_allclose(streamed.coef_, model.fit(X, y).coef_, atol=1e-12)


@pytest.mark.parametrize("options", RULES, ids=" ".join)
def test_pickling_and_reading_between_batches_changes_no_bit(options):
    parts = batches(*make_data(p=200, density=0.02), 10)
    model = SGDClassifier("log_loss", **options)
    straight, resumed = feed(clone(model), parts), clone(model)
    for number, part in enumerate(parts):
        resumed = pickle.loads(pickle.dumps(feed(resumed, [part])))
        scores = resumed.decision_function(part[0])
        if number % 2:
            assert_allclose(scores, part[0] @ resumed.coef_[0] + resumed.intercept_, atol=1e-12)
            resumed.sparsify()
    assert_array_equal(resumed.densify().coef_, straight.coef_)
    assert_array_equal(resumed.intercept_, straight.intercept_)


@pytest.mark.parametrize("options", RULES, ids=" ".join)
def test_a_batch_does_not_pay_for_the_width(options):
    X, y = make_data(p=50)
    X = sp.csr_array((X.data, X.indices * 80_000, X.indptr), shape=(120, 2**22))
    model = SGDClassifier("log_loss", penalty_factor=np.ones(2**22), **options)

    def step():
        feed(model, [(X, y)]).predict_proba(X)

    step()
    assert peak_bytes(step) < 2**20
    assert len(pickle.dumps(model.set_params(penalty_factor=None))) < 2**15
    assert model.coef_.shape == (1, 2**22)


@pytest.mark.parametrize("options", RULES, ids=" ".join)
def test_empty_columns_change_nothing(options):
    X, y = make_data(n=240, p=50, density=0.1)
    wide = sp.csr_array((X.data, X.indices * 20, X.indptr), shape=(240, 1000))
    cuts = [slice(0, 20), slice(20, 40), slice(40, 220), slice(220, 240)]
    model = SGDClassifier("log_loss", **options)
    expected = feed(clone(model), [(X[rows], y[rows]) for rows in cuts]).coef_
    feed(model, [(wide[rows], y[rows]) for rows in cuts])
    assert_allclose(model.coef_[:, ::20], expected, atol=1e-10)


def test_records_that_outgrow_the_cache_give_the_same_model():
    X, y = make_data(n=2000, p=50, density=0.9)
    wide = sp.csr_array((X.data, X.indices * 6000, X.indptr), shape=(2000, 300_000))
    model = SGDClassifier("log_loss")
    expected = feed(clone(model), [(X, y)]).coef_
    assert_allclose(feed(model, [(wide, y)]).coef_[:, ::6000], expected, atol=1e-10)


def test_a_stream_may_pass_between_one_hot_and_other_values():
    X, y = make_data(n=180)
    X = X.toarray()
    X[:60], X[120:] = X[:60] != 0, X[120:] != 0
    sparse = feed(SGDClassifier("log_loss"), batches(sp.csr_array(X), y, 60))
    assert_allclose(sparse.coef_, feed(clone(sparse), batches(X, y, 60)).coef_, atol=1e-10)


def test_dask_arrays_are_refused():
    X, y = make_data("squared")
    blocks = pytest.importorskip("dask.array").from_array(X.toarray(), chunks=(60, -1))
    for learn in SGDRegressor().fit, SGDRegressor().partial_fit:
        with pytest.raises(ValueError, match="Dask array"):
            learn(blocks, y)


def test_dask_tells_fitted_models_apart():
    tokenize = pytest.importorskip("dask.base").tokenize
    X, y = make_data("squared")
    first, second = SGDRegressor().fit(X, y), SGDRegressor().fit(X, -y)
    assert tokenize(first) == tokenize(first) != tokenize(second)


def test_memory_mapped_parts_are_not_copied(tmp_path):
    X, y = make_data(n=2000, p=300, density=0.9)
    parts = []
    for name in ("data", "indices", "indptr"):
        np.save(tmp_path / name, getattr(X, name))
        parts.append(np.load(tmp_path / f"{name}.npy", mmap_mode="r"))
    mapped = sp.csr_array(tuple(parts), shape=X.shape)
    model = SGDClassifier("log_loss", max_iter=2, tol=None)
    expected = feed(clone(model).fit(X, y), [(X, y)]).coef_
    assert peak_bytes(lambda: feed(model.fit(mapped, y), [(mapped, y)])) < X.indices.nbytes / 4
    assert_array_equal(model.coef_, expected)


@pytest.mark.parametrize("fault", ["NaN", "width", "weights", "diverges", "Ctrl-C"])
@pytest.mark.parametrize("p", [100, 1000])  # a batch works on all columns, or on those it holds
def test_a_failed_batch_leaves_no_trace(fault, p, monkeypatch):
    first, (X, y), last = batches(*make_data("squared", p=p, density=2 / p), 40)
    model = SGDRegressor(eta0=0.05, average=True, penalty="l1")
    untroubled = feed(clone(model), [first, last])
    before = pickle.dumps(feed(model, [first]).__getstate__()["_state"])

    def interrupted(*args, run_rows=epoch.run_rows):
        run_rows(*args)
        raise KeyboardInterrupt

    arguments = {
        "NaN": (X * np.nan, y),
        "width": (X[:, 1:], y),
        "weights": (X, y, -np.ones(40)),
        "diverges": (X * 1e4, y),
        "Ctrl-C": (X, y),
    }[fault]
    with monkeypatch.context() as patch:
        if fault == "Ctrl-C":
            patch.setattr(epoch, "run_rows", interrupted)
        with pytest.raises(KeyboardInterrupt if fault == "Ctrl-C" else ValueError):
            model.partial_fit(*arguments)
    assert pickle.dumps(model.__getstate__()["_state"]) == before
    assert_array_equal(feed(model, [last]).coef_, untroubled.coef_)


def test_classes():
    X, y = make_data("softmax")
    names, model = np.array(["a", "b", "c"]), SGDClassifier()
    y = names[y.astype(int)]
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match=r"not in classes: \['c'\]"):
        model.partial_fit(X, y, classes=["a", "b"])
    assert not hasattr(model, "classes_")
    model.partial_fit(X[y == "b"], y[y == "b"], classes=names[::-1])
    assert set(model.predict(X)) == {"b"}
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, y, classes=["a", "b"])
    for _ in range(10):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.5


@pytest.mark.parametrize("options", [{"class_weight": "balanced"}, {"early_stopping": True}])
def test_what_a_batch_cannot_know_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        feed(SGDClassifier(**options), [make_data()])


@pytest.mark.parametrize("rate", ["auto", "adagrad", "ftrl"])
def test_a_stream_keeps_what_a_batch_model_knew(rate):
    X, y = make_data(n=2000, p=60, density=0.1)
    batch = LogisticRegression(solver="newton-cg").fit(X, y)
    model = SGDClassifier("log_loss", alpha=1 / 2000, learning_rate=rate)
    given = clone(model).partial_fit(
        X[:100], y[:100], [0, 1], coef_init=batch.coef_, intercept_init=batch.intercept_
    )
    assert Reference(X, y).error(given.coef_, given.intercept_) < 2e-3
    feed(model, [(X, 1 - y)]).coef_[:] = batch.coef_  # an edit counts as a new start
    model.intercept_ = batch.intercept_
    assert_array_equal(feed(model, [(X[:100], y[:100])]).coef_, given.coef_)


def test_parameters_may_change_in_mid_stream():
    X, y = make_data("squared", n=400)
    model = feed(SGDRegressor(), [(X, y)] * 3)
    before = model.coef_
    feed(model.set_params(learning_rate="constant", eta0=1e-9, penalty="l1", alpha=1), [(X, y)])
    assert_allclose(model.coef_, before, atol=1e-5)
    assert before.min() < 0
    assert feed(model.set_params(positive=True), [(X, y)]).coef_.min() == 0
