"""What befalls the team's gateways while requests run."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

import psutil

from benchmarks.faults import jobs
from benchmarks.faults.client import Manner
from benchmarks.faults.stage import FALLBACKS, Json, Server, real_model
from benchmarks.faults.team import Team
from benchmarks.faults.traffic import Outcome, Traffic

_GRACE = 1
"""Seconds after a kill in which a request may still be sent to the dead process."""


class Faults:
    """One at a time. Each returns once the gateways are whole again."""

    def __init__(self, team: Team, traffic: Traffic, seed: int) -> None:
        self.done = Counter[str]()
        self.kills: list[tuple[str, float]] = []
        self._team, self._traffic, self._rng = team, traffic, Random(seed)
        self._edition = 0
        self.each: dict[str, Callable[[Server], object]] = {
            "killed workers": partial(self._kill_worker, "fragile"),
            "killed worker replicas": partial(self._kill_worker, "pair"),
            "killed llama.cpp workers": self._kill_real,
            "killed remote replicas": self._kill_remote,
            "valid reloads": self._change_setting,
            "broken files": self._break_file,
            "engines that do not load": self._break_engine,
            "replaced engines": self._replace_engines,
            "jammed queues": self._jam,
        }
        if team.cluster:
            self.each["killed Ray workers"] = partial(self._kill_worker, "ray")
            self.each["killed Ray actors"] = self._kill_actor

    def spread(self, rounds: int, requests: int) -> None:
        """Evenly over the next so many requests, which go on for as long as the faults take."""
        names, first = list(self.each) * rounds, len(self._traffic.outcomes)
        self._rng.shuffle(names)
        for number, name in enumerate(names):
            self._traffic.reach(first + requests * number // len(names))
            self.each[name](self._rng.choice(self._team.gateways))
            self.done[name] += 1
            for gateway in self._team.gateways:
                gateway.wait_ready()
        self._traffic.reach(first + requests)

    def explain(self, outcome: Outcome) -> bool:
        """Whether a process of its model was killed while it ran."""
        models = (outcome.model, *FALLBACKS.get(outcome.model, ()))
        moments = [moment for model, moment in self.kills if model in models]
        return any(outcome.began - _GRACE <= moment <= outcome.ended for moment in moments)

    def _cut(self, model: str, gateway: Server, kill: Callable[[psutil.Process], object]) -> None:
        """It kills the process that is writing a stream of its own, so that it cannot miss."""
        recital, route = jobs.endless(), self._rng.choice(jobs.STREAMS)

        def strike() -> None:
            victim = self._team.roster.holder(model, recital.nonce)
            self.kills.append((model, time.monotonic()))
            kill(victim)

        manner = Manner(meanwhile=strike)
        self._traffic.once(jobs.recite("target", gateway.url, route, model, recital, manner))

    def _kill_worker(self, model: str, gateway: Server) -> None:
        self._cut(model, gateway, psutil.Process.kill)

    def _kill_actor(self, gateway: Server) -> None:
        self._cut("ray", gateway, lambda worker: worker.parent().kill())

    def _kill_remote(self, gateway: Server) -> None:
        def restart(process: psutil.Process) -> None:
            (server := self._team.remotes.of(process)).kill()
            server.start()

        self._cut("remote", gateway, restart)

    def _kill_real(self, gateway: Server) -> None:
        weights = str(Path(real_model()["model"]).resolve())
        for child in gateway.process.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if any(part.path == weights for part in child.memory_maps()):
                    self.kills.append(("real", time.monotonic()))
                    child.kill()
                    child.wait(60)
                    return
        raise LookupError("No worker has the weights loaded.")

    def _reload(self, gateway: Server, config: Json | str, until_logged: str) -> None:
        gateway.reload(config, until_logged, by_signal=self._rng.random() < 0.5)

    def _change_setting(self, gateway: Server) -> None:
        config = self._team.config(self._edition, queue=self._rng.randrange(100, 500))
        self._reload(gateway, config, "Reloaded ")

    def _break_file(self, gateway: Server) -> None:
        text = self._rng.choice(("models: [", "", '{"modles": {}}'))
        self._reload(gateway, text, "The config was not reloaded")

    def _break_engine(self, gateway: Server) -> None:
        config = self._team.config(self._edition, broken=True)
        self._reload(gateway, config, "steady keeps its earlier settings")

    def _replace_engines(self, _: Server) -> None:
        self._edition += 1
        for gateway in self._team.gateways:
            swaps = gateway.logged("ray has its new settings")
            self._reload(gateway, self._team.config(self._edition), "pair has its new settings")
            if self._team.cluster:
                gateway.wait_logged("ray has its new settings", swaps + 1)

    def _jam(self, gateway: Server) -> None:
        """A reader stops in a model's only place, and more requests come than its queue holds."""
        rng, url = self._rng, gateway.url
        routes = rng.sample(jobs.ROUTES, 5)
        crowd = [jobs.recite("crowd", url, route, "narrow", jobs.short(rng)) for route in routes]

        def throng() -> None:
            with ThreadPoolExecutor(len(crowd)) as pool:
                list(pool.map(self._traffic.once, crowd))

        route, manner = rng.choice(jobs.STREAMS), Manner(meanwhile=throng)
        self._traffic.once(jobs.recite("jam", url, route, "narrow", jobs.huge(64), manner))
