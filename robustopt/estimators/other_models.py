"""The coefficients of a model that someone else fitted, checked against its own predictions."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError


def linear_parts(model: Any, count: int, row: int) -> tuple[Any, Any]:
    """The coefficients, by name if they have names, and the intercept, of one of the model's ``count`` scores."""
    is_pair = isinstance(model, tuple) and len(model) == 2
    if not (is_pair or hasattr(model, "coef_")):
        raise ModelError("`of` must be a fitted linear model, or a pair (coefficients, intercept).")
    coef, intercept = model if is_pair else (model.coef_, model.intercept_)
    coef = coef.toarray() if sp.issparse(coef) else coef
    if len(rows := np.atleast_2d(coef)) != count:
        raise ModelError(f"The model has {len(rows)} rows of coefficients, and `y` calls for {count}; give that many.")
    if not is_pair and not _predicts_by(model, rows, np.ravel(intercept)):
        raise ModelError(
            f"{type(model).__name__} does not score by X @ coef_ + intercept_, with each class against the rest; "
            "give a model that does, or a pair (coefficients, intercept)."
        )
    if np.ndim(coef) == 2:
        coef, intercept = rows[row], np.broadcast_to(intercept, count)[row]
    return pd.Series(coef, index=model.feature_names_in_) if hasattr(model, "feature_names_in_") else coef, intercept


def _predicts_by(model: Any, rows: Floats, intercepts: Floats) -> bool:
    if len(rows) > 1 and hasattr(model, "decision_function_shape"):  # SVC's rows are for pairs of classes
        return False
    probes = np.random.default_rng(0).normal(size=(3, rows.shape[1]))
    named = pd.DataFrame(probes, columns=model.feature_names_in_) if hasattr(model, "feature_names_in_") else probes
    scores = np.reshape((model.decision_function if hasattr(model, "decision_function") else model.predict)(named), -1)
    sizes = np.abs(probes) @ np.abs(rows.T) + np.abs(intercepts)
    return bool((np.abs(scores - (probes @ rows.T + intercepts).ravel()) <= 1e-5 * sizes.ravel() + 1e-12).all())
