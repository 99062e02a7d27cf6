"""Steers one problem through the epochs: its start, its proximal term and its estimated gap."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import count

import numpy as np

from fastlr.convergence.estimates import estimate_gap
from fastlr.convergence.iterate import ROUGH_TOL, Iterate, Settings
from fastlr.matrix.columns import Compact
from fastlr.matrix.products import multiply_transposed
from fastlr.objective.hessian import mean_diagonals
from fastlr.objective.point import Point, scored_at
from fastlr.objective.problem import Problem
from fastlr.runtime import lanes
from fastlr.runtime.simd import LANES
from fastlr.runtime.threads import Pool
from fastlr.runtime.types import TINY, Array
from fastlr.solvers.dual_cd.epochs import Epochs, Lane, has_short_rows
from fastlr.solvers.dual_cd.kernels import NORM, TARGET, WEIGHT, move_centre
from fastlr.solvers.dual_cd.replicas import count_replicas

RELAXATION = 0.75  # Understating q over-relaxes the ill-conditioned rows. It is stable above 0.5.
WELL_CONDITIONED = 3.0  # Below this mean condition number, only the intercept gets a proximal term.
FIRST_SHARE = 0.025  # The proximal term starts at this share of each feature's curvature.
MOMENTUM, FIRST_MOMENTUM_EPOCH = 0.6, 5  # The centre runs ahead by this share of a step at most.
# Common features are often collinear, and then only l2 resists. So beyond this many times the
# median curvature a feature is held less than in proportion, by this power.
COMMON, COMMON_POWER = 10, 0.75
INTERCEPT_SHARE = 0.1  # The intercept adds this share to the mean q.
INTERCEPT_VISITS = 100  # But however small q is, an epoch can correct it about so many times.
RENEW_AT = (2, 5)  # The curvatures settle as the fit goes on, so these epochs measure them again.
# The proximal term is weakened if it holds this many times an epoch's gain, and strengthened if the
# gain is this many times what it holds.
TOO_STRONG, TOO_WEAK = 5, 15
WEAKER, STRONGER = 0.25, 3
SMALL_GAIN = 0.05  # as a share of the objective
FIRST_ADAPTATION = 4  # Earlier epochs gain too much to say whether the proximal term suits.
CAUTION = 2  # A certificate that fails costs more than an epoch too many.
RECOMPUTE_EVERY = 12  # epochs, since float32 coefficients drift away from their slopes
LEAST_RATE, MAX_RATE = 1 / 6, 0.6  # The estimate of the gap assumes a linear rate between these.


def dual_cd(start: Point, settings: Settings) -> Iterator[Iterate]:
    problem, n = start.problem, start.problem.shape[1]
    _, y, weights, offset = problem.samples
    is_held = not _is_well_conditioned(start)
    compact, epochs = _epochs(problem, settings, is_held)
    warm = _is_warm(start)
    lane = epochs.join(offset, cold=not warm)
    point = start
    try:
        lane.records[:, 2 * n + TARGET], lane.records[:, 2 * n + WEIGHT] = y, weights
        proximal = _ProximalTerm(start, compact, lane, epochs, is_held)
        if warm:
            proximal.resume(start)
        scores, value, last_gain = lane.records[:, :n], np.inf, np.inf
        for epoch in count(1):
            gain = lanes.together(_run, id(epochs), (epochs, lane, problem.pool), patient=True)
            held, gap = proximal.move_centre(ahead=epoch >= FIRST_MOMENTUM_EPOCH)
            point = _LazyPoint(problem, proximal)
            renews = proximal.on_features and epoch in RENEW_AT
            renews &= not problem.loss.constant_hessian
            # Once the gains are small, the objective is known well enough.
            if gain > SMALL_GAIN * value or epoch == 1 or renews:
                at_dual = scored_at(problem.samples, problem.loss, scores)
                value = max(at_dual.loss + proximal.penalty_value(), TINY)
            rate = min(max(gain / last_gain if last_gain else 0.0, LEAST_RATE), MAX_RATE)
            last_gain = gain
            yield Iterate(
                point, (CAUTION * gain * rate / (1 - rate) + gap) / value, dual_scores=scores
            )

            if epoch % RECOMPUTE_EVERY == 0 and lane.w.dtype == np.float32:
                proximal.recompute()
            if renews:
                proximal.renew(at_dual.curvatures, proximal.share)
            elif proximal.on_features and epoch >= FIRST_ADAPTATION:
                if held > TOO_STRONG * gain:
                    proximal.renew(None, proximal.share * WEAKER)
                elif gain > TOO_WEAK * max(held, gap):
                    proximal.renew(None, min(proximal.share * STRONGER, n))
    finally:
        point.table  # noqa: B018  It must be read before the lane is cleared.
        epochs.leave(lane)


def _is_well_conditioned(start: Point) -> bool:
    problem = start.problem
    assert problem.data.by_columns is not None
    total = problem.data.by_columns.row_norms @ start.per_row("curvatures").max(axis=1)
    mean = total / np.count_nonzero(problem.samples.weights)
    return bool(mean <= WELL_CONDITIONED * problem.penalty.l2[:-1].min())


def _epochs(problem: Problem, settings: Settings, is_held: bool) -> tuple[Compact, Epochs]:
    """Return the rows, and the epochs that this problem shares with other lanes, or its own."""
    X, loss, pool = problem.samples.X, problem.loss, problem.pool
    by_columns = problem.data.by_columns
    assert by_columns is not None
    has_offset, rounded = bool(len(problem.samples.offset)), settings.tol >= ROUGH_TOL
    alone = not lanes.in_lane() or X.is_dense()
    uniform = alone and loss.n_outputs == 1 and not (is_held or has_short_rows(X))
    uniform = uniform and not np.ptp(problem.penalty.l2[:-1])
    # Such a problem takes too few epochs to repay a copy.
    compact = by_columns.uncopied() if uniform else by_columns.compact(rounded, pool)
    dtype = np.float32 if rounded else np.float64
    make = partial(Epochs, compact.X, loss, 1 if alone else LANES, dtype, has_offset, settings.seed)
    if not alone:
        return compact, lanes.shared((id(compact), type(loss).__name__, has_offset), make)
    epochs = make(uniform)
    # Updates that arrive late slow an ill-conditioned problem by more than threads gain.
    if not is_held and epochs.batch_size > 1 and (size := count_replicas(compact.X, pool)) > 1:
        epochs.replicate(by_columns.counts()[compact.features], pool, size)
    return compact, epochs


def _run(requests: list[tuple[Epochs, Lane, Pool]]) -> list[float]:
    epochs, _, pool = requests[0]
    return epochs.run([lane for _, lane, _ in requests], pool).tolist()


def typical(values: Array) -> float:
    """Return the median of a sample of the values that are not zero."""
    values = values[values > 0]
    return float(np.median(values[:: len(values) // 1000 + 1])) if len(values) else 0.0


def _is_warm(start: Point) -> bool:
    """Whether the slopes at `start` are a better dual point than zero."""
    if not start.table[:-1].any():
        return False
    gap = estimate_gap(start.problem.penalty, start.table, start.loss_gradient[:-1], start.value)
    return gap < start.value


class _LazyPoint(Point):
    """Most epochs' coefficients are never read, so they are only copied when they are."""

    def __init__(self, problem: Problem, source: _ProximalTerm) -> None:
        self.problem, self._source = problem, source

    @cached_property
    def table(self) -> Array:  # type: ignore[override]
        return self._source.table()


