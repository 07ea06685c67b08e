"""Tiny random teachers of any family and head."""

import torch
from transformers import AutoConfig, BertTokenizer

from transposer_hf.distill.teacher import auto_class

WORDS = [f"w{number}" for number in range(50)]
OWN_SHAPES = {
    "electra": {"embedding_size": 12},
    "modernbert": {
        "classifier_activation": "silu",
        **dict.fromkeys(("bos_token_id", "cls_token_id"), 2),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), 3),
    },
}


def save_teacher(folder, family="bert", head=None, positions=64, **options):
    vocabulary = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS]
    shape = {
        "hidden_size": 16,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "max_position_embeddings": positions + 2,
    }
    shape["hidden_dim" if family == "distilbert" else "intermediate_size"] = 24
    shape |= OWN_SHAPES.get(family, {})
    if head in ("SequenceClassification", "TokenClassification"):
        shape["id2label"] = {0: "O", 1: "B-X", 2: "I-X"}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, vocab_size=len(vocabulary), pad_token_id=1, **shape | options)
    model = auto_class(head).from_config(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.add_((0.02 if "position" in name else 0.2) * torch.randn_like(weight))
    model.save_pretrained(folder)
    tokenizer = BertTokenizer({word: number for number, word in enumerate(vocabulary)}, model_max_length=positions)
    if family in ("distilbert", "modernbert", "mpnet"):
        tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = ["input_ids", "attention_mask"]
    tokenizer.backend_tokenizer.enable_truncation(20)
    tokenizer.backend_tokenizer.enable_padding(length=20)
    tokenizer.save_pretrained(folder)
    return model
