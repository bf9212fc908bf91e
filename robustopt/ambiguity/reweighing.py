"""The worst criterion over probabilities on the samples."""

import math

import numpy as np

from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.ambiguity.family import Bound, Sampled
from robustopt.ambiguity.loss import Highest, Loss, Maximum, add_threshold, under
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Ints, Matrix, add, at, repeated, stack
from robustopt.errors import SolverError

_CUTS_FROM_SAMPLES, _SAMPLES_A_COEFFICIENT = 1200, 4
_TOWARDS_BEST = (0.5, 0.8, 0.95)


class ReweighingBound(Bound):
    """The dual, which is exact from the start; or the means under the worst probabilities seen so far.

    With many samples the dual is slow, and its exponential cones stall, while the cuts have few columns.
    """

    def __init__(self, builder: Builder, ball: Sampled, loss: Loss, criterion: MeanCVaR) -> None:
        coefficients = sum(term.count * (1 + term.size) for term in loss)
        self._ball, self._fell_back = ball, False
        self._by_cuts = len(ball.weights) >= max(_CUTS_FROM_SAMPLES, _SAMPLES_A_COEFFICIENT * coefficients)
        self._sums = under([term.shortened(builder) for term in loss], criterion, add_threshold(builder, criterion))
        self._terms = [term for terms in self._sums for term in terms]
        self._points = [
            np.column_stack([np.ones(len(ball.weights)), ball.samples[:, t.coordinates]]).T.copy() for t in self._terms
        ]
        self._coefficients = stack([part for term in self._terms for part in (term.base, term.slopes)])
        self._best = math.inf, np.zeros(self._coefficients.shape[0])
        # The first and the last pieces lie on either side of the threshold, which they bound.
        every = np.arange(len(ball.weights))
        self._cuts = [
            self._mean(
                ball.weights, 0 * every + end % len(self._sums), [0 * every + end % t.count for t in self._terms]
            )
            for end in (0, -1)
        ]
        self._last = np.full(self._coefficients.shape[0], np.nan)

    @property
    def complete(self) -> bool:
        return not self._by_cuts

    def add_to(self, builder: Builder) -> Matrix:
        if self._by_cuts:
            self._value = builder.columns(1, role="worst_mean")
            builder.rows(add(Matrix(np.array(self._cuts)) @ self._coefficients, -self._value[[0] * len(self._cuts)]))
            return self._value
        samples = self._ball.samples

        def heights(term: Maximum) -> Matrix:
            piece, sample = np.divmod(np.arange(term.count * len(samples)), len(samples))
            values = add(term.base[piece], repeated(Matrix(samples[:, term.coordinates]), term.count) @ term.slopes)
            return Highest(builder, values[np.argsort(sample, kind="stable")], np.sort(sample)).value

        values = Highest.among(builder, [add(*map(heights, terms)) for terms in self._sums]).value
        return self._ball.add_worst_mean(builder, values)

    def refine(self, x: Floats, tolerance: float, enough: float = -math.inf) -> tuple[float, bool]:
        numbers = at(self._coefficients, x)
        ceiling, cut = self._touch(numbers)
        if not self._by_cuts or ceiling <= max(at(self._value, x)[0], enough) + tolerance:
            return ceiling, False
        # Solutions of cuts alone jump about, so points nearer to the best one get cuts too.
        points = [numbers + share * (self._best[1] - numbers) for share in _TOWARDS_BEST if self._best[0] < math.inf]
        touched = [(ceiling, cut), *map(self._touch, points)]
        self._cuts += [cut for _, cut in touched]
        tried = zip([value for value, _ in touched], [numbers, *points], strict=True)
        self._best = min([self._best, *tried], key=lambda pair: pair[0])
        stalled, self._last = np.array_equal(numbers, self._last), numbers
        return ceiling, not stalled

    def _touch(self, numbers: Floats) -> tuple[float, Floats]:
        """The worst mean at these coefficients, and its gradient in them."""
        heights, pieces, start = [], [], 0
        for term, points in zip(self._terms, self._points, strict=True):
            base, slopes = np.split(numbers[start : (start := start + term.count * (1 + term.size))], [term.count])
            values = np.column_stack([base, slopes.reshape(term.count, -1)]) @ points
            heights.append(values.max(axis=0))
            pieces.append(values.argmax(axis=0))
        sums = np.reshape(heights, (len(self._sums), -1, len(heights[0]))).sum(axis=1)
        weights = self._ball.worst_probabilities(sums.max(axis=0))
        return float(weights @ sums.max(axis=0)), self._mean(weights, sums.argmax(axis=0), pieces)

    def _mean(self, weights: Floats, branch: Ints, pieces: list[Ints]) -> Floats:
        """The mean loss as a row over the coefficients, with each sample on the given sum and pieces."""
        parts = []
        for number, (term, points, piece) in enumerate(zip(self._terms, self._points, pieces, strict=True)):
            masses = weights * (branch == number // len(self._sums[0])) * (piece == np.arange(term.count)[:, None])
            means = masses @ points.T
            parts += [means[:, 0], means[:, 1:].ravel()]
        return np.concatenate(parts)

    def widen(self) -> bool:
        if self._fell_back:
            raise SolverError(
                "The solver failed on this divergence ball, and its cuts are unbounded. Bound the variables."
            )
        changed, self._by_cuts = self._by_cuts, False
        return changed

    def fall_back(self) -> bool:
        changed = not (self._by_cuts or self._fell_back)
        if changed:
            self._by_cuts = self._fell_back = True
        return changed
