"""The two ways in which a job ends without a theorem."""


class BadInput(ValueError):
    """The user's input cannot be used. The message is one line that names the cause."""


class NotProved(ArithmeticError):
    """An inequality could not be established. The message names it and says what to try."""
