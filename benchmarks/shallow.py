"""Time `mini` and the 3-layer models in turns with the teacher, on sorted sentences. Writes benchmarks/shallow.json.

Usage: python -m benchmarks.shallow, after python -m training.mini
"""

from pathlib import Path

from accelerate import PartialState
from transformers import AutoModel

from training.jobs import TEACHER, parser, provenance
from training.mini import STUDENTS, model_of
from training.sources import load
from transposer_hf.workflows.models import load_model, load_tokenizer
from transposer_hf.workflows.runs import write_json
from transposer_hf.workflows.timing import in_turns, median_ratio, passes, sample_batches

from .speed import control

BATCHES, ROUNDS = 12, 7


def main() -> None:
    options = parser(__doc__).parse_args()
    teacher = load_model(AutoModel, TEACHER, add_pooling_layer=False)
    models = {"teacher": teacher, "control": control(teacher)}
    models |= {name: load_model(AutoModel, model_of(name, options.runs)) for name in STUDENTS}
    models["mini-first-3"] = load_model(AutoModel, "mini", num_hidden_layers=3)
    sentences = load("stsb", options.data_root)["validation"]["sentence1"][:]
    batches = sample_batches(load_tokenizer(TEACHER), sentences, BATCHES, sort=True)
    jobs = [passes(model.to(PartialState().device), batches) for model in models.values()]
    times = dict(zip(models, in_turns(jobs, ROUNDS), strict=True))
    results = {
        title: {name: median_ratio(times[baseline], times[name]) for name in models}
        for title, baseline in {"speedup": "teacher", "over_control": "control"}.items()
    }
    write_json(Path(__file__).with_suffix(".json"), results | provenance())
    print(results)


if __name__ == "__main__":
    main()
