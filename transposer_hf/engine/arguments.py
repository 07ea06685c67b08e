"""The `TrainingArguments` of every command: its own defaults, or an adjusted copy of the caller's."""

import copy
import math
import os
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import parse_flag_from_env
from transformers import TrainingArguments
from transformers.trainer_utils import IntervalStrategy, SaveStrategy

from .trainer import use_one_gpu

SEED = 0
# Ways to shard a model, by their field in `TrainingArguments`, and their variable from `accelerate launch`.
SHARDING = {
    "fsdp": "ACCELERATE_USE_FSDP",
    "deepspeed": "ACCELERATE_USE_DEEPSPEED",
    "parallelism_config": "ACCELERATE_USE_PARALLELISM_CONFIG",
    "megatron_lm": "ACCELERATE_USE_MEGATRON_LM",
}
# The fields that may differ when a run resumes.
FREE_ON_RESUMING = (
    *("output_dir", "local_rank", "ddp_", "logging_", "log_", "disable_tqdm", "report_to", "bf16", "use_cpu"),
    *("dataloader_num_workers", "dataloader_pin_memory", "dataloader_prefetch_factor"),
    *("dataloader_persistent_workers", "dataloader_multiprocessing_context"),
)


def check_positive(**numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and not 0 < number < math.inf:
            raise ValueError(f"--{name.replace('_', '-')} is {number}, and must be above 0.")


def refuse_unsupported(args: TrainingArguments | None) -> None:
    """Check the caller's `args` and the launcher's settings."""
    for name, variable in SHARDING.items():
        if getattr(args, name, None):
            raise ValueError(
                f"`{name}` in `args` is not supported, as each device needs the whole model. Leave it out."
            )
        if parse_flag_from_env(variable):
            raise ValueError(
                f"The launcher set {variable}, which is not supported, as each device needs the whole model. "
                "Use `accelerate launch --multi_gpu`."
            )
    if args is not None and args.push_to_hub:
        raise ValueError("`push_to_hub` in `args` would publish checkpoints. Leave it out, and `push` the result.")
    if args is not None and args.label_smoothing_factor:
        raise ValueError("`label_smoothing_factor` in `args` is not supported. Leave it out, or use `Trainer` itself.")


def has_bf16() -> bool:
    """Whether the hardware supports bfloat16 natively. Emulating it is slower than float32."""
    if torch.accelerator.is_available():
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def uses_bf16() -> bool:
    """Whether to compute in bfloat16: where the hardware has it, unless the environment asks for another precision."""
    return has_bf16() and os.environ.get("ACCELERATE_MIXED_PRECISION", "bf16") == "bf16"


def training_arguments(
    output_dir: str | Path, kind: type[TrainingArguments] = TrainingArguments, **overrides: Any
) -> Any:
    """The defaults of every command. `ResumableTrainer` does the saving and shows the progress."""
    defaults: dict[str, Any] = {
        "seed": SEED,
        "optim": "adamw_torch_fused",
        "bf16": uses_bf16(),
        "use_cpu": not torch.accelerator.is_available(),  # without it, bfloat16 is refused on a CPU
        "report_to": "none",
        "save_strategy": "no",
        "logging_steps": 20,
        "logging_nan_inf_filter": False,  # it waits for the GPU at every step
        "disable_tqdm": False,
        "remove_unused_columns": False,
        "dataloader_pin_memory": torch.cuda.is_available(),
    }
    return kind(output_dir=str(output_dir), **defaults | overrides)


def command_arguments(out: str | Path, args: TrainingArguments | None, **defaults: Any) -> TrainingArguments:
    """A copy of `args`, or else the defaults, without the evaluating and saving that a command does itself."""
    refuse_unsupported(args)
    args = copy.copy(args or training_arguments(out, **defaults))
    args.output_dir = str(out)
    args.eval_strategy, args.save_strategy = IntervalStrategy.NO, SaveStrategy.NO
    args.load_best_model_at_end = args.remove_unused_columns = args.eval_on_start = args.save_only_model = False
    args.save_total_limit = None
    use_one_gpu(args)
    return args


def settings_to_resume(args: TrainingArguments) -> dict[str, Any]:
    """The settings that must be the same for a run to resume."""
    settings = {name: value for name, value in args.to_dict().items() if not name.startswith(FREE_ON_RESUMING)}
    return settings | {"processes": args.world_size}


def batches_per_step(args: TrainingArguments) -> int:
    """How many per-device batches make one optimizer step."""
    return args.world_size * args.gradient_accumulation_steps


def describe_device(args: TrainingArguments) -> str:
    device = args.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    threads = f", threads: {torch.get_num_threads()}" if device.type == "cpu" else ""
    processes = f", processes: {args.world_size}" if args.world_size > 1 else ""
    return name + threads + processes + (", bfloat16" if args.bf16 else ", float16" if args.fp16 else "")
