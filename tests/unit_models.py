"""Seeded mixed-integer models as arrays, and the same models in other units."""

from dataclasses import dataclass, field

import numpy as np
import pyomo.environ as pyo
from scipy.optimize import Bounds, LinearConstraint, milp

import robustopt as ro

BIG_M = "M"
MAX_REFERENCE_COST = 1e4


@dataclass
class ArrayModel:
    """Row 0 is the cost, and the others are <= 0 or = 0.

    A row is a list of terms (coefficient, parameter, column), each index being None if absent. A coefficient
    (sign, BIG_M) stands for a multiple of ``big_m``, which never binds, so a larger one gives the same optimum.
    """

    center: np.ndarray
    deviation: np.ndarray
    big_m: float
    rows: list = field(default_factory=lambda: [[]])
    equality: list = field(default_factory=lambda: [False])
    upper: list = field(default_factory=list)
    binary: list = field(default_factory=list)
    observed: list = field(default_factory=list)
    chance_rows: list = field(default_factory=list)
    is_unbounded: bool = False

    def add_variable(self, cost=0.0, upper=np.inf, binary=False, observed=()):
        """``observed`` lists the parameters on which the nonnegative variable may depend."""
        self.upper.append(1.0 if binary else upper)
        self.binary.append(binary)
        self.observed.append(list(observed))
        self.rows[0].append((float(cost), None, len(self.upper) - 1))
        return len(self.upper) - 1

    def add_row(self, terms, equality=False):
        self.rows.append(terms)
        self.equality.append(equality)
        return len(self.rows) - 1

    def build_matrix(self, point, big_m=None):
        """Return rows x [columns, constant] at one realization."""
        matrix = np.zeros((len(self.rows), len(self.upper) + 1))
        for i, terms in enumerate(self.rows):
            for coefficient, parameter, column in terms:
                value = coefficient[0] * (big_m or self.big_m) if isinstance(coefficient, tuple) else coefficient
                matrix[i, -1 if column is None else column] += value * (1 if parameter is None else point[parameter])
        return matrix

    def solve_extensive_form(self, points, is_static=False, weights=None):
        """Return the optimal worst cost over ``points``, or the mean cost with ``weights``, by SciPy alone.

        Penalties are capped at ``MAX_REFERENCE_COST``, since SciPy's tolerance times a larger one distorts the optimum.
        With such a penalty, the result is a lower bound.
        """
        size = len(self.upper)
        is_copied = np.array([bool(observed) and not is_static for observed in self.observed])
        width = size * len(points) + 1
        constraints = []
        cost = np.eye(width)[-1] * (weights is None)
        offset = 0.0
        for k, point in enumerate(points):
            matrix = self.build_matrix(point)
            matrix[0, :-1] = np.minimum(matrix[0, :-1], MAX_REFERENCE_COST)
            rows = np.zeros((len(matrix), width))
            rows[:, np.arange(size) + k * size * is_copied] = matrix[:, :-1]
            if weights is not None:
                cost += weights[k] * rows[0]
                offset += weights[k] * matrix[0, -1]
            rows[0, -1] = -1
            constraints.append(LinearConstraint(rows, np.where(self.equality, -matrix[:, -1], -np.inf), -matrix[:, -1]))
        bounds = Bounds(np.r_[np.zeros(width - 1), -np.inf], np.r_[np.tile(self.upper, len(points)), np.inf])
        integrality = np.r_[np.tile(self.binary, len(points)), 0]
        solution = milp(
            cost, constraints=constraints, bounds=bounds, integrality=integrality, options={"mip_rel_gap": 0}
        )
        return solution.fun + offset if solution.status == 0 else None


def draw_demand(rng, count):
    """Sometimes the demands of one model differ by a factor of up to 1,000."""
    return rng.uniform(5, 40, count) * 10 ** (rng.uniform(-1.5, 1.5, count) * (rng.random() < 0.2))


def draw_cost_factor(rng):
    """Variables with no cost, or a tie-breaking one, are not bounded by the objective."""
    return rng.choice([1, 0, 1e-6], p=[0.7, 0.2, 0.1])


