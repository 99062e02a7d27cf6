"""Stochastic gradient descent, in O(non-zeros) an epoch.

A `state` holds the `records` of the features. For each batch, a `descent` takes a `census`, picks
one of the `rules` and any `centring`, and runs the one loop over rows, in `steps`.

The default rule changes its steps slowly, so they are set between stretches of rows, and all
features share one penalty. Anything else needs `upkeep` of the records at every row.
"""

from fastlr.solvers.sgd.solver import sgd

__all__ = ["sgd"]
