"""K plans as one static program, where only the cost is uncertain (Hanasusanto, Kuhn and Wiesemann, 2015).

On a convex set, the worst case of the cheapest plan is the least worst case of a mixture of the plans. A binary times
its plan's weight has an exact linear form.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.duality import bound_rows
from robustopt.conic.sparse import Floats, Mask, add, picker, stack, sum_rows, total, widen
from robustopt.problem.program import UncertainProgram


def _priced(program: UncertainProgram) -> Mask:
    """The adaptive columns in the cost."""
    rows = program.rows
    columns = np.concatenate([rows.base[:1].indices, rows.slopes[rows.row == 0].indices])
    return program.adaptive & (np.bincount(columns, minlength=program.width) > 0)


def can_mix(program: UncertainProgram) -> bool:
    is_binary = program.integer & (program.lower >= 0) & (program.upper <= 1)
    rows = program.rows.row
    is_convex = program.uncertainty.has_dual and not program.uncertainty.stepped.any()
    return bool(is_convex and is_binary[_priced(program)].all() and not program.has_recourse[rows[rows > 0]].any())


class Mixture:
    """``static`` chooses the first stage, and ``count`` plans of which the first are ``frozen``. Exact."""

    def __init__(self, program: UncertainProgram, count: int, frozen: Sequence[Floats]) -> None:
        adaptive, priced, every = np.flatnonzero(program.adaptive), _priced(program), np.arange(program.width)
        builder = Builder.over(program.with_columns_at(program.adaptive, np.zeros(program.width)))
        shared, one = picker(every, program.width, ~program.adaptive), picker([0], 1)
        weights = builder.columns(count, 0.0, 1.0)
        builder.rows(add(total(weights), -one), True)
        builder.rows((weights[1:] - weights[:-1])[len(frozen) :])  # free plans are alike, so they go by weight

        copied = np.flatnonzero(program.has_recourse[1:]) + 1
        rows, equality = program.rows.base[copied], program.equality[copied]
        # Rows on priced columns alone hold for a weighted plan too, and for the rest of it. For the bounds, that makes
        # the product exact.
        is_own = abs(rows) @ (~priced & (every > 0)) == 0
        bounds = bound_rows(program.lower, program.upper)
        own = stack([rows[is_own], bounds[abs(bounds) @ priced > 0]])
        own_equality = np.pad(equality[is_own], (0, own.shape[0] - is_own.sum()))

        self._plans, mixed = [], shared
        for number in range(count):
            sides = (frozen[number],) * 2 if number < len(frozen) else (program.lower, program.upper)
            columns = builder.columns(len(adaptive), *(s[adaptive] for s in sides), integer=program.integer[adaptive])
            plan = add(shared, sum_rows(columns, adaptive, program.width))
            products = sum_rows(builder.columns(priced.sum(), 0.0, 1.0), every[priced], program.width)
            part = add(products, sum_rows(weights[[number]], every[:1], program.width))
            builder.rows(rows @ plan, equality)
            builder.rows(own @ part, own_equality)
            builder.rows((own @ add(plan, -part))[~own_equality])
            self._plans.append(plan)
            mixed = add(mixed, products)

        added = builder.build()
        first = program.keeping(np.union1d([0], np.flatnonzero(~program.has_recourse)))
        self.static = replace(
            first,
            rows=first.rows.substituted(mixed).extended(added.rows),
            equality=np.concatenate([first.equality, added.equality]),
            origin=np.pad(first.origin, (0, len(added.equality))),
            squares=widen(program.squares, added.width),
            lower=added.lower,
            upper=added.upper,
            integer=added.integer,
            group=np.zeros(added.width, dtype=np.intp),
        )

    def plans(self, x: Floats) -> Floats:
        return np.array([plan @ x[: plan.shape[1]] for plan in self._plans])
