"""Each reformulation on its own, as a Pyomo block to add to any model. No ``Problem`` is needed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.param import ParamData
from pyomo.core.expr import InequalityExpression, RangedExpression

from robustopt.ambiguity.chance import Form, add_chance, check_chance
from robustopt.ambiguity.criteria import MeanCVaR, as_criterion
from robustopt.ambiguity.loss import Maximum
from robustopt.ambiguity.standard import AmbiguitySet
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Matrix
from robustopt.counterparts.pieces import as_maximum
from robustopt.errors import ModelError
from robustopt.modeling.declarations import members, parameter_labels
from robustopt.modeling.export import block_finders
from robustopt.modeling.expressions import Expander, Term
from robustopt.modeling.reader import reading, term_arrays, uncertain_rows
from robustopt.solvers.pyomo_writer import PyomoWriter


class _Reading:
    """Expressions that are affine in the model's variables and in the random Params."""

    def __init__(self, parameters: Any, ambiguity_set: AmbiguitySet) -> None:
        given = list(members(parameters))
        if not given or not all(isinstance(item, ParamData) for item in given):
            raise ModelError("`parameters` must be the mutable Params that the set describes.")
        if not isinstance(ambiguity_set, AmbiguitySet):
            raise ModelError(
                f"{ambiguity_set!r} is no set of distributions; use Wasserstein, MeanCovariance or another."
            )
        self.ambiguity = ambiguity_set.resolve(parameter_labels(given))
        self.variables: list[Any] = []
        self._expander = Expander({id(p): number for number, p in enumerate(given, 1)}, self._register)

    def _register(self, variable: Any) -> tuple[int, float]:
        self.variables.append(variable)
        return len(self.variables), 1.0

    def maximum(self, expressions: list[Any], name: str) -> Maximum:
        if not expressions:
            raise ModelError(f"{name} is empty; give at least one expression.")
        terms: list[list[Term]] = []
        for number, expression in enumerate(expressions):
            with reading(f"{name}[{number}]"):
                terms.append(self._expander.terms(expression))
            if any(second or not np.isfinite(value) for _, second, _, value in terms[-1]):
                raise ModelError(f"{name}[{number}] has a nonlinear or infinite term; make it affine in the variables.")
        column, _, parameter, value = term_arrays([term for own in terms for term in own])
        row = np.repeat(np.arange(len(terms)), list(map(len, terms)))
        shape = len(terms), 1 + len(self.variables)
        return as_maximum(uncertain_rows(row, column, parameter, value, shape, self.ambiguity.origin))

    def block(self, builder: Builder, value: Matrix | None = None) -> Any:
        program = builder.build(value)
        columns, rows, cones = block_finders(builder)
        block = pyo.Block(concrete=True)
        writer = PyomoWriter(
            program,
            lambda j: (columns(j - 1)[:2],),
            lambda i: ((rows(i)[0] + "_row", i),),
            lambda cone: ":".join(cones(cone)[:2]),
            objective_place=None,
            own=(),
            existing=self.variables,
            into=block,
        )
        if value is not None:
            block.value = pyo.Expression(expr=writer.cost)
        return block


def worst_case_expectation(
    loss: Any, parameters: Any, ambiguity_set: AmbiguitySet, criterion: MeanCVaR | None = None
) -> Any:
    """A block whose ``value`` is at least the worst expected loss over the set, and equals it when pushed down.

    Assign the block to the model, and minimise ``value`` or bound it from above. The reformulation is exact.

    Parameters
    ----------
    loss : an expression; a list of expressions, for their maximum; or a list of such lists, for the sum of their
        maxima. Each is affine in the variables and in ``parameters``. Other Params count at their present values.
    parameters : the mutable Params that are random, as for ``Problem.uncertain``. The block does not hold them.
    criterion : ``CVaR`` or ``MeanCVaR``, in place of the expectation.
    """
    read, criterion = _Reading(parameters, ambiguity_set), as_criterion(criterion)
    given = _listed(loss)
    nested = any(isinstance(item, list | tuple) for item in given)
    names = [f"loss[{number}]" for number in range(len(given))] if nested else ["loss"]
    terms = [read.maximum(_listed(item), name) for item, name in zip(given if nested else [given], names, strict=True)]
    builder = Builder()
    builder.columns(len(read.variables))
    # A maximum of certain terms is the same on any one coordinate.
    arranged = read.ambiguity.arranged([term if term.size else term.on(np.zeros(1, dtype=np.intp)) for term in terms])
    if arranged is None:
        raise ModelError(
            "The sum of these maxima has too many pieces under this set. Give each its own parameters, and use norm 1 "
            "at order 1, norm 2 at order 2 or norm inf at order inf, with a Box or no support."
        )
    value = read.ambiguity.bound(builder, arranged, criterion).completed().add_to(builder)
    return read.block(builder, criterion.total * value)


def chance_constraint(
    inequalities: Any, parameters: Any, ambiguity_set: AmbiguitySet, risk: float = 0.05, *, form: Form = "auto"
) -> Any:
    """A block that makes ``inequalities`` all hold with probability 1 − ``risk`` under each distribution in the set.

    They are one relation or a list, such as ``[x >= demand]``. ``form`` is as for ``Problem.chance``, and the block's
    ``form`` and ``exact`` say what was used. The form "exact" relies on the bounds that the variables have now.
    """
    check_chance(risk, form)
    read, sides = _Reading(parameters, ambiguity_set), []
    for relation in _listed(inequalities):
        if not isinstance(relation, InequalityExpression | RangedExpression):
            raise ModelError(f"`inequalities` holds {relation!s:.60}; give relations written with <= or >=.")
        sides += [smaller - larger for smaller, larger in zip(relation.args, relation.args[1:], strict=False)]
    rows, builder = read.maximum(sides, "inequalities"), Builder()
    if not rows.size:
        raise ModelError("`inequalities` holds none of `parameters`; add it to the model as a plain constraint.")
    ends = np.array([variable.bounds if form == "exact" else (None, None) for variable in read.variables], dtype=float)
    lower, upper = ends.reshape(-1, 2).T
    builder.columns(len(lower), np.fmax(lower, -np.inf), np.fmin(upper, np.inf))
    written = add_chance(builder, read.ambiguity, rows, float(risk), form, "the chance constraint")
    for limit in written.limits:
        builder.rows(limit.completed().add_to(builder), role="chance")
    block = read.block(builder)
    block.form, block.exact = written.form, written.exact
    return block


def _listed(given: Any) -> list[Any]:
    if hasattr(given, "is_indexed"):
        return list(members(given))
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
