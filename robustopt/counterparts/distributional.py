"""The rows that a first stage keeps under a set of distributions: surely, or by chance."""

from dataclasses import dataclass

import numpy as np

from robustopt.ambiguity.chance import Written, add_chance
from robustopt.ambiguity.family import Ambiguity, Bound, Sampled
from robustopt.ambiguity.ground import Ground
from robustopt.ambiguity.lanes import Lanes
from robustopt.ambiguity.sample_rows import SampleRows
from robustopt.ambiguity.wasserstein import MOST_PIECE_VALUES, WassersteinBall
from robustopt.conic.builder import Builder
from robustopt.counterparts.dual import Counterpart, add_robust_rows
from robustopt.counterparts.pieces import Pieces, as_maximum, random_part
from robustopt.errors import ModelError
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram

_GENERATED_FROM_PAIRS = 2000


@dataclass(frozen=True)
class FirstStage:
    """The builder starts with the static program's columns. ``sure`` is the program whose rows are its block with
    the role "model", and ``written`` has an entry for each chance constraint."""

    builder: Builder
    sure: UncertainProgram
    written: list[Written]
    limits: list[Bound]


def first_stage(static: UncertainProgram, outlook: Outlook, *, whole: bool = False) -> FirstStage:
    """Row 0 is left out. A row that feels no random parameter fails with probability 0 or 1, so it is held surely.

    Unless ``whole``, inequalities that would stand at very many samples are generated.
    """
    builder, rows = Builder.over(static), static.rows
    random = np.bincount(rows.row, np.isin(rows.parameter, outlook.coordinates), len(rows)) > 0
    by_chance = outlook.by_chance(static.origin) & random
    generated, lanes = random & ~by_chance & ~static.equality & (np.arange(len(rows)) > 0), _lanes(outlook.ambiguity)
    # A row with certain slopes has one worst point, which stands for them all.
    generated &= np.bincount(rows.row, rows.slopes[:, 1:].count_nonzero(axis=1), len(rows)) > 0
    size = 0 if lanes is None or whole else np.count_nonzero(generated) * len(lanes.rooms)
    generated &= _GENERATED_FROM_PAIRS <= size <= MOST_PIECE_VALUES
    sure = static.keeping(np.flatnonzero(~by_chance & ~generated)).without_objective()
    add_robust_rows(builder, sure)
    written = []
    for chance in outlook.chances:
        if not len(own := np.flatnonzero(by_chance & np.isin(static.origin, chance.origins))):
            written.append(Written("sure", True))
            continue
        pieces = as_maximum(random_part(builder, static, rows.take(own), outlook))
        written.append(add_chance(builder, outlook.ambiguity, pieces, chance.risk, chance.form, chance.name))
    limits = [limit for own in written for limit in own.limits]
    if lanes is not None and generated.any():
        taken = random_part(builder, static, rows.take(np.flatnonzero(generated)), outlook)
        limits.append(SampleRows(builder, lanes, as_maximum(taken, np.arange(len(outlook.coordinates)))))
    return FirstStage(builder, sure, written, limits)


def _lanes(ambiguity: Ambiguity) -> Lanes | None:
    """How far each sample can go, if they stay near where they are."""
    if isinstance(ambiguity, Sampled) and ambiguity.is_finite:
        return Lanes(Ground.at_rest(ambiguity.origin, ambiguity.samples), 0.0)
    return ambiguity.lanes if isinstance(ambiguity, WassersteinBall) and ambiguity.ground.order == np.inf else None


def dualize_distributional(
    static: UncertainProgram, cost: Pieces | None, outlook: Outlook
) -> tuple[Counterpart, UncertainProgram]:
    """The whole counterpart, with ``cost`` or else row 0 as the loss; and the program whose rows hold surely."""
    first = first_stage(static, outlook, whole=True)
    builder, cost = first.builder, cost or Pieces.objective(static)
    if (loss := cost.loss(builder, static, outlook)) is None:
        raise ModelError(
            "The sum of these maxima has too many pieces to write out. Use `solve`, or the policy 'affine'."
        )
    for limit in first.limits:
        builder.rows(limit.completed().add_to(builder), role="chance")
    value = outlook.ambiguity.bound(builder, loss, outlook.criterion).completed().add_to(builder)
    return Counterpart(builder.build(value, static.squares), builder), first.sure


def without_recourse(program: UncertainProgram) -> UncertainProgram:
    """The rows that hold no adaptive column, with those columns idle."""
    rows = np.flatnonzero(~program.has_recourse | (np.arange(len(program.rows)) == 0))
    return program.keeping(rows).with_columns_at(program.adaptive, np.zeros(program.width))
