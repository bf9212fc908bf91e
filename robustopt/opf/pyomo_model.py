"""DC optimal power flow as a Pyomo model."""

from typing import Any

import numpy as np
import pyomo.core as pyo

from robustopt.opf.system import Susceptance, read_system


def dc_model(system: Any, *, susceptance: Susceptance = "matpower") -> Any:
    """``dc_opf`` as a Pyomo model: the Param ``demand[bus]``, the variables ``output[generator]``, ``angle[bus]`` in
    radians and ``curve[generator]`` for piecewise costs, the expression ``flow[branch]``, and the constraints
    ``balance`` and ``line_limit``. In a ``Problem``, make all three variables adjustable. ``dc_flow[DC line]`` is the
    MW that a DC line withdraws at its start bus; make it adjustable too, unless it is scheduled in advance."""
    system, model = read_system(system), pyo.ConcreteModel(name="DC optimal power flow")
    (flow, lowest, highest), units, buses = system.dc(susceptance), system.generators, system.buses.index.tolist()
    model.demand = pyo.Param(buses, mutable=True, initialize=system.buses["Pd"].to_dict())
    model.output = pyo.Var(units.index.tolist(), bounds=lambda _, g: (units.at[g, "Pmin"], units.at[g, "Pmax"]))
    model.angle, model.curve = pyo.Var(buses), pyo.Var(system.segments["generator"].unique().tolist())
    for place in flow.references:
        model.angle[buses[place]].bounds = 0, 0
    rows = system.branches.index.tolist()
    model.flow, model.line_limit = pyo.Expression(rows), pyo.Constraint(rows)
    arriving = {bus: -shunt for bus, shunt in system.buses["Gs"].items()}
    for k, (row, start, end) in enumerate(system.branches[["start", "end"]].itertuples()):
        model.flow[row] = float(flow.susceptance[k]) * (model.angle[start] - model.angle[end] - float(flow.shift[k]))
        arriving[start], arriving[end] = arriving[start] - model.flow[row], arriving[end] + model.flow[row]
        if np.isfinite([lowest[k], highest[k]]).any():
            model.line_limit[row] = float(lowest[k]), model.flow[row], float(highest[k])
    model.dc_flow = pyo.Var(system.dc_lines.index.tolist())
    for line in system.dc_lines.itertuples():
        transfer = model.dc_flow[line.Index]
        transfer.bounds = line.Pmin, line.Pmax
        arriving[line.start] = arriving[line.start] - transfer
        arriving[line.end] = arriving[line.end] + (1 - line.loss1) * transfer - line.loss0
    cost = sum(model.curve.values())
    for unit in units.itertuples():
        arriving[unit.bus] = arriving[unit.bus] + (mw := model.output[unit.Index])
        cost += unit.constant + unit.linear * mw + (unit.quadratic * mw**2 if unit.quadratic else 0)
    model.balance = pyo.Constraint(buses, rule=lambda m, bus: arriving[bus] == m.demand[bus])
    model.segment = pyo.ConstraintList()
    for generator, slope, intercept in system.segments.itertuples(index=False):
        model.segment.add(model.curve[generator] >= slope * model.output[generator] + intercept)
    model.cost = pyo.Objective(expr=cost)
    return model
