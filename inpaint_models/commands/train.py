"""`inpaint train`, which `train_accelerate.py` runs too."""

import shlex
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi

from ..errors import InputError
from ..hub.upload import check_repo
from ..training.checkpoint import read_checkpoint
from ..training.loop import Trainer
from ..training.plan import plan_new_run, plan_resumed_run
from ..utils.atomic_write import remove_stale_temporaries, require_empty_directory
from .publish import publish


def create_trainer(output: Path, changes: list[str], resume: bool, **options: Any) -> Trainer:
    """`changes` are the values of `--set`, and `options` the settings that have a flag of their own."""
    if resume:
        state = read_checkpoint(output)
        return Trainer(plan_resumed_run(state["settings"], options, changes), output, state)
    remove_stale_temporaries(output)
    try:
        require_empty_directory(output)
    except InputError as error:
        raise InputError(f"{error}. Continue its run with --resume, or choose another --output") from error
    return Trainer(plan_new_run(options, changes), output)


def _prepare_repository(repo: str) -> None:
    """Create the private repository `repo`, so that a missing token or permission is reported before training."""
    api = HfApi()
    try:
        repo_id = api.create_repo(repo, private=True, exist_ok=True).repo_id
        api.auth_check(repo_id, write=True)
        is_public = api.repo_info(repo_id).private is False
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        raise InputError(f"cannot publish to {repo}; check the token with `hf auth whoami`: {error}") from error
    if is_public:
        raise InputError(
            f"{repo} is public, and --push-to-hub uploads only to a private repository. "
            "Choose another, or run `inpaint publish --public` after training"
        )


def train(output: Path, push_to_hub: str | None, **options: Any) -> int:
    if push_to_hub:
        check_repo(push_to_hub)
    trainer = create_trainer(output, **options)
    if push_to_hub:
        _prepare_repository(push_to_hub)
    if signal_number := trainer.train():
        print(f"Stopped and saved. Continue with --resume --output {shlex.quote(str(output))}", file=sys.stderr)
        return 128 + signal_number
    if trainer.accelerator.is_main_process:
        print(f"The model is in {output / 'model'}")
        if push_to_hub:
            publish(push_to_hub, str(output / "model"))
    return 0
