"""Starts the app, with the limits that make it safe to run in public, and stops it cleanly."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from starlette.middleware import Middleware

from ..errors import InputError
from ..image_io.formats import MAX_PIXELS
from .backend import Backend
from .file_store import create_file_store
from .gradio_compat import patch_blocks
from .middleware import MAX_UPLOAD_BYTES, BodyLimitMiddleware
from .page import STATIC_ROUTE, THEME, build_head, build_page

MAX_QUEUE_SIZE = 32
CLEANUP_INTERVAL_SECONDS = 60
GRADIO_SETTINGS = {
    "GRADIO_HEARTBEAT_INTERVAL": "2",  # seconds; each side detects a disconnection by it
    "GRADIO_ANALYTICS_CACHE_FREQUENCY": "1000000000",  # otherwise pandas summarizes all requests after each one
}


def _install_signal_handlers() -> None:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt once, so that the files are deleted as after Ctrl+C."""
    signals = [signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` ignores it
        signals.append(signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in signals:  # a closing terminal can send SIGHUP twice, and the second would abort the cleanup
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in signals:
        signal.signal(number, interrupt)


def launch(
    models: Sequence[str],
    host: str | None,
    port: int | None,
    device: str | None,
    max_megapixels: float,
    browser: bool,
) -> None:
    """Serve until interrupted. The arguments are the flags of `inpaint app`."""
    max_pixels = round(max_megapixels * 1e6)
    if not 0 < max_pixels <= MAX_PIXELS:
        raise InputError(f"--max-megapixels must be above 0 and at most {MAX_PIXELS // 10**6}, not {max_megapixels:g}")
    os.environ.update(GRADIO_SETTINGS)
    _install_signal_handlers()
    with create_file_store() as files:
        backend = Backend(models, device, max_pixels, files)
        page = build_page(backend).queue(max_size=MAX_QUEUE_SIZE, api_open=False)
        patch_blocks(page, files.directory)
        with suppress(KeyboardInterrupt):
            page.launch(
                server_name=host,
                server_port=port,
                inbrowser=browser,
                share=False,
                prevent_thread_lock=True,
                max_file_size=MAX_UPLOAD_BYTES,
                state_session_capacity=2 * MAX_QUEUE_SIZE,
                run_history=False,
                enable_monitoring=False,
                ssr_mode=False,
                footer_links=["api"],
                theme=THEME,
                head=build_head(),
                app_kwargs={"routes": [STATIC_ROUTE], "middleware": [Middleware(BodyLimitMiddleware, files)]},
            )
            while True:
                time.sleep(CLEANUP_INTERVAL_SECONDS)
                files.free_space()
                backend.sessions.evict_sessions()
        backend.jobs.shut_down()
        page.close(verbose=False)
