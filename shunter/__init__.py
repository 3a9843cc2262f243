"""Shunter's contract: all that an engine plugin needs, and the only public import."""

from shunter._engine import Embeddings, Engine
from shunter._errors import (
    Busy,
    ContextOverflow,
    EngineFailure,
    InvalidRequest,
    NotFound,
    ShunterError,
    Unsupported,
)
from shunter._events import (
    Event,
    Finish,
    Logprob,
    ReasoningDelta,
    Start,
    TextDelta,
    Timings,
    ToolCallDelta,
    ToolCallStart,
    Usage,
)
from shunter._hooks import Hooks, hookimpl
from shunter._messages import Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from shunter._provider import ModelInfo, ModelSpec, Progress, Provider
from shunter._request import (
    ChatRequest,
    OutputFormat,
    RawPrompt,
    Sampling,
    Thinking,
    Tool,
    ToolChoice,
)
from shunter._tokens import TokenEngine, Tokenizer, TokenRequest, Tokens

__all__ = [
    "Busy",
    "ChatRequest",
    "ContextOverflow",
    "Embeddings",
    "Engine",
    "EngineFailure",
    "Event",
    "Finish",
    "Hooks",
    "Image",
    "InvalidRequest",
    "Logprob",
    "Message",
    "ModelInfo",
    "ModelSpec",
    "NotFound",
    "OutputFormat",
    "Part",
    "Progress",
    "Provider",
    "RawPrompt",
    "Reasoning",
    "ReasoningDelta",
    "Sampling",
    "ShunterError",
    "Start",
    "Text",
    "TextDelta",
    "Thinking",
    "Timings",
    "TokenEngine",
    "TokenRequest",
    "Tokenizer",
    "Tokens",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolCallStart",
    "ToolChoice",
    "ToolResult",
    "Unsupported",
    "Usage",
    "hookimpl",
]
