"""The script that converts, scores and times public teachers, with a tiny one."""

import json
from operator import methodcaller

from datasets import Dataset

from training.pages import students as page
from training.recipes import students

from ..workflows.teachers import WORDS, save_teacher


def test_a_student_is_converted_scored_timed_and_given_a_card(tmp_path, monkeypatch, call_main):
    texts = [" ".join(WORDS[start : start + 6]) + " ." for start in range(40)]
    ids = list(map(str, range(len(texts))))
    documents = Dataset.from_dict({"_id": ids, "title": [""] * len(ids), "text": texts})
    tables = dict.fromkeys(("wikipedia/train", "scifact_corpus/train", "scifact_queries/train"), documents)
    tables["scifact_qrels/test"] = Dataset.from_dict({"query-id": ids, "corpus-id": ids, "score": [1] * len(ids)})
    for name, table in tables.items():
        table.to_parquet(tmp_path / "data" / f"{name}.parquet")
    save_teacher(tmp_path / "teacher", "modernbert")
    search = students.Measure("scifact_qrels", "copies", "ndcg_at_10", methodcaller("retrieval"))
    monkeypatch.setattr(
        students, "STUDENTS", {"tiny": students.Student(str(tmp_path / "teacher"), ("wikipedia",), (search,))}
    )
    for module in (students, page):
        monkeypatch.setattr(module, "CARDS", tmp_path)

    def run(*words):
        call_main(students, "--data-root", tmp_path / "data", "--runs", tmp_path / "runs", "--minutes", 0.01, *words)

    run("--only", "convert|scifact")
    assert not (tmp_path / "tiny").exists()  # it is not yet timed
    run()
    results = json.loads((tmp_path / "tiny" / "results.json").read_text())
    assert "66 tokens, over the teacher as transformers loads it" in results["speed"]
    page.write_card("tiny", results)
    for text in (page.section({"tiny": results}), (tmp_path / "tiny" / "README.md").read_text()):
        assert r"| copies (ndcg\_at\_10) | 100.0 | 100.0 | 100.0% |" in text
