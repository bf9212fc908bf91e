"""A primal-dual interior-point method for a mean of convex functions of m = Dx − offsets, with a few dense columns.

Each sample's own variables are eliminated in closed form, which leaves DᵀHD to factor. A general solver sees a large
sparse system there, and is tens of times slower. The steps are Mehrotra's.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, stack
from robustopt.estimators.mean_losses import Term
from robustopt.estimators.methods.cones import Cones
from robustopt.estimators.methods.linear_systems import factored, gram

_TOLERANCE, _MOST_STEPS = 1e-11, 150


@dataclass(frozen=True)
class MeanOfTerms:
    """Σ weights·term(m, x[price]). ``design`` is D transposed, and is for the leading columns."""

    design: Floats
    offsets: Floats
    weights: Floats
    term: Term
    price: int


class Point(NamedTuple):
    """``slopes`` is the derivative of the mean in each m, in the dual solution behind ``bound``."""

    x: Floats
    bound: float
    slopes: Floats


def fits_dense(program: ConicProgram) -> bool:
    return all(cone.order == 2 for cone in program.cones) and sum(cone.count for cone in program.cones) <= 10


class _Step(NamedTuple):
    x: Floats
    multipliers: Floats
    margins: Floats
    rooms: Floats
    shares: Floats
    slack: Floats
    """Scaled, like ``dual``."""
    dual: Floats


class _Search:
    """``rooms`` (pieces × samples) is how far each piece is below its sample's height, and ``shares`` are its duals."""

    def __init__(self, program: ConicProgram, mean: MeanOfTerms, start: Floats | None) -> None:
        self._mean, self._term, self._leading = mean, mean.term, len(mean.design)
        self._read(program)
        self._a, self._b, self._c = np.atleast_3d(mean.term.pieces).swapaxes(0, 1)
        self._is_priced, self._flat = bool(self._b.any()), 2.0 * mean.term.squared * mean.weights
        self.x, self._multipliers = np.zeros(len(self._cost)), np.zeros(len(self._equations))
        self.x[: self._leading] = 0.0 if start is None else start
        self._margins = self.x[: self._leading] @ mean.design - mean.offsets
        values = self._a * self._margins + self._c
        self._rooms = (heights := values.max(axis=0) + 1) - values
        totals = mean.weights * (2 * heights if mean.term.squared else 1)
        self._shares = np.tile(totals / len(values), (len(values), 1))
        self._share = 1 / max(1, self._cones.degree)
        self._slack, self._dual = self._cones.identity.copy(), self._cones.identity * self._share

    def _read(self, program: ConicProgram) -> None:
        rows, unit = program.rows.toarray(), np.eye(program.width)
        limits = [sign * (unit[held] - side[held, None] * unit[0]) for sign, side, held in _bounds(program)]
        linear = np.vstack([-rows[~program.equality], *limits])
        members = np.vstack([linear, stack([cone.rows for cone in program.cones], program.width).toarray()])
        self._cones = Cones(len(linear), [cone.size for cone in program.cones for _ in range(cone.count)])
        self._constants, self._members = members[:, 0], np.ascontiguousarray(members[:, 1:])
        self._linear, self._round = self._members[: len(linear)], self._members[len(linear) :]
        if linear.size > 50_000 and np.count_nonzero(linear) < linear.size / 20:
            self._members, self._linear = sp.csr_array(self._members), sp.csr_array(self._linear)
        self._levels, self._equations = rows[program.equality, 0], rows[program.equality, 1:]
        squares = program.squares.toarray()[:, 1:]
        self._cost, self._bowl = program.cost[1:], 2 * squares.T @ squares

    def _gathered(self, slopes: Floats, shares: Floats, dual: Floats) -> Floats:
        total = -(self._members.T @ dual)
        total[: self._leading] += self._mean.design @ slopes
        if self._is_priced:
            total[self._mean.price] += _over_pieces(self._b, shares).sum()
        return total

    def measure(self) -> tuple[float, float]:
        """The objective, and by how much the gap and the residuals could leave it above the optimum."""
        mean, term, x = self._mean, self._term, self.x
        self.slopes = _over_pieces(self._a, self._shares)
        spared = term.softness * self.slopes / mean.weights
        heights = (self._a * (self._margins - spared) + (self._b * x[mean.price] + self._c)).max(axis=0)
        pull = self._bowl @ x
        objective = (self._cost + pull / 2) @ x + mean.weights @ (heights**2 if term.squared else heights)
        objective += spared @ self.slopes / 2
        if term.smooth:
            values, slopes, bends = term.smooth(self._margins)
            self._smooth = mean.weights @ values, mean.weights * slopes, mean.weights * bends
            objective, self.slopes = objective + self._smooth[0], self.slopes + self._smooth[1]
        self._gradient = self._cost + pull + self._multipliers @ self._equations
        self._gradient += self._gathered(self.slopes, self._shares, self._dual)
        self._off, self._unmet = self._members @ x + self._constants - self._slack, self._equations @ x + self._levels
        self.gap = float(np.vdot(self._rooms, self._shares) + self._slack @ self._dual)
        residuals = np.abs(self._gradient) @ np.maximum(np.abs(x), 1e-3) + np.abs(self._off) @ np.abs(self._dual)
        return float(objective), self.gap + float(residuals + np.abs(self._unmet) @ (1 + np.abs(self._multipliers)))

    def advance(self) -> None:
        mean, term, cones = self._mean, self._term, self._cones
        scaling = cones.scaling(self._slack, self._dual)
        v, off = scaling.apply(self._slack), scaling.apply(self._off)
        # A squared height acts like one more piece, a flat one, whose ratio is its curvature.
        ratios, flat = self._shares / self._rooms, self._flat
        spread = ratios / (total := ratios.sum(axis=0) + flat)
        mean_a, mean_b = _over_pieces(self._a, spread), _over_pieces(self._b, spread)
        a, b = self._a - mean_a, self._b - mean_b
        own = (ratios * a * a).sum(axis=0) + flat * mean_a**2
        kept = mean.weights / (mean.weights + term.softness * own)  # the share of a move in m that reaches the pieces
        hessian, leading = self._bowl + scaling.curvature(self._linear, self._round), slice(self._leading)
        bends = own * kept + self._smooth[2] if term.smooth else own * kept
        hessian[leading, leading] += gram(mean.design, bends)
        if self._is_priced:
            hessian[leading, mean.price] += mean.design @ ((ratios * a * b).sum(axis=0) + flat * mean_a * mean_b)
            hessian[mean.price, mean.price] += (ratios * b * b).sum() + flat @ mean_b**2
        solve = factored(hessian, self._equations)

        def step(pulls: Floats, wanted: Floats) -> _Step:
            """Given the wanted changes of the complementary products, over the rooms and over v."""
            shares = pulls - spread * (pull := pulls.sum(axis=0))
            slopes = kept * _over_pieces(self._a, shares)
            rest = self._gathered(slopes, shares, scaling.apply(wanted - off))
            both = -solve(np.concatenate([self._gradient + rest, self._unmet]))
            x, multipliers = both[: len(rest)], both[len(rest) :]
            margins, slack = x[leading] @ mean.design, scaling.apply(self._members @ x) + off
            reaching = kept * margins - term.softness * slopes / mean.weights if term.softness else margins
            moved = a * reaching + b * x[mean.price] if self._is_priced else a * reaching
            return _Step(x, multipliers, margins, pull / total - moved, shares + ratios * moved, slack, wanted - slack)

        def longest(own: _Step) -> float:
            pieces = -(own.rooms / self._rooms).min(), -(own.shares / self._shares).min()
            return 1 / max(1e-9, *pieces, cones.shrinkage(v, np.array([own.slack, own.dual])))

        first = step(-self._shares, -v)
        length = min(1.0, longest(first))
        target = max((1 - length) ** 3, 1e-3) * self.gap / (len(self._rooms) + self._share * cones.degree)
        if term.smooth:
            # Complementarity must not fall faster than the smooth part converges, or the iterate jams at a boundary.
            decrement = min(float(self._smooth[2] @ first.margins**2), float(self._smooth[0]))
            target = max(target, 0.5 * decrement / (len(self._rooms) + self._share * cones.degree))
        for_pieces = target * mean.weights - length * first.rooms * first.shares
        for_cones = target * self._share * cones.identity - length * cones.product(first.slack, first.dual)
        second = step(for_pieces / self._rooms - self._shares, cones.quotient(for_cones, v) - v)
        length = self._damped(second.margins, min(1.0, 0.99 * longest(second)))
        self.x, self._margins = self.x + length * second.x, self._margins + length * second.margins
        self._multipliers = self._multipliers + length * second.multipliers
        self._rooms, self._shares = self._rooms + length * second.rooms, self._shares + length * second.shares
        self._slack = self._slack + length * (self._members @ second.x + self._off)
        self._dual = self._dual + length * scaling.apply(second.dual)

    def _damped(self, moves: Floats, length: float) -> float:
        """A length over which the smooth part is near enough to its quadratic model."""
        if not (smooth := self._term.smooth):
            return length
        start, slope, bend = self._smooth[0], self._smooth[1] @ moves, self._smooth[2] @ moves**2
        while (
            self._mean.weights @ smooth(self._margins + length * moves)[0] - start - length * slope
            > 0.9 * length * bend + 0.1 * self.gap + 1e-15 * start
        ):
            length /= 2
        return length


