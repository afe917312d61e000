"""The one exception that reaches a user as a line of text and not as a traceback."""


class ElbowroomError(Exception):
    """A failure whose message names the cause and the remedy in one line, and holds no secret."""
