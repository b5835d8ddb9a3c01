"""Runs functions as jobs on Gradio's queue, and converts their errors to messages for the client."""

import functools
import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

import gradio as gr
from pydantic import ConfigDict, ValidationError, validate_call

from ..errors import InputError
from ..messages import format_message
from .actions import PageActions, Response
from .gradio_compat import create_disconnect_check, create_queue_reader
from .jobs import JobCanceledError, JobTracker
from .session import SessionExpiredError, SessionStore

logger = logging.getLogger(__name__)

# Edits need much memory and every core, so they run one at a time. Read-only actions do not wait for them.
EDIT_QUEUE: dict[str, Any] = {"concurrency_id": "edit", "concurrency_limit": 1}
READ_QUEUE: dict[str, Any] = {"concurrency_id": "read", "concurrency_limit": 1}
# A prefetch is canceled as soon as a request waits behind it, unless that request needs an encoding too.
PREFETCH_ENDPOINTS = {"page_encode_image", "page_find_shadow"}
ENCODING_ENDPOINTS = PREFETCH_ENDPOINTS | {"page_select_object", "page_exclude_part", "page_find_people"}

_INVERT_ADVICE = "White is removed; if your mask is the other way round, press Invert, under Mask."
PAGE_TEMPLATES = {
    "cannot_read": "cannot use {path}: {reason}",
    "mask_covers_image": f"the mask covers the whole photo, so there is nothing to fill it from. {_INVERT_ADVICE}",
    "mask_nearly_full": f"The mask covers {{fraction:.0%}} of the photo. {_INVERT_ADVICE}",
    "mask_dilated": "The mask was grown by up to {radius} pixels to cover the object's edge. "
    "Set Grow to 0, under More options, to keep it as drawn.",
    "portrait_needs_face_model": "“The photo is one portrait” needs a face model, such as {model}",
}


def format_sentence(message: object, templates: Mapping[str, str]) -> str:
    """Format `message`, end it with a period, and capitalize it unless it starts with a name such as cf-cgan-mae."""
    text = format_message(message, templates)
    return (text[:1].upper() + text[1:] if text.split(" ")[0].isalpha() else text).removesuffix(".") + "."


def _create_cancellation_check(is_prefetch: bool) -> Callable[[], bool]:
    is_disconnected, get_waiting_endpoints = create_disconnect_check(), create_queue_reader()
    return lambda: is_disconnected() or (is_prefetch and not get_waiting_endpoints() <= ENCODING_ENDPOINTS)


def wrap_endpoint(
    function: Callable[..., Any], jobs: JobTracker, templates: Mapping[str, str], is_prefetch: bool = False
) -> Callable[..., Any]:
    """Error messages are plain text. The page sets them as text, and does not use Gradio's HTML toasts."""

    @functools.wraps(function)
    def run_endpoint(*arguments: Any) -> Any:
        keywords = inspect.signature(function).bind(*arguments).arguments  # so that a validation error has a name
        title = "Error"
        try:
            with jobs.run_job(_create_cancellation_check(is_prefetch)):
                return function(**keywords)
        except InputError as error:
            title = "Expired" if isinstance(error, SessionExpiredError) else title
            message = format_sentence(error, templates)
        except ValidationError as error:
            details = error.errors()[0]
            message = f"{'.'.join(map(str, details['loc']))}: {details['msg']}."
        except JobCanceledError:
            title, message = "Canceled", "The request was canceled."
        except OSError as error:  # its text may contain a path on the server
            logger.error(error)
            message = f"The server could not complete the request: {error.strerror or 'I/O error'}."
        raise gr.Error(message, title=title, print_exception=False)

    return run_endpoint


def add_page_endpoints(actions: PageActions) -> None:
    """Add `page_<name>` for each action. It takes one object of arguments, in which `session` is an id."""
    backend = actions.backend
    read_only_names = "get_downloads", "keep_alive", "get_overview", "get_detail", "find_layers"
    for name in vars(PageActions):
        if not name.startswith("_"):
            action, api_name = _bind_session(getattr(actions, name), backend.sessions), f"page_{name}"
            endpoint = wrap_endpoint(action, backend.jobs, PAGE_TEMPLATES, api_name in PREFETCH_ENDPOINTS)
            queue = READ_QUEUE if name in read_only_names else EDIT_QUEUE
            gr.api(endpoint, api_name=api_name, api_visibility="private", **queue)


def _bind_session(action: Callable[..., Response], sessions: SessionStore) -> Callable[[dict], dict]:
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    validated_action = validate_call(config=config)(action)

    def run_action(arguments: dict) -> dict:
        if "session" in arguments:
            arguments["session"] = sessions.get(str(arguments["session"]))
        response = validated_action(**arguments)
        sessions.evict_sessions()
        return response | {"notes": [format_sentence(note, PAGE_TEMPLATES) for note in response.get("notes", ())]}

    return run_action
