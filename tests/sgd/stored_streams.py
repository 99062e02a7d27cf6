"""Streams pickled midway, with the model that each must reach after its remaining batches.

The files in `stored/` were written in pickle format 1. `python -m tests.sgd.stored_streams` writes
only the missing ones: a file that exists is never to be replaced.
"""

import pickle
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from fastlr import SGDClassifier, SGDRegressor
from tests.reference import draw_targets

FOLDER = Path(__file__).parent / "stored"
NET = {"penalty": "elasticnet", "alpha": 0.02}

# File name: the kind of target, and the model.
STREAMS = {
    "plain": ("logistic", SGDClassifier("log_loss")),
    "one-hot": ("logistic", SGDClassifier("log_loss", **NET)),
    "wide": ("logistic", SGDClassifier("log_loss", **NET)),
    "averaged": ("logistic", SGDClassifier("log_loss", average=10, **NET)),
    "adagrad": ("logistic", SGDClassifier("log_loss", learning_rate="adagrad", batch_size=3)),
    "ftrl": ("logistic", SGDClassifier("log_loss", learning_rate="ftrl", eta0=0.1, **NET)),
    "standardize": ("logistic", SGDClassifier("log_loss", standardize=True, **NET)),
    "penalty_factor": ("logistic", SGDClassifier("log_loss", penalty_factor=np.arange(5), **NET)),
    "positive": ("logistic", SGDClassifier("log_loss", positive=True, **NET)),
    "multiclass": ("softmax", SGDClassifier()),
    "regressor": ("squared", SGDRegressor(**NET)),
}


def as_matrix(name, rows):
    """Return the rows as CSR, among many empty columns for the stream called "wide"."""
    X = sp.csr_array(rows)
    if name == "wide":
        return sp.csr_array((X.data, X.indices * 100, X.indptr), shape=(len(rows), 500))
    return X


def feed(name, model, batches, **options):
    for rows, y, weights in batches:
        model.partial_fit(as_matrix(name, rows), y, sample_weight=weights, **options)
    return model


def make_batches(name, target):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(64, 5)) * (rng.random((64, 5)) < 0.6)
    if name == "one-hot":
        rows = (rows > 0).astype(float)
    else:
        rows[:, 0] += 20  # so that the column is centred
    y = draw_targets(rows, target, rng)
    weights = rng.uniform(1, 9, 64)
    return list(zip(np.split(rows, 4), np.split(y, 4), np.split(weights, 4), strict=True))


def write_missing():
    for name, (target, model) in STREAMS.items():
        path = FOLDER / f"{name}.pickle"
        if path.exists():
            continue
        batches = make_batches(name, target)
        options = {"logistic": {"classes": [0, 1]}, "softmax": {"classes": [0, 1, 2]}}
        feed(name, model, batches[:2], **options.get(target, {}))
        saved = pickle.dumps(model, protocol=4)
        X = as_matrix(name, batches[-1][0])
        scores = getattr(model, "decision_function", model.predict)
        before = scores(X)
        feed(name, model, batches[2:])
        path.write_bytes(pickle.dumps((saved, batches[2:], before, scores(X)), protocol=4))


if __name__ == "__main__":
    write_missing()
