"""What everything.py times."""

from features import applications, commands, distributions, fits, policies, robust
from features.registry import FEATURES

__all__ = ["FEATURES", "applications", "commands", "distributions", "fits", "policies", "robust"]
