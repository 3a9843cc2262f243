"""The failures that a client can be told about. Each API maps them to its own status and body."""


class ShunterError(Exception):
    """The message is shown to the client: name the cause and, if there is one, the way out."""

    def __init__(
        self, message: str, *, field: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.field = field
        self.retry_after = retry_after


class InvalidRequest(ShunterError):
    """The request is malformed."""


class NotFound(ShunterError):
    """The model that the request names does not exist."""


class ContextOverflow(ShunterError):
    """The input does not fit the context. Give both sizes where they are known."""


class Unsupported(ShunterError):
    """The request is well formed, but this model or engine cannot honour it."""


class Busy(ShunterError):
    """The same request may succeed later, in `retry_after` seconds if that is known."""


class RateLimited(Busy):
    """The caller has used up a quota."""


class EngineFailure(ShunterError):
    """The engine could not be loaded, or broke down."""
