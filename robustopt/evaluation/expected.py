"""The worst distribution for a first stage with a real recourse: a search, and a proof where one can be had."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from robustopt.ambiguity.family import ATTAINMENT, Sampled, Worst
from robustopt.ambiguity.wasserstein import WassersteinBall
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, add, as_constants, constants, picker, stack
from robustopt.counterparts.pieces import Pieces
from robustopt.evaluation.adversary import Adversary, exceeds
from robustopt.evaluation.envelope import Envelope
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram
from robustopt.problem.rows import UncertainRows
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.factor import Factor
from robustopt.sets.intersection import ConicFactor
from robustopt.sets.product import ProductSet
from robustopt.solvers.control import Control

_FEW_PARAMETERS, MOST_ENUMERATED = 4, 7
_MOST_LISTED, _TRIES = 300, 6


def decisive_points(program: UncertainProgram, outlook: Outlook) -> Floats | None:
    """One deviation for each sample that is its worst under every first stage, if there is such.

    That is the sample itself if it cannot move, and a corner of its box if each parameter only ever hurts or helps.
    """
    ambiguity, rows = outlook.ambiguity, program.rows
    if not isinstance(ambiguity, Sampled) or outlook.others(program).any():
        return None
    if ambiguity.is_finite:
        return outlook.placed(program, ambiguity.samples)
    assert isinstance(ambiguity, WassersteinBall)
    one_way = (constants(rows.slopes) * program.hardness[rows.parameter] > 0) & ~program.equality[rows.row]
    if (
        ambiguity.ground.order < np.inf
        or not ambiguity.ground.separable
        or rows.slopes.indices.any()
        or not one_way.all()
    ):
        return None
    every = np.arange(len(ambiguity.weights))
    moves = ambiguity.lanes.best_moves(np.tile(program.hardness[outlook.coordinates], (len(every), 1)), every)
    return outlook.placed(program, ambiguity.samples + moves)


class ExpectedRecourse:
    """``program`` has the objective, without squares, and the rows with recourse. ``x`` holds the first stage.

    After ``search``, ``worst`` is the worst distribution known, unless the envelope has ``failed``.
    """

    def __init__(self, program: UncertainProgram, outlook: Outlook, x: Floats, control: Control) -> None:
        assert isinstance(outlook.ambiguity, Sampled)
        self._program, self._outlook, self._set, self._x, self._control = (
            program,
            outlook,
            outlook.ambiguity,
            x,
            control,
        )
        self.envelope, self.proved = Envelope(program, x, control), False
        self.worst: Worst | None = None
        self._ball = self._set if isinstance(self._set, WassersteinBall) and self._set.radius else None
        self._samples = outlook.placed(program, self._set.samples)

    def search(self, known: Floats | None = None) -> None:
        """Start from the samples, and from ``known`` deviations of the set."""
        envelope, program = self.envelope, self._program
        if (points := decisive_points(program, self._outlook)) is not None:
            costs = np.array([envelope.recourse.reply(point).cost for point in points])
            envelope.failures += list(points[costs == math.inf])
            if not envelope.failed:
                self.worst, self.proved = (
                    replace(self._set.reweighed(costs, self._outlook.criterion), points=points),
                    True,
                )
            return
        envelope.learn(self._samples[:1])
        self.proved = not envelope.failed and len(envelope.felt) <= _FEW_PARAMETERS and envelope.complete()
        if not (self.proved or envelope.failed):
            envelope.learn(self._samples if known is None else np.vstack([self._samples, known[-200:]]))
            envelope.learn(self._axis_rays(), are_rays=True)
            if not program.uncertainty.endless.any():
                replies = Adversary(program, 0, self._control).search(envelope.recourse, self._samples[:2], _TRIES)
                envelope.learn(np.array([reply.deviation for reply in replies]))
        self._climb()

    def distribution(self, tolerance: float = ATTAINMENT) -> Worst:
        """``worst``, with another tolerance."""
        assert self.worst is not None
        if self.worst.ray is None:
            return self.worst
        return Pieces.highest(self.envelope.rows).worst(np.ones(1), self._program, self._outlook, tolerance)

    def _climb(self) -> None:
        """Alternate between the worst distribution for the pieces known, and the pieces at its atoms."""
        envelope = self.envelope
        while not envelope.failed:
            self.worst = worst = Pieces.highest(envelope.rows).worst(np.ones(1), self._program, self._outlook)
            if self.proved:
                return
            along_ray = worst.ray is not None and envelope.learn(worst.ray[None, :], are_rays=True)
            if not (envelope.learn(worst.points[: len(worst.points) - (worst.ray is not None)]) or along_ray):
                return

    def _axis_rays(self) -> Floats:
        size, coordinates = self._program.uncertainty.dimension, self._outlook.coordinates
        if self._ball is None or not self._program.uncertainty.endless.any():
            return np.zeros((0, size))
        axes = np.eye(len(coordinates))
        rays = self._ball.ground.rays(np.vstack([axes, -axes]))
        return rays[rays.any(axis=1)] @ picker(coordinates, size)

    @property
    def _has_polytopes(self) -> bool:
        """Whether each sample's moves and their costs make a polytope, with at most the axes as rays."""
        others = all(
            f.polyhedral for f, at in self._program.uncertainty.placed if at[0] not in self._outlook.coordinates
        )
        if self._ball is None:
            return others
        ground = self._ball.ground
        flat_sided = ground.metric.norm in (1, np.inf) and ground.order != 2 and ground.support.region.is_linear
        return others and flat_sided and (ground.separable or ground.order == np.inf or np.isfinite(ground.farthest[0]))

    @property
    def can_prove(self) -> bool:
        return self.proved or self._has_polytopes or len(self.envelope.felt) <= MOST_ENUMERATED

    def prove(self) -> None:
        """End with ``proved``, a failure, a worse distribution, or, if there is no way, no change."""
        if self.proved or self.envelope.failed:
            return
        if self._has_polytopes:
            self.proved = not any(self._refuted(thorough) for thorough in (False, True))
        elif len(self.envelope.felt) <= MOST_ENUMERATED:
            self.proved = self.envelope.complete()
        self._climb()

    def settle(self) -> None:
        """Search and prove until nothing more is learnt."""
        self.search()
        pieces = -1
        while not (self.proved or self.envelope.failed) and pieces < (pieces := len(self.envelope.pieces)):
            self.prove()

    def _refuted(self, thorough: bool) -> bool:
        """Whether some sample can go where the cost, less the price of getting there, is above its height."""
        learnt = False
        for sample, price, ceiling in self._claims():
            lifted, shift, projection = self._lifted(sample, price)
            adversary = Adversary(lifted, _MOST_LISTED, self._control)
            recourse = adversary.recourse(self._x, self._control)
            if thorough:
                replies = adversary.refute(recourse, ceiling, self._control)
            else:
                replies = [r for r in adversary.search(recourse, [lifted.nominal], _TRIES) if exceeds(r, ceiling)]
            learnt |= self.envelope.learn(np.array([shift + projection @ reply.deviation for reply in replies[:3]]))
            if self.envelope.failed or (learnt and thorough):
                break
        return learnt

    def _claims(self) -> Iterator[tuple[int, float, float]]:
        """For each sample and branch of the criterion, the price of a move and the ceiling, in units of cost."""
        worst, pieces = self.worst, self.envelope.pieces
        assert worst is not None
        if self._ball is None or self._ball.ground.order == np.inf:
            for sample in range(len(self._samples)):
                lifted, shift, projection = self._lifted(sample, 0.0)
                highest = lifted.uncertainty.support(Matrix(pieces[:, :-1] @ projection))
                yield sample, 0.0, float((highest + pieces @ np.append(shift, 1.0)).max())
            return
        for sample in np.argsort(-worst.heights):
            for factor, offset in self._outlook.criterion.branches:
                if factor:
                    yield int(sample), worst.price / factor, (worst.heights[sample] - offset * worst.threshold) / factor

    def _lifted(self, sample: int, price: float) -> tuple[UncertainProgram, Floats, Matrix]:
        """The program over one sample's moves, whose cost pays for them; and δ = shift + projection @ its own."""
        program, coordinates = self._program, self._outlook.coordinates
        size = program.uncertainty.dimension
        placed = [(f, at) for f, at in program.uncertainty.placed if at[0] not in coordinates]
        blocks, shift, tolls = [picker(at, size) for _, at in placed], self._samples[sample], []
        factors: list[Factor] = [factor for factor, _ in placed]
        paid: Any = 0.0
        if self._ball is not None:
            factor, directions, lengths = self._moves(self._ball, sample)
            factors, blocks = [factor, *factors], [directions @ picker(coordinates, size), *blocks]
            shift, paid, tolls = (
                shift + factor.anchor @ blocks[0],
                price * lengths @ factor.anchor,
                list(price * lengths),
            )
        ends = np.cumsum([0, *(factor.dimension for factor in factors)])
        own = ProductSet([(factor, np.arange(a, b)) for factor, a, b in zip(factors, ends, ends[1:], strict=False)])
        projection = stack(blocks).T.tocsr()
        lifted = program.through(own, shift, projection).with_foresight()
        rows, first = lifted.rows, np.zeros(len(tolls), dtype=np.intp)
        base = add(rows.base, picker(np.zeros(len(rows)), 1, -paid * (np.arange(len(rows)) == 0)))
        slopes = stack([rows.slopes, as_constants(-np.array(tolls))])
        rows = UncertainRows.collect(
            base, slopes, np.append(rows.row, first), np.append(rows.parameter, np.arange(len(tolls))), own.dimension
        )
        return replace(lifted, rows=rows), shift, projection

    @staticmethod
    def _moves(ball: WassersteinBall, sample: int) -> tuple[Factor, Matrix, Floats]:
        """A polytope, the move that each of its coordinates makes, and the length that each costs."""
        ground = ball.ground
        if ground.separable:
            directions, rooms = ground.sides
            if ground.order == 1:
                room = np.where(np.isinf(rooms[sample]), 0.0, rooms[sample])
                return BudgetFactor(0 * room, 0 * room, room), directions, np.ones(len(room))
            up, down = np.split(np.minimum(rooms[sample], ball.radius), 2)
            return BudgetFactor(0 * up, down, up), directions[: len(up)], 0 * up
        builder, size = Builder(), ground.dimension
        leading = builder.columns(size + 1)
        limit = ball.radius if ground.order == np.inf else ground.farthest[sample]
        builder.rows(add(leading, -stack(ground.add_moves(builder, np.array([sample]), limit))), equality=True)
        directions = picker(np.arange(size + 1) % size, size, np.arange(size + 1) < size)
        return ConicFactor([builder.build()], size + 1), directions, np.eye(size + 1)[-1]