def draw_location(rng, site_count, customer_count):
    """Facility location, with a big-M on the capacity or on each shipment, and sometimes a penalty on shortfalls."""
    demand = draw_demand(rng, customer_count)
    model = ArrayModel(demand, demand * rng.uniform(0.1, 0.5, customer_count), 5 * demand.sum())
    customers = range(customer_count)
    cost_factor = draw_cost_factor(rng)
    limits_shipments = rng.random() < 0.4
    served = [[(1.0, j, None)] for j in customers]
    for _ in range(site_count):
        is_open = model.add_variable(rng.uniform(50, 500), binary=True)
        capacity = model.add_variable(cost_factor * rng.uniform(1, 6))
        shipments = [model.add_variable(rng.uniform(0.5, 8), observed=customers) for _ in customers]
        model.add_row([*((1.0, None, column) for column in shipments), (-1.0, None, capacity)])
        for column in shipments if limits_shipments else [capacity]:
            model.add_row([(1.0, None, column), ((-1, BIG_M), None, is_open)])
        for terms, column in zip(served, shipments, strict=True):
            terms.append((-1.0, None, column))
    if rng.random() < 0.4:
        penalty = 10 ** rng.uniform(1, 9)
        if rng.random() < 0.3:  # a limit on the total capacity makes a shortfall unavoidable
            capacities = [j + 1 for j, is_binary in enumerate(model.binary) if is_binary]
            model.add_row([*((1.0, None, column) for column in capacities), (-demand.sum(), None, None)])
        for terms in served:
            terms.append((-1.0, None, model.add_variable(penalty, observed=customers)))
    model.chance_rows = [model.add_row(terms) for terms in served]
    return model


def draw_production(rng, product_count, period_count):
    """Lot-sizing with setups, written as x <= M (1 - idle), whose balances are equalities with a yield."""
    demand = draw_demand(rng, period_count)
    model = ArrayModel(demand, demand * rng.uniform(0.05, 0.3, period_count), 10 * demand.sum())
    periods = range(period_count)
    for _ in range(product_count):
        stock = None
        usage = rng.uniform(0.5, 1.5)
        for t in periods:
            setup_cost = rng.uniform(10, 80)
            is_idle = model.add_variable(-setup_cost, binary=True)
            model.rows[0].append((setup_cost, None, None))
            batch = model.add_variable(rng.uniform(1, 3))
            purchase = model.add_variable(rng.uniform(8, 12), observed=periods)
            model.add_row([(1.0, None, batch), ((1, BIG_M), None, is_idle), ((-1, BIG_M), None, None)])
            balance = [(usage, t, None), (-1.0, None, batch), (-1.0, None, purchase)]
            balance += [] if stock is None else [(-0.95, None, stock)]
            stock = model.add_variable(rng.uniform(0.2, 1), observed=periods)
            model.add_row([*balance, (1.0, None, stock)], equality=True)
    return model


def draw_product_mix(rng, product_count, parameter_count):
    """Profit under resource limits, with uncertain prices and usages. No constraint forces any activity."""
    center = rng.uniform(2, 6, parameter_count)
    model = ArrayModel(center, center * rng.uniform(0.05, 0.3, parameter_count), 500.0)
    amounts = []
    for _ in range(product_count):
        is_launched = model.add_variable(rng.uniform(5, 60), binary=True)
        amount = model.add_variable(rng.uniform(0.5, 1.5))
        sold = model.add_variable(-rng.uniform(0.2, 1), observed=range(parameter_count))
        parameter = int(rng.integers(parameter_count))
        model.rows[0].append((-rng.uniform(0.5, 1.5), parameter, amount))
        model.add_row([(1.0, None, amount), ((-1, BIG_M), None, is_launched)])
        model.add_row([(1.0, None, sold), (-1.0, None, amount)])
        model.add_row([(1.0, None, sold), (-rng.uniform(2, 8), parameter, None)])
        amounts.append(amount)
    for _ in range(3):
        parameters = rng.integers(parameter_count, size=product_count).tolist()
        usage = [(rng.uniform(0.2, 0.6), p, column) for p, column in zip(parameters, amounts, strict=True)]
        model.chance_rows.append(model.add_row([*usage, (-rng.uniform(80, 200), None, None)]))
    return model


