"""A digest of everything that a function's result can be seen to depend on, the same from one process to the next."""

import dis
import gc
import hashlib
import inspect
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = tuple(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib"))


def fingerprint(value: Any) -> str:
    """Users' functions count by their code, and by the defaults, closures and globals that they name. So do the
    classes and the modules that those lead to. A library counts by its version, and a ``Path`` by its file's bytes."""
    return _digest(value, {})


def _digest(value: Any, seen: dict[int, Any]) -> str:
    stream, known = io.BytesIO(), len(seen)
    try:
        _Pickler(stream, seen).dump(value)
    except (TypeError, pickle.PicklingError, AttributeError, ImportError):  # a lock, an open file, a deferred import
        while len(seen) > known:
            seen.popitem()
        is_new, seen[id(value)] = id(value) not in seen, value
        parts = [*value.keys(), *value.values()] if isinstance(value, dict) else gc.get_referents(value)
        stream = io.BytesIO(" ".join([type(value).__qualname__, *(_digest(p, seen) for p in parts * is_new)]).encode())
    return hashlib.sha256(stream.getvalue()).hexdigest()


def in_a_library(file: Path) -> bool:
    path = file.resolve()
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, _LIBRARIES))


def _is_users(name: str) -> bool:
    if name.partition(".")[0] == "robustopt":
        return name.startswith("robustopt.experiments.papers.")
    if name == "__main__" or (module := sys.modules.get(name)) is None:
        return True
    members = vars(module)  # getattr would resolve a deferred import
    file = members.get("__file__") or next(iter(members.get("__path__", ())), None)
    return file is not None and not in_a_library(Path(file))


def _named(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
    """The globals that the code names, and the modules that it imports for itself."""
    yield from (scope.get(name) for name in code.co_names)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield __import__(step.argval, scope, None, members.argval, level.argval)
    for inner in code.co_consts:
        yield from _named(inner, scope) if isinstance(inner, CodeType) else ()


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, seen: dict[int, Any]) -> None:
        super().__init__(stream, protocol=4)
        self._seen = seen

    def persistent_id(self, value: Any) -> bytes | None:
        if type(value) is str:  # or equal strings would differ by whether they are one object
            return b"text " + value.encode(errors="surrogatepass")
        if value is np.random.mtrand._rand:  # SciPy's distributions hold it, and each process seeds it anew
            return b"NumPy's global generator"
        if isinstance(value, set | frozenset):
            return " ".join(sorted(_digest(member, self._seen) for member in value)).encode()
        if isinstance(value, Path) and value.is_file():
            with value.open("rb") as file:
                return bytes(value) + hashlib.file_digest(file, "sha256").digest()
        if isinstance(value, np.ufunc):
            # A ufunc may have no __module__. Pickle then looks it up in every entry of sys.modules, which resolves
            # deferred imports and depends on the import order. The referents include the function of np.frompyfunc.
            return _digest([value.__name__, gc.get_referents(value)], self._seen).encode()
        if isinstance(value, CodeType):
            parts = value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
            return _digest(parts, self._seen).encode()
        if not isinstance(value, FunctionType | ModuleType | type) and not hasattr(type(value), "cache_info"):
            return None
        module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
        version = vars(sys.modules.get(module.partition(".")[0], sys)).get("__version__", "")
        name = f"{module} {getattr(value, '__qualname__', '')} {version}"
        # A library's decorator may hold a user's function in its closure.
        is_wrapper = inspect.getattr_static(value, "__wrapped__", None) is not None
        if id(value) in self._seen or not (_is_users(module) or "<locals>" in name or is_wrapper):
            return name.encode()
        self._seen[id(value)] = value
        return f"{name} {_digest(_contents(value, _is_users(module)), self._seen)}".encode()


def _unwrap_member(member: Any) -> Any:
    """Return the function of a property or method. Test types only: a deferred import raises on attribute access."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, staticmethod | classmethod | MethodType):
        return member.__func__
    return member


def _contents(value: Any, is_users: bool) -> list[Any]:
    if isinstance(value, ModuleType | type):
        members = {name: member for name, member in vars(value).items() if name not in _BOOKKEEPING}
        unwrapped = [_unwrap_member(member) for member in members.values()]
        return [*zip(members, unwrapped, strict=True), getattr(value, "__bases__", ())]
    if not isinstance(value, FunctionType):
        return [value.__wrapped__]
    contents = [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value)]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            contents.append(cell.cell_contents)
    return [*contents, *_named(value.__code__, value.__globals__)] if is_users else contents


_BOOKKEEPING = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__warningregistry__"),
    *("__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"),
}
