"""Can `mini` learn better passage vectors by reading the whole document? Writes model_cards/search/context.json.

The jobs `questions` and `titles` pool each passage from one pass over its document. In the first, SQuAD's training
questions must find their paragraph among those of its article. In the second, the target is the teacher's vector of a
Wikipedia article's title and passage together. `control` trains as `questions` does, but on each passage alone, as
those questions help any model. Each is scored on SQuAD's validation articles and QMSum's test meetings.

One pass wins if it beats every job's "mixed" by 3 points on SQuAD, and is no worse than untrained passages on QMSum.

Usage: python -m training.evaluation.context [--only PATTERN] [--documents N] [--steps N]
"""

import argparse
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from accelerate import PartialState
from sentence_transformers.util import cos_sim
from torch import Tensor
from tqdm.auto import tqdm
from transformers import AutoModel, get_linear_schedule_with_warmup, set_seed

from transposer_hf import embed
from transposer_hf.reports.tables import Rows
from transposer_hf.runtime.passages import split_passages
from transposer_hf.runtime.ranking import rank_by_cosine, score_rankings
from transposer_hf.storage.loading import load_model, load_tokenizer
from transposer_hf.tasks import Embedding
from transposer_hf.workflows.finetune import WARMUP
from transposer_hf.workflows.finetune_retrieval import LEARNING_RATE

from ..jobs import TEACHER, Job, run_jobs
from ..sources import load
from .control import half_precision
from .search import PASSAGE_TOKENS, TITLES, paragraph_search, publish, search_data, search_parser, squad_articles

STEPS = {"untrained": 0, "control": 220, "questions": 220, "titles": 600}  # of one document each
QUESTIONS, MAX_PASSAGES = 64, 60  # in a step
SCALE = 20  # of the cosines, as in `finetune`
MEAN_SHARE = 0.25  # of its document's mean vector, that a "mixed" passage gets
DATA, WAYS = ("squad", "qmsum"), ("alone", "mixed", "one pass")


class Reader:
    """`mini`, with two ways to give texts a vector of unit length each."""

    def __init__(self) -> None:
        self.model, self.tokenizer = load_model(AutoModel, "mini").to(PartialState().device), load_tokenizer("mini")

    def encode(self, **batch: Tensor) -> Any:
        with half_precision():
            return self.model(**batch)

    def alone(self, texts: Sequence[str]) -> Tensor:
        vectors = []
        for start in range(0, len(texts), 32):
            batch = self.tokenizer(texts[start : start + 32], padding=True, return_tensors="pt").to(self.model.device)
            vectors.append(Embedding(normalize=True).select(self.encode(**batch), batch["attention_mask"]))
        return torch.cat(vectors)

    def one_pass(self, passages: Sequence[str]) -> Tensor:
        rows = self.tokenizer(passages).input_ids
        ids = [rows[0][0], *(token for row in rows for token in row[1:-1]), rows[0][-1]]
        states = self.encode(input_ids=torch.tensor([ids], device=self.model.device))[0][0, 1:-1]  # [L, D]
        return F.normalize(torch.stack([part.sum(0) for part in states.split([len(row) - 2 for row in rows])]))

    def split(self, text: str) -> list[str]:
        return [text[start:end] for start, end in split_passages(self.tokenizer, [text], PASSAGE_TOKENS)[0]]


def question_losses(reader: Reader, read: Callable[[Sequence[str]], Tensor], root: Path | None) -> Iterator[Tensor]:
    articles = squad_articles("train", root)
    while True:
        for article in random.sample(articles, len(articles)):
            queries, paragraphs = paragraph_search([dict(islice(article.items(), MAX_PASSAGES))])
            queries = random.sample(queries, min(QUESTIONS, len(queries)))
            scores = SCALE * cos_sim(reader.alone([query.text for query in queries]), read(paragraphs))
            yield F.cross_entropy(scores, scores.new_tensor([min(query.relevant) for query in queries]).long())


def title_losses(reader: Reader, root: Path | None) -> Iterator[Tensor]:
    """Some questions keep the teacher's vectors too, or queries would drift away from the passages."""
    questions = load("squad", root)["train"]["question"][:]
    for article in load("wikipedia", root)["train"]:
        passages, asked = reader.split(article["text"])[:MAX_PASSAGES], random.choices(questions, k=8)
        ours = torch.cat([reader.one_pass(passages), reader.alone(asked)])
        theirs = embed(TEACHER, [*(f"{article['title']}\n{passage}" for passage in passages), *asked])
        yield (1 - F.cosine_similarity(ours, ours.new_tensor(theirs))).mean()


def train(reader: Reader, losses: Iterator[Tensor], steps: int) -> None:
    optimizer = torch.optim.AdamW(reader.model.train().parameters(), LEARNING_RATE)
    schedule = get_linear_schedule_with_warmup(optimizer, int(WARMUP * steps), steps)
    for loss in tqdm(islice(losses, steps), total=steps, unit="step"):
        loss.backward()
        torch.nn.utils.clip_grad_norm_(reader.model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    reader.model.eval()


@torch.no_grad()
def score(reader: Reader, data: str, options: argparse.Namespace) -> dict[str, float]:
    """nDCG@10 in each of the `WAYS`. On SQuAD the paragraph is to be found, and on QMSum the meeting."""
    queries, texts = search_data(data, options)
    if data == "squad":
        documents = list(map(list, squad_articles("validation", options.data_root)[: options.documents]))
        owners = np.arange(len(texts))
    else:
        documents = list(map(reader.split, texts))
        owners = np.repeat(range(len(texts)), list(map(len, documents)))
    alone = list(map(reader.alone, documents))
    ways = (alone, [own + MEAN_SHARE * own.mean(0) for own in alone], list(map(reader.one_pass, documents)))
    asked, relevant = reader.alone([query.text for query in queries]).cpu().numpy(), [q.relevant for q in queries]
    return {
        way: score_rankings(rank_by_cosine(asked, torch.cat(vectors).cpu().numpy(), owners), relevant)["ndcg_at_10"]
        for way, vectors in zip(WAYS, ways, strict=True)
    }


def run(name: str, options: argparse.Namespace) -> dict[str, Any]:
    set_seed(0)
    reader, root, steps = Reader(), options.data_root, min(STEPS[name], options.steps or STEPS[name])
    read = reader.alone if name == "control" else reader.one_pass
    train(reader, title_losses(reader, root) if name == "titles" else question_losses(reader, read, root), steps)
    return {"steps": steps} | {data: score(reader, data, options) for data in DATA}


def table(results: dict[str, Any]) -> Rows:
    columns = [(data, way) for data in DATA for way in WAYS]
    rows = [[job, *(f"{100 * found[data][way]:.1f}" for data, way in columns)] for job, found in results.items()]
    return [["nDCG@10 of mini", *(f"{TITLES[data]}, {way}" for data, way in columns)], *rows]


def main() -> None:
    command = search_parser(__doc__)
    command.add_argument("--steps", type=int, metavar="N", help="train for at most N steps, for a quick try")
    options = command.parse_args()
    jobs: dict[str, Job] = {name: partial(run, name, options) for name in STEPS}
    publish("context", run_jobs(jobs, "context", options), table)


if __name__ == "__main__":
    main()
