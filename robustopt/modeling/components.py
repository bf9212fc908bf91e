"""Find the kinds of component in a model, and reject those that would otherwise be ignored."""

from dataclasses import dataclass, field
from typing import Any

import pyomo.core as pyo
from pyomo.core.base.piecewise import PiecewiseData
from pyomo.core.kernel.base import ICategorizedObject
from pyomo.gdp import Disjunct

from robustopt.errors import ModelError

ALGEBRAIC_TYPES = frozenset(
    {"Block", "Constraint", "Objective", "Var", "Param", "Expression", "Set", "RangeSet", "SetOf", "Suffix"}
    | {"BuildAction", "BuildCheck", "ExternalFunction", "Port", "BooleanVar", "ContinuousSet"}
)
"""The component types that are read as linear rows, or that constrain nothing."""

DISJUNCTIVE_TYPES = frozenset({"Disjunct", "Disjunction", "LogicalConstraint", "SOSConstraint"})
BLOCK_TYPES = (pyo.Block, Disjunct)
TRANSFORMATION_PREFIX = "_pyomo_gdp_"
"""Pyomo's GDP transformations document this prefix for the names of the blocks that they add."""


@dataclass
class ComponentSurvey:
    """The names of the active component types in a model, and the blocks that need more than their constraints read."""

    type_names: set[str] = field(default_factory=set)
    piecewise_blocks: list[Any] = field(default_factory=list)
    transformation_blocks: list[Any] = field(default_factory=list)


def survey_components(model: Any, readable_types: frozenset[str]) -> ComponentSurvey:
    """Raise ``ModelError`` for the first active component whose type is not among ``readable_types``."""
    survey = ComponentSurvey()
    checked_classes: set[type] = set()
    for block in model.block_data_objects(active=True, descend_into=BLOCK_TYPES):
        if isinstance(block, PiecewiseData):
            survey.piecewise_blocks.append(block)
        elif block.parent_component().local_name.startswith(TRANSFORMATION_PREFIX):
            survey.transformation_blocks.append(block)
        attribute_classes = set(map(type, vars(block).values())) - checked_classes
        kernel_classes = {kind for kind in attribute_classes if issubclass(kind, ICategorizedObject)}
        checked_classes |= attribute_classes - kernel_classes
        if kernel_classes:
            _reject_kernel_attributes(block)
        for kind in block.collect_ctypes(descend_into=False):
            is_readable = kind.__name__ in readable_types
            if is_readable:
                survey.type_names.add(kind.__name__)
            if kind is pyo.Suffix:
                _reject_sos_suffix(block)
            elif not is_readable:
                _reject_active_component(block, kind)
    return survey


def _reject_active_component(block: Any, kind: type) -> None:
    component = next(iter(block.component_data_objects(kind, active=True, descend_into=False)), None)
    if component is None:
        return
    if kind.__name__ in DISJUNCTIVE_TYPES:
        raise ModelError(
            f"{component.name} is a {kind.__name__}, which only the model of a `Problem` may contain. Solve that "
            "problem or its `counterpart`, or deactivate the component."
        )
    raise ModelError(
        f"{component.name} is a {kind.__name__}, which robustopt does not read. Write it as linear constraints, or "
        "deactivate it."
    )


def _reject_kernel_attributes(block: Any) -> None:
    """A block stores a pyomo.kernel object as a plain attribute, which no traversal of its components visits."""
    for name, attribute in vars(block).items():
        if isinstance(attribute, ICategorizedObject) and attribute.active:
            prefix = "" if block.parent_block() is None else f"{block.name}."
            raise ModelError(
                f"{prefix}{name} is a pyomo.kernel {type(attribute).__name__}, which robustopt does not read. Write "
                "it with the components of pyomo.environ."
            )


def _reject_sos_suffix(block: Any) -> None:
    suffix = block.component("sosno")
    if isinstance(suffix, pyo.Suffix) and suffix.active and any(suffix.values()):
        raise ModelError(
            f"The Suffix {suffix.name} declares special ordered sets, which robustopt does not read in this form. "
            "Declare each as an SOSConstraint, with the values of the Suffix `ref` as its weights."
        )
