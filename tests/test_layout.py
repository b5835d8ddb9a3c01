"""Each package imports only those below it, and neither modules nor packages import each other."""

import ast
import graphlib
import json
from collections import defaultdict
from importlib.util import resolve_name

import pytest
from helpers import ROOT, start_python, wait_for_exit

LAYERS = [
    "commands",
    "ui",
    "training",
    "evaluation",
    "data",
    "editing",
    "pipeline",
    "selection",
    "faces",
    "models",
    "hub",
    "image_io",
    "utils",
    "messages",
    "errors",
]


def read_imports(root):
    """Return the modules of the package that each one imports, by relative or absolute name."""
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (root / "inpaint_models").rglob("*.py")
    }
    graph = {}
    for name, path in paths.items():
        targets = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                targets |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                package = ".".join(path.relative_to(root).parent.parts)
                module = resolve_name("." * node.level + (node.module or ""), package)
                members = [alias.name for alias in node.names if alias.name != "__version__"]
                targets |= {f"{module}.{member}" if f"{module}.{member}" in paths else module for member in members}
        graph[name] = targets & paths.keys()
    # The top `__init__` exports the public names lazily, so it is above every layer.
    return {
        name: targets for name, targets in graph.items() if name not in ("inpaint_models", "inpaint_models.__main__")
    }


def find_upward_imports(graph):
    def get_rank(module):
        return LAYERS.index(module.split(".")[1]) if "." in module else -1

    return [(name, target) for name in graph for target in graph[name] if get_rank(target) < get_rank(name)]


def check_acyclic(graph):
    """Raise `CycleError` if the children of any package, with all their submodules, import each other."""
    siblings = defaultdict(set)
    for name, targets in graph.items():
        for target in targets:
            source_parts, target_parts = ([*module.split("."), "__init__"] for module in (name, target))
            depth = next((i for i, (a, b) in enumerate(zip(source_parts, target_parts)) if a != b), None)
            if depth is not None:
                siblings[".".join(source_parts[: depth + 1])].add(".".join(target_parts[: depth + 1]))
    return list(graphlib.TopologicalSorter(siblings).static_order())


def write_package(root, sources):
    for name, source in sources.items():
        (path := root / "inpaint_models" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    return read_imports(root)


def test_imports_point_down_and_have_no_cycle():
    graph = read_imports(ROOT)
    assert find_upward_imports(graph) == []
    assert "inpaint_models.pipeline.fill" in check_acyclic(graph)


@pytest.mark.parametrize(
    "source",
    [
        "import inpaint_models.ui.page",
        "from inpaint_models.ui import page",
        "from ..ui.page import x",
        "from inpaint_models import InpaintPipeline",
    ],
)
def test_upward_import_is_detected(tmp_path, source):
    assert (
        len(find_upward_imports(write_package(tmp_path, {"__init__.py": "", "ui/page.py": "", "hub/a.py": source})))
        == 1
    )


def test_package_cycle_without_a_module_cycle_is_detected(tmp_path):
    sources = {"ui/a.py": "from .sub import x", "ui/sub/x.py": "", "ui/sub/y.py": "from .. import a"}
    with pytest.raises(graphlib.CycleError):
        check_acyclic(write_package(tmp_path, sources))


def test_inference_imports_no_training_code():
    program = (
        "import json, sys, numpy as np; from inpaint_models import InpaintPipeline; import inpaint_models.commands.run;"
        "InpaintPipeline.from_pretrained('cf-cgan-faces')(np.zeros((64, 64, 3), np.uint8), np.eye(64, dtype=bool));"
        "print(json.dumps(list(sys.modules)))"
    )
    modules = set(json.loads(wait_for_exit(start_python("-c", program)).splitlines()[-1]))
    assert "inpaint_models.faces" in modules
    assert modules.isdisjoint({"inpaint_models.training", "inpaint_models.evaluation", "datasets", "timm", "gradio"})
