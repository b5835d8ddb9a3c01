"""The files of a saved model, and of a saved pipeline: diffusers' index and a directory for each component."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ..errors import InputError

INDEX_NAME = "model_index.json"
GENERATORS = "face_model", "scene_model"
DETECTORS = "face_detector", "subject_detector"
PRIOR_DIRECTORY = "prior"
BUNDLED_PRIOR = "bundled:prior"  # the saved value of `prior` for a copy in `PRIOR_DIRECTORY`
TRANSFORMER_FILES = "config.json", "model.safetensors"


def get_file_patterns(variant: str | None = None) -> list[str]:
    """Return glob patterns for the configs and the weights of `variant`, in either layout."""
    suffix = f".{variant}" if variant else ""
    model_files = [
        "config.json",
        f"diffusion_pytorch_model{suffix}.safetensors",
        f"diffusion_pytorch_model{suffix}-*-of-*.safetensors",
        f"diffusion_pytorch_model.safetensors.index{suffix}.json",
        *(f"{PRIOR_DIRECTORY}/{name}" for name in TRANSFORMER_FILES),
    ]
    prefixes = "", *(f"{component}/" for component in GENERATORS)
    return [
        INDEX_NAME,
        *(f"{name}/*/*" for name in DETECTORS),
        *(prefix + name for prefix in prefixes for name in model_files),
    ]


def is_local_path(source: str) -> bool:
    """Return whether `source` is a directory, or cannot be a Hub id."""
    return os.path.isdir(source) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)


def read_index(directory: Path) -> dict[str, Any] | None:
    """Return the index of the pipeline in `directory`, or None if there is none.

    The added key `components` maps the name of each component to its directory.
    """
    if not (path := directory / INDEX_NAME).is_file():
        return None
    try:
        index = json.loads(path.read_bytes())
        names = [name for name in (*GENERATORS, *DETECTORS) if index.get(name, [None])[0]]
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if "scene_model" not in names:
        raise InputError(f"{path} describes a {index.get('_class_name')}, not an InpaintPipeline")
    return index | {"components": {name: directory / name for name in names}}
