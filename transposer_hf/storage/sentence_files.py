"""The files that sentence-transformers saves beside an encoder. They are read and written here alone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from transformers import PreTrainedConfig

from .files import read_json, write_json
from .heads import head_of

MODULES, MODEL_SETTINGS = "modules.json", "config_sentence_transformers.json"
ENCODER_SETTINGS = tuple(  # the first is today's name, and the library still reads the others
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
PROMPT_NAMES = {"query": ["query"], "document": ["document", "passage", "corpus"]}  # as models name them
MODULE_FILES = ("config.json", "model.safetensors", "pytorch_model.bin")
# Options for loading the model and the tokenizer, each under its present name and its older one.
TOKENIZER_OPTIONS = ("processor_kwargs", "tokenizer_args")
MODEL_OPTIONS = ("model_kwargs", "model_args", "config_kwargs", "config_args")
# Those that `max_length` reports, and those that leave a float32 result as it is.
HANDLED_OPTIONS = {
    *("max_length", "model_max_length", "padding", "padding_side", "pad_to_multiple_of", "trust_remote_code"),
    *("add_pooling_layer", "attn_implementation", "dtype", "torch_dtype"),
}


def kind_of(module: dict[str, Any]) -> str:
    return module["type"].rsplit(".", 1)[-1]


def sentence_file_names(modules: list[dict[str, Any]]) -> list[str]:
    """Every name that the library's files can have in a model with this `modules.json`."""
    folders = [module["path"] for module in modules if module["path"]]
    for folder in folders:
        if Path(folder).is_absolute() or ".." in Path(folder).parts:
            raise ValueError(f'The model\'s modules.json names "{folder}", which is outside the model.')
    in_folders = [f"{folder}/{name}" for folder in folders for name in MODULE_FILES]
    return [MODULES, MODEL_SETTINGS, *ENCODER_SETTINGS, *in_folders]


def named_prompts(prompts: str | Sequence[str]) -> dict[str, str]:
    """Name them as sentence-transformers expects. The first is for queries, unless only a later one mentions them.

    The words `query` and `document` stand for a model's own prompts, and so replace nothing.
    """
    given = [prompts] if isinstance(prompts, str) else prompts
    ordered = sorted(given, key=lambda prompt: not re.search("query|question", prompt.lower()))
    names = ["query", "document", *(f"prompt_{number}" for number in range(3, len(ordered) + 1))]
    return {name: prompt for name, prompt in zip(names, ordered, strict=False) if prompt not in PROMPT_NAMES}


