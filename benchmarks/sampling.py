"""Where a call's time goes, from samples of its stack. Unlike cProfile, that does not slow small calls."""

import signal
import time
from collections import Counter

_NATIVE = {"solvers.highs": "HiGHS", "solvers.clarabel": "Clarabel", "opf.ac": "CasADi"}
_CALLBACKS = "robustopt.interrupts", "robustopt.solvers.control"
_LIBRARIES = {"scipy.sparse": "sparse matrices", "robustopt.conic": "sparse matrices", "ot": "POT", "pyomo": "Pyomo"}
_LIBRARIES |= {"pandas": "pandas", "sklearn": "scikit-learn's checks", "torch": "PyTorch", "scipy.linalg": "LAPACK"}
_LIBRARIES |= {"numpy.linalg": "LAPACK"}


def _owner(frame):
    """The outermost library under our innermost frame, or else that frame's module."""
    library = None
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if named := [name for start, name in _LIBRARIES.items() if f"{module}.".startswith(f"{start}.")]:
            library = named[0]
        elif (own := module.removeprefix("robustopt.")) != module and module not in _CALLBACKS:
            return library or _NATIVE.get(own, f"`{own.rpartition('.')[2]}`")
        frame = frame.f_back
    return library or "the benchmark"


def largest_shares(build, call, seconds=1.0):
    spent, last = Counter(), 0.0

    def sample(_, frame):
        nonlocal last  # a signal waits for native code to return, so each sample has its own length
        spent[_owner(frame)] += time.perf_counter() - last
        last = time.perf_counter()

    signal.signal(signal.SIGALRM, sample)
    while spent.total() < seconds:
        built, last = build(), time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, 1e-4 + last % 2e-4, 3e-4)
        call(built)
        signal.setitimer(signal.ITIMER_REAL, 0)
    return ", ".join(f"{name} {part / spent.total():.0%}" for name, part in spent.most_common(3))
