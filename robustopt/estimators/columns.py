"""scikit-learn's check of input, which compares the columns' labels only if they are strings."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from robustopt.errors import ModelError
from robustopt.sets.labels import refuse_other_columns

NUMBERS = np.float64, np.int64, np.bool_


def is_plain(values: Any, dimensions: int = 2, kinds: tuple[type, ...] = (np.float64,)) -> bool:
    """Whether scikit-learn would pass these as they are: an array of finite numbers that is not empty."""
    is_array = type(values) is np.ndarray and values.dtype in kinds and values.ndim == dimensions
    return is_array and values.size > 0 and bool(np.isfinite(values).all())


def validated(estimator: Any, X: Any, *targets: Any, reset: bool = True, **options: Any) -> Any:
    """``validate_data``, which also refuses the fitted labels in another order, such as bus numbers."""
    if is_plain(X) and all(is_plain(y, 1, NUMBERS) and len(y) == len(X) for y in targets):
        if reset:  # scikit-learn would do only this, after a long search for other containers
            vars(estimator).pop("feature_names_in_", None)
            estimator.n_features_in_, estimator._column_labels = X.shape[1], []
            return (X, *targets) if targets else X
        options["skip_check_array"] = True
    try:
        data, labels = validate_data(estimator, X, *targets, reset=reset, **options), list(getattr(X, "columns", ()))
    except np.exceptions.DTypePromotionError:  # NumPy's own message names no column
        refuse_other_columns(X, "`X`")
        raise
    if reset:
        estimator._column_labels = labels
    elif labels != (fitted := getattr(estimator, "_column_labels", labels)) and set(labels) == set(fitted):
        raise ModelError("`X` has the columns that were fitted, but not in the same order; reorder them.")
    return data
