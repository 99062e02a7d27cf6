"""Names for the columns that a warning blames, before the model has its `feature_names_`."""

from typing import Any

from fastlr.results import Fit


def names_to_blame(fits: list[Fit], features: dict[str, Any]) -> Any:
    """Return the names of the columns of `coef_`, from the attributes that describe X.

    Naming every level of a frame takes time, so this is None unless some fit blames a column.
    """
    if not any(fit.limiting_features for fit in fits):
        return None
    if "_encoding" in features:
        return features["_encoding"].names()
    return features.get("feature_names_in_")
