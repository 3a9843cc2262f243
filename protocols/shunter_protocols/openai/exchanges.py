"""Replies to chat and text completions, whole and as server-sent events."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import ClassVar

from shunter import (
    Event,
    Finish,
    ReasoningDelta,
    ShunterError,
    Start,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from shunter_protocols.exchange import Call, Exchange, Json, Stamp
from shunter_protocols.openai.errors import encode_error
from shunter_protocols.openai.requests import read_chat, read_completion
from shunter_protocols.reply import Reply
from shunter_protocols.wire import Fields, dump


class _Completion(Exchange):
    stream_type = "text/event-stream"
    _read: ClassVar[Callable[[Fields], Call]]
    _id_prefix: ClassVar[str]
    _object: ClassVar[str]
    _chunk_object: ClassVar[str]

    def __init__(self, body: bytes) -> None:
        fields = Fields.parse(body)
        self._streams_usage = fields.child("stream_options").take("include_usage", bool)
        self.call = type(self)._read(fields)
        self._finishes: dict[int, Finish] = {}

    @abstractmethod
    def _content(self, reply: Reply) -> Json:
        """A whole choice's own fields."""

    @abstractmethod
    def _delta(self, choice: int, event: Event) -> Json | None:
        """A streamed choice's own fields, or `None` if the event needs no chunk."""

    def whole(self, model: str, replies: Sequence[Reply], stamp: Stamp) -> Json:
        self._finishes = {index: reply.finish for index, reply in enumerate(replies)}
        choices = [_choice(i, self._content(r), r.finish) for i, r in enumerate(replies)]
        return self._envelope(self._object, model, choices, stamp) | {"usage": self._usage()}

    def piece(self, model: str, choice: int, event: Event, stamp: Stamp) -> bytes:
        if isinstance(event, Finish):
            self._finishes[choice] = event
        if (delta := self._delta(choice, event)) is None:
            return b""
        return self._chunk(model, [_choice(choice, delta, event)], None, stamp)

    def ending(self, model: str, stamp: Stamp) -> bytes:
        usage = self._chunk(model, [], self._usage(), stamp) if self._streams_usage else b""
        return usage + b"data: [DONE]\n\n"

    def heartbeat(self, model: str, stamp: Stamp) -> bytes:
        return b": keep-alive\n\n"

    def failure(self, error: ShunterError) -> bytes:
        return _server_sent(encode_error(error)[1])

    def _chunk(self, model: str, choices: list[Json], usage: Json | None, stamp: Stamp) -> bytes:
        chunk = self._envelope(self._chunk_object, model, choices, stamp)
        return _server_sent(chunk | {"usage": usage} if self._streams_usage else chunk)

    def _envelope(self, kind: str, model: str, choices: list[Json], stamp: Stamp) -> Json:
        return {
            "id": self._id_prefix + stamp.reply_id,
            "object": kind,
            "created": int(stamp.received),
            "model": model,
            "system_fingerprint": stamp.fingerprint,
            "choices": choices,
        }

    def _usage(self) -> Json:
        usages = {index: finish.usage for index, finish in self._finishes.items() if finish.usage}
        # A prompt is counted once, however many choices were made from it.
        prompts = [usage for index, usage in usages.items() if index % self.call.choices == 0]
        prompt = sum(usage.prompt_tokens for usage in prompts)
        completion = sum(usage.completion_tokens for usage in usages.values())
        body: Json = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }
        if cached := [usage.cached_tokens for usage in prompts if usage.cached_tokens is not None]:
            body["prompt_tokens_details"] = {"cached_tokens": sum(cached)}
        return body


class ChatCompletion(_Completion):
    _read = read_chat
    _id_prefix = "chatcmpl-"
    _object = "chat.completion"
    _chunk_object = "chat.completion.chunk"

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self._calls_started = Counter[int]()

    def _content(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text, "refusal": None}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.tool_calls:
            message["content"] = reply.text or None
            message["tool_calls"] = [_call(c.id, c.name, c.arguments) for c in reply.tool_calls]
        return {"message": message}

    def _delta(self, choice: int, event: Event) -> Json | None:
        delta: Json
        match event:
            case TextDelta(text="") | ReasoningDelta(text="") | ToolCallDelta(arguments=""):
                return None
            case TextDelta():
                delta = {"content": event.text}
            case Start():
                delta = {"role": "assistant", "content": ""}
            case ReasoningDelta():
                delta = {"reasoning_content": event.text}
            case ToolCallStart():
                index = self._calls_started[choice]
                self._calls_started[choice] += 1
                delta = {"tool_calls": [{"index": index, **_call(event.id, event.name, "")}]}
            case ToolCallDelta():
                index = self._calls_started[choice] - 1
                delta = {
                    "tool_calls": [{"index": index, "function": {"arguments": event.arguments}}]
                }
            case Finish():
                delta = {}
        return {"delta": delta}


class TextCompletion(_Completion):
    _read = read_completion
    _id_prefix = "cmpl-"
    _object = _chunk_object = "text_completion"

    def _content(self, reply: Reply) -> Json:
        return {"text": reply.text}

    def _delta(self, choice: int, event: Event) -> Json | None:
        if isinstance(event, TextDelta) and event.text:
            return {"text": event.text}
        return {"text": ""} if isinstance(event, Finish) else None


def _choice(index: int, content: Json, event: Event) -> Json:
    reason = event.reason if isinstance(event, Finish) else None
    return {"index": index, **content, "logprobs": None, "finish_reason": reason}


def _call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _server_sent(body: Json) -> bytes:
    return b"data: " + dump(body) + b"\n\n"
