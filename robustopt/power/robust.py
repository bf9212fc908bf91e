"""Make the commitment model robust, through the library's public interface."""

import math
from typing import Any

import numpy as np

from robustopt import Box, Budget, Problem, UncertaintySet
from robustopt.power.case import Case, CostPoint
from robustopt.power.model import build_model
from robustopt.power.settings import Forecast, Settings

_MOST_CHORDS = 32


def build_problem(case: Case, settings: Settings | None = None, policy: str = "affine") -> Problem:
    """The case as a ``Problem``: commitment is first stage, and dispatch and reserves are adjustable.

    ``policy`` settles only the balance: supply equals demand, but covers it under "static". The uncertain
    parameters are each hour's demand (on a network, bus by bus), then each uncertain renewable's availability.

    The model has no redundant system-wide constraint, so it can be extended. ``add_adequacy_cuts(problem.model)``,
    called after the last change, makes it solve as fast as in ``unit_commitment``.
    """
    settings = settings or Settings()
    forecast = Forecast(case, settings)
    model = build_model(case, allow_surplus=settings.surplus_allowed(policy))
    problem = Problem(model)
    declare(problem, forecast, policy, _budgets(forecast, settings.budget))

    for t in model.hours:
        hours = range(max(1, t - settings.memory), t + 1)
        wind = {s: [model.available[name, s] for name in forecast.units] for s in hours}
        everything = [[*_demands(model, s), *wind[s]] for s in hours]
        net_loads = [model.demand[s] - sum(wind[s]) for s in hours]
        problem.adjustable(dispatch_variables(model, t), net_loads if settings.net_load else everything)
        if settings.net_load and forecast.units:
            problem.adjustable([model.renewable[name, t] for name in forecast.units], [net_loads[:-1], everything[-1]])
    return problem


def _demands(model: Any, hour: int) -> list[Any]:
    return [model.bus_demand[b, hour] for b in model.loaded] if hasattr(model, "loaded") else [model.demand[hour]]


def declare(problem: Problem, forecast: Forecast, policy: str, uncertainty_set: UncertaintySet) -> None:
    """Declare the forecast's series uncertain, in the order of a flattened realisation."""
    model = problem.model
    available = [model.available[name, t] for name in forecast.units for t in model.hours]
    problem.uncertain([getattr(model, "bus_demand", model.demand), available], uncertainty_set)
    if len(getattr(model, "line_limit", ())):
        problem.lazy(model.line_limit)
    for parameter in available if policy != "nominal" else ():
        name, t = parameter.index()
        model.renewable[name, t].setlb(forecast.floor(name, t, parameter, policy))


def dispatch_variables(model: Any, hour: int) -> list[Any]:
    thermal = (model.above_minimum, model.reserve, model.curve_cost)
    by_unit = [variable[g, hour] for variable in thermal for g in model.units if (g, hour) in variable]
    by_bus = [model.delivered[b, hour] for b in model.loaded] if hasattr(model, "delivered") else []
    by_dc_line = [model.dc_flow[row, hour] for row in getattr(model, "dc_lines", ())]
    return by_unit + by_bus + by_dc_line + [model.renewable[name, hour] for name in model.renewables]


def _budgets(forecast: Forecast, hourly: float) -> UncertaintySet:
    center, deviation = forecast.values, forecast.deviations
    weights = np.broadcast_to(forecast.weights[:, None], center.shape)
    budgets: UncertaintySet = Budget(center, deviation, forecast.total_budget, weights=weights)
    for this_hour in np.eye(center.shape[1]):
        budgets &= Budget(center, deviation, hourly, weights=weights * this_hour)
    if (center + deviation > forecast.upper_limits).any():
        # Twice the deviation is redundant, and leaves the uncapped sides exactly symmetric despite rounding.
        budgets &= Box(center - 2 * deviation, np.minimum(center + 2 * deviation, forecast.upper_limits))
    return budgets


def with_chords(case: Case, share: float) -> tuple[Case, float]:
    """The case with chords in place of quadratic costs, and the most by which they overstate a schedule's cost.

    Each chord aims to lie within ``share`` of the unit's cost at full output.
    """
    units, error = dict(case.thermal_generators), 0.0
    for name, unit in units.items():
        if (curve := unit.quadratic_production) is None:
            continue
        low, high = unit.power_output_minimum, unit.power_output_maximum
        bulge, allowed = curve.quadratic * (high - low) ** 2 / 4, share * abs(curve.at(high))
        chords = max(1, math.ceil(math.sqrt(bulge / allowed))) if bulge < allowed * _MOST_CHORDS**2 else _MOST_CHORDS
        if bulge:
            points = [CostPoint(mw=mw, cost=curve.at(mw)) for mw in np.linspace(low, high, chords + 1).tolist()]
            units[name] = unit.model_copy(update={"piecewise_production": points, "quadratic_production": None})
            error += case.time_periods * bulge / chords**2
    return case.model_copy(update={"thermal_generators": units}), error
