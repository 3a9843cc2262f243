"""Each generation route behind one face, so that a rule is tested on all of them."""

import json
from dataclasses import dataclass, field

import pytest

_OLLAMA_NAMES = {"max_tokens": "num_predict"}


@dataclass
class Answer:
    status: int
    headers: dict
    text: str = ""
    reason: str | None = None
    error: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning: str = ""
    logprobs: list = field(default_factory=list)
    """Each token, with its log probability."""
    objects: list = field(default_factory=list)


@dataclass(frozen=True)
class Route:
    path: str
    stream: bool

    def __str__(self):
        return self.path.rsplit("/v1/")[-1].strip("/") + ("-stream" if self.stream else "")

    @property
    def is_ollama(self):
        return self.path.startswith("/api/")

    def logprobs(self, alternatives=0):
        """The fields that ask for them."""
        if self.path == "/v1/completions":
            return {"logprobs": alternatives}
        return {"logprobs": True, "top_logprobs": alternatives}

    def body(self, model, text="Hi", sampling=None, **fields):
        body = {"model": model, "stream": self.stream}
        if "chat" in self.path:
            body["messages"] = [{"role": "user", "content": text}]
        else:
            body["prompt"] = text
        if self.is_ollama:
            body["options"] = {_OLLAMA_NAMES.get(k, k): v for k, v in (sampling or {}).items()}
            return body | fields
        usage = {"stream_options": {"include_usage": True}} if self.stream else {}
        return body | usage | (sampling or {}) | fields

    def ask(self, gateway, model, text="Hi", sampling=None, headers=None, **fields):
        body = self.body(model, text, sampling, **fields)
        return self.read(gateway.http.post(self.path, json=body, headers=headers))

    def read(self, response):
        answer = Answer(response.status_code, response.headers)
        if not self.stream or response.is_error:
            assert response.headers["content-type"] == "application/json"
            answer.objects = [response.json()]
        elif self.is_ollama:
            assert response.headers["content-type"] == "application/x-ndjson"
            answer.objects = [json.loads(line) for line in response.text.splitlines()]
        else:
            assert response.headers["content-type"] == "text/event-stream"
            events = [e for e in response.text.split("\n\n")[:-1] if not e.startswith(":")]
            assert all(event.startswith("data: ") for event in events)
            assert events[-1] == "data: [DONE]" or '"error"' in events[-1]
            answer.objects = [json.loads(e[6:]) for e in events if e != "data: [DONE]"]
        for each in answer.objects:
            (_read_ollama if self.is_ollama else _read_openai)(each, answer)
        return answer


def _read_ollama(line, answer):
    if "error" in line:
        assert list(line) == ["error"] and isinstance(line["error"], str)
        answer.error = line["error"]
        return
    answer.text += line["message"]["content"] if "message" in line else line["response"]
    answer.reasoning += line.get("message", line).get("thinking", "")
    answer.logprobs += [(each["token"], each["logprob"]) for each in line.get("logprobs", ())]
    answer.reason = line.get("done_reason")
    answer.prompt_tokens = line.get("prompt_eval_count")
    answer.completion_tokens = line.get("eval_count")


def _read_openai(chunk, answer):
    if "error" in chunk:
        assert set(chunk["error"]) == {"message", "type", "param", "code"}
        answer.error = chunk["error"]["message"]
        return
    for choice in chunk["choices"]:
        message = choice.get("message") or choice.get("delta") or {}
        answer.text += choice.get("text") or message.get("content") or ""
        answer.reasoning += message.get("reasoning_content", "")
        logprobs = choice["logprobs"] or {}
        answer.logprobs += [
            (each["token"], each["logprob"]) for each in logprobs.get("content", ())
        ]
        if "tokens" in logprobs:
            answer.logprobs += zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True)
        answer.reason = choice["finish_reason"]
    if usage := chunk.get("usage"):
        answer.prompt_tokens = usage["prompt_tokens"]
        answer.completion_tokens = usage["completion_tokens"]


_PATHS = ("/v1/chat/completions", "/v1/completions", "/api/chat", "/api/generate")
ROUTES = [Route(path, stream) for path in _PATHS for stream in (False, True)]
CHAT_ROUTES = [route for route in ROUTES if "chat" in route.path]

on_every_route = pytest.mark.parametrize("route", ROUTES, ids=str)
on_chat_routes = pytest.mark.parametrize("route", CHAT_ROUTES, ids=str)
