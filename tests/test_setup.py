"""`./run` with stub interpreters, and compatibility with the oldest supported Python."""

import ast
import os
import shutil
import subprocess
import tomllib

import pytest
from helpers import ROOT

VERSION = (ROOT / ".python-version").read_text().strip()

# Logs each module that it runs. `-m venv` copies the stub, and `-m pip install uv` installs the uv stub.
PYTHON_STUB = """#!/bin/sh
case "$1 $2" in
  *_base_executable*) echo "{path}" ;;
  "-c import sys, pip;"*) [ -e "${{0%/*}}/pip" ] && echo {version} ;;
  "-c "*) echo {version} ;;
  "-m venv") for target; do :; done; mkdir -p "$target/bin"; cp "$0" "$target/bin/python"; : >"$target/bin/pip" ;;
  *) echo "{version} $*" >>"$STUBS/log"
     case "$*" in
       *" uv") cp "$STUBS/uv" "${{0%/*}}" ;;
       *--editable*) [ ! -e "$STUBS/offline" ] ;;
     esac ;;
esac
"""
UV_STUB = """#!/bin/sh
case "$2" in
  install) [ ! -e "$STUBS/offline" ] && cp "$STUBS/download" "$STUBS/managed" ;;
  find) ls "$STUBS/managed" ;;
esac
"""
PYENV_STUB = '#!/bin/sh\n[ ! -e .python-version ] && exec "$STUBS/global" "$@"\n'
INSTALL, LAUNCH = f"{VERSION} -m pip install --editable .", f"{VERSION} -m inpaint_models app --no-browser"


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def write_python(path, version):
    write_executable(path, PYTHON_STUB.format(path=path, version=version))


class Machine:
    """A clone, and a PATH with core utilities and a `python3` of another version."""

    def __init__(self, directory):
        self.stubs, self.bin, self.clone = directory, directory / "bin", directory / "my clone"
        write_python(self.bin / "python3", "3.99")
        write_python(directory / "download", VERSION)
        write_executable(directory / "uv", UV_STUB)
        for name in ("bash", "cat", "cp", "dirname", "ls", "mkdir", "rm"):
            (self.bin / name).symlink_to(shutil.which(name))
        self.clone.mkdir()
        for name in ("run", ".python-version", "pyproject.toml", "requirements.txt"):
            shutil.copy(ROOT / name, self.clone)

    def run_app(self, expected_status=0, **environment):
        """Return the modules that the stubs ran."""
        (log := self.stubs / "log").write_text("")
        environment = {"PATH": self.bin, "STUBS": self.stubs} | environment
        process = subprocess.run([self.clone / "run", "app", "--no-browser"], env=environment, capture_output=True)
        assert process.returncode == expected_status, process.stderr
        return log.read_text().splitlines()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("name", [f"python{VERSION}", "python3", "custom"])
def test_local_interpreter_is_used_and_pip_runs_only_after_a_change(machine, name):
    write_python(machine.bin / name, VERSION)
    assert machine.run_app(PYTHON="custom") == [INSTALL, LAUNCH]
    assert machine.run_app() == [LAUNCH]
    (machine.clone / "requirements.txt").write_text("changed")
    assert machine.run_app() == [INSTALL, LAUNCH]
    machine.clone = machine.clone.rename(machine.stubs / "moved")
    assert machine.run_app() == [INSTALL, LAUNCH]


def test_missing_interpreter_is_downloaded_by_the_uv_in_path(machine):
    shutil.copy(machine.stubs / "uv", machine.bin)
    assert machine.run_app() == [INSTALL, LAUNCH]


@pytest.mark.parametrize("uses_pyenv", [False, True])
def test_missing_uv_is_installed_with_python3(machine, uses_pyenv):
    if uses_pyenv:
        write_python(machine.stubs / "global", "3.99")
        for name in ("python3", f"python{VERSION}"):
            write_executable(machine.bin / name, PYENV_STUB)
    assert machine.run_app() == ["3.99 -m pip install --quiet uv", INSTALL, LAUNCH]


@pytest.mark.parametrize("fault", ["other version", "no pip", "dangling link"])
def test_unusable_venv_is_rebuilt_even_if_activated(machine, fault):
    write_python(machine.bin / f"python{VERSION}", VERSION)
    machine.run_app()
    python = machine.clone / ".venv/bin/python"
    if fault == "other version":
        write_python(python, "3.99")
    elif fault == "no pip":
        python.with_name("pip").unlink()
    else:
        python.unlink()
        python.symlink_to("uninstalled")
    python.with_name("python3.99" if fault == "other version" else f"python{VERSION}").symlink_to("python")
    assert machine.run_app(PATH=f"{python.parent}{os.pathsep}{machine.bin}") == [INSTALL, LAUNCH]


def test_failed_installation_is_retried(machine):
    write_python(machine.bin / "python3", VERSION)
    (offline := machine.stubs / "offline").touch()
    assert machine.run_app(expected_status=1) == [INSTALL]
    offline.unlink()
    assert machine.run_app() == [INSTALL, LAUNCH]


def test_failed_download_keeps_the_existing_venv(machine):
    write_python(python := machine.clone / ".venv/bin/python", "3.99")
    (machine.stubs / "offline").touch()
    machine.run_app(expected_status=1)
    assert python.exists()


def test_package_parses_as_the_python_of_zero_gpu_spaces():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["requires-python"] == ">=3.12"
    for path in (ROOT / "app.py", *(ROOT / "inpaint_models").rglob("*.py")):
        ast.parse(path.read_text("utf-8"), path, feature_version=(3, 12))
