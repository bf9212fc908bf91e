"""Each layer imports only from those before it, and the core stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import robustopt

ROOT = Path(robustopt.__file__).parent
LAYERS = [
    "errors",
    "interrupts",
    "output",
    "tables",
    "conic",
    "solvers",
    "sets",
    "ambiguity",
    "problem",
    "policies",
    "counterparts",
    "evaluation",
    "algorithms",
]
LAYERS += ["modeling", "models", "estimators", "finance", "power", "opf", "operations", "monitoring"]
LAYERS += ["experiments", "learning", "papers", "cli"]
SOURCES = {
    path: "papers" if path.parent.name == "papers" else path.relative_to(ROOT).parts[0]
    for path in sorted(ROOT.rglob("*.py"))
    if path.parent != ROOT
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", sorted(set(SOURCES.values())))
def test_imports_point_one_way(layer):
    used = {name for path in SOURCES if SOURCES[path] == layer for name in imports(path)}
    own = {"modeling" if name == "robustopt" else name.split(".")[1] for name in used if name.startswith("robustopt")}
    assert max(map(LAYERS.index, own)) <= LAYERS.index(layer)
    if layer != "solvers" and LAYERS.index(layer) < LAYERS.index("modeling"):
        assert not any(name.startswith("pyomo") for name in used)
    if layer == "power":
        assert not own & {"solvers", "problem", "policies", "counterparts", "evaluation", "algorithms"}
    if layer in ("experiments", "papers"):
        public = {"robustopt", "robustopt.estimators", "robustopt.monitoring"}
        public |= {"robustopt.interrupts", "robustopt.output", "robustopt.tables"}
        assert {name for name in used if name.startswith("robustopt") and "experiments" not in name} <= public


def printed(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip()


@pytest.mark.parametrize(
    ("statement", "unneeded"),
    [
        ("from robustopt import *", {"sklearn", "ot", "matplotlib", "torch"}),
        ("import robustopt.cli.main", {"numpy", "pydantic", "pyomo"}),
        ("from robustopt.opf import dc_opf, chance_opf; import robustopt.cli.opf_flows", {"pyomo", "matplotlib"}),
    ],
)
def test_importing_loads_only_what_is_used(statement, unneeded):
    assert printed(f"import sys; {statement}; print(sorted({unneeded} & set(sys.modules)))") == "[]"


@pytest.mark.parametrize("order", ["robustopt, pyomo.environ", "pyomo.environ, robustopt"])
def test_clarabel_is_registered_whichever_is_imported_first(order):
    assert printed(f"import {order}; print(type(pyomo.environ.SolverFactory('clarabel')).__name__)") == "ClarabelSolver"


def test_without_pytorch_learning_gives_the_install_hint():
    script = "import sys, robustopt; sys.modules['torch'] = None; import robustopt.learning"
    assert (
        'the extra "learning"' in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
