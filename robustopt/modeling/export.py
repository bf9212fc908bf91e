"""Write a counterpart as a Pyomo model that keeps the user's names."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.var import VarData

from robustopt.algorithms.distributional import check_fit
from robustopt.conic.builder import Block, Builder
from robustopt.counterparts.distributional import dualize_distributional
from robustopt.counterparts.dual import dualize
from robustopt.counterparts.epigraph import as_epigraph
from robustopt.errors import ModelError
from robustopt.modeling.declarations import Snapshot
from robustopt.policies.policy import Affine, Exact, Nominal, Policy, Static
from robustopt.policies.rule import AffineRule
from robustopt.solvers.pyomo_writer import Place, PyomoWriter, component_at


def write_counterpart(snapshot: Snapshot, policy: Policy) -> Any:
    with PauseGC():  # or each batch of new components would start a sweep of all the earlier ones
        return _written(snapshot, policy)


def _written(snapshot: Snapshot, policy: Policy) -> Any:
    outlook = None if isinstance(policy, Nominal) else snapshot.outlook
    program = snapshot.restrict(policy)
    epigraph = as_epigraph(program) if outlook is not None and isinstance(policy, Exact) else None
    if epigraph is None and not isinstance(policy, Nominal | Static | Affine):
        raise ModelError(
            f"`counterpart` is for the policies 'nominal', 'static' and 'affine', not {policy.name!r}; and, under a "
            "set of distributions, for 'exact' where each adjustable variable is a maximum or minimum of affine terms."
        )
    arrays, rule = snapshot.arrays, AffineRule(program if epigraph is None else epigraph.static, scaled=False)
    if outlook is None:
        counterpart, static = dualize(rule.static), rule.static
    else:
        check_fit(policy, program, outlook)
        counterpart, static = dualize_distributional(rule.static, None if epigraph is None else epigraph.cost, outlook)
    builder, places = counterpart.builder, _Places(arrays.model)
    has_rule = np.isin(np.arange(program.width), rule.variable)
    own = places.unused("robust")
    columns, rows, cones = block_finders(builder)
    repeats = Counter(static.origin.tolist())

    def column_place(j: int) -> Place:
        if j < program.width:
            variable = arrays.get_component(j)
            if variable is None:
                return ((own, None), ("binary", f"{arrays.column(j)}#{j}"))
            return places.of(variable, "_at_center" * bool(has_rule[j]))
        if j < rule.static.width:
            slope = j - program.width
            return places.of(
                arrays.variables[rule.variable[slope] - 1], "_slope", snapshot.features[rule.feature[slope]]
            )
        return ((own, None), columns(j - 1)[:2])

    def row_place(row: int) -> Place:
        role, name, i = rows(row)
        if role != "model":
            return ((own, None), (role, name))
        origin = int(static.origin[1 + i])
        component, side = arrays.source(origin)
        if repeats[origin] > 1 or not isinstance(component, ConstraintData | VarData):
            return ((own, None), ("constraint", name))  # Pyomo reserves the name "model"
        return places.of(component, f"_{side}" * bool(side))

    objective, weight, written = arrays.objective, snapshot.criterion.total, counterpart.program
    writer = PyomoWriter(
        replace(written, cost=weight * written.cost, squares=math.sqrt(weight) * written.squares),
        column_place,
        row_place,
        lambda cone: ":".join(cones(cone)[:2]),
        objective_place=((places.unused("objective"), None),) if objective is None else places.of(objective),
        own=((own, None),),
        sense=arrays.sense,
    )
    if has_rule.any():
        center = dict(zip(snapshot.labels.names, program.uncertainty.anchor.tolist(), strict=True))
        component_at(writer.model, ((own, None),), pyo.Block).center = pyo.Param(pyo.Any, initialize=center)
    writer.model.name = f"{arrays.model.name} (counterpart)"
    return writer.model


def block_finders(builder: Builder) -> list[Callable[[int], tuple[str, str, int]]]:
    """For the columns, the rows and the cones."""
    return [_finder(blocks) for blocks in (builder.column_blocks, builder.row_blocks, builder.cone_blocks)]


def _finder(blocks: list[Block]) -> Callable[[int], tuple[str, str, int]]:
    """Gives a position's role, a name that no other in that role has, and its number in its block."""
    starts = [0, *accumulate(block.size for block in blocks)]
    taken: Counter[tuple[str, str]] = Counter()

    def find(position: int) -> tuple[str, str, int]:
        number = bisect_right(starts, position) - 1
        block, i = blocks[number], position - starts[number]
        key = block.role, block.name(i)
        taken[key] += 1
        return block.role, key[1] + f"#{taken[key]}" * (taken[key] > 1), i

    return find


class _Places:
    """Mirrors the model's blocks, and keeps derived names clear of the user's."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def unused(self, name: str, block: Any = None) -> str:
        while (self._model if block is None else block).component(name) is not None:
            name += "_"
        return name

    def of(self, member: Any, suffix: str = "", extra: str | None = None) -> Place:
        name, index, block = member.parent_component().local_name, member.index(), member.parent_block()
        if suffix:
            name = self.unused(name + suffix, block)
        if extra is not None:
            index = extra if index is None else (*(index if isinstance(index, tuple) else (index,)), extra)
        outside = block is None or block is self._model or block.parent_block() is None
        return (*(() if outside else self.of(block)), (name, index))
