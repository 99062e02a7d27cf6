"""Stochastic gradient descent."""

from fastlr.solvers.cd.outer import cd as sgd

__all__ = ["sgd"]
