"""Reading a `Collection` from a table of pairs, or from a folder in BEIR's form."""

import re
from collections.abc import Container, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from datasets import Dataset

from ..data import Columns, find_columns, read
from ..data.names import plain
from ..data.parsing import as_literal, as_number, as_yes_or_no, is_blank
from ..data.tables import Data, data_name, open_data, rows_to_score
from .cells import as_text, quoted
from .retrieval import Collection, Query, text_key
from .rows import class_names, read_labels, read_texts

# The usual names of columns, best first, as `plain` writes them.
QUERIES = ("query", "question", "anchor")
DOCUMENTS = ("document", "positive", "positives", "pos", "passage", "context", "answer", "text", "body")
GRADES = ("relevance", "relevant", "label", "score")
NAMED_GRADES = {"relevant": 1, "positive": 1, "pos": 1, "irrelevant": 0, "notrelevant": 0, "negative": 0, "neg": 0}
NEGATIVES = re.compile(r"(hard)?neg(atives?)?\d*")
IDS = ("id", "file")  # a folder of text files has the second
QUERY_IDS, DOCUMENT_IDS = ("queryid", "qid"), ("corpusid", "docid", "documentid")
BEIR_PARTS = ("corpus", "queries", "qrels")


def read_collection(
    data: Data,
    *,
    text: Sequence[str] = (),
    pair: str | None = None,
    label: str | Sequence[str] | None = None,
    test: Data | None = None,
    encoding: str | None = None,
) -> Collection:
    """Each split's queries that have a relevant document. `text` names the query, and `pair` the document."""
    source = data_name(data)
    if parts := beir_parts(data):
        if text or pair or label or test is not None:
            raise ValueError(f"{source} is in BEIR's form. Leave out --text, --pair, --label and --test.")
        collection = read_beir(parts, encoding)
    else:
        tables = open_data(data, encoding)
        columns = find_pair_columns(next(iter(tables.values())), source, text, pair, label)
        if test is not None:
            tables["test"] = rows_to_score(open_data(test, encoding))
        collection = read_pairs(tables, columns, source)
    for split, queries in list(collection.splits.items()):
        collection.splits[split] = [query for query in queries if query.relevant]
        collection.skipped[split]["queries without a relevant document"] += sum(not q.relevant for q in queries)
        if not collection.splits[split]:
            del collection.splits[split]
    if not collection.splits or (test is not None and "test" not in collection.splits):
        found = ", ".join(f"{why}: {count:,}" for why, count in collection.count_skipped(*collection.skipped).items())
        raise ValueError(f"No query to score has a relevant document ({found}). Check the columns and ids of {source}.")
    return collection


def named(table: Dataset, usual: Sequence[str], taken: Sequence[str | None] = ()) -> str | None:
    """The table's column that comes first among the usual names."""
    spelling = {plain(name): name for name in table.column_names if name not in taken}
    return next((spelling[name] for name in usual if name in spelling), None)


def read_grade(cell: Any, origin: str) -> float:
    grade = as_yes_or_no(cell) if as_number(cell) is None else as_number(cell)
    if grade is None and (grade := NAMED_GRADES.get(plain(str(cell)))) is None:
        raise ValueError(f"{origin} has the relevance {quoted(cell)}. Write a number, which is above 0 if relevant.")
    return float(grade)


def judge(query: Query, document: int, grade: float) -> None:
    if grade > 0:
        query.relevant[document] = max(grade, query.relevant.get(document, 0))
    else:
        query.negatives.append(document)


def find_pair_columns(
    table: Dataset, source: str, text: Sequence[str] = (), pair: str | None = None, label: Any = None
) -> Columns:
    """The query, the document and any relevance: as given, by name, or else the shorter and longer of two texts."""
    text = [text] if isinstance(text, str) else list(text)
    if not text and (query := named(table, QUERIES, [pair])):
        text = [query]
    given = {plain(name) for name in (*text, pair or "")}
    sample = table[:1000]
    words = {  # the mean for each column of text
        name: fmean(len(text.split()) for text in texts)
        for name, cells in sample.items()
        if plain(name) not in given and not NEGATIVES.fullmatch(plain(name))
        if (texts := [text for cell in cells for text in texts_in(cell)])
    }
    prose = sorted((name for name in words if words[name] > 1.5), key=words.__getitem__)
    if text and not pair:
        pair = named(table, DOCUMENTS, [name for name in sample if name not in words])
    if len(prose) == (not text) + (not pair):
        text, pair = text or prose[:1], pair or prose[-1]
    if not text or not pair:
        raise ValueError(
            f"{source} needs a column of queries and one of documents. Its columns are: {', '.join(sample)}. "
            "Name the query with --text and the document with --pair."
        )
    label = label or named(table, GRADES, [*text, pair])
    columns = find_columns(table, source, text=text, pair=pair, label=label, labelled=False)
    if isinstance(columns.label, tuple) or len(class_names(table, columns.label or "")) > 2:
        raise ValueError(f"The labels of {source} are classes. For retrieval, give --label one column of relevance.")
    return columns


def holds_pairs(table: Dataset, text: Sequence[str], pair: str | None) -> bool:
    """Whether a table looks like queries and documents: two texts, of which one is named a query or with no label."""
    with suppress(ValueError):
        columns = find_pair_columns(table, "", text, pair)
        return plain(columns.text[0]) in QUERIES or columns.label is None
    return False


