"""Limits the size of a request body before Gradio stores it."""

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .file_store import FileStore

MAX_UPLOAD_BYTES = 200 * 2**20
MAX_REQUEST_BYTES = 8 * 2**20  # of any other body, such as a list of strokes
MULTIPART_OVERHEAD_BYTES = 2**16


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp, files: FileStore) -> None:
        self.app, self.files = app, files
        self._reserved_bytes = 0  # that uploads in progress have yet to send

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            return await self.app(scope, receive, send)
        is_upload = scope["path"].endswith("/upload")
        max_bytes = MAX_UPLOAD_BYTES + MULTIPART_OVERHEAD_BYTES if is_upload else MAX_REQUEST_BYTES
        limit_message = f"This is more than the limit of {max_bytes // 2**20} MB."
        if (remaining_bytes := int(Headers(scope=scope).get("content-length", max_bytes))) > max_bytes:
            return await PlainTextResponse(limit_message, 413)(scope, receive, send)

        async def receive_with_limit() -> Message:
            nonlocal remaining_bytes
            message = await receive()
            size = len(message.get("body", b""))
            remaining_bytes -= size
            self._reserved_bytes -= size * is_upload
            # Gradio deletes a partial file after this error, but not after a disconnection.
            if remaining_bytes < 0 or (is_upload and message["type"] == "http.disconnect"):
                raise MultiPartException(limit_message if remaining_bytes < 0 else "The upload was truncated.")
            return message

        self._reserved_bytes += remaining_bytes * is_upload
        try:
            if is_upload and not await run_in_threadpool(self.files.free_space, self._reserved_bytes):
                response = PlainTextResponse("The server's file storage is full. Please try again later.", 507)
                return await response(scope, receive, send)
            await self.app(scope, receive_with_limit, send)
        finally:
            self._reserved_bytes -= remaining_bytes * is_upload
