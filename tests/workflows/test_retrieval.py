"""`finetune` and `evaluate` on queries and documents."""

import json
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

import transposer_cli as cli
from transposer_hf import embed, evaluate, export, finetune
from transposer_hf.engine import retrieval_trainer, trainer
from transposer_hf.engine.arguments import training_arguments
from transposer_hf.reports.retrieval import summary
from transposer_hf.tasks.retrieval import Collection, Query
from transposer_hf.tasks.retrieval_data import read_collection
from transposer_hf.workflows.finetune_retrieval import RetrievalTraining

from ..test_docs import run

# A query names three words, and its document has the word after each, so that only training can match them.
TRIPLES = list(combinations(range(11), 3))
QUERIES = [" ".join(f"w{word}" for word in triple) for triple in TRIPLES]
DOCUMENTS = [" ".join(["good", *(f"w{(word + 5) % 12}" for word in triple)]) for triple in TRIPLES]
PAIRS = Dataset.from_dict({"query": QUERIES, "document": DOCUMENTS})
PROMPTS = {"query": "where ", "passage": "ada "}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def prompted(tmp_path_factory, transposer_folder):
    folder = tmp_path_factory.mktemp("models") / "prompted"
    SentenceTransformer(str(transposer_folder), prompts=PROMPTS).save(str(folder), create_model_card=False)
    return folder


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def same_weights(one, other):
    return all(torch.equal(weight, weights(other)[name]) for name, weight in weights(one).items())


def test_training_gains_and_the_result_opens_everywhere(prompted, bert_folder, quick):
    results = finetune(PAIRS, "out", task="retrieval", model=prompted, baseline=bert_folder, **quick)
    for role in ("model", "baseline"):
        model = results["models"][role]
        assert model["scores"]["ndcg_at_10"] > model["before"]["scores"]["ndcg_at_10"] + 0.3
    assert results == json.loads(Path("out/results.json").read_text())
    for row in ("prompted, before", "prompted, after", "small-bert (baseline), after", "BM25", "16 test queries"):
        assert row in summary(results)

    assert ModelCard.load("out/README.md").data.library_name == "sentence-transformers"
    library = run(Path("out/README.md").absolute())["model"]
    np.testing.assert_allclose(embed("out", QUERIES, prompt="where "), library.encode_query(QUERIES), atol=1e-5)
    np.testing.assert_allclose(embed("out", DOCUMENTS, prompt="ada "), library.encode_document(DOCUMENTS), atol=1e-5)
    PAIRS.to_csv("pairs.csv")
    assert cli.main(["predict", "out", "pairs.csv", "--text", "document", "--out", "vectors.parquet"]) == 0
    export("out", "graph")
    np.testing.assert_allclose(embed("graph", QUERIES, prompt="query"), library.encode_query(QUERIES), atol=1e-4)


def test_the_words_query_and_document_mean_the_models_own_prompts(prompted):
    own, named = (evaluate(prompted, PAIRS, prompt=given)["models"]["model"] for given in ([], ["query", "document"]))
    assert own["scores"] == named["scores"]


@pytest.mark.parametrize("names", [["relevant", "irrelevant"], ["Not relevant", "Relevant"], ["no", "yes"]])
def test_classes_of_relevance_are_read_by_their_names(names):
    table = Dataset.from_dict({"query": ["who is it"] * 2, "document": names, "label": [0, 1]})
    collection = read_collection(table.cast_column("label", ClassLabel(names=names)))
    (query,) = collection.splits["train"]
    assert [collection.documents[index].lower() for index in query.relevant] in (["relevant"], ["yes"])


