"""What a row's weight means. The coefficients are the same either way, but not their errors."""

from typing import Any, Literal, NamedTuple

import numpy as np

from fastlr.runtime.types import Array, members
from fastlr.validation.values import check_choice, check_weights

type WeightType = Literal["auto", "frequency", "sampling", "precision"]


class Response(NamedTuple):
    """What is known of the rows' outcomes, beside the targets and weights of the loss."""

    sample_weight: Any  # as the caller gave it
    event: Any = None  # the class whose odds are modelled
    events: Array | None = None  # how many each row has
    trials: Array | None = None
    log_orderings: Array | None = None  # of each row's events among its trials
    class_weighted: bool = False


class Weighting(NamedTuple):
    kind: str | None  # of the sample weights; None if there are none
    weights: Array  # of the loss
    counts: Array  # how many observations each row stands for
    needs_sandwich: bool

    @property
    def n_obs(self) -> float:
        return float(self.counts.sum())


def check_weighting(weights: Array, response: Response, kind: str, cov: str) -> Weighting:
    """Interpret the `weights` of the loss: sample weights, times class weights, times trials."""
    check_choice(kind, "weight_type", members(WeightType))
    given = check_weights(response.sample_weight, len(weights))
    if kind == "auto":
        kind = "frequency" if cov == "model" or (given == np.rint(given)).all() else "sampling"
    if kind == "sampling" and cov == "model":
        raise ValueError("Sampling weights have no model-based standard errors. Leave cov='auto'.")
    trials = 1 if response.trials is None else np.maximum(response.trials, 1)
    needs_sandwich = kind == "sampling" or (response.class_weighted and cov != "model")
    counts = (weights > 0).astype(float)
    if kind == "frequency":
        counts = counts * given if needs_sandwich else weights / trials
    if needs_sandwich:  # The scale of such weights means nothing.
        weights = weights / weights.sum() * (counts * trials).sum()
    is_weighted = response.sample_weight is not None
    return Weighting(kind if is_weighted else None, weights, counts, needs_sandwich)
