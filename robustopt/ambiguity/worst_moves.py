"""The worst distribution in a Wasserstein ball, from the solved dual.

The duals say how each sample's probability divides among the pieces. Spending the radius on those parts is then a
small concave problem. What they cannot use goes along a ray of the support, on as little probability as it takes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.ambiguity.family import Worst
from robustopt.ambiguity.ground import dot_runs, solved
from robustopt.ambiguity.loss import TRACE, Loss, couple, loss_values
from robustopt.ambiguity.stage import Stage
from robustopt.ambiguity.transport_bound import TransportBound
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Matrix,
    add,
    as_constants,
    at,
    entry_rows,
    scale_rows,
    stack,
    total,
    weighted,
)
from robustopt.solvers.control import FEASIBILITY, Solution


class _Parts:
    """The parts of samples that lie on each piece of one stage, and their moves."""

    def __init__(self, stage: Stage, shares: Matrix, masses: Floats) -> None:
        shares = scale_rows(shares, masses > 0)
        self.stage, self.sample, self.piece, self.share = stage, entry_rows(shares), shares.indices, shares.data
        self._mass, self._own = self.share * masses[self.sample], stage.own[self.sample, self.piece]
        self._rates = stage.lanes.rates(stage.slopes)
        self._members = {k: np.flatnonzero((self.piece == k) & ~self._own) for k in np.unique(self.piece[~self._own])}

    def add_spending(self, builder: Builder) -> tuple[Matrix, Matrix]:
        """Returns expressions whose norm, of the ball's order, is the share of the radius spent; and the gain."""
        lanes, order = self.stage.lanes, self.stage.lanes.ground.order
        self._carried, self._room = np.zeros((2, *self._rates.shape))
        for k, members in self._members.items():
            rooms = lanes.rooms[self.sample[members]]
            self._carried[k], self._room[k] = self._mass[members] @ (rooms > 0), self._mass[members] @ rooms
        self._open = (self._carried > 0) & (self._rates > 0)
        carried = self._carried[self._open]
        self._unit = lanes.radius / carried ** (1 / order)
        self._spent = builder.columns(len(carried), 0.0, self._room[self._open] / carried / self._unit)
        gain = weighted(self._spent, carried * self._unit * self._rates[self._open])
        if not self._own.any():
            return self._spent, gain
        self._own_moves, lengths = lanes.ground.add_moves(builder, self.sample[self._own])
        mass = self._mass[self._own]
        gain = add(gain, weighted(dot_runs(self.stage.slopes[self.piece[self._own]], self._own_moves), mass))
        return stack([self._spent, scale_rows(lengths, mass ** (1 / order) / lanes.radius)]), gain

    def moves(self, x: Floats | None) -> Floats:
        """At a solution of the spending; or, without one, as far as there is room, which order ∞ allows."""
        lanes, slopes = self.stage.lanes, self.stage.slopes
        moves = np.zeros((len(self.sample), lanes.ground.dimension))
        if x is not None:
            mean = np.zeros(self._rates.shape)
            mean[self._open] = np.maximum(0.0, at(self._spent, x)) * self._unit
        for k, members in self._members.items():
            rooms = lanes.rooms[self.sample[members]]
            if x is None:
                lengths = rooms * (self._rates[k] > 0)
            else:
                endless = np.isinf(self._room[k])
                used = np.minimum(1.0, mean[k] * self._carried[k] / np.where(self._room[k] > 0, self._room[k], 1.0))
                lengths = np.where(endless, mean[k] * (rooms > 0), np.where(endless, 0.0, rooms) * used)
            moves[members] = lanes.moves(slopes[k], lengths)
        if self._own.any():
            moves[self._own] = (
                lanes.best_moves(slopes[self.piece[self._own]], self.sample[self._own])
                if x is None
                else at(self._own_moves, x).reshape(-1, moves.shape[1])
            )
        return moves


@dataclass(frozen=True)
class _Ray:
    """A move of length 1 without end, and the piece that gains ``rate`` along it."""

    move: Floats
    rate: float
    stages: list[Stage]
    stage: Stage
    piece: int


