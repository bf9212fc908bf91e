"""A rule for each sample of a Wasserstein ball, affine in the parameters and in t, the cost of the move there.

Each rule keeps its rows wherever its sample may go, for every t from that cost up to the cost of the longest move.
It is conservative: the best recourse is never dearer.
"""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from robustopt.ambiguity.family import Bound
from robustopt.ambiguity.ground import dot_runs
from robustopt.ambiguity.loss import Maximum, add_threshold
from robustopt.ambiguity.wasserstein import WassersteinBall
from robustopt.conic.builder import Builder
from robustopt.conic.limits import check_size
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Matrix,
    add,
    as_constants,
    at,
    empty,
    picker,
    repeated,
    scale_rows,
    stack,
    sum_rows,
    weighted,
)
from robustopt.counterparts.pieces import as_maximum, random_part
from robustopt.policies.rule import AffineRule
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import Decision, UncertainProgram
from robustopt.problem.rows import UncertainRows

MOST_NONZEROS = 25_000_000


class SampleRules(Bound):
    """``program`` has the objective and the rows with recourse. Its first stage is the builder's first columns.

    Raises ``SizeLimitError`` if the estimated coefficient count exceeds ``size_limit``.
    """

    def __init__(self, program: UncertainProgram, outlook: Outlook, size_limit: int = MOST_NONZEROS) -> None:
        assert isinstance(outlook.ambiguity, WassersteinBall)
        self._outlook, self._ball, self._ground = outlook, outlook.ambiguity, outlook.ambiguity.ground
        self._rule, self._adaptive = AffineRule(program), np.flatnonzero(program.adaptive)
        ground, static = self._ground, self._rule.static
        self._count, self._priced = len(ground.samples), ground.order < np.inf
        coefficient_count = self._count * (static.rows.slopes.nnz + 6 * len(static.rows) * ground.dimension)
        check_size(coefficient_count, "A rule for each sample", "Use fewer samples, or solve 'affine'.", size_limit)
        # On a box an equality is flat along each axis. Elsewhere it stands as two inequalities.
        flat = static.equality & (ground.support.is_box and not outlook.others(static).any())
        order = np.concatenate([np.arange(len(flat)), np.flatnonzero(static.equality & ~flat)])
        self._static = static.keeping(order, np.where(np.arange(len(order)) < len(flat), 1.0, -1.0))
        self._sample, self._row = np.divmod(np.arange(self._count * len(order)), len(order))
        self._flat = flat[order][self._row]
        self._longest = ground.farthest ** min(ground.order, 2)

    def add_to(self, builder: Builder) -> Matrix:
        ball, branches = self._ball, self._outlook.criterion.branches
        every = self._add_rules(builder)
        self._add_equalities(builder, every)
        plain, costs = np.flatnonzero(~self._flat & (self._row > 0)), np.flatnonzero(self._row == 0)
        builder.rows(self._add_highest(builder, every, plain, 1.0, empty(1, 1)), role="rule_row")

        heights, threshold = (
            builder.columns(self._count, role="height"),
            add_threshold(builder, self._outlook.criterion),
        )
        price = builder.columns(1, 0.0, role="transport_price") if self._priced else empty(1, 1)
        for factor, offset in branches:
            highest = self._add_highest(builder, every, costs, factor, price)
            builder.rows(add(highest, offset * threshold[0 * costs], -heights), role="height_bound")
        self._value = add(weighted(heights, ball.weights), price * (ball.radius if self._ground.order == 1 else 1.0))
        return self._value

    def _add_rules(self, builder: Builder) -> Maximum:
        """Returns each sample's rows in turn, without their terms in t, which are ``_growth``."""
        static, count, rows = self._static, self._count, self._static.rows
        own = np.concatenate([self._adaptive, np.arange(static.width - len(self._rule.variable), static.width)])
        self._columns = np.tile(np.arange(static.width), (count, 1))
        self._columns[:, own] = builder.columns(count * len(own), role="rule").indices.reshape(count, -1)
        size = count * len(self._adaptive)
        self._on_cost = builder.columns(size, role="rule_on_cost") if self._priced else empty(size, 1)
        self._growth = repeated(rows.base[:, self._adaptive], count) @ self._on_cost
        base, slopes = (
            repeated(part, count) @ picker(self._columns.ravel(), builder.width) for part in (rows.base, rows.slopes)
        )
        row = (rows.row + len(rows) * np.arange(count)[:, None]).ravel()
        self._rows = UncertainRows(base, slopes, row, np.tile(rows.parameter, count), rows.dimension)
        return self._as_maximum(builder, self._rows)

    def _as_maximum(self, builder: Builder, rows: UncertainRows) -> Maximum:
        return as_maximum(random_part(builder, self._static, rows, self._outlook), np.arange(self._ground.dimension))

    def _add_equalities(self, builder: Builder, every: Maximum) -> None:
        ground, flat = self._ground, np.flatnonzero(self._flat)
        rows, free = every.take(flat), (ground.metric.reach > 0) & (ground.support.lower < ground.support.upper)
        at_sample = add(rows.base, dot_runs(ground.samples[self._sample[flat]], rows.slopes))
        builder.rows(stack([at_sample, rows.slopes[np.tile(free, len(flat))], self._growth[flat]]), True, role="flat")

    def _add_highest(self, builder: Builder, every: Maximum, rows: Ints, factor: float, price: Matrix) -> Matrix:
        """Expressions whose least values are the highest of factor × row − price × t."""
        held, sample = every.take(rows, np.full(len(rows), factor)), self._sample[rows]
        if not len(rows):
            return held.base
        if not self._priced:
            return add(held.base, self._ball.lanes.add_at_samples(builder, held.slopes, sample, np.arange(len(rows))))
        # A row that grows with t is highest at the longest move, and needs one.
        unit, longest = self._ball.radius if price.nnz and self._ground.order == 2 else 1.0, self._longest[sample]
        at_longest = builder.columns(len(rows), 0.0, np.where(np.isfinite(longest), np.inf, 0.0), role="at_longest")
        prices = add(price[0 * rows], unit**2 * add(scale_rows(at_longest, 1 / longest), -factor * self._growth[rows]))
        gains = self._ground.add_gains(builder, held.slopes, sample, prices, unit)
        return add(held.base, dot_runs(self._ground.samples[sample], held.slopes), gains, at_longest)

    def refine(self, x: Floats, tolerance: float, enough: float = -math.inf) -> tuple[float, bool]:
        return float(at(self._value, x)[0]), False

    def decisions(self, x: Floats) -> list[Decision]:
        """Each sample's rule, with slopes on δ and then on distance^order."""
        decisions = []
        for columns, on_cost in zip(self._columns, at(self._on_cost, x).reshape(self._count, -1), strict=True):
            rule = self._rule.decision(x[columns])
            last = sum_rows(
                as_constants(on_cost / self._ground.metric.unit ** min(self._ground.order, 2)),
                self._adaptive,
                len(rule.values),
            )
            decisions.append(replace(rule, slopes=sp.hstack([rule.slopes, last], format="csr")))
        return decisions

    def largest_violation(self, x: Floats) -> tuple[float, float, int, Floats]:
        """Each rule's rows at their worst, found by moving the sample. Returns the violation that is largest for its
        row's size, as it is and as a share of that; its row's origin; and the deviation.

        On a support without end, moves stop at ten times the samples' range. At order 2 they also go a thousand times
        as far, where a violation counts for less by the square of the distance, as the probability that can get there.
        """
        is_endless = self._ground.order == 2 and np.isinf(self._longest).any()
        found = [self._violation_within(x, ranges) for ranges in (10, 10_000)[: 1 + is_endless]]
        return max(found, key=lambda own: own[1])

    def _violation_within(self, x: Floats, ranges: float) -> tuple[float, float, int, Floats]:
        ground, radius = self._ground, self._ball.radius
        numbers = self._rows.substituted(as_constants(x[: self._rows.base.shape[1]]))
        rows = np.concatenate([np.flatnonzero(self._row > 0), np.flatnonzero(self._flat)])
        signs, sample = np.where(np.arange(len(rows)) < np.count_nonzero(self._row), 1.0, -1.0), self._sample[rows]
        base, slopes = self._as_maximum(Builder(), numbers).take(rows, signs).certain
        growth = signs * at(self._growth, x)[rows]

        span = ground.metric.lengths(np.ptp(ground.samples, axis=0)[None, :])[0] + radius
        prices = np.maximum(0.0, -growth)
        limits = np.where(np.isfinite(ground.farthest), ground.farthest, ranges * span)[sample]
        moves = ground.best_moves(slopes, sample, prices, limits if self._priced else np.full(len(rows), radius))
        terms = slopes * (ground.samples[sample] + moves)
        values = base + terms.sum(axis=1) - prices * ground.metric.lengths(moves) ** min(ground.order, 2)
        values += np.maximum(0.0, growth) * np.where(np.isinf(self._longest), 1.0, self._longest)[sample]
        shares = values / np.maximum(1.0, at(abs(self._rows.base), np.abs(x))[rows] + np.abs(terms).sum(axis=1))
        if ranges > 10:
            shares /= np.maximum(1.0, ground.metric.lengths(moves) / (10 * span)) ** 2
        if not (shares > 0).any():
            return 0.0, 0.0, 0, self._outlook.shift(self._static)
        top = int(np.argmax(shares))
        deviation = self._outlook.placed(self._static, (ground.samples[sample] + moves)[[top]])[0]
        return float(values[top]), float(shares[top]), int(self._static.origin[self._row[rows[top]]]), deviation
