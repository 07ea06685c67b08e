"""Does a passage keep its meaning among unrelated ones? Writes model_cards/mini/passages.json.

The opening 128 tokens of different Wikipedia articles are joined into one text. The figure is the mean cosine between
each token's state there and its state when its passage runs alone. Only the reach of the heads varies, not the weights.

Usage: python -m training.evaluation.passages
"""

from typing import Any

import torch
import torch.nn.functional as F
from transformers import AutoModel

from transposer_hf.storage.files import write_json
from transposer_hf.storage.loading import load_model, load_tokenizer

from ..jobs import CARDS, parser, provenance
from ..sources import MOST_ARTICLES, load

PASSAGE, LENGTHS = 128, (2048, 16384)
REACHES: dict[str, dict[str, Any]] = {
    "as configured": {},
    "all heads global": {"num_global_heads": 12},
    "no head global": {"num_global_heads": 0},
}


@torch.no_grad()
def main() -> None:
    options = parser(__doc__, jobs=False).parse_args()
    articles = load("wikipedia", options.data_root)["train"][MOST_ARTICLES : MOST_ARTICLES + 400]["text"]
    rows = load_tokenizer("mini")(articles, truncation=True, max_length=PASSAGE + 2).input_ids
    passages = torch.tensor([row for row in rows if len(row) == PASSAGE + 2][: max(LENGTHS) // PASSAGE])
    alone = load_model(AutoModel, "mini")(passages)[0][:, 1:-1].flatten(0, 1)

    cosines: dict[str, dict[int, float]] = {}
    for title, reach in REACHES.items():
        model, cosines[title] = load_model(AutoModel, "mini", **reach), {}
        for length in LENGTHS:
            words = passages[:, 1:-1].reshape(-1, length)
            texts = torch.cat([passages[: len(words), :1], words, passages[: len(words), -1:]], 1)
            joined = model(texts)[0][:, 1:-1].flatten(0, 1)
            cosines[title][length] = F.cosine_similarity(joined, alone).mean().item()
        print(title, cosines[title])
    write_json(CARDS / "mini" / "passages.json", {"cosines": cosines} | provenance())


if __name__ == "__main__":
    main()
