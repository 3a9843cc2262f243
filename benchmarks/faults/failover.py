"""One of two replicas is killed under load, and no request that begins after that may fail."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

import psutil

from benchmarks.faults import jobs
from benchmarks.faults.client import Manner
from benchmarks.faults.findings import Finding, none_of
from benchmarks.faults.roster import Roster
from benchmarks.faults.stage import Remotes, Server
from benchmarks.faults.traffic import FAILED, WHOLE, Job, Outcome, Traffic
from tests.support.gateway import wait_until
from tests.support.ray_cluster import Cluster
from tests.support.routes import ROUTES

_CLIENTS = 8
_WHILE_DOWN = 50  # requests, before the run itself starts anything again

Kill = Callable[[psutil.Process], Callable[[], object] | None]
"""Returns what brings the replica back, unless the gateway does that."""


def run(folder: Path, seed: int, cluster: Cluster | None, *, kills: int) -> list[Finding]:
    with contextlib.ExitStack() as stack:
        roster = Roster(folder)
        remotes = Remotes(stack, folder, roster)
        models = {"pair": roster.model("pair") | {"replicas": 2}, "remote": remotes.model}
        cases: list[tuple[str, str, Kill]] = [
            ("a worker", "pair", psutil.Process.kill),
            ("a remote server", "remote", partial(_kill_server, remotes)),
        ]
        if cluster:  # a node has 4 CPUs, so each takes one replica
            on_ray = {"placement": "ray", "replicas": 2, "resources": {"cpus": 3}}
            models["ray"] = roster.model("ray") | on_ray
            cases.append(("a Ray actor", "ray", lambda worker: worker.parent().kill()))
        config = {"models": {name: model | {"preload": True} for name, model in models.items()}}
        gateway = Server(stack, folder / "a", config, cluster.environment if cluster else None)
        findings = []
        for victim, model, kill in cases:
            trials = [_trial(gateway, roster, model, kill, seed + n) for n in range(kills)]
            findings.append(_finding(victim, trials))
        if cluster:
            trial = _trial(gateway, roster, "ray", partial(_kill_node, cluster), seed)
            findings.append(_finding("a Ray node", [trial]))
        return findings


def _trial(
    gateway: Server, roster: Roster, model: str, kill: Kill, seed: int
) -> tuple[list[Outcome], list[Outcome]]:
    """The requests that began before the kill, and those that began after."""

    def plan(rng: Random, _: int) -> Job:
        recital = jobs.short(rng)._replace(pause_ms=10)
        return jobs.recite("reply", gateway.url, rng.choice(ROUTES), model, recital)

    def both_busy() -> bool:
        return sum(bool(member.running) for member in roster.members(model)) == 2

    def strike() -> None:
        nonlocal killed, revive
        revive = kill(roster.holder(model, target.nonce))
        killed = time.monotonic()

    traffic, killed, revive = Traffic(seed, plan), 0.0, None
    target = jobs.short(Random(seed))._replace(words=100, pause_ms=200)
    gateway.wait_ready(model)
    with traffic.flowing(_CLIENTS):
        wait_until(both_busy)
        manner = Manner(meanwhile=strike)
        traffic.once(jobs.recite("target", gateway.url, jobs.STREAMS[0], model, target, manner))
        traffic.reach(len(traffic.outcomes) + _WHILE_DOWN)
        if revive:
            revive()
        wait_until(both_busy, 120)
    outcomes = traffic.outcomes
    return [o for o in outcomes if o.began < killed], [o for o in outcomes if o.began >= killed]


def _finding(victim: str, trials: list[tuple[list[Outcome], list[Outcome]]]) -> Finding:
    earlier, later = ([each for trial in trials for each in trial[side]] for side in (0, 1))
    cut = sum(each.ending == FAILED for each in earlier)
    faulty = [each for each in later if each.ending != WHOLE]
    faulty += [each for each in earlier if each.ending not in (WHOLE, FAILED)]
    finding = none_of(f"New requests that failed after killing {victim}", faulty, len(later))
    figure = f"{finding.figure}; {len(trials)} kill(s) cut {cut} running"
    return finding._replace(figure=figure, met=finding.met and cut >= len(trials))


def _kill_server(remotes: Remotes, process: psutil.Process) -> Callable[[], None]:
    (server := remotes.of(process)).kill()
    return server.start


def _kill_node(cluster: Cluster, _: psutil.Process) -> Callable[[], None]:
    cluster.second.kill()
    return cluster.start_second
