"""The error that users are meant to read."""


class InputError(ValueError):
    """Data, a file or an option cannot be used. The message is one sentence that names the cause."""
