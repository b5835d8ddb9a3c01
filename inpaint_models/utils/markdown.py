"""Markdown for cards, reports and the app."""

import html
import re


def escape_markdown(text: object) -> str:
    """Return `text` on one line, with Markdown, HTML and table syntax escaped."""
    return re.sub(r"([\\`*_\[\]|!~$])", r"\\\1", html.escape(" ".join(str(text).split()), quote=False))


def format_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
