"""The answers of a ``Result`` that are more than a number."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from robustopt.algorithms.conflict import Clash
from robustopt.conic.sparse import Ints
from robustopt.errors import ModelError
from robustopt.evaluation.distributional import ExpectedRecourseStrategy
from robustopt.evaluation.strategies import LiftedStrategy, PiecewiseStrategy, RuleStrategy
from robustopt.evaluation.unscaled import UnscaledStrategy
from robustopt.modeling.declarations import Snapshot

_MOST_SHOWN = 8


class Violation(float):
    """The largest violation over the set, with the ``row`` and the ``realisation`` behind it, if any."""

    row: str | None
    realisation: pd.Series | None

    def __new__(cls, amount: float, row: str | None = None, realisation: pd.Series | None = None) -> Self:
        violation = super().__new__(cls, amount)
        violation.row, violation.realisation = row, realisation
        return violation


@dataclass(frozen=True)
class Distance:
    """No policy has a better worst case than ``bound``, which is ``absolute`` from the result's objective, or the
    share ``relative`` of it."""

    relative: float
    absolute: float
    bound: float


def rule_table(snapshot: Snapshot, strategy: UnscaledStrategy, columns: Ints, index: pd.Index, single: bool) -> Any:
    names, anchor = list(snapshot.labels.names), snapshot.program.uncertainty.anchor
    if isinstance(strategy.scaled, LiftedStrategy):
        owner, place, _ = strategy.scaled.lifting.hinges
        knots = zip(owner, anchor[owner] + place * strategy.scaling.parameter_units[owner], strict=True)
        names += [f"max({names[i]} {'+' if knot < 0 else '-'} {abs(knot):.10g}, 0)" for i, knot in knots]
    if isinstance(strategy.scaled, ExpectedRecourseStrategy):
        names.append("transport cost")
    frames = []
    for rule in strategy.rules:
        slopes = rule.slopes[columns].toarray()
        table = np.column_stack([rule.values[columns] - slopes[:, : len(anchor)] @ anchor, slopes]) + 0.0
        frames.append(pd.DataFrame(table, index=index, columns=["intercept", *names]))
    if isinstance(strategy.scaled, RuleStrategy | LiftedStrategy):
        return frames[0].iloc[0] if single else frames[0]
    return pd.concat(frames, ignore_index=True) if single else pd.concat(frames, keys=range(len(frames)))


def piece_table(snapshot: Snapshot, strategy: UnscaledStrategy) -> pd.DataFrame:
    if not isinstance(strategy.scaled, PiecewiseStrategy):
        raise ModelError("Only a partitioned policy has `pieces`; for any other, see `rule`.")
    units = strategy.scaling.parameter_units
    sides = {side: [getattr(cell, side) * units for cell in strategy.scaled.cells] for side in ("lower", "upper")}
    return pd.concat({side: pd.DataFrame(ends, columns=snapshot.labels.names) for side, ends in sides.items()}, axis=1)


@dataclass(frozen=True)
class Conflict:
    """Rows that no decision of the policy satisfies together.

    ``realisations`` has a line for each row at each point of the set where it is needed, so a row may appear
    more than once. If ``minimal``, dropping any line removes the conflict.
    """

    rows: list[str]
    realisations: pd.DataFrame
    minimal: bool
    text: str

    @classmethod
    def describe(cls, snapshot: Snapshot, clashes: list[Clash], minimal: bool, nominal: bool) -> "Conflict":
        program, names = snapshot.program, snapshot.labels.names
        rows = [snapshot.arrays.row(clash.origin) for clash in clashes]
        points = [program.uncertainty.anchor + (program.nominal if nominal else clash.deviation) for clash in clashes]
        lines = []
        # Rows that feel the parameters come first: they are the news.
        for row, point, clash in sorted(
            zip(rows, points, clashes, strict=True), key=lambda c: not len(c[2].parameters)
        ):
            felt = sorted(clash.parameters, key=lambda p, clash=clash: clash.deviation[p] == 0)  # type: ignore[misc]
            values = _listed([f"{names[p]} = {point[p]:.6g}" for p in felt], ", ", 5)
            lines.append(f"{row} at {values}" if values else row)
        text = _listed(list(dict.fromkeys(lines)), "; ", _MOST_SHOWN)
        return cls(list(dict.fromkeys(rows)), pd.DataFrame(points, index=rows, columns=names), minimal, text)

    def __str__(self) -> str:
        return self.text


def _listed(items: list[str], separator: str, most: int) -> str:
    return separator.join(items[:most] + [f"and {len(items) - most} more"] * (len(items) > most))
