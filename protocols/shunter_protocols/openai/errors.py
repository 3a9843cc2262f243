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

_ERRORS: dict[type[ShunterError], tuple[int, str, str | None]] = {
    InvalidRequest: (400, "invalid_request_error", None),
    ContextOverflow: (400, "invalid_request_error", "context_length_exceeded"),
    Unsupported: (400, "invalid_request_error", "unsupported_parameter"),
    Unauthenticated: (401, "invalid_request_error", "invalid_api_key"),
    Forbidden: (403, "invalid_request_error", "insufficient_permissions"),
    NotFound: (404, "invalid_request_error", "model_not_found"),
    RateLimited: (429, "rate_limit_error", "rate_limit_exceeded"),
    Busy: (503, "server_error", "server_busy"),
    ShunterError: (500, "server_error", "engine_failure"),
}


def encode_error(error: ShunterError) -> tuple[int, Json]:
    status, kind, code = next(row for cls, row in _ERRORS.items() if isinstance(error, cls))
    if isinstance(error, NotFound) and error.field in ("response_id", "input"):
        code = "not_found"
    body = {"message": error.message, "type": kind, "param": error.field, "code": code}
    return status, {"error": body}
