"""`convert`, from its arguments to the saved student."""

import json
import math
import random
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from datasets import Dataset
from huggingface_hub import ModelCard
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoTokenizer

from transposer_cli import main
from transposer_hf import convert, predict
from transposer_hf.data.corpus import Corpus
from transposer_hf.distill.batches import DistillationBatches
from transposer_hf.distill.losses import Recipe, relative_error
from transposer_hf.distill.student import first_student
from transposer_hf.distill.teacher import Teacher, auto_class
from transposer_hf.engine import budget, trainer
from transposer_hf.engine.arguments import training_arguments
from transposer_hf.model.configuration_transposer import HEADS
from transposer_hf.reports.conversion import summary, verdict
from transposer_hf.storage.sentence_files import named_prompts
from transposer_hf.workflows.convert import check_shape, read_source

from .teachers import WORDS, save_teacher

RECIPE = Recipe(tokens=128, learning_rate=3e-3)


def run(folder, text, steps, out="student", **options):
    args = training_arguments(folder, max_steps=steps, use_cpu=True, bf16=False, disable_tqdm=True)
    return convert(folder / "teacher", text, folder / out, recipe=RECIPE, args=args, **options)


@pytest.mark.parametrize("head", [None, *HEADS])
def test_an_exact_student_agrees_fully(head, tmp_path, text):
    save_teacher(tmp_path / "teacher", "distilbert", head)
    results = run(tmp_path, text, 1, keep_attention=[0, 1, 2])
    assert results["stages"] == {}
    assert results["agreement"]["value"] == pytest.approx(1)
    assert results["by_length"][0]["value"] == pytest.approx(1, abs=1e-4)
    assert AutoTokenizer.from_pretrained(tmp_path / "student").model_max_length == 66


@pytest.mark.parametrize(
    ("family", "head", "options", "mixers"),
    [
        ("mpnet", None, {}, ["transposition"] * 3),
        ("modernbert", "SequenceClassification", {"layers": 2}, ["transposition"] * 2),
        ("bert", "TokenClassification", {"keep_attention": [1]}, ["transposition", "attention", "transposition"]),
        ("electra", "MaskedLM", {"layers": 1}, ["transposition"]),
    ],
)
def test_training_brings_the_student_to_the_teacher(family, head, options, mixers, tmp_path, text):
    bert = save_teacher(tmp_path / "teacher", family, head)
    start = first_student(Teacher.open(tmp_path / "teacher"), len(mixers), options.get("keep_attention", ()))
    run(tmp_path, text, 80, **options)
    student = auto_class(head).from_pretrained(tmp_path / "student")
    unseen = [" ".join(random.Random(seed).choices(WORDS, k=6)) + "." for seed in range(1, 200)]
    batch = AutoTokenizer.from_pretrained(tmp_path / "student")(unseen, return_tensors="pt")
    before, after = ((model(**batch)[0] - bert(**batch)[0]).square().mean() for model in (start, student))
    assert after < before / 2
    assert student.config.layer_mixers == mixers
    assert student(torch.randint(56, (1, 700)))[0].isfinite().all()


@pytest.mark.parametrize("pooling", ["mean", "cls", "weightedmean"])
def test_a_sentence_transformer_keeps_its_modules_and_prompts(pooling, tmp_path, text):
    save_teacher(tmp_path / "bare")
    parts = [
        modules.Transformer(str(tmp_path / "bare")),
        modules.Pooling(16, pooling),
        modules.Dense(16, 8),
        modules.Normalize(),
    ]
    teacher = SentenceTransformer(modules=parts, prompts={"query": "w1 w2 "}, device="cpu")
    teacher.save(str(tmp_path / "teacher"), create_model_card=False)
    run(tmp_path, text, 1, keep_attention=[0, 1, 2])
    texts = ["w3 w4 w5", "w9"]
    ours = SentenceTransformer(str(tmp_path / "student"), device="cpu").encode(texts, prompt_name="query")
    np.testing.assert_allclose(ours, teacher.encode(texts, prompt_name="query"), atol=1e-4)


def test_no_length_limit_is_carried_over(tmp_path, text):
    save_teacher(tmp_path / "bare")
    SentenceTransformer(str(tmp_path / "bare"), device="cpu").save(str(tmp_path / "teacher"), create_model_card=False)
    (tmp_path / "teacher/sentence_bert_config.json").write_text('{"max_seq_length": 32, "do_lower_case": false}')
    AutoTokenizer.from_pretrained(tmp_path / "bare").save_pretrained(tmp_path / "teacher")
    run(tmp_path, text, 2)
    student, long = tmp_path / "student", "w1 " * 3000
    saved = json.loads((student / "tokenizer.json").read_text())
    assert saved["truncation"] is saved["padding"] is None
    assert not hasattr(AutoConfig.from_pretrained(student), "max_position_embeddings")
    assert len(AutoTokenizer.from_pretrained(student)(long, truncation=True, padding="max_length").input_ids) == 3002
    assert len(SentenceTransformer(str(student), device="cpu").encode(long, output_value="token_embeddings")) == 3002


