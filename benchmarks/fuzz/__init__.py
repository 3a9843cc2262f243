"""Schemathesis on every route. No request may get a server error, a hang or a misshapen error."""
