from .ambiguity.criteria import CVaR, Expectation, MeanCVaR
from .ambiguity.standard import AmbiguitySet, ChiSquare, KullbackLeibler, MeanCovariance, TotalVariation, Wasserstein
from .ambiguity.transport import Transport, transport
from .errors import ModelError, NoSolutionError, RobustOptError, RobustOptWarning, SetError, SolverError
from .modeling.blocks import chance_constraint, worst_case_expectation
from .modeling.calibration import RadiusChoice
from .modeling.distribution import Distribution
from .modeling.findings import Conflict, Distance, Violation
from .modeling.problem import Problem
from .modeling.pyros import from_pyros
from .modeling.result import Result
from .policies.policy import (
    Affine,
    DominatingSimplex,
    Exact,
    FastAffine,
    KAdaptable,
    Lifted,
    Nominal,
    Partitioned,
    PerSample,
    Policy,
    Static,
)
from .sets.fitting import CentralLimit, FittedSet, budget_for_violation, fit_set
from .sets.standard import Box, Budget, ConvexHull, Ellipsoid, Integers, NormBall, Polyhedron, Scenarios, UncertaintySet
from .solvers.control import Progress, Status
from .solvers.threads import limit_threads

__version__: str
__all__ = [
    "Affine",
    "AmbiguitySet",
    "Box",
    "Budget",
    "CVaR",
    "CentralLimit",
    "ChiSquare",
    "Conflict",
    "ConvexHull",
    "Distance",
    "Distribution",
    "DominatingSimplex",
    "Ellipsoid",
    "Exact",
    "Expectation",
    "FastAffine",
    "FittedSet",
    "Integers",
    "KAdaptable",
    "KullbackLeibler",
    "Lifted",
    "MeanCVaR",
    "MeanCovariance",
    "ModelError",
    "NoSolutionError",
    "Nominal",
    "NormBall",
    "Partitioned",
    "PerSample",
    "Policy",
    "Polyhedron",
    "Problem",
    "Progress",
    "RadiusChoice",
    "Result",
    "RobustOptError",
    "RobustOptWarning",
    "Scenarios",
    "SetError",
    "SolverError",
    "Static",
    "Status",
    "TotalVariation",
    "Transport",
    "UncertaintySet",
    "Violation",
    "Wasserstein",
    "budget_for_violation",
    "chance_constraint",
    "fit_set",
    "from_pyros",
    "limit_threads",
    "transport",
    "worst_case_expectation",
]
