"""Look for the realisations that are worst for a first stage, and prove that none is worse."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from robustopt.conic.sparse import Floats, entry_rows
from robustopt.evaluation.farkas import TOLERANCE, Farkas
from robustopt.evaluation.recourse import Recourse, Reply
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import Control

_SCANNED_AT_ONCE = 64
_MOST_FOR_HARD_RECOURSE = 50_000
_STEPS = 12


def exceeds(reply: Reply, ceiling: float) -> bool:
    """Whether the recourse is infeasible, or dearer than ``ceiling`` by more than rounding."""
    return reply.cost == math.inf or reply.cost > ceiling + TOLERANCE / 10 * max(1.0, abs(ceiling))


class Adversary:
    """Plays against the recourse of ``program``. Sets with up to ``most_listed`` extreme points are tried in full,
    if they can be listed by the deadline of ``control``."""

    def __init__(self, program: UncertainProgram, most_listed: int, control: Control) -> None:
        self.program, self._most_listed, self._control = program, most_listed, control
        self._lean = np.sign(program.pressure) / 2
        self._random = np.random.default_rng(0)
        self._felt = np.bincount(program.rows.parameter, minlength=program.rows.dimension) > 0

    @cached_property
    def points(self) -> Floats | None:
        """Deviations among which the worst one always lies, if they are few enough to try."""
        program, rows = self.program, self.program.rows
        if not program.hard.any():
            # The proof can do without the list, so it keeps half of the time.
            return program.uncertainty.listed(self._most_listed, self._felt, self._control.sharing(0.5))
        # The cost is convex in a parameter, and so worst at an extreme, unless the parameter bends it.
        bends = np.zeros(rows.dimension, dtype=bool)
        bends[rows.parameter[entry_rows(rows.slopes)[program.adaptive[rows.slopes.indices]]]] = True
        bends |= self._felt & (program.adaptive & program.integer).any()
        if any(not f.discrete and (bends[at] * f.widths).any() for f, at in program.uncertainty.placed):
            return None
        return program.uncertainty.listed(_MOST_FOR_HARD_RECOURSE, self._felt, self._control)

    def recourse(self, x: Floats, control: Control) -> Recourse:
        return Recourse(self.program, x, control, inside=True)

    def search(self, recourse: Recourse, known: Iterable[Floats], tries: int) -> list[Reply]:
        """Local worst cases, the worst first: from each ``known`` deviation, and from ``tries`` random ones."""
        if self.points is not None and (len(self.points) <= _SCANNED_AT_ONCE or not recourse.is_linear):
            found = [recourse.reply(point) for point in self.points]
        else:
            seen: dict[bytes, Reply] = {}
            for start in known:
                self._climb(recourse, start, seen)
            for _ in range(tries):
                self._climb(recourse, self._random_start(seen), seen)
            found = list(seen.values())
        return sorted(found, key=lambda reply: reply.harm, reverse=True)

    def _random_start(self, seen: dict[bytes, Reply]) -> Floats:
        """An extreme point a few swaps from one of the worst seen, or in any direction."""
        uncertainty, random = self.program.uncertainty, self._random
        widths = np.where(uncertainty.widths > 0, uncertainty.widths, np.inf)
        direction = random.normal(size=len(widths))
        if seen and random.random() < 0.9:
            near = sorted(seen.values(), key=lambda reply: reply.harm, reverse=True)[
                int(len(seen) * random.random() ** 3)
            ]
            direction = near.deviation / widths + self._lean + random.uniform(0.3, 0.7) * direction
        return uncertainty.best(direction / widths * self._felt)

    def _climb(self, recourse: Recourse, deviation: Floats, seen: dict[bytes, Reply]) -> None:
        """Alternate between the best recourse and the deviation that its prices favour."""
        uncertainty, last = self.program.uncertainty, None
        for step in range(_STEPS):
            if (key := (deviation.astype(np.float32) + 0.0).tobytes()) in seen:
                return
            reply = seen[key] = recourse.reply(deviation)
            if not reply.gradient.any():
                return
            if recourse.is_linear and last is not None and np.allclose(reply.harm, last.harm, rtol=1e-7, atol=0):
                return
            target, last = uncertainty.best(reply.gradient), reply
            # A cost that is not convex may peak inside the set, so the steps shrink.
            inner = not recourse.is_linear and step > 0
            deviation = np.where(inner & ~uncertainty.stepped, deviation + (target - deviation) / (step + 1), target)

    def can_prove(self, recourse: Recourse) -> bool:
        return self.points is not None or (recourse.is_linear and self.program.uncertainty.polyhedral)

    def refute(self, recourse: Recourse, ceiling: float, control: Control) -> list[Reply]:
        """Replies that exceed ``ceiling``, the worst first. None at all proves that the set has no such point."""
        if self.points is not None:
            replies = (recourse.reply(point) for point in self.points)
            return sorted((r for r in replies if exceeds(r, ceiling)), key=lambda reply: reply.harm, reverse=True)
        for directions in Farkas(recourse, ceiling).suspects(control):
            found = self.search(recourse, map(self.program.uncertainty.best, directions), 0)
            if exceeds(found[0], ceiling):
                return [reply for reply in found if exceeds(reply, ceiling)]
        return []
