"""Defines the workloads. A round's prompts are new, and the same for every server."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from random import Random
from typing import Any, NamedTuple

import httpx

from benchmarks.speed import texts

Message = dict[str, str]

# Spelt out, because the servers' defaults differ.
_NO_PENALTY = {"repeat_penalty": 1, "top_k": 40, "top_p": 0.95, "min_p": 0}


class Client:
    """Streams chat completions, and counts the tokens that come back."""

    def __init__(self, http: httpx.AsyncClient, schema_field: Callable[[Any], Any]) -> None:
        self.tokens = 0
        self.prompt_tokens = 0
        """Of the last request."""
        self.schema_field = schema_field
        self.http = http

    async def chat(self, messages: Sequence[Message], limit: int, **fields: Any) -> str:
        body = {"model": "model", "messages": messages, "max_tokens": limit, "temperature": 0}
        body |= _NO_PENALTY | fields | {"stream": True, "stream_options": {"include_usage": True}}
        async with self.http.stream("POST", "/v1/chat/completions", json=body) as response:
            response.raise_for_status()
            lines = [line async for line in response.aiter_lines() if line.startswith("data: {")]
        chunks = [json.loads(line.removeprefix("data: ")) for line in lines]
        if error := chunks[-1].get("error"):
            raise RuntimeError(error)
        pieces = [c["delta"].get("content") or "" for chunk in chunks for c in chunk["choices"]]
        usage = chunks[-1].get("usage")  # llama-cpp-python streams none
        counts = [chunk["usage"]["completion_tokens"] for chunk in chunks if chunk.get("usage")]
        # llama-server gives each choice a usage of its own.
        self.tokens += sum(counts[-fields.get("n", 1) :]) if usage else sum(map(bool, pieces))
        self.prompt_tokens = usage["prompt_tokens"] if usage else 0
        return "".join(pieces)


@contextlib.asynccontextmanager
async def warm_client(
    url: str, schema_field: Callable[[Any], Any], seconds: float
) -> AsyncIterator[Client]:
    """Yield a client of a server that has loaded its weights. `seconds` is the timeout."""
    # llama-server may close a connection after a stream, just as the next request is sent on it.
    fresh = httpx.Limits(max_keepalive_connections=0)
    http = httpx.AsyncClient(base_url=url, timeout=seconds, trust_env=False, limits=fresh)
    async with http:
        await Client(http, schema_field).chat([{"role": "user", "content": "Hi"}], 4)
        yield Client(http, schema_field)


def ask(system: str, user: str) -> list[Message]:
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


async def _free_text(client: Client, rng: Random, limit: int) -> None:
    # A number comes first, so that no two prompts share more than the template.
    messages = ask(f"{rng.randrange(10**6)}. You are a writer.", texts.writing_task(rng))
    await client.chat(messages, limit, temperature=0.8)


async def _one_stream(client: Client, rng: Random) -> None:
    for _ in range(2):
        await _free_text(client, rng, 64)


async def _eight_streams(client: Client, rng: Random) -> None:
    await asyncio.gather(*(_free_text(client, rng, 32) for _ in range(8)))


async def _shared_prompt(client: Client, rng: Random) -> None:
    system = texts.handbook(rng, 43)
    await asyncio.gather(*(client.chat(ask(system, texts.question(rng)), 16) for _ in range(8)))


async def _extraction(client: Client, rng: Random) -> None:
    properties = {name: {"type": kind} for name, kind in texts.ORDER_FIELDS.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    wanted = client.schema_field(schema | {"additionalProperties": False})
    for _ in range(2):
        messages = ask("Extract the order in the message as JSON.", texts.order(rng))
        json.loads(await client.chat(messages, 200, response_format=wanted))


async def _code_edit(client: Client, rng: Random) -> None:
    for change, code in rng.sample(texts.PROGRAMS, 2):
        task = f"```\n{code}\n```\n{change}. Reply with the whole code and nothing else."
        await client.chat(ask("You edit code.", task), 140)


async def _long_prompt(client: Client, rng: Random) -> None:
    await client.chat(ask(texts.handbook(rng, 86), texts.question(rng)), 1)


async def _agents(client: Client, rng: Random) -> None:
    system = f"{texts.handbook(rng, 37)}\n{texts.tool_list()}"

    async def agent(rng: Random) -> None:
        messages = ask(system, texts.question(rng))
        for _ in range(5):
            messages.append({"role": "assistant", "content": await client.chat(messages, 16)})
            messages.append({"role": "user", "content": texts.tool_result(rng)})

    await asyncio.gather(*(agent(Random(rng.random())) for _ in range(6)))


class Workload(NamedTuple):
    """Describes one pattern of requests, and how its runs are compared."""

    title: str
    run: Callable[[Client, Random], Awaitable[None]]
    tuned_flags: str
    """Those that suit llama-server best here, as far as is known."""
    per_token: bool = False
    """Whether time is divided by the reply tokens, since their number is up to the model."""
    restarts: bool = False


NGRAM_FLAGS = "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 15"
WORKLOADS = {
    "one": Workload("One stream of free text", _one_stream, "--parallel 1", per_token=True),
    "eight": Workload(
        "8 streams, nothing shared", _eight_streams, "--parallel 8 --kv-unified", per_token=True
    ),
    "shared": Workload("8 requests on a new system prompt", _shared_prompt, "--parallel 1"),
    "json": Workload("Extraction into a schema", _extraction, "--spec-default --parallel 1"),
    "code": Workload("Reprinting code", _code_edit, NGRAM_FLAGS, per_token=True),
    "restart": Workload("First token after a restart", _long_prompt, "--parallel 1", restarts=True),
    "agents": Workload("6 agents of 5 turns", _agents, "--parallel 1"),
}
