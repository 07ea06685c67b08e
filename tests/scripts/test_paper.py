"""The script behind docs/paper.md, with a few steps and seeds."""

import json
import shutil
from pathlib import Path

from training.evaluation import paper


def test_it_writes_its_results_figure_and_tables(tmp_path, monkeypatch, call_main):
    (tmp_path / "docs").mkdir()
    page = shutil.copy(paper.ROOT / "docs" / "paper.md", tmp_path / "docs")
    for name, value in {"ROOT": tmp_path, "FOLDER": tmp_path / "docs" / "paper", "STEPS": 1}.items():
        monkeypatch.setattr(paper, name, value)
    call_main(paper, "--seeds", 2)
    assert json.loads((paper.FOLDER / "results.json").read_text())["means"].keys() == paper.SETTINGS.keys()
    assert (paper.FOLDER / "experiment.png").read_bytes().startswith(b"\x89PNG")
    # The paper's layer has two matrices of 384 x 32, and no token sees another.
    assert "| paper | 24,576 | 0% | 8.0 |" in Path(page).read_text(encoding="utf-8")
