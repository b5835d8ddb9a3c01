"""Uploads a staged directory to the Hub."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import HfApi, RepoCard, SpaceHardware
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id

from ..errors import InputError
from ..messages import Message
from . import cards, released

logger = logging.getLogger(__name__)
FREE_HARDWARE = SpaceHardware.ZERO_A10G  # ZeroGPU: a free account can create a Gradio Space on no other
SCORES_NAME = "scores.json"


def upload(
    stage: Callable[[Path], Any],
    repo: str,
    *,
    replaced_patterns: Sequence[str],
    space: bool = False,
    hardware: SpaceHardware | None = None,
    private: bool = True,
    token: str | None = None,
    **commit_options: Any,
) -> str:
    """Upload what `stage` writes into a directory, and return the URL of the repository or of the pull request.

    Files of the repository that match `replaced_patterns` are deleted unless they are staged. An existing Space keeps
    its hardware unless `hardware` is given. A public repository is refused if `private` is true. `commit_options` are
    those of `HfApi.upload_folder`.
    """
    api, repo_type = HfApi(token=token), "space" if space else "model"
    space_options: Any = {"space_sdk": "gradio", "space_hardware": hardware or FREE_HARDWARE} if space else {}
    user_patterns = commit_options.pop("delete_patterns", None) or []
    patterns = [*replaced_patterns, *([user_patterns] if isinstance(user_patterns, str) else user_patterns)]
    with tempfile.TemporaryDirectory() as directory, _convert_http_errors(repo):
        stage(Path(directory))
        try:
            # Validated first, or an invalid card would leave an empty repository.
            RepoCard.load(Path(directory, cards.CARD_NAME)).validate(repo_type)
        except (ValueError, yaml.YAMLError) as error:
            raise InputError(f"cannot publish to {repo}: {error}") from error
        url = api.create_repo(repo, private=private, repo_type=repo_type, exist_ok=True, **space_options)
        if private and api.repo_info(url.repo_id, repo_type=repo_type).private is False:
            template = "cannot publish to {repo}: it exists and is public; confirm with private=False"
            raise InputError(Message("repository_is_public", template, repo=repo))
        if hardware and api.get_space_runtime(url.repo_id).requested_hardware != hardware:
            api.request_space_hardware(url.repo_id, hardware)
        if not space:
            patterns += _reconcile_documents(api, url.repo_id, Path(directory), commit_options)
        commit = api.upload_folder(
            repo_id=url.repo_id, folder_path=directory, repo_type=repo_type, delete_patterns=patterns, **commit_options
        )
    return commit.pr_url or str(url)


@contextmanager
def _convert_http_errors(repo: str) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        raise OSError(f"cannot publish to {repo}: {error}") from error


def _reconcile_documents(api: HfApi, repo: str, staged: Path, commit_options: dict[str, Any]) -> list[str]:
    """Return the names of the generated documents in `repo`, and unstage any that would overwrite a user's."""
    generated_names = []
    location: Any = {"subfolder": commit_options.get("path_in_repo"), "revision": commit_options.get("revision")}
    for name in (cards.CARD_NAME, cards.LICENSE_NAME, SCORES_NAME):
        try:
            remote = Path(api.hf_hub_download(repo, name, **location))
        except RemoteEntryNotFoundError:
            continue
        if _is_ours(remote):
            generated_names.append(name)
        elif (path := staged / name).exists() and _is_ours(path):
            logger.warning(
                "%s in %s was not generated or was edited, so it is kept. Delete it to renew it.", name, repo
            )
            path.unlink()
    return generated_names


def _is_ours(path: Path) -> bool:
    released_scores = (each.read_bytes() for each in released.DIRECTORY.glob(f"*/{SCORES_NAME}"))
    return cards.is_generated(path) or path.read_bytes() in released_scores


def check_repo(repo: str) -> None:
    try:
        validate_repo_id(repo)
    except ValueError as error:
        raise InputError(str(error)) from error


def parse_hardware(name: str) -> SpaceHardware:
    try:
        return SpaceHardware(name)
    except ValueError as error:
        raise InputError(f"the hardware is one of {', '.join(SpaceHardware)}; not {name!r}") from error
