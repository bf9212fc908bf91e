"""One independent factor of an uncertainty set, and all that follows from its conic description alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from robustopt.conic.builder import Builder, Namer
from robustopt.conic.duality import add_support
from robustopt.conic.limits import check_deadline
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Ints, Mask, Matrix, distinct_rows, entry_rows, row_max, sum_rows
from robustopt.errors import SetError
from robustopt.sets.corners import Corners, could_start, vertices
from robustopt.solvers.clarabel import solve_conic
from robustopt.solvers.control import Control, Solution, Status
from robustopt.solvers.highs import HighsModel

THIN = 1e-7
"""A set that a solver finds narrower than this in some direction, relative to its size, is flat there."""

FAR = 1e12
"""``maximize`` answers an endless direction with a point this many widths away."""


class UnboundedSetError(SetError):
    """A set goes on for ever."""


@dataclass(frozen=True)
class Terms:
    """Support terms max {a_t(x)·δ}: entry e adds ``slopes[e]`` to coordinate ``coordinate[e]`` of a_term[e]."""

    count: int
    term: Ints
    coordinate: Ints
    slopes: Matrix
    term_name: Namer
    entry_name: Namer


class Factor(ABC):
    """A compact convex set {anchor + δ}, with the anchor in it. Methods speak of the deviation δ.

    A factor owes ``region`` and ``widths``. Everything else has a general form here, which a subclass
    replaces when it knows a closed one.
    """

    anchor: Floats
    closed_form = False
    """Whether ``maximize`` needs no solver."""
    discrete = False
    """Whether the set is finite. Rows that are affine in δ cannot tell it from its hull, which ``region`` is."""
    has_dual = True
    """Whether ``add_support`` works. Rows over any other factor are enforced by cuts."""

    @property
    def dimension(self) -> int:
        return len(self.anchor)

    @property
    @abstractmethod
    def region(self) -> ConicProgram:
        """The constraints on the columns [1, δ, auxiliary columns]."""

    @property
    @abstractmethod
    def widths(self) -> Floats:
        """A bound on each |δ_i|, which is 0 where the parameter cannot move."""

    @property
    def scales(self) -> Floats:
        """The size of the deviations that matter most, by which a rule's slopes are scaled."""
        return self.widths

    @property
    def endless(self) -> Mask:
        """Only a distribution's support may go on for ever. Where it does, ``widths`` is just a typical size."""
        return np.zeros(self.dimension, dtype=bool)

    @property
    def center(self) -> Floats:
        """The nominal point, for parameters that have no value of their own."""
        return self.anchor

    @property
    def polyhedral(self) -> bool:
        return not self.region.cones

    @property
    def symmetric(self) -> Mask:
        """A support term on these coordinates alone is the same for a and −a."""
        return np.zeros(self.dimension, dtype=bool)

    @property
    def absolute(self) -> bool:
        """Whether δ is in the set exactly when |δ| is."""
        return False

    @property
    def exchangeable(self) -> bool:
        """Whether reordering a member's coordinates is known to give a member."""
        return False

    @cached_property
    def reach(self) -> tuple[Floats, Floats]:
        """How far each coordinate can move down, and up."""
        axes = sp.eye_array(self.dimension, format="csr")
        down, up = (np.maximum(0, sign * self.maximize(sign * axes).diagonal()) for sign in (-1, 1))
        return down * (down > THIN * self.widths / 100), up * (up > THIN * self.widths / 100)

    @property
    def corners(self) -> Corners | None:
        """The extreme points as a choice of binaries, where such a form is known."""
        return None

    def listed(self, most: int, control: Control) -> Floats | None:
        """Each deviation of a discrete set, or each extreme one of another; None far past ``most`` or the deadline."""
        if self.corners is not None:
            return self.corners.listed(most, control)
        return vertices(self.region, self.dimension, 10 * most, control) if self.polyhedral else None

    def could_start(self, starts: Floats) -> Mask:
        """False where no member has these leading coordinates, as far as a cheap test can tell."""
        return could_start(self.region, starts)

    def hull(self) -> "Factor":
        """A convex factor whose integer points this one is, if it is made of those; else itself."""
        return self

    def scale_parameters(self, units: Floats) -> "Factor":
        """Return the factor of the parameters divided by ``units``. Every factor of a user's set implements it."""
        raise NotImplementedError

    def maximize(self, directions: Matrix) -> Matrix:
        """For each row a of ``directions``, a deviation that maximises a·δ."""
        first, place = distinct_rows(directions)
        return Matrix(maximize_over(self.region, directions[first]))[place]

    def contains(self, deviations: Floats) -> Mask:
        """Which rows of ``deviations`` lie in the set, up to rounding."""
        return region_contains(self.region, deviations)

    @cached_property
    def span(self) -> Matrix:
        """Linearly independent deviations in the set that, with the anchor, span its affine hull."""
        moving = np.flatnonzero(self.widths)
        found: Floats = np.zeros((0, self.dimension))
        while len(found) < len(moving):
            unseen = scipy.linalg.null_space(found[:, moving] / self.widths[moving]).T
            directions = np.zeros((len(unseen), self.dimension))
            directions[:, moving] = unseen / self.widths[moving]
            extremes = self.maximize(Matrix(np.vstack([directions, -directions]))).toarray()
            more = independent_rows(np.vstack([found, extremes]), self.widths, THIN)
            if len(more) <= len(found):
                break
            found = more
        return Matrix(np.where(np.abs(found) > THIN * self.widths / 100, found, 0.0))

    def split(self, touched: Matrix) -> Ints:
        """Number the entries of ``touched`` (rows × coordinates) so that each row's maximum is the sum of
        independent maxima over equally numbered entries."""
        return entry_rows(touched)

    def add_support(self, builder: Builder, terms: Terms) -> Matrix:
        """Add what is needed, and return for each term an expression whose least value is the term."""
        # A solver's tolerance on a slope counts as many times over as the set is wide, unless the set is scaled.
        size, units = self.region.width - 1, 16.0 ** np.floor(np.log2(np.maximum(1.0, self.scales)) / 4)
        region = self.region if (units == 1).all() else self.region.in_units(units)
        places = terms.term * size + terms.coordinate
        slopes = sum_rows(terms.slopes, places, terms.count * size, units[terms.coordinate])
        return add_support(builder, region, slopes, terms.term_name)

    def support_size(self, entries: int, terms: int) -> int:
        """About how many rows and columns ``add_support`` would make."""
        region = self.region
        return terms * (2 * region.width + region.rows.shape[0] + sum(c.rows.shape[0] for c in region.cones))


