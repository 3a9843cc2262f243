"""What the doctor has to say of one thing."""

from typing import Literal, Self

from msgspec import Struct

Status = Literal["ok", "absent", "warning", "fault"]


class Finding(Struct, frozen=True):
    subject: str
    status: Status
    """An optional part may be absent. Only a fault keeps something from working."""
    detail: str
    fix: str | None = None

    @classmethod
    def split(cls, subject: str, status: Status, message: str) -> Self:
        """From a message that gives the problem in one sentence, and then the way out."""
        problem, _, fix = message.partition(". ")
        return cls(subject, status, f"{problem.rstrip('.')}.", fix or None)