def save_sentence_transformer(folder, cut):
    save_teacher(folder / "bare")
    SentenceTransformer(str(folder / "bare"), device="cpu").save(str(folder / "teacher"), create_model_card=False)
    (folder / "teacher/sentence_bert_config.json").write_text(json.dumps({"max_seq_length": cut}))


def test_given_prompts_are_learned_measured_and_saved(tmp_path, text, monkeypatch):
    save_sentence_transformer(tmp_path, 64)
    prompts, collate, starts = {"query": "w1 w1 w1 ", "document": "w2 w2 w2 "}, DistillationBatches.collate, {}

    def record(self, rows, *others):
        starts.setdefault(self.seed, set()).update(" ".join(row.tokens[1:4]) + " " for row in rows)
        return collate(self, rows, *others)

    monkeypatch.setattr(DistillationBatches, "collate", record)
    results = run(tmp_path, text, 4, prompt=list(prompts.values()))
    assert starts["0 distil"] > set(prompts.values()) < starts[0]
    student = SentenceTransformer(str(tmp_path / "student"), device="cpu")
    np.testing.assert_allclose(student.encode_query("w5"), student.encode("w1 w1 w1 w5"), atol=1e-6)
    np.testing.assert_allclose(student.encode_document("w5"), student.encode("w2 w2 w2 w5"), atol=1e-6)
    assert "'w2 w2 w2 ' (document)" in (tmp_path / "student/README.md").read_text()
    assert results["prompts"] == run(tmp_path, text, 1, "more", student=tmp_path / "student")["prompts"] == prompts
    assert named_prompts(["passage: ", "query: "]) == {"query": "query: ", "document": "passage: "}


def test_an_exact_copy_is_measured_against_the_teacher_as_it_is_run(tmp_path, text, monkeypatch):
    save_sentence_transformer(tmp_path, 16)
    long = " ".join(WORDS + WORDS)
    monkeypatch.setattr("transposer_hf.distill.batches.running_text", lambda *_: long)
    results = run(tmp_path, text, 1, keep_attention=[0, 1, 2])
    student, teacher = (SentenceTransformer(str(tmp_path / name), device="cpu") for name in ("student", "teacher"))
    rows = {row["tokens"]: row["value"] for row in results["by_length"]}
    assert list(rows) == [16, 32, 66] and rows[16] == pytest.approx(1) and rows[66] < 0.999
    assert rows[66] == pytest.approx(student.similarity(student.encode(long), teacher.encode(long)).item(), abs=1e-5)
    assert "(the teacher reads 16)" in summary(results)
    assert "can stay if its texts have at most 16 tokens" in verdict(results)


def test_a_poor_student_gets_advice_and_can_be_given_more_minutes(tmp_path, text):
    teacher = save_teacher(tmp_path / "teacher", "modernbert")
    first = run(tmp_path, text, 2, layers=1)
    assert first["agreement"]["verdict"] == "behind"
    assert "--student" in verdict(first) and "embed an existing index again" in verdict(first)
    run(tmp_path, text, 2, "same", student=tmp_path / "student", learning_rate=1e-12)
    before, same = (AutoModel.from_pretrained(tmp_path / name) for name in ("student", "same"))
    assert_close(same.state_dict(), before.state_dict())

    more = run(tmp_path, text, 30, student=tmp_path / "student", overwrite=True)
    assert list(more["stages"]) == ["fit", "distil", "distil-3"] and more["stages"]["distil-3"]["steps"] == 30
    ids = torch.randint(6, 56, (50, 8))
    errors = [
        relative_error(x(ids)[0], teacher(ids)[0]) for x in (before, AutoModel.from_pretrained(tmp_path / "student"))
    ]
    assert errors[1] < 0.9 * errors[0]
    save_teacher(tmp_path / "teacher")
    with pytest.raises(ValueError, match="other word embeddings"):
        run(tmp_path, text, 2, "other", student=tmp_path / "student")


