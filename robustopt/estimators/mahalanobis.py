"""Linear models over a Wasserstein ball of order 2 whose Mahalanobis cost depends on the row that moves."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from robustopt.ambiguity.metric import Metric
from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.estimators.adversaries import WorstSample, like
from robustopt.estimators.base import Classifier, Regressor, probabilities
from robustopt.estimators.convex_loss import ConvexLoss, SearchedEnvelope
from robustopt.estimators.envelopes import ClippedSquare, Envelope, Logistic
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.learned_cost import learned_matrix
from robustopt.estimators.methods.dispatch import solve_checked
from robustopt.estimators.methods.stochastic import Descent
from robustopt.estimators.methods.verification import Solved
from robustopt.estimators.nominal_classification import refuse_separated
from robustopt.estimators.robust import RobustEstimator
from robustopt.estimators.row_costs import RowCosts, StateFormulation
from robustopt.estimators.sample import Sample
from robustopt.sets.labels import Numbers, positive, whole


class _StateDependent(RobustEstimator):
    cost: Any
    batch_size: int
    learning_rate: float
    random_state: Any

    @abstractmethod
    def _loss(self) -> Envelope: ...

    def _costs(self, sample: Sample) -> RowCosts:
        if callable(self.cost):
            rows, names = sample.dense().copy(), getattr(self, "feature_names_in_", None)
            given = self.cost(rows if names is None else pd.DataFrame(rows, columns=names))
            return RowCosts.by_row(given, len(rows), self._labels)
        if isinstance(self.cost, str) and self.cost != "learned":
            raise ModelError(f"`cost` is {self.cost!r}; give a function of X, a matrix, its diagonal, or 'learned'.")
        return RowCosts.constant(learned_matrix(sample) if isinstance(self.cost, str) else self.cost, self._labels)

    def _formulate(self, sample: Sample) -> StateFormulation:
        sample, radius = sample.normalised(), Numbers.read(self.radius, "`radius`", signed=False).scalar()
        costs = sample.remembered(self._costs, "costs").times(radius)
        typical = Metric.scaled(np.sqrt(costs.mean_diagonal(sample.weights, sample.size)), 2.0)
        return StateFormulation(sample, self._loss(), typical, self._region(), costs=costs)

    def _fit(self, samples: Sequence[Sample], starts: Sequence[Fit] = ()) -> list[Fit]:
        self._begin(fits := super()._fit(samples, starts), len(samples[0].y))
        return fits

    def _begin(self, fits: Sequence[Fit], steps: int) -> None:
        self._descents, self._random = [Descent(fit, steps) for fit in fits], check_random_state(self.random_state)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        batch, speed = whole(self.batch_size, "batch_size"), positive(self.learning_rate, "learning_rate")
        if self.constraint is not None or (isinstance(self.cost, str) and self.cost == "learned"):
            raise ModelError("`partial_fit` takes no `constraint` and learns no `cost`; use `fit`, or `learn_cost`.")
        with self._undone_on_error():
            samples = self._samples(X, y, sample_weight, reset=not hasattr(self, "coef_"), classes=classes)
            problems, weights = [self._formulate(sample) for sample in samples], samples[0].weights
        if not hasattr(self, "coef_"):
            self._begin([Fit(np.zeros(sample.size), 0.0, 0.0) for sample in samples], 0)
        order, solved = self._random.permutation(len(weights)), []
        for descent, problem in zip(self._descents, problems, strict=True):
            descent.run(problem, weights, order[weights[order] > 0], batch, speed)
            solved.append(Solved(fit := descent.fit, problem.worst_loss(fit.coef, fit.intercept), 1.0))
        self._store(solved)
        return self

    def _worst_sample(self, X: Any, problem: Formulation, coef: Floats, intercept: float) -> WorstSample:
        assert isinstance(problem, StateFormulation) and isinstance(problem.loss, Envelope)
        sample, residuals = problem.sample, problem.residuals(coef, intercept)
        value, pushes, shares = problem.loss.reply(residuals, sample, reach := problem.reach(coef))
        is_split = np.abs(pushes[-1] - pushes[0]) > 1e-10 * np.abs(pushes[0]).max()
        masses = np.where(is_split, shares[:, None], np.eye(len(shares), 1)) * sample.weights
        sources, sides = np.nonzero(masses.T)
        directions = problem.costs.of(sources).directions(coef)
        moved = like(X, sample.dense(sources) + pushes[sides, sources][:, None] * directions)
        nominal = problem.loss.value(residuals, sample)
        is_attained = bool(sample.weights @ (pushes[-1] * reach) ** 2 < 1e17)
        return WorstSample(value, nominal, moved, sample.y[sources], masses[sides, sources], sources, is_attained)


class MahalanobisRegressor(Regressor, _StateDependent):
    """min over β of the worst mean loss over the distributions that the rows reach at a mean cost of radius². Moving
    the row x by Δx costs ΔxᵀA(x)Δx, and y does not move (Blanchet, Murthy and Zhang, 2022).

    ``cost`` is A: a function from X to a number, a diagonal or a positive definite matrix for each row; one such for
    all rows; or "learned". An infinite entry of a diagonal holds that feature still. ``loss`` is "squared", "absolute",
    "huber" with the ``threshold`` of ``HuberRegression``, or a ``ConvexLoss`` of prediction − y.

    ``fit`` is exact. ``partial_fit`` shuffles its rows by ``random_state``, and takes a stochastic gradient step for
    each ``batch_size`` of them, of the length learning_rate·k^−0.55 at step k. The model is an average of the steps.
    Its ``objective_`` is exact for the last rows given, but nothing is proved, so ``gap_`` is 1.

    See ``LinearEstimator`` for the rest.
    """

    def __init__(
        self,
        radius: float = 0.1,
        cost: Any = 1.0,
        loss: Literal["squared", "absolute", "huber"] | ConvexLoss = "squared",
        *,
        threshold: float = 1.0,
        fit_intercept: bool = True,
        constraint: Any = None,
        batch_size: int = 32,
        learning_rate: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.radius, self.cost, self.loss, self.threshold = radius, cost, loss, threshold
        self.fit_intercept, self.constraint = fit_intercept, constraint
        self.batch_size, self.learning_rate, self.random_state = batch_size, learning_rate, random_state

    def _loss(self) -> Envelope:
        if isinstance(self.loss, ConvexLoss):
            return SearchedEnvelope(self.loss, False)
        if self.loss == "huber":
            return ClippedSquare(1.0, positive(self.threshold, "threshold"))
        if self.loss not in ("squared", "absolute"):
            raise ModelError(f"`loss` is {self.loss!r}; use 'squared', 'absolute' or 'huber', or a ConvexLoss.")
        return ClippedSquare(0.5, np.inf) if self.loss == "squared" else ClippedSquare(0.0, 1.0)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._partial_fit(X, y, sample_weight, None)

    def worst_case(self, X: Any, y: Any, sample_weight: Any = None, *, of: Any = None) -> WorstSample:
        """The worst distribution for this fit, or for ``of``: any fitted linear model, or (coefficients, intercept)."""
        return self._worst_sample(X, *self._judged(X, y, sample_weight, of))


class MahalanobisClassifier(Classifier, _StateDependent):
    """``MahalanobisRegressor`` with the "logistic" or the "hinge" loss of the margin, or a ``ConvexLoss`` of it.

    Labels do not change. The first ``partial_fit`` needs ``classes``. The logistic problem is convex but not conic, so
    its ``to_pyomo`` needs a nonlinear solver such as Ipopt. See ``Classifier`` for more than two classes.
    """

    def __init__(
        self,
        radius: float = 0.1,
        cost: Any = 1.0,
        loss: Literal["logistic", "hinge"] | ConvexLoss = "logistic",
        *,
        fit_intercept: bool = True,
        batch_size: int = 32,
        learning_rate: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.radius, self.cost, self.loss, self.fit_intercept = radius, cost, loss, fit_intercept
        self.batch_size, self.learning_rate, self.random_state = batch_size, learning_rate, random_state

    def _loss(self) -> Envelope:
        if isinstance(self.loss, ConvexLoss):
            return SearchedEnvelope(self.loss, True)
        if self.loss not in ("logistic", "hinge"):
            raise ModelError(f"`loss` is {self.loss!r}; use 'logistic' or 'hinge', or a ConvexLoss.")
        return Logistic() if self.loss == "logistic" else ClippedSquare(0.0, 0.5, tilt=-0.5)

    def _solve(self, problem: Formulation, start: Fit | None) -> Solved:
        solved = solve_checked(problem)
        return refuse_separated(solved, problem, "radius") if self.loss == "logistic" and not self.radius else solved

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        if classes is None and not hasattr(self, "coef_"):
            raise ModelError("The first `partial_fit` needs `classes`; give every label that y can have.")
        classes = None if classes is None else np.unique(classes)
        if classes is not None and hasattr(self, "coef_") and not np.array_equal(classes, self.classes_):
            raise ModelError(f"`classes` differs from the {self.classes_.tolist()} fitted so far; leave it out.")
        return self._partial_fit(X, y, sample_weight, classes)

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Any) -> Floats:
        return probabilities(self.decision_function(X))

    def worst_case(
        self, X: Any, y: Any, sample_weight: Any = None, *, of: Any = None, label: Any = None
    ) -> WorstSample:
        """As for ``MahalanobisRegressor``. With more than two classes, ``label`` is the one against the rest."""
        return self._worst_sample(X, *self._judged(X, y, sample_weight, of, label))
