import pandas as pd
import pytest
from datasets import Audio, ClassLabel, Dataset, DatasetDict, Features, Json, Value
from datasets.exceptions import DatasetNotFoundError

from transposer_hf.data import read, sources
from transposer_hf.data.tables import data_checksum, open_data, open_verbatim


@pytest.fixture(autouse=True)
def no_scripts(monkeypatch):
    monkeypatch.setattr(sources, "is_script", lambda _: False)


@pytest.fixture
def folder(tmp_path):
    def folder(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        return tmp_path

    return folder


def texts(splits):
    return {name: list(table["text"]) for name, table in splits.items()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"train.csv": "text\na", "dev.jsonl": '{"Text": "b"}', "my_test.tsv": "TEXT\nc", "sample.csv": "id\n1"},
            {"train": ["a"], "validation": ["b"], "test": ["c"]},
        ),
        ({"data/train-0-of-2.csv": "text\na", "data/train-1-of-2.csv": "text\nb"}, {"train": ["a", "b"]}),
        ({"train/0.csv": "text\na", "test/0.csv": "text\nb"}, {"train": ["a"], "test": ["b"]}),
        ({"train_r1.csv": "text\na", "train_r2.csv": "text\nb"}, {"train": ["a", "b"]}),
        ({"train_r1/0.csv": "text\na", "train_r2/0.csv": "text\nb"}, {"train": ["a", "b"]}),
        ({"latest.csv": "text\na", "README.md": "Notes", ".hidden.csv": "text\nb"}, {"train": ["a"]}),
        ({"train.txt": "a\nb", "test.txt": "c"}, {"train": ["a", "b"], "test": ["c"]}),
        ({"one.txt": "a\nb\n", "two.txt": "c"}, {"train": ["a\nb", "c"]}),
        ({"train/spam/1.txt": "a", "test/spam/1.txt": "b", "notes.txt": "c"}, {"train": ["a"], "test": ["b"]}),
        ({"pay.txt": "a", "training/day-1.txt": "b"}, {"train": ["a", "b"]}),
        ({"env=dev/0.csv": "text\na", "env=prod/0.csv": "text\nb"}, {"train": ["a", "b"]}),
        ({"split=dev/0.csv": "text\na", "split=train/0.csv": "text\nb"}, {"train": ["b"], "validation": ["a"]}),
        ({"0.csv": "", "1.csv": "text,id\n", "2.csv": "text,id\na,1"}, {"train": ["a"]}),
        ({"0.jsonl": "", "1.jsonl": '{"text": "a"}', "2.jsonl": '{"n": 1, "text": "b"}'}, {"train": ["a", "b"]}),
    ],
)
def test_folders(folder, files, expected):
    assert texts(read(folder(files))) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"ab-test.csv": "text\na", "launch.csv": "text\nb"}, "as tables, without 1 of its files, such as launch.csv"),
        ({"eval.csv": "text\na", "a.txt": "a", "b.md": "b"}, "as tables, without 2 of its files, such as a.txt"),
        ({"list.csv": "text\na", "a.txt": "a", "b.md": "b"}, "as text files, without 1 of its files, such as list.csv"),
        ({"train.csv": "text\na", "test.csv": "text\nb", "README.md": "Notes", "logo.png": ""}, ""),
    ],
)
def test_files_that_are_left_out_are_reported(folder, caplog, files, message):
    read(folder(files))
    assert message in caplog.text and bool(message) == bool(caplog.text)


