"""Typed notes and error messages, which each front end can format in its own terms."""

from collections.abc import Mapping
from typing import Any, Self


class Message(str):
    """The library's text, with the `code` that identifies it and the `parameters` that `template` was formatted with.

    It is an element of `.notes`, or the argument of an `InputError`.
    """

    code: str
    template: str
    parameters: dict[str, Any]

    def __new__(cls, code: str, template: str, /, **parameters: Any) -> Self:
        message = super().__new__(cls, template.format(**parameters))
        message.code, message.template, message.parameters = code, template, parameters
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[str, str], dict[str, Any]]:
        return (self.code, self.template), self.parameters


def format_message(message: object, templates: Mapping[str, str]) -> str:
    """Return the text of a note or an exception, using a front end's `templates` for the codes that they contain.

    Parameters that are themselves messages are formatted in the same way.
    """
    if isinstance(message, Exception) and message.args and isinstance(message.args[0], Message):
        message = message.args[0]
    if not isinstance(message, Message):
        return str(message)
    parameters = {
        name: format_message(value, templates) if isinstance(value, Message) else value
        for name, value in message.parameters.items()
    }
    return templates.get(message.code, message.template).format(**parameters)
