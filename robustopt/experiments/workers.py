"""Run cells in this process, on joblib's processes, or on a Dask cluster. Each yields outcomes as they finish."""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from typing import Any

from joblib import Parallel, delayed, parallel_config

from robustopt import ModelError, limit_threads
from robustopt.experiments.cells import Cell, Outcome, Task
from robustopt.interrupts import on_interrupt

Outcomes = Generator[tuple[str, Outcome], None, None]
_CRASH = "The worker died while it ran this cell, perhaps for lack of memory."


def here(task: Task, cells: Sequence[Cell]) -> Outcomes:
    """A solve would take Ctrl-C as a time limit, and its cut-short answer would be kept. Under another handler it does
    not. Nor is an answer kept if the function, or a library under it, has caught the interrupt."""
    pressed = threading.Event()

    def stop(*_: object) -> None:
        pressed.set()
        raise KeyboardInterrupt

    with on_interrupt(stop), limit_threads(task.threads):  # which spares each cell a restart of HiGHS
        for outcome in map(task, cells):
            if pressed.is_set():
                raise KeyboardInterrupt
            yield outcome


def on_processes(task: Task, cells: Sequence[Cell], jobs: int) -> Outcomes:
    """A crash takes the whole pool with it. The cells that may have been running are then tried one at a time."""
    waiting, suspects = {cell.key: cell for cell in cells}, 0
    while waiting:
        batch = list(waiting.values())[: 1 if suspects else None]
        try:
            with parallel_config("loky", inner_max_num_threads=task.threads):
                pool = Parallel(jobs, batch_size=1, return_as="generator_unordered", max_nbytes=None)
                for key, outcome in pool(delayed(_alone)(task, cell) for cell in batch):
                    del waiting[key]
                    yield key, outcome
        except BrokenProcessPool as error:
            if not type(error).__name__.startswith("Terminated"):
                raise ModelError(
                    "A worker could not load the function. Move what your script defines under a decorator, such as "
                    "`lru_cache`, to a module of its own; or use jobs=1."
                ) from error
            if len(batch) > 1:
                suspects = 2 * jobs + 1
            else:
                yield waiting.pop(batch[0].key).key, Outcome([], _CRASH)
        suspects = max(0, suspects - 1)


def _alone(task: Task, cell: Cell) -> tuple[str, Outcome]:
    (result,) = here(task, [cell])
    return result


def on_cluster(task: Task, cells: Sequence[Cell], scheduler: Any) -> Outcomes:
    """Dask gives a lost worker's cells to the others."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ModelError('A `scheduler` needs Dask; install robustopt with the extra "dask".') from None
    with ExitStack() as stack:
        try:
            client = scheduler if isinstance(scheduler, Client) else Client(scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ModelError(f"No Dask scheduler answers at {scheduler!r}: {error}. Check the address.") from None
        if client is not scheduler:
            stack.enter_context(client)
        keys = dict(zip(client.map(task, cells, pure=False), (cell.key for cell in cells), strict=True))
        stack.callback(client.cancel, list(keys))
        for future in as_completed(keys, loop=client.loop):
            try:
                yield future.result()
            except KilledWorker:
                yield keys[future], Outcome([], _CRASH)
