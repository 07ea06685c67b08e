"""Small models with weights large enough that every branch shows in the result."""

import torch

from transposer_hf import TransposerConfig, TransposerModel

# Every option that ModernBERT's and ELECTRA's students need.
MODERN = {
    "norm_first": True,
    "final_norm": True,
    "gated_feed_forward": True,
    "head_activation": "silu",
    "embedding_size": 16,
}
MIXERS = {
    "transposition": {},
    "paper": {"mixers": "paper", "positions": "sinusoidal"},
    "attention": {"mixers": "attention", "positions": "learned"},
    "hybrid": {"mixers": ["transposition", "attention"]},
    "modern": MODERN,
}
VOCABULARY = 40


def config(**options):
    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 24,
        "num_hidden_layers": 2,
        "intermediate_size": 32,
        "num_heads": 3,
        "num_slots": 5,
        "kernel_size": 7,
        "window_size": 32,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    }
    return TransposerConfig(**shape | options)


def build(kind=TransposerModel, **options):
    torch.manual_seed(0)
    model = kind(config(**options)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model


def texts(*lengths, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(1, VOCABULARY, (length,), generator=generator) for length in lengths]


def pad(rows, side="right", extra=0):
    """Padding is made of real words here, so that only the mask tells it apart."""
    width = max(map(len, rows)) + extra
    ids = torch.stack(texts(*[width] * len(rows), seed=1))
    mask = torch.zeros_like(ids)
    for i, row in enumerate(rows):
        order = {"right": torch.arange(width), "left": torch.arange(width).flip(0), "inside": torch.randperm(width)}
        places = order[side][: len(row)].sort().values
        ids[i, places], mask[i, places] = row, 1
    return {"input_ids": ids, "attention_mask": mask}
