"""Predict clicks from hashed categories. Crossed fields let a linear model see pairs."""

import numpy as np
from scipy.special import expit
from sklearn.feature_extraction import FeatureHasher
from sklearn.metrics import log_loss, roc_auc_score

import fastlr

FIELDS = {"site": 300, "ad": 60, "device": 4, "hour": 24}  # and how many values each takes
N_TRAIN, N_TEST = 60_000, 20_000


def made_up_impressions(n):
    """Return a log in which some ads suit some sites, and whether each row got a click."""
    rng = np.random.default_rng(0)
    log = {field: ((size + 1) ** rng.random(n)).astype(int) - 1 for field, size in FIELDS.items()}
    appeal = sum(rng.normal(0, 0.4, size)[log[field]] for field, size in FIELDS.items())
    match = rng.normal(0, 1, (FIELDS["site"], FIELDS["ad"]))[log["site"], log["ad"]]
    return log, rng.random(n) < expit(appeal + match - 3)


def hashed(log, crosses):
    """Give each "field=value" a column by hashing, so that no vocabulary has to be kept."""
    tokens = {field: [f"{field}={value}" for value in log[field].tolist()] for field in log}
    pairs = [map("{}&{}".format, tokens[first], tokens[second]) for first, second in crosses]
    hasher = FeatureHasher(2**20, input_type="string", alternate_sign=False)
    return hasher.transform(zip(*tokens.values(), *pairs, strict=True))


log, clicked = made_up_impressions(N_TRAIN + N_TEST)
past, future = slice(N_TRAIN), slice(N_TRAIN, None)
print(
    f"{len(clicked):,} impressions, {clicked.mean():.1%} clicked, hashed into {2**20:,} columns\n"
)
print(f"{'':20}{'columns used':>13}{'log loss':>10}{'AUC':>7}{'predicted rate':>16}")

for name, crosses in {"single fields": [], "and site x ad": [("site", "ad")]}.items():
    X = hashed(log, crosses)
    model = fastlr.LogisticRegression(C=0.5).fit(X[past], clicked[past])
    chance = model.predict_proba(X[future])[:, 1]
    loss, auc = log_loss(clicked[future], chance), roc_auc_score(clicked[future], chance)
    used = np.count_nonzero(model.coef_)
    print(f"{name:20}{used:13,}{loss:10.4f}{auc:7.3f}{chance.mean():16.1%}")
