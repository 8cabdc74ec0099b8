class StreamdError(Exception):
    """A failure whose message names the cause and is fit to show a user."""


class DamagedError(StreamdError):
    """An archive, a payload or a gzip file is cut short or is not what was written."""


class InputWarning(UserWarning):
    """The input is malformed for its codec. It is stored exactly all the same."""
