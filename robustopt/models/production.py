"""Order or produce before demand is known."""

from typing import Any

import numpy as np
import pyomo.core as pyo

from robustopt.ambiguity.standard import AmbiguitySet
from robustopt.errors import ModelError
from robustopt.modeling.problem import Problem
from robustopt.models.arrays import constraints, dot
from robustopt.sets.labels import Labels, Numbers
from robustopt.sets.standard import Box, UncertaintySet

_MOST_PERIODS = 2000


def inventory(deviation: float = 0.2, lag: int = 1, periods: int = 24) -> Problem:
    """The seasonal inventory instance of Ben-Tal, Goryashko, Guslitzer and Nemirovski (2004).

    Three factories ``make[i, t]`` up to 567 a period and 13,600 in 24 periods. The stock starts at 500 and must
    stay within 500 to 2,000. Each ``demand[t]`` lies within the share ``deviation`` of its nominal value, and
    production in period t sees the demands up to t − ``lag``.
    """
    if lag < 0 or not 1 <= periods <= _MOST_PERIODS:
        raise ModelError(f"`lag` is {lag} and `periods` is {periods}; give at least 0, and 1 to {_MOST_PERIODS:,}.")
    factories, times = range(3), range(periods)
    season = 1 + 0.5 * np.sin(np.pi * np.arange(periods) / 12)
    model = pyo.ConcreteModel(name="inventory")
    model.make = pyo.Var(factories, times, bounds=(0, 567))
    model.demand = pyo.Param(times, mutable=True, initialize=dict(enumerate((1000 * season).tolist())))
    model.total = constraints({i: sum(model.make[i, t] for t in times) <= 13_600 * periods / 24 for i in factories})

    def stock(t: int) -> Any:
        made = sum(model.make[i, s] for s in range(t + 1) for i in factories)
        return (500, 500 + made - sum(model.demand[s] for s in range(t + 1)), 2000)

    model.stock = constraints({t: stock(t) for t in times})
    model.cost = pyo.Objective(expr=dot(np.outer([1, 1.5, 2], season), model.make.values()))

    problem = Problem(model)
    problem.uncertain(model.demand, Box(1000 * season * (1 - deviation), 1000 * season * (1 + deviation)))
    for t in times:
        problem.adjustable([model.make[i, t] for i in factories], [model.demand[s] for s in range(t + 1 - lag)])
    return problem


def newsvendor(
    overage: Any,
    underage: Any,
    demands: UncertaintySet | AmbiguitySet,
    *,
    unit_cost: Any = 1,
    budget: float | None = None,
) -> Problem:
    """Order several items before their demands are known, and pay for each unit too many and too few:

    min over order ≥ 0 of the worst Σ max(overage·(order − demand), underage·(demand − order)),

    with unit_cost·order ≤ ``budget`` if there is one. For a price p, a cost c and a salvage value s, the overage is
    c − s and the underage p − c. ``overage`` has a value for each item, and the labels of a Series or a dict index
    the model. It has the Param ``demand`` and the variables ``order`` and ``mismatch``, which "exact" takes as a
    maximum.
    """
    first = Numbers.read(overage, "`overage`", signed=False)
    if first.values.ndim > 1 or not first.values.size:
        raise ModelError(f"`overage` has the shape {first.values.shape}; give one number for each item.")
    items = first.keys or list(range(first.values.size))
    labels = Labels.of(items)
    over, under, price = (
        dict(zip(items, Numbers.read(given, f"`{name}`", signed=False).vector(labels).tolist(), strict=True))
        for name, given in (("overage", overage), ("underage", underage), ("unit_cost", unit_cost))
    )
    model = pyo.ConcreteModel(name="newsvendor")
    model.demand = pyo.Param(items, mutable=True)
    model.order, model.mismatch = pyo.Var(items, within=pyo.NonNegativeReals), pyo.Var(items)
    model.too_many = constraints({i: model.mismatch[i] >= over[i] * (model.order[i] - model.demand[i]) for i in items})
    model.too_few = constraints({i: model.mismatch[i] >= under[i] * (model.demand[i] - model.order[i]) for i in items})
    if budget is not None:
        limit = Numbers.read(budget, "`budget`", signed=False).scalar()
        model.budget = pyo.Constraint(expr=pyo.quicksum(price[i] * model.order[i] for i in items) <= limit)
    model.cost = pyo.Objective(expr=sum(model.mismatch.values()))

    problem = Problem(model)
    problem.uncertain(model.demand, demands)
    problem.adjustable(model.mismatch)
    return problem
