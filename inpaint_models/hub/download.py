"""Downloads from the Hub: a user's model or pipeline, and the pretrained networks that are too large to ship."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HfHubHTTPError

from ..errors import InputError
from . import layout, released

_HUB_OPTIONS = "cache_dir", "force_download", "local_files_only", "revision", "token"


def resolve_directory(source: str, subfolder: str | None = None, **options: Any) -> tuple[Path, dict[str, Any]]:
    """Return the local directory of a released name, a directory or a Hub id, and the `options` that remain."""
    hub_options = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
    if source in released.PURPOSES:
        source = str(released.DIRECTORY / source)
    if os.path.isfile(source):
        raise InputError(
            f"{source} is a file, but a model is a directory with config.json and safetensors. "
            "`inpaint convert-lama` makes one from a LaMa checkpoint."
        )
    if not layout.is_local_path(source):
        patterns = [Path(subfolder or "", name).as_posix() for name in layout.get_file_patterns(options.get("variant"))]
        try:
            source = snapshot_download(source, allow_patterns=patterns, **hub_options)
        except (OSError, ValueError, HfHubHTTPError) as error:
            raise InputError(f"cannot load the model {source}: {error}") from error
    elif not os.path.isdir(source):
        raise InputError(
            f"{source!r} is not a directory, a Hub id or a released model ({', '.join(released.PURPOSES)})"
        )
    return Path(source, subfolder or ""), options


def download_files(
    name: str, revision: str | None, files: Sequence[str], alternative: str, tqdm_class: type | None = None
) -> str:
    """Return the directory with these `files` of the Hub id `name`, or `name` itself if it is a directory.

    `alternative` tells the user what to do if the download fails.
    """
    if os.path.isdir(name):
        return name
    try:
        paths = [hf_hub_download(name, file, revision=revision, tqdm_class=tqdm_class) for file in files]
    except (OSError, ValueError, HfHubHTTPError) as error:
        raise InputError(
            f"{name} is not downloaded yet, and cannot be fetched from the Hugging Face Hub now. "
            f"Go online once, or {alternative}. ({str(error).splitlines()[0]})"
        ) from error
    return os.path.dirname(paths[0])
