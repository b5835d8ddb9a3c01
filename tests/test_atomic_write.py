import os
import subprocess
import sys

import pytest

from inpaint_models.utils.atomic_write import create_temporary_directory, remove_stale_temporaries, write_atomically


def test_existing_directory_is_updated_at_any_depth(tmp_path):
    target = tmp_path / "model"
    for version, names in (("old", ["prior/config.json", "prior/user.txt"]), ("new", ["prior/config.json", "a/b.txt"])):
        with write_atomically(target) as temporary_path:
            for name in names:
                (temporary_path / name).parent.mkdir(parents=True, exist_ok=True)
                (temporary_path / name).write_text(version)
    contents = {path.relative_to(target).as_posix(): path.read_text() for path in target.rglob("*.*")}
    assert contents == {"prior/config.json": "new", "prior/user.txt": "old", "a/b.txt": "new"}
    assert os.listdir(tmp_path) == ["model"]


def test_staging_directory_inherits_the_windows_acl_and_is_private_on_posix(tmp_path, monkeypatch):
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: (modes.append(mode), mkdir(path, mode)))
    with write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.touch()
        assert temporary_path.parent.stat().st_mode & 0o777 == 0o700
    assert modes
    assert 0o700 not in modes  # the only mode for which CPython on Windows sets an ACL


@pytest.mark.parametrize(
    ("owner", "is_old", "is_removed"),
    [
        ("running", False, False),
        ("ended", False, True),
        ("running", True, True),  # it started after the last modification, so the pid was reused
        ("remote", False, False),
        ("remote", True, True),
    ],
)
def test_only_stale_temporaries_are_removed(tmp_path, owner, is_old, is_removed):
    with create_temporary_directory(tmp_path, "upload-") as directory:
        _, host_hash, pid, _ = directory.name.split("-")
    if owner == "ended":
        pid = int(subprocess.check_output([sys.executable, "-c", "import os; print(os.getpid())"]))
    if owner == "remote":
        host_hash = f"{int(host_hash, 16) ^ 1:08x}"
    (candidate := tmp_path / f"upload-{host_hash}-{pid}-x").mkdir()
    if is_old:
        os.utime(candidate, (0, 0))
    remove_stale_temporaries(tmp_path, "upload-")
    assert candidate.exists() != is_removed


def test_idle_directory_of_a_running_process_is_kept(tmp_path, monkeypatch):
    with create_temporary_directory(tmp_path, "upload-") as directory:
        a_week_later = directory.stat().st_mtime + 7 * 24 * 3600
        monkeypatch.setattr("time.time", lambda: a_week_later)
        remove_stale_temporaries(tmp_path, "upload-")
        assert directory.exists()
    assert not directory.exists()
