"""Tables that tiny models can learn in a few steps, and ways to run a command elsewhere."""

import os
import random
import socket
import subprocess
import sys
import threading

import pytest
from datasets import Dataset

from ..conftest import CUES, FILLER
from .hub_server import TOKEN, Hub, Repository
from .teachers import WORDS


@pytest.fixture(scope="session")
def make_table():
    """Rows of filler with a cue word or two, which decide the label."""

    def make(kind="classification", rows=160):
        generator, table = random.Random(0), []
        for index in range(rows):
            mood, name = CUES[index % 2], CUES[2 + index // 2 % 2]
            words = [*generator.choices(FILLER, k=generator.randint(3, 9)), mood, name]
            generator.shuffle(words)
            text = " ".join(words)
            tags = [{"paris": "B-LOC", "ada": "B-PER"}.get(word, "O") for word in words]
            answers = {"text": [name], "answer_start": [text.index(name)]}
            spans = [{"start": text.index(name), "end": text.index(name) + len(name), "label": name.upper()}]
            table.append(
                {
                    "classification": {"text": text, "label": mood},
                    "pairs": {"premise": generator.choice(FILLER), "hypothesis": text, "label": mood},
                    "regression": {"text": text, "label": 1000.5 + 50 * (index % 4)},
                    "multi-label": {"text": text, "label": [mood, name]},
                    "token-classification": {"tokens": words, "ner_tags": tags},
                    "entity-spans": {"text": text, "entities": spans},
                    "question-answering": {"question": "where", "context": text, "answers": answers},
                }[kind]
            )
        return Dataset.from_list(table)

    return make


@pytest.fixture
def text(tmp_path):
    draw = random.Random(0)
    lines = [" ".join(" ".join(draw.choices(WORDS, k=draw.randint(3, 8))) + "." for _ in range(2)) for _ in range(300)]
    (tmp_path / "text.txt").write_text("\n".join(lines))
    return tmp_path / "text.txt"


@pytest.fixture(scope="session")
def quick():
    return {"epochs": 10, "learning_rate": 5e-3, "batch_size": 16}


@pytest.fixture
def in_two_processes(tmp_path):
    """Runs a command in `tmp_path`, as `accelerate launch` does on several devices."""

    def run(*command):
        launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        with socket.create_server(("127.0.0.1", 0)) as free:
            launch += [f"--master-port={free.getsockname()[1]}", "-m", "transposer_hf"]
        environment = os.environ | {"ACCELERATE_USE_CPU": "true"}
        subprocess.run([*launch, *map(str, command)], cwd=tmp_path, env=environment, check=True, timeout=200)

    return run


@pytest.fixture
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def on_hub(tmp_path, hub, make_table):
    """Runs a script against a Hub that has the data set me/moods."""

    def run(script, *arguments):
        kept = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        own = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": TOKEN, "NO_PROXY": "127.0.0.1"}
        alone = {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        command = [sys.executable, "-c", script, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=kept | own | alone, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    hub.repositories["me/moods"] = Repository(
        True, {"train.csv": make_table().to_pandas().to_csv(index=False).encode()}
    )
    return run
