"""The two-stage covering problem."""

from typing import Any

import pyomo.core as pyo

from robustopt.ambiguity.standard import AmbiguitySet
from robustopt.errors import ModelError
from robustopt.modeling.problem import Problem
from robustopt.models.arrays import constraints, dot, matrix, shaped
from robustopt.sets.standard import UncertaintySet


def covering(A: Any, B: Any, c: Any, d: Any, demands: UncertaintySet | AmbiguitySet) -> Problem:
    """min cᵀx + max over h in ``demands`` of dᵀy(h), with Ax + By(h) ≥ h and x, y(h) ≥ 0.

    ``A`` is m × k, or None for no first stage, and ``B`` is m × n. The model has the variables ``x`` and ``y``,
    the Param ``h`` and the constraint ``cover``, all indexed from 0.
    """
    B = matrix(B, "B")
    A = B[:, :0] if A is None else matrix(A, "A")
    if len(A) != len(B):
        raise ModelError(f"`A` has {len(A)} rows and `B` has {len(B)}; give each one row for every demand.")
    model = pyo.ConcreteModel(name="covering")
    model.x, model.y = (pyo.Var(range(part.shape[1]), within=pyo.NonNegativeReals) for part in (A, B))
    model.h = pyo.Param(range(len(B)), mutable=True)
    x, y = list(model.x.values()), list(model.y.values())
    model.cover = constraints({i: dot(A[i], x) + dot(B[i], y) >= model.h[i] for i in range(len(B))})
    model.cost = pyo.Objective(expr=dot(shaped(c, "c", len(x)), x) + dot(shaped(d, "d", len(y)), y))

    problem = Problem(model)
    problem.uncertain(model.h, demands)
    problem.adjustable(model.y)
    return problem
