"""Reject a model that one of Pyomo's GDP transformations rewrote at the nominal values of uncertain Params."""

from collections.abc import Collection, Iterable
from typing import Any

import pyomo.core as pyo
from pyomo.core.expr import identify_mutable_parameters, identify_variables
from pyomo.gdp import Disjunct

from robustopt.errors import ModelError
from robustopt.modeling.components import BLOCK_TYPES, TRANSFORMATION_PREFIX

_VERIFIABLE_TRANSFORMATIONS = ("bigm", "mbigm")
"""These use only the disjuncts' constraints and the bounds of their variables, and leave both available to inspect.
The hull transformation overwrites some of those bounds with numbers."""

_REMEDY = "Pass the model to `Problem` without the transformation: disjunctions are read directly."


def check_transformed_model(model: Any, transformation_blocks: list[Any], parameters: list[Any]) -> None:
    """Raise ``ModelError`` if a GDP transformation of ``model`` may have evaluated one of ``parameters``."""
    if not parameters or not transformation_blocks:
        return
    parameter_ids = set(map(id, parameters))
    disjuncts = [
        disjunct for disjunct in model.component_data_objects(Disjunct, descend_into=BLOCK_TYPES) if not disjunct.active
    ]
    has_source_disjuncts = any(disjunct.transformation_block is not None for disjunct in disjuncts)
    for block in transformation_blocks:
        method = block.local_name.removeprefix(TRANSFORMATION_PREFIX).split("_")[0]
        if method not in _VERIFIABLE_TRANSFORMATIONS or not has_source_disjuncts:
            raise ModelError(
                f"{block.name} was added by a GDP transformation, which may have replaced uncertain Params by their "
                f"nominal values. {_REMEDY}"
            )
    for disjunct in disjuncts:
        for constraint in disjunct.component_data_objects(pyo.Constraint):
            variables = identify_variables(constraint.expr)
            bounds = [bound for variable in variables for bound in (variable.lower, variable.upper)]
            parameter = _find_uncertain_parameter([constraint.expr, *bounds], parameter_ids)
            if parameter is not None:
                raise ModelError(
                    f"{constraint.name} was reformulated by a GDP transformation at the nominal value of the uncertain "
                    f"{parameter.name}, which occurs in it or in the bounds of its variables. {_REMEDY}"
                )


def _find_uncertain_parameter(expressions: Iterable[Any], parameter_ids: Collection[int]) -> Any:
    parameters = (parameter for expression in expressions for parameter in identify_mutable_parameters(expression))
    return next((parameter for parameter in parameters if id(parameter) in parameter_ids), None)
