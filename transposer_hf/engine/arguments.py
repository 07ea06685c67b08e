"""The `TrainingArguments` of every command: its own defaults, or a caller's made to fit."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments
from transformers.trainer_utils import IntervalStrategy, SaveStrategy

SEED = 0


def has_bf16() -> bool:
    """Whether the hardware multiplies in bfloat16. Emulated, it is slower than float32."""
    if torch.accelerator.is_available():
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def training_arguments(
    output_dir: str | Path, kind: type[TrainingArguments] = TrainingArguments, **overrides: Any
) -> Any:
    """The defaults of every command. `ResumableTrainer` does the saving and shows the progress."""
    defaults: dict[str, Any] = {
        "seed": SEED,
        "optim": "adamw_torch_fused",
        "bf16": has_bf16() and os.environ.get("ACCELERATE_MIXED_PRECISION", "bf16") == "bf16",
        "use_cpu": not torch.accelerator.is_available(),  # or bfloat16 is refused there
        "report_to": "none",
        "save_strategy": "no",
        "logging_steps": 20,
        "logging_nan_inf_filter": False,  # it waits for the GPU at every step
        "disable_tqdm": False,
        "remove_unused_columns": False,
        "dataloader_pin_memory": torch.cuda.is_available(),
    }
    return kind(output_dir=str(output_dir), **defaults | overrides)


def adopt(args: TrainingArguments) -> TrainingArguments:
    """A copy for a command, which computes its loss, validates, saves and collates in its own way."""
    if args.push_to_hub:
        raise ValueError("`push_to_hub` in `args` would publish checkpoints. Leave it out, and `push` the result.")
    if args.label_smoothing_factor:
        raise ValueError("`label_smoothing_factor` in `args` is not supported. Leave it out, or use `Trainer` itself.")
    args = copy.copy(args)
    args.eval_strategy, args.save_strategy = IntervalStrategy.NO, SaveStrategy.NO
    args.load_best_model_at_end = args.remove_unused_columns = args.eval_on_start = args.save_only_model = False
    args.save_total_limit = None
    args._n_gpu = min(args.n_gpu, 1)  # `DataParallel` would drop the autocast, and weigh uneven parts alike
    return args


def describe_device(args: TrainingArguments) -> str:
    device = args.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    threads = f", threads: {torch.get_num_threads()}" if device.type == "cpu" else ""
    processes = f", processes: {args.world_size}" if args.world_size > 1 else ""
    return name + threads + processes + (", bfloat16" if args.bf16 else ", float16" if args.fp16 else "")