def texts_in(cell: Any) -> list[str]:
    """A cell's one document, or each of a list of them."""
    value = as_literal(cell)
    items = value if isinstance(value, list) and all(isinstance(item, str) for item in value) else [cell]
    return [str(item) for item in items if not is_blank(item) and not isinstance(item, dict | list)]


def read_pairs(tables: dict[str, Dataset], columns: Columns, source: str) -> Collection:
    """Copies of a query become one query, and copies of a document one document."""
    negatives = {
        split: [n for n in table.column_names if NEGATIVES.fullmatch(plain(n)) and n not in columns.inputs]
        for split, table in tables.items()
    }
    collection = Collection([], {}, columns.to_dict() | {"negatives": next(iter(negatives.values()))})
    indices: dict[bytes, int] = {}

    def index_of(document: str) -> int:
        index = indices.setdefault(text_key(document), len(indices))
        if index == len(collection.documents):
            collection.documents.append(document)
        return index

    for split, table in tables.items():
        label = named(table, [plain(str(columns.label))]) if columns.label else None
        own = find_columns(
            table, f"The {split} split of {source}", text=columns.text, pair=columns.pair, labelled=False
        )
        cells, queries = table[:], dict[bytes, Query]()
        grades = read_labels(table, label, split) if label else [1] * len(table)
        for row, text in enumerate(read_texts(cells, own.text)):
            documents, grade = texts_in(cells[own.pair][row]), grades[row]
            if not text or not documents or is_blank(grade):
                collection.skipped[split]["rows with an empty cell"] += 1
                continue
            query = queries.setdefault(text_key(text), Query(text))
            for document in documents:
                judge(query, index_of(document), read_grade(grade, f"Row {row + 1} of the {split} data"))
            query.negatives += [index_of(other) for name in negatives[split] for other in texts_in(cells[name][row])]
        collection.splits[split] = list(queries.values())
    return collection


def beir_parts(data: Data) -> dict[str, Path]:
    """The files or folders of the corpus, the queries and the judgements. Empty for data in any other form."""
    if not isinstance(data, str | Path) or not (folder := Path(data).expanduser()).is_dir():
        return {}
    found = {part: sorted(p for p in folder.iterdir() if p.name.lower().split(".")[0] == part) for part in BEIR_PARTS}
    if sum(map(bool, found.values())) < 2:
        return {}
    for part, paths in found.items():
        if len(paths) != 1:
            raise ValueError(
                f"{data} has {len(paths)} files or folders named {part}. "
                "BEIR's form needs one each of corpus, queries and qrels."
            )
    return {part: path for part, (path,) in found.items()}


def required(table: Dataset, usual: Sequence[str], expected: str, path: Path) -> list[Any]:
    if (name := named(table, usual)) is None:
        raise ValueError(f'{path} needs a column "{expected}". Its columns are: {", ".join(table.column_names)}.')
    return table[name][:]


def read_texts_by_id(path: Path, encoding: str | None) -> dict[str, str]:
    """Each text after its title, if it has one."""
    texts: dict[str, str] = {}
    for table in read(path, encoding=encoding).values():
        cells = {"text": required(table, ["text"], "text", path)}
        if title := named(table, ["title"]):
            cells = {"title": table[title][:]} | cells
        for key, text in zip(
            map(as_text, required(table, IDS, "_id", path)), read_texts(cells, list(cells)), strict=True
        ):
            if texts.setdefault(key, text) != text:
                raise ValueError(f"{path} has different texts with the id {quoted(key)}. Give each its own id.")
    return texts


def read_ids(cells: Sequence[Any], known: Container[str]) -> list[str]:
    """pandas writes the id 7 as 7.0 if its column has ever had an empty cell."""
    return [key if key in known else key.removesuffix(".0") for key in map(as_text, cells)]


def read_beir(parts: dict[str, Path], encoding: str | None) -> Collection:
    documents, texts = read_texts_by_id(parts["corpus"], encoding), read_texts_by_id(parts["queries"], encoding)
    collection, indices = Collection(list(documents.values()), {}), {key: i for i, key in enumerate(documents)}
    path, unjudged = parts["qrels"], set(texts)
    for split, table in read(path, encoding=encoding).items():
        query_ids = read_ids(required(table, QUERY_IDS, "query-id", path), texts)
        document_ids = read_ids(required(table, DOCUMENT_IDS, "corpus-id", path), indices)
        # A third column may hold grades under another name, and those of 0 must not count as relevant.
        grades = required(table, GRADES, "score", path) if table.num_columns > 2 else [1] * len(table)
        queries, skipped = dict[str, Query](), collection.skipped[split]
        for row, (query_id, document_id, grade) in enumerate(zip(query_ids, document_ids, grades, strict=True), 1):
            unjudged.discard(query_id)
            if not texts.get(query_id):
                skipped["judgements of a missing query"] += 1
                continue
            query = queries.setdefault(query_id, Query(texts[query_id]))
            if document_id in indices:
                judge(query, indices[document_id], read_grade(grade, f"Row {row} of the {split} judgements"))
            else:
                skipped["judgements of a missing document"] += 1
        collection.splits[split] = list(queries.values())
    collection.skipped[""]["queries without a judgement"] = len(unjudged)
    return collection
