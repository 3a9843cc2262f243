"""Decodes the body of a chat or text completion into a `ClientRequest`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from shunter import ChatRequest, RawPrompt
from shunter_protocols.openai.messages import read_messages
from shunter_protocols.openai.tools import read_tool_use
from shunter_protocols.readers.content import can_continue
from shunter_protocols.readers.end_user import peek_end_user
from shunter_protocols.readers.fields import Fields
from shunter_protocols.readers.limits import MAX_BEAM_WIDTH, MAX_CHOICES
from shunter_protocols.readers.output_format import read_format, read_response_format
from shunter_protocols.readers.repair import check_and_repair
from shunter_protocols.readers.sampling import (
    TopLogprobs,
    read_cache_salt,
    read_logprobs,
    read_return_progress,
    read_sampling,
)
from shunter_protocols.readers.thinking import read_thinking
from shunter_protocols.requests import BeamSearch, ClientRequest

_Choices = Annotated[int, Meta(ge=1)]
_Candidates = Annotated[int, Meta(ge=0)]
_STRICT = "tools.function.strict"
_ALIASES = {"max_completion_tokens": "max_tokens", "repetition_penalty": "repeat_penalty"}
_FIELD_NAMES = {
    "images": "image_url",
    "prompt_tokens": "prompt",
    "reasoning_history": "messages.reasoning_content",
    "tool_history": "messages.tool_calls",
    "name": "messages.name",
    "beam_search": "use_beam_search",
    "prompt_logprobs": "echo",
    "strict_tools": _STRICT,
}
# Fields with no place in `ChatRequest` whose loss would break the caller's code. An engine may
# still claim them.
_REQUIRED = frozenset(
    f"extra.{name}"
    for name in (
        *("audio", "modalities", "web_search_options", "prompt_logprobs"),
        *("add_generation_prompt", "allowed_token_ids", "bad_words"),
    )
)
# Clients send these on every call, and they ask for what happens anyway.
_NO_EFFECT: dict[str, Any] = {
    "add_generation_prompt": True,
    "add_special_tokens": False,  # on a conversation, where the template adds them
    "allowed_token_ids": [],
    "bad_words": [],
    "length_penalty": 1,
    "modalities": ["text"],
    "store": False,
}


def read_chat(body: Fields) -> ClientRequest:
    request, names = read_conversation(body)
    return _read_common_fields(body, [replace(request, logprobs=read_logprobs(body))], names)


def read_conversation(body: Fields) -> tuple[ChatRequest, dict[str, str]]:
    """Read the fields that go into the prompt, and also return the client's names for them."""
    request = ChatRequest(messages=read_messages(body))
    if body.take("continue_final_message", bool):
        if not can_continue(request.messages[-1]):
            problem = "needs the last message to be the assistant's, without tool calls"
            raise body.invalid("continue_final_message", problem)
        if body.take("add_generation_prompt", bool):
            raise body.invalid("add_generation_prompt", "contradicts `continue_final_message`")
        request = replace(request, continue_final_message=True)
    request, tool_names = read_tool_use(body, request)
    request, thinking_names = read_thinking(body, request)
    return request, _FIELD_NAMES | tool_names | thinking_names


def read_completion(body: Fields) -> ClientRequest:
    suffix = body.take("suffix", str) or None
    if suffix and body.peek("echo") is True:
        raise body.invalid("echo", "cannot be given with `suffix`")
    special = body.take("add_special_tokens", bool, True)
    logprobs = body.take("logprobs", TopLogprobs | bool)  # a boolean, as in a chat
    if isinstance(logprobs, bool):
        logprobs = 0 if logprobs else None
    request = ChatRequest(logprobs=logprobs)
    prompts = [
        # Nothing is ever added to token ids.
        RawPrompt(content=each, suffix=suffix, add_special_tokens=special or type(each) is tuple)
        for each in _read_prompts(body)
    ]
    return _read_common_fields(
        body, [replace(request, prompt=each) for each in prompts], _FIELD_NAMES
    )


def _read_common_fields(
    body: Fields, requests: Sequence[ChatRequest], names: Mapping[str, str]
) -> ClientRequest:
    """Read what the two routes have in common. It comes last, because it takes the rest."""
    model, user = body.take("model", str) or None, peek_end_user(body)
    stream = body.take("stream", bool, False)
    choices = body.take("n", _Choices, 1)
    candidates = max(choices, body.take("best_of", _Candidates, 0))
    count_key = "best_of" if candidates > choices else "n"
    if candidates * len(requests) > MAX_CHOICES:
        raise body.invalid(count_key, f"times the number of prompts may be at most {MAX_CHOICES}")
    beams = None
    if body.take("use_beam_search", bool):
        if candidates > MAX_BEAM_WIDTH:
            raise body.invalid(count_key, f"may be at most {MAX_BEAM_WIDTH} in a beam search")
        penalty = body.take("length_penalty", Annotated[float, Meta(ge=-10, le=10)], 1.0)
        beams = BeamSearch(width=candidates, length_penalty=penalty)
    sampling, aliases = read_sampling(body, _ALIASES)
    own_format = {"response_format": read_response_format(body, "response_format")}
    output_format, format_names = read_format(body, own_format)
    shared = {
        "sampling": sampling,
        "output_format": output_format,
        "echo": body.take("echo", bool),
        "return_progress": read_return_progress(body, stream=stream),
        "cache_salt": read_cache_salt(body),
        "prediction": _read_prediction(body.child("prediction")),
        "extra": {key: v for key, v in body.take_rest().items() if v != _NO_EFFECT.get(key)},
    }
    first = check_and_repair(
        body, replace(requests[0], **shared), format_names.get("output_format")
    )
    requests = tuple(replace(first, prompt=request.prompt) for request in requests)
    unused = body.unused()
    return ClientRequest(
        model=model,
        user=user,
        prompts=requests,
        choices=choices,
        best_of=candidates if candidates > choices and not beams else None,
        beam_search=beams,
        stream=stream,
        strict_tools=_STRICT in unused,
        ignored=tuple(name for name in unused if name != _STRICT),
        required=_REQUIRED,
        field_names={**names, **aliases, **format_names},
    )


def _read_prediction(prediction: Fields) -> str | None:
    prediction.take("type", Literal["content"])
    if not isinstance(prediction.peek("content"), list):
        return prediction.take("content", str) or None
    parts = prediction.children("content")
    for part in parts:
        part.take("type", Literal["text"])
    return "".join(part.require("text", str) for part in parts) or None


def _read_prompts(body: Fields) -> Sequence[str | tuple[int, ...]]:
    value = body.require("prompt", str | list[Any])
    if value == []:
        raise body.invalid("prompt", "must not be an empty list")
    if isinstance(value, str) or isinstance(value[0], int):
        value = [value]
    if len(value) > MAX_CHOICES:
        raise body.invalid("prompt", f"may hold at most {MAX_CHOICES} prompts")
    try:
        return msgspec.convert(value, list[str | tuple[int, ...]])
    except msgspec.ValidationError:
        raise body.invalid("prompt", "must be text, token ids, or a list of either") from None
