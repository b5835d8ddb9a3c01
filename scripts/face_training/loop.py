"""The supervised training loop and the command line that the face networks share."""

import copy
import math
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor

from inpaint_models.errors import InputError
from inpaint_models.training.checkpoint import write_if_finite

SAVE_SECONDS = 60
HELD_OUT_INTERVAL = 16  # an image whose index is a multiple of this is for validation


def get_cosine_factor(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def train_supervised(
    model: ModelMixin,
    optimizers: Sequence[torch.optim.Optimizer],
    compute_loss: Callable[[int], Tensor],
    get_learning_rate: Callable[[int, float], float],
    validate: Callable[[], dict[str, Tensor]],
    output_directory: Path,
    *,
    batch_size: int,
    max_steps: int | None = None,
    max_minutes: float = math.inf,
    max_gradient_norm: float = math.inf,
) -> None:
    """Train until `max_steps` or `max_minutes`. Validate and save every `SAVE_SECONDS`, and at the end.

    `compute_loss` takes the step, from 1. `get_learning_rate` takes the step and the progress, from 0 to 1.
    """
    start_time = save_time = time.monotonic()
    step, progress = 0, 0.0
    while progress < 1:
        step += 1
        model.train()
        compute_loss(step).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_gradient_norm)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = get_learning_rate(step, progress)
            optimizer.step()
            optimizer.zero_grad()
        now = time.monotonic()
        progress = max((now - start_time) / (60 * max_minutes), step / (max_steps or math.inf))
        if progress >= 1 or now > save_time + SAVE_SECONDS:
            model.eval()
            with torch.no_grad():
                scores = {name: round(float(score.nan_to_num()), 4) for name, score in validate().items()}
            model.register_to_config(_training={"steps": step, "batch_size": batch_size, "validation": scores})
            _save_in_fp16(model, output_directory)
            print(f"step {step}, validation {scores}", flush=True)
            save_time = time.monotonic()


def _save_in_fp16(model: ModelMixin, directory: Path) -> None:
    model = copy.deepcopy(model).cpu()
    torch.nn.Module.to(model, torch.float16, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    with write_if_finite(directory, {name: tensor.float() for name, tensor in model.state_dict().items()}) as path:
        model.save_pretrained(path)


def run_command(train: Callable[[Namespace], None], parser: ArgumentParser, arguments: list[str] | None) -> int:
    """Add `--output` and `--seed` to `parser`, call `train` with the parsed options, and return the exit status."""
    parser.add_argument("--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    torch.manual_seed(options.seed)
    try:
        if (options.output / "config.json").exists():
            raise InputError(f"{options.output} already holds a model; choose another --output")
        train(options)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
