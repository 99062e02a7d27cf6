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


def write_missing():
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