def test_by_default_texts_reach_the_teachers_limit_and_joins_pass_it(tmp_path, text):
    save_teacher(tmp_path, "modernbert", positions=2046)
    teacher, corpus = Teacher.open(tmp_path), Corpus([read_source(text)])
    mix = Recipe.default(teacher, 3, torch.device("cpu")).mix
    long, joins = (DistillationBatches(corpus, teacher, {kind: mix[kind]}, tokens=1) for kind in ("long", "join"))
    lengths = [long[number]["input_ids"].shape[1] for number in range(30)]
    assert 512 <= min(lengths) < 700 and 1700 < max(lengths) <= 2048
    assert all(2048 < joins[number]["joined_mask"].sum() < 6000 for number in range(5))
    assert len(DistillationBatches(corpus, teacher, {"long": 1}, tokens=1, rows=32)[0]["input_ids"]) == 1


def test_a_few_lines_of_text_get_no_verdict(tmp_path, text):
    save_teacher(tmp_path / "teacher")
    text.write_text("\n".join(text.read_text().splitlines()[:30]))
    assert "Too little text" in verdict(run(tmp_path, text, 1, keep_attention=[0, 1, 2]))


def test_a_pair_teacher_is_recorded_and_a_join_that_cannot_fit_is_not(tmp_path, text):
    save_teacher(tmp_path / "teacher")
    save_teacher(tmp_path / "cross", head="SequenceClassification")
    recipe = replace(RECIPE, pair_teacher=str(tmp_path / "cross"), mix={"pair": 1, "join": 1})
    args = training_arguments(tmp_path, max_steps=4, use_cpu=True)
    results = convert(
        tmp_path / "teacher", text, tmp_path / "out", layers=1, keep_attention=[0], recipe=recipe, args=args
    )
    assert (results["recipe"]["pair_teacher"], results["recipe"]["mix"]) == ("cross", {"pair": 1})  # no join would fit


def test_a_stage_without_a_share_is_left_out(tmp_path, text):
    save_teacher(tmp_path / "teacher")
    results = convert(tmp_path / "teacher", text, tmp_path / "out", minutes=0.001, recipe=replace(RECIPE, fit_share=0))
    assert list(results["stages"]) == ["distil"]


@pytest.mark.parametrize(("family", "head"), [("bert", None), ("distilbert", None), ("roberta", "MaskedLM")])
def test_predict_embeds_an_exact_student_as_its_teacher(family, head, tmp_path, text):
    save_teacher(tmp_path / "teacher", family, head)
    run(tmp_path, text, 1, keep_attention=[0, 1, 2])
    for name in ("teacher", "student"):
        predict(tmp_path / name, text, tmp_path / f"{name}.json")
    rows = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("teacher", "student"))
    np.testing.assert_allclose(*([row["embedding"] for row in table] for table in rows), atol=1e-4)


def test_a_large_source_is_sampled_by_the_text_that_is_read(monkeypatch):
    table = Dataset.from_dict({"text": [f"row {number:06}" for number in range(5000)], "html": ["x" * 500] * 5000})
    monkeypatch.setattr("transposer_hf.workflows.convert.MOST_CHARACTERS", 10_000)
    assert len(read_source(table).passages) == 1000
    assert len(read_source(table.shuffle(0).select(range(700))).passages) == 700


def test_a_resumed_run_spends_only_the_minutes_that_are_left(tmp_path, text, monkeypatch):
    save_teacher(tmp_path / "teacher")
    step, clock = budget.Budget.on_step_end, [0]

    def take_a_second(*args, **kwargs):
        clock[0] += 1
        if clock[0] == 12:
            raise KeyboardInterrupt
        step(*args, **kwargs)

    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    monkeypatch.setattr(budget.Budget, "on_step_end", take_a_second)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, text, -1, minutes=1 / 3)
    stages = run(tmp_path, text, -1, minutes=1 / 3)["stages"]
    assert (stages["fit"]["steps"], stages["distil"]["steps"], clock[0]) == (3, 17, 21)


def test_an_interrupted_run_ends_with_the_same_weights(tmp_path, text, monkeypatch):
    save_teacher(tmp_path / "teacher")
    whole = run(tmp_path, text, 20, out="whole")
    step, steps = budget.Budget.on_step_end, []

    def interrupt(*args, **kwargs):
        steps.append(args[2].global_step)
        if len(steps) in (2, 12):  # once in each stage
            raise KeyboardInterrupt
        step(*args, **kwargs)

    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    monkeypatch.setattr(budget.Budget, "on_step_end", interrupt)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, text, 20)
    resumed = run(tmp_path, text, 20)
    assert len(steps) == 22
    assert resumed["stages"]["distil"]["tokens"] == whole["stages"]["distil"]["tokens"]
    assert_close(*(AutoModel.from_pretrained(tmp_path / name).state_dict() for name in ("student", "whole")))


