"""Adequacy cuts: each hour's committed capacity must cover its net demand and its reserve requirement."""

from typing import Any

import pyomo.core as pyo
from pyomo.repn import generate_standard_repn


def add_adequacy_cuts(model: Any) -> None:
    """Add the constraint ``adequacy[t]``, which speeds up the solve and removes no feasible solution.

    Each cut is the sum of the hour's active ``balance``, ``spinning_reserve`` and ``capacity`` constraints as they are
    now, so it includes any terms that were added to them. Thermal output and reserve cancel in that sum, and the
    solver derives strong cuts from the binary variables that remain.

    Call it after the last change to the model, or call it again: it replaces its earlier cuts.

    Parameters
    ----------
    model : pyomo.ConcreteModel
        A model from ``build_model`` or ``build_problem``. An hour whose ``balance`` constraint was deactivated or
        deleted gets no cut.
    """
    if model.component("adequacy") is not None:
        model.del_component("adequacy")
    model.adequacy = pyo.Constraint(model.hours)
    for hour in model.hours:
        balance_slack = _get_slack(model.component("balance"), hour)
        if balance_slack is None:
            continue
        slacks = [balance_slack, _get_slack(model.component("spinning_reserve"), hour)]
        slacks += [_get_slack(model.component("capacity"), (unit, hour, 0)) for unit in model.units]
        total = generate_standard_repn(
            pyo.quicksum(slack for slack in slacks if slack is not None), compute_values=False, quadratic=False
        )
        if total.is_linear() and total.linear_vars:
            terms = zip(total.linear_coefs, total.linear_vars, strict=True)
            relaxed = [_relax_term(model, coefficient, variable) for coefficient, variable in terms]
            cut = total.constant + pyo.quicksum(relaxed)
            if pyo.is_potentially_variable(cut):
                model.adequacy[hour] = cut >= 0


def _get_slack(constraints: Any, index: Any) -> Any:
    """Return an expression that ``constraints[index]`` keeps nonnegative, or None if it is absent or inactive.

    For an equality it is the left-hand side minus the right-hand side.
    """
    if constraints is None or index not in constraints or not constraints[index].active:
        return None
    lower, body, upper = constraints[index].to_bounded_expression()
    if constraints[index].equality:
        left, right = constraints[index].expr.args[:2]
        return left - right
    if lower is not None:
        return body - lower
    return None if upper is None else upper - body


def _relax_term(model: Any, coefficient: Any, variable: Any) -> Any:
    """Return ``coefficient * variable``, or its upper bound for renewable output and for consumption."""
    if pyo.is_constant(coefficient):
        if coefficient > 0 and variable.parent_component() is model.renewable and variable.upper is not None:
            return coefficient * variable.upper
        if coefficient < 0 and variable.is_continuous() and variable.lower is not None:
            return coefficient * variable.lower
    return coefficient * variable