@pytest.mark.parametrize("family", ["bert", "transposer"])
def test_a_run_that_does_harm_returns_the_model_that_it_started_from(request, family):
    start, texts = request.getfixturevalue(f"{family}_folder"), ["good w1", "ada " * 600 + "paris " * 600]
    easy = Dataset.from_dict({"query": QUERIES, "document": QUERIES})
    results = finetune(easy, "out", task="retrieval", model=start, epochs=1, learning_rate=30.0)
    model = results["models"]["model"]
    assert model["best_epoch"] == 0 and model["scores"] == model["before"]["scores"]
    assert same_weights(start, "out") and "the weights are unchanged" in summary(results)
    np.testing.assert_allclose(embed("out", texts), SentenceTransformer("out").encode(texts), atol=1e-5)
    expected = torch.nn.functional.normalize(torch.from_numpy(embed(start, texts)))
    np.testing.assert_allclose(embed("out", texts), expected, atol=1e-5)


def test_an_interrupted_run_ends_with_the_same_weights(monkeypatch, transposer_folder):
    monkeypatch.setattr(trainer, "SAVE_SECONDS", 0)
    options = {"task": "retrieval", "model": transposer_folder, "epochs": 3, "learning_rate": 5e-3, "batch_size": 16}
    monkeypatch.setattr(retrieval_trainer, "QUERIES_PER_DOCUMENT", 1)  # so that each epoch draws other pairs
    rows = Dataset.from_dict({"query": QUERIES + [f"bad {query}" for query in QUERIES], "document": DOCUMENTS * 2})
    whole, step, steps = finetune(rows, "whole", **options), trainer.Clock.on_step_end, []

    def stop_once(self, args, state, *rest, **others):
        steps.append(state.global_step)
        if len(steps) == 12:
            raise KeyboardInterrupt
        step(self, args, state, *rest, **others)

    monkeypatch.setattr(trainer.Clock, "on_step_end", stop_once)
    with pytest.raises(KeyboardInterrupt):
        finetune(rows, "out", **options)
    resumed = finetune(rows, "out", **options)["models"]["model"]
    assert steps[11:13] == [12, 12] and resumed["best_epoch"] > 1
    assert same_weights("whole", "out") and resumed["before"] == whole["models"]["model"]["before"]


@pytest.mark.parametrize("budget", [4096, 8])
def test_a_step_has_the_librarys_loss_and_gradient_in_any_micro_batches(monkeypatch, prompted, budget):
    monkeypatch.setattr(retrieval_trainer, "token_budget", lambda _: budget)
    train = [Query(QUERIES[row], {row: 1}, [row + 6]) for row in range(6)]
    training = RetrievalTraining(Collection(DOCUMENTS, {"train": train}), 0, {})
    step = training.create_trainer(training.load(prompted, "model"), training_arguments("out", use_cpu=True), "")
    loss = step.model.eval()(**step.collator([training.pairs[row] for row in range(6)]))["loss"]

    library = SentenceTransformer(str(prompted), device="cpu").eval()
    columns = [(QUERIES[:6], "where "), (DOCUMENTS[:6], "ada "), (DOCUMENTS[6:12], "ada ")]
    expected = MultipleNegativesRankingLoss(library)([library.preprocess(x, prompt=p) for x, p in columns], None)
    torch.testing.assert_close(loss, expected)
    (loss + expected).backward()
    for ours, theirs in zip(step.encoder.parameters(), library.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-3)


def test_scores_are_those_of_the_librarys_evaluator(prompted, bert_folder):
    results = evaluate(prompted, PAIRS, baseline=bert_folder)
    queries, documents = ({str(row): text for row, text in enumerate(texts)} for texts in (QUERIES, DOCUMENTS))
    evaluator = InformationRetrievalEvaluator(
        queries, documents, {key: {key} for key in queries}, query_prompt="where ", corpus_prompt="ada "
    )
    expected, found = evaluator(SentenceTransformer(str(prompted))), results["models"]["model"]["scores"]
    assert found["ndcg_at_10"] == pytest.approx(expected["cosine_ndcg@10"]) != 0
    assert found["recall_at_10"] == pytest.approx(expected["cosine_recall@10"])
    names = [model["name"] for model in results["models"].values()]
    assert names == ["prompted", "small-bert", "BM25", "prompted + BM25"]


