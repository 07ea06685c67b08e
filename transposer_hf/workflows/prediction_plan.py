"""What `predict` reads and adds, and how its table becomes blocks for the model."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
from accelerate import PartialState

from ..data.columns import sample_rows
from ..data.formats import Blocks, Table
from ..data.formats.annotations import column_cells
from ..data.parsing import as_literal
from ..data.sources import undecoded
from ..data.streams import in_blocks
from ..data.writers import prepare
from ..runtime.columnar import TokenizedBlock
from ..runtime.limits import check_lengths
from ..runtime.passages import long_text_advice
from ..runtime.predictor import Predictor, columns_for
from ..tasks import TokenClassification
from ..tasks.examples import joined
from ..tasks.rows import Inputs, read_inputs
from .tables import check_pair

logger = logging.getLogger(__name__)

# A block is the work that a stopped run can lose, so a larger model gets less text. The work is counted as bytes of
# text times layers times the squared width, and this much takes one CPU core up to about a minute.
MAX_BLOCK_BYTES, MAX_BLOCK_WORK = 500_000, 100_000 * 12 * 768**2
PASSAGE_COLUMNS = pa.schema({"row": pa.int64(), "start": pa.int64(), "end": pa.int64(), "passage": pa.string()})


def unused_name(name: str, taken: Sequence[str]) -> str:
    return unused_name(f"model_{name}", taken) if name in taken else name


@dataclass
class Job:
    """A block that is ready for the model."""

    index: int
    start: int  # the index of its first row in the input
    input_rows: int
    without_text: int
    table: Table  # the user's columns, with a row for each result
    added: list[pa.Array]  # the columns that go before the model's
    tokens: TokenizedBlock


class Plan:
    """Which columns are read and added. Creating it reads the whole table, to find faults before the model runs."""

    def __init__(
        self,
        predictor: Predictor,
        table: Blocks,
        source: str,
        out: Path,
        *,
        text: Sequence[str],
        pair: str | None,
        passages: int | None,
    ) -> None:
        if not len(table):
            raise ValueError(f"{source} has no rows of data. It needs one row for each text.")
        self.predictor, self.table, self.passages = predictor, table, passages
        sample = undecoded(table.to_dataset(sample_rows(len(table))))
        self.columns = columns_for(predictor.config, sample, source, text, pair)
        if predictor.task:
            check_pair(type(predictor.task), self.columns)
        elif self.columns.pair and (passages or not pair):
            raise ValueError(f"{source} has two texts a row. Name the one to embed with --text, and no --pair.")
        self.words = isinstance(predictor.task, TokenClassification) and any(
            isinstance(as_literal(cell), list) for cell in column_cells(sample, self.columns.text[0])
        )

        kept = table.without(self.columns.text) if passages else table
        outputs = [*(PASSAGE_COLUMNS.names if passages else ()), *predictor.postprocessor.outputs]
        self.added = [unused_name(output, kept.schema.names) for output in outputs]
        self.to_output_types = prepare(out, kept)
        self.block_rows: list[int] = []
        self.check_texts(source)

    def blocks(self) -> Iterator[tuple[Table, list[Inputs]]]:
        """The table's blocks, and their rows' inputs to the model. They are the same for any number of processes."""
        # A text that is not a column of its own is nested in Label Studio's `data`.
        names = list({name if name in self.table.schema.names else "data" for name in self.columns.inputs})
        config = self.predictor.config
        most_bytes = min(MAX_BLOCK_BYTES, MAX_BLOCK_WORK // (config.num_hidden_layers * config.hidden_size**2))
        for block in self.table:
            cells = Table(block.arrow.select(names)).to_dataset()[:]
            start = 0
            for inputs in in_blocks(read_inputs(cells, self.columns, words=self.words), size_of, most_bytes):
                yield block.slice(start, len(inputs)), inputs
                start += len(inputs)

    def check_texts(self, source: str) -> None:
        """Refuse a text that is too long, advise on long ones, and count each block's rows."""
        predictor, longest = self.predictor, ""
        for _, inputs in self.blocks():
            if not self.passages:
                start = sum(self.block_rows)
                name = partial(row_name, source, start)
                check_lengths(predictor.config, predictor.tokenizer, inputs, False, name, predictor.limit is not None)
            if not self.passages and not predictor.task:
                longest = max(longest, *(text for text, _ in inputs), key=len)
            self.block_rows.append(len(inputs))
        if PartialState().is_main_process and (advice := long_text_advice(predictor.tokenizer, [longest])):
            logger.warning(advice)

    def job(self, index: int, start: int, block: Table, inputs: list[Inputs]) -> Job:
        if not self.passages:
            tokens = TokenizedBlock(self.predictor, inputs)
            return Job(index, start, len(block), int((~tokens.has_text).sum()), self.to_output_types(block), [], tokens)
        texts = [text for text, _ in inputs]
        spans = self.predictor.split(texts, self.passages)
        places = [(row, *span) for row in range(len(texts)) for span in spans[row]]
        cells = [(start + row, first, last, texts[row][first:last]) for row, first, last in places]
        added = [pa.array([row[at] for row in cells], kind) for at, kind in enumerate(PASSAGE_COLUMNS.types)]
        table = self.to_output_types(block.without(self.columns.text).take([row for row, _, _ in places]))
        tokens = TokenizedBlock(self.predictor, [(passage, None) for *_, passage in cells])
        return Job(index, start, len(block), spans.count([]), table, added, tokens)


def size_of(row: Inputs) -> int:
    return len((joined(row[0]) + (row[1] or "")).encode(errors="replace"))


def row_name(source: str, start: int, index: int) -> str:
    return f"Row {start + index + 1} of {source}"
