"""Every feature beside its peer, at three sizes: python benchmarks/everything.py [--seed N] [--limit S] [WORD ...]

Each size runs in a process of its own, on a fresh seed unless one is given. A quick call is repeated, and the median
counts. A peer is stopped after the limit or three times our time, whichever is more. WORDs choose features by name.
The table has the worst ratios first, with a profile of those under 2. The script fails if two answers differ.
"""

import argparse
import gc
import math
import multiprocessing
import os
import resource
import secrets
import statistics
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
from features import FEATURES
from measure import print_row, print_setting, timed
from sampling import largest_shares

OUR_LIMIT, FLOOR = 300, 2


class Run(NamedTuple):
    ratio: float
    text: str
    seconds: float = math.nan
    megabytes: float = math.nan
    agrees: bool = False
    profile: str = ""


def in_steps(side):
    """``side`` is a call, or a pair of an untimed build and the call on what it built."""
    return side if isinstance(side, tuple) else (lambda: None, lambda _: side())


def measured(side):
    build, call = in_steps(side)
    runs = [timed(build, call)]
    while len(runs) < 6 and sum(seconds for seconds, _ in runs) < 1:
        runs.append(timed(build, call))
    return statistics.median(seconds for seconds, _ in runs[len(runs) > 1 :]), float(runs[0][1])


def peak_megabytes(who):
    return resource.getrusage(who).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def run(feature, size, seed, pipe):
    warnings.simplefilter("ignore")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some peers' solvers print
    gc.freeze()  # or each collection would walk, and so copy, every imported module
    ours, theirs = feature.make(np.random.default_rng(seed), size)
    before, result = peak_megabytes(resource.RUSAGE_SELF), measured(ours)
    pipe.send((*result, peak_megabytes(resource.RUSAGE_SELF) - before))
    pipe.send(other := measured(theirs))
    is_slow = other[0] < FLOOR * result[0] and feature.interface not in ("command", "Python")
    pipe.send(largest_shares(*in_steps(ours)) if is_slow else "")


def received(pipe, seconds):
    try:
        return pipe.recv() if pipe.poll(seconds) else "stopped"
    except EOFError:
        return "fails"


def compare(feature, size, seed, limit):
    context = multiprocessing.get_context("fork")
    here, there = context.Pipe(duplex=False)
    (process := context.Process(target=run, args=(feature, size, seed, there))).start()
    there.close()
    ours = received(here, OUR_LIMIT)
    theirs = "fails" if isinstance(ours, str) else received(here, limit := max(limit, 3 * ours[0]))
    profile = "" if isinstance(theirs, str) else received(here, OUR_LIMIT)
    process.kill()
    process.join()
    if isinstance(ours, str):
        return Run(0.0, f"ours {ours}")
    if isinstance(theirs, str):
        ratio = limit / ours[0] if theirs == "stopped" else math.inf
        return Run(ratio, f"> {ratio:,.0f}" if theirs == "stopped" else "peer fails", ours[0], ours[2], True)
    ratio, agrees = theirs[0] / ours[0], abs(ours[1] - theirs[1]) <= feature.tolerance * max(1, abs(theirs[1]))
    if not agrees:
        print(f"{feature.name} at {size}: {ours[1]} here, and {theirs[1]} there.", file=sys.stderr)
    text = f"{ratio:,.{int(ratio < 10)}f}" + " (differs)" * (not agrees)
    return Run(ratio, text, ours[0], ours[2], agrees, profile)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--limit", type=float, default=10)
    options, lines, began = parser.parse_args(), [], time.perf_counter()
    print_setting("clarabel", "cvxpy-base", "rsome", "scikit-learn", "skfolio", "skglm")
    for feature in FEATURES:
        if not options.words or any(word.lower() in feature.name.lower() for word in options.words):
            runs = [compare(feature, size, options.seed, options.limit) for size in feature.sizes]
            lines.append((min(runs), feature, runs))
            print(feature.name, *(own.text for own in runs), sep="; ", file=sys.stderr, flush=True)
    print_row(
        "feature", "interface", "peer", "sizes", "robustopt s", "ratios", "MB", "our time at the worst", header=True
    )
    for worst, feature, runs in sorted(lines, key=lambda line: line[0].ratio):
        sizes = "; ".join(" × ".join(f"{part:,}" for part in np.atleast_1d(size)) for size in feature.sizes)
        cells = sizes, "; ".join(f"{own.seconds:.2g}" for own in runs), "; ".join(own.text for own in runs)
        memory = f"{max(own.megabytes for own in runs):,.0f}" * (feature.interface not in ("command", "Python"))
        print_row(feature.name, feature.interface, feature.peer, *cells, memory, worst.profile)
    print(f"\nSeed {options.seed}, in {(time.perf_counter() - began) / 60:.0f} minutes.")
    sys.exit(not all(own.agrees for *_, runs in lines for own in runs))


if __name__ == "__main__":
    main()
