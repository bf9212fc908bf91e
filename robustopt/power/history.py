"""Past forecasts and actual output of renewables, read from CSV files and set side by side by day."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from robustopt.conic.sparse import Floats
from robustopt.power.csv_files import INDEX_COLUMN, find_sentinels, find_text_columns, numbers_in, read_cells
from robustopt.power.records import CaseError

_CALENDAR, _STAMPS = ["year", "month", "day", "period"], ("time", "timestamp", "datetime", "date")
_TIMES_OF_DAY = ("time", "hour", "period")
_MIN_OUTLIER_MW = 1000
_MAX_PEAK_RATIO = 10  # of a column's highest value to its next


@dataclass(frozen=True)
class History:
    """``forecasts`` and ``actuals`` are days × 24 hours × units, in MW. ``peaks`` is each unit's highest value in
    either file, and ``left_out`` are the days that one file has and the two do not have whole.
    ``text_columns`` are the columns without numbers, which were not read."""

    days: pd.DatetimeIndex
    units: list[str]
    forecasts: Floats
    actuals: Floats
    peaks: Floats
    left_out: pd.DatetimeIndex
    text_columns: list[str] = field(default_factory=list)

    def errors(self, hours: int) -> tuple[pd.DatetimeIndex, Floats]:
        """The first days of spans that share no day, and actual − forecast over the first ``hours`` of each."""
        span, starts = -(-hours // 24), [-(10**9)]
        for start in range(len(self.days) - span + 1):
            if start >= starts[-1] + span and (self.days[start + span - 1] - self.days[start]).days == span - 1:
                starts.append(start)
        days = np.array(starts[1:], dtype=np.intp)
        errors = (self.actuals - self.forecasts)[days[:, None] + np.arange(span)]
        return self.days[days], errors.reshape(len(days), 24 * span, len(self.units))[:, :hours]


def read_history(forecasts: str | PathLike[str], actuals: str | PathLike[str]) -> History:
    """Read two CSV files with a column of MW for each unit, matched by name in any letter case.

    Time is in the columns Year, Month, Day and Period (from 1), as in RTS-GMLC; in one column of ISO times at which
    each period starts, named Time or an unnamed index; or in a column Date beside Time, Hour (0 to 23, or 1 to 24) or
    Period. Periods shorter than an hour are averaged. An integer index and columns of text are skipped.
    """
    planned, first_peaks, first_text = _hourly(Path(forecasts))
    seen, second_peaks, second_text = _hourly(Path(actuals))
    names = {name.casefold(): name for name in seen.columns}
    for name in {name.casefold() for name in planned.columns} ^ names.keys():
        raise CaseError(f"The column '{name}' is in only one of {forecasts} and {actuals}; give both the same units.")
    order = [names[name.casefold()] for name in planned.columns]
    both = pd.concat([planned, seen[order]], axis=1, keys=[0, 1]).sort_index()
    whole = both.notna().all(axis=1).groupby(level=0).sum() == 24
    if not whole.any():
        raise CaseError(f"{forecasts} and {actuals} have no whole day in common; check their dates and periods.")
    days = pd.DatetimeIndex(whole.index[whole])
    values = both.loc[days].to_numpy().reshape(len(days), 24, 2, -1)
    peaks = np.maximum(first_peaks.to_numpy(), second_peaks[order].to_numpy())
    left_out = pd.DatetimeIndex(whole.index[~whole])
    text_columns = list(dict.fromkeys([*first_text, *second_text]))
    return History(days, list(planned.columns), values[:, :, 0], values[:, :, 1], peaks, left_out, text_columns)


def _hourly(path: Path) -> tuple[pd.DataFrame, pd.Series, list[str]]:
    """Means by day and hour, with NaN where a period is missing; each column's highest value; the text columns."""
    header = "Year, Month, Day and Period, with Date and Hour, or with Time, and a column for each unit"
    cells, time = read_cells(path, _time_columns, header)
    unit_cells = cells.drop(columns=[name for name in cells if name in time or name.casefold() == INDEX_COLUMN])
    text_columns = find_text_columns(unit_cells)
    unit_cells = unit_cells.drop(columns=text_columns)
    if unit_cells.empty:
        raise CaseError(f"{path} has no column of numbers beside the time; add one of MW for each unit.")
    day, period, periods = _read_times(cells[time], path)
    values = numbers_in(unit_cells, path, ())
    for name, column in values.items():
        if column.isna().all():
            raise CaseError(f"{path} has no value in the column {name!r}; fill it, or remove it from both files.")
        impossible = _find_impossible_values(column)
        if len(impossible):
            line = impossible[0]
            raise CaseError(f"{path}, line {line}: {name} is {cells[name][line]}; leave a missing value empty.")
    if periods % 24:
        raise CaseError(f"{path} has {periods:g} periods a day; give 24, or a multiple such as 288.")
    for line in cells.index[pd.concat([day, period], axis=1).duplicated()][:1]:
        raise CaseError(f"{path}, line {line}: this time stands twice. Remove one, and use no daylight saving time.")
    by_hour = values.groupby([day.rename("day"), (period // (periods // 24)).astype(int).rename("hour")])
    return by_hour.mean().where(by_hour.count() == periods // 24), values.max(), text_columns


def _find_impossible_values(values: pd.Series) -> pd.Index:
    """Return the lines whose value is a missing-value code, not an output of the unit."""
    peak = values.max()
    next_peak = values[values < peak].max()
    if len(sentinels := find_sentinels(values)):
        return sentinels
    if peak >= _MIN_OUTLIER_MW and 0 < _MAX_PEAK_RATIO * next_peak < peak:
        return values.index[values == peak]
    # A farm at rest draws a little; far less than that is a code for a missing value.
    return values.index[values < -max(1.0, 0.1 * peak)]


def _read_times(cells: pd.DataFrame, path: Path) -> tuple[pd.Series, pd.Series, float]:
    """Return each line's day, its period from 0, and the number of periods in a day."""
    last = cells.iloc[:, -1].str.strip()
    last_name = cells.columns[-1].casefold()
    is_numbered = last_name in ("hour", "period") and not last.str.contains(":", na=False).any()
    if is_numbered:
        numbers = numbers_in(cells if cells.shape[1] > 2 else cells.iloc[:, 1:], path, cells.columns)
        if cells.shape[1] > 2:
            day = pd.to_datetime(numbers.iloc[:, :3].set_axis(_CALENDAR[:3], axis=1), errors="coerce")
        else:
            day = _parse_timestamps(cells.iloc[:, 0])
        number = numbers.iloc[:, -1]
        period = number if last_name == "hour" and number.min() == 0 else number - 1
        periods = 24 if last_name == "hour" else number.max()
        is_invalid = (day != day.dt.normalize()) | (period < 0) | (period >= periods) | (period % 1 > 0)
        numbering = "Hour from 0 to 23, or from 1 to 24" if last_name == "hour" else "Period from 1"
        expected = f"a real date, in the order year, month, day, and a whole {numbering}"
    else:
        text = last
        if cells.shape[1] > 1:
            is_time_of_day = last.str.match(r"\d\d?:", na=False)
            combined = cells.iloc[:, 0].str.strip() + " " + last.str.replace(r"^(?=\d:)", "0", regex=True)
            text = last.mask(is_time_of_day, combined)
        timestamps = _parse_timestamps(text)
        is_invalid = timestamps.isna()
        expected = "times like 2020-07-06 13:00, in the case's own time and with no offset"
        day = timestamps.dt.normalize()
        seconds = (timestamps - day).dt.total_seconds().fillna(0).astype(int)
        step = np.gcd.reduce([3600, *seconds.unique()])
        period = seconds // step
        periods = 86_400 // step
    if is_invalid.any():
        line = is_invalid.idxmax()
        raise CaseError(f"{path}, line {line}: the time is {' '.join(map(str, cells.loc[line]))}; give {expected}.")
    return day, period, periods


def _parse_timestamps(text: pd.Series) -> pd.Series:
    """Parse ISO 8601 times. Any other text, or a nonzero UTC offset, gives NaT."""
    timestamps = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)
    has_offset = text.str.contains(r"\d[ T]+\d.*[+-](?!00:?00)", na=False)
    is_year_only = text.str.fullmatch(r"\s*\d{4}\s*", na=False)  # such as a value of an integer index
    return timestamps.mask(has_offset | is_year_only)


def _time_columns(names: list[str]) -> list[str]:
    layouts = [_CALENDAR, *(["date", name] for name in _TIMES_OF_DAY), *([name] for name in _STAMPS)]
    for layout in layouts:
        if set(layout) <= set(names):
            return layout if len(names) > len(layout) else []
    # Alone, an index is the time only under a header that names something, unlike a title after an empty cell.
    is_time_index = names[0] == INDEX_COLUMN and len(names) > 1 and all(names) and not set(names) & set(_CALENDAR)
    return [INDEX_COLUMN] if is_time_index else []
