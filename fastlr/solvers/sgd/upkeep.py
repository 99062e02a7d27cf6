"""Prepares the records for a recipe with a penalty for each feature, or steps set at every row."""

import numpy as np

from fastlr.matrix.layouts import Layout, OnesRows
from fastlr.runtime import memory
from fastlr.runtime.types import Array
from fastlr.solvers.sgd.census import mean_and_variance
from fastlr.solvers.sgd.records import GRADIENTS, L1, L2, N_MOMENTS, N_OWN, PIVOT, Records, retune
from fastlr.solvers.sgd.rules import Recipe, Rule, level_at
from fastlr.solvers.sgd.state import State, Totals


def widen_records(state: State, X: Layout, recipe: Recipe) -> None:
    """Give all records the fields that this batch is the first to need."""
    records, totals = state.records, state.totals
    if not totals.n_batches:
        totals.l1, totals.l2 = recipe.l1, recipe.l2
    if not (records.moments.size or isinstance(X, OnesRows)):
        state.records = records = records._replace(moments=_new_table(records, N_MOMENTS))
        records.moments[records.mass > 0, PIVOT] = 1
    shared = (totals.l1, totals.l2) == (recipe.l1, recipe.l2) and not recipe.factors
    plain = shared and recipe.schedule.is_plain and not (recipe.standardize or totals.average)
    if not (records.need_upkeep or plain):
        state.records = records._replace(own=_new_table(records, N_OWN))
        state.records.own[:, :GRADIENTS] = totals.l1, totals.l2


def _new_table(records: Records, fields: int) -> Array:
    memory.require(fields * len(records.mass), "The state of SGD")
    return np.zeros((len(records.mass), fields))


def start_upkeep(
    records: Records,
    totals: Totals,
    columns: Array | slice,
    scales: Array,
    recipe: Recipe,
    rule: Rule,
) -> None:
    """Give the batch's features their own penalties and first steps, at the same coefficients."""
    held, own = np.flatnonzero(scales[:-1] > 0), records.own
    l1, l2 = np.array(recipe.l1), np.array(recipe.l2)
    if recipe.factors and len(held):
        factors = recipe.factors(held if isinstance(columns, slice) else columns[held])
        l1, l2 = l1 * factors[0], l2 * factors[1]
    if recipe.standardize:
        variance = mean_and_variance(records, held)[1]
        variance[variance == 0] = recipe.intercept  # a constant stays penalised
        l1, l2 = l1 * np.sqrt(variance), l2 * variance
    totals.settle(records, scales)
    old = totals.penalty(records._replace(own=own.copy()))
    own[:, L1][held], own[:, L2][held], own[-1, :GRADIENTS] = l1, l2, 0

    if rule.by_feature:
        gradients = own[:, GRADIENTS]
        if recipe.schedule.scale_aware:  # a new feature starts with its share of the slopes so far
            new = np.flatnonzero(gradients == 0)
            gradients[new] = totals.energy / totals.mass * records.mass[new] * scales[new] ** 2
        scales = scales * (rule.smoothing * scales + np.sqrt(gradients))
    level, ridge = level_at(rule, totals.clock, totals.energy, rule.batch_size, 1.0)
    stiffness = level * scales + ridge * own[:, L2] * (scales > 0)
    new_penalty = totals.penalty(records)
    retune(records.live.ravel(), recipe.loss, stiffness, 1.0, old, new_penalty, totals.clock)
