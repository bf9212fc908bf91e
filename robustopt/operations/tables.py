"""Users' tables of units and roads, and their plots."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from robustopt.errors import ModelError
from robustopt.sets.labels import Numbers


def numeric_table(given: Any, name: str, defaults: Mapping[str, float | None], labels: tuple[str, ...] = ()) -> Any:
    """A DataFrame with exactly these columns. One whose default is None, or that holds ``labels``, must be given."""
    try:
        table = pd.DataFrame(given).rename(columns=lambda column: str(column).strip().lower())
    except ValueError as error:
        raise ModelError(f"`{name}` must be a table, or a dict of equally long columns: {error}.") from None
    known = [*labels, *defaults]
    for column in [
        *(c for c in table if c not in known),
        *(c for c in known if defaults.get(c) is None and c not in table),
    ]:
        fault = "has the unknown" if column in table else "lacks the"
        raise ModelError(f"`{name}` {fault} column {column!r}; its columns are {', '.join(known)}.")
    if table.empty or not table.index.is_unique:
        raise ModelError(f"`{name}` needs one or more rows, each with its own label.")
    columns = {column: table[column] for column in labels}
    for column, default in defaults.items():
        is_limit = default is not None and abs(default) == float("inf")
        columns[column] = Numbers.read(table.get(column, default), f"`{name}` {column}", infinite=is_limit).values
    return pd.DataFrame(columns, table.index)


def new_axes(xlabel: str, ylabel: str) -> Any:
    from matplotlib.figure import Figure  # slow to load

    axes = Figure(layout="constrained").subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    return axes


def bars(values: pd.Series, xlabel: str, ylabel: str) -> Any:
    axes = new_axes(xlabel, ylabel)
    axes.bar(range(len(values)), values)
    if len(values) <= 30:
        axes.set_xticks(range(len(values)), map(str, values.index), rotation=90 * (len(values) > 6), parse_math=False)
    return axes.figure
