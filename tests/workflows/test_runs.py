import pytest
import torch
from transformers import AutoModel

from transposer_hf.workflows.runs import COMPLETE, Run, load_model, public_name, resolve_model


def complete(out, files, **options):
    with Run(out, {"files": files}, **options).finish() as folder:
        for name in files:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text("new")


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()} - {".written.json"}


def test_overwriting_is_asked_for_and_deletes_only_what_a_run_wrote(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    complete(tmp_path, ["config.json", "pooling/config.json"])
    with pytest.raises(FileExistsError, match="--overwrite"):
        complete(tmp_path, ["config.json", "pooling/config.json"])
    complete(tmp_path, ["config.json"], overwrite=True)
    assert listing(tmp_path) == {"config.json", "notes.txt"}


def test_a_finished_model_stays_until_its_replacement_is_ready(tmp_path):
    (tmp_path / "config.json").write_text("old")
    with pytest.raises(OSError, match="full"), Run(tmp_path, {}, overwrite=True).finish():
        raise OSError("The disk is full")
    assert (tmp_path / "config.json").read_text() == "old"


def test_only_the_same_command_resumes(tmp_path):
    marker = Run(tmp_path, {"seed": 1}).stage("model") / "checkpoint-3" / COMPLETE
    marker.parent.mkdir(parents=True)
    marker.touch()
    assert Run(tmp_path, {"seed": 1}, overwrite=True).stage("model") == marker.parents[1]
    with pytest.raises(FileExistsError, match="unfinished run of another command"):
        Run(tmp_path, {"seed": 2})
    assert marker.exists()
    Run(tmp_path, {"seed": 2}, overwrite=True)
    assert not marker.exists()


def test_names_of_models(tmp_path):
    assert resolve_model("owner/name") == public_name("owner/name") == "owner/name"
    assert public_name(tmp_path) == tmp_path.name
    with pytest.raises(FileNotFoundError, match="no folder"):
        resolve_model(str(tmp_path / "missing"))


def test_half_precision_weights_load_in_float32(tmp_path, bert_folder):
    AutoModel.from_pretrained(bert_folder).half().save_pretrained(tmp_path)
    assert load_model(AutoModel, tmp_path).dtype == torch.float32


def test_a_models_own_code_does_not_run(tmp_path):
    auto_map = '{"AutoConfig": "own.Config", "AutoModel": "own.Model"}'
    (tmp_path / "config.json").write_text(f'{{"model_type": "own", "auto_map": {auto_map}}}')
    (tmp_path / "own.py").write_text("raise SystemExit('ran')")
    with pytest.raises(ValueError, match="custom code"):
        load_model(AutoModel, tmp_path)
