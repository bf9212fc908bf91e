"""Limit the threads of the solvers and of linear algebra, for work that is already spread over processes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import highspy

from robustopt.errors import ModelError

CLARABEL_THREADS: ContextVar[int] = ContextVar("threads", default=0)
"""0 leaves the choice to Clarabel."""


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Within the block, HiGHS and Clarabel use ``count`` threads when called from this thread, as do BLAS and
    OpenMP."""
    if not isinstance(count, int) or count < 1:
        raise ModelError(f"The number of threads is {count!r}; give a whole number, 1 or more.")
    before, token = CLARABEL_THREADS.get(), CLARABEL_THREADS.set(count)
    _start_highs(count, before)
    try:
        with _pools(len(sys.modules)).limit(limits=count):
            yield
    finally:
        CLARABEL_THREADS.reset(token)
        _start_highs(before, count)


@lru_cache(1)
def _pools(modules: int) -> Any:
    """Finding the loaded libraries takes milliseconds, so it is done again only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _start_highs(count: int, before: int) -> None:
    """Each calling thread has a scheduler, whose size the first run fixes. Later runs that name no size take it
    over."""
    if count == before:
        return
    highspy.Highs.resetGlobalScheduler(True)
    if count:
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("threads", count)
        highs.run()
