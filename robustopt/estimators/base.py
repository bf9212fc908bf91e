"""What all the estimators share: reading data as scikit-learn does, fitting, and writing Pyomo models."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.estimators.columns import NUMBERS, is_plain, validated
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.methods.dispatch import solve_checked
from robustopt.estimators.methods.verification import Solved, warn_of_gap
from robustopt.estimators.sample import LabelledSample, Sample
from robustopt.sets.integers import WholeNumbers
from robustopt.sets.intersection import joined, polyhedron
from robustopt.sets.labels import Labels, Numbers
from robustopt.sets.standard import Box, Polyhedron, UncertaintySet


class LinearEstimator(BaseEstimator, ABC):
    """A linear model with the least loss. The intercept is never perturbed, penalised or constrained.

    ``constraint`` holds the coefficients in "nonnegative", "simplex", or any convex set such as ``Box`` or
    ``NormBall``. Sample weights count repeats of a row.

    Attributes
    ----------
    coef_, intercept_ : the model.
    objective_ : its loss on the data fitted, or its worst loss if the estimator has a radius.
    gap_ : the share of ``objective_`` by which any other model could be better, from a dual solution.
    """

    fit_intercept: bool
    constraint: Any = None

    @abstractmethod
    def _samples(self, X: Any, y: Any, sample_weight: Any, *, reset: bool = True, classes: Any = None) -> list[Sample]:
        """One for each row of coefficients."""

    @abstractmethod
    def _formulate(self, sample: Sample) -> Formulation: ...

    @abstractmethod
    def _store(self, solved: Sequence[Solved]) -> None: ...

    def _row(self, label: Any) -> int:
        return 0

    def _solve(self, problem: Formulation, start: Fit | None) -> Solved:
        return solve_checked(problem, start)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self._undone_on_error():
            self._fit(self._samples(X, y, sample_weight))
        return self

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        """Reading data sets the features' names, which must not outlive a refusal beside the old coefficients."""
        before = dict(self.__dict__)
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _fit(self, samples: Sequence[Sample], starts: Sequence[Fit] = ()) -> list[Fit]:
        solved = [self._solve(self._formulate(sample), start) for sample, start in zip_longest(samples, starts)]
        self._store(solved)
        warn_of_gap(solved)
        return [one.fit for one in solved]

    def _model(self, X: Any, y: Any, sample_weight: Any, label: Any = None) -> tuple[Formulation, list[Any]]:
        own = clone(self)
        return own._formulate(own._samples(X, y, sample_weight)[own._row(label)]), own._features

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    @property
    def _features(self) -> list[Any]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    @property
    def _labels(self) -> Labels:
        return Labels.of(self._features)

    def _checked(self, X: Any, y: Any, sample_weight: Any, **options: bool) -> tuple[Any, Any, Floats]:
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise ModelError(f"`fit_intercept` is {self.fit_intercept!r}; give True or False.")
        X, y = validated(self, X, y, accept_sparse="csc", dtype=np.float64, **options)
        return sp.csc_array(X) if sp.issparse(X) else X, y, row_weights(sample_weight, len(y))

    def _region(self) -> ConicProgram | None:
        if (constraint := self.constraint) is None:
            return None
        if isinstance(constraint, str) and constraint == "nonnegative":
            return _nonnegative(self.n_features_in_)
        if isinstance(constraint, str) and constraint == "simplex":
            constraint = Box(0, np.inf) & Polyhedron(None, None, np.ones((1, self.n_features_in_)), 1)
        parts = constraint.parts(self._labels) if isinstance(constraint, UncertaintySet) else [WholeNumbers()]
        shapes = [part for part in parts if not isinstance(part, WholeNumbers) and not getattr(part, "discrete", False)]
        if len(shapes) < len(parts):
            raise ModelError(
                f"`constraint` is {constraint!r}; give 'nonnegative', 'simplex', or a convex set such as Box."
            )
        return joined(shapes, np.zeros(self.n_features_in_))

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validated(self, X, reset=False, accept_sparse=("csr", "csc"), dtype=np.float64)
        return X @ self.coef_.T + self.intercept_


@lru_cache(maxsize=16)
def _nonnegative(size: int) -> ConicProgram:
    return polyhedron(np.zeros(size), np.full(size, np.inf))


def row_weights(sample_weight: Any, count: int) -> Floats:
    if sample_weight is None:
        return np.ones(count)
    given = Numbers.read(np.asarray(sample_weight), "`sample_weight`", signed=False).values
    if given.ndim and given.shape != (count,):
        raise ModelError(f"`sample_weight` has the shape {given.shape}; give one for each of the {count} rows.")
    if not given.any():
        raise ModelError("`sample_weight` is zero for every row; give some row a weight above zero.")
    return given * np.ones(count)


