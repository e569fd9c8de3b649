"""Refusals, each with a message that is fit to show to a user."""


class SetupError(Exception):
    """The installation cannot start as it is set up."""


class NotFound(Exception):
    """There is no such thing, or the token may not see it."""


class Forbidden(Exception):
    """The token may not do this."""


class Conflict(Exception):
    """The thing is not in a state that allows this."""


class Invalid(Exception):
    """A field of a request has a value that cannot be used."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}")
        self.field = field
        self.message = message
