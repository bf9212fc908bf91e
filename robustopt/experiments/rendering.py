"""A report for the terminal, and as CSV, Markdown, LaTeX, figures and a JSON record."""

import io
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from robustopt import ModelError
from robustopt.experiments.report import Check, Finding, Report
from robustopt.output import Writer, as_text, text_writer, write_files
from robustopt.tables import latex_table

_WIDTH = 118
_STANDINGS = {
    "computed": "A computed reference was solved independently of this library; it is not the source's figure.",
    "unconfirmed": "An unconfirmed reference is quoted from the source, but was not checked against it.",
}


class _Sheet(NamedTuple):
    """A table as text. ``numeric`` says which columns are aligned right."""

    name: str
    data: pd.DataFrame
    rows: list[list[str]]
    numeric: list[bool]


def _sheets(report: Report) -> Iterator[_Sheet]:
    if report.checks:
        data = pd.DataFrame(report.checks, columns=Check._fields)
        data["reference"] = [_number(text) for text in data["reference"]]
        rows = [_headings(Check._fields), *map(_check_row, report.checks)]
        yield _Sheet("comparison", data, rows, [False, True, True, False, True, True, False])
    if report.findings:
        data = pd.DataFrame(report.findings, columns=Finding._fields)
        yield _Sheet("findings", data, [_headings(Finding._fields), *map(list, report.findings)], [False] * 4)
    for name, table in report.tables.items():
        data = table if isinstance(table.index, pd.RangeIndex) and not table.index.name else table.reset_index()
        data = data.set_axis([" ".join(map(str, c)).strip() if isinstance(c, tuple) else c for c in data], axis=1)
        rows = [_headings(data.columns), *(list(map(_shown, line)) for line in data.itertuples(index=False))]
        yield _Sheet(name, data, rows, [pd.api.types.is_numeric_dtype(kind) for kind in data.dtypes])


def _headings(names: Any) -> list[str]:
    return [str(name).replace("_", " ") for name in names]


def _number(text: str) -> Any:
    return text if text[-1:].isalpha() else float(text.replace(",", ""))


def _check_row(check: Check) -> list[str]:
    """Our figure has one digit more than the reference."""
    digits = (
        1
        if check.reference[-1:].isalpha()
        else 1 - min(0, int(Decimal(check.reference.replace(",", "")).as_tuple().exponent))
    )
    ours = check.ours if isinstance(check.ours, str) else f"{check.ours:,.{digits}f}"
    difference = "" if math.isnan(check.difference) else f"{round(check.difference, digits) + 0.0:+,.{digits}f}"
    error = "" if math.isnan(check.sampling_error) else f"{check.sampling_error:.{digits}f}"
    return [check.quantity, ours, check.reference, check.standing, difference, error, check.verdict]


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 1e5 else f"{value + 0.0:,.5g}"
    return "" if value is None else str(value)


def _listed(settings: dict[str, Any]) -> str:
    return "; ".join(
        f"{name} = {', '.join(map(str, value)) if isinstance(value, list | tuple) else value}"
        for name, value in settings.items()
    )


def _paragraphs(report: Report) -> tuple[list[str], list[str]]:
    """Those before the tables, and those after."""
    before, standings = [f"Source: {report.source}"], {check.standing for check in report.checks}
    if report.reduced:
        used = {name: report.settings[name] for name in report.reduced}
        before.append(f"This run has {_listed(used)}. The full one has {_listed(report.reduced)}.")
    if "published" not in standings:
        before.append(
            "No published figure is confirmed here." + " Findings are checked instead." * bool(report.findings)
        )
    record = report.provenance
    versions = ", ".join(f"{name} {number}" for name, number in record["versions"].items())
    settings = f"Settings: {_listed(report.settings)}. " * bool(report.settings)
    return before, [
        *(text for standing, text in _STANDINGS.items() if standing in standings),
        *report.notes,
        *(f"Failed and left out: {failure}" for failure in report.failures),
        f"{settings}Seed {record['seed']}. Solved by {record['solvers']}, with {versions}.",
    ]


def as_terminal(report: Report) -> str:
    console, (before, after) = Console(file=io.StringIO(), width=_WIDTH, color_system=None), _paragraphs(report)
    with console.capture() as captured:
        console.print(Text("\n".join([f"{report.name}: {report.title}", *before])))
        for sheet in _sheets(report):
            columns = (
                Column(
                    Text(name), justify="right" if is_numeric else "left", overflow="fold", no_wrap=name == "quantity"
                )
                for name, is_numeric in zip(sheet.rows[0], sheet.numeric, strict=True)
            )
            title = Text(sheet.name) if sheet.name in report.tables else None
            table = Table(*columns, box=box.MARKDOWN, title=title, title_justify="left")
            for row in sheet.rows[1:]:
                table.add_row(*map(Text, row))
            console.print(table)
        console.print(Text("\n".join(after)))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _in_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#!])", r"\\\1", " ".join(text.split()))


def as_markdown(report: Report) -> str:
    before, after = _paragraphs(report)
    blocks = [f"# {_in_markdown(report.title)}", *map(_in_markdown, before)]
    for sheet in _sheets(report):
        header, *rows = ([*map(_in_markdown, row)] for row in sheet.rows)
        lines = [header, ["---:" if is_numeric else "---" for is_numeric in sheet.numeric], *rows]
        blocks += [f"**{_in_markdown(sheet.name)}**"] * (sheet.name in report.tables)
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    blocks += [f"![{_in_markdown(name)}]({_stem(report, name)}.png)" for name in report.figures]
    return "\n\n".join([*blocks, *map(_in_markdown, after)]) + "\n"


def _as_latex(report: Report, sheet: _Sheet) -> str:
    before, after = _paragraphs(report)
    return latex_table(sheet.rows, sheet.numeric, [report.title, *before, *after])


def _stem(report: Report, part: str = "") -> str:
    return re.sub(r"[^\w]+", "-", f"{report.name} {part}".lower()).strip("-")


def _csv_writer(table: pd.DataFrame) -> Writer:
    return partial(table.map(as_text).rename(columns=as_text).to_csv, index=False)


def save(report: Report, directory: Path) -> list[Path]:
    from matplotlib import rc_context

    record = {"format": "robustopt report", "version": 1, "name": report.name, "source": report.source}
    details = {"settings": report.settings, "usual_settings": report.reduced, "failures": report.failures}
    writers = {
        f"{_stem(report)}.md": text_writer(as_markdown(report)),
        f"{_stem(report)}.json": text_writer(json.dumps(record | details | report.provenance, indent=1, default=str)),
    }
    sheets = list(_sheets(report))
    for names in (["cells", *(sheet.name for sheet in sheets)], list(report.figures)):
        for place, name in enumerate(names):
            if _stem(report, name) in [_stem(report, other) for other in names[:place]]:
                raise ModelError(f"{name!r} would share the file {_stem(report, name)} with another; rename it.")
    for sheet in sheets:
        writers[f"{_stem(report, sheet.name)}.csv"] = _csv_writer(sheet.data)
        writers[f"{_stem(report, sheet.name)}.tex"] = text_writer(_as_latex(report, sheet))
    if report.cells:
        writers[f"{_stem(report, 'cells')}.csv"] = _csv_writer(pd.concat(report.cells))
    for name, figure in report.figures.items():
        writers |= {f"{_stem(report, name)}.{kind}": partial(figure.savefig, dpi=200) for kind in ("png", "pdf")}
    with rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
        return write_files(directory, writers)
