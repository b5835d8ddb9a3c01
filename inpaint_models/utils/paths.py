"""Comparison of paths by the files that they name."""

import os
from pathlib import Path

type FileId = tuple[int, int] | str


def get_file_id(path: Path) -> FileId:
    """Return a key that is equal for all paths of one file or directory.

    It covers symbolic and hard links, case-insensitive file systems, and `..` after a directory that does not exist.
    """
    real_path = os.path.realpath(path)  # `Path.resolve` raises on a symbolic link loop in Python 3.12
    try:
        status = os.stat(real_path)
    except OSError:
        return real_path
    return (status.st_dev, status.st_ino) if status.st_ino else real_path.casefold()  # some drives have no inodes


def resolve_output_path(path: str | Path) -> Path:
    """Return the path that a write to `path` creates or replaces, so that checks on the result are valid.

    A symbolic link to a file is not resolved, because atomic writes replace the link. A path that contains neither
    links nor `..` keeps its spelling.
    """
    path = Path(path)
    resolved = Path(os.path.realpath(path.parent), path.name)
    if not os.path.isfile(resolved):
        resolved = Path(os.path.realpath(resolved))
    return path if resolved == path.absolute() else resolved
