"""What the doctor has to say of one thing."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    subject: str
    status: Literal["ok", "absent", "warning", "fault"]
    """An optional part may be absent. Only a fault keeps something from working."""
    detail: str
    fix: str | None = None
