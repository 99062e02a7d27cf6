"""Rules for the step size.

With `eta0=None`, steps are scale-aware: each feature gets its own, from its size and frequency,
as if the columns had been centred and scaled. With a number they are the textbook's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fastlr.objective.losses import Loss, SquaredLoss
from fastlr.runtime.jit import inline
from fastlr.runtime.types import Array

SCHEDULES = ("auto", "optimal", "invscaling", "constant", "adaptive", "adagrad", "ftrl")

# Chosen on one-hot, text and dense data. Half or twice these does nearly as well.
HEAD_START = 1.5  # batches that "auto" counts as seen, or a rare feature's first step is too long
SMOOTHING = 0.5  # restrains that step in AdaGrad and FTRL, as the beta of McMahan's paper
FIRST_REACH = 0.25  # the share of a typical row's error that a scheduled first step removes


class Schedule(NamedTuple):
    """What the caller asks for."""

    name: str = "auto"
    eta0: float | None = None
    power: float = 0.5  # of "invscaling"
    alpha: float = 0.0  # of "optimal"
    batch_size: int = 1

    @property
    def scale_aware(self) -> bool:
        return self.eta0 is None and self.name != "optimal"

    @property
    def by_feature(self) -> bool:
        return self.name in ("adagrad", "ftrl")

    @property
    def is_plain(self) -> bool:
        """Whether steps change so slowly that they can be held still over many rows."""
        return self.name == "auto" and self.scale_aware and self.batch_size == 1

    @property
    def cools(self) -> bool:
        """Whether a fit may fade its last steps out. Those that the caller spells out stand."""
        return self.scale_aware and (self.name == "auto" or self.by_feature)


class Recipe(NamedTuple):
    """What is minimised, for each unit of weight, and by what steps."""

    loss: Loss
    l1: float
    l2: float
    factors: Callable[[Array], tuple[Array, Array]] | None  # of those two, for some columns
    intercept: bool
    standardize: bool = False
    schedule: Schedule = Schedule()


class Profile(NamedTuple):
    """What the rows so far look like, once their columns are scaled."""

    n_rows: int  # in this batch
    length: float  # the mean number of non-zeros in a row
    spread: float  # the sum of the square roots of the features' frequencies
    overlap: float  # the sum of their powers of 3/2
    slope: float  # the size of a typical slope of the loss


class Rule(NamedTuple):
    """The kernel's view: a feature's inverse step is its scale times the level, which is

    `floor + gain * (origin + progress) ** power`, and progress is the number of steps so far.
    """

    gain: float
    power: float = 0.0
    origin: float = 1.0
    floor: float = 0.0
    batch_size: int = 1
    by_energy: bool = False  # progress is the sum of the squared slopes instead
    head_start: float = 0.0  # rows, which add to that sum at its rate so far
    by_feature: bool = False  # the scale is multiplied by AdaGrad's root
    keeps_l2: bool = False  # the L2 penalty so far adds to the inverse step
    by_mean: bool = False  # a mini-batch takes one step along its mean gradient, not its sum
    explicit_l2: bool = False  # L2 is a gradient step, not a proximal one
    damped: bool = False
    least_bend: float = 0.0  # in damping, the curvature is at least this times the slope
    smoothing: float = 0.0


def choose_rule(recipe: Recipe, profile: Profile) -> Rule:
    schedule, curvature = recipe.schedule, recipe.loss.lipschitz
    name, eta0, power, alpha, _ = schedule
    batch_size = min(schedule.batch_size, profile.n_rows)
    gain = math.sqrt(profile.length) / profile.slope
    rule = Rule(1.0, batch_size=batch_size)
    if schedule.by_feature:
        rule = rule._replace(by_feature=True, keeps_l2=name == "ftrl")
        if eta0 is None:
            return rule._replace(gain=gain, smoothing=SMOOTHING * profile.slope)
        return rule._replace(gain=1 / eta0, smoothing=1.0 if name == "ftrl" else 1e-10)

    power = power if name == "invscaling" else 0.0
    if schedule.scale_aware:
        # The rows of a mini-batch can overshoot together, along the features that they share.
        floor = (batch_size - 1) * curvature * profile.overlap / 2
        least_bend = 0.0 if isinstance(recipe.loss, SquaredLoss) else 0.5
        rule = rule._replace(floor=floor, damped=True, least_bend=least_bend)
        if name != "auto":
            return rule._replace(gain=curvature * profile.spread / FIRST_REACH, power=power)
        rule = rule._replace(origin=profile.slope**2 / 4, head_start=HEAD_START * profile.n_rows)
        return rule._replace(gain=gain, power=0.5, by_energy=True, keeps_l2=True)

    if name == "optimal" or eta0 is None:  # Bottou's first step, as in scikit-learn
        rule = rule._replace(gain=alpha, power=1.0, origin=alpha**-0.75)
    else:
        rule = rule._replace(gain=1 / eta0, power=power)
    shared_l2 = not (recipe.factors or recipe.standardize)
    stable = shared_l2 and 2 * recipe.l2 < rule.gain * rule.origin**rule.power
    return rule._replace(by_mean=True, explicit_l2=stable)


@inline
def level_at(
    rule: Rule, clock: float, energy: float, count: int, warmth: float
) -> tuple[float, float]:
    """Return the factors of scale and of L2 in the stiffness for a step on `count` rows."""
    progress = rule.origin + (energy if rule.by_energy else clock / rule.batch_size)
    if rule.by_energy:
        progress *= 1 + rule.head_start / (clock + 1)
    if rule.power == 0.5:
        progress = math.sqrt(progress)
    elif rule.power != 1:
        progress = progress**rule.power if rule.power else 1.0
    level = rule.floor + progress * rule.gain * (count if rule.by_mean else 1) / warmth
    return level, 0.0 if rule.keeps_l2 else -clock - (count if rule.explicit_l2 else 0)
