"""Solve a large program in a worker process, so that the deadline also holds where the solver does not check it.

HiGHS and Clarabel cannot be interrupted while they load, order or factorize a matrix. The parent writes one pickled
request to the worker's standard input, and closes it to interrupt the solve. The worker writes pickled messages to
its standard output: progress tuples, then a ``Solution`` or an exception.
"""

import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import fields
from typing import IO, Any

from robustopt.conic.program import ConicProgram
from robustopt.errors import SolverError
from robustopt.solvers.control import Control, Solution, Status
from robustopt.solvers.threads import CLARABEL_THREADS, limit_threads

SolveFunction = Callable[[ConicProgram, Control], Solution]

# Below these nonzero counts, the uninterruptible steps take about as long as starting a process.
MIN_LINEAR_NONZEROS = 200_000
MIN_CONIC_NONZEROS = 100_000
# With more time left for each nonzero, those steps are short compared with the time limit.
MAX_SECONDS_PER_NONZERO = 1e-4

_GRACE_SECONDS = 0.25
_POLL_SECONDS = 0.05
_WORKER_SCRIPT = "from robustopt.solvers.worker import serve_request; serve_request()"


def run_with_timeout(solve: SolveFunction, program: ConicProgram, control: Control) -> Solution:
    """Return ``solve(program, control)``, from a worker process if ``program`` is large for the time left.

    ``solve`` must be picklable. A worker that has reported no incumbent is killed shortly after the deadline.
    """
    if not _needs_worker(program, control):
        return solve(program, control)
    if control.expired:
        return Solution(Status.TIME_LIMIT)
    settings = {field.name: getattr(control, field.name) for field in fields(control)}
    del settings["report"], settings["interrupt"]
    request = (solve, program, settings, CLARABEL_THREADS.get())
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = [sys.executable, "-P", "-c", _WORKER_SCRIPT]
    # In a new session the terminal's Ctrl-C reaches only the parent, which decides whether to keep the incumbent.
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
    )
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
    stop_event = threading.Event()
    threads = [
        threading.Thread(target=_send_request, args=(process.stdin, request, stop_event), daemon=True),
        threading.Thread(target=_receive_messages, args=(process.stdout, messages), daemon=True),
    ]
    try:
        for thread in threads:
            thread.start()
        return _wait_for_solution(messages, stop_event, control)
    finally:
        stop_event.set()
        process.kill()
        process.wait()


def _needs_worker(program: ConicProgram, control: Control) -> bool:
    matrices = [program.rows, program.squares, program.exponentials, *(cone.rows for cone in program.cones)]
    nonzero_count = sum(matrix.nnz for matrix in matrices)
    if nonzero_count < (MIN_LINEAR_NONZEROS if program.is_linear else MIN_CONIC_NONZEROS):
        return False
    return bool(control.remaining / max(1, nonzero_count) < MAX_SECONDS_PER_NONZERO)


def _send_request(stream: IO[bytes], request: Any, stop_event: threading.Event) -> None:
    with suppress(OSError), stream:  # OSError: the worker was killed before it had read the request
        pickle.dump(request, stream, pickle.HIGHEST_PROTOCOL)
        stream.flush()
        stop_event.wait()


def _receive_messages(stream: IO[bytes], messages: queue.SimpleQueue[Any]) -> None:
    with suppress(EOFError, pickle.UnpicklingError), stream:
        while True:
            messages.put(pickle.load(stream))
    messages.put(
        SolverError(
            "The solver's worker process exited without a result, as it does when it runs out of memory. "
            "Reduce the number of samples, scenarios or adjustable variables."
        )
    )


def _wait_for_solution(messages: queue.SimpleQueue[Any], stop_event: threading.Event, control: Control) -> Solution:
    has_incumbent = False
    kill_time = math.inf
    while has_incumbent or time.monotonic() < kill_time:
        if control.expired and not stop_event.is_set():
            stop_event.set()
            kill_time = time.monotonic() + _GRACE_SECONDS
        try:
            message = messages.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            continue
        if isinstance(message, Solution):
            return message
        if isinstance(message, Exception):
            raise message
        stage, objective, bound = message
        has_incumbent = has_incumbent or math.isfinite(objective)
        control.report(stage, objective, bound)
    return Solution(Status.TIME_LIMIT)


def serve_request() -> None:
    """Run the worker's side of ``run_with_timeout``."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    output_stream = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # text that a solver prints must not corrupt the messages
    solve, program, settings, thread_count = pickle.load(sys.stdin.buffer)

    def send_message(message: Any) -> None:
        pickle.dump(message, output_stream)
        output_stream.flush()

    control = Control(**settings, report=lambda *progress: send_message(progress))

    def interrupt_at_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        control.interrupt.set()

    threading.Thread(target=interrupt_at_end_of_input, daemon=True).start()
    try:
        with limit_threads(thread_count) if thread_count else nullcontext():
            send_message(solve(program, control))
    except Exception as error:
        send_message(error)
