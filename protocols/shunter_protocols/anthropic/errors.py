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

_ERRORS: dict[type[ShunterError], tuple[int, str]] = {
    InvalidRequest: (400, "invalid_request_error"),
    ContextOverflow: (400, "invalid_request_error"),
    Unsupported: (400, "invalid_request_error"),
    Unauthenticated: (401, "authentication_error"),
    Forbidden: (403, "permission_error"),
    NotFound: (404, "not_found_error"),
    RateLimited: (429, "rate_limit_error"),
    Busy: (503, "overloaded_error"),
    ShunterError: (500, "api_error"),
}


def encode_error(error: ShunterError) -> tuple[int, Json]:
    status, kind = next(row for cls, row in _ERRORS.items() if isinstance(error, cls))
    # On these words Claude Code compacts the conversation and tries again.
    opening = "prompt is too long: " if isinstance(error, ContextOverflow) else ""
    return status, {"type": "error", "error": {"type": kind, "message": opening + error.message}}
