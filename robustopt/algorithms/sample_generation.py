"""Scenario generation for the two-stage problem under a set of distributions around samples.

The extensive form over the points known gives a bound and a first stage. The worst distribution that a search finds
for it gives the next points. Only when it has none to give is its worst case proved.
"""

import math

import numpy as np

from robustopt.ambiguity.family import Bound, Sampled
from robustopt.ambiguity.wasserstein import WassersteinBall
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, at
from robustopt.counterparts.extensive import ExtensiveForm
from robustopt.evaluation.expected import ExpectedRecourse, decisive_points
from robustopt.evaluation.recourse import OutOfTimeError
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import Control

_MOST_ROUNDS_WITHOUT_PROOF = 40
_WIDENINGS = 4


class SampleGeneration(Bound):
    """``program`` has the objective, without squares, and the rows with recourse."""

    def __init__(self, program: UncertainProgram, outlook: Outlook) -> None:
        assert isinstance(outlook.ambiguity, Sampled)
        self._program, self._outlook, self._set = program, outlook, outlook.ambiguity
        points = decisive_points(program, outlook)
        self._is_decisive, self._rounds, self._widenings = points is not None, 0, 0
        self._control = Control()
        self._form = ExtensiveForm(program, outlook)
        self._form.add(
            outlook.placed(program, self._set.samples) if points is None else points, np.arange(len(self._set.weights))
        )

    def set_control(self, control: Control) -> None:
        """Limit ``refine`` by ``control``. With no point to search for, it evaluates even after the deadline."""
        if not self._is_decisive:
            self._control = control

    @property
    def points(self) -> Floats:
        return self._form.points

    @property
    def complete(self) -> bool:
        return self._is_decisive and bool(self._form.held.all())

    def add_to(self, builder: Builder) -> Matrix:
        self._value = self._form.add_to(builder)
        return self._value

    def refine(self, x: Floats, tolerance: float, enough: float = -math.inf) -> tuple[float, bool]:
        self._rounds += 1
        promised = float(at(self._value, x)[0]) + tolerance
        try:
            search = ExpectedRecourse(self._program, self._outlook, x[: self._program.width], self._control)
            search.search(self._form.points)
            pieces = -1
            while not (learnt := self._learn(search, promised)) and not (search.proved or self.rehearsing):
                if pieces == (pieces := len(search.envelope.pieces)):
                    break
                search.prove()
        except OutOfTimeError:
            return math.inf, False
        if search.envelope.failed or search.worst is None or not search.proved:
            return math.inf, learnt
        return search.worst.ceiling, learnt

    def _learn(self, search: ExpectedRecourse, promised: float) -> bool:
        """Give the form what it lacks to be right at this first stage."""
        form, envelope, worst = self._form, search.envelope, search.worst
        if not envelope.failed and (worst is None or worst.ceiling <= promised):
            return False
        if not (envelope.failed or search.can_prove) and self._rounds > _MOST_ROUNDS_WITHOUT_PROOF:
            return False
        woken = bool((self._program.awake & ~form.held).any())
        form.held = self._program.awake
        if self._is_decisive:
            return woken
        size = self._program.rows.dimension
        if envelope.failed or worst is None:
            points, rays = (np.reshape(found[:4], (-1, size)) for found in (envelope.failures, envelope.failing_rays))
            return form.add(points) | form.add(rays, are_rays=True) | woken
        if worst.ray is None or worst.sources is None:
            return form.add(worst.points, worst.sources) | woken
        return form.add(worst.points[:-1], worst.sources[:-1]) | form.add(worst.ray[None, :], are_rays=True) | woken

    def widen(self) -> bool:
        """All the lazy rows; and then, a few times, a move of each sample in a random direction."""
        form, program, ball = self._form, self._program, self._set
        if not form.held.all():
            program.lazy.wake(program.origin)
            form.held = program.awake
            return True
        if self._is_decisive or self._widenings == _WIDENINGS or not isinstance(ball, WassersteinBall):
            return False
        self._widenings += 1
        every = np.arange(len(ball.weights)).repeat(1 + 2 * ball.ground.dimension // len(ball.weights))
        slopes = np.random.default_rng(self._widenings).normal(size=(len(every), ball.ground.dimension))
        length = ball.radius * (1 if ball.ground.order == np.inf else self._widenings**2)
        moves = ball.ground.best_moves(slopes, every, np.zeros(len(every)), np.full(len(every), length))
        return form.add(self._outlook.placed(program, ball.samples[every] + moves), every)
