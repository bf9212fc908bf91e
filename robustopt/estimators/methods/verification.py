"""The check that every fit passes: its objective is computed from the user's data, and compared with every bound."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.losses import signs_of
from robustopt.estimators.methods.polishing import snapped
from robustopt.estimators.sample import LabelledSample
from robustopt.estimators.scaling import ROUNDOFF
from robustopt.solvers.control import FEASIBILITY

_MAX_AMPLIFICATION = 1e3


class Solved(NamedTuple):
    """``objective`` is computed from the data, and has the formulation's factor."""

    fit: Fit
    objective: float
    gap: float


class Incumbent:
    """The best fit that the methods have returned for ``problem``, and the lower bounds that they have claimed."""

    def __init__(self, problem: Formulation) -> None:
        self._problem = problem
        self._bounds = [0.0]
        self.fit: Fit | None = None
        self.objective = np.inf
        self.gap = 1.0

    def update(self, fit: Fit) -> None:
        """Record the bound of ``fit``, and keep ``fit`` if its objective is the lowest."""
        self._bounds.append(fit.bound)
        fit, objective = snapped(self._problem, fit)
        if self.fit is None or objective < self.objective:
            self.fit = fit
            self.objective = objective
        self.gap = compute_gap(self.objective, self._bounds)
        if self.gap > FEASIBILITY and _is_exact_fit(self._problem, self.fit, self.objective):
            self.gap = 0.0

    def get_solution(self) -> Solved:
        assert self.fit is not None
        return Solved(self.fit._replace(coef=self.fit.coef + 0.0), self._problem.factor * self.objective, self.gap)


def compute_gap(objective: float, bounds: Iterable[float]) -> float:
    """Return the relative gap of a nonnegative ``objective``. A bound above it is inaccurate by at least the excess."""
    if not objective:
        return 0.0
    return float(min([1.0, *(abs(1 - bound / objective) for bound in bounds if objective < np.inf)]))


def _is_exact_fit(problem: Formulation, fit: Fit, objective: float) -> bool:
    """Whether the roundoff of the residuals accounts for all of ``objective``, which leaves no relative gap."""
    sample = problem.sample
    if isinstance(sample, LabelledSample):
        return False
    target_size = abs(sample.level) + problem.units.target
    term_size = float((sample.swings + np.abs(sample.means)) @ np.abs(fit.coef))
    roundoff = ROUNDOFF * (target_size + min(term_size, _MAX_AMPLIFICATION * target_size))
    residuals = problem.residuals(fit.coef, fit.intercept)
    perturbed = problem.loss.value(residuals + roundoff * signs_of(residuals), sample)
    return objective <= perturbed - problem.loss.value(residuals, sample) < np.inf


def warn_of_gap(solved: Sequence[Solved]) -> None:
    if (gap := max(one.gap for one in solved)) > FEASIBILITY:
        text = f"The fit is proved only within {gap:.1e}; rescale the data, or regularise more."
        warnings.warn(text, ConvergenceWarning, stacklevel=4)
