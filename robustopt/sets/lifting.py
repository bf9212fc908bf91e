"""Lift each parameter into hat functions, in which every piecewise linear function of it is affine."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.linalg

from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Ints, Matrix, add, from_entries, picker, stack, sum_rows
from robustopt.errors import ModelError
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.factor import Factor
from robustopt.sets.points import PointsFactor
from robustopt.sets.product import ProductSet
from robustopt.solvers.control import Control
from robustopt.solvers.dispatch import solve

_APART = 1e-6  # knots closer than this share of the range are one knot
_ROUNDING = 1e-9  # a hat this small is zero
_MOST_EACH, _MOST_BREAKPOINTS = 1000, 200_000


class Lifting:
    """A parameter's knots are the ends of its range, the anchor, and its ``breakpoints`` (as deviations).

    Each knot but the anchor has a hat function, which is 1 there and 0 at the other knots. So the anchor lifts
    to 0, and δ = ``projection`` @ hats.
    """

    def __init__(self, uncertainty: ProductSet, breakpoints: Sequence[Floats]) -> None:
        counts = [len(own) for own in breakpoints]
        if max(counts, default=0) > _MOST_EACH or sum(counts) > max(_MOST_BREAKPOINTS, len(counts)):
            raise ModelError(
                f"Lifted breakpoints has {sum(counts):,} values, and {max(counts):,} for one parameter; the limits are "
                f"{_MOST_BREAKPOINTS:,} and {_MOST_EACH:,}. Give fewer, or a dict for the parameters that need them."
            )
        self.uncertainty = uncertainty
        self.knots = [_knots(*ends) for ends in zip(*uncertainty.reach, breakpoints, strict=True)]
        self.owner: Ints = np.repeat(np.arange(uncertainty.dimension), [len(knots) - 1 for knots in self.knots])
        self.peak: Floats = np.concatenate([np.zeros(0), *(knots[knots != 0] for knots in self.knots)])
        self.projection: Matrix = picker(self.owner, uncertainty.dimension, self.peak).T.tocsr()

    @cached_property
    def hinges(self) -> tuple[Ints, Floats, Matrix]:
        """Each inner knot's parameter and place, and the hats in terms of [1, δ, max(δ − knot, 0)]."""
        size = self.uncertainty.dimension
        owner = np.repeat(np.arange(size), [len(knots[1:-1]) for knots in self.knots])
        place = np.concatenate([np.zeros(0), *(knots[1:-1] for knots in self.knots)])
        blocks = []
        for i, knots in enumerate(self.knots):
            if len(knots) > 1:
                values = np.column_stack([np.ones(len(knots)), knots, np.maximum(knots[:, None] - knots[1:-1], 0)])
                columns = np.concatenate([[0, 1 + i], 1 + size + np.flatnonzero(owner == i)])
                hats = Matrix(scipy.linalg.inv(values).T[knots != 0])
                blocks.append(hats @ picker(columns, 1 + size + len(owner)))
        return owner, place, stack(blocks, 1 + size + len(owner))

    def lift(self, deviations: Floats) -> Floats:
        """Samples × hats. Beyond a parameter's range the outer pieces go on."""
        owner, place, hats = self.hinges
        bends = np.maximum(deviations[:, owner] - place, 0)
        lifted = np.column_stack([np.ones(len(deviations)), deviations, bends]) @ hats.T
        return np.where(np.abs(lifted) > _ROUNDING, lifted, 0.0)

    @cached_property
    def _pieces(self) -> list[tuple[Factor, Ints, Ints]]:
        """Each factor that can move, its coordinates, and its hats."""
        hats = (np.flatnonzero(np.isin(self.owner, at)) for _, at in self.uncertainty.placed)
        return [(f, at, own) for (f, at), own in zip(self.uncertainty.placed, hats, strict=True) if len(own)]

    @cached_property
    def relaxation(self) -> ProductSet:
        """A convex set around the lifted one. It is the hull for boxes, for scenarios, and for budgets and
        axis-parallel balls that break at their centre alone."""
        return ProductSet([(self._relaxed(factor, at, hats), hats) for factor, at, hats in self._pieces])

    def _relaxed(self, factor: Factor, at: Ints, hats: Ints) -> Factor:
        if isinstance(factor, PointsFactor) and factor.discrete:
            deviations = (factor.points - factor.anchor) @ picker(at, self.uncertainty.dimension)
            return PointsFactor(self.lift(deviations)[:, hats], discrete=True, anchor=np.zeros(len(hats)))
        if isinstance(factor, BudgetFactor):
            moves = self.projection[at][:, hats]
            weights = stack([(moves != 0).astype(float), factor.weights @ abs(moves)])
            zeros = np.zeros(len(hats))
            return BudgetFactor(zeros, zeros, zeros + 1, weights, np.ones(weights.shape[0]))
        return _HatFactor(self._region(factor, at, hats).build().relaxed(), len(hats))

    def _region(self, factor: Factor, at: Ints, hats: Ints) -> Builder:
        """Over [1, hats, the factor's own columns]."""
        builder, moves = Builder(), self.projection[at][:, hats]
        shares = builder.columns(len(hats), 0.0)
        builder.rows(add((moves != 0).astype(float) @ shares, picker(np.zeros(len(at)), 1, -1.0)))
        # On a set that is blind to signs, the mean of |δ| lies in it too, which is tighter.
        tie = abs(moves) if factor.absolute else moves
        builder.rows(add(tie @ shares, -builder.include(factor.region)[1 : 1 + len(at)]), equality=True)
        return builder

    def maximize(self, direction: Floats, control: Control) -> tuple[float, Floats]:
        """A proved ceiling on direction·hats over the true set, and the best deviation found. Unless time runs
        out, the deviation attains the ceiling."""
        relaxed = self.relaxation.best(direction)
        deviation = self.projection @ relaxed
        attained, ceiling = self.lift(deviation[None, :])[0], 0.0
        for factor, at, hats in self._pieces:
            gains = direction[hats]
            top, size = float(gains @ relaxed[hats]), np.abs(gains) @ np.abs(relaxed[hats])
            fractional = factor.region.integer.any() and not np.allclose(deviation[at], np.round(deviation[at]))
            if fractional or top - gains @ attained[hats] > 1e-8 * size:
                found = solve(self._on_neighbouring_knots(factor, at, hats, gains), control.inner(gap=1e-8))
                top = min(top, -found.bound)
                if found.x is not None or fractional:
                    shares = np.zeros(len(hats)) if found.x is None else found.x[1 : 1 + len(hats)]
                    deviation[at] = self.projection[at][:, hats] @ shares
            ceiling += top
        return ceiling, deviation

    def _on_neighbouring_knots(self, factor: Factor, at: Ints, hats: Ints, gains: Floats) -> ConicProgram:
        """The lifted set itself: each parameter picks a piece, and only that piece's two knots have weight."""
        builder = self._region(factor, at, hats)
        shares = picker(1 + np.arange(len(hats)), builder.width)
        local = np.argsort(at)[np.searchsorted(np.sort(at), self.owner[hats])]
        # A hat's piece is the one between its knot and the next towards the anchor.
        pieces = builder.columns(len(hats), 0, 1, integer=True)
        builder.rows(add(sum_rows(pieces, local, len(at)), picker(np.zeros(len(at)), 1, -1.0)))
        peak = self.peak[hats]
        outer = np.arange(len(hats)) + np.sign(peak).astype(np.intp)
        inside = (outer >= 0) & (outer < len(hats))
        inside[inside] = local[outer[inside]] == local[inside]
        beyond = from_entries(np.flatnonzero(inside), outer[inside], 1.0, (len(hats), len(hats)))
        builder.rows(add(shares, -pieces, -beyond @ pieces))
        # Only on a piece that touches the anchor may the weights sum to less than 1.
        builder.rows(add(sum_rows(beyond @ pieces, local, len(at)), -sum_rows(shares, local, len(at))))
        return builder.build(Matrix(-gains[None, :]) @ shares)


def _knots(down: float, up: float, breakpoints: Floats) -> Floats:
    knots = [0.0, *(end for end in (-down, up) if abs(end) > 1e-12 * (down + up))]
    for point in breakpoints:
        if -down < point < up and np.abs(np.array(knots) - point).min() > _APART * (down + up):
            knots.append(point)
    return np.sort(knots)


class _HatFactor(Factor):
    def __init__(self, region: ConicProgram, dimension: int) -> None:
        self.anchor, self._region = np.zeros(dimension), region

    @property
    def region(self) -> ConicProgram:
        return self._region

    @property
    def widths(self) -> Floats:
        return np.ones(self.dimension)
