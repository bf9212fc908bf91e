"""Substitute affine rules for the adaptive columns, which leaves a static program in more columns."""

from dataclasses import replace

import numpy as np

from robustopt.conic.limits import check_size
from robustopt.conic.sparse import (
    Floats,
    entry_rows,
    from_entries,
    picker,
    row_max,
    scale_rows,
    stack,
    sum_rows,
    widen,
    with_data,
)
from robustopt.problem.program import Decision, UncertainProgram
from robustopt.problem.rows import UncertainRows


class AffineRule:
    """x_j(δ) = x_j + Σ_c slope_c·(features[c] @ δ) over the slope columns c with variable[c] = j. Exact.

    ``static`` has the original columns, then the slopes. With ``scaled``, each feature is of size about 1
    over the set, which is what solvers want; without, slopes are per unit of the parameter.
    """

    def __init__(self, program: UncertainProgram, *, scaled: bool = True) -> None:
        self._width, widths = program.width, program.uncertainty.scales
        features = stack(program.bases)
        features = with_data(features, features.data * (widths[features.indices] > 0))
        sizes = row_max(with_data(features, features.data * widths[features.indices]))
        useful = np.flatnonzero(sizes)
        owner = np.repeat(np.arange(len(program.bases)), [basis.shape[0] for basis in program.bases])
        offered = from_entries(owner[useful], useful, 1.0, (len(program.bases), len(sizes)))
        _check_size(program, (offered @ np.diff(features.indptr))[program.group])

        seen = offered[program.group]
        self.variable, self.feature = entry_rows(seen), seen.indices
        """The column that each slope belongs to, and its feature's row among the stacked bases."""
        self.features = (
            scale_rows(features[self.feature], 1 / sizes[self.feature]) if scaled else features[self.feature]
        )
        self.static = self._substituted(program.with_bounds_as_rows(np.diff(seen.indptr) > 0))
        if program.cost_at is not None:
            self.static = replace(self.static, rows=self.static.rows.settled(0, program.cost_at), cost_at=None)

    def _substituted(self, program: UncertainProgram) -> UncertainProgram:
        count, rows = len(self.variable), program.rows
        first_stage = np.zeros(program.width + count, dtype=np.intp)
        if not count:
            return replace(program, group=first_stage)
        width, slope = len(first_stage), entry_rows(self.features)
        # One entry for each row, adaptive column in it, and parameter of that column's features.
        reach = rows.base @ from_entries(
            self.variable[slope], np.arange(len(slope)), self.features.data, (program.width, len(slope))
        )
        substituted = UncertainRows.collect(
            rows.base,
            stack([rows.slopes, picker(program.width + slope[reach.indices], width, reach.data)]),
            np.concatenate([rows.row, entry_rows(reach)]),
            np.concatenate([rows.parameter, self.features.indices[reach.indices]]),
            rows.dimension,
        )
        return replace(
            program,
            rows=substituted,
            squares=widen(program.squares, width),
            lower=np.pad(program.lower, (0, count), constant_values=-np.inf),
            upper=np.pad(program.upper, (0, count), constant_values=np.inf),
            integer=np.pad(program.integer, (0, count)),
            group=first_stage,
        )

    def decision(self, x: Floats) -> Decision:
        """Read the rule off a point whose leading columns are those of ``static``."""
        slopes = x[self._width : self._width + len(self.variable)]
        return Decision(x[: self._width], sum_rows(self.features, self.variable, self._width, slopes))


def _check_size(program: UncertainProgram, parameters_seen: Floats) -> None:
    uses = 2 + np.bincount(program.rows.base.indices, minlength=program.width)
    remedy = "Let each variable see fewer parameters, with `depends_on`."
    check_size(int(uses @ parameters_seen), "Affine rules", remedy)
