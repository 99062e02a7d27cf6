"""Predict clicks, from a raw log to one served row. Crosses let a linear model see pairs."""

import pickle

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline

import fastlr

FIELDS = {"site": 300, "ad": 60, "device": 4, "hour": 24}  # and how many values each takes
N_TRAIN, N_TEST = 60_000, 20_000


def made_up_impressions(n):
    """Return a log in which some ads suit some sites, and whether each row got a click."""
    rng = np.random.default_rng(0)
    ids = {field: ((size + 1) ** rng.random(n)).astype(int) - 1 for field, size in FIELDS.items()}
    appeal = sum(rng.normal(0, 0.4, size)[ids[field]] for field, size in FIELDS.items())
    match = rng.normal(0, 1, (FIELDS["site"], FIELDS["ad"]))[ids["site"], ids["ad"]]
    price = rng.lognormal(3, 0.5, n)
    log = pd.DataFrame(ids).assign(
        site=[f"site{number}.example" for number in ids["site"]],
        device=np.array(["phone", "desktop", "tablet", None])[ids["device"]],
        price=price,
    )
    return log, rng.random(n) < expit(appeal + match - price / 50 - 2.5)


def encoded(**options):
    """`ad` and `hour` hold integers, which count as quantities unless they are listed."""
    encoder = fastlr.FrameEncoder(categorical=["ad", "hour"], **options)
    return make_pipeline(encoder, fastlr.LogisticRegression(C=0.5))


log, clicked = made_up_impressions(N_TRAIN + N_TEST)
past, future = slice(N_TRAIN), slice(N_TRAIN, None)
print(f"{log.head(3)}\n\n{len(log):,} impressions, {clicked.mean():.1%} clicked\n")
print(f"{'':20}{'log loss':>10}{'AUC':>7}{'predicted rate':>16}")

models = {
    "the frame as it is": fastlr.LogisticRegression(C=0.5),
    "ids as categories": encoded(),
    "and site x ad": encoded(crosses=[("site", "ad")]),
    "and hashed": encoded(crosses=[("site", "ad")], hash_bits=20),
}
for name, model in models.items():
    chance = model.fit(log[past], clicked[past]).predict_proba(log[future])[:, 1]
    loss, auc = log_loss(clicked[future], chance), roc_auc_score(clicked[future], chance)
    print(f"{name:20}{loss:10.4f}{auc:7.3f}{chance.mean():16.1%}")

best = models["and site x ad"]
effects = pd.Series(best[-1].coef_[0], best[0].feature_names_)
print(f"\nThe largest effects:\n{effects.nlargest(3).to_string()}")

served = pickle.loads(pickle.dumps(best))
request = {"site": "site0.example", "ad": 3, "device": None, "hour": 9, "price": 19.9}
print(f"\n{request} is clicked with probability {served.predict_proba([request])[0, 1]:.3f}")
