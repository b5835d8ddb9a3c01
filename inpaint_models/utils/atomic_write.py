"""Atomic writes, and temporary directories that a later process deletes if their owner was killed."""

import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import psutil

from ..errors import InputError

PREFIX = ".partial-"
_HOST_HASH = f"{zlib.crc32(platform.node().encode()):08x}"
_STALE_SECONDS = 24 * 3600


@contextmanager
def create_temporary_directory(parent: Path, prefix: str, mode: int = 0o700) -> Iterator[Path]:
    """Yield a new directory in `parent`, and delete it on exit. `mode` applies as in `os.mkdir`.

    Its name records this process. The first call for a `parent` and a `prefix` runs `remove_stale_temporaries`.
    """
    parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_temporaries_once(parent, prefix)
    directory = parent / f"{prefix}{_HOST_HASH}-{os.getpid()}-{secrets.token_hex(4)}"
    directory.mkdir(mode)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def require_empty_directory(path: Path) -> None:
    """Raise `InputError` unless `path` is an empty directory or does not exist."""
    if (resolved := path.resolve()).exists() and (resolved.is_file() or any(resolved.iterdir())):
        raise InputError(f"{path} is not empty")


def remove_stale_temporaries(parent: Path, prefix: str = PREFIX) -> None:
    """Delete the temporary directories in `parent` whose process has ended."""
    for path in parent.glob(f"{prefix}*"):
        if match := re.fullmatch(r"([0-9a-f]{8})-([0-9]{1,9})-\w+", path.name.removeprefix(prefix)):
            with suppress(OSError, psutil.Error):
                if _is_stale(match[1], int(match[2]), path.stat().st_mtime):
                    shutil.rmtree(path)


_remove_stale_temporaries_once = lru_cache(remove_stale_temporaries)


def _is_stale(host_hash: str, pid: int, modified_time: float) -> bool:
    is_expired = time.time() - modified_time > _STALE_SECONDS
    if host_hash != _HOST_HASH:
        return is_expired
    # A process that started after the last modification has only reused the pid.
    return not psutil.pid_exists(pid) or (is_expired and psutil.Process(pid).create_time() > modified_time)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a path at which to write a file or a directory, and then rename it to `target`.

    An existing directory is updated file by file, at any depth. A replaced file keeps its permissions. A
    symbolic link to a file is replaced, and the file that it points to is not changed.
    """
    target = target.resolve() if target.is_dir() else Path(os.path.realpath(target.parent), target.name)
    # With mode 0o700, Windows would give the output a private ACL instead of that of its directory.
    with create_temporary_directory(target.parent, PREFIX, 0o777) as directory:
        with suppress(OSError):  # the file system may have no permissions
            directory.chmod(directory.stat().st_mode & ~0o077)  # keeps setgid; does not change a Windows ACL
        temporary_path = directory / target.name
        yield temporary_path
        for path in (temporary_path, *temporary_path.rglob("*")):
            if path.is_file():
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
        _merge_path(temporary_path, target)


def _merge_path(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for path in sorted(source.iterdir()):
            _merge_path(path, target / path.name)
        return
    with suppress(OSError):  # `target` does not exist, or its file system has no permissions
        shutil.copymode(target, source)
        if hasattr(os, "chown"):
            os.chown(source, -1, target.stat().st_gid)
    source.replace(target)
