"""Pickles that every later version must still open, with the predictions they must give.

After adding an estimator, run `python -m tests.estimators.stored_models`. It writes only the
missing files: one that exists is never to be replaced.
"""

import pickle
from pathlib import Path

import numpy as np
from sklearn.base import is_classifier

import fastlr
from tests.reference import make_data

FOLDER = Path(__file__).parent / "stored"
ESTIMATORS = [name for name in fastlr.__all__ if hasattr(getattr(fastlr, name), "predict")]
METHODS = ("predict", "decision_function", "predict_proba")

# File name: the estimator's name and its parameters.
MODELS = {name: (name, {}) for name in ESTIMATORS} | {
    "ElasticNet": ("ElasticNet", {"alpha": 0.05}),
    "Lasso": ("Lasso", {"alpha": 0.05}),
    "LogisticRegression-ovo": ("LogisticRegression", {"multi_class": "ovo"}),
    "LogisticRegression-ovr": ("LogisticRegression", {"multi_class": "ovr"}),
}


FRAME_MODELS = {
    "frame-LogisticRegression": lambda: fastlr.LogisticRegression(),
    "frame-LinearRegression": lambda: fastlr.LinearRegression(),
    "frame-SGDClassifier": lambda: fastlr.SGDClassifier(),
    "FrameEncoder": lambda: fastlr.FrameEncoder(
        categorical=["id"], crosses=[("city", "id"), ("city", "age")], bins={"age": 3}, min_count=4
    ),
    "FrameEncoder-hashed": lambda: fastlr.FrameEncoder(
        categorical=["id"], crosses=[("city", "id", "age")], bins={"age": 3}, hash_bits=10
    ),
}


def fit_to_rows(stem):
    """Return a model of a table, and the table's rows, which need no library to load."""
    rng = np.random.default_rng(0)
    cities = ["Zürich", "東京", "nan", None, 1, "1", 2.5]
    rows = [
        {"city": cities[k % 7], "id": int(rng.geometric(0.3)), "age": k % 11, "size": rng.normal()}
        for k in range(80)
    ]
    if stem.startswith("FrameEncoder"):
        rows[3]["size"] = None
    return FRAME_MODELS[stem]().fit(rows, rng.integers(0, 2, 80)), rows


def outputs(model, rows):
    if isinstance(model, fastlr.FrameEncoder):
        return model.transform(rows) @ np.cos(np.arange(len(model.feature_names_)))
    return getattr(model, "decision_function", model.predict)(rows)


def write_missing():
    for stem in FRAME_MODELS:
        if not (path := FOLDER / f"{stem}.pickle").exists():
            model, rows = fit_to_rows(stem)
            path.write_bytes(pickle.dumps((model, rows, outputs(model, rows)), protocol=4))
    for stem, (name, parameters) in MODELS.items():
        path = FOLDER / f"{stem}.pickle"
        if path.exists():
            continue
        model = getattr(fastlr, name)(**parameters)
        X, y = make_data("softmax" if is_classifier(model) else "squared", p=4)
        rows = np.linspace(-2, 2, 20).reshape(4, 5).T
        model.fit(X, np.exp(y) if name == "PoissonRegressor" else y)
        expected = {m: getattr(model, m)(rows) for m in METHODS if hasattr(model, m)}
        path.write_bytes(pickle.dumps((model, rows, expected), protocol=4))


if __name__ == "__main__":
    write_missing()