@dataclass(frozen=True)
class SentenceFiles:
    """The content of those files. It is empty for a model that sentence-transformers did not save."""

    modules: list[dict[str, Any]] = field(default_factory=list)
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by file name

    @classmethod
    def read(cls, source: str, config: PreTrainedConfig) -> Self:
        """`source` is a folder or a Hub id."""
        has_head = head_of(config, has_pooling=True) is not None
        try:
            modules = read_json(source, MODULES) or []
        except ConnectionError:
            if has_head:  # transformers caches a classifier without looking for this file, and it must open offline
                return cls()
            raise
        if not modules or (has_head and "Pooling" in map(kind_of, modules)):  # left by an earlier model in the folder
            return cls()

        names = [name for name in sentence_file_names(modules) if name.endswith("/config.json")]
        settings = {name: content for name in (MODEL_SETTINGS, *names) if (content := read_json(source, name))}
        for name in ENCODER_SETTINGS:
            if content := read_json(source, name):
                settings[name] = content
                break
        return cls(modules, settings)

    @property
    def names(self) -> list[str]:
        """The files to copy with the model, where it has them."""
        names = sentence_file_names(self.modules) if self.modules else []
        return [name for name in names if name not in ENCODER_SETTINGS or name in self.settings]

    @property
    def kinds(self) -> list[str]:
        return [kind_of(module) for module in self.modules]

    @property
    def encoder(self) -> dict[str, Any]:
        return next((self.settings[name] for name in ENCODER_SETTINGS if name in self.settings), {})

    @property
    def prompts(self) -> dict[str, str]:
        return self.settings.get(MODEL_SETTINGS, {}).get("prompts") or {}

    def with_prompts(self, prompts: dict[str, str]) -> Self:
        """These files with further prompts, by name, which replace any of the same name."""
        settings = self.settings.get(MODEL_SETTINGS, {}) | {"prompts": self.prompts | prompts}
        return replace(self, settings=self.settings | {MODEL_SETTINGS: settings})

    def resolve_prompt(self, prompt: str | None) -> str:
        """The text to put before each input: the model's prompt of that name, its default for None, or else `prompt`.

        `query` and `document` are names for every model. One that has no such prompt uses its default, or none.
        """
        default = self.prompts.get(self.settings.get(MODEL_SETTINGS, {}).get("default_prompt_name") or "") or ""
        if prompt is None:
            return default
        if saved := [self.prompts[name] for name in PROMPT_NAMES.get(prompt, [prompt]) if name in self.prompts]:
            return next(filter(None, saved), "")
        return default if prompt in PROMPT_NAMES else prompt

    @property
    def pools_prompt(self) -> bool:
        """Whether a prompt's tokens count in the pooling."""
        return "Pooling" not in self.kinds or self.options_of("Pooling").get("include_prompt", True)

    @property
    def truncate_dim(self) -> int | None:
        return self.settings.get(MODEL_SETTINGS, {}).get("truncate_dim")

    @property
    def pooling(self) -> str | None:
        """The pooling module's mode in the library's words, or None if there is no such module."""
        if "Pooling" not in self.kinds:
            return None
        options = self.options_of("Pooling")
        flags = [key.removeprefix("pooling_mode_") for key in options if options[key] is True and "mode" in key]
        return str(options.get("pooling_mode") or "+".join(flags))

    @property
    def max_length(self) -> int | None:
        """The limit on tokens that overrides the tokenizer's. Version 6 saves `max_seq_length` in the tokenizer."""
        limits = [
            *(options.get("max_length") for options in self.call_options),
            *(self.encoder.get(name, {}).get("model_max_length") for name in TOKENIZER_OPTIONS),
            self.encoder.get("max_seq_length"),
        ]
        return next(filter(None, limits), None)

    @property
    def call_options(self) -> list[dict[str, Any]]:
        """The options for each call of the tokenizer. The first takes precedence."""
        return [(self.encoder.get("processing_kwargs") or {}).get(name, {}) for name in ("common", "text")]

    def options_of(self, kind: str) -> dict[str, Any]:
        return self.settings.get(f"{self.modules[self.kinds.index(kind)]['path']}/config.json", {})

    def without_length_limits(self) -> dict[str, Any]:
        """The encoder's settings, by file name, with every limit on a text's length removed."""
        limits = ("max_seq_length", "query_length", "document_length", "max_length", "model_max_length")

        def stripped(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            return {key: stripped(item) for key, item in value.items() if key not in limits}

        return {name: stripped(content) for name, content in self.settings.items() if name in ENCODER_SETTINGS}

    def complete(self, folder: Path, pooling: str, size: int) -> None:
        """Add to a copy of these files what the library needs to embed as `predict` does, and to compare by cosine."""
        prompts = self.prompts | {name: self.resolve_prompt(name) for name in PROMPT_NAMES}
        changes = {"prompts": prompts, "similarity_fn_name": "cosine"}
        write_json(folder / MODEL_SETTINGS, self.settings.get(MODEL_SETTINGS, {}) | changes)
        if not self.modules:
            paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
            modules = [
                {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
                for index, (kind, path) in enumerate(paths.items())
            ]
            write_json(folder / MODULES, modules)
            (folder / "1_Pooling").mkdir(exist_ok=True)
            mode = "cls" if pooling == "first" else pooling
            write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": size, "pooling_mode": mode})

    def check_supported(self, model: str | Path) -> None:
        if reason := next(self.unsupported(), None):
            raise ValueError(f"{model} has {reason}, which only sentence-transformers can run.")

    def unsupported(self) -> Iterator[str]:
        """What the files ask for that would change a result, besides prompts, pooling, normalising and cutting."""
        yield from (f"a {kind} module" for kind in self.kinds if kind not in ("Transformer", "Pooling", "Normalize"))
        if self.encoder.get("do_lower_case"):
            yield "do_lower_case"
        loading_options = [self.encoder.get(name) or {} for name in (*TOKENIZER_OPTIONS, *MODEL_OPTIONS)]
        for options in (*loading_options, *self.call_options):
            for name, value in options.items():
                if name not in HANDLED_OPTIONS and not (name == "truncation" and value in (True, "longest_first")):
                    yield f"the option {name}={value!r}"
        if "message" in self.encoder.get("modality_config", {}):
            yield "a chat template"
        if "Normalize" in self.kinds and set(self.options_of("Normalize").values()) - {"sentence_embedding", None}:
            yield "a Normalize module that is not for the sentence embedding"
