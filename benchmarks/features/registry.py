"""``make(rng, size)`` gives our side and the peer's, each of which returns one number."""

from collections.abc import Callable
from typing import NamedTuple


class Feature(NamedTuple):
    name: str
    interface: str
    peer: str
    sizes: tuple
    make: Callable
    tolerance: float = 1e-6


FEATURES = []


def feature(name, interface, peer, *sizes, tolerance=1e-6):
    return lambda make: FEATURES.append(Feature(name, interface, peer, sizes, make, tolerance)) or make
