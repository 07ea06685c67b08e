"""Export a model to ONNX, and check the graph against PyTorch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerBase
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from ..data.tables import Data, data_name, open_data, rows_to_score
from ..engine.runs import Run
from ..engine.scope import announce, command_scope
from ..reports.exporting import add_to_card
from ..runtime.batches import CPU_TOKENS, collate, split_by_tokens
from ..runtime.comparison import compare
from ..runtime.exported import GRAPH, Exported
from ..runtime.graphs import Served, write_graph
from ..runtime.int8 import quantise
from ..runtime.limits import saved_length_limit, table_size
from ..runtime.predictor import columns_for
from ..runtime.samples import SAMPLE_ROWS, SENTENCES
from ..storage.exports import EXPORT_RECORD, checksums
from ..storage.files import CARD, LICENCES, copy_files, find_files, write_json
from ..storage.heads import head_of
from ..storage.loading import as_encoder, load_config, load_model, load_tokenizer, public_name, resolve_model
from ..storage.sentence_files import SentenceFiles
from ..tasks import Embedding, encode
from ..tasks.rows import read_inputs

TOLERANCE = 1e-3  # the largest difference allowed in float32, as a share of the largest output
LEAST_AGREEMENT = 0.8  # between int8 and float32, by `compare`
MOST_ROWS, MOST_TOKENS = 256, 4096  # how many of the user's texts the graph is checked on, and where they are cut
FEWEST_EMBEDDINGS = 100  # with fewer different texts, nearest neighbours say little, so the built-in ones are added
NO_LIMIT = 2**31 - 1  # more tokens than any text has


def example_batch(tokenizer: PreTrainedTokenizerBase, limit: int = MOST_TOKENS) -> dict[str, Tensor]:
    """What the graph is traced on: padded texts with repeated words, and shorter than the limit."""
    examples = encode(tokenizer, ["", " ".join(SENTENCES * 3), "a"], None, limit - 1)
    return collate(list(examples), tokenizer.pad_token_id)


def check_batches(
    tokenizer: PreTrainedTokenizerBase, limit: int, rows: Sequence[tuple[str, str | None]]
) -> list[dict[str, Tensor]]:
    """The batches to check the graph on: the first row alone, and then all rows in padded batches."""
    examples = list(encode(tokenizer, [text for text, _ in rows], [pair or None for _, pair in rows], limit))
    groups = [[0], *split_by_tokens(examples, CPU_TOKENS // 4)]
    return [collate([examples[index] for index in group], tokenizer.pad_token_id) for group in groups]


def rows_of(outputs: dict[str, Tensor], mask: Tensor, head: str | None) -> Tensor:
    """What `compare` takes: a row for each text, token or end of an answer."""
    if head == "QuestionAnswering":
        return torch.cat([logits.masked_fill(mask == 0, -torch.inf).argmax(1, True) for logits in outputs.values()])
    values = outputs["logits" if head else "sentence_embedding"]
    values = values[mask.bool()] if values.ndim == 3 else values
    return values.argmax(1, True) if head == "MaskedLM" else values


def save_tokenizer(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig, limit: int | None, out: Path) -> None:
    """Save it so that other libraries cut texts where `predict` does, which may be nowhere."""
    tokenizer.backend_tokenizer.no_truncation()
    if limit is not None:
        tokenizer.backend_tokenizer.enable_truncation(limit, direction=tokenizer.truncation_side)
    elif table_size(config) is None:
        tokenizer.model_max_length = VERY_LARGE_INTEGER  # it may have the limit of the BERT that it came from
    # fastembed needs a finite `model_max_length` or `max_length`. transformers would pad to the first if asked to
    # pad to the limit, and ignores the second.
    tokenizer.init_kwargs["max_length"] = limit or NO_LIMIT
    tokenizer.save_pretrained(out)


@command_scope()
@torch.no_grad()
def export(
    model: str | Path,
    out: str | Path,
    *,
    int8: bool = False,
    data: Data | None = None,
    text: Sequence[str] = (),
    pair: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Copy `model` into `out` with `model.onnx` beside it, and return what is written to `export.json` there.

    Args:
        int8: Multiply in 8 bits, which is faster and changes the results a little.
        data: The texts to measure the agreement with PyTorch on, in place of built-in English sentences.
    """
    config, tokenizer, source = as_encoder(load_config(model), "export"), load_tokenizer(model), resolve_model(model)
    files = SentenceFiles.read(source, config)
    head = head_of(config, has_pooling=files.pooling is not None)
    if head is None:
        files.check_supported(model)
    network = load_model(getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel"), model)
    served = Served(network, None if head else Embedding.from_saved(config, files))
    max_length = saved_length_limit(config, tokenizer, files)
    limit = min(max_length or table_size(config) or MOST_TOKENS, MOST_TOKENS)
    example = example_batch(tokenizer, limit)
    rows: Sequence[Any] = SAMPLE_ROWS
    if data is not None:
        table = rows_to_score(open_data(data, encoding)).shuffle(0, keep_in_memory=True)
        columns = columns_for(config, table, data_name(data), text, pair)
        rows = read_inputs(table.select(range(min(len(table), MOST_ROWS))), columns)
        if head is None and len(set(rows)) < FEWEST_EMBEDDINGS:
            rows = [*rows, *SAMPLE_ROWS]
    batches = check_batches(tokenizer, limit, rows)
    if head == "MultipleChoice":  # give each text another as its second choice
        example, *batches = [
            {name: torch.stack([x, x.flip(0)], 1) for name, x in b.items()} for b in (example, *batches)
        ]

    with Run(out, {"export": int8}, overwrite=overwrite, data=[data]).finish() as folder:
        network.save_pretrained(folder)
        save_tokenizer(tokenizer, config, max_length, folder)
        copy_files(find_files(source, [*files.names, *LICENCES, *CARD, "results.json"]), folder)
        outputs = list(served(**example))

        announce("Tracing the graph, which can take a minute, and checking it against PyTorch.")
        write_graph(served, example, outputs, folder / GRAPH)
        graph, difference, expected = Exported(folder), 0.0, []
        for batch in batches:
            reference = served(**batch)
            expected.append(rows_of(reference, batch["attention_mask"], head))
            for ours, theirs in zip(graph(**batch).values(), reference.values(), strict=True):
                gap = ((ours - theirs).abs().max() / theirs.abs().max().clamp(min=1)).nan_to_num(torch.inf)
                difference = max(difference, float(gap))
        if difference > TOLERANCE:
            raise ValueError(f"The graph's outputs differ from PyTorch's by {difference:.1e}, so it was not written.")
        if int8:
            announce("Doing the same in int8.")
            del graph  # it may hold the float32 weights' file open
            quantise(network.base_model, example)
            write_graph(served, example, outputs, folder / GRAPH)
            graph = Exported(folder)

        found = [rows_of(graph(**batch), batch["attention_mask"], head) for batch in batches]
        measure, value = compare(torch.cat(found[1:]), torch.cat(expected[1:]), head, config.problem_type)
        if int8 and value < LEAST_AGREEMENT:
            raise ValueError(f"In int8 the {measure} is only {value:.2f}. Export without --int8.")
        results = {
            "model": public_name(model),
            "int8": int8,
            "inputs": list(example),
            "outputs": outputs,
            "float32_difference": difference,
            "agreement": {"measure": measure, "value": value},
            "texts": sum(len(batch["input_ids"]) for batch in batches[1:]),
            "megabytes": sum(path.stat().st_size for path in folder.glob(f"{GRAPH}*")) / 1e6,
            "checksums": checksums(str(folder), files),
        }
        write_json(folder / EXPORT_RECORD, results)
        add_to_card(folder, results)
    return results
