"""CSV files as spreadsheets save them: any separator, with title lines and empty rows."""

import io
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pandas as pd

from robustopt.power.records import CaseError, read_bytes

_MOST_TITLE_LINES = 50
INDEX_COLUMN = "index"
"""The name given to a first column without one, which is how pandas writes an index."""
_UNNAMED = ("", "unnamed: 0")
_MIN_SENTINEL = 999


def read_cells(path: Path, recognised: Callable[[list[str]], list[str]], header: str) -> tuple[pd.DataFrame, list[str]]:
    """The text under the header, indexed by line number, and the columns that make it the ``header``.

    ``recognised`` picks those from a line's cells, in lower case.
    """
    try:
        lines = read_bytes(path).decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise CaseError(f"{path} is not text in UTF-8; save it as 'CSV UTF-8'.") from None
    for start in range(min(len(lines), _MOST_TITLE_LINES)):
        line = lines[start]
        separator = max(",;\t", key=line.count)
        folded = [name.strip().strip('"').strip().casefold() for name in line.split(separator)]
        if folded[0] in _UNNAMED and INDEX_COLUMN not in folded:
            folded[0] = INDEX_COLUMN
        if wanted := recognised(folded):
            break
    else:
        raise CaseError(f"{path} has no header with {header}.")
    text = io.StringIO("\n" * start + "\n".join(lines[start:]))
    try:
        cells = pd.read_csv(
            text, sep=separator, header=None, skiprows=start, dtype=str, skipinitialspace=True, skip_blank_lines=False
        )
    except pd.errors.ParserError as error:
        raise CaseError(
            f"{path} is no regular table: {str(error).strip()}. Give each line the header's columns."
        ) from None
    cells = cells.set_axis(start + 1 + cells.index).dropna(how="all").dropna(how="all", axis=1)
    names = cells.iloc[0].fillna("").str.strip()
    if names.iloc[0].casefold() in _UNNAMED and _is_index(cells.iloc[1:, 0]):
        names.iloc[0] = INDEX_COLUMN
    for name in names[names.str.casefold().duplicated() | (names == "")][:1]:
        raise CaseError(
            f"{path} has {f'the column {name!r} twice' if name else 'a column without a name'}; correct the header."
        )
    if len(cells) < 2:
        raise CaseError(f"{path} has a header and no values; add lines of values.")
    if separator == ";":
        _refuse_thousands(cells.iloc[1:].stack(), path)
    by_folded = dict(zip(names.str.casefold(), names, strict=True))
    if not set(wanted) <= by_folded.keys():
        raise CaseError(f"{path} has no header with {header}.")
    return cells.iloc[1:].set_axis(list(names), axis=1), [by_folded[name] for name in wanted]


def _is_index(cells: pd.Series) -> bool:
    """Return whether the numbers among ``cells`` are distinct nonnegative integers, unlike a column of power values."""
    numbers = pd.to_numeric(cells, errors="coerce").dropna()
    return bool(numbers.is_unique and ((numbers >= 0) & (numbers % 1 == 0)).all())


def find_text_columns(cells: pd.DataFrame) -> list[str]:
    """Return the columns that have text and no cell that starts like a number."""
    return [
        name
        for name, column in cells.items()
        if column.notna().any() and not column.str.match(r"\W*\d", na=False).any()
    ]


def find_sentinels(values: pd.Series) -> pd.Index:
    """Return the lines of a missing-value code such as -9999: only nines, and over twice any other magnitude."""
    magnitudes = values.abs()
    largest = magnitudes.max()
    is_code = largest >= _MIN_SENTINEL and set(f"{largest:.15g}") <= {"9", "."}
    if not is_code or (2 * magnitudes[magnitudes < largest] >= largest).any():
        return values.index[:0]
    return values.index[magnitudes == largest]


def _refuse_thousands(cells: pd.Series, path: Path) -> None:
    """Where semicolons separate cells, a point often separates thousands. One number such as 0.5 rules that out."""
    pointed = cells[cells.str.fullmatch(r"\s*[-+]?\d*\.\d+\s*", na=False)]
    if len(pointed) and pointed.str.fullmatch(r"\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*").all():
        raise CaseError(
            f"{path}, line {pointed.index[0][0]}: the point in {pointed.iloc[0]!r} may mark decimals or thousands. "
            "Save the file with commas between cells, and no separator for thousands."
        )


def numbers_in(cells: pd.DataFrame, path: Path, required: Collection[str]) -> pd.DataFrame:
    """An empty cell is NaN, unless its column is ``required``."""
    numbers = cells.apply(pd.to_numeric, errors="coerce")
    for name in numbers.columns:
        for line in cells.index[(cells[name].notna() | (name in required)) & ~np.isfinite(numbers[name])][:1]:
            shown = "empty" if pd.isna(cell := cells[name][line]) else repr(cell)
            raise CaseError(f"{path}, line {line}: {name} is {shown}; give a number, with a point for decimals.")
    return numbers
