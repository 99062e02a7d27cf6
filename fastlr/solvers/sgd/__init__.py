"""Stochastic gradient descent, in O(non-zeros) an epoch.

`training` runs epochs on a `state`, which holds the `records` of the features. For each batch,
`epoch` updates the features' `statistics`, takes the learning rate from `schedules`, applies any
`centring`, and calls the loop over rows in `kernels`.
"""

from fastlr.solvers.sgd.solver import sgd

__all__ = ["sgd"]
