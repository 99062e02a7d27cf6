"""One Newton iteration of `cd`: builds a subproblem on a working set, and minimises it.

A subproblem on the columns costs little to set up, and an unknown number of passes. A
factorisation has a known cost. So columns come first, until their passes would have paid for one.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastlr.convergence.estimates import curvature_shares, mean_gap
from fastlr.convergence.iterate import SMALL_SIDE, Iterate, Settings
from fastlr.linalg.schur import schur_pays
from fastlr.linalg.sparse_cholesky import sparse_cholesky_cost, suits_sparse_cholesky
from fastlr.matrix.shuffle import Shuffler
from fastlr.objective.point import Point
from fastlr.runtime import costs
from fastlr.runtime.types import Array
from fastlr.solvers.cd.columns import ColumnSubproblem
from fastlr.solvers.cd.damping import choose_damping
from fastlr.solvers.cd.gram import GramSubproblem
from fastlr.solvers.cd.matrix_free import MatrixFreeSubproblem
from fastlr.solvers.cd.qr import QrSubproblem
from fastlr.solvers.cd.rare_block import RareBlockSubproblem, rare_block_pays
from fastlr.solvers.cd.relaxation import relaxed_duals
from fastlr.solvers.cd.schur import SchurSubproblem
from fastlr.solvers.cd.sparse_cholesky import SparseCholeskySubproblem
from fastlr.solvers.cd.subproblem import Subproblem
from fastlr.solvers.cd.working_set import choose, needs_caution
from fastlr.solvers.newton import Move, Step, newton

SUBPROBLEMS = (
    GramSubproblem,
    ColumnSubproblem,
    SparseCholeskySubproblem,
    MatrixFreeSubproblem,
    QrSubproblem,
    SchurSubproblem,
    RareBlockSubproblem,
)

LAST_GAIN = 1e-10  # An exact step that gains this share of the objective leaves about its square.
USUAL_PASSES = 20.0  # over the columns of one subproblem
SPARSE_FACTORISATIONS = 2  # in one subproblem
MAX_CLUSTER_SIDE = 2000  # Sending a larger Gram matrix from each block takes as long as iterating.
NEGLIGIBLE = 1e-4  # See `ColumnSubproblem`.
# Gram matrices solve exactly. If so many still leave the gap open, or so many do once the gains are
# within the goal, then they are losing too many digits.
MAX_GRAMS, MAX_IDLE_GRAMS = 40, 3
FAR = 200  # A gain of this many times the goal will be followed by tighter, slower subproblems.
SLOWING, EASING = 2.5, 0.5  # the passes of the next subproblem over the last's, if far and if not
FACTORED_STEPS = 4  # With factorisations the fit would end in about so many more iterations.
SLOW_PASSES = 48  # Relaxed duals take about so many, so they only shorten slower subproblems.
RELAXATION_FACTOR = 2.0
SLOW_GAIN, NEAR, SLIGHT_CHANGE, PRUNING_FACTOR = 0.25, 0.1, 0.5, 100  # See `_learn`.


def cd(start: Point, settings: Settings, kind: type[Subproblem] | None = None) -> Iterator[Iterate]:
    """`kind` overrules the choice of how to hold the Hessian."""
    solver = _ProximalNewton(start, settings, kind)
    return map(solver.with_duals, newton(start, solver.minimise))


class _ProximalNewton:
    def __init__(self, start: Point, settings: Settings, kind: type[Subproblem] | None) -> None:
        self._problem, self._settings, self._kind = start.problem, settings, kind
        self._cautious = needs_caution(start)
        self._shares = curvature_shares(start.problem, settings.tol)
        shuffle = Shuffler(settings.seed).shuffle
        self._arrange = shuffle if settings.selection == "random" else np.asarray
        self._damp = choose_damping(start.problem)
        self._may_be_sparse = suits_sparse_cholesky(start.problem)
        self._iterative = SchurSubproblem if schur_pays(start.problem) else ColumnSubproblem
        # With an L2 part the gap is quadratic in the slopes, and soon closes.
        plain = not (start.problem.has_unpenalised or start.problem.loss.in_pieces)
        self._may_relax = plain and not start.problem.penalty.l2.any()
        self._relaxation_factor, self._most_passes = RELAXATION_FACTOR, 0
        self._forecast = USUAL_PASSES  # for the next subproblem on columns
        self._all_passes = self._last_passes = self._n_grams = self._n_idle_grams = 0
        self._negligible, self._last_gain = NEGLIGIBLE, math.inf

    def minimise(self, point: Point, last: Move) -> Step:
        problem, exact_model = self._problem, self._problem.loss.constant_hessian
        point.evaluate("value", "loss_gradient")
        working_set = choose(point, self._cautious)
        model = self._subproblem(self._damp(point, last), working_set)
        goal = self._settings.tol * point.value / 2
        relaxation = self._relaxation_factor * self._relaxes
        decrease, remaining = model.minimise(self._arrange, goal, self._shares, relaxation)
        self._learn(model, decrease / goal if goal else math.inf, last)
        direction = np.zeros(problem.shape)
        direction.ravel()[working_set] = model.x - model.origin

        # An exact solve leaves only rounding, which the certificate is the one to judge.
        if remaining <= goal or (model.exact and decrease <= goal):
            remaining = 0.0
        if not exact_model and not problem.smooth:
            remaining = max(remaining, decrease)  # The L1 gap is linear in the model's own error.
        cheap = isinstance(model, GramSubproblem) and self._forecast == USUAL_PASSES
        cheap &= problem.has_unpenalised or decrease > LAST_GAIN * point.value
        return Step(direction, max(decrease, 0.0), remaining, cheap, route=model.route)

    def with_duals(self, iterate: Iterate) -> Iterate:
        """Look for a better dual point, for as long as a part of the next subproblem would take."""
        if not self._relaxes:
            return iterate
        point, tol = iterate.point, self._settings.tol
        penalty, goal = point.problem.penalty, tol * point.value
        if self._relaxation_factor * mean_gap(penalty, point.table, point.loss_gradient) > goal:
            return iterate
        duals, gap = relaxed_duals(point, tol, self._most_passes, self._arrange)
        if duals is None:
            self._relaxation_factor *= 2
        return iterate._replace(duals=duals, estimate=gap / point.value)

    @property
    def _relaxes(self) -> bool:
        return self._may_relax and self._most_passes >= SLOW_PASSES

    def _subproblem(self, point: Point, working_set: Array) -> Subproblem:
        kind, max_passes = (self._kind, math.inf) if self._kind else self._cheapest(working_set)
        if kind is SchurSubproblem:
            return SchurSubproblem(point, working_set, max_passes, self._all_passes)
        if not issubclass(kind, ColumnSubproblem):
            return kind(point, working_set)
        expected = self._forecast if kind.exact else self._last_passes
        return kind(point, working_set, max_passes, expected, self._negligible)

    def _cheapest(self, working_set: Array) -> tuple[type[Subproblem], float]:
        """Return a kind of subproblem, and the passes after which it should give way."""
        problem, (size, width) = self._problem, self._problem.shape
        features = working_set // width
        distinct = np.unique(features) if width > 1 else features
        if self._settings.low_memory:
            return GramSubproblem if size * width <= SMALL_SIDE else MatrixFreeSubproblem, math.inf
        if problem.data.by_columns is None:
            small = len(distinct) * width <= MAX_CLUSTER_SIDE
            return GramSubproblem if small else MatrixFreeSubproblem, math.inf

        counts = problem.data.by_columns.counts()
        one_pass = costs.pass_cost(counts[features].sum(dtype=float), 0, 2 * len(features))
        gram = costs.gram_cost(problem.n_rows, counts[distinct].sum(dtype=float), len(distinct))
        known = problem.data.known_hessian.covers(distinct[distinct < size - 1])
        dense = 0.0 if known else problem.hessian_cost(gram, len(distinct), len(working_set))
        sparse = math.inf
        if self._may_be_sparse:
            sparse = SPARSE_FACTORISATIONS * sparse_cholesky_cost(counts[features], problem.n_rows)
        if not costs.should_factor(min(dense, sparse), self._forecast * one_pass):
            return self._iterative, 2 * min(dense, sparse) / one_pass
        return (
            GramSubproblem if dense <= sparse else SparseCholeskySubproblem,
            2 * sparse / one_pass,
        )

    def _learn(self, model: Subproblem, gain: float, last: Move) -> None:
        """Note what a subproblem took to minimise, and its `gain` as a multiple of the goal."""
        # Gains should shrink fast near the end, or once steps barely change the curvatures.
        # If they do not, the dropped entries may be the cause.
        settled = gain < NEAR or last.curvature_change < SLIGHT_CHANGE
        if settled and gain > SLOW_GAIN * self._last_gain:
            self._negligible /= PRUNING_FACTOR
        self._last_gain = gain
        if isinstance(model, GramSubproblem):
            self._n_grams += 1
            self._n_idle_grams += gain < 1
            if self._n_grams >= MAX_GRAMS or self._n_idle_grams >= MAX_IDLE_GRAMS:
                self._kind = QrSubproblem
        elif isinstance(model, SparseCholeskySubproblem):
            self._may_be_sparse = not model.failed
        elif isinstance(model, ColumnSubproblem | SchurSubproblem):
            if isinstance(model, ColumnSubproblem) and rare_block_pays(model):
                self._iterative = RareBlockSubproblem
            self._all_passes += model.passes
            self._last_passes = model.passes
            self._most_passes = max(self._most_passes, model.passes)
            slowing = gain > FAR and model.passes > USUAL_PASSES
            coming = model.passes * (SLOWING if slowing else EASING)
            self._forecast = max(self._forecast, coming, self._all_passes / FACTORED_STEPS)