def draw_integer_recourse(rng, supplier_count, item_count):
    """Stock is bought now, and suppliers with a fixed charge are chosen once the demand is known."""
    demand = draw_demand(rng, item_count)
    model = ArrayModel(demand, demand * rng.uniform(0.1, 0.5, item_count), 3 * demand.sum())
    items = range(item_count)
    served = [[(1.0, j, None), (-1.0, None, model.add_variable(rng.uniform(3, 6)))] for j in items]
    for _ in range(supplier_count):
        has_contract = model.add_variable(rng.uniform(2, 10), binary=True)
        is_used = model.add_variable(rng.uniform(5, 30), binary=True, observed=items)
        model.add_row([(1.0, None, is_used), (-1.0, None, has_contract)])
        for terms in served:
            order = model.add_variable(rng.uniform(1, 6), observed=items)
            model.add_row([(1.0, None, order), ((-1, BIG_M), None, is_used)])
            terms.append((-1.0, None, order))
    for terms in served:
        model.add_row(terms)
    return model


@dataclass
class Units:
    """A quantity of the transformed model is its factor times that of the base model."""

    money: float
    rows: np.ndarray
    columns: np.ndarray
    parameters: np.ndarray
    big_m: float
    sense: int
    row_order: np.ndarray
    column_order: np.ndarray
    parameter_order: np.ndarray
    loose_bound: float = np.inf
    is_epigraph: bool = False
    is_epigraph_adjustable: bool = False

    @classmethod
    def create_identity(cls, model):
        counts = len(model.rows), len(model.upper), len(model.center)
        return cls(1.0, *map(np.ones, counts), model.big_m, 1, *map(np.arange, counts))

    @classmethod
    def draw(cls, rng, model, has_common_parameter_unit=False):
        """Money from 1e-6 to 1e7, quantities from 1e-3 to 1e4, and a big-M of up to 1e9 in the new units."""
        counts = len(model.rows), len(model.upper), len(model.center)
        quantity = 10 ** rng.uniform(-3, 4)
        rows, columns, parameters = (
            quantity * np.where(rng.random(count) < rng.choice([0, 0.1, 0.5]), 10 ** rng.uniform(-3, 3, count), 1.0)
            for count in counts
        )
        rows[0] = money = 10 ** rng.uniform(-6, 7)
        columns[model.binary] = 1.0
        if has_common_parameter_unit:
            parameters[:] = quantity
        big_m = max(model.big_m, rng.choice([0, 10 ** rng.uniform(3, 9), 1e9]) / quantity)
        units = cls(money, rows, columns, parameters, big_m, int(rng.choice([1, -1])), *map(rng.permutation, counts))
        units.loose_bound = np.inf if rng.random() < 0.8 or model.is_unbounded else 1e9
        units.is_epigraph = rng.random() < 0.15
        return units

    def convert_points(self, points):
        return (np.asarray(points) * self.parameters)[..., self.parameter_order]

    def build_problem(self, model, uncertainty):
        """Return the transformed problem. Its variables ``x`` keep the indices of the base model."""
        m = pyo.ConcreteModel()
        m.z = pyo.Param(self.parameter_order.tolist(), mutable=True)
        m.x = pyo.Var(self.column_order.tolist(), within=lambda _, j: pyo.Binary if model.binary[j] else pyo.Reals)
        for j, upper in enumerate(model.upper):
            m.x[j].bounds = 0, min(upper * self.columns[j], max(self.loose_bound, model.big_m * self.columns[j]))

        def build_expression(i):
            total = 0
            for coefficient, parameter, column in model.rows[i]:
                term = self.rows[i] * (coefficient[0] * self.big_m if isinstance(coefficient, tuple) else coefficient)
                term /= (1 if parameter is None else self.parameters[parameter]) * (
                    1 if column is None else self.columns[column]
                )
                total += (
                    float(term) * (1 if parameter is None else m.z[parameter]) * (1 if column is None else m.x[column])
                )
            return total

        m.rows = pyo.Constraint(
            [i for i in self.row_order.tolist() if i],
            rule=lambda _, i: build_expression(i) == 0 if model.equality[i] else build_expression(i) <= 0,
        )
        cost = build_expression(0)
        if self.is_epigraph:
            limit = max(self.loose_bound, 1e12 * self.money)
            m.worst_cost = pyo.Var(bounds=(-limit, limit))
            m.epigraph = pyo.Constraint(expr=cost <= m.worst_cost)
            cost = m.worst_cost
        m.cost = pyo.Objective(expr=self.sense * cost, sense=self.sense)
        problem = ro.Problem(m)
        problem.uncertain(m.z, uncertainty, allow_unused=True)
        if self.is_epigraph and self.is_epigraph_adjustable:
            problem.adjustable(m.worst_cost)
        for j, observed in enumerate(model.observed):
            if observed:
                problem.adjustable(m.x[j], [m.z[p] for p in observed])
        return problem
