"""The public data sets that the scripts use, from the Hub or from local copies."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from datasets import Dataset, DatasetDict, load_dataset

from transposer_hf.data import read


class Source(NamedTuple):
    hub_id: str | None  # None if the Hub has no such data set, so that only a local copy will do
    credit: str


# A local copy is a folder with the key's name, and the Hub's columns.
SOURCES = {
    "wikipedia": Source("wikimedia/wikipedia:20231101.en", "Wikipedia contributors; CC BY-SA 3.0"),
    "imdb": Source("stanfordnlp/imdb", "Maas et al. 2011"),
    "hyperpartisan": Source("SemEvalWorkshop/hyperpartisan_news_detection:byarticle", "Kiesel et al. 2019; CC BY 4.0"),
    "article_bias": Source(None, "Baly et al. 2020, with AllSides' ratings; the articles remain their publishers'"),
    "banking77": Source("legacy-datasets/banking77", "Casanueva et al. 2020; CC BY 4.0"),
    "squad": Source("rajpurkar/squad", "Rajpurkar et al. 2016; CC BY-SA 4.0"),
    "snli": Source("stanfordnlp/snli", "Bowman et al. 2015; CC BY-SA 4.0"),
    "mnli": Source("nyu-mll/glue:mnli", "Williams et al. 2018; mostly the OANC licence"),
    "sst2": Source("nyu-mll/glue:sst2", "Socher et al. 2013"),
    "rotten_tomatoes": Source("cornell-movie-review-data/rotten_tomatoes", "Pang and Lee 2005"),
    "cola": Source("nyu-mll/glue:cola", "Warstadt et al. 2019"),
    "mrpc": Source("nyu-mll/glue:mrpc", "Dolan and Brockett 2005"),
    "rte": Source("nyu-mll/glue:rte", "the RTE challenges 1, 2, 3 and 5"),
    "wnli": Source("nyu-mll/glue:wnli", "Levesque et al. 2012; CC BY 4.0"),
    "stsb": Source("mteb/stsbenchmark-sts", "Cer et al. 2017"),
    "ag_news": Source("fancyzhx/ag_news", "Gulli; Zhang et al. 2015; research use only"),
    "conll2003": Source("eriktks/conll2003", "Tjong Kim Sang and De Meulder 2003; research use only"),
    "multi30k": Source("bentrevett/multi30k", "Elliott et al. 2016; research use only"),
    "scifact_corpus": Source("BeIR/scifact:corpus", "Wadden et al. 2020; ODC-By 1.0"),
    "scifact_queries": Source("BeIR/scifact:queries", "Wadden et al. 2020; CC BY 4.0"),
    "scifact_qrels": Source("BeIR/scifact-qrels", "Wadden et al. 2020; Thakur et al. 2021; CC BY 4.0"),
    "nfcorpus_corpus": Source("BeIR/nfcorpus:corpus", "Boteva et al. 2016; academic use"),
    "nfcorpus_queries": Source("BeIR/nfcorpus:queries", "Boteva et al. 2016; academic use"),
    "nfcorpus_qrels": Source("BeIR/nfcorpus-qrels", "Boteva et al. 2016; Thakur et al. 2021; academic use"),
    **{f"cranfield_{part}": Source(None, "Cleverdon et al. 1966") for part in ("corpus", "queries", "qrels")},
    **{f"qmsum_{part}": Source(None, "Zhong et al. 2021; MIT") for part in ("corpus", "queries", "qrels")},
    **{
        f"summscreen_{part}": Source(
            None, "Chen et al. 2022; Papalampidi and Lapata 2023; fans' transcripts and recaps"
        )
        for part in ("corpus", "queries", "qrels")
    },
    "stackexchange": Source(None, "Stack Exchange users, on biology, cooking, crypto and robotics; CC BY-SA 3.0"),
    "arxiv_abstracts": Source(None, "the papers' authors, through arXiv's metadata; CC0"),
    "medical_abstracts": Source(None, "the papers' authors; Cohen et al. 2006, Bannach-Brown et al. 2019 and others"),
    "medquad": Source("lavita/MedQuAD", "Ben Abacha and Demner-Fushman 2019; CC BY 4.0"),
    "clothing_reviews": Source(None, "Women's E-Commerce Clothing Reviews, Brooks 2018; CC0"),
    "wikinews": Source(None, "Wikinews contributors; CC BY 2.5"),
    "clapnq": Source(None, "CLAPNQ, Rosenthal et al. 2024; Apache 2.0, from Natural Questions, CC BY-SA 3.0"),
    "web_queries": Source(
        None,
        "WikiAnswers, Faruqui and Das 2018, CC BY-SA 4.0; TriviaQA, Joshi et al. 2017, Apache 2.0; "
        "Natural Questions, Kwiatkowski et al. 2019, CC BY-SA 3.0",
    ),
    **{f"sts{year}": Source(f"mteb/sts{year}-sts", f"Agirre et al. 20{year}") for year in range(12, 17)},
}
STS_YEARS = [f"sts{year}" for year in range(12, 17)]
TEXT_COLUMNS = {
    "snli": ["premise", "hypothesis"],
    "mnli": ["premise", "hypothesis"],
    "squad": ["question", "context"],
    "sst2": ["sentence"],
    "conll2003": ["tokens"],
    "arxiv_abstracts": ["title", "abstract"],
    "medical_abstracts": ["title", "abstract"],
    "medquad": ["question", "answer"],
    "stackexchange": ["title", "body"],
}
LOADED_ARTICLES, MOST_ARTICLES = 20_000, 7_000  # of Wikipedia: for any use, and for `convert` to learn from
GENERAL_TEXT = ("wikipedia", "imdb", "hyperpartisan", "banking77", "squad", "mnli", "snli")
SEARCH_TEXT = ("wikipedia", "stackexchange", "arxiv_abstracts", "medical_abstracts", "medquad", "web_queries", "snli")


def location(name: str, root: Path | None) -> str | Path:
    if root is not None:
        return root / name
    if (hub_id := SOURCES[name].hub_id) is None:
        raise ValueError(f"The Hub has no data set for {name}. Give a local copy with --data-root.")
    return hub_id


@cache
def load(name: str, root: Path | None) -> DatasetDict:
    if name == "wikipedia" and root is None:  # all of it would take 12 GB
        articles = load_dataset(*str(location(name, root)).split(":"), split="train", streaming=True)
        return DatasetDict(train=Dataset.from_list(list(articles.take(LOADED_ARTICLES))))
    return read(location(name, root))


def letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.lower())


@cache
def sts_sentences(root: Path | None) -> set[str]:
    tables = [table for name in ("stsb", *STS_YEARS) for table in load(name, root).values()]
    return {letters(text) for table in tables for column in ("sentence1", "sentence2") for text in table[column][:]}


def unlabelled(name: str, root: Path | None) -> Dataset:
    """The text of a train split. `name/column` chooses a column. Pairs that share a sentence with STS are left out."""
    name, _, column = name.partition("/")
    table = load(name, root)["train"]
    columns = table.select_columns([column] if column else TEXT_COLUMNS.get(name, ["text"]))
    cells = columns[: MOST_ARTICLES if name == "wikipedia" else None]
    if column:
        return Dataset.from_dict({"text": cells[column]})
    if name == "imdb":
        cells["text"] = [text.replace("<br />", "\n") for text in cells["text"]]
    if len(cells) == 2:
        rows = [row for row in zip(*cells.values(), strict=True) if all(row)]
        rows = [row for row in rows if sts_sentences(root).isdisjoint(map(letters, row))]
        cells = dict(zip(cells, map(list, zip(*rows, strict=True)), strict=True))
    return Dataset.from_dict(cells)
