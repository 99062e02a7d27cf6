"""The Hessian of short sparse rows, with its most frequent columns eliminated exactly.

Frequent columns hold most of the entries and cause most of the bad conditioning, yet they are few.
So they and the intercept, the *head*, get a dense Cholesky factor, and conjugate gradients run on
the Schur complement over the other columns, the *tail*:

    S = H_tt - H_th inverse(H_hh) H_ht

A product with S reads each entry twice, as one with H does. Vectors over either part end with an
entry for the intercept, which in the tail is zero.
"""

from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from fastlr.matrix.columns import by_frequency
from fastlr.matrix.products import column_moments, gram
from fastlr.matrix.shards import LocalShards
from fastlr.matrix.split import Split, split_columns, transfer
from fastlr.matrix.square import submatrix
from fastlr.objective.problem import Problem
from fastlr.runtime import costs
from fastlr.runtime.types import Array

MAX_HEAD = 1024  # A larger Gram matrix is filled at the speed of memory.
# Forming the head's Gram matrix, and factoring it, may each cost so many passes.
GRAM_PASSES, CHOLESKY_PASSES = 6, 3
SHORT_ROWS = 4  # If all columns would cost so many times that, the head has half of the entries.
DAMPING = 1e-11  # This share of the diagonal is added, for the sake of singular heads.


def suits_schur(problem: Problem) -> bool:
    return not (problem.on_cluster or problem.shape[1] > 1 or problem.samples.X.is_dense())


def schur_pays(problem: Problem) -> bool:
    """Whether the rows are short enough, and many enough, for a large head to cost few passes."""
    if not suits_schur(problem):
        return False
    whole_gram = costs.sparse_gram_cost(problem.n_rows, problem.n_entries)
    largest_factor = costs.cholesky_work(MAX_HEAD / 2)
    affordable = whole_gram <= SHORT_ROWS * GRAM_PASSES * problem.pass_cost
    return affordable and largest_factor <= CHOLESKY_PASSES * problem.pass_cost


def head_size(counts: Array, n_rows: int) -> int:
    """Return how many of the columns with these falling `counts` of entries to eliminate."""
    one_pass = costs.pass_cost(counts.sum(dtype=float), n_rows, len(counts))
    entries = np.cumsum(counts[:MAX_HEAD], dtype=float)
    sides = np.arange(1.0, len(entries) + 1)
    affordable = costs.sparse_gram_cost(n_rows, entries) <= GRAM_PASSES * one_pass
    return int(np.sum(affordable & (costs.cholesky_work(sides) <= CHOLESKY_PASSES * one_pass)))


class SchurHessian:
    """The Hessian over some `features`, at the curvatures that were last set.

    Attributes
    ----------
    head, tail : ndarray
        The places in `features` of each part's columns, the most frequent first.
    matrix : ndarray
        The Hessian of the loss over the head.
    tail_diagonal : ndarray
    """

    def __init__(self, problem: Problem, features: Array) -> None:
        assert problem.data.by_columns is not None
        counts = problem.data.by_columns.counts()[features]
        order = by_frequency(counts)
        size = head_size(counts[order], problem.n_rows)
        self.head, self.tail = order[:size], order[size:]
        places = np.zeros(problem.shape[0], np.uint32)
        places[features[order]] = np.arange(1, len(order) + 1)
        parts = problem.shards.apply(
            lambda rows: split_columns(rows.X, places, size, len(self.tail))
        )
        assert isinstance(parts, LocalShards)
        self._parts = parts
        self._ends = np.cumsum([len(part.head.indptr) - 1 for part in parts.parts[:-1]])

    def set_curvatures(self, curvatures: Array) -> None:
        self._curvatures = np.empty_like(curvatures)
        self._each(_sort, curvatures, self._curvatures)
        grams = self._sum(lambda part, h: gram(part.head, h[:, None]), self._curvatures)
        self.matrix = np.ascontiguousarray(grams[:, :, 0])
        moments = self._sum(lambda part, h: column_moments(part.tail, h), self._curvatures)
        self.tail_diagonal = moments[:, 1]

    def factor(self, ridge: Array, active: Array) -> bool:
        """Factor the head over its `active` places. Return whether that succeeded."""
        matrix = submatrix(self.matrix, active)
        matrix.flat[:: len(active) + 1] += ridge[active] + DAMPING * matrix.diagonal()
        self._active = active
        self._upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
        return not failed

    def use_factor(self, active: Array, upper: Array) -> None:
        self._active, self._upper = active, upper

    def solve_head(self, right: Array) -> Array:
        solution = np.zeros(len(right))
        if len(self._active):
            forward = blas.dtrsv(self._upper, right[self._active], trans=1)
            solution[self._active] = blas.dtrsv(self._upper, forward)
        return solution

    def inverse_diagonal(self, places: Array) -> Array:
        """Return these entries of the diagonal of the head's inverse; infinite if not active."""
        units = (self._active[:, None] == places).astype(float)
        if not units.size:
            return np.full(len(places), np.inf)
        squares = np.square(blas.dtrsm(1.0, self._upper, units, trans_a=1)).sum(axis=0)
        return np.where(squares > 0, squares, np.inf)

    def to_head(self, tail_step: Array, rows: Array) -> Array:
        """Add a step's change of the slopes to `rows`, and return their gradient over the head."""
        return self._transfer(tail_step, rows, towards_head=True)

    def to_tail(self, head_step: Array, rows: Array) -> Array:
        """Do the same for a step in the head, and return the gradient over the tail."""
        gradient = self._transfer(head_step, rows, towards_head=False)
        gradient[-1] = 0
        return gradient

    def product(self, tail_step: Array) -> Array:
        """Return the Schur complement of the loss's Hessian times a step."""
        rows = self.no_change()
        return self.to_tail(-self.solve_head(self.to_head(tail_step, rows)), rows)

    def no_change(self) -> Array:
        return np.zeros(len(self._curvatures))

    def _transfer(self, step: Array, rows: Array, towards_head: bool) -> Array:
        def of_part(part: Split, curvatures: Array, own: Array) -> Array:
            source, target = (part.tail, part.head) if towards_head else (part.head, part.tail)
            out = np.zeros(target.n_columns + 1)
            transfer(source, step, curvatures, own, target, out)
            return out

        return self._sum(of_part, self._curvatures, rows)

    def _sum(self, function: Callable[..., Array], *vectors: Array) -> Array:
        return reduce(iadd, self._each(function, *vectors))

    def _each(self, function: Callable[..., Any], *vectors: Array) -> list[Any]:
        """Return `function(part, *pieces)` for each part, and its own pieces of the vectors."""
        pieces = list(zip(*(np.split(vector, self._ends) for vector in vectors), strict=True))
        return self._parts.each(lambda part, own: function(part, *own), pieces)


def _sort(part: Split, vector: Array, out: Array) -> None:
    vector.take(part.order, out=out, mode="wrap")  # The default mode would copy `out`.