def test_given_prompts_act_as_saved_ones_and_stay_with_the_result(prompted, transposer_folder):
    given = evaluate(transposer_folder, PAIRS, prompt=["where ", "ada "], baseline=transposer_folder)["models"]
    saved = evaluate(prompted, PAIRS, baseline=transposer_folder)["models"]
    assert given["model"]["scores"] == saved["model"]["scores"] != saved["baseline"]["scores"]
    assert given["baseline"]["scores"] == saved["baseline"]["scores"]
    finetune(PAIRS, "out", task="retrieval", model=transposer_folder, prompt=["where ", "ada "], epochs=1)
    assert SentenceTransformer("out").prompts == {"query": "where ", "document": "ada "}


def test_passages_find_what_one_vector_loses(transposer_folder, capsys):
    long = ["\n\n".join([QUERIES[row], *["good bad paris"] * (row + 5)]) for row in range(20)]
    Dataset.from_dict({"query": QUERIES[:20], "document": long}).to_json("pairs.jsonl")
    assert evaluate(transposer_folder, "pairs.jsonl")["models"]["model"]["scores"]["ndcg_at_10"] < 0.9
    assert cli.main(["evaluate", str(transposer_folder), "pairs.jsonl", "--passages", "3"]) == 0
    printed = capsys.readouterr().out
    assert printed.splitlines()[1].split()[:4] == ["small-transposer", "1.000", "1.000", "1.000"]
    assert "20 queries of pairs.jsonl, among 20 documents" in printed


def test_a_beir_folder_needs_no_task(transposer_folder, capsys):
    ids = list(range(len(QUERIES)))
    Dataset.from_dict({"_id": ids, "text": DOCUMENTS}).to_json("data/corpus.jsonl")
    Dataset.from_dict({"_id": ids, "text": QUERIES}).to_json("data/queries.jsonl")
    Dataset.from_dict({"query-id": ids, "corpus-id": [999, *ids[1:]]}).to_csv("data/qrels.tsv", sep="\t")
    assert cli.main(["finetune", "data", "--out", "out", "--model", str(transposer_folder), "--epochs", "1"]) == 0
    assert cli.main(["evaluate", "out", "data"]) == 0
    left_out = "Left out: judgements of a missing document (1), queries without a relevant document (1)."
    assert capsys.readouterr().out.count(left_out) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass --task retrieval"),
        ({"text": ["query"], "pair": "document"}, "pass --task retrieval"),
        ({"prompt": "where "}, "--prompt is for queries"),
        ({"task": "retrieval", "layers": 1}, "Leave out --layers"),
        ({"task": "retrieval", "batch_size": 1}, "Raise --batch-size"),
    ],
)
def test_a_mistake_is_named_before_training(transposer_folder, options, message):
    with pytest.raises(ValueError, match=message):
        finetune(PAIRS, "out", model=transposer_folder, **options)
    assert not Path("out").exists()


def test_a_model_with_a_head_is_not_scored_on_retrieval(transposer_folder):
    config = shutil.copytree(transposer_folder, Path("reranker")) / "config.json"
    config.write_text(config.read_text().replace('"TransposerModel"', '"TransposerForSequenceClassification"'))
    with pytest.raises(ValueError, match="gives no embeddings"):
        evaluate("reranker", PAIRS, task="retrieval")


def test_a_query_keeps_its_negatives_however_a_step_is_divided_and_recomputed(transposer_folder):
    args = training_arguments("out", max_steps=1, gradient_accumulation_steps=4, activation_checkpointing=True)
    results = finetune(PAIRS, "out", task="retrieval", model=transposer_folder, batch_size=8, args=args)
    assert results["recipe"]["batch_size"] == 4 * 8