class WorstMoves:
    """``bound`` is for a ``loss`` without columns, and was last refined at ``solution``."""

    def __init__(self, bound: TransportBound, solution: Solution, loss: Loss, criterion: MeanCVaR) -> None:
        assert solution.x is not None
        self._bound, self._x, self._loss, self._criterion = bound, solution.x, loss, criterion
        self._solution, self._ceiling = solution, solution.objective
        self._divide(TRACE)

    def _divide(self, trace: float) -> None:
        bound, solution = self._bound, self._solution
        self._masses = bound.masses(solution, trace)
        self._parts = [
            [_Parts(stage, stage.shares(solution, masses, bound.threshold, trace), masses) for stage in stages]
            for stages, masses in zip(bound.sums, self._masses, strict=True)
        ]

    def distribution(self, allowed: Callable[[float], float]) -> Worst:
        """``allowed`` says how far below a supremum that is not attained it may be."""
        worst, slack = self._spend(0.0)[0], allowed(self._ceiling)
        rounding = FEASIBILITY / 5 * abs(self._ceiling) + 1e-9
        if self._shortfall(worst) <= min(rounding, slack):
            return worst
        if self._bound.ground.order > 1:
            # At order 2 a trace of probability that moves far can be a true part of the worst case.
            self._divide(0.0)
            return min(worst, self._spend(0.0)[0], key=self._shortfall)
        if not (rays := self._steepest_rays()):
            return worst
        nearer, length = self._spend(rays[0].rate)
        return self._escape(nearer, rays, length, slack) if length > 1e-9 * self._bound.radius else worst

    def _shortfall(self, worst: Worst) -> float:
        return _shortfall(worst, self._loss, self._criterion)

    def _spend(self, ray_rate: float) -> tuple[Worst, float]:
        """The best moves, and the part of the radius that they leave to a ray of this rate."""
        bound, ground, x, left = self._bound, self._bound.ground, None, 0.0
        if bound.radius and ground.order < np.inf:
            builder = Builder()
            along = builder.columns(1, 0.0, float(ray_rate > 0))
            spent, gains = zip(*(part.add_spending(builder) for parts in self._parts for part in parts), strict=True)
            if ground.order == 1:
                builder.rows(add(total(stack([along, *spent])), as_constants([-1.0])))
            else:
                builder.norms(stack([along, *spent]), as_constants([1.0]), ground.order)
            gain = add(along * (ray_rate * bound.radius), total(stack(gains)))
            x = solved(builder, -gain / (abs(gain).max() or 1.0))
            left = float(np.clip(at(along, x)[0], 0.0, 1.0))

        joined = [self._joined(parts, masses, x) for parts, masses in zip(self._parts, self._masses, strict=True)]
        sources, moves, weights = map(np.concatenate, zip(*joined, strict=True))
        starts = ground.samples[sources]
        moves = np.clip(
            moves, np.minimum(0, ground.support.lower - starts), np.maximum(0, ground.support.upper - starts)
        )
        # Rounding must not carry the distribution out of the ball.
        lengths = ground.metric.lengths(moves)
        if ground.order < np.inf:
            lengths = np.full(len(lengths), (weights @ lengths**ground.order) ** (1 / ground.order))
        allowed = bound.radius * (1 - left)
        moves *= np.divide(allowed, lengths, out=np.ones(len(lengths)), where=lengths > allowed)[:, None]
        threshold = float(at(bound.threshold, self._x)[0])
        worst = Worst(
            self._ceiling, starts + moves, weights, sources, True, None, bound.price, threshold, bound.heights
        )
        return worst, left * bound.radius

    def _joined(self, parts: list[_Parts], masses: Floats, x: Floats | None) -> tuple[Ints, Floats, Floats]:
        if not masses.any():
            return np.zeros(0, dtype=np.intp), self._bound.ground.samples[:0], masses[:0]
        shares, chosen = couple([(part.sample, part.share) for part in parts])
        sources = parts[0].sample[chosen[0]]
        moves = np.zeros((len(sources), self._bound.ground.dimension))
        for part, own in zip(parts, chosen, strict=True):
            moves[:, part.stage.pieces.coordinates] += part.moves(x)[own]
        return sources, moves, shares * masses[sources]

    def _steepest_rays(self) -> list[_Ray]:
        rays = []
        for stages in self._bound.sums:
            for stage in stages:
                moves = np.zeros((stage.pieces.count, self._bound.ground.dimension))
                moves[:, stage.pieces.coordinates] = own = stage.lanes.ground.rays(stage.slopes)
                rates = np.sum(own * stage.slopes, axis=1)
                steepest = np.flatnonzero(rates > (1 - 1e-7) * rates.max())
                rays += [_Ray(moves[k], rates[k], stages, stage, int(k)) for k in steepest if rates[k] > 0]
        return [ray for ray in rays if ray.rate > (1 - 1e-7) * max(other.rate for other in rays)]

    def _escape(self, worst: Worst, rays: list[_Ray], length: float, allowed: float) -> Worst:
        values = {stage: stage.pieces.at(self._x).values(worst.points) for stage in self._bound.stages}
        sums = {id(stages): sum(values[stage].max(axis=1) for stage in stages) for stages in self._bound.sums}
        heights = np.max(list(sums.values()), axis=0)
        deficits = np.array(
            [heights - sums[id(r.stages)] + values[r.stage].max(axis=1) - values[r.stage][:, r.piece] for r in rays]
        )
        return escaped(
            worst, self._loss, self._criterion, heights, deficits, lambda ray, _: rays[ray].move, length, allowed
        )


def _shortfall(worst: Worst, loss: Loss, criterion: MeanCVaR) -> float:
    return float(worst.ceiling - criterion.average(loss_values(loss, worst.points), worst.weights))


def escaped(
    worst: Worst,
    loss: Loss,
    criterion: MeanCVaR,
    heights: Floats,
    deficits: Floats,
    ray: Callable[[int, int], Floats],
    length: float,
    allowed: float,
) -> Worst:
    """Spend ``length`` on part of one atom. ``deficits`` (rays × atoms) is how much of its height an atom gives up by
    taking a ray's piece, and the least is chosen."""
    deficits = np.where(deficits <= 1e-9 * np.abs(heights).max(), 0.0, deficits)
    number, atom = divmod(int(np.lexsort((-np.tile(heights, len(deficits)), deficits.ravel()))[0]), len(heights))
    deficit, move = deficits[number, atom], ray(number, atom)
    mass = min(worst.weights[atom], allowed / 2 / deficit) if deficit else worst.weights[atom]
    assert worst.sources is not None
    while True:
        weights, sources = np.append(worst.weights, mass), np.append(worst.sources, worst.sources[atom])
        weights[atom] -= mass
        points = np.vstack([worst.points, worst.points[atom] + move * (length / mass)])
        found = replace(worst, points=points, weights=weights, sources=sources, attained=not deficit, ray=move)
        # Under CVaR a large part could push other probability out of the tail.
        if _shortfall(found, loss, criterion) <= allowed or mass * np.abs(heights).max() <= allowed / 100:
            return found
        mass /= 10
