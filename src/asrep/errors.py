"""The errors that asrep raises on purpose."""


class AsrepError(Exception):
    """A failure whose message is complete without a traceback."""


class InputError(AsrepError, ValueError):
    """A fault in the user's files, options or arguments. The message names the cause and the fix."""


class JournalError(AsrepError):
    """A journal cannot be read or written for now."""
