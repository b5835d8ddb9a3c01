"""`save_pretrained` and `push_to_hub`, for models and pipelines alike."""

import os
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..utils.markdown import escape_markdown
from . import cards, layout
from .upload import upload

_SAVE_OPTIONS = "is_main_process", "max_shard_size", "safe_serialization", "save_function", "variant"


def _pop_save_options(options: dict[str, Any]) -> dict[str, Any]:
    if not options.get("safe_serialization", True):
        raise InputError("safe_serialization=False is not supported: models are saved only as safetensors")
    return {name: options.pop(name) for name in _SAVE_OPTIONS if name in options}


class HubMixin:
    def write_files(self, directory: Path, **options: Any) -> None:
        """Write the configs and weights. `options` are those of diffusers' `save_pretrained`."""
        raise NotImplementedError

    def get_model_infos(self) -> list[cards.ModelInfo]:
        raise NotImplementedError

    def create_documents(self, name: str | None = None) -> dict[str, str]:
        detectors = [detector for detector in layout.DETECTORS if getattr(self, detector, None)]
        return cards.create_documents(self.get_model_infos(), name, detectors=detectors)

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> None:
        """Write the configs, the safetensors, a card and any terms. A card or license that a user wrote is kept.

        With `push_to_hub` they are also uploaded to `repo_id`, with the options of `push_to_hub`.
        """
        if (directory := Path(save_directory)).is_file():
            raise InputError(f"{save_directory} is a file, but save_directory must be a directory")
        self.write_files(directory, **_pop_save_options(dict(kwargs)))
        cards.write_documents(directory, self.create_documents())
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", directory.resolve().name), source_directory=directory, **kwargs)

    def push_to_hub(
        self, repo_id: str, private: bool | None = None, source_directory: Path | None = None, **kwargs: Any
    ) -> str:
        """Upload to `repo_id`, privately unless `private=False`, and return the URL.

        A card or license that a user wrote in `source_directory` is uploaded in place of the generated one. Other
        options are `token`, `subfolder`, those of `save_pretrained`, such as `variant`, and those of
        `HfApi.upload_folder`, such as `commit_message` and `create_pr`.
        """
        options = _pop_save_options(kwargs)
        kwargs.setdefault("path_in_repo", kwargs.pop("subfolder", None))
        return upload(
            lambda directory: self.stage_files(directory, repo_id, source_directory, **options),
            repo_id,
            replaced_patterns=layout.get_file_patterns(options.get("variant")),
            private=private is not False,
            **kwargs,
        )

    def stage_files(self, directory: Path, repo_id: str, source_directory: Path | None, **options: Any) -> None:
        """Write what is uploaded to `repo_id` into the empty `directory`."""
        self.write_files(directory, **options)
        models = self.get_model_infos()
        paths = [form(info.local_prior) for info in models if info.local_prior for form in (escape_markdown, str)]
        replacements = dict.fromkeys(paths, layout.PRIOR_DIRECTORY) | {cards.SOURCE_PLACEHOLDER: repo_id}
        for name in (cards.CARD_NAME, cards.LICENSE_NAME, "LICENSE") if source_directory else ():
            if (path := Path(str(source_directory), name)).is_file() and not cards.is_generated(path):
                content = path.read_bytes()
                for old, new in replacements.items():
                    content = content.replace(old.encode(), new.encode())
                (directory / name).write_bytes(content)
        cards.write_documents(directory, self.create_documents(repo_id))
