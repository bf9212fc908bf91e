"""Linear classifiers over a Wasserstein ball of order 1, in which features move and labels may change."""

from typing import Any

import numpy as np

from robustopt.ambiguity.family import ATTAINMENT
from robustopt.conic.sparse import Floats
from robustopt.estimators.adversaries import WorstSample, like
from robustopt.estimators.base import Classifier, probabilities
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.mean_losses import MarginLoss, label_price
from robustopt.estimators.methods.dispatch import solve_checked
from robustopt.estimators.methods.verification import Solved
from robustopt.estimators.nominal_classification import refuse_separated
from robustopt.estimators.robust import OrderOneEstimator
from robustopt.estimators.sample import Sample


class _Classifier(Classifier, OrderOneEstimator):
    _logistic: bool

    def _loss(self) -> MarginLoss:
        return MarginLoss(label_price(self.label_cost, self.radius), self._logistic)

    def _formulate(self, sample: Sample) -> Formulation:
        return Formulation(sample := sample.normalised(), self._loss(), self._moves(self.norm, sample), self._region())

    def _solve(self, problem: Formulation, start: Fit | None) -> Solved:
        solved = solve_checked(problem, start)
        return refuse_separated(solved, problem, "radius") if self._logistic and not self.radius else solved

    def worst_case(
        self, X: Any, y: Any, sample_weight: Any = None, *, of: Any = None, label: Any = None
    ) -> WorstSample:
        """This estimator's adversary against its own fit, or against ``of``: any fitted linear classifier, or a pair
        (coefficients, intercept). With more than two classes, ``label`` names the one to set against the rest."""
        problem, coef, intercept = self._judged(X, y, sample_weight, of, label)
        assert isinstance(problem.loss, MarginLoss)
        loss, sample, residuals = problem.loss, problem.sample, problem.residuals(coef, intercept)
        direction = problem.moves.steepest(coef[None, :])[0]
        margins, reach = sample.y * residuals + 1, float(direction @ coef)
        flipped, left = loss.flips(margins, sample.weights, reach)
        weights = np.concatenate([sample.weights - flipped, flipped])
        side, sources = np.divmod(kept := np.flatnonzero(weights > 0), len(margins))
        weights, signs, points, deficit = weights[kept], 1.0 - 2 * side, sample.dense(sources), 0.0
        if left and reach:
            # Far out, the loss is a line. The atom that lies nearest to that line gives up least by going there.
            atom = int(np.argmin(margins[sources] * signs))
            margin = margins[sources[atom]] * signs[atom]
            deficit = float(np.logaddexp(0, margin)) if self._logistic else max(0.0, margin - 1)
            mass = weights[atom] if deficit * weights[atom] <= ATTAINMENT / 2 else ATTAINMENT / 2 / deficit
            weights[atom] -= mass
            far = points[atom] - signs[atom] * sample.y[sources[atom]] * left / mass * direction
            points, weights, sources, signs = (
                np.vstack([points, far]),
                *map(np.append, (weights, sources, signs), (mass, sources[atom], signs[atom])),
            )
        held = weights > 0
        moved = like(X, points[held])
        figures = problem.worst_loss(coef, intercept), loss.value(residuals, sample)
        return WorstSample(
            *figures, moved, (signs * sample.y[sources])[held], weights[held], sources[held], deficit <= 1e-9
        )


class WassersteinSVC(_Classifier):
    """min over β of the worst mean hinge loss over a Wasserstein ball of order 1, in which moving a row costs ‖Δx‖ and
    changing its label ``label_cost``. If that is infinite, it is the mean loss + radius × the dual norm of β.

    ``norm`` is as for ``SqrtLasso``. See ``Classifier`` and ``LinearEstimator`` for the rest.
    """

    _logistic = False


class WassersteinLogisticRegression(_Classifier):
    """``WassersteinSVC`` with the loss log(1 + exp(−margin)) (Shafieezadeh-Abadeh et al., 2015)."""

    _logistic = True

    def predict_proba(self, X: Any) -> Floats:
        return probabilities(self.decision_function(X))
