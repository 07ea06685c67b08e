"""What `finetune` does for retrieval: it trains an encoder on queries and documents, and scores it before and after."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transformers import TrainingArguments
from transformers.tokenization_utils_base import VERY_LARGE_INTEGER

from ..engine.checkpoints import BEST_EPOCH
from ..engine.retrieval_trainer import PairCollator, RetrievalTrainer, TrainingPairs
from ..engine.task_trainer import BestEpoch
from ..reports.retrieval import describe_plan, write_retrieval_card
from ..runtime.embedder import Embedder
from ..runtime.limits import check_lengths, table_size
from ..runtime.ranking import MAIN_METRIC
from ..storage.files import LICENCES, copy_files, find_files
from ..tasks import Example, encode
from ..tasks.cells import quoted
from ..tasks.retrieval import RETRIEVAL, Collection
from .evaluate_retrieval import Searcher, search_bm25

LEARNING_RATE = 5e-5  # half that of a classifier, as the encoder is already trained for this and should not forget it


class RetrievalTraining:
    """The `Training` of `finetune` for a collection with all three splits. A loaded model is an `Embedder`."""

    texts: Sequence[Any]
    learning_rate, has_lexical_baseline, divides_batch = LEARNING_RATE, True, False

    def __init__(self, collection: Collection, seed: int, prompts: dict[str, str]) -> None:
        self.prompts = prompts  # that the user gave for the model
        self.inherited: dict[str, str] = {}  # by name, the local paths of its files that are saved with the result
        self.collection, self.seed, self.pairs = collection, seed, TrainingPairs(collection, seed)
        self.rows, self.texts = len(self.pairs), collection.documents
        self.used_documents = sorted(set(self.pairs.documents).union(*self.pairs.negatives.values()))

    def describe_data(self) -> dict[str, Any]:
        splits = self.collection.splits
        return {
            "task": RETRIEVAL,
            "metric": MAIN_METRIC,
            "columns": self.collection.columns,
            "documents": len(self.collection.documents),
            "queries": {split: len(queries) for split, queries in splits.items()},
            "rows": {split: sum(len(query.relevant) for query in queries) for split, queries in splits.items()},
            "skipped": self.collection.count_skipped(*splits),
        }

    def describe_recipe(self, args: TrainingArguments) -> dict[str, Any]:
        if args.per_device_train_batch_size < 2:
            raise ValueError("With one document a step, a query has no others to tell it from. Raise --batch-size.")
        return {"prompts": self.prompts}

    describe_plan = staticmethod(describe_plan)

    def digest(self) -> str:
        return self.collection.digest()

    def load(self, model: str | Path, role: str) -> Embedder:
        embedder = Embedder(model, "finetune", self.prompts if role == "model" else None)
        embedder.network = embedder.load_weights()  # never an exported graph
        if role == "model":
            self.inherited = find_files(embedder.source, [*embedder.sentence_files.names, *LICENCES])
        texts = [*self.pairs.queries, *(self.collection.documents[index] for index in self.used_documents)]
        rows, will_cut = ([text] for text in texts), embedder.limit is not None
        check_lengths(embedder.config, embedder.tokenizer, rows, True, lambda row: quoted(texts[row]), will_cut)
        return embedder

    def inputs(self, embedder: Embedder) -> tuple[Any, ...]:
        return embedder.network, embedder.tokenizer, embedder.sentence_files.modules, embedder.sentence_files.settings

    def fit(self, embedder: Embedder, args: TrainingArguments, title: str) -> dict[str, Any]:
        """Train, and keep the epoch with the best validation score. Epoch 0, before any training, is one of them."""
        collection, network = self.collection, embedder.network.to(args.device)
        test, among = collection.splits["test"], collection.validation_documents(self.seed)
        searchers: dict[int, Searcher] = {}  # the latest, by its step

        def searcher(step: int) -> Searcher:
            if step not in searchers:
                searchers.clear()
                searchers[step] = Searcher(embedder, collection.documents)
            return searchers[step]

        def validate() -> dict[str, Any]:
            step = trainer.state.global_step
            scores = searcher(step).search(collection.splits["validation"], among)[1]["scores"]
            if step == 0:
                before = {"scores": searcher(step).search(test)[1]["scores"], "validation": scores}
            else:
                before = best_epoch.load()["before"]
                trainer.log({f"eval_{name}": value for name, value in scores.items()})
            return {"validation": scores, "before": before, "step": step}

        trainer = self.create_trainer(embedder, args, title)
        best_epoch = BestEpoch(network, validate, MAIN_METRIC, trainer.folder / BEST_EPOCH)
        trainer.add_callback(best_epoch)
        if args.should_save and not best_epoch.path.exists():
            best_epoch.consider(0.0)
        trainer.train()
        train_seconds = trainer.seconds

        trainer.accelerator.wait_for_everyone()
        best = best_epoch.load()
        network.load_state_dict(best.pop("weights"))
        _, figures = searcher(best.pop("step")).search(test)
        parameters = sum(weight.numel() for weight in network.parameters())
        return figures | best | {"name": title, "parameters": parameters, "train_seconds": train_seconds}

    def create_trainer(self, embedder: Embedder, args: TrainingArguments, title: str) -> RetrievalTrainer:
        def tokenize(side: Embedder, texts: Sequence[str]) -> list[Example]:
            return list(encode(side.tokenizer, [side.prompt + text for text in texts], None, side.limit))

        for_queries, for_documents = embedder.with_prompt("query"), embedder.with_prompt("document")
        examples = tokenize(for_documents, [self.collection.documents[index] for index in self.used_documents])
        queries, documents = (
            tokenize(for_queries, self.pairs.queries),
            dict(zip(self.used_documents, examples, strict=True)),
        )
        collator = partial(PairCollator, self.pairs, queries, documents, pad_token_id=embedder.tokenizer.pad_token_id)
        return RetrievalTrainer(
            embedder.network, (for_queries.postprocessor, for_documents.postprocessor), args, collator, title
        )

    def save(self, embedder: Embedder, folder: Path) -> None:
        network: Any = embedder.network
        network.save_pretrained(folder)
        embedder.tokenizer.backend_tokenizer.no_truncation()  # or the last call's truncation would be saved
        embedder.tokenizer.model_max_length = embedder.limit or table_size(embedder.config) or VERY_LARGE_INTEGER
        embedder.tokenizer.save_pretrained(folder)
        copy_files(self.inherited, folder)
        embedder.sentence_files.complete(folder, embedder.postprocessor.pooling, embedder.config.hidden_size)

    def lexical_baseline(self) -> dict[str, Any]:
        return {"bm25": search_bm25(self.collection.splits["test"], self.collection.documents)[1]}

    write_card = staticmethod(write_retrieval_card)
