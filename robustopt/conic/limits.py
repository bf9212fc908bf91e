"""The deadline and the size limit of model building.

The sparse constructors call ``check_deadline``, so code that builds a program needs no deadline parameter. The check
is active only inside ``build_until``; verification, which must finish to keep a solution, runs outside it.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from robustopt.errors import ModelError

MAX_BLOCK_COEFFICIENTS = 100_000_000

Built = TypeVar("Built")

_EXPIRY_CHECKS: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("expiry_checks", default=())


class SizeLimitError(ModelError):
    """A reformulation would have too many coefficients."""


class _DeadlineError(Exception):
    """Unwinds the stack to the ``build_until`` call whose ``is_expired`` is the first argument."""


def check_deadline() -> None:
    """Abort the outermost enclosing ``build_until`` call whose deadline has passed, if there is one."""
    for is_expired in _EXPIRY_CHECKS.get():
        if is_expired():
            raise _DeadlineError(is_expired)


def build_until(is_expired: Callable[[], bool], build: Callable[[], Built]) -> Built | None:
    """Return ``build()``, or None if ``is_expired()`` is True before or during the call."""
    token = _EXPIRY_CHECKS.set((*_EXPIRY_CHECKS.get(), is_expired))
    try:
        check_deadline()
        return build()
    except _DeadlineError as error:
        if error.args[0] is not is_expired:
            raise
        return None
    finally:
        _EXPIRY_CHECKS.reset(token)


def check_size(
    coefficient_count: int,
    subject: str = "The reformulation",
    remedy: str = "Use fewer samples, scenarios or pieces, or restrict `depends_on`.",
    limit: int = MAX_BLOCK_COEFFICIENTS,
) -> None:
    """Raise ``SizeLimitError`` if ``coefficient_count`` exceeds ``limit``. Call it before the allocation."""
    if coefficient_count > limit:
        raise SizeLimitError(
            f"{subject} would put {coefficient_count:,} coefficients into this model; the limit is {limit:,}. {remedy}"
        )
