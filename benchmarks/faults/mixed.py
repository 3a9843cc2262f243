"""Every kind of request, under every kind of fault."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.faults import holdings, jobs
from benchmarks.faults.client import Manner
from benchmarks.faults.faults import Faults
from benchmarks.faults.findings import Finding, none_of, some_of_each
from benchmarks.faults.stage import BATCH, CHAT, METERED
from benchmarks.faults.team import RIVALS, Team
from benchmarks.faults.traffic import FAILED, HUNG, LEFT, WHOLE, WRONG, Job, Outcome, Traffic
from tests.support.ray_cluster import Cluster
from tests.support.routes import ROUTES

_SHARES = {
    "reply": 325,
    "embedding": 40,
    "stored response": 20,
    "bad request": 30,
    "disconnect": 40,
    "slow reader": 25,
    "stopped reader": 1,
    "metered": 10,
    "eviction": 6,
    "llama.cpp": 3,
}
"""Of each 500 requests."""
_ENDINGS = (
    *("whole", "refused as bad", "left by the client", "cut by a kill"),
    *("rate limited", "refused by a full queue", "ended unread"),
)
_LEAST_WHOLE = 0.9


def run(
    folder: Path, seed: int, cluster: Cluster | None, *, requests: int, rounds: int, clients: int
) -> list[Finding]:
    """In each of the `rounds`, each fault happens once."""
    with contextlib.ExitStack() as stack:
        team = Team(stack, folder, cluster)
        deck = Random(seed).sample(list(_SHARES), sum(_SHARES.values()), counts=_SHARES.values())
        traffic = Traffic(seed, partial(_plan, team, deck))
        faults = Faults(team, traffic, seed)
        for gateway in team.gateways:
            gateway.wait_ready()
        with traffic.flowing(clients):
            faults.spread(rounds // 3, requests // 5)
        before, warm_up = holdings.at_rest(team), len(traffic.outcomes)
        with traffic.flowing(clients):
            faults.spread(rounds, requests)
        after = holdings.at_rest(team, before.counts)
        evictions = sum(gateway.events("evicted") for gateway in team.gateways)
        tracebacks = [each.url for each in team.gateways for _ in range(each.logged("Traceback"))]
        count = len(traffic.outcomes) - warm_up
        figure = f"{count:,}, after {warm_up:,} to warm up"
        return [
            Finding("Mixed requests", f"{requests:,}", figure, count >= requests),
            some_of_each("Faults", {**faults.done, "evictions": evictions}, ["evictions"]),
            *judge(traffic.outcomes, faults.explain),
            none_of("Tracebacks in the logs", tracebacks),
            *holdings.compare(team, before, after),
        ]


def judge(outcomes: list[Outcome], by_a_kill: Callable[[Outcome], bool]) -> list[Finding]:
    endings = [(each, _ending(each, by_a_kill)) for each in outcomes]
    completed = Counter(each.kind for each in outcomes if each.ending == WHOLE)
    due = [kind for kind in _SHARES if kind not in ("disconnect", "metered", "stopped reader")]
    answerable = [each for each in outcomes if each.kind in due and each.kind != "bad request"]
    share = sum(each.ending == WHOLE for each in answerable) / max(1, len(answerable))
    slowest = max(each.ended - each.began for each in outcomes)
    hung = none_of("Hung", (each for each in outcomes if each.ending == HUNG))
    return [
        some_of_each("Endings", Counter(name for _, name in endings), _ENDINGS),
        some_of_each("As expected, by kind", completed, due),
        Finding(
            "Whole, of the sound", f"{_LEAST_WHOLE:.0%}", f"{share:.1%}", share >= _LEAST_WHOLE
        ),
        none_of("Wrong text or form", (each for each in outcomes if each.ending == WRONG)),
        none_of("Errors without a fault", (each for each, name in endings if name == FAILED)),
        hung._replace(figure=f"{hung.figure}; the slowest took {slowest:.0f} s"),
    ]


def _ending(outcome: Outcome, by_a_kill: Callable[[Outcome], bool]) -> str:
    """An error has a name of its own only if this very request had cause for it."""
    kind, ending, detail = outcome.kind, outcome.ending, outcome.detail
    if ending == WHOLE:
        return "refused as bad" if kind == "bad request" else "whole"
    if ending != FAILED:
        return "left by the client" if ending == LEFT else ending
    if kind == "metered" and detail.startswith("429"):
        return "rate limited"
    if kind == "crowd" and detail.startswith("503 The queue"):
        return "refused by a full queue"
    if kind in ("jam", "stopped reader") and "was not being read" in detail:
        return "ended unread"
    return "cut by a kill" if detail[0] in "25" and by_a_kill(outcome) else FAILED


def _plan(team: Team, deck: list[str], rng: Random, number: int) -> Job:
    kind, url, route = deck[number % len(deck)], rng.choice(team.urls), rng.choice(ROUTES)
    local = ["steady", "pair", "fragile", *(["ray"] if team.cluster else [])]
    model, stream = rng.choice([*local, "remote"]), rng.choice(jobs.STREAMS)
    match kind:
        case "embedding":
            return jobs.embed(rng, url, model)
        case "stored response":
            return jobs.store(rng, team.urls, model)
        case "bad request":
            return jobs.bad(rng, url, model)
        case "llama.cpp":
            return jobs.real(rng, url)
        case "disconnect":  # from before it is admitted to well into its reply
            manner = Manner(leave_after=10 ** rng.uniform(-3.5, 0))
            return jobs.recite(kind, url, route, model, jobs.endless(), manner)
        case "slow reader":
            return jobs.recite(kind, url, stream, model, jobs.short(rng), Manner(pause=0.05))
        case "stopped reader":
            manner = Manner(meanwhile=partial(time.sleep, 3))
            return jobs.recite(kind, url, stream, model, jobs.huge(10), manner)
        case "eviction":
            model = rng.choice(RIVALS)
    key = METERED if kind == "metered" else rng.choice((CHAT, BATCH))
    return jobs.recite(kind, url, route, model, jobs.short(rng), key=key)