def test_subfolders_label_text_files(folder):
    splits = read(folder({"payroll/1.txt": "a", "training/1.txt": "b", "payroll/.DS_Store": "x"}))
    assert splits["train"].to_list() == [
        {"file": "payroll/1.txt", "text": "a", "label": "payroll"},
        {"file": "training/1.txt", "text": "b", "label": "training"},
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"photo.png": ""}, "holds no data"),
        ({"a.csv": "text\na", "b.csv": "body\nb"}, r"not parts of one table \(a.csv, b.csv\)"),
        ({"corpus.jsonl": '{"text": "a", "title": "b"}', "asked.jsonl": '{"text": "c"}'}, "not parts of one table"),
        ({"0.csv": "", "1.csv": ""}, "0.csv has no rows"),
        ({"rte/train.csv": "text\na", "wnli/train.csv": "text\nb"}, "not parts of one table"),
    ],
)
def test_unclear_folders_are_refused(folder, files, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(folder(files))


def test_saved_data_sets_keep_their_class_names(tmp_path):
    table = Dataset.from_dict({"text": ["a"], "label": [1]}).cast_column("label", ClassLabel(names=["no", "yes"]))
    DatasetDict(train=table, dev=table).save_to_disk(tmp_path / "both")
    table.save_to_disk(tmp_path / "one")
    table.to_parquet(tmp_path / "table.parquet")
    assert list(read(tmp_path / "both")) == ["train", "validation"]
    for name in ("both", "one", "table.parquet"):
        assert read(tmp_path / name)["train"].features["label"].names == ["no", "yes"]


def test_a_hub_id_names_its_config(monkeypatch, caplog):
    def load_dataset(repo, config):
        assert (repo, config) == ("nyu-mll/glue", "mnli")
        names = ("unsupervised", "validation_matched", "validation_mismatched", "train")
        return {name: Dataset.from_dict({"text": [name]}) for name in names}

    monkeypatch.setattr(sources, "load_dataset", load_dataset)
    assert texts(read("nyu-mll/glue:mnli")) == {"train": ["train"], "validation": ["validation_matched"]}
    assert "without validation_mismatched" in caplog.text


def test_the_parts_of_a_split_are_joined(tmp_path, monkeypatch):
    rounds = {split: [f"{split}_r{number}" for number in (1, 2, 3)] for split in ("train", "dev", "test")}
    parts = DatasetDict({name: Dataset.from_dict({"text": [name]}) for names in rounds.values() for name in names})
    parts.save_to_disk(tmp_path)
    monkeypatch.setattr(sources, "load_dataset", lambda *_: parts)
    for source in ("me/set", tmp_path, parts):
        assert texts(open_data(source)) == {
            "train": rounds["train"],
            "validation": rounds["dev"],
            "test": rounds["test"],
        }

    streams = {name: part.to_iterable_dataset() for name, part in parts.items()}
    monkeypatch.setattr(sources, "load_dataset", lambda *_, **__: streams)
    assert sorted(next(sources.stream("me/set", 0))["text"]) == rounds["train"]


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (DatasetNotFoundError("It doesn't exist."), FileNotFoundError, "not a file or folder here.*doesn't exist"),
        (ConnectionError("Couldn't reach it"), OSError, "Couldn't reach it. Check the name and the connection"),
        (ValueError("Config name is missing.\nPick: ['a']\nExample of usage:\n"), ValueError, "'a'.*me/set:CONFIG"),
    ],
)
def test_hub_errors_are_one_line(monkeypatch, error, kind, message):
    def load_dataset(repo, config):
        raise error

    monkeypatch.setattr(sources, "load_dataset", load_dataset)
    with pytest.raises(kind, match=message):
        read("me/set")


@pytest.mark.parametrize("name", ["revews.csv", "revews", "nowhere/reviews.csv", "data/revews", "./a/b", "a/b/c"])
def test_a_mistyped_name_never_goes_to_the_hub(folder, monkeypatch, name):
    monkeypatch.chdir(folder({"reviews.csv": "", "data/reviews.csv": ""}))
    monkeypatch.delattr(sources, "load_dataset")
    advice = "Did you mean .*reviews.csv" if "revews" in name else "Name a file"
    with pytest.raises(FileNotFoundError, match=f"{name} does not exist. {advice}"):
        read(name)


def test_sound_and_objects_beside_the_text_are_no_obstacle(tmp_path, monkeypatch):
    sounds = [{"bytes": b"not a sound", "path": "a.wav"}] * 2
    table = Dataset.from_dict({"text": ["a", "b"], "audio": sounds}).cast_column("audio", Audio())
    table.save_to_disk(tmp_path)
    assert read(tmp_path)["train"][:] == {"text": ["a", "b"], "audio": sounds}

    rows = [{"text": "a", "meta": {"year": 1999}}, {"text": "b", "meta": {"year": "unknown"}}]
    mixed = Dataset.from_list(rows, Features(text=Value("string"), meta=Json()))
    for hub_table in (table, mixed):
        monkeypatch.setattr(sources, "load_dataset", lambda *_, x=hub_table, **__: {"train": x.to_iterable_dataset()})
        assert sorted(next(sources.stream("me/set", 0))["text"]) == ["a", "b"]


def test_shards_are_read_in_the_order_of_their_numbers_and_without_their_markers(folder):
    markers = dict.fromkeys(("_SUCCESS", "_started_17", "_committed_17"), "{}")
    for count in (1, 12):
        shards = {f"part.{number}.csv": f"text\nrow {number}\n" for number in range(count)}
        assert texts(read(folder(shards | markers))) == {"train": [f"row {number}" for number in range(count)]}


def test_a_partition_keeps_its_column(tmp_path, folder):
    rows = pd.DataFrame({"text": ["a", "b", "c"], "shop": ["North/East", "South side", None]})
    rows.to_parquet(tmp_path / "parquet", partition_cols=["shop"])
    folder({f"json/year={year}/part.jsonl": f'{{"text": "in {year}"}}' for year in (2023, 2024)})
    for name, expected in {
        "parquet": {"text": ["a", "b", "c"], "shop": ["North/East", "South side", None]},
        "json": {"text": ["in 2023", "in 2024"], "year": ["2023", "2024"]},
    }.items():
        assert read(tmp_path / name)["train"][:] == open_verbatim(tmp_path / name).to_dataset()[:] == expected


def test_only_files_that_are_read_count_as_a_change_of_the_data(folder):
    before = data_checksum(folder({"a.csv": "text\na\n", "b.csv": "text\nb\n"}))
    assert data_checksum(folder({"nohup.out": "50%", "notes.txt": "to do", "other.npy": ""})) == before
    assert data_checksum(folder({"b.csv": "text\nc\n"})) != before
