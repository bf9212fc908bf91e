"""What every solve is told (gap, deadline, progress) and what it answers."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from numbers import Real
from typing import Any, Self

from robustopt.conic.limits import Built, build_until
from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.interrupts import noting_interrupt

FEASIBILITY = 1e-6
"""The largest violation accepted in a row, relative to the size of its terms (or to 1, if that is more)."""

FAR = 1e10
"""A search whose point passes this may have drifted along a flat direction, so another method takes over."""

NEGLIGIBLE = 1e-8
"""An objective and a bound that differ by less than this are equal."""


class Status(StrEnum):
    """How a solve ended. Each member equals its lower-case name."""

    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    TIME_LIMIT = "time_limit"
    FEASIBLE = "feasible"
    """A verified solution, but the method has no way to close its gap."""
    UNKNOWN = "unknown"
    """No solution, and the method has no way to prove that there is none."""

    def __repr__(self) -> str:
        return repr(self.value)


def relative_gap(objective: float, bound: float, unit: float = 1.0) -> float:
    """(objective − bound) / |objective| of a minimisation; infinite while either is.

    It is 0 if the difference is negligible beside ``unit``, the magnitude of a cost coefficient's term.
    """
    if not (math.isfinite(objective) and math.isfinite(bound)):
        return math.inf
    if objective - bound <= NEGLIGIBLE * unit:
        return 0.0
    return (objective - bound) / abs(objective) if objective else math.inf


def not_negative(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not float(value) >= 0:
        raise ModelError(f"`{name}` is {value!r}; give a number that is zero or more.")
    return float(value)


@dataclass(frozen=True)
class Solution:
    """The end of a minimisation. ``duals`` are ≥ 0 on inequalities, and come from continuous solves."""

    status: Status
    x: Floats | None = None
    objective: float = math.inf
    bound: float = -math.inf
    duals: Floats | None = None


@dataclass(frozen=True)
class Progress:
    """One progress report. The objective and the bound are infinite until they are known."""

    stage: str
    seconds: float
    objective: float
    bound: float
    gap: float


@dataclass(frozen=True)
class Control:
    """The limits of a solve. Copies share the interrupt flag."""

    gap: float = 1e-6
    deadline: float = math.inf
    solver: Any = None
    report: Callable[[str, float, float], None] = lambda stage, objective, bound: None
    interrupt: threading.Event = field(default_factory=threading.Event)
    goal: float = -math.inf
    """An objective this low ends the search, whatever its gap."""
    hurried: bool = False
    """The answer is optional, so a large program on which interior point stalls is given up."""
    is_strict: bool = False
    """Solve with tighter tolerances and, if the program is small, without the solver's presolve."""

    @classmethod
    def lasting(cls, seconds: float) -> Self:
        return cls(deadline=time.monotonic() + seconds)

    @property
    def remaining(self) -> float:
        return 0.0 if self.interrupt.is_set() else max(0.0, self.deadline - time.monotonic())

    @property
    def expired(self) -> bool:
        return self.remaining == 0.0

    def closes(self, objective: float, bound: float) -> bool:
        return relative_gap(objective, bound) <= self.gap or -math.inf < objective <= self.goal

    def inner(self, *, gap: float | None = None, share: float = 1.0) -> Self:
        """The control of a silent sub-solve, with its own gap and a share of the time left."""
        deadline = time.monotonic() + share * self.remaining
        gap = self.gap if gap is None else gap
        return replace(self, gap=gap, deadline=deadline, report=Control.report, goal=-math.inf)

    def aiming_at(self, bound: float) -> Self:
        """A control that is also content with an objective within the gap of a ``bound`` known from elsewhere."""
        return replace(self, goal=bound + self.gap * abs(bound) / (1 + self.gap)) if math.isfinite(bound) else self

    def sharing(self, share: float) -> Self:
        return self.at_most(share * self.remaining)

    def at_most(self, seconds: float) -> Self:
        return replace(self, deadline=min(self.deadline, time.monotonic() + seconds))

    def build_before_deadline(self, build: Callable[[], Built]) -> Built | None:
        """Return ``build()``, or None if the deadline passes or Ctrl-C is pressed before it returns."""
        return build_until(lambda: self.remaining == 0.0, build)

    def catching_interrupt(self) -> AbstractContextManager[None]:
        """Let a first Ctrl-C end the solve as a time limit would. A second one raises as usual."""
        return noting_interrupt(self.interrupt)
