"""`inpaint app`."""

from typing import Any

from ..ui import launch


def launch_app(**flags: Any) -> None:
    launch(**flags)
