"""The kinds of sandwich: White's, MacKinnon and White's corrections of it, and the clustered."""

from typing import Any, Literal, NamedTuple

import numpy as np

from fastlr.inference.information import Covariance, Information, Meat
from fastlr.inference.weights import Weighting
from fastlr.runtime.types import Array, members
from fastlr.validation.values import check_choice

type CovType = Literal["auto", "model", "robust", "HC0", "HC1", "HC3", "cluster"]

FULL_LEVERAGE = 1 - 1e-8
NEGLIGIBLE_SHARE = 1e-8  # of a variance


class Method(NamedTuple):
    """How the covariance is to be estimated."""

    cov: str
    counts: Array  # how many observations each row stands for
    clusters: Array | None = None  # each row's, numbered from 0

    @property
    def n_clusters(self) -> int | None:
        return None if self.clusters is None else len(np.unique(self.clusters[self.counts > 0]))


def check_method(cov: str, groups: Any, weighting: Weighting) -> Method:
    check_choice(cov, "cov", members(CovType))
    if cov == "auto":
        cov = "cluster" if groups is not None else "HC0" if weighting.needs_sandwich else "model"
    if cov == "cluster" and groups is None:
        raise ValueError("cov='cluster' needs groups, which gives each row's cluster.")
    if cov != "cluster" and groups is not None:
        raise ValueError(f"cov={cov!r} would ignore groups. Use cov='cluster', or drop them.")
    clusters = None if groups is None else _number_groups(groups, len(weighting.counts))
    method = Method("robust" if cov == "HC0" else cov, weighting.counts, clusters)
    if method.n_clusters == 1:
        raise ValueError("groups must have at least 2 clusters with weight, but it has 1.")
    return method


def _number_groups(groups: Any, n_rows: int) -> Array:
    # In a list of strings, NumPy would turn a NaN into "nan".
    labels = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups has shape {labels.shape}, but X has {n_rows} rows.")
    try:
        found, clusters = np.unique(labels.ravel(), return_inverse=True)
        if not (np.ma.is_masked(groups) or (found != found).any()):
            return clusters
    except TypeError:
        pass
    raise ValueError("groups has missing labels (NaN or None), or labels of mixed types.")


def sandwich(information: Information, method: Method, rank: int) -> tuple[Covariance, Array]:
    """Return what `Information.covariance` does, for a design of this `rank`."""
    slopes = information.point.per_row("slopes")[:, 0]
    n_obs, n_clusters = method.counts.sum(), method.n_clusters
    if n_clusters:
        correction = n_clusters / (n_clusters - 1) * (n_obs - 1) / (n_obs - rank)
        return information.covariance(Meat(slopes * np.sqrt(correction), method.clusters))
    # A row that counts k times is k rows, each with a k-th of its slope and of its leverage.
    counts = np.where(method.counts > 0, method.counts, 1)
    factors = slopes / np.sqrt(counts)
    if method.cov == "HC3":
        return _jackknife(information, factors, information.leverages() / counts)
    if method.cov == "HC1":
        factors *= np.sqrt(n_obs / (n_obs - rank))
    return information.covariance(Meat(factors))


def _jackknife(
    information: Information, factors: Array, leverages: Array
) -> tuple[Covariance, Array]:
    """Leave out the terms that rest on a row of full leverage, since its residual is 0 / 0."""
    is_alone = leverages > FULL_LEVERAGE
    meat = Meat(factors / np.where(is_alone, np.inf, 1 - leverages))
    covariance, inflation = information.covariance(meat)
    if not is_alone.any():
        return covariance, inflation
    curvatures = information.point.per_row("curvatures")[:, 0]
    part, _ = information.covariance(Meat(np.sqrt(curvatures * is_alone)))
    whole, _ = information.covariance(None)
    kept = part.matrix.diagonal() <= NEGLIGIBLE_SHARE * whole.matrix.diagonal()
    return covariance.take(kept), inflation[kept]
