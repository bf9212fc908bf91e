"""Boxes under any number of budgets: the factor behind Box, Budget and their intersections."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Mask,
    Matrix,
    add,
    alike_rows,
    as_constants,
    combine_entries,
    entry_rows,
    from_entries,
    pattern,
    picker,
    row_max,
    scale_columns,
    scale_rows,
    sum_rows,
    with_data,
)
from robustopt.sets.corners import Corners
from robustopt.sets.factor import Factor, Terms

_ROUNDING = 1e-12


class BudgetFactor(Factor):
    """{δ : −down ≤ δ ≤ up, weights @ |δ| ≤ limits}, with everything ≥ 0.

    Setting coordinates of a member to zero gives a member. So a row that touches few parameters needs only
    those, and only the budgets that they can exhaust.
    """

    def __init__(
        self, anchor: Floats, down: Floats, up: Floats, weights: Matrix | None = None, limits: Floats | None = None
    ) -> None:
        if weights is None or limits is None:
            weights, limits = Matrix((0, len(anchor))), np.zeros(0)
        reach = np.full(len(anchor), np.inf)
        np.minimum.at(reach, weights.indices, limits[entry_rows(weights)] / weights.data)
        self.anchor, self.down, self.up = anchor, np.minimum(down, reach), np.minimum(up, reach)
        weights = with_data(weights, weights.data * (self.widths[weights.indices] > 0))
        can_bind = weights @ self.widths > limits * (1 + _ROUNDING)
        self.weights = scale_rows(weights[can_bind], 1 / limits[can_bind])
        """The budgets that can bind, each scaled to a limit of 1."""

    @classmethod
    def product(cls, factors: Sequence["BudgetFactor"]) -> "BudgetFactor":
        """All the factors side by side, as one."""
        weights = sp.block_diag([factor.weights for factor in factors], format="csr")
        anchor, down, up = (np.concatenate([getattr(f, name) for f in factors]) for name in ("anchor", "down", "up"))
        return cls(anchor, down, up, weights, np.ones(weights.shape[0]))

    @property
    def widths(self) -> Floats:
        return np.maximum(self.down, self.up)

    @property
    def polyhedral(self) -> bool:
        return True

    @property
    def symmetric(self) -> Mask:
        return self.down == self.up

    @property
    def closed_form(self) -> bool:  # type: ignore[override]
        return self._nesting is not None

    @property
    def absolute(self) -> bool:
        return bool(self.symmetric.all())

    @property
    def exchangeable(self) -> bool:
        table = np.vstack([self.anchor, self.down, self.up, self.weights.toarray()])
        return bool((table == table[:, :1]).all())

    @cached_property
    def reach(self) -> tuple[Floats, Floats]:
        return self.down, self.up

    @cached_property
    def corners(self) -> Corners | None:
        """Known when nested budgets count deviations, and a fractional budget shares no coordinate.

        At a vertex each coordinate is then at the anchor or at an end, but for one under each fractional budget.
        """
        weights, widths = self.weights, self.widths
        spent, charged = with_data(weights, weights.data * widths[weights.indices]), pattern(weights).sum(axis=0)
        unit, members = row_max(spent), pattern(weights)
        counts = np.floor(1 / unit + 1e-9)
        rest = np.where(1 / unit - counts > 1e-9, 1 / unit - counts, 0.0)
        lopsided = (self.down > 0) & (self.up > 0) & (self.down != self.up) & (charged > 0)
        even = np.allclose(spent.data, unit[entry_rows(spent)], rtol=_ROUNDING, atol=0)
        if not (self.closed_form and even) or lopsided.any() or (members @ (charged > 1))[rest > 0].any():
            return None

        # A coordinate under no budget needs one binary, between its two ends.
        free = charged == 0
        steps = np.array([self.up + self.down * free, -self.down * ~free])
        steps = np.vstack([steps, steps * (rest @ members)])
        level, coordinate = np.nonzero(steps)
        builder = Builder()
        chosen = builder.columns(len(level), 0, 1, integer=True)
        for taken, limits in ((level < 2, counts), (level >= 2, np.ones(len(rest)))):
            used = members @ sum_rows(chosen, coordinate, self.dimension, taken)
            builder.rows(add(used, as_constants(-limits))[np.diff(used.indptr) > 0])
        once = sum_rows(chosen, coordinate, self.dimension)
        builder.rows(add(once, picker(np.zeros(self.dimension), 1, -1.0))[np.diff(once.indptr) > 1])
        axes = picker(np.arange(self.dimension), self.dimension, widths)
        return Corners(
            builder.build(), -self.down * free, axes, coordinate, steps[level, coordinate] / widths[coordinate]
        )

    def scale_parameters(self, units: Floats) -> "BudgetFactor":
        weights = scale_columns(self.weights, units)
        return BudgetFactor(self.anchor / units, self.down / units, self.up / units, weights, np.ones(weights.shape[0]))

    def could_start(self, starts: Floats) -> Mask:
        return self.contains(np.pad(starts, ((0, 0), (0, self.dimension - starts.shape[1]))))

    def within(self, lower: Floats, upper: Floats) -> "BudgetFactor | None":
        """The part between two points, anchored where it is nearest to this anchor; None if it is empty."""
        lower, upper = np.maximum(lower, self.anchor - self.down), np.minimum(upper, self.anchor + self.up)
        anchor = np.clip(self.anchor, lower, upper)
        funds = 1 - self.weights @ np.abs(anchor - self.anchor)
        if (lower > upper).any() or (funds < -_ROUNDING).any():
            return None
        return BudgetFactor(anchor, anchor - lower, upper - anchor, self.weights, funds * (funds > _ROUNDING))

    @cached_property
    def region(self) -> ConicProgram:
        builder = Builder()
        deviations = builder.columns(self.dimension, -self.down, self.up)
        both = np.flatnonzero((self.down > 0) & (self.up > 0) & (self.weights.sum(axis=0) > 0))
        magnitudes = builder.columns(len(both))
        for sign in (1, -1):
            builder.rows(add(sign * deviations[both], -magnitudes))
        one_sided = np.where(self.up > 0, 1.0, -1.0)
        one_sided[both] = 0.0
        sizes = add(scale_rows(deviations, one_sided), sum_rows(magnitudes, both, self.dimension))
        builder.rows(add(self.weights @ sizes, picker(np.zeros(self.weights.shape[0]), 1, -1.0)))
        return builder.build()

    @cached_property
    def span(self) -> Matrix:
        moving = np.flatnonzero(self.widths)
        return picker(moving, self.dimension, np.where(self.up >= self.down, self.up, -self.down)[moving])

    def contains(self, deviations: Floats) -> Mask:
        slack = 1e-9 * (self.widths + np.abs(self.anchor))
        within = ((-self.down - slack <= deviations) & (deviations <= self.up + slack)).all(axis=1)
        return within & (self.weights @ np.maximum(np.abs(deviations) - slack, 0).T <= 1).all(axis=0)

    @cached_property
    def _nesting(self) -> tuple[Floats, Floats, list[Ints]] | None:
        """If any two budgets are disjoint or nested, and weigh shared coordinates alike: each coordinate's
        price, each budget's funds, and layers (inner first) that give each coordinate's budget, or −1."""
        members = pattern(self.weights)
        sizes = np.diff(members.indptr)
        shared = (members @ members.T).tocoo()
        if (shared.data != np.minimum(sizes[shared.row], sizes[shared.col])).any():
            return None
        rank = np.argsort(np.argsort(sizes, kind="stable"))
        depth = np.bincount(shared.row, rank[shared.col] < rank[shared.row], len(sizes))
        prices, layers = np.ones(self.dimension), []
        for level in np.unique(depth):
            budgets = np.flatnonzero(depth == level)
            block = self.weights[budgets]
            prices[block.indices] = block.data
            layers.append(np.full(self.dimension, -1))
            layers[-1][block.indices] = budgets[entry_rows(block)]
        ratios = with_data(self.weights, prices[self.weights.indices] / self.weights.data)
        funds = row_max(ratios)
        if not np.allclose(ratios.data, funds[entry_rows(ratios)], rtol=_ROUNDING, atol=0):
            return None
        return prices, funds, layers

    def _spend(self, rows: Ints, coordinates: Ints, moves: Floats) -> Iterator[tuple[Ints, Ints, Mask]]:
        """Cut ``moves`` back in place, earlier entries first served, until every row keeps every budget.

        Yields for each layer its entries, their (row, budget) groups, and which groups ran out.
        """
        assert self._nesting is not None
        prices, funds, layers = self._nesting
        for layer in layers:
            entries = np.flatnonzero(layer[coordinates] >= 0)
            keys = rows[entries].astype(np.int64) * len(funds) + layer[coordinates[entries]]
            order = np.argsort(keys, kind="stable")
            entries, keys = entries[order], keys[order]
            starts = np.diff(keys, prepend=-1) != 0
            group = np.cumsum(starts) - 1
            unit = prices[coordinates[entries]] / funds[keys % len(funds)]
            wanted = moves[entries] * unit
            totals = np.bincount(group, wanted)
            # Restarting the running sum at each group keeps its rounding error at that group's own size.
            steps = wanted.copy()
            steps[np.flatnonzero(starts)[1:]] -= totals[:-1]
            left = 1 - (np.cumsum(steps) - wanted)
            left = np.where(left > _ROUNDING, left, 0.0)
            moves[entries] = np.where(wanted <= left + _ROUNDING * (left > 0), moves[entries], left / unit)
            yield entries, group, totals > 1 + _ROUNDING

    def maximize(self, directions: Matrix) -> Matrix:
        if self._nesting is None:
            return super().maximize(directions)
        # Nested budgets form a polymatroid, on which the greedy choice is optimal.
        order = np.argsort(-np.abs(directions.data) / self._nesting[0][directions.indices], kind="stable")
        rows, coordinates, gains = (entry_rows(directions)[order], directions.indices[order], directions.data[order])
        moves = np.where(gains > 0, self.up[coordinates], self.down[coordinates]) * (gains != 0)
        for _ in self._spend(rows, coordinates, moves):
            pass
        return from_entries(rows, coordinates, np.sign(gains) * moves, directions.shape)

    def _exhaustible(self, groups: Ints, coordinates: Ints) -> Matrix:
        """The weights (group-budget pairs × entries) of the budgets that each group of entries can exhaust."""
        owner, budget, weights = combine_entries(groups, self.weights.T.tocsr()[coordinates])
        if self._nesting is None:
            return weights[weights @ self.widths[coordinates] > 1 + _ROUNDING]
        # An outer budget may be out of reach because the inner ones run out first.
        binds, size = np.zeros(len(owner), dtype=bool), self.weights.shape[0]
        spending = self._spend(groups, coordinates, self.widths[coordinates])
        for layer, (entries, group, ran_out) in zip(self._nesting[2], spending, strict=True):
            tight = entries[ran_out[group]]
            keys = groups[tight].astype(np.int64) * size + layer[coordinates[tight]]
            binds[np.searchsorted(owner * size + budget, keys)] = True
        return weights[binds]

    def split(self, touched: Matrix) -> Ints:
        links = self._exhaustible(entry_rows(touched), touched.indices)
        firsts = links.indices[links.indptr[:-1]][entry_rows(links)]
        graph = from_entries(firsts, links.indices, 1.0, (touched.nnz, touched.nnz))
        return connected_components(graph, directed=False)[1]

    def add_support(self, builder: Builder, terms: Terms) -> Matrix:
        """Linear programming duality: a price for each budget, and an excess for each coordinate."""
        weights = self._exhaustible(terms.term, terms.coordinate)
        owner = terms.term[weights.indices[weights.indptr[:-1]]]
        number = np.arange(len(owner)) - np.searchsorted(owner, owner)
        prices = builder.columns(
            len(owner), 0.0, role="budget_price", name=lambda i: f"{terms.term_name(owner[i])}:{number[i]}"
        )
        charges = weights.T.tocsr()
        signs = builder.signs(terms.slopes)
        sides = {"up": (1, self.up[terms.coordinate]), "down": (-1, self.down[terms.coordinate])}
        sides = {side: (sign, reach * (signs != -sign)) for side, (sign, reach) in sides.items()}

        # Where a budget runs out before the box does, the box needs no multiplier.
        steepest = row_max(charges)
        is_boxed = np.any([(reach > 0) & (reach * steepest < 1 - _ROUNDING) for _, reach in sides.values()], axis=0)
        paid = charges @ prices
        gains = {side: scale_rows(add(sign * terms.slopes, -paid), reach) for side, (sign, reach) in sides.items()}
        shares = _pooled(terms.term, is_boxed, *gains.values())

        boxed = np.flatnonzero(is_boxed & (shares > 0))
        excess = builder.columns(len(boxed), 0.0, role="excess", name=lambda i: terms.entry_name(boxed[i]))
        covered = sum_rows(excess, boxed, len(signs))
        for side, (_, reach) in sides.items():
            used = np.flatnonzero(reach * shares)
            builder.rows(
                add(scale_rows(gains[side], shares), -covered)[used],
                role=f"cover_{side}",
                name=lambda i, used=used: terms.entry_name(used[i]),  # type: ignore[misc]
            )
        return add(sum_rows(prices, owner, terms.count), sum_rows(excess, terms.term[boxed], terms.count))

    def support_size(self, entries: int, terms: int) -> int:
        return 3 * entries + terms


def _pooled(term: Ints, is_boxed: Mask, up: Matrix, down: Matrix) -> Floats:
    """Entries of a term whose gains are in proportion need one excess. For one of them, their total over its own
    size; for the others, 0."""
    gains = sp.hstack([up, down], format="csr")
    sizes = row_max(gains)
    sizes[sizes == 0] = 1.0
    kind = Matrix((1.0 + 2 * term + is_boxed)[:, None])
    first, place = alike_rows(sp.hstack([scale_rows(gains, 1 / sizes), kind], format="csr"))
    shares = np.zeros(len(term))
    shares[first] = np.bincount(place, sizes) / sizes[first]
    return shares
