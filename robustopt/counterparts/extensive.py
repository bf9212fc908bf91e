"""A relaxation of the two-stage problem under a set of distributions: a copy of the recourse for each known point."""

from dataclasses import dataclass

import numpy as np

from robustopt.ambiguity.family import Sampled
from robustopt.ambiguity.loss import add_threshold
from robustopt.ambiguity.wasserstein import WassersteinBall
from robustopt.conic.builder import Builder
from robustopt.conic.limits import check_size
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Matrix,
    add,
    empty,
    entry_rows,
    from_entries,
    scale_rows,
    sum_rows,
    with_data,
)
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram


@dataclass(frozen=True)
class _Batch:
    """Deviations, each reached from its source, or from none (−1); or else directions without end."""

    points: Floats
    sources: Ints
    are_rays: bool


class ExtensiveForm:
    """Each sample's height is at least the criterion's branch at each of its points, less the price of moving there.

    ``program`` has the objective and the rows with recourse, and its first stage is the builder's first columns.
    Batches are written in the order they came, so the program only grows at its end.
    """

    def __init__(self, program: UncertainProgram, outlook: Outlook) -> None:
        assert isinstance(outlook.ambiguity, Sampled)
        self._program, self._outlook, self._set = program, outlook, outlook.ambiguity
        moves = isinstance(self._set, WassersteinBall) and self._set.radius and self._set.ground.order < np.inf
        self._ball = self._set if moves and isinstance(self._set, WassersteinBall) else None
        self._batches: list[_Batch] = []
        self._seen: set[bytes] = set()
        self.held = program.awake
        """The rows that the copies keep."""

    @property
    def points(self) -> Floats:
        return np.vstack([batch.points for batch in self._batches if not batch.are_rays])

    def add(self, points: Floats, sources: Ints | None = None, *, are_rays: bool = False) -> bool:
        """Whether any of them is new."""
        sources = np.full(len(points), -1) if sources is None else sources
        widths = self._program.uncertainty.widths
        keys = np.column_stack([np.round(points / np.where(widths, widths, 1.0), 9) + 0.0, sources - are_rays])
        new = {key: i for i, key in enumerate(map(np.ndarray.tobytes, keys)) if key not in self._seen}
        self._seen.update(new)
        fresh = sorted(new.values())
        if fresh:
            self._batches.append(_Batch(points[fresh], sources[fresh], are_rays))
        return bool(fresh)

    def add_to(self, builder: Builder) -> Matrix:
        """Returns an expression whose least value is at most the worst criterion."""
        criterion, ball = self._outlook.criterion, self._ball
        heights, threshold = builder.columns(len(self._set.weights), role="height"), add_threshold(builder, criterion)
        price = empty(1, 1) if ball is None else builder.columns(1, 0.0, role="transport_price")
        value = self._set.add_worst_mean(builder, heights)
        for batch in self._batches:
            costs, linked = self._add_copies(builder, batch), np.flatnonzero(batch.sources >= 0)
            each = np.zeros(len(batch.points), dtype=np.intp)
            paid = scale_rows(price[each], self._transport_costs(batch))
            if batch.are_rays and ball is not None and ball.ground.order == 1:
                builder.rows(add(criterion.branches[-1][0] * costs, -paid), role="ray")
            for factor, offset in criterion.branches if len(linked) else ():
                rows = add(factor * costs, offset * threshold[each], -paid)[linked]
                builder.rows(add(rows, -heights[batch.sources[linked]]), role="height_bound")
        return add(value, price * (ball.radius if ball is not None and ball.ground.order == 1 else 1.0))

    def _transport_costs(self, batch: _Batch) -> Floats:
        if (ball := self._ball) is None:
            return np.zeros(len(batch.points))
        moves = batch.points[:, self._outlook.coordinates]
        if not batch.are_rays:
            moves = moves - self._outlook.shift(self._program)[self._outlook.coordinates] - ball.samples[batch.sources]
        lengths = ball.ground.metric.lengths(moves)
        return lengths if ball.ground.order == 1 else (lengths / ball.radius) ** 2

    def _add_copies(self, builder: Builder, batch: _Batch) -> Matrix:
        """Returns each copy's cost. Along a ray only what grows counts: the recourse, and the parameters' terms."""
        program, count, held = self._program, len(batch.points), np.flatnonzero(self.held)
        check_size(
            count * (program.rows.base[held].nnz + program.rows.slopes[self.held[program.rows.row]].nnz),
            f"A copy of the recourse for each of {count:,} points",
            "Use fewer samples, with `weights`, or solve 'affine'.",
        )
        adaptive = program.adaptive
        lower, upper = (side[adaptive] for side in (program.lower, program.upper))
        if batch.are_rays:
            lower, upper = (np.where(np.isfinite(side), 0.0, side) for side in (lower, upper))
        start = builder.width
        builder.columns(
            count * len(lower),
            np.tile(lower, count),
            np.tile(upper, count),
            integer=np.tile(program.integer[adaptive], count),
            role="recourse",
        )
        rows = program.rows.take(np.tile(held, count))
        base = with_data(rows.base, rows.base.data * adaptive[rows.base.indices]) if batch.are_rays else rows.base
        moved = add(
            base, sum_rows(rows.slopes, rows.row, len(rows), batch.points[rows.row // len(held), rows.parameter])
        )
        row, column = entry_rows(moved), moved.indices
        own = start + row // len(held) * len(lower) + (np.cumsum(adaptive) - 1)[column]
        placed = from_entries(row, np.where(adaptive[column], own, column), moved.data, (len(rows), builder.width))
        is_cost = np.arange(len(rows)) % len(held) == 0
        builder.rows(placed[~is_cost], np.tile(program.equality[held[1:]], count), role="recourse_row")
        return placed[is_cost]
