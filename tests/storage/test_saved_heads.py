import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from datasets import Dataset
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, pipeline
from transformers.models.auto import modeling_auto

from transposer_hf import finetune
from transposer_hf.storage.heads import generates_text, head_of, logits_layer
from transposer_hf.tasks import task_of

CLASSES = {
    "SequenceClassification": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    "TokenClassification": modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
    "QuestionAnswering": modeling_auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES,
}
# Every family with a masked language model, and the text encoders that were pretrained in another way.
ENCODERS = {*modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, "canine", "layoutlmv3", "lilt", "markuplm", "xlnet"}
ENCODERS -= {"perceiver"}  # its head is inside its base model, and is found by running it
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.mark.parametrize("head", CLASSES)
def test_every_encoder_family_has_its_head_found(head):
    families = sorted(ENCODERS & set(CLASSES[head]))
    assert len(families) > 35
    for family in families:
        config = AutoConfig.for_model(family, num_labels=2 if head == "QuestionAnswering" else 7, vocab_size=200_000)
        if family != "funnel":
            config.num_hidden_layers = 1
        with torch.device("meta"):
            model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
        layer = logits_layer(model)
        name = next(name for name, module in model.named_modules() if module is layer)
        assert layer.out_features == config.num_labels and layer.bias is not None, family
        assert not name.startswith(f"{model.base_model_prefix}."), family
        config.architectures = [type(model).__name__]
        assert head_of(config) == head_of(config, has_pooling=True) == head, family
        assert task_of(config) is not None and not generates_text(config), family


@pytest.mark.parametrize(
    ("family", "architecture", "alone", "with_pooling"),
    [
        ("bert", "BertModel", None, None),
        ("mpnet", "MPNetForMaskedLM", "MaskedLM", None),
        ("bert", "BertForPreTraining", "MaskedLM", None),
        ("transposer", "TransposerForMaskedLM", "MaskedLM", "MaskedLM"),
    ],
)
def test_a_pooling_module_outranks_only_a_leftover_masked_head(family, architecture, alone, with_pooling):
    config = AutoConfig.for_model(family, architectures=[architecture])
    assert (head_of(config), head_of(config, has_pooling=True)) == (alone, with_pooling)


class HeadFirst(nn.Module):
    """The head is registered first, beside an unused layer and a hidden one of the same width."""

    def __init__(self, ending):
        super().__init__()
        torch.manual_seed(0)
        self.unused, self.out, self.hidden = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(8, 3)
        self.words, self.dropout, self.ending = nn.Embedding(8, 8), nn.Dropout(0.5), ending

    def forward(self, input_ids, attention_mask):
        return {"logits": self.ending(self.out(self.dropout(self.hidden(self.words(input_ids).sum(1)).tanh())))}


@pytest.mark.parametrize("ending", [lambda x: x, lambda x: F.log_softmax(x, -1), lambda x: 5 * x])
def test_any_modules_head_is_found_by_running_it(ending):
    model = HeadFirst(ending)
    model.words.eval()
    assert logits_layer(model) is model.out
    assert model.dropout.training and not model.words.training


def test_a_layer_that_does_not_scale_the_logits_is_never_taken():
    with pytest.raises(ValueError, match=r"No nn\.Linear of HeadFirst"):
        logits_layer(HeadFirst(torch.sigmoid))


def test_a_head_as_wide_as_the_encoder_is_told_from_the_layer_before_it():
    config = AutoConfig.for_model("camembert", vocab_size=8, num_labels=16, initializer_range=0.5, **SMALL)
    model = AutoModelForSequenceClassification.from_config(config)
    assert logits_layer(model) is model.classifier.out_proj


def test_an_xlm_roberta_regressor_is_saved_on_its_labels_scale(tmp_path, word_tokenizer):
    torch.manual_seed(0)
    config = AutoConfig.for_model("xlm-roberta", vocab_size=len(word_tokenizer), pad_token_id=0, **SMALL)
    AutoModel.from_config(config).save_pretrained(tmp_path / "base")
    word_tokenizer.save_pretrained(tmp_path / "base")
    cues = [("bad", 1000), ("good", 1500)]
    rows = [{"text": f"{cue} w{i % 12} w{i // 12}", "label": label + i / 10} for i in range(80) for cue, label in cues]
    options = {"epochs": 12, "learning_rate": 5e-3, "batch_size": 16}
    finetune(Dataset.from_list(rows), tmp_path / "out", model=tmp_path / "base", **options)
    outputs = pipeline("text-classification", str(tmp_path / "out"))(["bad w1 w2", "good w1 w2"])
    np.testing.assert_allclose([output["score"] for output in outputs], [1000, 1500], atol=100)
