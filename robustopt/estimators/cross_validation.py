"""The radius with the best held-out score, from one warm-started path for each fold."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.estimators.losses import TwoNorm
from robustopt.estimators.robust import RobustEstimator
from robustopt.estimators.sample import Sample
from robustopt.sets.labels import Numbers, whole


def _has(name: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, name))


class RadiusCV(MetaEstimatorMixin, BaseEstimator):
    """A robust ``estimator`` at the radius whose mean score over held-out folds is best; at the larger one in a tie.

    ``radii`` are the candidates, or their number. They then fall in equal ratios, from about the radius that leaves
    no coefficient, by 1,000 times the ratio of the widest feature to the narrowest, and at most by 1e8.
    ``cv``, ``scoring`` and ``n_jobs`` are as for ``GridSearchCV``, but by default
    the score is the estimator's own nominal loss, negated.

    Attributes
    ----------
    radius_, estimator_ : the radius chosen, and the fit to all rows at it, whose attributes are repeated here.
    scores_ : a DataFrame with a row for each radius and a column for each fold.
    """

    def __init__(
        self, estimator: Any, radii: Any = 20, *, cv: Any = 5, scoring: Any = None, n_jobs: int | None = None
    ) -> None:
        self.estimator, self.radii, self.cv, self.scoring, self.n_jobs = estimator, radii, cv, scoring, n_jobs

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        if not isinstance(self.estimator, RobustEstimator):
            raise ModelError(f"`estimator` is {self.estimator!r}; give one with a radius, such as SqrtLasso().")
        unit = clone(self.estimator).set_params(radius=1.0)
        radii = self._candidates(unit, samples := unit._samples(X, y, sample_weight))
        rows, targets = indexable(X if isinstance(X, pd.DataFrame) else samples[0].X, np.asarray(y).ravel())
        data = rows, targets, samples[0].weights
        folds = check_cv(self.cv, targets, classifier=is_classifier(unit)).split(rows, targets, groups)
        scores = Parallel(self.n_jobs)(delayed(self._fold)(data, radii, *fold) for fold in folds)
        table = pd.DataFrame(np.transpose(scores), pd.Index(radii, name="radius")).rename_axis(columns="fold")
        if (means := table.mean(axis=1, skipna=False)).isna().any():
            raise ModelError("A fold's score is NaN; use fewer folds, or another `scoring`.")
        radius = float(means.index[np.argmax(means >= means.max() - 1e-9 * abs(means.max()))])
        self.estimator_ = clone(unit).set_params(radius=radius).fit(X, y, sample_weight)
        self.radius_, self.scores_ = radius, table
        validate_data(self, X, y, skip_check_array=True)
        for name in {"coef_", "intercept_", "objective_", "gap_", "classes_"} & set(vars(self.estimator_)):
            setattr(self, name, getattr(self.estimator_, name))
        return self

    def _candidates(self, unit: RobustEstimator, samples: list[Sample]) -> Floats:
        if np.ndim(self.radii):
            if not (given := Numbers.read(self.radii, "`radii`", signed=False).values).size or given.ndim > 1:
                raise ModelError("`radii` must be a list of one or more radii, or their number.")
            return np.unique(given)[::-1]
        largest, depth = 0.0, 1.0
        for problem in map(unit._formulate, samples):  # the slope of a squared loss at β = 0, in radii
            sample = problem.sample if type(problem.loss) is TwoNorm else problem.sample.normalised()
            deviations = sample.y - sample.has_intercept * np.average(sample.y, weights=sample.weights)
            slopes = sample.correlations(sample.roots * deviations) / (math.sqrt(sample.weights @ deviations**2) or 1)
            largest = max(largest, float(problem.moves.lengths(slopes[None])[0]))
            moving = problem.moves.moving
            spreads = problem.sample.swings[moving] / problem.moves.reach[moving]
            depth = min(depth, spreads[spreads > 0].min() / spreads.max()) if spreads.any() else depth
        return (largest or 1.0) * np.geomspace(1, max(1e-8, 1e-3 * depth), whole(self.radii, "radii"))

    def _fold(self, data: tuple[Any, Any, Floats], radii: Floats, train: Any, test: Any) -> list[float]:
        (X, y, weights), held_out = ([_safe_indexing(part, rows) for part in data] for rows in (train, test))
        if is_classifier(self.estimator) and len(lacking := np.setdiff1d(held_out[1][held_out[2] > 0], y[weights > 0])):
            raise ModelError(f"A training fold has no row of the class {lacking[0]}; drop or merge that class.")
        fits = self.estimator.path(X, y, radii, weights)
        if self.scoring is not None:
            scorer = check_scoring(self.estimator, self.scoring)
            weighting = {"sample_weight": held_out[2]} if (data[2] != 1).any() else {}
            return [scorer(fit, *held_out[:2], **weighting) for fit in fits]
        loss = fits[0]._loss()
        samples = [sample.normalised() for sample in fits[0]._samples(*held_out, reset=False)]

        def total(fit: Any) -> float:
            models = zip(samples, np.atleast_2d(fit.coef_), np.ravel(fit.intercept_), strict=True)
            return sum(loss.value(own.X @ coef + intercept - own.y, own) for own, coef, intercept in models)

        return [-total(fit) for fit in fits]

    def _fitted(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_

    def predict(self, X: Any) -> Any:
        return self._fitted().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or the accuracy."""
        return self._fitted().score(X, y, sample_weight)

    @_has("decision_function")
    def decision_function(self, X: Any) -> Floats:
        return self._fitted().decision_function(X)

    @_has("predict_proba")
    def predict_proba(self, X: Any) -> Floats:
        return self._fitted().predict_proba(X)

    def worst_case(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Any:
        return self._fitted().worst_case(X, y, sample_weight, **options)

    def to_pyomo(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Any:
        """At the radius chosen."""
        return self._fitted().to_pyomo(X, y, sample_weight, **options)
