"""Optimal transport as a linear program."""

from typing import Any

import numpy as np
import pyomo.core as pyo

from robustopt.ambiguity.transport import TransportProblem
from robustopt.errors import ModelError
from robustopt.models.arrays import constraints, dot

_MOST_PAIRS = 2_000_000


def transport_model(
    source: Any,
    target: Any,
    source_weights: Any = None,
    target_weights: Any = None,
    *,
    norm: Any = 2,
    order: float = 1,
    scale: Any = None,
) -> Any:
    """The linear program behind ``robustopt.transport``, for a finite order, as a Pyomo model.

    It minimises ``cost`` over ``plan[i, j]`` ≥ 0, which exists for each pair that may be joined. The constraints
    ``supply[i]`` and ``demand[j]`` hold it to the mutable Params ``source_weight[i]`` and ``target_weight[j]``.
    """
    problem = TransportProblem(source, target, source_weights, target_weights, norm, order, scale)
    if problem.order == np.inf:
        raise ModelError("Transport of order inf is no linear program; give a finite `order`, or call `transport`.")
    if (count := sum(len(sources) * len(targets) for sources, targets in problem.groups)) > _MOST_PAIRS:
        raise ModelError(f"{count:,} pairs is past the limit of {_MOST_PAIRS:,} for a Pyomo model; call `transport`.")
    groups = [(sources, targets) for sources, targets in problem.groups if len(sources) and len(targets)]
    model = pyo.ConcreteModel(name="transport")
    pairs = [(i, j) for sources, targets in groups for i in sources.tolist() for j in targets.tolist()]
    model.plan = pyo.Var(pairs, within=pyo.NonNegativeReals)
    # A sample with no partner still needs a row, which then says that its weight must be 0.
    model.nothing = pyo.Var(bounds=(0, 0))
    sides = (("source", "supply", problem.source_weights), ("target", "demand", problem.target_weights))
    for place, (side, row, weights) in enumerate(sides):
        flows: list[list[Any]] = [[] for _ in weights]
        for pair, flow in model.plan.items():
            flows[pair[place]].append(flow)
        weight = pyo.Param(range(len(weights)), mutable=True, initialize=dict(enumerate(weights.tolist())))
        model.add_component(f"{side}_weight", weight)
        margins = {i: sum(own or [model.nothing]) == weight[i] for i, own in enumerate(flows)}
        model.add_component(row, constraints(margins))
    lengths = np.concatenate([np.zeros(0), *(problem.lengths(*group).ravel() for group in groups)])
    model.cost = pyo.Objective(expr=dot(lengths**problem.order, list(model.plan.values())))
    return model
