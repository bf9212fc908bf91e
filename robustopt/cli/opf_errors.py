"""The CSV file of past errors that ``robustopt opf --errors`` reads."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from robustopt import ModelError
from robustopt.opf import System
from robustopt.power.csv_files import INDEX_COLUMN, find_sentinels, find_text_columns, numbers_in, read_cells

_BUS = re.compile(r"(?:bus[ _]?)?(\d+)", re.IGNORECASE)
_TIME_LABELS = "time", "timestamp", "datetime", "date", "year", "month", "day", "hour", "minute", "period"
_ROW_LABELS = *_TIME_LABELS, INDEX_COLUMN
_SUMMARY_LABEL = r"(?i)\s*(?:grand |sub-?)?(?:totals?|sum|mean|average|avg|std|min|max)\b[\W\d]*"
_ADD_HEADER = "start the file with a line that names each column's bus, as in 'Bus 3,Bus 7'"


def read_errors(system: System, path: Path, forecast: Mapping[int, float]) -> pd.DataFrame:
    """Return the errors in MW, with a column for each bus. ``forecast`` has the MW of each ``--source``, by bus."""
    header = "a bus number for each column, and optionally Time"
    cells, names = read_cells(path, partial(_find_bus_columns, system, path), header)
    labels = cells.drop(columns=names)
    text_columns = find_text_columns(labels)
    for name in labels.columns:
        if name.casefold() not in _ROW_LABELS and name not in text_columns:
            raise ModelError(
                f"{path} has {name.casefold()!r} in its header; give only bus numbers, columns of text, and "
                "optionally Time."
            )
    times = labels[[name for name in labels.columns if name.casefold() in _ROW_LABELS]]
    _check_labels(labels, times, path)
    numbers = numbers_in(cells[names], path, names)
    buses = [int(_BUS.sub(r"\1", name)) for name in names]
    # Above whole numbers, only a word or --source tells bare bus numbers from one more line of errors.
    is_bare = all(map(str.isdigit, names)) and times.empty
    if is_bare and not forecast.keys() >= set(buses) and (numbers % 1 == 0).all(axis=None):
        raise ModelError(
            f"{path} holds only whole numbers, so {','.join(names)[:40]!r} may be a line of errors; {_ADD_HEADER}."
        )
    if len(set(buses)) < len(buses):
        raise ModelError(f"{path} names a bus twice; give its total once.")
    if not any(name.casefold() in _TIME_LABELS for name in times.columns):
        _check_totals(numbers, cells[names], path)
    capacity = system.generators["Pmax"].clip(lower=0).sum()
    load = system.buses["Pd"].abs().sum()
    _check_magnitudes(numbers, max(capacity, load) + sum(map(abs, forecast.values())), path)
    return numbers.set_axis(buses, axis=1)


def _find_bus_columns(system: System, path: Path, names: list[str]) -> list[str]:
    """A faulty header must not pass for a title, or a line of whole numbers below it would pass for the header."""
    columns = [name for name in names if name and name not in _ROW_LABELS]
    buses = [name for name in columns if _BUS.fullmatch(name)]
    if len(buses) == len(columns):
        return buses
    if pd.to_numeric(pd.Series(names).replace(["", INDEX_COLUMN], "0"), errors="coerce").notna().all():
        raise ModelError(f"{path} has the numbers {','.join(names)[:40]!r} before any header; {_ADD_HEADER}.")
    return buses if any(int(_BUS.sub(r"\1", name)) in system.buses.index for name in buses) else []


def _check_labels(labels: pd.DataFrame, times: pd.DataFrame, path: Path) -> None:
    """Reject a line that has a label such as 'Total 2020', or that has no time where most lines have one."""
    for name, column in labels.items():
        is_summary = column.str.fullmatch(_SUMMARY_LABEL, na=False)
        if name in times:
            is_summary |= column.str.contains(r"(?i)total", na=False)
        if is_summary.any():
            line = is_summary.idxmax()
            field = "the time" if name in times else name
            raise ModelError(f"{path}, line {line}: {field} is {column[line]!r}; remove a line of totals.")
    if times.empty:
        return
    text = times.fillna("").sum(axis=1)
    # Times and indices of one file start alike: with a digit, or with a word such as a month's name.
    for pattern in (r".*\d", r"\s*\d"):
        is_time = text.str.match(pattern)
        if 0.5 < is_time.mean() < 1:
            line = is_time.idxmin()
            raise ModelError(f"{path}, line {line}: the time is {text[line]!r}; give one, or remove a line of totals.")


def _check_totals(numbers: pd.DataFrame, cells: pd.DataFrame, path: Path) -> None:
    """Reject a first or last line that is, in every column, the sum of two or more other lines."""
    if len(numbers) < 3:
        return
    decimals = cells.apply(lambda column: column.str.extract(r"\.(\d*)", expand=False).fillna("").str.len().max())
    resolution = np.maximum(10.0**-decimals, 1e-9 * numbers.abs().max())
    for line in numbers.index[[-1, 0]]:
        candidate = numbers.loc[line]
        others = numbers.drop(index=line)
        tolerance = resolution / 2
        if (candidate.abs() > others.abs().max()).any():
            # The sum may have been taken before its terms were rounded.
            tolerance += resolution * np.sqrt(len(others)) * (decimals > 0)
        if (candidate.abs() > tolerance).any() and ((candidate - others.sum()).abs() <= tolerance).all():
            raise ModelError(
                f"{path}, line {line} is the sum of the other lines; remove a line of totals or, if it is a sample, "
                "add a Time column."
            )


def _check_magnitudes(numbers: pd.DataFrame, max_power: float, path: Path) -> None:
    """Reject missing-value codes, and errors above ``max_power`` MW."""
    for name, column in numbers.items():
        lines = find_sentinels(column).union(column.index[column.abs() > max_power])
        if len(lines):
            raise ModelError(
                f"{path}, line {lines[0]}: {name} is {column[lines[0]]:g}, a missing-value code or more power than "
                "the system has; give errors in MW, and remove a line with a missing value."
            )
