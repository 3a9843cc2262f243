"""Whether a conversation's later turns find their prefix, on two llama.cpp replicas."""

import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from random import Random

from benchmarks.faults.checker import require_success
from benchmarks.faults.client import Client
from benchmarks.faults.findings import Finding
from benchmarks.faults.stage import CHAT, Json, Server, real_model
from tests.support.routes import Route

_SYSTEM = "You are a guide at a railway museum. Answer briefly."
_TOPICS = ("Signals", "Bridges", "Tunnels", "Tickets", "Boilers", "Sleepers", "Points", "Brakes")
_ROUTE = Route("/v1/chat/completions", stream=False)
_AT_ONCE = 3
_TARGET = 0.9
_RETOKENIZED = 1  # a prompt's last token may merge with the reply that follows it


class Conversation:
    def __init__(self, topic: str) -> None:
        self.usages: list[Json] = []
        self._topic = topic
        self._messages = [{"role": "system", "content": _SYSTEM}]

    def take_turn(self, url: str) -> None:
        self._messages.append({"role": "user", "content": f"{self._topic}: one more fact?"})
        body = {"model": "real", "messages": self._messages, "max_tokens": 2, "temperature": 0}
        with contextlib.closing(Client()) as client:
            response = client.send(url, CHAT, _ROUTE.path, body)
        require_success(_ROUTE, response)
        reply = response.json()
        text = reply["choices"][0]["message"]["content"]
        self._messages.append({"role": "assistant", "content": text})
        self.usages.append(reply["usage"])

    def landings(self) -> list[bool]:
        """Only the replica that had the turn before holds all of that turn's prompt."""
        return [
            now["prompt_tokens_details"]["cached_tokens"] >= was["prompt_tokens"] - _RETOKENIZED
            for was, now in pairwise(self.usages)
        ]


def run(folder: Path, seed: int, *, turns: int) -> list[Finding]:
    rng, conversations = Random(seed), list(map(Conversation, _TOPICS))
    rounds = [rng.sample(conversations, len(conversations)) for _ in range(turns)]
    config = {"models": {"real": real_model() | {"replicas": 2, "preload": True}}}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(_AT_ONCE) as pool:
        gateway = Server(stack, folder / "a", config)
        gateway.wait_ready()
        for order in rounds:
            list(pool.map(lambda each: each.take_turn(gateway.url), order))
        rows = gateway.get("/shunter/requests").json()["requests"]
    landings = [landed for each in conversations for landed in each.landings()]
    share = sum(landings) / len(landings)
    in_turn = [a.index(c) % 2 == b.index(c) % 2 for a, b in pairwise(rounds) for c in conversations]
    figure = f"{share:.0%} of {len(landings)}; round-robin would get {sum(in_turn)}"
    used = Counter(row["replica"] for row in rows)
    is_spread = len(used) == 2 and min(used.values()) >= len(rows) / 4
    return [
        Finding("Later turns that found their prefix", f"{_TARGET:.0%}", figure, share >= _TARGET),
        Finding(
            "Turns on each replica", "a quarter", " and ".join(map(str, used.values())), is_spread
        ),
    ]
