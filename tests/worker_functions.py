"""Fake solve functions for the worker process, in a module that is quick to import."""

import math
import os
import threading
import time

import numpy as np

from robustopt.errors import SolverError
from robustopt.solvers.control import Solution, Status


def block_forever(program, control):
    control.report("factorizing", math.inf, -math.inf)
    threading.Event().wait()


def return_incumbent_late(program, control):
    control.report("searching", 7.0, 1.0)
    control.interrupt.wait()
    time.sleep(0.4)  # longer than the grace period of a worker without an incumbent
    return Solution(Status.TIME_LIMIT, np.ones(1), 7.0, 1.0)


def raise_solver_error(program, control):
    raise SolverError("singular matrix")


def exit_without_result(program, control):
    os._exit(1)
