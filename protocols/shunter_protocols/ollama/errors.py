from shunter import (
    Busy,
    ContextOverflow,
    InvalidRequest,
    NotFound,
    RateLimited,
    ShunterError,
    Unsupported,
)
from shunter_protocols.exchange import Json
from shunter_protocols.refusals import Forbidden, Unauthenticated

_STATUSES: dict[type[ShunterError], int] = {
    InvalidRequest: 400,
    ContextOverflow: 400,
    Unsupported: 400,
    Unauthenticated: 401,
    Forbidden: 403,
    NotFound: 404,
    RateLimited: 429,
    Busy: 503,
    ShunterError: 500,
}


def encode_error(error: ShunterError) -> tuple[int, Json]:
    status = next(status for cls, status in _STATUSES.items() if isinstance(error, cls))
    # The Go client takes an empty error for success.
    return status, {"error": error.message or type(error).__name__}
