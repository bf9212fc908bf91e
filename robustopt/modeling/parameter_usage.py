"""Check that the Params which are declared uncertain occur in the model, and were not replaced by numbers."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.core.expr import identify_mutable_parameters

from robustopt.errors import ModelError, RobustOptWarning
from robustopt.modeling.information import Dependencies
from robustopt.modeling.reader import ModelArrays
from robustopt.sets.labels import Labels

_FROZEN_PARAMETER_HINT = (
    "A Param that was passed through `value(...)` or copied into another Param while the model was built is a "
    "constant there, and is not protected: write those expressions with the Param itself."
)
_OVERRIDE_HINT = "If this is intended, pass `allow_unused=True` to `uncertain`."


def check_parameters_used(
    arrays: ModelArrays, required_groups: list[slice], dependency_lists: Iterable[Dependencies]
) -> None:
    """Raise ``ModelError`` if a parameter in ``required_groups`` is in neither the model nor a ``depends_on`` list.

    ``arrays.expander`` must have expanded the expressions in ``dependency_lists``.
    """
    is_required = np.zeros(len(arrays.parameters), dtype=bool)
    for group in required_groups:
        is_required[group] = True
    missing = [arrays.parameters[index] for index in np.flatnonzero(is_required & ~arrays.used_parameter_mask)]
    expanded_ids = arrays.expander.used_parameter_ids
    if missing:
        distinct_lists = {id(items): items for items in dependency_lists if items}
        used_ids = expanded_ids | {id(item) for items in distinct_lists.values() for item in items}
        unused_names = [parameter.name for parameter in missing if id(parameter) not in used_ids]
        if unused_names:
            subject = Labels(unused_names).summary()
            subject += " is" if len(unused_names) == 1 else f" ({len(unused_names):,} parameters) are"
            raise ModelError(
                f"{subject} declared uncertain, but used by no active constraint, bound, objective or `depends_on`. "
                f"{_FROZEN_PARAMETER_HINT} {_OVERRIDE_HINT}"
            )
    _check_egret_demand(
        arrays.model, (parameter for group in required_groups for parameter in arrays.parameters[group])
    )
    # Parameters of separate calls are independent, so observing such a group alone gives no information.
    for group in required_groups if missing else ():
        if expanded_ids.isdisjoint(map(id, arrays.parameters[group])):
            names = Labels([parameter.name for parameter in arrays.parameters[group]]).summary()
            warnings.warn(
                f"{names}: declared uncertain and listed in `depends_on`, but in no active constraint, bound or "
                f"objective. {_FROZEN_PARAMETER_HINT}",
                RobustOptWarning,
                stacklevel=5,
            )


def _check_egret_demand(model: Any, parameters: Iterable[Any]) -> None:
    """Egret copies ``Demand`` into immutable Params, even in formulations that also use the Param itself.

    Such a copy leaves no trace in an expression, so the components that Egret builds from one are checked by name.
    """
    if model.component("TotalDemand") is None or not hasattr(model, "reserve_requirement"):
        return
    demands_by_period: dict[Any, list[Any]] = {}
    for parameter in parameters:
        if parameter.parent_component() is model.component("Demand"):
            demands_by_period.setdefault(parameter.index()[-1], []).append(parameter)
    remedies = {
        "TransmissionBlock": 'Build the model with `network_constraints="power_balance_constraints"`.',
        "EnforceReserveRequirements": "Rewrite it with the sum of `Demand` in place of `TotalDemand`.",
    }
    if model.reserve_requirement != "CA_reserve_constraints":  # the other forms do not involve the demand
        del remedies["EnforceReserveRequirements"]
    for name, remedy in remedies.items():
        for period, member in (model.component(name) or {}).items():
            is_block = member.ctype is pyo.Block
            constraints = list(member.component_data_objects(pyo.Constraint, active=True)) if is_block else [member]
            if not member.active or not constraints or period not in demands_by_period:
                continue
            used_ids = {id(item) for constraint in constraints for item in identify_mutable_parameters(constraint.expr)}
            frozen_names = [demand.name for demand in demands_by_period[period] if id(demand) not in used_ids]
            if frozen_names:
                raise ModelError(
                    f"Egret built {member.name} from the nominal value of the uncertain {frozen_names[0]}, so it is "
                    f"not protected. {remedy} {_OVERRIDE_HINT}"
                )
