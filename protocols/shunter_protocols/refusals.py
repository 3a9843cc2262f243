"""Errors that only the gateway raises, and no engine. Each API has its own words for them."""

from shunter import ShunterError


class Unauthenticated(ShunterError):
    """The key is missing or wrong."""


class Forbidden(ShunterError):
    """The key does not allow this."""