def test_the_command_reports_and_writes_a_card(tmp_path, text, capsys):
    save_teacher(tmp_path / "teacher", head="SequenceClassification")
    (tmp_path / "teacher/README.md").write_text("---\nlicense: mit\n---\n")
    command = ["convert", str(tmp_path / "teacher"), "--data", str(text), "--out", str(tmp_path / "student")]
    assert main([*command, "--minutes", "0.01"]) == 0
    results, card = (
        json.loads((tmp_path / "student/results.json").read_text()),
        ModelCard.load(tmp_path / "student/README.md"),
    )
    assert results["stages"]["distil"]["steps"] >= 1
    printed = capsys.readouterr().out
    for figure in (f"{results['agreement']['value']:.3f}", f"{results['speed']['sentences, shuffled']:.2f}x"):
        assert figure in printed and figure in card.text
    assert verdict(results) in " ".join(printed.split()) and verdict(results) in card.text
    assert card.data.license == "mit" and "converted from teacher" in card.text and str(tmp_path) not in str(card)
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_the_command_takes_prompts_and_an_earlier_student(tmp_path, text, capsys):
    save_teacher(tmp_path / "teacher")
    command = ["convert", str(tmp_path / "teacher"), "--data", str(text), "--minutes", "0.001", "--out"]
    assert main([*command, str(tmp_path / "first"), "--prompt", "w1 ", "w2 "]) == 0
    assert main([*command, str(tmp_path / "second"), "--student", str(tmp_path / "first")]) == 0
    results = json.loads((tmp_path / "second/results.json").read_text())
    assert results["prompts"] == {"query": "w1 ", "document": "w2 "} and "distil-3" in results["stages"]
    assert " ".join(capsys.readouterr().out.split()).count("'w1 ' (query), 'w2 ' (document)") == 2


def test_two_processes_share_a_budget_of_minutes(tmp_path, text, in_two_processes):
    save_teacher(tmp_path / "teacher", head="SequenceClassification")
    in_two_processes("convert", "teacher", "--data", text, "--out", "student", "--minutes", 0.03)
    results = json.loads((tmp_path / "student/results.json").read_text())
    assert "processes: 2" in results["device"]
    assert results["stages"]["distil"]["tokens"] >= 2 * 1024 * results["stages"]["distil"]["steps"]


@pytest.mark.parametrize(
    ("family", "fields", "options", "message"),
    [
        ("albert", {}, {}, "albert. These can be converted: BERT and MiniLM, CamemBERT, .*, ModernBERT, MPNet, "),
        ("bert", {"position_embedding_type": "relative_key"}, {}, "relative positions"),
        ("modernbert", {}, {"keep_attention": [0]}, "not possible for ModernBERT: its attention has rotary"),
        ("mpnet", {}, {"keep_attention": [0]}, "not possible for MPNet"),
        ("bert", {}, {"student": "mini", "layers": 2}, "Leave out --layers"),
        ("bert", {}, {"student": "mini"}, "mini has 6 layers"),
        ("bert", {"is_decoder": True}, {}, "decoder"),
        ("bert", {}, {"layers": 4}, "--layers is 4"),
        ("bert", {}, {"layers": 2, "keep_attention": [2]}, "0 to 1"),
        ("bert", {}, {"minutes": math.nan}, "--minutes"),
    ],
)
def test_refusals_come_before_the_data_or_the_weights_are_read(family, fields, options, message, tmp_path):
    AutoConfig.for_model(family, num_hidden_layers=3, **fields).save_pretrained(tmp_path / "teacher")
    with pytest.raises(ValueError, match=message):
        convert(tmp_path / "teacher", "missing.txt", tmp_path / "student", **options)
    assert not (tmp_path / "student").exists()


@pytest.mark.parametrize(
    ("names", "options"),
    [(("question", "answer"), {}), (("Query", "positive"), {}), (("a", "b"), {"text": ["a"], "pair": "b"})],
)
def test_queries_are_read_with_their_documents(names, options):
    table = Dataset.from_dict(dict(zip(names, (["Who came?"], ["Ada came."]), strict=True)))
    assert read_source(table, **options).pairs == [("Who came?", "Ada came.")]


def test_a_students_files_are_saved_without_looking_for_the_teachers_again(tmp_path, monkeypatch, bert_folder):
    folder = shutil.copytree(bert_folder, tmp_path / "teacher")
    (folder / "LICENSE").write_text("Free to use.")
    teacher = Teacher.open(folder)
    monkeypatch.setattr("transposer_hf.storage.files.find_file", lambda *_: pytest.fail("It may need the Hub."))
    teacher.save_tokenizer_and_modules(first_student(teacher, *check_shape(folder, None, (), None)), tmp_path / "out")
    assert (tmp_path / "out" / "LICENSE").read_text() == "Free to use."
