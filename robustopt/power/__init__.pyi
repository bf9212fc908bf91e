from .adequacy import add_adequacy_cuts
from .case import Case, read_case
from .checker import check_schedule, line_flows, schedule_cost
from .comparison import Comparison, HistorySettings
from .data_driven import compare_on_history
from .history import History, read_history
from .model import build_model
from .network import Network, read_network
from .records import CaseError
from .robust import build_problem
from .run import unit_commitment
from .schedule import Schedule
from .settings import Settings
from .study import Study, read_study
from .sweep import budget_sweep

__all__ = [
    "Case",
    "CaseError",
    "Comparison",
    "History",
    "HistorySettings",
    "Network",
    "Schedule",
    "Settings",
    "Study",
    "add_adequacy_cuts",
    "budget_sweep",
    "build_model",
    "build_problem",
    "check_schedule",
    "compare_on_history",
    "line_flows",
    "read_case",
    "read_history",
    "read_network",
    "read_study",
    "schedule_cost",
    "unit_commitment",
]
