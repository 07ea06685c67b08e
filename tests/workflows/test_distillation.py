"""The parts of `convert`: the first student, its batches, and the losses that it learns from."""

import pytest
import torch
import transformers
from torch.testing import assert_close

from transposer_hf.data.corpus import Corpus
from transposer_hf.distill.batches import DistillationBatches
from transposer_hf.distill.losses import Distiller, Recipe, relative_error
from transposer_hf.distill.student import first_student
from transposer_hf.distill.teacher import Teacher
from transposer_hf.workflows.convert import read_source

from .teachers import save_teacher

RECIPE = Recipe(tokens=128, learning_rate=3e-3)


@pytest.mark.parametrize(
    ("head", "layers", "inner_weight", "multiple"),
    [(None, 1, 0, 1), (None, 2, 1, 1 / 3), ("SequenceClassification", 1, 1, 1 / 3)],
)
def test_only_a_shallow_embedder_is_free_to_leave_the_teachers_weights(head, layers, inner_weight, multiple, tmp_path):
    save_teacher(tmp_path / "teacher", head=head)  # of three layers
    teacher = Teacher.open(tmp_path / "teacher")
    student, recipe = first_student(teacher, layers), Recipe.default(teacher, layers, torch.device("cpu"))
    rates, layer = Distiller(student, teacher, recipe, fit=False).rates(), student.base_model.layers[0]
    assert recipe.inner_weight == inner_weight
    assert rates[layer.up.weight] / rates[layer.mixer.write.weight] == pytest.approx(multiple)


def test_recomputing_the_layers_of_a_large_batch_keeps_the_gradients(tmp_path, text, monkeypatch):
    save_teacher(tmp_path, "modernbert")
    teacher = Teacher.open(tmp_path)
    student = first_student(teacher, 3)
    batch = DistillationBatches(Corpus([read_source(text)]), teacher, {"join": 1}, tokens=100)[0]

    def gradients():
        loss = Distiller(student, teacher, Recipe(tokens=1), fit=False)(**batch)["loss"]
        return torch.autograd.grad(loss, list(student.parameters()))

    expected = gradients()
    monkeypatch.setattr("transposer_hf.distill.losses.RECOMPUTE_MIN_TOKENS", 0)
    assert_close(gradients(), expected)


def test_kept_attention_is_not_disturbed_by_fitting(tmp_path):
    save_teacher(tmp_path)
    teacher = Teacher.open(tmp_path)
    student = first_student(teacher, 3, [1])
    rates = Distiller(student, teacher, RECIPE, fit=True).rates()
    assert set(rates) == {*student.layers[0].mixer.parameters(), *student.layers[2].mixer.parameters()}


@pytest.mark.parametrize("head", ["MaskedLM", None])
def test_only_a_masked_model_learns_from_masks(head, tmp_path, text):
    save_teacher(tmp_path, head=head)
    batch = DistillationBatches(Corpus([read_source(text)]), Teacher.open(tmp_path), RECIPE.mix, tokens=4000)[0]
    share = (batch["input_ids"] == 4).sum() / batch["attention_mask"].sum()
    assert 0.05 < share < 0.1 if head else share == 0


def test_a_join_is_one_text_to_the_student_and_many_to_the_teacher(tmp_path, text):
    save_teacher(tmp_path, "distilbert")
    teacher = Teacher.open(tmp_path)
    batch = DistillationBatches(Corpus([read_source(text)]), teacher, {"join": 1}, tokens=900)[0]
    alone = [row[mask == 1] for row, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)]
    student, count = first_student(teacher, 3, ()), len(alone) // len(batch["joined_mask"])
    ours, theirs = [], []
    for start in range(0, len(alone), count):
        rows = alone[start : start + count]
        parts = [slice(row is not rows[0], None if row is rows[-1] else -1) for row in rows]
        ours.append(student(torch.cat([row[part] for row, part in zip(rows, parts, strict=True)])[None])[0][0])
        theirs += [teacher.model(row[None])[0][0, part] for row, part in zip(rows, parts, strict=True)]
    distiller = Distiller(student, teacher, Recipe(inner_weight=0, output_weight=0), fit=False)
    assert len(ours) > 1 and len(ours[0]) > teacher.limit
    assert_close(distiller(**batch)["loss"], relative_error(torch.cat(ours), torch.cat(theirs)))


def test_a_pair_teacher_changes_what_pairs_teach_and_nothing_else(tmp_path, text):
    save_teacher(tmp_path / "teacher")
    save_teacher(tmp_path / "cross", head="SequenceClassification")
    save_teacher(tmp_path / "shallow", num_hidden_layers=2)
    teacher, corpus = Teacher.open(tmp_path / "teacher"), Corpus([read_source(text)])
    student, cross = first_student(teacher, 3, ()), teacher.load_pair_teacher(tmp_path / "cross")
    for kind in ("pair", "sentence"):
        batch = DistillationBatches(corpus, teacher, {kind: 1}, tokens=100)[0]
        plain, taught = (Distiller(student, teacher, RECIPE, False, x)(**batch) for x in (None, cross))
        assert taught["loss"] > plain["loss"] if kind == "pair" else taught["loss"] == plain["loss"]
    with pytest.raises(ValueError, match="depth"):
        teacher.load_pair_teacher(tmp_path / "shallow")


def test_a_pretraining_checkpoint_keeps_its_masked_head(tmp_path):
    config = save_teacher(tmp_path).config
    bert, ids = transformers.BertForPreTraining(config).eval(), torch.randint(2, 56, (1, 9))
    bert.save_pretrained(tmp_path)
    assert_close(
        first_student(Teacher.open(tmp_path), 3, range(3))(ids).logits, bert(ids).prediction_logits, atol=1e-4, rtol=0
    )


def test_an_unknown_head_is_not_dropped(tmp_path):
    config = save_teacher(tmp_path, head="SequenceClassification").config
    config.architectures = ["BertForMyLabels"]
    config.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"unknown head, such as classifier\.bias"):
        Teacher.open(tmp_path)
