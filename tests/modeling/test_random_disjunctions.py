"""Random disjunctive models against enumeration of the disjuncts, with each selection solved by SciPy."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunct, Disjunction
from scipy.optimize import linprog

import robustopt as ro

VARIABLE_COUNT = 3
DISJUNCT_COUNT = 7
DISJUNCTIONS = [((0, 1, 2), None), ((3, 4), None), ((5, 6), 0)]
"""The disjuncts of each disjunction, and its parent disjunct."""


@dataclass
class Instance:
    """Disjunct d has the constraints [1, z] @ coefficients[d, r] @ [1, x] <= 0. The variables lie in a simplex."""

    coefficients: np.ndarray
    cost: np.ndarray
    selection_cost: np.ndarray
    is_exclusive: np.ndarray
    points: np.ndarray
    has_sos: bool

    @classmethod
    def draw(cls, rng):
        coefficients = rng.integers(-4, 5, (DISJUNCT_COUNT, 2, 3, 1 + VARIABLE_COUNT)).astype(float)
        coefficients[:, :, 1:] *= 0.5 * (rng.random(coefficients[:, :, 1:].shape) < 0.3)
        coefficients[:, :, 0, 0] -= 2
        cost = rng.normal(size=VARIABLE_COUNT)
        points = rng.uniform(-2, 2, (3, 2)).round(1)
        return cls(coefficients, cost, rng.normal(size=DISJUNCT_COUNT), rng.random(3) < 0.6, points, rng.random() < 0.3)

    def build_model(self, variable_unit=1.0, constraint_unit=1.0, cost_unit=1.0):
        m = pyo.ConcreteModel()
        m.z = pyo.Param(range(2), mutable=True)
        m.x = pyo.Var(range(VARIABLE_COUNT), bounds=(-3 * variable_unit, None))
        m.simplex = pyo.Constraint(expr=sum(m.x.values()) <= 6 * variable_unit)
        m.option = Disjunct(range(DISJUNCT_COUNT))
        parameters = [1, m.z[0], m.z[1]]
        variables = [1, *(x / variable_unit for x in m.x.values())]
        for index, option in m.option.items():
            option.limits = pyo.ConstraintList()
            for matrix in self.coefficients[index]:
                terms = (float(value) * parameters[p] * variables[j] for (p, j), value in np.ndenumerate(matrix))
                option.limits.add(constraint_unit * sum(terms) <= 0)
        for number, (members, parent) in enumerate(DISJUNCTIONS):
            disjunction = Disjunction(expr=[m.option[index] for index in members], xor=bool(self.is_exclusive[number]))
            (m if parent is None else m.option[parent]).add_component(f"choice_{number}", disjunction)
        m.linked = pyo.LogicalConstraint(expr=m.option[1].indicator_var.implies(m.option[3].indicator_var))
        if self.has_sos:
            m.adjacent = pyo.SOSConstraint(var=m.x, sos=2)
        m.cost = pyo.Objective(
            expr=sum(float(cost_unit * self.cost[j]) * variables[1 + j] for j in m.x)
            + sum(float(cost_unit * self.selection_cost[d]) * m.option[d].binary_indicator_var for d in m.option)
        )
        return m

    def list_selections(self):
        for selection in map(np.array, product([False, True], repeat=DISJUNCT_COUNT)):
            is_valid = selection[3] or not selection[1]
            for (members, parent), is_exclusive in zip(DISJUNCTIONS, self.is_exclusive, strict=True):
                count = selection[list(members)].sum()
                applies = parent is None or selection[parent]
                is_valid &= (count == 1 or (count > 1 and not is_exclusive)) if applies else count == 0
            if is_valid:
                yield selection

    def solve_selection(self, selection, points):
        """The least cost of one x that is feasible at all of ``points``."""
        lifted_points = np.column_stack([np.ones(len(points)), points])
        rows = np.einsum("sp,drpj->sdrj", lifted_points, self.coefficients[selection]).reshape(-1, 1 + VARIABLE_COUNT)
        rows = np.vstack([rows, [-6, 1, 1, 1]])
        best = math.inf
        for zero_index in (0, 2) if self.has_sos else (None,):
            bounds = [(0, 0) if j == zero_index else (-3, None) for j in range(VARIABLE_COUNT)]
            solution = linprog(self.cost, rows[:, 1:], -rows[:, 0], bounds=bounds)
            if solution.status == 0:
                best = min(best, solution.fun + self.selection_cost[selection].sum())
        return best


def assert_objective(result, expected):
    assert result.status == ("infeasible" if math.isinf(expected) else "optimal")
    if result.has_solution:
        assert result.objective == pytest.approx(expected, rel=1e-5, abs=1e-5)
        assert result.verify() < 1e-5


@pytest.mark.generated(12)
def test_static_objective_matches_enumeration(seed):
    instance = Instance.draw(np.random.default_rng(seed))
    m = instance.build_model()
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.ConvexHull(instance.points))
    expected = min(instance.solve_selection(selection, instance.points) for selection in instance.list_selections())
    assert_objective(problem.solve("static"), expected)


@pytest.mark.generated(8)
def test_static_objective_matches_enumeration_in_any_units(seed):
    rng = np.random.default_rng(seed)
    instance = Instance.draw(rng)
    variable_unit, constraint_unit, cost_unit = (10.0 ** rng.uniform([-3, -4, -6], [4, 4, 7])).tolist()
    m = instance.build_model(variable_unit, constraint_unit, cost_unit)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.ConvexHull(instance.points))
    expected = min(instance.solve_selection(selection, instance.points) for selection in instance.list_selections())
    result = problem.solve("static")
    assert result.status == ("infeasible" if math.isinf(expected) else "optimal")
    if result.has_solution:
        assert result.objective / cost_unit == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.generated(8)
def test_two_stage_objective_matches_enumeration(seed):
    instance = Instance.draw(np.random.default_rng(seed))
    m = instance.build_model()
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.Scenarios(instance.points))
    points = np.vstack([instance.points, 5 * instance.points[:1]])  # the last lies outside the set
    selections = list(instance.list_selections())
    costs = np.array([[instance.solve_selection(selection, [point]) for point in points] for selection in selections])

    problem.adjustable(m.x)
    assert_objective(problem.solve("exact"), costs[:, :-1].max(axis=1).min())

    problem.adjustable(m.option)
    result = problem.solve("exact")
    assert_objective(result, costs[:, :-1].min(axis=0).max())
    if result.has_solution:
        assert result.evaluate(points)["cost"].fillna(math.inf).tolist() == pytest.approx(costs.min(axis=0), abs=1e-5)
