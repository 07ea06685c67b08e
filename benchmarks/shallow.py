"""Time `mini` and the 3-layer models in turns with the teacher, on sorted sentences. Writes benchmarks/shallow.json.

Speed does not depend on the weights, so the 3-layer students are timed as `convert` starts them.

Usage: python -m benchmarks.shallow
"""

from pathlib import Path

from accelerate import PartialState
from transformers import AutoModel

from training.evaluation.control import control
from training.jobs import TEACHER, parser, provenance
from training.recipes.mini import STUDENTS
from training.sources import load
from transposer_hf.distill.student import first_student
from transposer_hf.distill.teacher import Teacher
from transposer_hf.runtime.timing import in_turns, median_ratio, passes, sample_batches
from transposer_hf.storage.files import write_json
from transposer_hf.storage.loading import load_model, load_tokenizer

BATCHES, ROUNDS = 8, 9


def main() -> None:
    options = parser(__doc__, jobs=False).parse_args()
    teacher = Teacher.open(TEACHER)
    models = {"teacher": teacher.model, "control": control(teacher.model), "mini": load_model(AutoModel, "mini")}
    for name in STUDENTS.keys() - models.keys():
        models[name] = first_student(teacher, STUDENTS[name]["layers"], STUDENTS[name].get("keep_attention", ()))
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
