"""Imports run one way: commands and scripts, then workflows, then tasks, reports and data, then the model."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {"model": set(), "data": set(), "tasks": {"model"}, "reports": {"tasks", "model"}}


def imports(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("part", [*MAY_IMPORT, "workflows"])
def test_a_part_imports_only_those_below_it(part):
    names = {name for path in (ROOT / "transposer_hf" / part).rglob("*.py") for name in imports(path)}
    libraries = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
    assert libraries.isdisjoint({"training", "benchmarks", "transposer_cli"})
    if part in MAY_IMPORT:
        assert {name.split(".")[1] for name in names if name.startswith("transposer_hf.")} <= {part, *MAY_IMPORT[part]}
    if part == "model":  # its files travel with each checkpoint
        assert libraries <= {"numpy", "torch", "transformers", "huggingface_hub", "transposer_hf"}


def test_help_needs_no_library():
    script = "import sys; sys.modules['torch'] = None; import transposer_cli; transposer_cli.main(['--help'])"
    assert "finetune" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
