"""Write a conic program as a Pyomo model, with each column and row where the caller wants it."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import pyomo.core as pyo
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from robustopt.conic.limits import check_deadline
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Matrix, constants

Place = tuple[tuple[str, Any], ...]
"""Where a component lives: the (name, index) of each enclosing block, then its own. None is no index."""


def component_at(model: Any, place: Place, kind: Any) -> Any:
    """The component at ``place``, created along with its blocks if it is not there yet."""
    block = model
    for depth, (name, index) in enumerate(place, 1):
        component = block.component(name)
        if component is None:
            factory = kind if depth == len(place) else pyo.Block
            sparse = {} if factory is pyo.Constraint else {"dense": False}
            component = factory() if index is None else factory(pyo.Any, **sparse)
            block.add_component(name, component)
        if depth < len(place):
            block = component[index]
    return component


class PyomoWriter:
    """Holds the model for a program. ``variables[j - 1]`` is the Pyomo variable of column j.

    The leading columns may be ``existing`` variables, and everything else may go ``into`` a given block. Without
    an ``objective_place`` the cost is left as the expression ``cost``. With ``use_square_roots`` a second-order
    cone is written as a norm, and otherwise as a quadratic constraint.
    """

    def __init__(
        self,
        program: ConicProgram,
        column_place: Callable[[int], Place] = lambda j: (("x", j),),
        row_place: Callable[[int], Place] = lambda i: (("row", i),),
        cone_name: Callable[[int], str] = str,
        *,
        objective_place: Place | None = (("objective", None),),
        own: Place = (("robust", None),),
        sense: float = 1.0,
        existing: Sequence[Any] = (),
        into: Any = None,
        use_square_roots: bool = False,
    ) -> None:
        self.model = pyo.ConcreteModel() if into is None else into
        self._own = own
        self._use_square_roots = use_square_roots
        self.variables = [*existing] + [
            self._variable(column_place(j), program.lower[j], program.upper[j], bool(program.integer[j]))
            for j in range(1 + len(existing), program.width)
        ]
        self._write_rows(program, row_place)
        for number, cone in enumerate(single for batch in program.cones for single in batch.each()):
            self._write_cone(cone.rows, cone.order, cone_name(number))
        for number in range(program.exponentials.shape[0] // 3):
            x, y, z = self._members(program.exponentials[3 * number : 3 * number + 3], f"exponential:{number}", 1)
            self._constrain((*own, ("exponential", number)), y * pyo.exp(x / y) <= z)

        (cost,) = self._expressions(Matrix(sense * program.cost[None, :]))
        self.cost = cost + sum(sense * term**2 for term in self._expressions(program.squares))
        if objective_place is not None:
            objective = component_at(self.model, objective_place, pyo.Objective)
            objective.expr = self.cost
            objective.sense = pyo.minimize if sense > 0 else pyo.maximize

    def _variable(self, place: Place, lower: float, upper: float, integer: bool = False) -> Any:
        check_deadline()
        variable = component_at(self.model, place, pyo.Var)[place[-1][1]]
        if integer:
            variable.domain = pyo.Binary if (lower, upper) == (0, 1) else pyo.Integers
        if math.isfinite(lower):
            variable.lower = float(lower)
        if math.isfinite(upper):
            variable.upper = float(upper)
        return variable

    def _constrain(self, place: Place, relation: Any) -> None:
        check_deadline()
        component_at(self.model, place, pyo.Constraint)[place[-1][1]] = relation

    def _expressions(self, rows: Matrix) -> list[Any]:
        rows, variables = rows.sorted_indices(), self.variables
        expressions = []
        for start, end in pairwise(rows.indptr.tolist()):
            check_deadline()
            entries = zip(rows.indices[start:end].tolist(), rows.data[start:end].tolist(), strict=True)
            terms = [MonomialTermExpression((value, variables[j - 1])) if j else value for j, value in entries]
            expressions.append(LinearExpression(terms))
        return expressions

    def _write_rows(self, program: ConicProgram, row_place: Callable[[int], Place]) -> None:
        limits = (-constants(program.rows) + 0.0).tolist()
        bodies = program.rows.copy()
        bodies.data[bodies.indices == 0] = 0
        bodies.eliminate_zeros()
        for i, (body, limit) in enumerate(zip(self._expressions(bodies), limits, strict=True)):
            if not body.nargs():
                if (abs(limit) if program.equality[i] else -limit) <= 1e-9:
                    continue
                # A row that nothing can satisfy needs a variable, or writers would refuse or skip it.
                body = self._variable((*self._own, ("zero", None)), 0.0, 0.0)
            self._constrain(row_place(i), body == limit if program.equality[i] else body <= limit)

    def _members(self, rows: Matrix, name: str, not_negative: int) -> list[Any]:
        """One variable a member, which is the form in which solvers recognise a cone."""
        members = []
        for i, expression in enumerate(self._expressions(rows)):
            place = (*self._own, ("cone_member", (name, i)))
            members.append(self._variable(place, 0.0 if i == not_negative else -math.inf, math.inf))
            self._constrain((*self._own, ("cone_link", (name, i))), members[-1] == expression)
        return members

    def _write_cone(self, rows: Matrix, order: float, name: str) -> None:
        top, *rest = self._members(rows, name, 0)
        if order == 2 and self._use_square_roots:
            relation = pyo.sqrt(sum(member**2 for member in rest)) <= top
        elif order == 2:
            relation = sum(member**2 for member in rest) <= top**2
        else:
            relation = sum(abs(member) ** order for member in rest) ** (1 / order) <= top
        self._constrain((*self._own, ("cone", name)), relation)
