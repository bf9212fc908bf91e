"""Linear classifiers that take the features as given."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pyomo.core as pyo
import scipy.sparse as sp

from robustopt.conic.sparse import Floats, constants
from robustopt.errors import ModelError, SolverError
from robustopt.estimators.base import Classifier, probabilities
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.mean_losses import HardMargin, MarginLoss
from robustopt.estimators.methods.certificates import compute_balancing_factors
from robustopt.estimators.methods.dispatch import solve_checked
from robustopt.estimators.methods.tanh_descent import descend_tanh
from robustopt.estimators.methods.verification import Solved, compute_gap
from robustopt.estimators.sample import Sample
from robustopt.sets.labels import Numbers, positive
from robustopt.solvers.control import FEASIBILITY

_MAX_HARD_MARGIN_ITERATIONS = 8


def refuse_separated(solved: Solved, problem: Formulation, remedy: str) -> Solved:
    """For a logistic loss with no penalty: reject a separating fit that the region allows to grow without limit."""
    coef = solved.fit.coef
    lower, upper = problem.limits
    region = problem.region
    is_scalable = not (((coef > 0) & (upper < np.inf)) | ((coef < 0) & (lower > -np.inf))).any()
    if region is not None and problem.has_general_constraints:
        is_scalable = is_scalable and not region.cones and not constants(region.rows).any()
    if is_scalable and problem.compute_min_margin(solved.fit) > 0:
        raise ModelError(
            f"A plane separates the classes, so the logistic loss has no minimiser; give a `{remedy}` above 0."
        )
    return solved


class LogisticClassifier(Classifier):
    """min over β of Σ log(1 + exp(−margin)) + ridge·‖β‖₂², where a margin is ±(xᵀβ + intercept) by the row's class.

    That is the cross-entropy, under any coding of the labels. See ``Classifier`` and ``LinearEstimator`` for the rest.
    """

    def __init__(self, ridge: float = 0.5, *, fit_intercept: bool = True, constraint: Any = None) -> None:
        self.ridge, self.fit_intercept, self.constraint = ridge, fit_intercept, constraint

    def _formulate(self, sample: Sample) -> Formulation:
        ridge, total = Numbers.read(self.ridge, "`ridge`", signed=False).scalar(), sample.weights.sum()
        loss = MarginLoss(logistic=True)
        return Formulation.nominal(sample.normalised(), loss, self._region(), ridge=ridge / total, factor=total)

    def _solve(self, problem: Formulation, start: Fit | None) -> Solved:
        solved = solve_checked(problem)
        return solved if problem.ridge else refuse_separated(solved, problem, "ridge")

    def predict_proba(self, X: Any) -> Floats:
        return probabilities(self.decision_function(X))


class TanhClassifier(Classifier):
    """min over β of Σ (tanh(xᵀβ + intercept) − y)² + ridge·‖β‖₂², for y = ±1.

    This is not convex. The fit is a stationary point, reached by descent from the logistic fit, so there is no
    ``gap_``. ``optimality_`` is the length of the mean gradient there, for features of unit spread. See ``Classifier``
    for the rest.
    """

    def __init__(self, ridge: float = 0.5, *, fit_intercept: bool = True) -> None:
        self.ridge, self.fit_intercept = ridge, fit_intercept

    def _formulate(self, sample: Sample) -> Formulation:
        """The logistic fit of 2β, since tanh(m) = 2·expit(2m) − 1."""
        ridge, total = positive(self.ridge, "ridge"), sample.weights.sum()
        return Formulation.nominal(sample.normalised(), MarginLoss(logistic=True), None, ridge / total / 4, total)

    def _solve(self, problem: Formulation, start: Fit | None) -> Solved:
        odds = solve_checked(problem).fit
        fit, value, optimality = descend_tanh(problem.sample, 4 * problem.ridge, odds.coef / 2, odds.intercept / 2)
        return Solved(fit, problem.factor * value, optimality)

    def _store(self, solved: Sequence[Solved]) -> None:
        super()._store(solved)
        self.optimality_ = self.gap_
        del self.gap_

    def to_pyomo(self, X: Any, y: Any, sample_weight: Any = None, *, label: Any = None) -> NoReturn:
        raise ModelError("The tanh cost is not convex, and has no model to export; use LogisticClassifier.")


class MarginSVC(Classifier):
    """min over β of ‖β‖₂²/2 + C·Σ max(0, 1 − margin). With C = inf every margin must be at least 1: the hard margin.

    For the sparse SVM, whose penalty is λ·‖β‖₁, use ``WassersteinSVC(λ, norm=np.inf)``. See ``Classifier`` and
    ``LinearEstimator`` for the rest.

    Attributes
    ----------
    dual_coef_ : the solution α of the dual, a row for each model and a column for each sample. β is Σ α·y·x.
    support_ : the samples whose α is not 0.
    margin_ : the distance 2/‖β‖₂ between the planes of margin 1.
    """

    def __init__(self, C: float = 1.0, *, fit_intercept: bool = True) -> None:
        self.C, self.fit_intercept = C, fit_intercept

    def _formulate(self, sample: Sample) -> Formulation:
        if (price := positive(self.C, "C", infinite=True)) == np.inf:
            return Formulation.nominal(sample.normalised(), HardMargin(), None, ridge=0.5)
        factor = price * sample.weights.sum()
        return Formulation.nominal(sample.normalised(), MarginLoss(), None, 0.5 / factor, factor)

    def _solve(self, problem: Formulation, start: Fit | None) -> Solved:
        return _hard_margin(problem) if isinstance(problem.loss, HardMargin) else _with_multipliers(problem)

    def _store(self, solved: Sequence[Solved]) -> None:
        super()._store(solved)
        self.dual_coef_ = np.abs(np.array([one.fit.slopes for one in solved]))
        self.support_ = np.flatnonzero(self.dual_coef_.any(axis=0))
        margins = np.array([2 / length if length else np.inf for length in np.linalg.norm(self.coef_, axis=1)])
        self.margin_ = margins if len(margins) > 1 else float(margins[0])

    def to_pyomo(self, X: Any, y: Any, sample_weight: Any = None, *, label: Any = None, dual: bool = False) -> Any:
        """The fit as a Pyomo model with ``coef``, ``intercept`` and ``objective``, for ``SolverFactory("clarabel")``.

        The ``dual`` maximises Σα − ‖β‖²/2 over ``alpha`` from 0 to C, with ``coef`` = Σ α·y·x and Σ α·y = 0. With more
        than two classes, ``label`` is the one against the rest.
        """
        problem, features = self._model(X, y, sample_weight, label)
        return _dual_model(problem, features) if dual else problem.to_pyomo(features)


def _with_multipliers(problem: Formulation) -> Solved:
    """Its slopes are −α·y. An interior point leaves traces of α, which are told from a true share by their margin."""
    solved, sample = solve_checked(problem), problem.sample
    fit = solved.fit
    assert fit.slopes is not None
    shares, room = -fit.slopes * sample.y, sample.y * problem.residuals(fit.coef, fit.intercept)
    shares[(room > 1e-7) & (shares < room * shares.max())] = 0.0
    if sample.has_intercept:
        shares *= compute_balancing_factors(shares, sample.y > 0)
    return solved._replace(fit=fit._replace(slopes=-problem.factor * shares * sample.y))


def _hard_margin(problem: Formulation) -> Solved:
    """The multipliers sum to ‖β‖², so a soft margin is exact once C exceeds ‖β‖² for any separating β.

    At any C, the dual value of the soft margin is a lower bound. A smaller C is more accurate, so C follows the best β.
    """
    used = problem.sample.weights > 0
    soft = replace(problem, sample=replace(problem.sample, weights=used / used.sum()), loss=MarginLoss(), ridge=0.0)

    def normalize_margin(fit: Fit) -> Fit | None:
        """Scale ``fit`` to a minimum margin of 1, or return None if it does not separate the classes."""
        margin = soft.compute_min_margin(fit)
        return fit._replace(coef=fit.coef / margin, intercept=fit.intercept / margin) if margin > 0 else None

    separation = solve_checked(soft)
    separator = normalize_margin(separation.fit)
    if separator is None and separation.gap < 1:  # the hinge loss has a positive lower bound
        raise ModelError("No plane separates the classes, so there is no hard margin; give a finite `C`.")
    best = None
    bounds = []
    for _ in range(_MAX_HARD_MARGIN_ITERATIONS):
        if separator is None:
            break
        factor = float(separator.coef @ separator.coef) * used.sum()
        solved = _with_multipliers(replace(soft, ridge=0.5 / factor, factor=factor))
        bounds.append(factor * solved.fit.bound)
        separator = normalize_margin(solved.fit)
        if separator is not None:
            objective = float(separator.coef @ separator.coef) / 2
            if best is None or objective < best.objective:
                best = Solved(separator, objective, 1.0)
        if best is not None:
            best = best._replace(gap=compute_gap(best.objective, bounds))
            if best.gap <= FEASIBILITY / 100:
                break
    if best is None:
        raise SolverError("The margin is too thin to find; rescale the data, or give a finite `C`.")
    return best


def _dual_model(problem: Formulation, features: list[Any]) -> Any:
    sample, model = problem.sample, pyo.ConcreteModel()
    is_hard, columns = isinstance(problem.loss, HardMargin), sp.csr_array(sample.X.T * sample.y)
    limits = [math.inf if is_hard and weight else problem.factor * float(weight) for weight in sample.weights]
    model.alpha = pyo.Var(range(len(limits)), bounds=lambda _, i: (0, limits[i]))
    model.coef = pyo.Var(features)
    model.coef_is = pyo.Constraint(features)
    for name, start, end in zip(features, columns.indptr, columns.indptr[1:], strict=False):
        entries = zip(columns.indices[start:end].tolist(), columns.data[start:end].tolist(), strict=True)
        model.coef_is[name] = model.coef[name] == sum(value * model.alpha[i] for i, value in entries)
    if sample.has_intercept:
        model.balance = pyo.Constraint(expr=sum(y * model.alpha[i] for i, y in enumerate(sample.y.tolist())) == 0)
    squares = sum(coef**2 for coef in model.coef.values())
    model.objective = pyo.Objective(expr=sum(model.alpha.values()) - squares / 2, sense=pyo.maximize)
    return model
