"""The one exception that stands for a mistake in what the user gave us."""


class InputError(ValueError):
    """A file, model or option cannot be used. The message names the cause and is fit to show."""
