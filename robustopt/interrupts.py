"""Make Ctrl-C wait for a safe moment, and keep what was finished before it."""

import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from robustopt.errors import RobustOptWarning


@contextmanager
def on_interrupt(handler: Callable[..., Any], instead_of: Any = signal.default_int_handler) -> Iterator[None]:
    """Within the block Ctrl-C calls ``handler``, if this is the main thread and it would have called ``instead_of``."""
    in_main = threading.current_thread() is threading.main_thread()
    if not (in_main and callable(instead_of) and signal.getsignal(signal.SIGINT) is instead_of):
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, instead_of)


def noting_interrupt(pressed: threading.Event) -> AbstractContextManager[None]:
    """Within the block Ctrl-C only sets ``pressed``. Once that is set, it raises as usual."""

    def note(*_: object) -> None:
        if pressed.is_set():
            raise KeyboardInterrupt
        pressed.set()

    return on_interrupt(note)


@contextmanager
def keeping(finished: Sized, what: str) -> Iterator[None]:
    """Once something is ``finished``, Ctrl-C ends the block with a warning. Under a handler that is not Python's own,
    such as a sweep's, it raises as usual."""
    try:
        yield
    except KeyboardInterrupt:
        if not len(finished) or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            raise
        warnings.warn(f"Interrupted after {len(finished)} of the {what}.", RobustOptWarning, stacklevel=4)


@contextmanager
def deferring_errors() -> Iterator[Callable[..., Any]]:
    """Keep what Ctrl-C raises until the block ends. Yields ``call(function, *arguments)``, which keeps the function's
    error too, and answers True from the first error on.

    A solver's callback must never raise: Clarabel would carry on, and HiGHS would fail and then crash on its next run.
    """
    raised: list[BaseException] = []

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return bool(raised) or function(*arguments)
        except BaseException as error:
            raised.append(error)
            return True

    before: Any = signal.getsignal(signal.SIGINT)
    with on_interrupt(partial(call, before), instead_of=before):
        yield call
    if raised:
        raise raised[0]
