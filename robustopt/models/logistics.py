"""Place stock before demand is known, and ship it afterwards."""

from typing import Any

import pyomo.core as pyo

from robustopt.ambiguity.standard import AmbiguitySet
from robustopt.modeling.problem import Problem
from robustopt.models.arrays import constraints, dot, matrix, shaped
from robustopt.sets.standard import UncertaintySet


def lot_sizing(transport_cost: Any, stock_cost: Any, capacity: Any, demands: UncertaintySet | AmbiguitySet) -> Problem:
    """Lot-sizing on a network of n sites (Bertsimas and de Ruiter, 2016).

    Minimise stock_cost·stock + Σ transport_cost[i, j]·ship[i, j], with 0 ≤ stock ≤ capacity, ship ≥ 0, and each
    site's stock and net arrivals covering its ``demand``. ``transport_cost`` is n × n, and ``ship`` is adjustable.
    """
    sites = range(len(matrix(transport_cost, "transport_cost")))
    distance = shaped(transport_cost, "transport_cost", len(sites), len(sites))
    most = shaped(capacity, "capacity", len(sites))
    model = pyo.ConcreteModel(name="lot-sizing")
    model.stock = pyo.Var(sites, bounds={i: (0, most[i]) for i in sites})
    model.ship = pyo.Var(sites, sites, within=pyo.NonNegativeReals)
    model.demand = pyo.Param(sites, mutable=True)
    arrivals = [sum(model.ship[j, i] - model.ship[i, j] for j in sites if j != i) for i in sites]
    model.served = constraints({i: model.stock[i] + arrivals[i] >= model.demand[i] for i in sites})
    holding = dot(shaped(stock_cost, "stock_cost", len(sites)), model.stock.values())
    model.cost = pyo.Objective(expr=holding + dot(distance, model.ship.values()))
    return _with_shipping_adjustable(model, demands)


def facility_location(
    transport_cost: Any, fixed_cost: Any, capacity_cost: Any, max_capacity: Any, demands: UncertaintySet | AmbiguitySet
) -> Problem:
    """Location and transportation with m facilities and n customers (Zeng and Zhao, 2013).

    Minimise fixed_cost·open + capacity_cost·capacity + Σ transport_cost[i, j]·ship[i, j], with binary ``open``,
    0 ≤ capacity ≤ max_capacity·open, shipments within capacity, and each ``demand`` covered.
    ``transport_cost`` is m × n, and ``ship`` is adjustable.
    """
    distance = matrix(transport_cost, "transport_cost")
    sites, customers = map(range, distance.shape)
    most = shaped(max_capacity, "max_capacity", len(sites))
    model = pyo.ConcreteModel(name="facility location")
    model.open = pyo.Var(sites, within=pyo.Binary)
    model.capacity = pyo.Var(sites, within=pyo.NonNegativeReals)
    model.ship = pyo.Var(sites, customers, within=pyo.NonNegativeReals)
    model.demand = pyo.Param(customers, mutable=True)
    model.built = constraints({i: model.capacity[i] <= most[i] * model.open[i] for i in sites})
    model.supplied = constraints({i: sum(model.ship[i, j] for j in customers) <= model.capacity[i] for i in sites})
    model.served = constraints({j: sum(model.ship[i, j] for i in sites) >= model.demand[j] for j in customers})
    model.cost = pyo.Objective(
        expr=dot(shaped(fixed_cost, "fixed_cost", len(sites)), model.open.values())
        + dot(shaped(capacity_cost, "capacity_cost", len(sites)), model.capacity.values())
        + dot(distance, model.ship.values())
    )
    return _with_shipping_adjustable(model, demands)


def _with_shipping_adjustable(model: Any, demands: UncertaintySet | AmbiguitySet) -> Problem:
    problem = Problem(model)
    problem.uncertain(model.demand, demands)
    problem.adjustable(model.ship)
    return problem
