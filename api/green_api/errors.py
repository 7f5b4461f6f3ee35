"""The one error that a person is expected to mend."""


class SetupError(Exception):
    """A fault in how a program was started. Its text is one line that says what to do."""
