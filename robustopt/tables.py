"""A table of results as JSON records, as aligned text and as LaTeX."""

import math
import re
import unicodedata
from typing import Any

import pandas as pd

Shown = dict[str, tuple[str, str, str]]
"""For each column, its two lines of heading and its format."""

_IN_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"},
    **{sign: f"${sign}$" for sign in "<>|*"},
    **{"±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$", "−": "$-$", "√": r"$\surd$", "∞": r"$\infty$"},
    **{sign: f"$\\{unicodedata.name(sign).split()[-1].lower()}$" for sign in "αβγδεζηθκμνξπρστφχψω"},
    **{sign: f"$\\{unicodedata.name(sign).split()[-1].title()}$" for sign in "ΓΔΘΞΠΣΦΨΩ"},
    **{"λ": r"$\lambda$", "Λ": r"$\Lambda$", "\n": " "},
}


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """JSON has no NaN and no infinity."""
    words = {math.inf: "Infinity", -math.inf: "-Infinity"}
    return [
        {name: None if pd.isna(value) else words.get(value, value) for name, value in line.items()}
        for line in table.reset_index().to_dict("records")
    ]


def _cells(table: pd.DataFrame, shown: Shown) -> tuple[list[list[str]], list[list[str]]]:
    """The columns of labels and the status, and those of numbers. Each starts with its two lines of heading."""
    labels, numbers = table.reset_index()[[*table.index.names, "status"]], []
    for name, (top, bottom, style) in shown.items():
        if style == ",.0f" and table[name].abs().max() < 10_000:
            style = ",.2f"
        numbers.append([top, bottom, *("-" if math.isnan(value) else format(value, style) for value in table[name])])
    return [["", name, *(v if isinstance(v, str) else f"{v:g}" for v in labels[name])] for name in labels], numbers


def as_columns(table: pd.DataFrame, shown: Shown) -> str:
    words, numbers = _cells(table, shown)
    columns = [[cell.ljust(max(map(len, cells))) for cell in cells] for cells in words]
    columns += [[cell.rjust(max(map(len, cells))) for cell in cells] for cells in numbers]
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    return "\n".join([*lines[:2], "-" * len(lines[1]), *lines[2:]])


def as_latex(table: pd.DataFrame, shown: Shown, notes: list[str]) -> str:
    """Columns that have no figure are left out."""
    words, numbers = _cells(table, {name: own for name, own in shown.items() if table[name].notna().any()})
    columns = [[f"{top} {bottom}".strip().replace("_", " "), *cells] for top, bottom, *cells in words + numbers]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return latex_table(rows, [False] * len(words) + [True] * len(numbers), notes)


def latex_table(cells: list[list[str]], numeric: list[bool], notes: list[str]) -> str:
    """A booktabs ``tabular`` whose first row is its header, under ``notes`` as comments."""

    def cell(text: str, is_numeric: bool) -> str:
        text = text.translate(str.maketrans(_IN_LATEX))
        return re.sub(r"^-", "$-$", text) if is_numeric else text

    is_long = [max(len(row[k]) for row in cells) > 45 for k in range(len(numeric))]
    wrapped = f"p{{{0.7 / max(2, sum(is_long)):.2f}\\linewidth}}"
    layout = "".join("r" if number else wrapped if long else "l" for number, long in zip(numeric, is_long, strict=True))
    header, *rows = (" & ".join(map(cell, row, numeric)) + r" \\" for row in cells)
    comments = [f"% {' '.join(text.split())}" for text in (*notes, "Needs booktabs.")]
    lines = [rf"\begin{{tabular}}{{{layout}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*comments, *lines, r"\end{tabular}", ""])
