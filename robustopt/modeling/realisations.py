"""Turn the realisations that users write into deviations from the set's anchor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from robustopt.conic.sparse import Floats, Ints
from robustopt.errors import ModelError, SetError
from robustopt.modeling.declarations import Snapshot, members, parameter_labels
from robustopt.sets.labels import Numbers


def positions(snapshot: Snapshot, given: Any) -> Ints:
    """Where the members of ``given`` stand among the uncertain parameters."""
    known = {id(parameter): i for i, parameter in enumerate(snapshot.arrays.parameters)}
    found = list(members(given))
    for item in found:
        if id(item) not in known:
            raise ModelError(
                f"{getattr(item, 'name', item)} is not an uncertain Param of this result; pass one that is."
            )
    return np.array([known[id(item)] for item in found], dtype=np.intp)


def read_point(snapshot: Snapshot, at: Any) -> Floats:
    """One realisation. With labels it may be partial, and the other parameters are nominal."""
    anchor = snapshot.program.uncertainty.anchor
    point = anchor + snapshot.program.nominal
    try:
        if not isinstance(at, Mapping | pd.Series):
            return Numbers.read(at, "`at`").vector(snapshot.labels) - anchor
        for key, given in at.items():
            where, labels = _locate(snapshot, key, "`at`")
            point[where] = Numbers.read(given, f"`at` for {labels.summary()}").vector(labels)
    except SetError as error:
        raise ModelError(str(error)) from None
    return point - anchor


def read_samples(snapshot: Snapshot, samples: Any) -> Floats:
    """Samples × parameters, from a table, or from a dict of each Param (or label) to its own table."""
    anchor = snapshot.program.uncertainty.anchor
    try:
        if not isinstance(samples, Mapping):
            return Numbers.read(samples, "`samples`").rows(snapshot.labels) - anchor
        table = None
        for key, given in samples.items():
            where, labels = _locate(snapshot, key, "`samples`")
            part = Numbers.read(given, f"`samples` for {labels.summary()}").rows(labels)
            table = np.full((len(part), len(anchor)), np.nan) if table is None else table
            if len(part) != len(table):
                raise ModelError(
                    f"`samples` has {len(part)} rows for {labels.summary()}; give {len(table)}, as for the rest."
                )
            table[:, where] = part
    except SetError as error:
        raise ModelError(str(error)) from None
    if table is None or np.isnan(table).any():
        missing = 0 if table is None else int(np.argmax(np.isnan(table[0])))
        raise ModelError(f"`samples` has no values for {snapshot.labels.names[missing]}; add them.")
    return table - anchor


def sample_index(samples: Any, count: int) -> pd.Index | None:
    """The labels of ``count`` samples, if their tables agree on them."""
    tables = samples.values() if isinstance(samples, Mapping) else [samples]
    indexes = [t.index for t in tables if isinstance(t, pd.DataFrame | pd.Series) and len(t) == count]
    others = [index for index in indexes if not index.equals(indexes[0])]
    if any(set(index) == set(indexes[0]) for index in others):
        raise ModelError("The tables in `samples` have the same rows in different orders; sort them alike.")
    return indexes[0] if indexes and not others else None


def _locate(snapshot: Snapshot, key: Any, field: str) -> tuple[Ints, Any]:
    is_component = hasattr(key, "is_indexed")
    where = positions(snapshot, key) if is_component else np.array([snapshot.labels.position(key, field)])
    return where, parameter_labels([snapshot.arrays.parameters[i] for i in where])
