"""Convert a BERT-like model into a Transposer."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from transformers import TrainingArguments, set_seed

from ..data import find_columns
from ..data.corpus import Corpus, Sample, Source
from ..data.tables import Data, data_name, open_data, training_rows
from ..distill.agreement import agreement, speed
from ..distill.batches import DistillationBatches
from ..distill.losses import Distiller, Recipe
from ..distill.student import first_student
from ..distill.teacher import Teacher, check_family
from ..engine.arguments import check_positive, describe_device, settings_to_resume
from ..engine.budget import batch_arguments, train_stage
from ..engine.runs import RESULTS, Run
from ..engine.scope import announce, command_scope
from ..reports.conversion import write_conversion_card
from ..storage.files import write_json
from ..storage.loading import is_on_hub, public_name
from ..tasks.rows import read_inputs

MOST_CHARACTERS = 300_000_000  # from one source; a larger source is sampled


def read_source(data: Data, text: Sequence[str], encoding: str | None) -> Source:
    """The text of the train split only, so that the other splits stay unseen for evaluating the student."""
    table = training_rows(open_data(data, encoding), data_name(data))
    columns = find_columns(table, data_name(data), text=text, labelled=False)

    def evenly(count: int) -> list[Sample]:
        rows = np.linspace(0, len(table) - 1, min(count, len(table))).round().astype(int)
        return read_inputs(table.select(rows, keep_in_memory=True), columns)

    characters = fmean(len(text) + len(pair or "") for text, pair in evenly(1000))  # in an average row
    return Source.from_rows(evenly(math.ceil(MOST_CHARACTERS / max(characters, 1))))


@command_scope()
def convert(
    model: str | Path,
    data: Data | Sequence[Data],
    out: str | Path,
    *,
    minutes: float = 10.0,
    layers: int | None = None,
    keep_attention: Collection[int] = (),
    text: Sequence[str] = (),
    encoding: str | None = None,
    seed: int | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    overwrite: bool = False,
    recipe: Recipe | None = None,
    args: TrainingArguments | None = None,
) -> dict[str, Any]:
    """Distil `model` into a Transposer on unlabelled `data`, save it in `out`, and return its `results.json`.

    An interrupted run resumes when it is called again with the same arguments.

    Args:
        model: A folder or a Hub id: BERT, MiniLM, DistilBERT, RoBERTa or XLM-RoBERTa, bare, with a head, or as a
            sentence-transformers model.
        data: One or several files, folders, Hub ids or data sets.
        minutes: How long to train.
        layers: The student's depth, if it is to be shallower than the teacher.
        keep_attention: The student's layers, counted from 0, that keep the teacher's attention.
        text: The columns that hold the text, if they cannot be told from their names and content.
        batch_size: Rows a step on each device, in place of the recipe's tokens.
        recipe: The batches, learning rate and losses, in place of `Recipe.default`.
        args: Precision, optimiser, workers and logging. If it sets `max_steps`, that is the budget, not `minutes`.
    """
    check_positive(minutes=minutes, learning_rate=learning_rate, batch_size=batch_size)
    sources = list(data) if isinstance(data, list | tuple) else [data]
    args = batch_arguments(out, args, seed)
    steps = args.max_steps
    options = [minutes, layers, sorted(keep_attention), learning_rate, batch_size, recipe]
    command = [public_name(model), list(map(data_name, sources)), options, settings_to_resume(args)]
    teachers = [model, recipe and recipe.pair_teacher]
    with Run(out, command, overwrite=overwrite, data=sources, models=teachers) as run:
        if run.already_finished:
            return run.results()
        depth = check_family(model).num_hidden_layers
        layers = depth if layers is None else layers
        if not 1 <= layers <= depth:
            raise ValueError(f"--layers is {layers}, and {model} has {depth}. Choose from 1 to that.")
        if not set(keep_attention) <= set(range(layers)):
            raise ValueError(
                f"--keep-attention is {list(keep_attention)}, and the student's layers are 0 to {layers - 1}."
            )
        corpus, held_back = Corpus([read_source(source, text, encoding) for source in sources]).hold_back()

        set_seed(args.seed)
        teacher = Teacher.open(model)
        student = first_student(teacher.twin, layers, keep_attention).to(args.device)
        twin = teacher.twin.to(args.device)
        recipe = recipe or Recipe.default(twin, teacher.head, args.device)
        recipe = replace(recipe, learning_rate=learning_rate or recipe.learning_rate)
        if student.config.positions == "learned":  # a join would not fit its table
            recipe = recipe.without_joins()
        pair_teacher = recipe.pair_teacher and teacher.load_pair_teacher(recipe.pair_teacher).to(args.device)

        results: dict[str, Any] = {
            "teacher": {
                "name": public_name(model),
                "from_hub": is_on_hub(model),
                "license": teacher.card.get("license"),
                "layers": depth,
            },
            "head": teacher.head,
            "sentence_transformers": bool(teacher.modules),
            "mixers": student.config.layer_mixers,
            "data": [data_name(source) for source in sources],
            "recipe": asdict(replace(recipe, pair_teacher=recipe.pair_teacher and public_name(recipe.pair_teacher)))
            | {"rows": batch_size, "seed": args.seed},
            "budget": {"steps": steps} if steps > 0 else {"minutes": minutes},
        }
        run.start(results, corpus.digest(), teacher.model, teacher.tokenizer, teacher.prompts, pair_teacher)
        results["device"], results["stages"] = describe_device(args), {}
        exact = len(set(keep_attention)) == depth
        for stage, share in {"fit": recipe.fit_share, "distil": 1 - recipe.fit_share}.items():
            if exact or not share:
                continue
            batches = DistillationBatches(
                corpus,
                teacher,
                recipe.mix,
                tokens=recipe.tokens,
                rows=batch_size,
                noise=recipe.noise,
                seed=f"{args.seed} {stage}",
            )
            args.max_steps = math.ceil(share * steps) if steps > 0 else len(batches)
            distiller = Distiller(student.base_model, twin, teacher.head, recipe, stage == "fit", pair_teacher)
            seconds = None if steps > 0 else share * minutes * 60
            results["stages"][stage] = train_stage(
                run,
                stage,
                distiller,
                distiller.student,
                batches,
                args,
                rates=distiller.rates(),
                seconds=seconds,
            )

        def save_student(folder: Path) -> None:
            student.save_pretrained(folder)
            teacher.save_tokenizer_and_modules(student, folder)

        def finish() -> dict[str, Any]:
            teacher.model.to(args.device)
            results["agreement"] = agreement(student, teacher, held_back, recipe)
            results["speed"] = speed(student, teacher, held_back)
            with run.finish() as folder:
                save_student(folder)
                write_json(folder / RESULTS, results)
                write_conversion_card(folder, public_name(out), results)
            return results

        run.deliver_early(save_student)
        announce("Comparing the student with the teacher.")
        return run.on_main(finish)
