"""Move schedules into and out of the commitment model."""

from itertools import pairwise
from typing import Any

import numpy as np

from robustopt import NoSolutionError, Problem, Result
from robustopt.power.case import Case
from robustopt.power.model import build_model
from robustopt.power.schedule import Schedule


def fix_commitment(model: Any, case: Case, on: dict[str, Any]) -> None:
    for name, unit in case.thermal_generators.items():
        for t, (before, now) in enumerate(pairwise([int(unit.unit_on_t0), *on[name]]), 1):
            for variable, value in (("on", now), ("start", now > before), ("stop", now < before)):
                model.component(variable)[name, t].fix(int(value))


def quantities(model: Any) -> dict[str, tuple[Any, list[Any]]]:
    """For each continuous field of a schedule, its variable and the units or buses that index it."""
    found = {
        "output": (model.above_minimum, list(model.units)),
        "reserve": (model.reserve, list(model.units)),
        "renewable": (model.renewable, list(model.renewables)),
    }
    if hasattr(model, "dc_flow"):
        found["dc_flow"] = (model.dc_flow, list(model.dc_lines))
    return found | ({"delivered": (model.delivered, list(model.loaded))} if hasattr(model, "delivered") else {})


def read_schedule(found: Result, model: Any, case: Case, at: Any = None) -> Schedule:
    on = found.value(model.on).to_numpy().reshape(-1, case.time_periods).round().astype(int)
    minima = np.array([[unit.power_output_minimum] for unit in case.thermal_generators.values()])
    fields, read = {"on": dict(zip(model.units, on.tolist(), strict=True))}, quantities(model)
    # One question, since a recourse on demand may break ties differently when it is asked again.
    values = found.value([variable for variable, _ in read.values()], at).to_numpy().reshape(-1, case.time_periods)
    for field, (_, names) in read.items():
        own, values = values[: len(names)] + (minima * on if field == "output" else 0.0), values[len(names) :]
        fields[field] = dict(zip(map(str, names), own.tolist(), strict=True))
    return Schedule.model_validate(fields)


def redispatch(case: Case, on: dict[str, Any], *, allow_surplus: bool) -> Schedule:
    """The cheapest dispatch of a commitment, with the whole case known."""
    model = build_model(case, allow_surplus=allow_surplus)
    fix_commitment(model, case, on)
    if not (found := Problem(model).solve("nominal")).has_solution:
        raise NoSolutionError("The commitment has no feasible dispatch at this realisation; give one in the set.")
    return read_schedule(found, model, case)
