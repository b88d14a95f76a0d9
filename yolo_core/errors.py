"""The two kinds of failure that are reported as a message, with no traceback."""


class InputError(Exception):
    """A user's mistake. The message names the cause, the file and the fix."""


class RunError(Exception):
    """Sound input, but the work could not be finished."""