def independent_rows(points: Floats, widths: Floats, tolerance: float) -> Floats:
    """A largest linearly independent selection of the rows."""
    moving = widths > 0
    if not moving.any():
        return points[:0]
    triangle, order = scipy.linalg.qr((points[:, moving] / widths[moving]).T, mode="r", pivoting=True)
    return points[order[: np.count_nonzero(np.abs(np.diag(triangle)) > tolerance)]]


def solve_region(region: ConicProgram) -> Solution:
    return HighsModel(region).solve(Control()) if region.is_linear else solve_conic(region, Control(), 1e-10)


def maximize_over(region: ConicProgram, directions: Matrix) -> Floats:
    """Maximise each direction over the region's leading columns, by one solve each."""
    count, dimension = directions.shape
    warm = HighsModel(region, dual_feasibility_tolerance=1e-10) if region.is_linear else None
    points = np.zeros((count, dimension))
    for i, size in enumerate(row_max(directions)):
        check_deadline()
        cost = np.zeros(region.width)
        entries = slice(directions.indptr[i], directions.indptr[i + 1])
        cost[1 + directions.indices[entries]] = -directions.data[entries] / (size or 1.0)
        if warm is not None:
            warm.set_cost(cost)
        found = solve_region(replace(region, cost=cost)) if warm is None else warm.solve(Control(gap=0.0))
        if found.status is Status.UNBOUNDED:
            raise UnboundedSetError("The set is unbounded. Intersect it with a Box, as in `your_set & Box(low, high)`.")
        if found.x is None:
            raise SetError("The set is empty: no point meets all of its constraints. Loosen one of them.")
        points[i] = found.x[1 : 1 + dimension]
    return points


def region_contains(region: ConicProgram, points: Floats) -> Mask:
    """Which points can be the region's leading columns."""
    dimension = points.shape[1]
    if region.width == 1 + dimension and not region.cones:
        full = np.column_stack([np.ones(len(points)), points]).T
        values, allowed = region.rows @ full, 1e-9 * (abs(region.rows) @ np.abs(full))
        holds = np.where(region.equality[:, None], np.abs(values), values) <= allowed
        slack = 1e-9 * np.abs(full)
        within = (region.lower[:, None] - slack <= full) & (full <= region.upper[:, None] + slack)
        return holds.all(axis=0) & within.all(axis=0)
    inside = []
    for point in points:
        check_deadline()
        lower, upper, slack = region.lower.copy(), region.upper.copy(), 1e-8 * np.maximum(1.0, np.abs(point))
        lower[1 : 1 + dimension] = np.maximum(lower[1 : 1 + dimension], point - slack)
        upper[1 : 1 + dimension] = np.minimum(upper[1 : 1 + dimension], point + slack)
        inside.append(solve_region(replace(region, lower=lower, upper=upper)).x is not None)
    return np.array(inside, dtype=bool)
