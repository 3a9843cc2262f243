"""A `ChatRequest` as the body of `/api/chat` or `/api/generate`."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from shunter import (
    ChatRequest,
    Image,
    InvalidRequest,
    Message,
    ModelSpec,
    RawPrompt,
    Reasoning,
    ToolCall,
    ToolResult,
    Unsupported,
)
from shunter_engines.ollama import calls, schemas
from shunter_engines.remote.sampling import fit_llama_cpp, sampling_fields

_GENERATE_FIELDS = ("context", "template")
_EFFORTS = {"minimal": "low", "xhigh": "high"}


def common_fields(spec: ModelSpec, context: int | None) -> dict[str, Any]:
    """Ollama reloads the model whenever `num_ctx` changes, so every route sends the same."""
    body = {
        "model": spec.model,
        "truncate": False,
        "options": {**spec.options.parameters, "num_ctx": context},
    }
    if spec.options.keep_alive is not None:
        body["keep_alive"] = spec.options.keep_alive
    return body


def write_request(
    request: ChatRequest, spec: ModelSpec, context: int | None
) -> tuple[str, dict[str, Any]]:
    """The route, and the body for it."""
    extra = dict(request.extra)
    body = {name: extra.pop(name) for name in _GENERATE_FIELDS if name in extra}
    if request.prompt:
        body |= _raw_prompt(request.prompt)
    elif body:
        body |= _single_turn(request, field=next(iter(body)))
    elif request.messages:
        body["messages"] = list(_messages(request.messages))
    else:
        raise InvalidRequest("There must be at least one message.", field="messages")

    body |= common_fields(spec, request.context or context)
    body |= {"stream": True, "truncate": bool(request.truncate), "shift": spec.options.shift}
    sampling = sampling_fields(request.sampling, {"max_tokens": "num_predict"})
    fit_llama_cpp(sampling, context)
    if calls.must_call(request):
        sampling.pop("stop", None)  # they are for answers, and would cut the call short
    body["options"] |= {name: value for name, value in extra.items() if name != "num_ctx"}
    body["options"] |= sampling

    if tools := calls.callable_tools(request):
        functions = (
            {"name": t.name, "description": t.description or "", "parameters": schemas.flatten(t)}
            for t in tools
        )
        body["tools"] = [{"type": "function", "function": function} for function in functions]
    if (output_format := _format(request)) is not None:
        body["format"] = output_format
    if thinking := request.thinking:
        effort = _EFFORTS.get(thinking.effort or "", thinking.effort)
        body["think"] = thinking.enabled and (effort or True)
    if request.logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": request.logprobs}
    return "/api/chat" if "messages" in body else "/api/generate", body


def _raw_prompt(prompt: RawPrompt) -> dict[str, Any]:
    if not isinstance(prompt.content, str):
        raise Unsupported("Ollama takes no token ids. Send the prompt as text.", field="prompt")
    _require_text(prompt.content)
    # A suffix is placed by the model's template, which `raw` would skip. And unless thinking is
    # off, Ollama would take a <think> block out of the text.
    body = {"prompt": prompt.content, "think": False}
    return body | ({"suffix": prompt.suffix} if prompt.suffix else {"raw": True})


def _single_turn(request: ChatRequest, field: str) -> dict[str, Any]:
    roles = [message.role for message in request.messages]
    if roles not in (["user"], ["system", "user"]) or request.tools:
        raise InvalidRequest(
            f"`{field}` goes with a single prompt, and not with a conversation or tools.",
            field=field,
        )
    *system, question = request.messages
    _require_text(question.text)
    body = {"prompt": question.text, "images": _images(question)}
    return body | ({"system": system[0].text} if system else {})


def _require_text(prompt: str) -> None:
    if not prompt:  # Ollama would load the model and report success
        raise Unsupported("Ollama cannot complete an empty prompt.", field="prompt")


def _messages(messages: Sequence[Message]) -> Iterator[dict[str, Any]]:
    tool_names: dict[str | None, str] = {}
    for message in messages:
        parts = message.parts
        written: list[dict[str, Any]] = [
            {
                "role": "tool",
                "content": part.text,
                "tool_name": part.name or tool_names.get(part.call_id),
                "tool_call_id": part.call_id,
            }
            for part in parts
            if isinstance(part, ToolResult)
        ]
        rest = Message(
            role=message.role, parts=tuple(p for p in parts if not isinstance(p, ToolResult))
        )
        if rest.text or not written:
            written.append({"role": message.role, "content": rest.text})
        made = [part for part in parts if isinstance(part, ToolCall)]
        tool_names |= {call.id: call.name for call in made}
        written[-1] |= {
            "name": message.name,
            "images": _images(message),
            "thinking": "\n".join(part.text for part in parts if isinstance(part, Reasoning)),
            "tool_calls": [_call(call) for call in made],
        }
        for entry in written:
            yield {key: value for key, value in entry.items() if value or key == "content"}


def _images(message: Message) -> list[bytes]:
    return [part.data for part in message.parts if isinstance(part, Image)]  # base64 in JSON


def _call(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise InvalidRequest(
            f"The arguments of the earlier call to '{call.name}' are not a JSON object, "
            "which Ollama requires.",
            field="tool_history",
        ) from None
    return {"id": call.id, "function": {"name": call.name, "arguments": arguments}}


def _format(request: ChatRequest) -> dict[str, Any] | str | None:
    wanted, schema = request.output_format, None
    if wanted and wanted.kind != "json":
        raise Unsupported(
            f"Ollama cannot hold a reply to a {wanted.kind}. Use a JSON Schema.",
            field="output_format",
        )
    if wanted and isinstance(wanted.spec, dict):
        schema = wanted.spec
    if calls.calls_by_format(request):
        return calls.call_format(request, (schema or {"type": "object"}) if wanted else None)
    return (schema or "json") if wanted else None
