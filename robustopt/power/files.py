"""Write a study to a directory."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from robustopt.interrupts import deferring_errors
from robustopt.output import Writer, as_text, text_writer, write_files
from robustopt.power.comparison import Comparison
from robustopt.power.records import CaseError
from robustopt.power.study import SOLUTION_FILE, Study
from robustopt.tables import as_latex

_write = partial(write_files, error=CaseError)
_LEGEND = (
    "price: the price of robustness. mean cost: out of sample. "
    "unserved, overgen.: the shares of those days with load shed, and with overgeneration."
)
_FLOW_COLUMNS = ["policy", "branch", "from_bus", "to_bus", "limit_mw", "hour", "flow_mw", "worst_case_flow_mw"]
_IN_PAPER = {
    "objective": ("", "objective", ",.0f"),
    "gap": ("", "gap", ".2%"),
    "price_of_robustness": ("", "price", ".1%"),
    "mean_cost": ("mean", "cost", ",.0f"),
    "unserved_share": ("", "unserved", ".1%"),
    "overgeneration_share": ("", "overgen.", ".1%"),
}


def _table(stem: str, table: pd.DataFrame) -> dict[str, Writer]:
    """All of it as CSV, and the main columns as LaTeX."""
    shown = {name: own for name, own in _IN_PAPER.items() if name in table}
    latex = as_latex(table, shown, [_LEGEND, f"{stem}.csv has every figure."])
    return {f"{stem}.csv": table.to_csv, f"{stem}.tex": text_writer(latex)}


def _figure(stem: str, draw: Callable[[Any], Any], subject: Any) -> dict[str, Writer]:
    """It is drawn once, and only when its turn comes, so a failure to draw loses no file before it."""
    from matplotlib import rc_context

    figure = cache(partial(draw, subject))

    def save(path: Path) -> None:
        with rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
            figure().savefig(path, dpi=150)

    return {f"{stem}.png": save, f"{stem}.pdf": save}


@deferring_errors()
def write_study(study: Study, directory: Path) -> list[Path]:
    from robustopt.power import plots  # matplotlib is slow to load

    if study.interrupted and not any(result.plan for result in study.results):
        return []  # it has nothing to put in place of an earlier solution
    writers: dict[str, Writer] = {
        SOLUTION_FILE: text_writer(study.model_dump_json()),
        **_table("results", study.table()),
        "schedules.csv": partial(_schedules(study).to_csv, index=False),
        **_figure("commitment", plots.commitment, study),
        **_figure("dispatch", plots.dispatch, study),
        **_figure("costs", plots.costs, study),
    }
    if study.case.grid or _holds_flows(directory / "flows.csv"):  # earlier flows would pass for this study's
        writers["flows.csv"] = partial(_flows(study).to_csv, index=False)
    return _write(directory, writers)


@deferring_errors()
def write_sweep(sweep: pd.DataFrame, directory: Path) -> list[Path]:
    from robustopt.power import plots

    return _write(directory, _table("sweep", sweep) | _figure("cost_of_robustness", plots.cost_of_robustness, sweep))


@deferring_errors()
def write_comparison(comparison: Comparison, directory: Path) -> list[Path]:
    from robustopt.power import plots

    solved = [one for one in comparison.commitments if one.on is not None]
    if comparison.interrupted and not solved:
        return []
    days, on = pd.DataFrame(columns=["policy", "day"]), pd.DataFrame(columns=["policy", "unit"])
    if solved:
        days = pd.concat({one.policy: one.days for one in solved}, names=["policy"]).reset_index()
        on = pd.concat({one.policy: one.on for one in solved}, names=["policy", "unit"]).reset_index()
    writers: dict[str, Writer] = {
        **_table("comparison", comparison.table()),
        "held_out_days.csv": partial(days.to_csv, index=False),
        "commitments.csv": partial(on.assign(unit=on["unit"].map(as_text)).to_csv, index=False),
        **_figure("held_out_costs", plots.held_out_costs, comparison),
    }
    return _write(directory, writers)


def _schedules(study: Study) -> pd.DataFrame:
    """Each policy's schedule at the forecast, with its output and reserve at its worst case beside it."""
    frames = {}
    for policy in (result.policy for result in study.results if result.plan):
        worst = study.schedule(policy, "worst").to_frame()[["output_mw", "reserve_mw"]]
        frames[policy] = study.schedule(policy).to_frame().join(worst.add_prefix("worst_case_"))
    if not frames:
        return pd.DataFrame(columns=["policy", "unit"])
    table = pd.concat(frames, names=["policy"]).reset_index(level=0)
    table["unit"] = table["unit"].map(as_text)
    megawatts = table.filter(like="_mw").columns
    table[megawatts] = table[megawatts].round(6) + 0.0
    return table


def _holds_flows(path: Path) -> bool:
    header = ",".join(_FLOW_COLUMNS).encode()
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(header)) == header
    return False


def _flows(study: Study) -> pd.DataFrame:
    """Each policy's flows at the forecast and at its worst case."""
    if study.case.grid is None:
        return pd.DataFrame(columns=_FLOW_COLUMNS)
    lines = []
    for policy in (result.policy for result in study.results if result.plan):
        flows = (study.flows(policy, at).round(6).to_numpy() + 0.0 for at in (None, "worst"))
        for line, *series in zip(study.case.grid.network.lines, *flows, strict=True):
            hours = enumerate(zip(*series, strict=True), 1)
            lines += [(policy, line.row, line.start, line.end, line.limit, hour, *mw) for hour, mw in hours]
    return pd.DataFrame(lines, columns=_FLOW_COLUMNS)
