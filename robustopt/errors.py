"""Every exception and warning that robustopt raises on purpose."""


class RobustOptError(Exception):
    """Base class of the library's errors."""


class ModelError(RobustOptError, ValueError):
    """A model, a declaration or an option cannot be used as given."""


class SetError(ModelError):
    """An uncertainty set is malformed, empty or unbounded."""


class NoSolutionError(RobustOptError):
    """A solution was asked of a result that has none."""


class SolverError(RobustOptError):
    """A solver is missing, does not accept the program, or failed on it."""


class VerificationError(SolverError):
    """A solver's answer failed a check against the model. ``Problem.solve`` retries, and reports it in the result."""


class RobustOptWarning(UserWarning):
    """The input is usable, but probably not what was meant."""
