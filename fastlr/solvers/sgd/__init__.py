"""Stochastic gradient descent, in O(non-zeros) an epoch."""

from fastlr.solvers.sgd.solver import sgd

__all__ = ["sgd"]