class Regressor(RegressorMixin, LinearEstimator):
    def _samples(self, X: Any, y: Any, sample_weight: Any, *, reset: bool = True, classes: Any = None) -> list[Sample]:
        X, y, weights = self._checked(X, y, sample_weight, reset=reset, y_numeric=True)
        return [Sample(X, y.astype(float), weights, bool(self.fit_intercept))]

    def _store(self, solved: Sequence[Solved]) -> None:
        fit, self.objective_, self.gap_ = solved[0]
        self.coef_, self.intercept_ = fit.coef, float(fit.intercept)

    def predict(self, X: Any) -> Floats:
        return self._scores(X)

    def to_pyomo(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """The fit as a Pyomo model with ``coef`` (by feature name or number), ``intercept`` and ``objective``.

        ``SolverFactory("clarabel")`` solves it. The estimator need not be fitted, and is not changed.
        """
        problem, features = self._model(X, y, sample_weight)
        return problem.to_pyomo(features)


class Classifier(ClassifierMixin, LinearEstimator):
    """With more than two classes, each has a model against the rest, and ``objective_`` has a value for each."""

    classes_: Any

    def _samples(self, X: Any, y: Any, sample_weight: Any, *, reset: bool = True, classes: Any = None) -> list[Sample]:
        X, y, weights = self._checked(X, y, sample_weight, reset=reset)
        known = checked_classes(y, weights > 0, classes if reset else self.classes_)
        if reset:
            self.classes_ = known
        signs = (np.where(y == label, 1.0, -1.0) for label in self._targets)
        return [LabelledSample(X, own, weights, bool(self.fit_intercept)) for own in signs]

    @property
    def _targets(self) -> list[Any]:
        """The classes that have a model, each against the rest."""
        return list(self.classes_[-1:] if len(self.classes_) == 2 else self.classes_)

    def _row(self, label: Any) -> int:
        if label is None and len(self._targets) == 1:
            return 0
        if label not in self._targets and len(self._targets) == 1:
            raise ModelError(f"`label` is {label!r}, but two classes have one model; leave it out.")
        if label not in self._targets:
            names = ", ".join(map(str, self._targets))
            raise ModelError(f"`label` is {label!r}; name the class to set against the rest: one of {names}.")
        return self._targets.index(label)

    def _store(self, solved: Sequence[Solved]) -> None:
        self.coef_, self.intercept_ = (
            np.array([s.fit.coef for s in solved]),
            np.array([s.fit.intercept for s in solved]),
        )
        self.objective_ = np.array([s.objective for s in solved]) if len(solved) > 1 else solved[0].objective
        self.gap_ = max(s.gap for s in solved)

    def decision_function(self, X: Any) -> Floats:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.classes_[winners(scores)]

    def to_pyomo(self, X: Any, y: Any, sample_weight: Any = None, *, label: Any = None) -> Any:
        """The fit as a Pyomo model with ``coef`` (by feature name or number), ``intercept`` and ``objective``.

        ``SolverFactory("clarabel")`` solves it. With more than two classes, ``label`` is the one against the rest.
        """
        problem, features = self._model(X, y, sample_weight, label)
        return problem.to_pyomo(features)


def checked_classes(y: Any, counts: Any = slice(None), known: Any = None) -> Any:
    """Those of the rows that count, or the ``known`` ones, which must include them."""
    if not _has_two_whole_labels(y):  # which would pass, in longer than a small fit takes
        check_classification_targets(y)
    classes = np.unique(y[counts]) if known is None else np.asarray(known)
    if len(classes) < 2:
        raise ModelError("`y` has only one class among the rows that count; give two or more.")
    if known is not None and len(unseen := y[counts][~np.isin(y[counts], classes)]):
        raise ModelError(f"`y` has the class {unseen[0]}, which the fit has not seen; leave those rows out.")
    return classes


def _has_two_whole_labels(y: Any) -> bool:
    if not is_plain(y, 1, NUMBERS):
        return False
    low, high = y.min(), y.max()
    return all(int(end) == end and abs(int(end)) < 2**53 for end in (low, high)) and ((y == low) | (y == high)).all()


def winners(scores: Floats) -> Any:
    """Each row's place among the classes. Two classes have one score."""
    return (scores > 0) * 1 if scores.ndim == 1 else scores.argmax(axis=1)


def probabilities(log_odds: Floats) -> Floats:
    """With more than two classes, each one's probability against the rest, divided by their sum."""
    if log_odds.ndim == 1:
        return expit(np.column_stack([-log_odds, log_odds]))
    return softmax(log_expit(log_odds), axis=1)
