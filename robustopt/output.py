"""Write results to a directory. Files appear whole or not at all, and users' text stays text."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from robustopt.errors import ModelError
from robustopt.interrupts import deferring_errors

Writer = Callable[[Path], object]


def prepare_directory(directory: Path, error: type[ModelError] = ModelError) -> None:
    """Create the directory, and refuse one that cannot be written, before any work depends on it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as fault:
        raise error(f"{directory} cannot be written to: {fault.strerror}. Choose another directory.") from None


@deferring_errors()
def write_files(directory: Path, writers: Mapping[str, Writer], error: type[ModelError] = ModelError) -> list[Path]:
    """The files go into place together, so a killed run does not mix its own with earlier ones. If one cannot be
    written, those before it are kept."""
    prepare_directory(directory, error)
    drafts, finished = {name: directory / f".{os.getpid()}.{name}" for name in writers}, []
    try:
        try:
            for name, write in writers.items():
                write(drafts[name])
                finished.append(name)
        finally:
            for done in finished:
                drafts[done].replace(directory / done)
    except OSError as fault:
        path = fault.filename2 or directory / name
        raise error(f"{path} cannot be written: {fault.strerror}. Choose another directory.") from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
    return [directory / name for name in writers]


def text_writer(text: str) -> Writer:
    return lambda path: path.write_text(text, encoding="utf-8")


def as_text(value: Any) -> Any:
    """A spreadsheet would run a string that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
