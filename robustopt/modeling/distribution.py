"""The worst-case distribution of a result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustopt.ambiguity.family import Worst
from robustopt.evaluation.unscaled import UnscaledStrategy
from robustopt.modeling.declarations import Snapshot, index_of, members
from robustopt.modeling.realisations import positions
from robustopt.solvers.control import FEASIBILITY, NEGLIGIBLE


@dataclass(frozen=True, repr=False)
class Distribution:
    """A distribution in the set, on finitely many atoms.

    Attributes
    ----------
    atoms : a line for each atom, and a column for each parameter.
    weights : their probabilities.
    sources : the sample from which each atom was moved; None for a set without samples.
    value : the decision's criterion under this distribution, from the model's own rows.
    attained : whether it is a worst one. If not, ``message`` says why, and how near ``value`` comes.
    """

    atoms: pd.DataFrame
    weights: pd.Series
    sources: pd.Series | None
    value: float
    attained: bool
    message: str

    @classmethod
    def describe(
        cls,
        snapshot: Snapshot,
        worst: Worst,
        strategy: UnscaledStrategy,
        objective: float,
        tolerance: float,
        parameters: Any,
    ) -> "Distribution":
        kept, criterion = np.flatnonzero(worst.weights > 0), snapshot.criterion
        points, weights = worst.points[kept], worst.weights[kept] / worst.weights[kept].sum()
        costs = strategy.simulate(points, np.zeros(0, dtype=np.intp)).cost
        value = snapshot.arrays.sense * criterion.total * criterion.average(costs, weights) + 0.0
        short = abs(objective - value)
        unit = strategy.scaling.objective_unit
        reaches = short <= FEASIBILITY * abs(objective) + 10 * NEGLIGIBLE * criterion.total * unit
        if not worst.attained and (reaches or short <= 2 * tolerance * max(unit, abs(objective))):
            message = (
                f"No distribution attains the supremum {objective:.10g}: ever less probability goes ever further. "
                f"This one gives {value:.10g}, which is {short:.2g} from it."
            )
        elif reaches:
            message = f"This distribution attains the worst case {objective:.10g}."
        else:
            message = (
                f"This is the worst distribution found for the decision. It gives {value:.10g}, and the objective "
                f"{objective:.10g} is a proved limit on every other."
            )
        at = slice(None) if parameters is None else positions(snapshot, parameters)
        columns = snapshot.labels.names if parameters is None else index_of(list(members(parameters)))
        atoms = pd.DataFrame((snapshot.program.uncertainty.anchor + points)[:, at], columns=columns)
        sources = None
        if worst.sources is not None and snapshot.ambiguity_set is not None:
            sources = pd.Series(snapshot.ambiguity_set.sample_labels(worst.sources[kept]), name="source")
        return cls(atoms, pd.Series(weights, name="weight"), sources, value, bool(worst.attained and reaches), message)

    def __repr__(self) -> str:
        return f"Distribution({len(self.weights)} atoms, value={self.value:.10g}, attained={self.attained})"