class _ProximalTerm:
    """The coefficients under the extra penalty `sum(strengths * (w - centre)^2) / 2`.

    Its vectors follow the compact matrix's order of features.
    """

    def __init__(
        self, start: Point, compact: Compact, lane: Lane, epochs: Epochs, is_held: bool
    ) -> None:
        problem = self._problem = start.problem
        self._compact, self._lane = compact, lane
        # How many updates of a feature are under way at once, in a batch and on the threads.
        self._overlaps = epochs.replicas.overlaps if epochs.replicas else np.ones(1)
        if epochs.batch_size > 1:
            assert problem.data.by_columns is not None
            densities = problem.data.by_columns.counts()[compact.features] / problem.n_rows
            self._overlaps = self._overlaps * (1 + (epochs.batch_size - 1) * densities)
        self._l2 = problem.penalty.l2[compact.features]
        self.on_features = is_held or epochs.batch_size > 1
        lane.w[-1] = start.table[-1]
        self._held = slice(None) if self.on_features else slice(-1, None)
        self._centre = lane.w[self._held].astype(np.float64, order="C")
        self._last, self._strengths = self._centre.copy(), np.ones(len(self._centre))
        self._fresh = True
        curvature = float(mean_diagonals(start.per_row("curvatures")).sum())
        self._least_step = INTERCEPT_VISITS / curvature if curvature > 0 else 0.0
        if self.on_features:
            self.renew(start.per_row("curvatures"), FIRST_SHARE * max(problem.shape[1] / 2, 1))
        else:
            lane.steps[:] = steps = 1 / self._l2
            self._set_strengths(np.zeros(1), self._norms(steps))

    def table(self) -> Array:
        table = np.zeros(self._problem.shape)
        table[self._compact.features] = self._last if self.on_features else self._lane.w
        table[-1] = self._last[-1]
        return table

    def penalty_value(self) -> float:
        w = self._last if self.on_features else self._lane.w
        return float(np.einsum("j,jc,jc->", self._l2, w, w)) / 2

    def renew(self, curvatures: Array | None, share: float) -> None:
        """Hold each feature by this share of its curvature, which the rows' `curvatures` renew."""
        if curvatures is not None:
            diagonal = self._compact.diagonal(mean_diagonals(curvatures), self._problem.pool)
            common = COMMON * typical(diagonal)
            self._profile = diagonal**COMMON_POWER * common ** (1 - COMMON_POWER)
        self.share = share
        strengths = share * self._profile
        self._lane.steps[:] = steps = 1 / (self._l2 + strengths)
        self._set_strengths(strengths, self._norms(steps))

    def _norms(self, steps: Array) -> Array:
        """Return each row's q."""
        norms = self._compact.norms(steps * self._overlaps, self._problem.pool)
        return np.where(self._problem.samples.weights > 0, norms, 0.0)

    def _set_strengths(self, strengths: Array, norms: Array) -> None:
        """Hold the intercept too, and move the coefficients to where the slopes now put them."""
        lane, n = self._lane, self._problem.shape[1]
        self._mean_norm = typical(norms)
        step = max(INTERCEPT_SHARE * self._mean_norm, self._least_step) / self._overlaps[-1] or 1.0
        strengths[-1] = 1 / step
        lane.steps[-1] = step * self._problem.intercept
        lane.records[:, 2 * n + NORM] = RELAXATION * (norms + self._overlaps[-1] * lane.steps[-1])
        if not self._fresh:
            l2, w = self._l2[self._held], lane.w[self._held]
            factors = (l2 + self._strengths) / (l2 + strengths)
            w[:] = self._centre + (w - self._centre) * factors[:, None]
        self._strengths, self._fresh = strengths, False

    def recompute(self) -> None:
        """Put the coefficients where the slopes say that they are."""
        lane, n = self._lane, self._problem.shape[1]
        forces = -multiply_transposed(self._compact.X, lane.records[:, n : 2 * n].copy())
        forces[self._held] += self._strengths[:, None] * self._centre
        lane.w[:] = forces * lane.steps[:, None]

    def resume(self, start: Point) -> None:
        """Take the slopes at `start`, centre the term there, and move the coefficients to suit."""
        lane, n, features = self._lane, self._problem.shape[1], self._compact.features
        lane.records[:, :n] = start.per_row("scores")
        lane.records[:, n : 2 * n] = start.per_row("slopes")
        table = start.table[features]
        lane.w[:] = table - start.gradient[features] * lane.steps[:, None]
        self._centre, self._last = table[self._held], table[self._held].copy()

    def move_centre(self, ahead: bool) -> tuple[float, float]:
        """Return the term's value, and what it adds to the duality gap."""
        distance = self._lane.w[-1] - self._centre[-1]
        w, l2 = self._lane.w[self._held], self._l2[self._held]
        held, gap = move_centre(w, self._centre, self._last, l2, self._strengths, MOMENTUM * ahead)
        # The certificate will have to make the slopes sum to zero.
        imbalance = self._strengths[-1] ** 2 * float(distance @ distance)
        return held, gap + imbalance * self._mean_norm / 2
