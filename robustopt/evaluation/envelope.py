"""The cost of a linear recourse as a maximum of affine pieces, learnt point by point and, in few dimensions, in full.

The cost is convex in the parameters. So once the pieces known equal it at every vertex of their own upper envelope
over a box, they equal it on the whole box (Benson, 1998). A box without end is cut out of a cone, one dimension up.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, add, as_constants, constants, picker, stack, with_data
from robustopt.evaluation.farkas import TOLERANCE
from robustopt.evaluation.recourse import OutOfTimeError, Recourse, Reply
from robustopt.problem.program import UncertainProgram
from robustopt.problem.rows import UncertainRows
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.product import ProductSet
from robustopt.solvers.control import Control
from robustopt.solvers.highs import HighsModel

_MOST_VERTICES, _MOST_PIECES = 50_000, 1500


class Envelope:
    """For the first stage in ``x``. ``pieces`` has a row [slopes, constant] for each.

    ``failures`` and ``failing_rays`` gather where the set has a point or a direction without a feasible recourse.
    """

    def __init__(self, program: UncertainProgram, x: Floats, control: Control) -> None:
        self.program, self.recourse, self._control = program, Recourse(program, x, control), control
        self.pieces: Floats = np.zeros((0, program.uncertainty.dimension + 1))
        self.failures: list[Floats] = []
        self.failing_rays: list[Floats] = []
        self._seen: set[bytes] = set()
        rows = self.recourse.program.rows
        self.felt = np.unique(rows.parameter[(rows.slopes @ x != 0) & (program.uncertainty.widths[rows.parameter] > 0)])

    @property
    def failed(self) -> bool:
        return bool(self.failures or self.failing_rays)

    @property
    def rows(self) -> UncertainRows:
        return UncertainRows.of_numbers(self.pieces[:, -1], Matrix(self.pieces[:, :-1]))

    @cached_property
    def _perspective(self) -> Recourse:
        """The recourse with every constant multiplied by one more parameter, which is 0 along a direction."""
        program = self.recourse.program
        x, program = program.lower, program.with_bounds_as_rows(program.adaptive)
        every, size = np.arange(program.width), program.uncertainty.dimension
        rows = program.rows.substituted(
            picker(every * program.adaptive, program.width, np.where(program.adaptive, 1.0, x))
        )
        base = with_data(rows.base, rows.base.data * (rows.base.indices > 0))
        slopes, count = stack([rows.slopes, as_constants(constants(rows.base))]), len(rows)
        row, parameter = np.concatenate([rows.row, np.arange(count)]), np.append(rows.parameter, np.full(count, size))
        widths = np.append(program.uncertainty.widths, 1.0)
        box = ProductSet([(BudgetFactor(0 * widths, widths, widths), np.arange(size + 1))])
        scaled = replace(program, rows=UncertainRows.collect(base, slopes, row, parameter, size + 1), uncertainty=box)
        return Recourse(scaled, x, self._control)

    def _reply(self, point: Floats) -> tuple[Reply, Floats]:
        """At [deviation, its multiplier]. Also the affine function that touches the cost there, or the shortfall."""
        if point[-1] != 1:
            reply = self._perspective.reply(point)
            return reply, reply.gradient
        reply = self.recourse.reply(point[:-1])
        level = reply.cost if reply.cost < math.inf else reply.shortfall
        return reply, np.append(reply.gradient, level - reply.gradient @ point[:-1])

    def _note(self, reply: Reply, piece: Floats, point: Floats) -> bool:
        known = (self.pieces @ point).max(initial=-math.inf)
        if new := reply.cost > known + TOLERANCE / 20 * max(abs(reply.cost), np.abs(piece * point).max(), 1e-3):
            self.pieces = np.vstack([self.pieces, piece])
        return bool(new)

    def learn(self, deviations: Floats, *, are_rays: bool = False) -> bool:
        """Try points or directions of the set. Whether one gave a new piece, or failed."""
        learnt, widths = False, self.program.uncertainty.widths
        for deviation in deviations:
            if are_rays:
                deviation = deviation / np.abs(deviation / np.where(widths, widths, 1.0)).max()
            point = np.append(deviation, float(not are_rays))
            if (key := point.tobytes()) in self._seen:
                continue
            self._seen.add(key)
            reply, piece = self._reply(point)
            if reply.cost == math.inf:
                (self.failing_rays if are_rays else self.failures).append(deviation)
            learnt |= reply.cost == math.inf or self._note(reply, piece, point)
        return learnt

    def complete(self) -> bool:
        """Whether the pieces, of which there must be one, are now all there are on the set, or a failure is found."""
        from scipy.spatial import QhullError  # slow to load

        if not len(self.felt):
            return True
        lift, walls = self._box()
        tried: set[bytes] = set()
        while len(self.pieces) <= _MOST_PIECES and len(tried) <= _MOST_VERTICES:
            try:
                corners = _vertices(walls, (self.pieces - self.pieces[0]) @ lift)
            except QhullError:
                return False
            if corners is None or len(corners) > _MOST_VERTICES:
                return False
            known, standing = len(self.pieces), len(walls)
            for corner in corners:
                if self._control.expired:
                    raise OutOfTimeError
                key, point = (np.round(corner, 9) + 0.0).tobytes(), lift @ corner
                values = self.pieces @ point
                buried = values.max() > values[:known].max() + 1e-9 * np.abs(values).max()
                if key in tried or buried or (walls[standing:] @ corner > 1e-9).any():
                    continue
                tried.add(key)
                reply, piece = self._reply(point)
                if reply.cost < math.inf:
                    self._note(reply, piece, point)
                elif self._breaks(piece):
                    return True
                else:
                    walls = np.vstack([walls, piece @ lift / np.abs(piece @ lift).max()])
            if (known, standing) == (len(self.pieces), len(walls)):
                return True
        return False

    def _box(self) -> tuple[Floats, Floats]:
        """The map from [u, 1] to [deviation, its multiplier], and rows ≤ 0 on [u, 1] for a box around the set."""
        uncertainty, felt = self.program.uncertainty, self.felt
        widths, size = uncertainty.widths[felt], len(felt)
        down, up = (side[felt] / widths for side in uncertainty.reach)
        is_cone = max(down.max(), up.max()) > 1e6
        lift = np.zeros((uncertainty.dimension + 1, size + 1 + is_cone))
        lift[felt, np.arange(size)], lift[-1, size] = widths, 1.0
        axes = np.vstack([np.eye(size), -np.eye(size)])
        ends = np.concatenate([up, down])
        sides = np.column_stack([axes, -ends])[ends <= 1e6]
        if not is_cone:
            return lift, sides
        outer = np.column_stack([axes, 0 * ends, -np.ones(2 * size)])[ends > 1e6]
        multiplier = np.hstack([np.zeros((2, size)), [[-1, 0], [1, -1]]])
        return lift, np.vstack([np.pad(sides, ((0, 0), (0, 1))), outer, multiplier])

    def _breaks(self, cut: Floats) -> bool:
        """Whether the set reaches beyond a cut that the feasible points keep, and the recourse fails there."""
        uncertainty = self.program.uncertainty
        if not np.isfinite(cut).all():
            self.failures.append(np.zeros(uncertainty.dimension))
            return True
        far = uncertainty.best(cut[:-1])
        if uncertainty.escapes(Matrix(far[None, :]))[0]:
            self.learn(np.where(np.abs(far) > 1e3 * uncertainty.widths, far, 0.0)[None, :], are_rays=True)
        elif cut @ np.append(far, 1.0) > 0:
            self.learn(far[None, :])
        return self.failed


def _vertices(walls: Floats, pieces: Floats) -> Floats | None:
    """The points [u, 1] under the vertices of the pieces' maximum, within the walls; None if those leave no room."""
    from scipy.spatial import HalfspaceIntersection, QhullError  # slow to load

    builder = Builder()
    u, room = builder.columns(walls.shape[1] - 1), builder.columns(1, upper=1.0)
    lengths = Matrix(np.linalg.norm(walls[:, :-1], axis=1, keepdims=True))
    builder.rows(add(Matrix(walls[:, :-1]) @ u, as_constants(walls[:, -1]), lengths @ room))
    middle = HighsModel(builder.build(-room)).solve(Control()).x
    if middle is None or middle[-1] < 1e-7:
        return None
    pieces = pieces / (np.abs(pieces).sum(axis=1).max() or 1.0)
    roof = np.append(np.zeros(walls.shape[1] - 1), [1.0, -3.0])
    spaces = np.vstack([np.insert(walls, -1, 0.0, axis=1), np.insert(pieces, -1, -1.0, axis=1), roof])
    inside = np.append(middle[1:-1], 2.0)
    try:
        found = HalfspaceIntersection(spaces, inside).intersections
    except QhullError:
        found = HalfspaceIntersection(spaces, inside, qhull_options="Q12 Qx Qs").intersections
    found = found[found[:, -1] < 2]
    found[:, -1] = 1.0
    return found[np.unique(np.round(found, 9) + 0.0, axis=0, return_index=True)[1]]
