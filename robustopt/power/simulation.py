"""Operate a commitment on sampled days."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyomo.core as pyo

from robustopt import Box, Problem
from robustopt.conic.sparse import Floats
from robustopt.power.case import Case
from robustopt.power.dispatch import fix_commitment
from robustopt.power.last_resorts import add_last_resorts
from robustopt.power.model import build_model
from robustopt.power.records import Record
from robustopt.power.robust import declare, dispatch_variables
from robustopt.power.schedule import Schedule
from robustopt.power.settings import Forecast, Settings

OPERATION = (
    "Every policy keeps its commitment and is dispatched anew at least cost, knowing the whole sample and free "
    "to use its reserves. Load is shed only as a last resort. Overgeneration is supply that can be neither used "
    "nor curtailed. The mean cost puts no price on either."
)
# Multiples of the dearest marginal cost. They rank the last resorts, and are taken out of the costs reported.
_SURPLUS_PRICE, _SHEDDING_PRICE = 50, 2500
# With allow_surplus, a tie-breaker: at a price of zero the solver could report curtailable output as overgeneration.
_ALLOWED_SURPLUS_PRICE = 1e-3


class Simulation(Record):
    """For each sample: the cost of running the units, and the energy unserved and spilled (overgeneration), in MWh."""

    cost: list[float]
    unserved: list[float]
    spilled: list[float]


def simulate(case: Case, settings: Settings, schedule: Schedule, samples: Floats) -> Simulation:
    """Run the schedule's commitment on ``samples`` (samples × series × hours), as ``OPERATION`` says."""
    # Samples heed no budget, so renewables' minima must hold up to the full deviation.
    forecast = Forecast(case, settings.model_copy(update={"budget": np.inf, "total_budget": np.inf}))
    dearest = max(1.0, *(_dearest_marginal(unit) for unit in case.thermal_generators.values()))
    surplus_price = _ALLOWED_SURPLUS_PRICE if settings.allow_surplus else _SURPLUS_PRICE
    prices = {"unserved": _SHEDDING_PRICE * dearest, "spilled": surplus_price * dearest}
    model = _operating_model(case, schedule, prices)

    problem = Problem(model)
    upper = np.minimum(forecast.values + forecast.reach, forecast.upper_limits)
    declare(problem, forecast, "affine", Box(forecast.values - forecast.reach, upper))
    totals = {"unserved": model.unserved, "spilled": model.spilled}
    problem.adjustable([model.shed, model.spill, *totals.values(), [dispatch_variables(model, t) for t in model.hours]])
    runs = problem.solve("nominal").evaluate(samples, reoptimize=True, track=totals)
    cost = runs["cost"] - sum(price * runs[name] for name, price in prices.items())
    return Simulation(cost=cost.tolist(), **{name: (runs[name].round(6) + 0.0).tolist() for name in totals})


def _dearest_marginal(unit: Any) -> float:
    if (curve := unit.quadratic_production) is not None:
        return float(abs(curve.linear) + 2 * curve.quadratic * unit.power_output_maximum)
    return max((abs(b.cost - a.cost) / (b.mw - a.mw) for a, b in pairwise(unit.piecewise_production)), default=0.0)


def _operating_model(case: Case, schedule: Schedule, prices: dict[str, float]) -> Any:
    model = build_model(case)
    fix_commitment(model, case, schedule.on)
    model.reserve.fix(0)
    model.spinning_reserve.deactivate()
    add_last_resorts(model, case)
    model.unserved, model.spilled = pyo.Var(), pyo.Var()
    model.all_shed = pyo.Constraint(expr=model.unserved == sum(model.shed.values()))
    model.all_spill = pyo.Constraint(expr=model.spilled == sum(model.spill.values()))
    model.cost.expr += prices["unserved"] * model.unserved + prices["spilled"] * model.spilled
    return model
