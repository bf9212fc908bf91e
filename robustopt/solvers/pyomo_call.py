"""Call a Pyomo solver with the user's options and ours, and leave the user's object configured as it was."""

import io
import math
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pyomo.common.config import ConfigDict
from pyomo.common.log import LoggingIntercept
from pyomo.common.tempfiles import TempfileManager
from pyomo.opt import SolverFactory, SolverResults, TerminationCondition
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from robustopt.conic.program import ConicProgram
from robustopt.errors import SolverError
from robustopt.solvers.control import Control
from robustopt.solvers.interfaces import find_profile

_CLOCK_TOLERANCE_SECONDS = 0.05  # a solver's clock may run out slightly before ours
_EARLY_STOP_OPTION = re.compile("gap|allow|inc|cutoff|stop")


@dataclass(frozen=True)
class SolverRun:
    """The results of one call, with the limits under which they were obtained."""

    results: Any
    guaranteed_gap: float
    """The relative gap that the condition ``optimal`` implies for a program with integers. Infinite if unknown."""
    timed_out: bool


class PyomoSolver:
    """A solver given as a name for Pyomo's ``SolverFactory``, or as an object that the factory made."""

    def __init__(self, choice: Any) -> None:
        import pyomo.environ  # noqa: F401  (registers Pyomo's solvers, and is slow to load)

        with LoggingIntercept(module="pyomo"):
            self._solver = SolverFactory(choice) if isinstance(choice, str) else choice
            try:
                is_available = self._solver.available(exception_flag=False)
            except (AttributeError, TypeError):  # TypeError: an interface of pyomo.contrib without its legacy wrapper
                is_available = False
        if not is_available:
            raise SolverError(
                f"The solver {choice!r} is not available. Pass 'highs', 'clarabel', or a solver that "
                "pyomo.environ.SolverFactory finds, by name or as the object that it returns."
            )
        self.name = choice if isinstance(choice, str) else getattr(choice, "name", type(choice).__name__)
        self.profile = find_profile(self._solver)
        config = getattr(self._solver, "config", None)
        self._config = config.value() if isinstance(config, ConfigDict) else {}

    def run(self, model: Any, program: ConicProgram, control: Control) -> SolverRun:
        """Solve ``model``, the Pyomo form of ``program``, without loading the solution."""
        profile = self.profile
        user_options = dict(getattr(self._solver, "options", None) or {})
        options = dict(user_options)
        arguments: dict[str, Any] = {"load_solutions": False, "options": options}
        if self._config.get("tee") or self._config.get("stream_solver"):
            arguments["tee"] = True

        guaranteed_gap = math.inf
        if program.integer.any() and profile.gap_options:
            # Some solvers divide by |bound| where we divide by |objective|. The factor 0.99 allows for rounding.
            gap = 0.99 * control.gap / (1 + control.gap) if math.isfinite(control.gap) else 1.0
            _set_limit(options, profile.gap_options, min(gap, self._get_config_limit("rel_gap", "mip_gap")))
            other_names = user_options.keys() - _find_options(user_options, profile.gap_options)
            if not any(_EARLY_STOP_OPTION.search(name.lower()) for name in other_names):
                guaranteed_gap = 0.99 * control.gap
        defaults = {
            **(profile.mip_defaults if program.integer.any() else {}),
            **({} if program.is_linear else profile.conic_defaults),
        }
        options.update({name: value for name, value in defaults.items() if not _find_options(options, (name,))})

        seconds = min(control.remaining + _CLOCK_TOLERANCE_SECONDS, self._get_config_limit("time_limit"))
        if math.isfinite(seconds):
            if profile.has_integer_time_limit or not profile.time_options:
                seconds = math.ceil(seconds)
            if profile.time_options:
                seconds = _set_limit(options, profile.time_options, seconds)
            arguments["timelimit"] = seconds + profile.kill_delay_seconds if profile.kill_delay_seconds else seconds

        start_time = time.monotonic()
        results = self._call_solver(model, arguments)
        return SolverRun(results, guaranteed_gap, control.expired or time.monotonic() - start_time >= seconds)

    def _get_config_limit(self, *names: str) -> float:
        values = [self._config.get(name) for name in names]
        return min((value for value in values if value is not None), default=math.inf)

    def _call_solver(self, model: Any, arguments: dict[str, Any]) -> Any:
        log = io.StringIO()
        try:
            # TempfileManager removes the files of a call that raises, and logs a warning about them.
            with (
                LoggingIntercept(module="pyomo"),
                TempfileManager,
                LoggingIntercept(log, "pyomo"),
                _restore_configuration(self._solver),
            ):
                if isinstance(self._solver, PersistentSolver):
                    self._solver.set_instance(model)
                return self._solver.solve(model, **arguments)
        except subprocess.TimeoutExpired:
            results = SolverResults()
            results.solver.termination_condition = TerminationCondition.maxTimeLimit
            return results
        except Exception as error:  # each solver's library has its own exception classes
            message = (
                f"The solver '{self.name}' does not accept this program ({type(error).__name__}: {error}). Check its "
                "options and license, or leave `solver` unset: HiGHS and Clarabel accept cones and quadratic costs."
            )
            raise SolverError("\n".join([message, *log.getvalue().strip().splitlines()[-5:]])) from error


def _find_options(options: dict[str, Any], aliases: tuple[str, ...]) -> list[str]:
    """Return the keys of ``options`` that equal one of ``aliases``, ignoring case and underscores."""
    normalized = {alias.lower().replace("_", "") for alias in aliases}
    return [name for name in options if name.lower().replace("_", "") in normalized]


def _set_limit(options: dict[str, Any], aliases: tuple[str, ...], limit: float) -> float:
    """Set the option to ``limit`` unless the user's value is smaller, and return the value in effect."""
    names = _find_options(options, aliases)
    user_limits = [float(options[name]) for name in names]
    if min(user_limits, default=math.inf) < limit:
        limit = min(user_limits)
        limit = int(limit) if limit.is_integer() else limit
    options.update(dict.fromkeys(names or aliases[:1], limit))
    return limit


@contextmanager
def _restore_configuration(solver: Any) -> Iterator[None]:
    """Undo the writes of ``solve`` to ``config`` and ``options``, which the interfaces of pyomo.contrib keep."""
    config = getattr(solver, "config", None)
    if not isinstance(config, ConfigDict):
        yield
        return
    config_values = config.value()
    options = solver.options
    try:
        yield
    finally:
        if "solver_options" in config:
            config.solver_options.reset()
            config.set_value(config_values)
        else:  # appsi replaces both objects, and restores them only if ``solve`` does not raise
            solver.config = config
            solver.options = options