def _over_pieces(coefficients: Floats, shares: Floats) -> Floats:
    return coefficients[:, 0] @ shares if coefficients.shape[1] == 1 else np.einsum("ij,ij->j", coefficients, shares)


def _bounds(program: ConicProgram) -> list[tuple[float, Floats, np.ndarray]]:
    sides = (1.0, program.lower), (-1.0, program.upper)
    return [(sign, side, np.flatnonzero(np.isfinite(side))[1:]) for sign, side in sides]


def solve_dense(program: ConicProgram, mean: MeanOfTerms, start: Floats | None = None) -> Point:
    """Minimise ``mean`` plus the cost of a program that ``fits_dense``. The mean is finite at ``start``, or at 0.

    The point breaks the program's constraints if they cannot be met.
    """
    search = _Search(program, mean, start)
    least, stalls, initial = math.inf, 0, None
    for _ in range(_MOST_STEPS):
        objective, error = search.measure()
        if initial is None:
            initial = (objective or 1.0) ** (1 + mean.term.squared)
        stalls = 0 if error < least else stalls + 1
        if error < least:
            least, best = error, Point(np.concatenate([[1.0], search.x]), objective - error, search.slopes)
        # The tolerances are relative to the objective. The roundoff of the initial one is the limit if it tends to 0.
        size = abs(objective) if program.squares.nnz else max(abs(objective), min(1e-2 * initial, 1e3 * abs(objective)))
        roundoff = 0.0 if program.squares.nnz else initial * np.finfo(float).eps ** (1 + mean.term.squared)
        stall_limit = 1 if search.gap < _TOLERANCE * size else 3  # once the gap is closed, the error is only rounding
        is_stalled = stalls >= stall_limit and least < 1e-7 * size
        is_at_roundoff = stalls >= 5 and search.gap < 1e3 * roundoff
        tolerance = _TOLERANCE * size if program.cost.any() else max(_TOLERANCE * size, roundoff)
        if not error > tolerance or is_stalled or is_at_roundoff:
            break
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                search.advance()
        except (np.linalg.LinAlgError, ArithmeticError):  # rounding has the last word
            break
    return best
