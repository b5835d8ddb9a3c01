"""All use of Gradio's private attributes in Python. Check each against Gradio's source when upgrading it.

The page's counterparts are `static/gradio-*.js`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
from gradio import processing_utils
from gradio.context import LocalContext
from gradio_client.utils import is_http_url_like

QUEUE_POLL_SECONDS = 0.01  # Gradio's default polls 1,000 times a second, even when idle


def create_disconnect_check() -> Callable[[], bool]:
    """Return a function that tells whether the client of the current request has disconnected.

    Gradio marks the event of such a client, but does not stop its handler.
    """
    blocks: Any = LocalContext.blocks.get()
    event = blocks._queue.event_ids_to_events.get(LocalContext.event_id.get())
    return lambda: event is None or not event.alive


def create_queue_reader() -> Callable[[], set[str]]:
    """Return a function that returns the API names of the requests that wait in the current request's queue."""
    blocks: Any = LocalContext.blocks.get()
    event = blocks._queue.event_ids_to_events.get(LocalContext.event_id.get())
    queue = blocks._queue.event_queue_per_concurrency_id[event.concurrency_id].queue if event else []
    return lambda: {waiting.fn.api_name for waiting in queue.copy()}


def set_example_payload[Component: gr.components.Component](component: Component, payload: object) -> Component:
    """Set the value that the API help page shows for `component`, and return `component`."""
    component.example_payload = lambda: payload  # type: ignore[method-assign]
    return component


def patch_blocks(blocks: gr.Blocks, upload_directory: Path) -> None:
    """Apply the workarounds that Gradio has no options for. Call it after `blocks.queue()`."""
    blocks._queue.sleep_when_free = QUEUE_POLL_SECONDS
    for block in blocks.blocks.values():
        _reject_urls(block)
    _allow_dotfiles(upload_directory)


def _reject_urls(block: Any) -> None:
    """Gradio would download a URL that is given in place of a file, with no size limit."""
    move_to_cache = block.async_move_resource_to_block_cache

    async def move_upload_to_cache(path: str) -> str | None:
        if is_http_url_like(path):
            raise gr.Error("URLs are not accepted. Upload the file itself.", print_exception=False)
        return await move_to_cache(path)

    block.async_move_resource_to_block_cache = move_upload_to_cache


def _allow_dotfiles(upload_directory: Path) -> None:
    """Gradio refuses any dotfile below the working directory, even one that was uploaded.

    `launch(allowed_paths=)` would lift that, but would also serve uploaded HTML inline.
    """
    check_allowed = processing_utils._check_allowed

    def check_unless_uploaded(path: str | Path, check_in_upload_folder: bool) -> None:
        if not Path(path).resolve().is_relative_to(upload_directory):
            check_allowed(path, check_in_upload_folder)

    processing_utils._check_allowed = check_unless_uploaded
