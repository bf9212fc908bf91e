"""Check a model's array arguments against one another, and multiply them into Pyomo variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.sets.labels import Numbers


def matrix(given: Any, name: str) -> Floats:
    values = Numbers.read(given, f"`{name}`").values
    if values.ndim != 2:
        raise ModelError(f"`{name}` has the shape {values.shape}; give a matrix.")
    return values


def shaped(given: Any, name: str, *shape: int, infinite: bool = False) -> Floats:
    """``given`` in this shape, with a scalar repeated."""
    values = Numbers.read(given, f"`{name}`", infinite=infinite).values
    if values.ndim and values.shape != shape:
        raise ModelError(f"`{name}` has the shape {values.shape}; give one number, or the shape {shape}.")
    return np.broadcast_to(values, shape)


def dot(coefficients: Floats, variables: Sequence[Any]) -> Any:
    pairs = zip(coefficients.ravel().tolist(), variables, strict=True)
    return LinearExpression([MonomialTermExpression(pair) for pair in pairs if pair[0]])


def constraints(rows: dict[Any, Any]) -> Any:
    """An indexed constraint without a rule function, which Pyomo would keep and ``pickle`` would refuse."""
    return pyo.Constraint(list(rows), rule=rows)
