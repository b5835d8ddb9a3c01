"""Removes local paths from the settings that are recorded in a saved model, which may be published."""

import os
import re
from collections.abc import Collection
from pathlib import PureWindowsPath
from typing import Any

_NAME_OR_HUB_ID = re.compile(r"[^/\\]*|\w[\w.-]*/[\w.-]+")


def find_local_paths(value: Any) -> list[str]:
    """Return the strings in `value`, at any depth, that name an existing file or directory."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [path for item in items for path in find_local_paths(item)]
    return [value] if isinstance(value, str) and os.path.exists(value) else []


def redact_paths(value: Any, local_paths: Collection[str]) -> Any:
    """Return `value` with each path, at any depth, reduced to its last component.

    A relative path with two components has the form of a Hub id, so it is reduced only if it is in `local_paths`.
    """
    if isinstance(value, dict):
        return {key: redact_paths(item, local_paths) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_paths(item, local_paths) for item in value]
    if isinstance(value, str) and (value in local_paths or not _NAME_OR_HUB_ID.fullmatch(value)):
        return PureWindowsPath(os.path.abspath(value)).name  # it splits at both kinds of separator
    return value
