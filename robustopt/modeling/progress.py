"""Record a solve's progress, and show it on standard error or pass it to the user's function."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from robustopt.solvers.control import Progress, relative_gap

_SECONDS_BETWEEN_REPORTS = 0.2
_SECONDS_BETWEEN_LINES = 5.0


@contextmanager
def reporter(
    progress: bool | Callable[[Progress], None], title: str, sense: float, history: list[Progress]
) -> Iterator[Callable[[str, float, float, float], None]]:
    """Yields the function to call with the stage, objective and bound of a minimisation, and the objective's unit.

    Each report that changes the objective or the bound is appended to ``history``.
    """
    began, last_time, last_stage = time.monotonic(), -math.inf, ""

    with _display(progress, title) as show:

        def report(stage: str, objective: float, bound: float, unit: float) -> None:
            nonlocal last_time, last_stage
            now = time.monotonic() - began
            bound = min(bound, objective)
            gap = relative_gap(objective, bound, unit)
            state = Progress(stage, now, sense * objective + 0.0, sense * bound + 0.0, gap)
            if not history or (history[-1].objective, history[-1].bound) != (state.objective, state.bound):
                history.append(state)
            if stage != last_stage or now - last_time >= _SECONDS_BETWEEN_REPORTS:
                last_time, last_stage = now, stage
                show(state)

        yield report


@contextmanager
def _display(progress: bool | Callable[[Progress], None], title: str) -> Iterator[Callable[[Progress], None]]:
    if callable(progress) or not progress:
        yield progress or (lambda report: None)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True, highlight=False)
    if console.is_terminal:
        with console.status(Text(title)) as status:
            yield lambda report: status.update(Text(_line(title, report)))
        return
    printed = -math.inf

    def log(report: Progress) -> None:
        nonlocal printed
        if report.seconds - printed >= _SECONDS_BETWEEN_LINES:
            printed = report.seconds
            console.print(Text(_line(title, report)), soft_wrap=True)

    yield log


def _line(title: str, report: Progress) -> str:
    figures = (("best", report.objective, ",.8g"), ("bound", report.bound, ",.8g"), ("gap", report.gap, ".2%"))
    known = [f"{name} {value:{style}}" for name, value, style in figures if math.isfinite(value)]
    return ", ".join([f"{title}: {report.stage}", f"{report.seconds:.0f} s", *known])
