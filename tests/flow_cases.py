"""Small MATPOWER cases with generators and costs."""

import numpy as np
from small_cases import matpower

TRIANGLE = [(1, 2, 0.1, 0), (2, 3, 0.1, 0), (1, 3, 0.1, 80)]


def case_text(loads, branches, units):
    """Each unit is (bus, most MW, the gencost row from n on), with a negative n for piecewise costs."""
    width = max(len(unit) for unit in units)
    gen = [f"{bus} 0 0 200 -200 1 100 1 {most} 0;" for bus, most, *_ in units]
    costs = [
        " ".join(map(str, [1 + (u[2] > 0), 0, 0, abs(u[2]), *u[3:], *[0] * (width - len(u))])) + ";" for u in units
    ]
    return "\n".join([matpower(loads, branches), "mpc.gen = [", *gen, "];", "mpc.gencost = [", *costs, "];"])


SMALL = case_text({1: 0, 2: 0, 3: 150}, TRIANGLE, [(1, 200, 2, 10, 0), (2, 200, 2, 30, 0)])


def random_case(seed):
    """A ring with chords, taps, shifts, a dead branch, a shunt, and every kind of cost."""
    rng = np.random.default_rng(seed)
    pairs = [*((k, k % 7 + 1) for k in range(1, 8)), (1, 4), (2, 6), (3, 5)]
    branches = [
        (
            *p,
            rng.uniform(0.05, 0.2),
            rng.choice([0, 45, 60]),
            rng.choice([0, 1.03]),
            rng.choice([0, 1]),
            int(p != (3, 5)),
        )
        for p in pairs
    ]
    units = [
        (1, 200, 3, 0.01 * (seed % 2), 10, 5),
        (3, 90, 3, 0.05 * (seed % 2), 25, 0),
        (6, 150, 2, 40, 0),
        (4, 80, 2, 60, 0),
    ]
    units += [(5, 60, -3, 0, 0, 30, 450, 60, 1800)] * (seed % 3 == 0)
    text = case_text(dict(enumerate(rng.integers(15, 45, 7).tolist(), 1)), branches, units)
    return text.replace("\t0\t0\t0\t1\t1\t0\t230", "\t4\t2\t3\t1\t1\t0\t230", 2)
