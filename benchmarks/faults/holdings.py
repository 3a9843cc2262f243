"""What the team's processes hold while they are at rest."""

import contextlib
import time
from typing import NamedTuple

import psutil

from benchmarks.faults.client import Client
from benchmarks.faults.findings import Finding
from benchmarks.faults.stage import CHAT
from benchmarks.faults.team import RIVALS, Team

TOLERANCE = 16
"""MiB by which a process may have grown."""
_IDLE_SECONDS = 5  # after which a gateway has closed its connections to remote replicas
_SETTLING_SECONDS = 30


class Counts(NamedTuple):
    descriptors: list[int]
    """Of each gateway, without its pool of connections to Valkey."""
    processes: int
    budget: int
    """GiB that the gateways have booked."""
    slots: int
    replies: int


class Holdings(NamedTuple):
    counts: Counts
    memory: dict[psutil.Process, float]
    """Resident MiB."""


def at_rest(team: Team, hoped: Counts | None = None) -> Holdings:
    """Once the counts are as `hoped`, or else have stayed the same for a while."""
    with contextlib.closing(Client()) as client:
        for gateway in team.gateways:
            for name in RIVALS:
                client.send(gateway.url, CHAT, "/api/generate", {"model": name, "keep_alive": 0})
            gateway.wait_ready()
    began = changed = time.monotonic()
    counts = _count(team)
    while counts != hoped and time.monotonic() < began + _SETTLING_SECONDS:
        time.sleep(0.2)
        if (now := _count(team)) != counts:
            counts, changed = now, time.monotonic()
        if (
            not hoped
            and time.monotonic() > changed + 1
            and time.monotonic() > began + _IDLE_SECONDS
        ):
            break
    return Holdings(counts, {p: p.memory_info().rss / 2**20 for p in _processes(team)})


def compare(team: Team, before: Holdings, after: Holdings) -> list[Finding]:
    was, now = before.counts, after.counts
    findings = [
        Finding(subject, "as before", f"{old} → {new}", old == new)
        for subject, old, new in (
            ("Descriptors of each gateway", was.descriptors, now.descriptors),
            ("Child processes", was.processes, now.processes),
            ("GiB booked in the budget", was.budget, now.budget),
        )
    ]
    figure = f"{now.slots} by the gateways' count, {now.replies} by the engines'"
    findings.append(Finding("Slots still taken", "0", figure, now.slots == now.replies == 0))
    gateways = [gateway.process for gateway in team.gateways]
    growth = {p: size - before.memory[p] for p, size in after.memory.items() if p in before.memory}
    others = [size for process, size in growth.items() if process not in gateways]
    sizes = ", ".join(f"{before.memory[p]:.0f} → {after.memory[p]:.0f}" for p in gateways)
    figure = f"gateways {sizes}; at most {max(others):+.0f} in {len(others)} lasting children"
    met = max(growth.values()) <= TOLERANCE
    evidence = tuple(f"{size:+.0f} in {p.cmdline()[:4]}" for p, size in growth.items() if size > 8)
    return [*findings, Finding("Resident MiB", f"at most +{TOLERANCE}", figure, met, evidence)]


def _count(team: Team) -> Counts:
    descriptors = [_descriptors(gateway.process, team.valkey.port) for gateway in team.gateways]
    servers = [*team.gateways, *team.remotes.servers]
    statuses = [server.get("/shunter/status").json() for server in servers]
    return Counts(
        descriptors,
        len(_processes(team)) - len(team.gateways),
        sum(status["used"]["ram"] for status in statuses) >> 30,
        sum(model["running"] + model["waiting"] for each in statuses for model in each["models"]),
        sum(len(member.running) for member in team.roster.members()),
    )


def _descriptors(process: psutil.Process, valkey_port: int) -> int:
    pooled = [c for c in process.net_connections() if c.raddr and c.raddr.port == valkey_port]
    return process.num_fds() - min(len(pooled), 32)


def _processes(team: Team) -> list[psutil.Process]:
    found = [gateway.process for gateway in team.gateways]
    found += [child for gateway in found for child in gateway.children(recursive=True)]
    for pid in team.cluster.actors() + team.cluster.workers() if team.cluster else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(pid))
    return found
