"""What a set of distributions adds to an uncertain program: a criterion for row 0, and chance constraints."""

from dataclasses import dataclass

import numpy as np

from robustopt.ambiguity.chance import Form
from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.ambiguity.family import Ambiguity
from robustopt.conic.sparse import Floats, Ints, Mask
from robustopt.problem.program import UncertainProgram


@dataclass(frozen=True)
class Chance:
    """The rows with these ``origins`` may fail, together, with probability ``risk``."""

    name: str
    origins: Ints
    risk: float
    form: Form


@dataclass(frozen=True)
class ChanceReport:
    """The ``form`` that a chance constraint took, and the worst ``probability`` that the decision breaks it."""

    name: str
    risk: float
    probability: float
    form: str
    exact: bool


@dataclass(frozen=True)
class Outlook:
    """The program's parameters ``coordinates`` follow a distribution in ``ambiguity``, and the program's own set
    holds what those can reach. Any other parameters are chosen by an adversary who knows them."""

    ambiguity: Ambiguity
    coordinates: Ints
    criterion: MeanCVaR
    chances: tuple[Chance, ...] = ()

    def shift(self, program: UncertainProgram) -> Floats:
        """The program's deviation at the set's origin."""
        shift = np.zeros(program.uncertainty.dimension)
        shift[self.coordinates] = self.ambiguity.origin - program.uncertainty.anchor[self.coordinates]
        return shift

    def placed(self, program: UncertainProgram, points: Floats) -> Floats:
        """The set's deviations as the program's, with the other parameters at their anchor."""
        deviations = np.tile(self.shift(program), (len(points), 1))
        deviations[:, self.coordinates] += points
        return deviations

    def others(self, program: UncertainProgram) -> Mask:
        """The entries of the program's rows whose parameter is the adversary's, and can move."""
        parameter = program.rows.parameter
        return ~np.isin(parameter, self.coordinates) & (program.uncertainty.widths[parameter] > 0)

    def by_chance(self, origins: Ints) -> Mask:
        return np.isin(origins, np.concatenate([origins[:0], *(chance.origins for chance in self.chances)]))

    def sure(self, program: UncertainProgram) -> UncertainProgram:
        """The program without its chance constraints."""
        return program.keeping(np.flatnonzero(~self.by_chance(program.origin))) if self.chances else program
