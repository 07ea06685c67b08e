"""The `transposer` command: arguments and printing. Each option is the keyword argument of the same name."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .reports.tables import one_line

MODEL = "a folder or a Hub id"
DATA = "a file, a folder or a Hub id (ID:CONFIG)"
TASKS = ("classification", "regression", "multi-label", "token-classification", "question-answering")


def finetune(**options: Any) -> str:
    from .reports.finetuning import summary
    from .workflows.finetune import finetune

    return f"\n{summary(finetune(**options))}\nThe model, its card and results.json are in {options['out']}."


def predict(**options: Any) -> str:
    from .workflows.predict import predict

    counts = predict(**options)
    lines = [f"Wrote {counts['rows']:,} rows to {options['out']}, with {' and '.join(counts['added'])} added."]
    if counts["without_text"]:
        lines.append(f"Rows without a text, and so without a result: {counts['without_text']:,}.")
    if counts["cut"]:
        lines.append(f"Texts cut to the model's limit: {counts['cut']:,}.")
    return "\n".join(lines)


def convert(**options: Any) -> str:
    from .reports.conversion import summary
    from .workflows.convert import convert

    return f"\n{summary(convert(**options))}"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="transposer", description="Train and use attention-free text encoders.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, purpose: str, out: str, *, trains: bool) -> Any:
        # Options that are not given are left out, so that the functions' defaults are the only ones.
        sub = commands.add_parser(run.__name__, help=purpose, description=purpose, argument_default=argparse.SUPPRESS)
        sub.set_defaults(run=run)
        add = sub.add_argument
        add("--out", required=True, metavar=out, help="where to write")
        add("--overwrite", action="store_true", help=f"replace an earlier result in {out}")
        add("--text", nargs="+", action="extend", metavar="COLUMN", help="the text; several columns are joined")
        add("--encoding", metavar="NAME", help="of a text file that is not UTF-8, UTF-16 or Windows-1252")
        if trains:
            add("--seed", type=int, metavar="N")
            add("--learning-rate", type=float, metavar="RATE")
            add("--batch-size", type=int, metavar="N", help="rows a step")
        return add

    add = command(finetune, "Fine-tune a model on labelled text, beside a baseline.", "DIR", trains=True)
    add("data", metavar="DATA", help=DATA)
    add("--model", metavar="MODEL", help=f"{MODEL} (default: random weights of the baseline's shape)")
    add("--baseline", metavar="MODEL", help="a model to compare with, trained on the same rows in the same way")
    add("--task", choices=TASKS, metavar="NAME", help=f"{', '.join(TASKS)} (default: found from the labels)")
    add("--pair", metavar="COLUMN", help="a second text to compare, or a question's context")
    add("--label", metavar="COLUMN")
    add("--test", metavar="DATA", help="the rows to score (default: the test split, or held-out rows)")
    add("--epochs", type=float, metavar="N", help="default: from 2 for many rows to 20 for few")
    add("--max-rows", type=int, metavar="N", help="train on a sample of N rows")
    add("--layers", type=int, metavar="N", help="keep the model's first N layers")
    add("--pooling", choices=("mean", "max", "first"), help="of a Transposer's sequence head")
    add("--config", metavar="FILE", help="start from random weights of this shape, with MODEL's tokenizer")
    add("--push-to-hub", metavar="REPO", help="upload the result to a private repository")
    add("--public", action="store_true", help="let that repository be public")

    add = command(predict, "Add a model's predictions, or an encoder's embeddings, to a table.", "FILE", trains=False)
    add("model", metavar="MODEL", help=MODEL)
    add("data", metavar="DATA", help=DATA)
    add("--pair", metavar="COLUMN", help="a second text to compare, or a question's context")

    add = command(convert, "Convert a BERT-like model into a Transposer.", "DIR", trains=True)
    add("model", metavar="MODEL", help=MODEL)
    add("--data", required=True, nargs="+", action="extend", metavar="DATA", help=f"text to learn from: {DATA}")
    add("--minutes", type=float, metavar="N", help="how long to train (default: 10)")
    add("--layers", type=int, metavar="N", help="how many layers the Transposer has")
    add("--keep-attention", type=int, nargs="+", action="extend", metavar="LAYER", help="layers that keep attention")
    return parser


def quieten_libraries() -> None:
    """Their notes are for programmers. TRANSFORMERS_VERBOSITY brings them back, with tracebacks."""
    import datasets
    import huggingface_hub
    import transformers

    warnings.simplefilter("ignore")
    for library in (transformers, datasets, huggingface_hub):
        logging.getLogger(library.__name__).setLevel(logging.ERROR)
    transformers.logging.disable_progress_bar()
    datasets.disable_progress_bars()


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(argv))
    run = options.pop("run")
    debugging = "TRANSFORMERS_VERBOSITY" in os.environ
    try:
        if not debugging:
            quieten_libraries()
        report = run(**options)
    except KeyboardInterrupt:
        print("\nStopped." if run is predict else "\nStopped. The same command resumes.", file=sys.stderr)
        return 130
    except Exception as error:
        if debugging:
            raise
        print(f"transposer: {explain(error)}", file=sys.stderr)
        return 1
    if os.environ.get("RANK", "0") == "0":  # one report from several processes
        print(report)
    return 0


def explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f'{error}. The commands need the train extra: pip install ".[train]"'
    return one_line(str(error) if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {error}")
