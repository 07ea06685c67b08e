"""Imports run one way, from the commands down to the model."""

import ast
import re
import runpy
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parent.parent
LEVELS = [
    ["model", "terminal"],
    ["storage", "data"],
    ["tasks", "runtime"],
    ["engine"],
    ["distill", "pretraining", "reports"],
    ["workflows"],
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}
FOLDERS = sorted(path.parent.name for path in (ROOT / "transposer_hf").glob("*/__init__.py"))


def imports(source, package):
    """The full name of everything imported: `from .. import x` in transposer_hf.data gives transposer_hf.x."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def forbidden(names, part):
    """Those of the package's own names that lie above the part. Its `__init__` lies above every part."""
    ours = [name for name in names if name.partition(".")[0] == "transposer_hf"]
    return {name for name in ours if LEVEL.get([*name.split("."), ""][1], len(LEVELS)) > LEVEL[part]}


@pytest.mark.parametrize("part", FOLDERS)
def test_a_part_imports_nothing_above_it(part):
    names = {
        name
        for path in (ROOT / "transposer_hf" / part).rglob("*.py")
        for name in imports(path.read_text(encoding="utf-8"), ".".join(path.relative_to(ROOT).parts[:-1]))
    }
    libraries = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
    assert libraries.isdisjoint({"training", "benchmarks", "transposer_cli"})
    assert not forbidden(names, part)
    if part == "model":  # its files travel with each checkpoint
        assert libraries <= {"numpy", "torch", "transformers", "huggingface_hub", "transposer_hf"}


@pytest.mark.parametrize("line", ["from .. import pretrained", "from .. import engine", "import transposer_hf"])
def test_an_import_through_the_package_is_seen(line):
    assert forbidden(imports(line, "transposer_hf.data"), "data")


def test_the_models_code_names_the_version_that_transformers_4_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(__version__="4.57.6"))
    (oldest,) = re.findall(r'"transformers>=([\d.]+)', (ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    with pytest.raises(ImportError, match=f"needs transformers {oldest} or later, and 4.57.6 is installed"):
        runpy.run_path(ROOT / "transposer_hf/model/configuration_transposer.py")


def test_help_needs_no_library():
    script = "import sys; sys.modules['torch'] = None; import transposer_cli; transposer_cli.main(['--help'])"
    assert "finetune" in subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
