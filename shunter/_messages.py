"""A conversation: messages made of tagged parts."""

from typing import Literal

from msgspec import Struct


class Text(Struct, frozen=True, kw_only=True, tag="text"):
    text: str


class Image(Struct, frozen=True, kw_only=True, tag="image"):
    """A picture as the bytes of its file. The gateway resolves links; engines never see one."""

    data: bytes
    media_type: str | None = None


class Reasoning(Struct, frozen=True, kw_only=True, tag="reasoning"):
    text: str
    signature: str | None = None
    """Opaque data that the engine gave with this reasoning and wants back."""


class ToolCall(Struct, frozen=True, kw_only=True, tag="tool_call"):
    id: str
    name: str
    arguments: str
    """JSON text, exactly as the model or the client wrote it."""


class ToolResult(Struct, frozen=True, kw_only=True, tag="tool_result"):
    text: str
    call_id: str | None = None
    name: str | None = None
    is_error: bool = False


Part = Text | Image | Reasoning | ToolCall | ToolResult


class Message(Struct, frozen=True, kw_only=True):
    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Part, ...]
    name: str | None = None

    @property
    def text(self) -> str:
        """The text parts and tool results as one string, a line break between each two."""
        return "\n".join(part.text for part in self.parts if isinstance(part, Text | ToolResult))
