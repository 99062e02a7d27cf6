"""The judge's optimum must not depend on its hint, or a wrong fit could vouch for itself."""

import numpy as np
import pytest

from bench.contenders import SKLEARN
from bench.data import load
from bench.judge import ACCURACY, CERTAINTY, Case, Judge


@pytest.mark.parametrize(("l1", "l2"), [(0, 1), (20, 0), (20, 5)])
@pytest.mark.parametrize("loss", ["logistic", "softmax", "squared"])
def test_a_poor_hint_leads_to_the_optimum_and_does_not_count(loss, l1, l2):
    X, y = load("dense", loss, 0.02)
    case = Case("dense", loss, l1, l2)
    peer = SKLEARN["cd" if loss == "squared" else "saga"]
    coef, intercept = peer(case, X, y, 1e-10)
    poor = coef * np.random.default_rng(0).uniform(0.5, 1.5, coef.shape), intercept + 0.1

    judge = Judge(case, X, y).certify(*poor)
    assert -1e-12 <= judge.error(coef, intercept) <= 2 * CERTAINTY
    assert judge.error(*poor) > ACCURACY
